//! What a server cannot be sent, found before any load.

use super::prose::Prose;
use crate::input::trace::{Content, Trace};
use crate::model::cell::Cell;
use crate::model::length::{Length, MOST_TOKENS};
use crate::model::outline::Call;
use crate::model::time::Nanos;
use crate::model::work::Work;
use anyhow::Result;
use std::collections::BTreeMap;

/// The lengths that a server takes.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The shortest prompt that can be written: the chat template and a word.
    pub shortest: u32,
    pub context: Option<u64>,
}

impl Bounds {
    pub fn new(prose: Option<&Prose>, context: Option<u64>) -> Self {
        Self { shortest: prose.map_or(0, |prose| prose.overhead + 1), context }
    }

    /// Why the lengths that a cell asks for cannot be sent.
    pub fn objection(self, work: &Work) -> Option<String> {
        self.too_long(work).or_else(|| self.too_short(work))
    }

    fn too_long(self, work: &Work) -> Option<String> {
        let context = self.context.filter(|_| work.pace().is_none())?;
        let most = |length: Option<&Length>| length.map_or(0, |length| u64::from(length.most()));
        let input = most(work.input_tokens());
        let output = most(work.output_tokens.as_ref());
        let turns = match work.turns {
            Some(turns) if input > 0 => u64::from(turns),
            _ => 1,
        };
        let depth = u64::from(work.depth);
        let conversation = turns * (input + output);
        // A row of a file has at least one token.
        if depth + conversation.max(1) <= context {
            return None;
        }
        if depth > 0 && conversation <= context {
            return Some(format!(
                "a depth of {depth} tokens, with the prompt and the reply, does not fit the \
                 server's context of {context}. Lower --depth, or start the server with a longer \
                 context."
            ));
        }
        if !work.makes_tokens() {
            return Some(format!(
                "a text of {input} tokens does not fit the server's context of {context}. Lower \
                 --input-tokens."
            ));
        }
        let each = if turns > 1 { format!(", for each of {turns} turns,") } else { String::new() };
        Some(format!(
            "{input} tokens in and {output} out{each} do not fit the server's context of \
             {context}. Lower --input-tokens or --output-tokens, or start the server with a \
             longer context."
        ))
    }

    /// Why a cell's prompts cannot be sent with images of so many tokens in all.
    pub fn against_images(self, work: &Work, tokens: u32) -> Option<String> {
        let context = self.context?;
        let for_text = Self { context: Some(context.saturating_sub(tokens.into())), ..self };
        for_text.too_long(work)?;
        Some(format!(
            "the images are {tokens} tokens a request, and with the prompt and the reply do not fit \
             the server's context of {context}. Lower --images or --image-size, or start the server \
             with a longer context."
        ))
    }

    fn too_short(self, work: &Work) -> Option<String> {
        let least = work.input_tokens()?.least();
        let shortest = self.shortest;
        if least >= shortest {
            return None;
        }
        if !work.makes_tokens() {
            return Some(format!(
                "a text of {least} tokens cannot be made, since with the model's own tokens the \
                 shortest is {shortest}. Raise --input-tokens."
            ));
        }
        Some(format!(
            "a prompt of {least} tokens cannot be made, since with the chat template the \
             shortest is {shortest}. Raise --input-tokens, or use --api completions."
        ))
    }

    /// Why a row of a trace cannot be sent.
    pub fn against(self, content: &Content) -> Option<&'static str> {
        let Content::Lengths { input, output, .. } = *content else { return None };
        if output == 0 {
            return Some("it has no output, so it failed when it was recorded");
        }
        self.against_lengths(input, output)
    }

    /// Why a call of an agent cannot be sent. One with no output still fills the cache.
    pub fn against_call(self, call: &Call) -> Option<&'static str> {
        self.against_lengths(call.input?.into(), call.output?.max(1).into())
    }

    fn against_lengths(self, input: u64, output: u64) -> Option<&'static str> {
        if input < self.shortest.into() {
            Some("it is shorter than the chat template")
        } else if input.saturating_add(output) > self.context.unwrap_or(MOST_TOKENS.into()) {
            Some("it does not fit the server's context")
        } else {
            None
        }
    }

    /// When each row that can be sent is due, and how many cannot be for each reason.
    pub fn timetable(
        self,
        trace: &Trace,
        cell: &Cell,
    ) -> Result<(Vec<Nanos>, BTreeMap<String, u64>)> {
        // Where the trace's own times are not followed, every row is due at once.
        let speed = cell.load.speed().unwrap_or(f64::INFINITY);
        let mut times = Vec::new();
        let mut unsendable = BTreeMap::new();
        let mut first = None;
        for entry in trace.entries(&cell.work)? {
            let entry = entry?;
            if let Some(reason) = self.against(&entry.content) {
                *unsendable.entry(reason.to_owned()).or_default() += 1;
                continue;
            }
            let since_first = entry.at - *first.get_or_insert(entry.at);
            let due = (since_first as f64 / speed).round() as Nanos;
            times.push(due);
            let has_its_count = cell.load.requests == Some(times.len() as u64);
            let is_past_the_end = cell.load.duration.is_some_and(|duration| due >= duration.0);
            if has_its_count || is_past_the_end {
                break;
            }
        }
        Ok((times, unsendable))
    }
}
