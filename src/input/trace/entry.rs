//! One request of a trace, as it is kept in a temporary file.

use crate::input::fields::Labels;
use crate::input::row::Row;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The time of the request, in nanoseconds from the time of the file's first row.
    pub at: i64,
    pub labels: Labels,
    pub input: Option<u64>,
    pub output: Option<u64>,
    /// The ids of the prompt's blocks. Equal ids represent equal sequences of tokens.
    pub blocks: Vec<u64>,
    /// The packed row, if the trace has the request itself. If None, a synthetic prompt of `input` tokens is
    /// sent.
    pub(super) request: Option<Box<RawValue>>,
}

impl Entry {
    pub fn has_request(&self) -> bool {
        self.request.is_some()
    }

    pub fn request(&self) -> Result<Option<Row>> {
        self.request.as_ref().map(|packed| Row::unpack(packed.get().as_bytes())).transpose()
    }
}
