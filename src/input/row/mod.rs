//! The third step of reading a file: a row's fields to its request, with any later turns.

mod chat_only;
mod choices;
mod dialects;
mod draft;
mod lead;
mod leftovers;
mod lists;
pub mod pictures;
mod reader;
pub mod request;
mod settings;
mod talk;
mod tools;
pub mod typed;
pub mod wrapper;

pub use reader::{Reader, read};
pub use request::{Row, RowPrompt};
pub use talk::Turn;

#[cfg(test)]
mod tests;
