//! The files that a workload reads.

use encoding_rs::Encoding;
use std::path::PathBuf;

/// The files of one cell.
#[derive(Clone, Debug, Default)]
pub struct FileSettings {
    pub dataset: Option<PathBuf>,
    pub image_dirs: Vec<PathBuf>,
    /// Whether `--think-time` replaces the data set's own pauses.
    pub ignores_delays: bool,
    pub trace: Option<PathBuf>,
    pub corpus: Option<PathBuf>,
    pub encoding: Option<&'static Encoding>,
    pub tokenizer: Option<String>,
    /// The files of each class of a mix.
    pub classes: Vec<FileSettings>,
}
