//! A record of how a data set's rows were read. It is reported to the user before any load is sent.

use super::object::plain_name;
use super::row::request::{Row, RowPrompt};
use crate::model::text::shorten;
use itertools::Itertools;
use std::collections::{BTreeMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

/// The most field names to keep in each list. Without a limit, every row could add new names.
const MAX_NAMES: usize = 16;

/// The summary shortens its lists of sent fields and unsent fields to these lengths.
const LONGEST_SENT_LIST: usize = 200;
const LONGEST_UNSENT_LIST: usize = 100;

/// The part of a request that a field was put into.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestPart {
    System,
    History,
    Before,
    PromptField,
    After,
    Tools,
}

/// A reason why a row is not sent exactly as it is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    NoUser,
    NoSpeakers,
    OpensWithReply,
    EndsWithReply,
    MoreTurns,
    ToolResults,
    UndefinedTools,
    FirstDelay,
    OtherApi,
}

impl Remark {
    fn text(self) -> &'static str {
        match self {
            Self::NoUser => "there is no user message, so there is nothing to send",
            Self::NoSpeakers => {
                "the texts are read as alternating user and assistant messages; if all are user \
                 messages, name the field turns"
            }
            Self::OpensWithReply => "the conversation starts with a reply, which is not sent",
            Self::EndsWithReply => {
                "the messages end with the assistant's reply, which is not sent, so that the \
                 server writes it"
            }
            Self::MoreTurns => "some turns are not sent; --turns sets how many are sent",
            Self::ToolResults => {
                "tool results and recorded replies are not sent; without --turns, a row's \
                 messages are all sent"
            }
            Self::UndefinedTools => {
                "involved_classes names tools without defining them, so none are sent; add them \
                 as function"
            }
            Self::FirstDelay => {
                "the first turn has a delay, which is ignored; -c or --rate decides when a \
                 conversation starts"
            }
            Self::OtherApi => {
                "the url names a different API than the one in use; --api chooses the API"
            }
        }
    }
}

#[derive(Default)]
pub struct Account {
    /// The name of each field that was sent, with the part of the request that the field went into.
    taken: Vec<(RequestPart, String)>,
    unsent: Vec<String>,

    /// The hashes of the conversation ids that have been seen so far.
    conversations: HashSet<u64>,
    remarks: BTreeMap<Remark, u64>,
    /// The length of each text prompt, in characters.
    characters: Vec<u32>,
    /// The length of each prompt that is a list of token ids.
    tokens: Vec<u32>,
    /// Whether any prompt has text that is not just a whole number.
    has_words: bool,
}

impl Account {
    pub fn take(&mut self, names: &[(RequestPart, String)]) {
        for (part, name) in names {
            let is_new = self.taken.iter().all(|(_, known)| known != name);
            if is_new && self.taken.len() < MAX_NAMES {
                self.taken.push((*part, name.clone()));
                self.taken.sort_by_key(|(part, _)| *part);
            }
        }
    }

    pub fn leave(&mut self, name: &str) {
        if self.unsent.len() < MAX_NAMES && self.unsent.iter().all(|known| known != name) {
            self.unsent.push(name.to_owned());
        }
    }

    /// Whether the file looks like a table of lengths, whose `input` column was mistaken for the prompt.
    pub fn holds_lengths(&self) -> bool {
        let is_input = matches!(&self.taken[..], [(_, name)] if plain_name(name) == "input");
        is_input && !self.has_words && self.tokens.is_empty()
    }

    pub fn is_new_conversation(&mut self, id: &str) -> bool {
        self.conversations.insert(xxh3_64(id.as_bytes()))
    }

    /// The field names to give to `--field` in order to select the prompt fields that have been used so far.
    pub fn prompt_names(&self) -> Vec<&String> {
        let is_named =
            |part: &RequestPart| ![RequestPart::System, RequestPart::Tools].contains(part);
        self.taken.iter().filter(|(part, _)| is_named(part)).map(|(_, name)| name).collect()
    }

    /// Counts the remarks of one row. A repeated remark counts only once.
    pub fn remark(&mut self, remarks: &[Remark]) {
        for &remark in remarks.iter().sorted().dedup() {
            *self.remarks.entry(remark).or_default() += 1;
        }
    }

    pub fn add(&mut self, row: &Row, remarks: &[Remark]) {
        self.remark(remarks);
        self.has_words = self.has_words || row.texts().any(|text| text.parse::<u64>().is_err());
        match &row.prompt {
            RowPrompt::Ids(ids) => self.tokens.push(ids.len() as u32),
            _ => self.characters.push(row.texts().map(|text| text.chars().count() as u32).sum()),
        }
    }

    /// A sentence that lists the unsent fields, with a leading space. None if every field is sent.
    pub fn unsent(&self) -> Option<String> {
        (!self.unsent.is_empty()).then(|| {
            format!(" Not sent: {}.", shorten(&self.unsent.join(", "), LONGEST_UNSENT_LIST))
        })
    }

    pub fn into_notes(mut self, file: &str) -> Vec<String> {
        let rows = self.characters.len() + self.tokens.len();
        let length = if self.tokens.len() > self.characters.len() {
            format!("{} tokens", median(&mut self.tokens))
        } else {
            format!("{} characters", median(&mut self.characters))
        };
        let taken = self.taken.iter().map(|(_, name)| name).join(" + ");
        let mut summary = format!(
            "{file}: {rows} {} from {}, median {length}.",
            if rows == 1 { "prompt" } else { "prompts" },
            shorten(&taken, LONGEST_SENT_LIST)
        );
        summary.extend(self.unsent());
        let remarks = self.remarks.iter().map(|(remark, &rows)| {
            let noun = if rows == 1 { "row" } else { "rows" };
            format!("{file}: in {rows} {noun}, {}.", remark.text())
        });
        std::iter::once(summary).chain(remarks).collect()
    }
}

/// The median length. For an even count, it is the mean of the two middle lengths. `lengths` must not be
/// empty.
fn median(lengths: &mut [u32]) -> u32 {
    let count = lengths.len();
    let (_, &mut lower, _) = lengths.select_nth_unstable((count - 1) / 2);
    let (_, &mut upper, _) = lengths.select_nth_unstable(count / 2);
    lower.midpoint(upper)
}
