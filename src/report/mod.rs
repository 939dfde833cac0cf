//! Results, laid out for people. Only `files` touches the disk.

pub mod calibration;
pub mod comparison;
mod environment;
pub mod files;
pub mod html;
pub mod markdown;
mod sheet;
mod subjects;
pub mod summary;
mod table;
pub mod terminal;
pub mod text;
pub mod vllm;
mod workbook;
