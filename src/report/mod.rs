//! Formats results for the terminal, Markdown, HTML, CSV and Excel. Only `files` and `requests` use the disk.

pub mod calibration;
mod charts;
pub mod comparison;
mod contents;
mod environment;
pub mod files;
pub mod html;
pub mod markdown;
mod name;
mod requests;
pub mod schema;
mod sheet;
pub mod summary;
pub mod table;
pub mod terminal;
pub mod text;
pub mod vllm;
pub mod wording;
mod workbook;
