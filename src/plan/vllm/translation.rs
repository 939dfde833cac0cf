//! A command line in inferload's flags, as it is built up.

use crate::report::vllm::ResultFile;
use std::fmt::Display;

#[derive(Default)]
pub struct Translation {
    /// The arguments of `inferload run`.
    pub words: Vec<String>,
    /// What the line asks for and will not get, where that leaves the load alone.
    pub notices: Vec<String>,
    pub result_file: Option<ResultFile>,
    /// The long names of the flags on the line that go to inferload's parser as they are.
    pub own_flags: Vec<String>,
}

impl Translation {
    pub(super) fn set(&mut self, flag: &str, value: impl Display) {
        self.words.push(format!("--{flag}={value}"));
    }

    /// Whether one of these flags of inferload's is on the line.
    pub(super) fn has(&self, flags: &[&str]) -> bool {
        self.own_flags.iter().any(|own| flags.contains(&own.as_str()))
    }
}
