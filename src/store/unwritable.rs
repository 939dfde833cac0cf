//! The errors of a file or folder that cannot be written, each with its remedy.

use crate::error::usage;
use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The error for a file that could not be written. Its message includes a remedy, if the cause has one.
#[derive(Debug)]
pub struct CannotWrite {
    path: PathBuf,
    cause: io::Error,
}

impl fmt::Display for CannotWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot write {}: {}", self.path.display(), self.cause)?;
        if let Some(remedy) = remedy(&self.cause) {
            write!(f, "; {remedy}")?;
        }
        Ok(())
    }
}

impl Error for CannotWrite {}

pub fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    |cause| CannotWrite { path: path.to_owned(), cause }.into()
}

/// The error for a folder that fails before anything is measured. The user can still choose another folder.
pub fn unusable(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = remedy(&error).map(|remedy| format!("{remedy}, or ")).unwrap_or_default();
    usage!("cannot write to {}: {error}; {remedy}choose another folder with --out", path.display())
}

fn remedy(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some("free some space there"),
        ErrorKind::FileTooLarge => Some("raise the limit on file size (ulimit -f)"),
        _ => None,
    }
}
