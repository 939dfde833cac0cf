//! Results, laid out for people. Nothing here does I/O.

mod answers;
pub mod calibration;
pub mod comparison;
pub mod html;
pub mod markdown;
pub mod sheet;
pub mod summary;
mod table;
pub mod terminal;
pub mod text;
pub mod vllm;
