//! The user's input files: data sets, traces, corpora and tokenizers. Each file is checked completely before
//! any load is sent.
//!
//! A file is read in three steps. `rows` turns its bytes into rows. `fields` gives each field a role, using
//! `--field` and the mappings in `formats`. Then `row`, `trace` or `sessions` turns the fields into requests.

mod account;
pub mod dataset;
pub mod fields;
pub mod file;
mod formats;
mod hub;
pub mod mapping;
mod names;
mod object;
pub mod row;
mod rows;
pub mod sessions;
pub mod sources;
mod spool;
mod tally;
mod time;
pub mod tokenizer;
pub mod trace;
mod unknown;

use crate::model::work::Work;
use anyhow::Result;
use dataset::Dataset;
use file::File;
use indexmap::IndexMap;
use serde_json::{Value, json};
use sessions::Sessions;
use sources::FileSettings;
use std::sync::Arc;
use tally::Tally;
use tokenizer::Tokenizer;
use trace::Trace;

/// The file that the requests come from.
#[derive(Default)]
pub enum Data {
    #[default]
    None,
    Dataset(Dataset),
    Trace(Trace),
    Sessions(Sessions),
}

#[derive(Default)]
pub struct Inputs {
    pub data: Data,
    /// The inputs of each class of a mix. Empty if the workload is not a mix.
    pub classes: Vec<Arc<Inputs>>,
    pub corpus: Option<String>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// Notes for the user on how the files were read.
    pub notes: Vec<String>,
    /// Whether the requests may contain the user's own text.
    pub is_private: bool,
}

impl Inputs {
    pub fn dataset(&self) -> Option<&Dataset> {
        if let Data::Dataset(dataset) = &self.data { Some(dataset) } else { None }
    }

    /// The inputs of each class of a mix, or only `self` if the workload is not a mix.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        self.classes.iter().map(|class| &**class).chain(self.classes.is_empty().then_some(self))
    }

    /// A value that identifies the inputs. It is equal for files that give the same prompts.
    pub fn fingerprints(&self) -> Value {
        let (dataset_hash, trace_hash) = match &self.data {
            Data::None => (None, None),
            Data::Dataset(dataset) => (Some(dataset.fingerprint), None),
            Data::Trace(trace) => (None, Some(trace.fingerprint)),
            Data::Sessions(sessions) => (None, Some(sessions.fingerprint)),
        };
        let file_fingerprints = [json!(dataset_hash), json!(trace_hash), json!(self.corpus)];
        file_fingerprints
            .into_iter()
            .chain(self.classes.iter().map(|class| class.fingerprints()))
            .collect()
    }

    /// Whether any prompt must be generated from a length in tokens.
    pub fn needs_synthetic_text(&self) -> bool {
        match &self.data {
            Data::None => true,
            Data::Dataset(_) => false,
            Data::Trace(trace) => trace.has_lengths,
            Data::Sessions(sessions) => !sessions.has_text(),
        }
    }

    /// Whether rows say which blocks of their prompts they share.
    pub fn has_shared_blocks(&self) -> bool {
        matches!(&self.data, Data::Trace(trace) if trace.block_size.is_some())
    }

    fn tally(&self) -> Option<&Tally> {
        match &self.data {
            Data::Dataset(dataset) => Some(&dataset.tally),
            Data::Trace(trace) => Some(&trace.tally),
            Data::None | Data::Sessions(_) => None,
        }
    }

    /// The number of rows that name each model. The key None counts the rows that name no model.
    pub fn models(&self) -> IndexMap<Option<String>, u64> {
        self.tally().map(|tally| tally.models.clone()).unwrap_or_default()
    }

    /// The categories that rows have.
    pub fn categories(&self) -> impl Iterator<Item = &String> {
        self.tally().into_iter().flat_map(|tally| &tally.categories)
    }

    /// Whether any row has later turns.
    pub fn has_followups(&self) -> bool {
        self.dataset().is_some_and(|dataset| dataset.has_followups)
    }

    /// Whether any row sets a `response_format`.
    pub fn has_formats(&self) -> bool {
        match &self.data {
            Data::Dataset(dataset) => dataset.has_formats,
            Data::Trace(trace) => trace.has_formats,
            Data::None | Data::Sessions(_) => false,
        }
    }

    /// Reads the input files, except the files of the classes of a mix.
    pub fn load(files: &FileSettings, work: &Work) -> Result<Self> {
        let is_private = files.dataset.as_ref().is_some_and(|path| !dataset::is_builtin(path))
            || files.trace.is_some()
            || files.corpus.is_some();
        let mut inputs = Self { is_private, ..Self::default() };
        let notes = &mut inputs.notes;
        if let Some(path) = &files.dataset {
            let file = if dataset::is_builtin(path) {
                File::builtin(dataset::BUILTIN)
            } else {
                File::new("--dataset", path.clone(), files.encoding, notes)?
            };
            inputs.data = Data::Dataset(Dataset::read(&file, files, work, notes)?);
        }
        if let Some(path) = &files.trace
            && work.pace().is_some()
        {
            inputs.data = Data::Sessions(Sessions::read(path, files.encoding, work, notes)?);
        } else if let Some(path) = &files.trace {
            let file = File::new("--trace", path.clone(), files.encoding, notes)?;
            inputs.data = Data::Trace(Trace::read(&file, work, notes)?);
        }
        if let Some(path) = &files.corpus {
            let file = File::new("--corpus", path.clone(), files.encoding, notes)?;
            inputs.corpus = Some(file.corpus()?);
        }
        if let Some(name) = &files.tokenizer {
            inputs.tokenizer = Some(Arc::new(Tokenizer::load(name)?));
        }
        Ok(inputs)
    }
}
