//! An inferload command line that is being built from a vLLM command line.

use crate::report::vllm::ResultFile;
use std::fmt::Display;

#[derive(Default)]
pub struct Translation {
    /// The arguments of `inferload run`.
    pub words: Vec<String>,
    /// Notices about requested features that inferload does not provide, and that do not affect the load.
    pub notices: Vec<String>,
    pub result_file: Option<ResultFile>,
    /// The long names of the flags that are passed to inferload's parser unchanged.
    pub own_flags: Vec<String>,
}

impl Translation {
    pub(super) fn set(&mut self, flag: &str, value: impl Display) {
        self.words.push(format!("--{flag}={value}"));
    }

    /// Whether the command line has any of these inferload flags.
    pub(super) fn has(&self, flags: &[&str]) -> bool {
        self.own_flags.iter().any(|own| flags.contains(&own.as_str()))
    }
}
