//! Traces of agents: Weka's, MLPerf's and TraceLab's. A file is read once, a row at a time. Only each
//! session's outline is held, and any text goes to a temporary file.

mod mlperf;
#[cfg(test)]
mod tests;
mod tracelab;
mod weka;

use super::object::{Object, whole_number};
use super::rows::{self, Rows, Wanted};
use super::text::File;
use crate::error::usage;
use crate::model::length::MOST_TOKENS;
use crate::model::outline::{Outline, Step};
use crate::model::text::count;
use crate::model::time::{Nanos, SECOND};
use crate::model::work::Work;
use anyhow::{Context, Result};
use encoding_rs::Encoding;
pub use mlperf::Transcript;
use serde_json::Value;
use std::io::{Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3;

const FORMATS: [&Format; 3] = [&weka::FORMAT, &mlperf::FORMAT, &tracelab::FORMAT];

/// No time in a session is this many seconds, so one that is must be in another unit.
const LONGEST_SECONDS: f64 = 365.0 * 86_400.0;

struct Format {
    name: &'static str,
    /// The plain names of fields that each of its rows has.
    marks: &'static [&'static str],
    /// Passes each of a file's sessions to the collection.
    read: fn(&File, Rows, &mut Collection) -> Result<()>,
}

pub struct Recorded {
    /// The trace's own id for it.
    pub name: String,
    pub outline: Outline,
    /// Where its transcript is among the others, if it has one.
    text: Option<Range<u64>>,
}

pub struct Sessions {
    pub all: Vec<Recorded>,
    pub fingerprint: u64,
    transcripts: Option<std::fs::File>,
}

/// The sessions so far.
#[derive(Default)]
struct Collection {
    all: Vec<Recorded>,
    hash: Xxh3,
    transcripts: Option<std::fs::File>,
}

/// Whether a trace is one of these, going by its first row. A pipe cannot be looked into.
pub fn is_at(path: &Path, encoding: Option<&'static Encoding>) -> bool {
    let look = || {
        let file = File::new("--trace", path.to_owned(), encoding, &mut Vec::new()).ok()?;
        let (_, first) = rows_of(&file, &mut Vec::new()).ok()?.next()?.ok()?;
        Format::of(&first)
    };
    path.is_dir() || (path.is_file() && look().is_some())
}

pub(super) fn is_row(row: &Object) -> bool {
    FORMATS.iter().any(|format| format.fits(row))
}

fn rows_of<'a>(file: &'a File, notes: &mut Vec<String>) -> Result<Rows<'a>> {
    rows::read(
        file,
        &Wanted { is_column: &|_| false, is_named: true, is_wrapper: &|_| false },
        notes,
    )
}

impl Format {
    fn of(row: &Value) -> Option<&'static Self> {
        let row = Object::new(row.as_object()?.clone());
        FORMATS.into_iter().find(|format| format.fits(&row))
    }

    fn fits(&self, row: &Object) -> bool {
        self.marks.iter().all(|mark| row.has(mark))
    }
}

impl Sessions {
    /// `path` is a file, or a folder of them.
    pub fn read(
        path: &Path,
        encoding: Option<&'static Encoding>,
        work: &Work,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut collection = Collection::default();
        let mut format_of_all: Option<&Format> = None;
        for path in files_at(path)? {
            let file = File::new("--trace", path, encoding, notes)?;
            let mut rows = rows_of(&file, notes)?;
            let (line, first) = rows.next().ok_or_else(|| file.error("it holds no rows"))??;
            let format = Format::of(&first).ok_or_else(|| {
                file.error_at(line, "it is not a row of Weka's, MLPerf's or TraceLab's; remove it")
            })?;
            let earlier = format_of_all.get_or_insert(format).name;
            if earlier != format.name {
                return Err(file.error(format!("those before it are {earlier}; keep one format")));
            }
            let rows = Box::new(std::iter::once(Ok((line, first))).chain(rows));
            (format.read)(&file, rows, &mut collection)?;
        }
        let Collection { all, hash, transcripts } = collection;
        let Some(format) = format_of_all.filter(|_| !all.is_empty()) else {
            return Err(usage!("--trace {}: it holds no session with a request", path.display()));
        };
        let sessions = Self { all, fingerprint: hash.digest(), transcripts };
        if work.output_tokens.is_some() && !sessions.has_text() {
            return Err(usage!("this trace has its own lengths; drop --output-tokens"));
        }
        let name = path.file_name().unwrap_or_default().display();
        notes.push(format!("{name}: {}", sessions.summary(format, work)));
        Ok(sessions)
    }

    /// Whether its prompts are recorded, and not made up from their lengths.
    pub fn has_text(&self) -> bool {
        self.transcripts.is_some()
    }

    pub fn transcript(&self, session: &Recorded) -> Result<Option<Transcript>> {
        let Some((file, place)) = self.transcripts.as_ref().zip(session.text.as_ref()) else {
            return Ok(None);
        };
        let mut bytes = vec![0; (place.end - place.start) as usize];
        file.read_exact_at(&mut bytes, place.start).context("cannot read a temporary file")?;
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    fn summary(&self, format: &Format, work: &Work) -> String {
        let outlines = || self.all.iter().map(|session| &session.outline);
        let requests: usize = outlines().map(|outline| outline.calls.len()).sum();
        let sub_agents: usize = outlines().map(|outline| outline.chains.len() - 1).sum();
        let mut summary = format!(
            "{} format; sessions: {}, sub-agents: {}, requests: {}.",
            format.name,
            count(self.all.len() as u64),
            count(sub_agents as u64),
            count(requests as u64)
        );
        if let Some(longest) = work.pace().and_then(|pace| pace.longest_pause) {
            let steps = outlines().flat_map(|outline| outline.chains.iter().flatten());
            let cut = steps.filter(|step| matches!(step, Step::Pause(time) if *time > longest.0));
            if let cut @ 1.. = cut.count() {
                summary += &format!(" Pauses cut to {longest} by --longest-pause: {cut}.");
            }
        }
        summary
    }
}

/// A folder's JSON files, in the order of their names.
fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir().map_err(|error| usage!("--trace {}: {error}", path.display()))? {
        let file = entry?.path();
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.contains(".json") && !name.starts_with('.') && file.is_file() {
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(usage!("--trace {}: the folder has no .json files", path.display()));
    }
    files.sort();
    Ok(files)
}

impl Collection {
    /// One with no calls is left out.
    fn add(&mut self, name: String, outline: Outline, text: Option<&Transcript>) -> Result<()> {
        if outline.calls.is_empty() {
            return Ok(());
        }
        self.hash.update(format!("{outline:?}").as_bytes());
        let text = text.map(|text| self.set_aside(text)).transpose();
        let text = text.context("cannot keep the trace's text in a temporary file; set TMPDIR")?;
        self.all.push(Recorded { name, outline, text });
        Ok(())
    }

    fn set_aside(&mut self, text: &Transcript) -> Result<Range<u64>> {
        let bytes = serde_json::to_vec(text)?;
        self.hash.update(&bytes);
        let file = match &mut self.transcripts {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let start = file.stream_position()?;
        file.write_all(&bytes)?;
        Ok(start..start + bytes.len() as u64)
    }
}

fn tokens(row: &Value, name: &str) -> Result<u32, String> {
    match whole_number(&row[name]) {
        Some(tokens) if tokens <= MOST_TOKENS.into() => Ok(tokens as u32),
        _ => Err(format!("{name} must be a whole number of tokens, up to {MOST_TOKENS}")),
    }
}

/// A field in seconds, if the row has it.
fn time(row: &Value, name: &str) -> Result<Option<Nanos>, String> {
    match (&row[name], row[name].as_f64()) {
        (Value::Null, _) => Ok(None),
        // Clocks that disagree leave times a little below 0.
        (_, Some(seconds)) if seconds < LONGEST_SECONDS => {
            Ok(Some((seconds.max(0.0) * SECOND as f64).round() as Nanos))
        }
        _ => Err(format!("{name} must be a number of seconds, of less than a year")),
    }
}
