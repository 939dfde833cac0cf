//! Traces of agents, in the formats of Weka, MLPerf and TraceLab. A file is read once, one row at a time.
//! Only the session plans are held in memory. Any text goes to a temporary file.

mod collection;
mod mlperf;
#[cfg(test)]
mod tests;
mod tracelab;
mod weka;

use super::fields::Mappings;
use super::file::File;
use super::formats::{Format, Layout, TRACES};
use super::object::Object;
use super::rows::{self, Wanted};
use super::spool::{Spool, SpoolWriter};
use crate::error::usage;
use crate::model::session_plan::Step;
use crate::model::text::count;
use crate::model::work::Work;
use anyhow::Result;
use collection::{Collection, Reader};
pub use collection::{Recorded, Transcript};
use encoding_rs::Encoding;
use serde_json::Value;
use std::path::{Path, PathBuf};

const WANTED: Wanted = Wanted {
    is_column: &|name| ["sessionid", "conversationid"].contains(&name),
    needs_names: true,
};

pub struct Sessions {
    pub all: Vec<Recorded>,
    pub fingerprint: u64,
    transcripts: Option<Spool>,
}

/// Whether the path holds a trace of sessions. A folder always does, and a file is judged by its first row.
/// The result is false for a pipe, because a pipe can be read only once.
pub fn is_at(path: &Path, encoding: Option<&'static Encoding>) -> bool {
    let has_session_format = || {
        let file = File::new("--trace", path.to_owned(), encoding, &mut Vec::new()).ok()?;
        let first = rows::first(&file, &WANTED)?;
        Some(is_metadata(&first) || format_of(&first).is_some())
    };
    path.is_dir() || (path.is_file() && has_session_format() == Some(true))
}

fn format_of(row: &Value) -> Option<(&'static Format, Box<dyn Reader>)> {
    let format = Mappings::new(None, TRACES).ok()?.fields(Object::of(row)?).format();
    Some(match format.sessions? {
        Layout::Weka => (format, Box::new(weka::Sessions)),
        Layout::Mlperf => (format, Box::new(mlperf::Conversations::default())),
        Layout::TraceLab => (format, Box::new(tracelab::Rounds::default())),
    })
}

/// MLPerf's files may have a row that describes the data set.
fn is_metadata(row: &Value) -> bool {
    row["_type"] == "dataset_metadata"
}

/// Adds a file's sessions. `format` is the format of the earlier files, or None for the first file.
fn read_file(
    file: &File,
    format: &mut Option<&'static Format>,
    sessions: &mut Collection,
    notes: &mut Vec<String>,
) -> Result<()> {
    let mut reader: Option<Box<dyn Reader>> = None;
    rows::read(file, &WANTED, notes, &mut |place, row| {
        if is_metadata(&row) {
            return Ok(());
        }
        let unknown = || {
            file.error_at(
                place.line,
                "the row is not in Weka's, MLPerf's or TraceLab's format; remove it",
            )
        };
        let reader = match &mut reader {
            Some(reader) => reader,
            none => {
                let (file_format, reader) = format_of(&row).ok_or_else(unknown)?;
                let earlier = format.get_or_insert(file_format).name;
                if earlier != file_format.name {
                    return Err(file.error(format!(
                        "the rows before it are in {earlier}'s format; use one format"
                    )));
                }
                none.insert(reader)
            }
        };
        let Value::Object(members) = row else { return Err(unknown()) };
        reader.add(file, place.line, Object::new(members), sessions)
    })?;
    reader.ok_or_else(|| file.error("the file has no rows"))?.finish(sessions)
}

impl Sessions {
    /// `path` is a file, or a folder of files.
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
            read_file(&file, &mut format_of_all, &mut collection, notes)?;
        }
        let Collection { all, hash, transcripts } = collection;
        let Some(format) = format_of_all.filter(|_| !all.is_empty()) else {
            return Err(usage!(
                "--trace {}: the trace has no session with a request",
                path.display()
            ));
        };
        let sessions = Self {
            all,
            fingerprint: hash.digest(),
            transcripts: transcripts.map(SpoolWriter::finish).transpose()?,
        };
        if work.output_tokens.is_some() && !sessions.has_text() {
            return Err(usage!("this trace has its own lengths; remove --output-tokens"));
        }
        let name = path.file_name().unwrap_or_default().display();
        notes.push(format!("{name}: {}", sessions.summary(format, work)));
        Ok(sessions)
    }

    /// Whether the trace has recorded prompts. If not, synthetic prompts are generated from the lengths.
    pub fn has_text(&self) -> bool {
        self.transcripts.is_some()
    }

    pub fn transcript(&self, session: &Recorded) -> Result<Option<Transcript>> {
        let Some((file, range)) = self.transcripts.as_ref().zip(session.text.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_slice(&file.read(range)?)?))
    }

    fn summary(&self, format: &Format, work: &Work) -> String {
        let session_plans = || self.all.iter().map(|session| &session.session_plan);
        let requests: usize = session_plans().map(|session_plan| session_plan.calls.len()).sum();
        let sub_agents: usize =
            session_plans().map(|session_plan| session_plan.chains.len() - 1).sum();
        let mut summary = format!(
            "{}'s format; sessions: {}, sub-agents: {}, requests: {}.",
            format.name,
            count(self.all.len() as u64),
            count(sub_agents as u64),
            count(requests as u64)
        );
        if let Some(longest) = work.pace().and_then(|pace| pace.longest_pause) {
            let steps =
                session_plans().flat_map(|session_plan| session_plan.chains.iter().flatten());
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
