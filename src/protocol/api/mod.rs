//! The APIs that inferload speaks. Each is a file that turns an [`RequestSpec`] into JSON, and the JSON of
//! an event into an [`Event`]. Elsewhere only chat is singled out, as the format of data sets.

pub mod chat;
pub mod completions;
mod definition;
mod embeddings;
mod messages;
mod openai;
mod rerank;
mod responses;

pub use definition::{Api, MessageFormat, Pooling};

use crate::model::work::Work;

pub static ALL: &[&Api] = &[
    &chat::API,
    &completions::API,
    &messages::API,
    &responses::API,
    &embeddings::API,
    &rerank::API,
];

impl Api {
    /// The one that a cell names. Cells are made from the table, so it is there.
    pub fn of(work: &Work) -> &'static Self {
        Self::named(work.api.name()).expect("a planned cell has a known API")
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().copied().find(|api| api.name == name)
    }

    /// The one whose endpoint a path ends in. Chat's ends in that of completions, so the longest wins.
    pub fn at_end_of(path: &str) -> Option<&'static Self> {
        let fitting = ALL.iter().copied().filter(|api| path.ends_with(api.path));
        fitting.max_by_key(|api| api.path.len())
    }
}
