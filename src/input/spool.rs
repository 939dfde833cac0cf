//! A temporary file for data that is too large for memory. The file has no name, so it disappears when the
//! process ends.

use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const CANNOT_WRITE: &str =
    "cannot keep the trace in a temporary file; set TMPDIR to a folder with enough free space";

pub struct SpoolWriter {
    file: BufWriter<File>,
    length: u64,
}

/// A finished temporary file. Several threads can read it at the same time.
pub struct Spool(File);

struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

impl SpoolWriter {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile().context(CANNOT_WRITE)?), length: 0 })
    }

    /// Appends the bytes, and returns their range in the file.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.file.write_all(bytes).context(CANNOT_WRITE)?;
        let start = self.length;
        self.length += bytes.len() as u64;
        Ok(start..self.length)
    }

    pub fn finish(self) -> Result<Spool> {
        Ok(Spool(
            self.file.into_inner().map_err(io::IntoInnerError::into_error).context(CANNOT_WRITE)?,
        ))
    }
}

impl Spool {
    pub fn read(&self, range: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.0.read_exact_at(&mut bytes, range.start).context("cannot read a temporary file")?;
        Ok(bytes)
    }

    /// The file's lines, from its start.
    pub fn lines(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        BufReader::new(Cursor { file: &self.0, offset: 0 }).split(b'\n')
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
