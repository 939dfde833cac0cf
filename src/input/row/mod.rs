//! The third step of reading a file: turning a row's fields into a request and any later turns.

mod chat_only;
mod choices;
mod dialects;
pub mod images;
mod leftovers;
mod lists;
mod messages;
mod prompt_field;
mod prompt_parts;
mod reader;
pub mod request;
mod settings;
mod tools;
pub mod typed;
pub mod wrapper;

pub use messages::Turn;
pub use reader::{Reader, read};
pub use request::{Row, RowPrompt};

#[cfg(test)]
mod tests;
