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
pub mod text;
pub mod tokenizer;
pub mod trace;

use crate::model::work::Work;
use crate::plan::settings::FileSettings;
use anyhow::Result;
use dataset::Dataset;
use std::sync::Arc;
use text::File;
use tokenizer::Tokenizer;
use trace::Trace;

#[derive(Default)]
pub struct Inputs {
    pub dataset: Option<Dataset>,
    pub trace: Option<Trace>,
    pub corpus: Option<String>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// What the user should know of how the files were read.
    pub notes: Vec<String>,
}

impl Inputs {
    /// Equal for files that give the same prompts.
    pub fn fingerprints(&self) -> impl serde::Serialize {
        (
            self.dataset.as_ref().map(|set| set.fingerprint),
            self.trace.as_ref().map(|trace| trace.fingerprint),
            &self.corpus,
        )
    }

    /// Whether any row wants its reply in a format.
    pub fn has_formats(&self) -> bool {
        self.dataset.as_ref().is_some_and(|dataset| dataset.has_formats)
            || self.trace.as_ref().is_some_and(|trace| trace.has_formats)
    }

    pub fn load(files: &FileSettings, work: &Work) -> Result<Self> {
        let mut inputs = Self::default();
        let notes = &mut inputs.notes;
        if let Some(path) = &files.dataset {
            let file = if dataset::is_builtin(path) {
                File::builtin(dataset::BUILTIN)
            } else {
                File::new("--dataset", path.clone(), files.encoding, notes)?
            };
            inputs.dataset = Some(Dataset::read(&file, work, notes)?);
        }
        if let Some(path) = &files.trace {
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
