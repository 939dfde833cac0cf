//! A local tokenizer. It is used only before a cell starts, and never on a worker thread.

use crate::error::usage;
use anyhow::Result;
use std::path::Path;

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// From a `tokenizer.json`, a folder with one, or a model's name on Hugging Face.
    pub fn load(name: &str) -> Result<Self> {
        let path = match Path::new(name) {
            path if path.is_dir() => path.join("tokenizer.json"),
            path if path.exists() || !super::hub::is_model_name(name) => path.to_owned(),
            _ => super::hub::tokenizer_file(name)
                .map_err(|error| usage!("--tokenizer {name}: {error:#}"))?,
        };
        let remedy = "give a tokenizer.json, a folder with one, or a Hugging Face name such as \
                      Qwen/Qwen3-8B";
        let failed = |error: &dyn std::fmt::Display| {
            usage!("--tokenizer {}: {error}; {remedy}", path.display())
        };
        let bytes = std::fs::read(&path).map_err(|error| failed(&error))?;
        let json = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let mut tokenizer =
            tokenizers::Tokenizer::from_bytes(json).map_err(|error| failed(&error))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| failed(&error))?;
        Ok(Self(tokenizer))
    }

    pub fn encode(&self, text: &str) -> Option<Vec<u32>> {
        Some(self.0.encode_fast(text, false).ok()?.get_ids().to_vec())
    }
}
