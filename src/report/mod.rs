//! Results, laid out for people. Only `files` touches the disk.

pub mod calibration;
pub mod comparison;
pub mod files;
pub mod html;
pub mod markdown;
pub mod sheet;
pub mod summary;
mod table;
pub mod terminal;
pub mod text;
pub mod vllm;
