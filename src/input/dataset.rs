//! A data set: requests held in memory, so that they can be sampled.

use super::account::Account;
use super::row::{Followup, Row, RowPrompt, is_prompt_name, pictures, user, wrapper};
use super::rows::{self, Wanted};
use super::text::File;
use crate::model::length::LARGEST_REQUEST;
use crate::model::work::Work;
use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3;

/// Model-written prompts, for comparing set-ups where no data set can be had.
pub const BUILTIN: &str = include_str!("builtin.jsonl");

// A data set is held in memory, so one of more rows or bytes than these is refused.
const MOST_ROWS: usize = 2_000_000;
const MOST_BYTES: usize = 4 << 30;

pub struct Dataset {
    /// Each as JSON, which takes a tenth of the memory of a short row's values.
    rows: Vec<Box<[u8]>>,
    /// Of what the rows send, however the file was saved.
    pub fingerprint: u64,
    pub has_followups: bool,
    pub has_formats: bool,
    pub has_token_ids: bool,
    /// Whether each row is a whole batch of texts.
    pub has_lists: bool,
    pub has_pictures: bool,
    pub image_folders: pictures::Folders,
}

impl Dataset {
    pub fn read(
        file: &File,
        image_dirs: &[PathBuf],
        work: &Work,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let wanted = Wanted {
            is_column: &|name| is_prompt_name(name, work),
            is_named: work.field().is_some(),
            is_wrapper: &|object| wrapper::list_key(object, work).is_some(),
        };
        let image_folders = pictures::Folders::new(&file.path, image_dirs)?;
        let mut builder = Builder { image_folders, ..Builder::default() };
        // Rows within wrappers are numbered through the file, since many share a line.
        let mut items = 0;
        for read in rows::read(file, &wanted, notes)? {
            let (line, value) = read?;
            let outcome = if value.as_object().is_some_and(wanted.is_wrapper) {
                wrapper::unwrap(value, work, &mut |row| {
                    items += 1;
                    builder
                        .add(items, row, work)
                        .map_err(|problem| format!("item {items}: {problem}"))
                })
            } else {
                builder.add(line, value, work)
            };
            outcome.map_err(|problem| file.error_at(line, problem))?;
        }
        if builder.rows.is_empty() {
            return Err(file.error("it holds no prompts"));
        }
        if let Some(name) = builder.account.missing() {
            return Err(file.error(format!("no row has a field named {name}; correct --field")));
        }
        if work.field().is_none() && builder.account.holds_lengths() {
            return Err(file.error(
                "input holds only numbers, which may be lengths; give lengths to --input-tokens \
                 or --trace, or send the numbers with --field input",
            ));
        }
        notes.extend(builder.account.into_notes(&file.name()));
        Ok(Self {
            rows: builder.rows,
            fingerprint: builder.hash.digest(),
            has_followups: builder.has_followups,
            has_formats: builder.has_formats,
            has_token_ids: builder.has_token_ids,
            has_lists: builder.has_lists,
            has_pictures: builder.has_pictures,
            image_folders: builder.image_folders,
        })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// No less than the bytes of a row's text, and known without unpacking it.
    pub fn bytes_of(&self, place: usize) -> usize {
        self.rows[place].len()
    }

    pub fn mean_bytes(&self) -> u64 {
        (self.rows.iter().map(|row| row.len()).sum::<usize>() / self.rows.len()) as u64
    }

    pub fn row(&self, place: usize) -> Result<Row> {
        unpack(&self.rows[place]).context("a row of the data set is nested too deeply")
    }
}

#[derive(Default)]
struct Builder {
    rows: Vec<Box<[u8]>>,
    hash: Xxh3,
    bytes: usize,
    has_followups: bool,
    has_formats: bool,
    has_token_ids: bool,
    has_lists: bool,
    has_pictures: bool,
    image_folders: pictures::Folders,
    account: Account,
}

impl Builder {
    fn add(&mut self, number: u64, value: Value, work: &Work) -> Result<(), String> {
        let Some(mut row) = Row::new(number, value, work, &mut self.account)? else {
            return Ok(());
        };
        self.hash.update(&row.sent().map_err(|error| error.to_string())?);
        let mut image_bytes = 0;
        for (length, start) in pictures::look_at(&mut row, &self.image_folders)? {
            // Base64 has four bytes for every three.
            image_bytes += length / 3 * 4;
            self.hash.update(&length.to_le_bytes());
            self.hash.update(&start);
            self.has_pictures = true;
        }
        let is_list = matches!(row.prompt, RowPrompt::Batch(_));
        if std::mem::replace(&mut self.has_lists, is_list) != is_list && !self.rows.is_empty() {
            return Err(
                "some rows have a list of texts and some one text; give all the same".into()
            );
        }
        self.has_followups |= !row.followups.is_empty();
        self.has_token_ids |= matches!(row.prompt, RowPrompt::Ids(_));
        self.has_formats |= row.has_format();
        let packed = pack(row).map_err(|error| error.to_string())?;
        if packed.len() as u64 + image_bytes > LARGEST_REQUEST {
            return Err(format!(
                "the row's request is over {} MiB, with its images; shorten or remove the row",
                LARGEST_REQUEST >> 20
            ));
        }
        self.bytes += packed.len();
        // A copy, because shrinking a vector in place may keep its spare room.
        self.rows.push(packed.as_slice().into());
        if self.rows.len() > MOST_ROWS || self.bytes > MOST_BYTES {
            return Err(format!(
                "the file has over {MOST_ROWS} rows or 4 GiB of prompts; take a sample of it"
            ));
        }
        Ok(())
    }
}

pub fn is_builtin(path: &Path) -> bool {
    path.as_os_str() == "builtin"
}

/// A row as a JSON list of its parts, which spends no memory on their names.
fn pack(mut row: Row) -> serde_json::Result<Vec<u8>> {
    // The usual row, a user's one message, makes the same request as its text.
    if let RowPrompt::Messages(messages) = &row.prompt
        && let [only] = &messages[..]
        && let Some(text) = only["content"].as_str()
        && row.followups.is_empty()
        && *only == user(text.into())
    {
        row.prompt = RowPrompt::Text(text.to_owned());
    }
    serde_json::to_vec(&(row.id, row.category, row.prompt, row.followups, row.fields))
}

fn unpack(bytes: &[u8]) -> Result<Row> {
    type Packed = (String, Option<String>, Value, Vec<Value>, Map<String, Value>);
    let (id, category, prompt, followups, fields): Packed = serde_json::from_slice(bytes)?;
    let prompt = match prompt {
        Value::String(text) => RowPrompt::Text(text),
        Value::Array(messages) if messages.iter().all(Value::is_object) => {
            RowPrompt::Messages(messages)
        }
        batch @ Value::Object(_) => RowPrompt::Batch(serde_json::from_value(batch)?),
        ids => RowPrompt::Ids(serde_json::from_value(ids)?),
    };
    let followups: Result<_, String> = followups.into_iter().map(Followup::read).collect();
    Ok(Row { id, category, prompt, followups: followups.map_err(|error| anyhow!(error))?, fields })
}

#[cfg(test)]
mod tests;
