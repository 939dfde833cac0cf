//! The APIs that inferload supports. Each API is a file that converts a [`RequestSpec`] to JSON, and an
//! event's JSON to an [`Event`]. Other modules treat only chat specially, because data sets use its format.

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
    /// The API that a cell names. The lookup cannot fail, because cells are planned from [`ALL`].
    pub fn of(work: &Work) -> &'static Self {
        Self::named(work.api.name()).expect("a planned cell has a known API")
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().copied().find(|api| api.name == name)
    }

    /// The API whose endpoint `path` ends with. The longest match wins, because the chat endpoint also ends
    /// with `/completions`.
    pub fn at_end_of(path: &str) -> Option<&'static Self> {
        let matching = ALL.iter().copied().filter(|api| path.ends_with(api.path));
        matching.max_by_key(|api| api.path.len())
    }
}
