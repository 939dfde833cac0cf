//! The rows of a request log, as entries in the file's order.

use super::blocks::BlockSizes;
use super::clock::Clock;
use super::entry::Entry;
use crate::input::account::Account;
use crate::input::fields::{Fields, Mappings};
use crate::input::file::File;
use crate::input::formats::{ANY, TRACES, is_usually};
use crate::input::mapping::Role;
use crate::input::object::{Object, block_ids, decoded, strings, whole_number};
use crate::input::row::{self, Row, images, wrapper};
use crate::input::rows::{self, Wanted};
use crate::input::tally::Tally;
use crate::input::unknown;
use crate::model::time::SECOND;
use crate::model::work::Work;
use anyhow::Result;
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// No real trace is this long. A longer trace means that its times were read in the wrong unit.
const TEN_YEARS: u64 = 3650 * 86_400 * SECOND;

/// The text that LiteLLM logs instead of a message when message logging is off.
const REDACTED: &str = "redacted-by-litellm";

const NO_FIELDS: &str = "the file has no named fields; give the table a header with a time and the lengths in tokens. \
 For a file of prompts, use --dataset";

/// A summary of all the rows of a trace.
pub struct TraceSummary {
    pub block_size: Option<u32>,
    pub has_lengths: bool,
    pub has_formats: bool,
    pub tally: Tally,
    /// A description of how the rows were read. It is worded as the end of a sentence.
    pub description: String,
}

struct Reader<'a> {
    work: &'a Work,
    mappings: &'a Mappings,
    clock: Clock,
    blocks: BlockSizes,
    /// The first row's time, in nanoseconds on the file's own clock.
    first_time: Option<i128>,
    first_row: Object,
    account: Account,
    tally: Tally,
    request_rows: u64,
    length_rows: u64,
    has_output_lengths: bool,
    has_blocks: bool,
    has_formats: bool,
}

pub fn read(
    file: &File,
    work: &Work,
    notes: &mut Vec<String>,
    each: &mut dyn FnMut(Entry) -> Result<()>,
) -> Result<TraceSummary> {
    let mappings = Mappings::new(work.field(), TRACES).map_err(|problem| file.error(problem))?;
    let wanted = Wanted {
        is_column: &|name| mappings.is_column(name, |role| *role == Role::Time),
        needs_names: true,
    };
    let mut reader: Option<Reader> = None;
    rows::read(file, &wanted, notes, &mut |place, row| {
        let Value::Object(members) = row else { return Err(file.error_at(place.line, NO_FIELDS)) };
        let row = mappings.fields(Object::new(members));
        let mut read_row = |fields: Fields| {
            if reader.is_none() {
                reader = Some(Reader::new(work, &mappings, &fields, file)?);
            }
            let entry = reader.as_mut().expect("it was just made").entry(place.line, fields)?;
            each(entry).map_err(|error| format!("{error:#}"))
        };
        let may_wrap_rows = row.is_given(&Role::Rows)
            || (place.is_whole_file
                && row.get(&Role::Time).is_none()
                && row.format().sessions.is_none());
        match may_wrap_rows.then(|| wrapper::list_path(&row)).flatten() {
            Some(list) => wrapper::unwrap(row, &list, &mappings, &mut read_row),
            None => read_row(row),
        }
        .map_err(|problem| file.error_at(place.line, problem))
    })?;
    reader
        .ok_or_else(|| file.error("the file has no rows"))?
        .finish()
        .map_err(|problem| file.error(problem))
}

impl<'a> Reader<'a> {
    fn new(
        work: &'a Work,
        mappings: &'a Mappings,
        first: &Fields,
        file: &File,
    ) -> Result<Self, String> {
        let format = first.format();
        if format.sessions.is_some() && file.is_piped() && work.field().is_none() {
            return Err("a trace of agents cannot come through a pipe; save it as a file".into());
        }
        let time = first
            .get(&Role::Time)
            .ok_or_else(|| missing_field_error(first, &Role::Time, &first.rest))?;
        Ok(Self {
            work,
            mappings,
            clock: Clock::new(
                &time,
                if is_usually(&Role::Time, &time.plain) { format.times } else { ANY.times },
            ),
            blocks: BlockSizes::new(format.block_tokens),
            first_time: None,
            first_row: Object { fields: first.rest.fields.clone() },
            account: Account::default(),
            tally: Tally::default(),
            request_rows: 0,
            length_rows: 0,
            has_output_lengths: false,
            has_blocks: false,
            has_formats: false,
        })
    }

    fn entry(&mut self, line: u64, mut fields: Fields) -> Result<Entry, String> {
        let labels = fields.labels(line)?;
        let timestamp =
            fields.take(&Role::Time).ok_or("the row has no time; fill it in or remove the row")?;
        let time = self.clock.read(&timestamp.value)?;
        let at = i64::try_from(time - *self.first_time.get_or_insert(time)).ok();
        let at = at
            .filter(|at| at.unsigned_abs() < TEN_YEARS)
            .ok_or("the row's time is over ten years from the first row's time; check the unit")?;
        let has_lengths = fields.name_of(&Role::InputTokens).is_some();
        let logs_replies =
            fields.is_given(&Role::OutputTokens) || fields.name_of(&Role::OutputTokens).is_some();
        let input = tokens(&mut fields, &Role::InputTokens)?;
        let output = tokens(&mut fields, &Role::OutputTokens)?;
        self.has_output_lengths |= output.is_some();
        // In many logs, a failed request has no token counts.
        let output = output.or(logs_replies.then_some(0));
        let mut entry = Entry { at, labels, input, output, blocks: Vec::new(), request: None };

        if has_a_request(&fields, has_lengths) && output != Some(0) {
            entry.request = Some(self.request(line, fields, output)?);
            self.request_rows += 1;
        } else {
            let has_failed = *entry.output.get_or_insert(0) == 0;
            let input = input
                .or(has_failed.then_some(0))
                .ok_or_else(|| missing_field_error(&fields, &Role::InputTokens, &self.first_row))?;
            entry.input = Some(input);
            if let Some(ids) = fields.get(&Role::Blocks) {
                entry.blocks = block_ids(&ids.value).ok_or_else(|| {
                    format!("{} must be a list of whole numbers of up to 64 bits", ids.name)
                })?;
            }
            self.blocks.add(line, &fields.rest, input, entry.blocks.len() as u64)?;
            self.has_blocks |= !entry.blocks.is_empty();
            self.length_rows += u64::from(!has_failed);
        }
        if entry.output != Some(0) {
            self.tally.add(&entry.labels);
        }
        Ok(entry)
    }

    /// Reads and packs a row's request. Its token limit is set to the logged output length, if there is one.
    fn request(
        &mut self,
        line: u64,
        fields: Fields,
        output: Option<u64>,
    ) -> Result<Box<RawValue>, String> {
        let row = row::read(line, fields, self.work, self.mappings, &mut self.account)?;
        let mut row: Row = row.ok_or("the row has no message from the user")?;
        if images::names(&mut row).next().is_some() {
            return Err(
                "the row names an image file, which only --dataset reads; give a URL".into()
            );
        }
        if let Some(tokens) = output {
            row.fields.shift_remove("max_completion_tokens");
            row.fields.insert("max_tokens".into(), tokens.into());
        }
        self.has_formats |= row.has_format();
        row.pack().map_err(|error| error.to_string())
    }

    fn finish(self) -> Result<TraceSummary, String> {
        if let Some(path) = self.mappings.unseen() {
            return Err(format!(
                "no row has a field named {path}; correct --field. The first row has {}",
                unknown::list(&self.first_row)
            ));
        }
        if self.request_rows == 0 && !self.has_output_lengths {
            return Err(unknown::no_trace(&self.first_row, "output length"));
        }
        let block_size = self.has_blocks.then(|| self.blocks.size()).transpose()?;
        if let Some(problem) = self.clock.unit_problem(block_size) {
            return Err(problem);
        }
        let mut description = format!("with times read as {}", self.clock.unit.name());
        description.extend(block_size.map(|size| format!(" and blocks of {size} tokens")));
        description += ".";
        match (self.request_rows, self.length_rows) {
            (0, _) => description.extend(unknown::messages_flag(&self.first_row).map(|flag| {
                format!(
                    " Prompts are synthetic, with the logged lengths; {flag} sends the real ones."
                )
            })),
            (_, 0) => {}
            (_, length_rows) => {
                description +=
                    &format!(" {length_rows} rows have no messages, and get synthetic prompts.")
            }
        }
        description.extend(self.account.unsent());
        Ok(TraceSummary {
            block_size,
            has_lengths: self.length_rows > 0,
            has_formats: self.has_formats,
            tally: self.tally,
            description,
        })
    }
}

/// The error message for a row that has no value for a role.
fn missing_field_error(row: &Fields, role: &Role, first_row: &Object) -> String {
    match row.name_of(role) {
        Some(name) => format!("{name} is empty; fill it in or remove the row"),
        None if *role == Role::Time => unknown::no_trace(first_row, "time"),
        None => unknown::no_trace(first_row, "input length"),
    }
}

/// Whether the row has a request to send. A log's prompts are private, so they are sent only if `--field`
/// names them. The exception is an export, which has whole requests and no lengths.
fn has_a_request(fields: &Fields, has_lengths: bool) -> bool {
    let has = |role: &Role| {
        fields.get(role).map(|field| decoded(&field.value)).is_some_and(|value| {
            ![json!({}), json!([])].contains(&value) && !strings(&value).contains(&REDACTED)
        })
    };
    if fields.has_a_given_prompt() {
        [Role::Body, Role::Messages, Role::Turns, Role::Prompt].iter().any(has)
    } else {
        !has_lengths && has(&Role::Body)
    }
}

fn tokens(fields: &mut Fields, role: &Role) -> Result<Option<u64>, String> {
    let Some(field) = fields.take(role) else { return Ok(None) };
    let tokens = whole_number(&field.value);
    tokens
        .map(Some)
        .ok_or_else(|| format!("{} is not a number of tokens; use only digits", field.name))
}
