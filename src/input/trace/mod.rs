//! Recorded traffic: any log with a row for each request. It is read once, sorted by time, and kept in a
//! temporary file.

mod blocks;
mod clock;
mod entry;
mod reader;

pub use entry::Entry;

use super::file::File;
use super::formats::USUAL_BLOCK_TOKENS;
use super::spool::{Spool, SpoolWriter};
use super::tally::Tally;
use crate::model::time::seconds;
use crate::model::work::Work;
use anyhow::{Result, bail};
use reader::TraceSummary;
use xxhash_rust::xxh3::Xxh3;

/// Sorting takes 24 bytes of memory for each row, so a longer trace is refused.
const MAX_ROWS: usize = 100_000_000;

pub struct Trace {
    /// The entries as JSON lines, sorted by time.
    entries: Spool,
    pub fingerprint: u64,
    /// Whether any prompt must be generated from its length.
    pub has_lengths: bool,
    pub has_formats: bool,
    /// The block size in tokens. None if no row has blocks.
    pub block_size: Option<u32>,
    pub tally: Tally,
}

impl Trace {
    pub fn read(file: &File, work: &Work, notes: &mut Vec<String>) -> Result<Self> {
        let mut spool = SpoolWriter::new()?;
        let mut locations = Vec::new();
        let findings = reader::read(file, work, notes, &mut |entry| {
            if locations.len() == MAX_ROWS {
                bail!("the file has over 100 million rows; replay a part of it");
            }
            let mut line = serde_json::to_vec(&entry)?;
            line.push(b'\n');
            locations.push((entry.at, spool.append(&line)?));
            Ok(())
        })?;
        let mut entries = spool.finish()?;
        // A gateway logs a request when it ends, and an export often has the newest first.
        let is_sorted = locations.is_sorted_by_key(|(at, _)| *at);
        if !is_sorted {
            locations.sort_unstable_by_key(|(at, range)| (*at, range.start));
            let mut sorted = SpoolWriter::new()?;
            for (_, range) in &locations {
                sorted.append(&entries.read(range)?)?;
            }
            entries = sorted.finish()?;
        }
        let span = locations
            .first()
            .zip(locations.last())
            .map_or(0, |(first, last)| last.0.abs_diff(first.0));
        let order = if is_sorted { "" } else { ", sorted by time" };
        let TraceSummary { block_size, has_lengths, has_formats, tally, description } = findings;
        notes.push(format!(
            "{}: {} rows over {:.3} s{order}, {description}",
            file.name(),
            locations.len(),
            seconds(span)
        ));

        let mut trace =
            Self { entries, fingerprint: 0, has_lengths, has_formats, block_size, tally };
        trace.fingerprint = trace.hash(locations.first().map_or(0, |(at, _)| *at))?;
        Ok(trace)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        self.entries.lines().map(|line| Ok(serde_json::from_slice(&line?)?))
    }

    /// A hash of what the trace sends and when. It does not depend on the file's format or encoding.
    fn hash(&self, first_time: i64) -> Result<u64> {
        let mut hash = Xxh3::new();
        for entry in self.entries() {
            let entry = entry?;
            hash.update(&entry.at.abs_diff(first_time).to_le_bytes());
            match entry.request()? {
                Some(row) => hash.update(&row.sent()?),
                None => {
                    for number in entry.input.iter().chain(&entry.output).chain(&entry.blocks) {
                        hash.update(&number.to_le_bytes());
                    }
                }
            }
        }
        if let Some(size) = self.block_size.filter(|&size| size != USUAL_BLOCK_TOKENS) {
            hash.update(&size.to_le_bytes());
        }
        Ok(hash.digest())
    }
}

#[cfg(test)]
mod tests;
