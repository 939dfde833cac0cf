//! Results, laid out for people. Nothing here does I/O.

pub mod summary;
mod table;
pub mod terminal;
pub mod text;
