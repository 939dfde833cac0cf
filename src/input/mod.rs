//! The files that users bring: data sets, traces, corpora and tokenizers. Each is checked whole
//! before any load, and its format is recognised from its content.

mod account;
pub mod dataset;
mod delimited;
mod header;
mod hub;
mod json;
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

    pub fn load(files: &FileSettings, work: &Work) -> Result<Self> {
        let mut notes = Vec::new();
        let mut file = |flag, path: &Option<_>| {
            path.clone()
                .map(|path| text::File::new(flag, path, files.encoding, &mut notes))
                .transpose()
        };
        let builtin = files.dataset.as_deref().is_some_and(dataset::is_builtin);
        let dataset = if builtin {
            Some(text::File::builtin(dataset::BUILTIN))
        } else {
            file("--dataset", &files.dataset)?
        };
        let (trace, corpus) = (file("--trace", &files.trace)?, file("--corpus", &files.corpus)?);
        Ok(Self {
            dataset: dataset.map(|file| Dataset::read(&file, work, &mut notes)).transpose()?,
            trace: trace.map(|file| Trace::check(file, work, &mut notes)).transpose()?,
            corpus: corpus.map(|file| file.corpus()).transpose()?,
            tokenizer: files.tokenizer.as_deref().map(Tokenizer::load).transpose()?.map(Arc::new),
            notes,
        })
    }
}
