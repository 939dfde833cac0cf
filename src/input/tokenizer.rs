//! A local tokenizer. It is used only before a cell starts, and never on a worker thread.

use super::hub;
use crate::error::usage;
use anyhow::Result;
use std::path::{Path, PathBuf};

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// Loads a tokenizer from a `tokenizer.json`, a folder that contains that file, or a model name on
    /// Hugging Face.
    pub fn load(name: &str) -> Result<Self> {
        let path = locate(name)?;
        Self::read(&path).map_err(|error| {
            usage!(
                "--tokenizer {}: {error}; give a tokenizer.json, a folder with one, or a Hugging \
                 Face name such as Qwen/Qwen3-8B",
                path.display()
            )
        })
    }

    fn read(path: &Path) -> tokenizers::Result<Self> {
        let bytes = std::fs::read(path)?;
        let (json, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut tokenizer: tokenizers::Tokenizer = json.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> Option<Vec<u32>> {
        Some(self.0.encode_fast(text, false).ok()?.get_ids().to_vec())
    }
}

fn locate(name: &str) -> Result<PathBuf> {
    let path = Path::new(name);
    if path.is_dir() {
        Ok(path.join(hub::FILE))
    } else if path.exists() || !hub::is_model_name(name) {
        Ok(path.to_owned())
    } else {
        hub::tokenizer_file(name).map_err(|error| usage!("--tokenizer {name}: {error:#}"))
    }
}
