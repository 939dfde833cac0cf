//! A data set: requests held in memory, so that they can be sampled.

use super::account::Account;
use super::fields::{Fields, Labels, Mappings};
use super::file::File;
use super::formats::DATASETS;
use super::mapping::Role;
use super::object::{Field, Object};
use super::row::{self, Reader, Row, RowPrompt, Turn, images, wrapper};
use super::rows::{self, RowLocation, Wanted};
use super::sources::FileSettings;
use super::tally::Tally;
use crate::model::length::LARGEST_REQUEST;
use crate::model::work::Work;
use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;
use std::path::Path;
use xxhash_rust::xxh3::Xxh3;

/// Model-written prompts, for comparing set-ups when no data set is available.
pub const BUILTIN: &str = include_str!("builtin.jsonl");

// A data set is held in memory, so it is refused if it exceeds either of these limits.
const MAX_ROWS: usize = 2_000_000;
const MAX_BYTES: usize = 4 << 30;

#[derive(Default)]
pub struct Dataset {
    /// The rows, in the compact form that [`Row::pack`] returns.
    rows: Vec<Box<RawValue>>,
    /// A hash of what the rows send. It does not depend on the file's format or encoding.
    pub fingerprint: u64,
    pub has_followups: bool,
    /// Whether the file specifies a pause before any follow-up turn.
    pub has_pauses: bool,
    pub has_formats: bool,
    pub has_token_ids: bool,
    /// Whether each row is a whole batch of texts.
    pub has_lists: bool,
    pub has_images: bool,
    pub image_folders: images::Folders,
    pub tally: Tally,
}

impl Dataset {
    pub fn read(
        file: &File,
        files: &FileSettings,
        work: &Work,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mappings =
            Mappings::new(work.field(), DATASETS).map_err(|problem| file.error(problem))?;
        let wanted = Wanted {
            is_column: &|name| mappings.is_column(name, Role::is_main_prompt),
            needs_names: work.field().is_some(),
        };
        let dataset = Self {
            image_folders: images::Folders::new(&file.path, &files.image_dirs)?,
            ..Self::default()
        };
        let mut builder = Builder {
            work,
            ignores_delays: files.ignores_delays,
            mappings: &mappings,
            dataset,
            account: Account::default(),
            hash: Xxh3::new(),
            bytes: 0,
            rows_read: 0,
            wrapped_rows: 0,
            sessions: IndexMap::new(),
        };
        rows::read(file, &wanted, notes, &mut |place, value| {
            builder.read(place, value).map_err(|problem| file.error_at(place.line, problem))
        })?;
        for (line, labels, turns) in std::mem::take(&mut builder.sessions).into_values() {
            let row = Reader::new(work, &mappings, &mut builder.account).session(labels, turns);
            row.and_then(|row| builder.add(row)).map_err(|problem| file.error_at(line, problem))?;
        }
        let Builder { dataset, account, hash, .. } = builder;
        if dataset.rows.is_empty() {
            return Err(file.error("the file has no prompts"));
        }
        if let Some(path) = mappings.unseen() {
            return Err(file.error(format!("no row has a field named {path}; correct --field")));
        }
        if !mappings.given.names_the_prompt() && account.holds_lengths() {
            return Err(file.error(
                "input holds only numbers, which may be lengths; give lengths to --input-tokens \
                 or --trace, or send the numbers with --field input",
            ));
        }
        notes.extend(account.into_notes(&file.name()));
        Ok(Self { fingerprint: hash.digest(), ..dataset })
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// An upper bound on the bytes of text in a row. It does not need the row to be unpacked.
    pub fn bytes_of(&self, index: usize) -> usize {
        self.rows[index].get().len()
    }

    pub fn mean_bytes(&self) -> u64 {
        (self.rows.iter().map(|row| row.get().len()).sum::<usize>() / self.rows.len()) as u64
    }

    pub fn row(&self, index: usize) -> Result<Row> {
        Row::unpack(self.rows[index].get().as_bytes())
    }
}

struct Builder<'a> {
    work: &'a Work,
    ignores_delays: bool,
    mappings: &'a Mappings,
    dataset: Dataset,
    account: Account,
    hash: Xxh3,
    bytes: usize,
    rows_read: usize,
    /// The number of rows read from wrapper objects. These rows are identified by a running number, because
    /// many of them share a line.
    wrapped_rows: u64,
    /// The conversations that `--field session=…` joins, by session id: the first line number, the labels and
    /// the turns.
    sessions: IndexMap<String, (u64, Labels, Vec<Turn>)>,
}

impl Builder<'_> {
    fn read(&mut self, place: RowLocation, value: Value) -> Result<(), String> {
        let mappings = self.mappings;
        let row = mappings.fields(match (value, self.work.field()) {
            (Value::Object(members), _) => Object::new(members),
            (value @ (Value::String(_) | Value::Array(_)), None) => Object {
                fields: vec![Field { name: "whole rows".into(), plain: "prompt".into(), value }],
            },
            (_, None) => return Err("the row is not an object or a string".into()),
            (_, Some(field)) => {
                return Err(format!(
                    "the row has no field named {field}; correct or remove --field"
                ));
            }
        });
        let Some(list) = wrapper::list_path(&row) else { return self.read_row(place.line, row) };
        if !place.is_whole_file {
            wrapper::refuse_questions(&row, &list)?;
        }
        wrapper::unwrap(row, &list, mappings, &mut |row| {
            self.wrapped_rows += 1;
            let number = self.wrapped_rows;
            self.read_row(number, row).map_err(|problem| format!("item {number}: {problem}"))
        })
    }

    fn read_row(&mut self, line: u64, row: Fields) -> Result<(), String> {
        self.rows_read += 1;
        if self.rows_read > MAX_ROWS {
            return Err(format!("the file has over {MAX_ROWS} rows; take a sample of it"));
        }
        if !row.is_given(&Role::Session) {
            let row = row::read(line, row, self.work, self.mappings, &mut self.account)?;
            return self.add(row);
        }
        let mut labels = row.labels(line)?;
        let session =
            labels.session.take().ok_or("the row has no session; fill it in or remove the row")?;
        let turn =
            Reader::new(self.work, self.mappings, &mut self.account).turn_of_a_session(row)?;
        let (_, first, turns) =
            self.sessions.entry(session).or_insert_with(|| (line, labels.clone(), Vec::new()));
        let changes_model = labels.model.is_some() && labels.model != first.model;
        if changes_model || labels.headers.iter().any(|header| !first.headers.contains(header)) {
            return Err("the row's model or header differs from the first row of its session; give all rows \
             of a session the same model and headers".into());
        }
        turns.push(turn);
        Ok(())
    }

    fn add(&mut self, row: Option<Row>) -> Result<(), String> {
        let Some(mut row) = row else { return Ok(()) };
        if self.ignores_delays {
            row.followups.iter_mut().for_each(|turn| turn.pause = None);
        }
        let dataset = &mut self.dataset;
        self.hash.update(&row.sent().map_err(|error| error.to_string())?);
        let mut image_bytes = 0;
        for (length, start) in images::look_at(&mut row, &dataset.image_folders)? {
            // Base64 has four bytes for every three.
            image_bytes += length / 3 * 4;
            self.hash.update(&length.to_le_bytes());
            self.hash.update(&start);
            dataset.has_images = true;
        }
        let is_list = matches!(row.prompt, RowPrompt::Batch(_));
        if std::mem::replace(&mut dataset.has_lists, is_list) != is_list && !dataset.rows.is_empty()
        {
            return Err(
                "some rows have a list of texts and others have one text; use the same form in \
                 all rows"
                    .into(),
            );
        }
        dataset.has_followups |= !row.followups.is_empty();
        dataset.has_pauses |= row.followups.iter().any(|turn| turn.pause > Some(0));
        dataset.has_token_ids |= matches!(row.prompt, RowPrompt::Ids(_));
        dataset.has_formats |= row.has_format();
        dataset.tally.add(&row.labels);
        let packed = row.pack().map_err(|error| error.to_string())?;
        if packed.get().len() as u64 + image_bytes > LARGEST_REQUEST {
            return Err(format!(
                "the row's request is over {} MiB, with its images; shorten or remove the row",
                LARGEST_REQUEST >> 20
            ));
        }
        self.bytes += packed.get().len();
        if self.bytes > MAX_BYTES {
            return Err("the file has over 4 GiB of prompts; take a sample of it".into());
        }
        // Copy the row, because shrinking a buffer in place may not free its spare capacity.
        dataset.rows.push((*packed).to_owned());
        Ok(())
    }
}

pub fn is_builtin(path: &Path) -> bool {
    path.as_os_str() == "builtin"
}

#[cfg(test)]
mod tests;
