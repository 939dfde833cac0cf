//! The files that users bring: data sets, traces, corpora and tokenizers. Each is checked whole
//! before any load, and its format is recognised from its content.

mod account;
pub mod dataset;
mod delimited;
mod header;
mod hub;
mod json;
mod lines;
mod object;
mod parquet;
mod quotes;
pub mod row;
mod rows;
pub mod sessions;
pub mod text;
pub mod tokenizer;
pub mod trace;

use crate::model::work::Work;
use crate::plan::settings::FileSettings;
use anyhow::Result;
use dataset::Dataset;
use serde_json::{Value, json};
use sessions::Sessions;
use std::sync::Arc;
use text::File;
use tokenizer::Tokenizer;
use trace::Trace;

#[derive(Default)]
pub struct Inputs {
    pub dataset: Option<Dataset>,
    pub trace: Option<Trace>,
    pub sessions: Option<Sessions>,
    /// Those of each class of a mix.
    pub classes: Vec<Arc<Inputs>>,
    pub corpus: Option<String>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// What the user should know of how the files were read.
    pub notes: Vec<String>,
    pub has_private_files: bool,
}

impl Inputs {
    /// Equal for files that give the same prompts.
    pub fn fingerprints(&self) -> Value {
        let of_trace = self.trace.as_ref().map(|trace| trace.fingerprint);
        let mut all = vec![
            json!(self.dataset.as_ref().map(|set| set.fingerprint)),
            json!(of_trace.or(self.sessions.as_ref().map(|sessions| sessions.fingerprint))),
            json!(self.corpus),
        ];
        all.extend(self.classes.iter().map(|class| class.fingerprints()));
        all.into()
    }

    /// Whether its requests may hold the user's own text.
    pub fn is_private(&self) -> bool {
        self.has_private_files || self.classes.iter().any(|class| class.is_private())
    }

    /// Whether any row has later turns.
    pub fn has_followups(&self) -> bool {
        self.dataset.as_ref().is_some_and(|dataset| dataset.has_followups)
    }

    /// Whether any row wants its reply in a format.
    pub fn has_formats(&self) -> bool {
        self.dataset.as_ref().is_some_and(|dataset| dataset.has_formats)
            || self.trace.as_ref().is_some_and(|trace| trace.has_formats)
    }

    /// Reads all but the files of a mix's classes.
    pub fn load(files: &FileSettings, work: &Work) -> Result<Self> {
        let has_private_files =
            files.dataset.as_ref().is_some_and(|path| !dataset::is_builtin(path))
                || files.trace.is_some()
                || files.corpus.is_some();
        let mut inputs = Self { has_private_files, ..Self::default() };
        let notes = &mut inputs.notes;
        if let Some(path) = &files.dataset {
            let file = if dataset::is_builtin(path) {
                File::builtin(dataset::BUILTIN)
            } else {
                File::new("--dataset", path.clone(), files.encoding, notes)?
            };
            inputs.dataset = Some(Dataset::read(&file, &files.image_dirs, work, notes)?);
        }
        if let Some(path) = &files.trace
            && work.pace().is_some()
        {
            inputs.sessions = Some(Sessions::read(path, files.encoding, work, notes)?);
        } else if let Some(path) = &files.trace {
            let file = File::new("--trace", path.clone(), files.encoding, notes)?;
            inputs.trace = Some(Trace::check(file, work, notes)?);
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
