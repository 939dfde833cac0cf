//! Recorded traffic: Mooncake, Bailian, Azure, BurstGPT, or inferload's own export. It is read
//! from disk each time that it is needed, and never held.

mod blocks;
mod time;

use super::account::Account;
use super::object::{Field, Object, decoded, whole_number};
use super::row::{Row, names, pictures};
use super::rows::{self, Rows, Wanted};
use super::sessions;
use super::text::File;
use crate::model::time::{Nanos, SECOND, seconds};
use crate::model::work::Work;
use anyhow::Result;
use blocks::BlockSizes;
use serde_json::{Map, Value};
use time::Clock;
use xxhash_rust::xxh3::Xxh3;

const INPUT_NAMES: [&str; 4] = ["inputlength", "contexttokens", "requesttokens", "inputtokens"];
const OUTPUT_NAMES: [&str; 4] =
    ["outputlength", "generatedtokens", "responsetokens", "outputtokens"];

const FORMATS: &str = "a trace is Mooncake's or Bailian's JSONL, Azure's or BurstGPT's CSV with \
                       its header, or Weka's, MLPerf's or TraceLab's sessions; prompts go to --dataset";

/// Logs are written slightly out of order. A longer step back means that it was sorted otherwise.
const LONGEST_STEP_BACK: Nanos = SECOND;

/// No trace is this long, so its times must be in another unit than they were read in.
const TEN_YEARS: Nanos = 3650 * 86_400 * SECOND;

pub struct Entry {
    pub line: u64,
    /// From the first row.
    pub at: Nanos,
    pub content: Content,
}

pub enum Content {
    /// Lengths only. Equal `blocks` stand for equal runs of tokens.
    Lengths {
        input: u64,
        output: u64,
        blocks: Vec<u64>,
    },
    Request(Box<Row>),
}

pub struct Trace {
    file: File,
    pub fingerprint: u64,
    pub has_requests: bool,
    pub has_formats: bool,
    /// The tokens in a block, if any row has blocks.
    pub block_size: Option<u32>,
}

pub struct Entries<'a> {
    file: &'a File,
    work: &'a Work,
    rows: Rows<'a>,
    /// None before the first row.
    so_far: Option<SoFar>,
}

/// What the rows so far have shown.
struct SoFar {
    clock: Clock,
    blocks: BlockSizes,
    has_requests: bool,
    /// The first row's time, in nanoseconds on the file's own clock.
    first: Option<i128>,
    latest: Nanos,
    longest_step_back: Nanos,
    /// A field with a prompt, in a row that is replayed by its lengths.
    unsent: Option<String>,
}

impl Trace {
    pub fn check(file: File, work: &Work, notes: &mut Vec<String>) -> Result<Self> {
        let mut entries = Entries::new(&file, work, notes)?;
        let mut hash = Xxh3::new();
        let mut rows = 0;
        let mut has_blocks = false;
        let mut has_formats = false;
        for entry in &mut entries {
            let entry = entry?;
            entry.add_to(&mut hash)?;
            match &entry.content {
                Content::Lengths { blocks, .. } => has_blocks |= !blocks.is_empty(),
                Content::Request(row) => has_formats |= row.has_format(),
            }
            rows += 1;
        }
        let so_far = entries.into_so_far().ok_or_else(|| file.error("it holds no rows"))?;
        let mut block_size = None;
        if has_blocks {
            block_size = Some(so_far.blocks.size().map_err(|problem| file.error(problem))?);
        }
        if let Some(problem) = so_far.clock.objection(block_size) {
            return Err(file.error(problem));
        }
        if so_far.is_out_of_order() {
            return Err(file.error("its times are out of order; sort the trace by time"));
        }
        if let Some(size) = block_size
            && size != blocks::MOONCAKE
        {
            hash.update(&size.to_le_bytes());
        }
        notes.push(format!("{}: {}", file.name(), so_far.summary(rows, block_size)));
        Ok(Self {
            file,
            fingerprint: hash.digest(),
            has_requests: so_far.has_requests,
            has_formats,
            block_size,
        })
    }

    pub fn entries<'a>(&'a self, work: &'a Work) -> Result<Entries<'a>> {
        Entries::new(&self.file, work, &mut Vec::new())
    }
}

impl Entry {
    /// Adds what it sends, and when, to a trace's fingerprint.
    fn add_to(&self, hash: &mut Xxh3) -> Result<()> {
        hash.update(&self.at.to_le_bytes());
        match &self.content {
            Content::Lengths { input, output, blocks } => {
                for number in [input, output].into_iter().chain(blocks) {
                    hash.update(&number.to_le_bytes());
                }
            }
            Content::Request(row) => hash.update(&row.sent()?),
        }
        Ok(())
    }
}

impl<'a> Entries<'a> {
    fn new(file: &'a File, work: &'a Work, notes: &mut Vec<String>) -> Result<Self> {
        let wanted =
            Wanted { is_column: &time::is_time_name, is_named: true, is_wrapper: &|_| false };
        Ok(Self { file, work, rows: rows::read(file, &wanted, notes)?, so_far: None })
    }

    fn into_so_far(self) -> Option<SoFar> {
        self.so_far
    }

    fn entry(&mut self, line: u64, value: Value) -> Result<Entry, String> {
        let Value::Object(members) = value else { return Err(FORMATS.into()) };
        let row = Object::new(members);
        if self.so_far.is_none() && self.file.is_piped() && sessions::is_row(&row) {
            return Err("a trace of agents cannot come through a pipe; save it as a file".into());
        }
        let stamp = time::field(&row).ok_or_else(|| format!("it has no timestamp; {FORMATS}"))?;
        let so_far = self.so_far.get_or_insert_with(|| SoFar::new(&row, stamp));
        let at = so_far.time(&stamp.value)?;
        if is_request(&row) != so_far.has_requests {
            return Err(
                "the trace mixes requests with rows that have only lengths; keep one kind".into()
            );
        }
        let content = if so_far.has_requests {
            request(line, row, self.work)?
        } else {
            so_far.lengths(line, &row)?
        };
        Ok(Entry { line, at, content })
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        let read = self.rows.next()?;
        Some(read.and_then(|(line, value)| {
            self.entry(line, value).map_err(|problem| self.file.error_at(line, problem))
        }))
    }
}

impl SoFar {
    fn new(first_row: &Object, stamp: &Field) -> Self {
        Self {
            clock: Clock::new(first_row, stamp),
            blocks: BlockSizes::new(first_row),
            has_requests: is_request(first_row),
            first: None,
            latest: 0,
            longest_step_back: 0,
            unsent: None,
        }
    }

    /// From the first row, and never before the row above.
    fn time(&mut self, stamp: &Value) -> Result<Nanos, String> {
        let time = self.clock.read(stamp)?;
        let at = time - *self.first.get_or_insert(time);
        let step_back = (i128::from(self.latest) - at).max(0);
        if step_back > LONGEST_STEP_BACK.into() {
            return Err("its time is earlier than the row before; sort the trace by time".into());
        }
        self.longest_step_back = self.longest_step_back.max(step_back as Nanos);
        if at >= TEN_YEARS.into() {
            return Err("its time is over ten years after the first row's; check its unit".into());
        }
        self.latest = self.latest.max(at.max(0) as Nanos);
        Ok(self.latest)
    }

    /// In a short trace even a small step back is disorder, if it is over half of the whole.
    fn is_out_of_order(&self) -> bool {
        self.longest_step_back * 2 > self.latest
    }

    fn lengths(&mut self, line: u64, row: &Object) -> Result<Content, String> {
        let input = length(row, &INPUT_NAMES)?;
        let output = length(row, &OUTPUT_NAMES)?;
        let blocks = match row.get(&["hashids"]) {
            None => Vec::new(),
            Some(field) => hash_ids(&field.value)
                .ok_or("hash_ids must be a list of whole numbers of up to 64 bits")?,
        };
        self.blocks.add(line, row, input, blocks.len() as u64)?;
        if self.unsent.is_none() {
            let prompt = names::LEAD.iter().find_map(|names| row.get(names));
            self.unsent = prompt.map(|field| field.name.clone());
        }
        Ok(Content::Lengths { input, output, blocks })
    }

    fn summary(&self, rows: u64, block_size: Option<u32>) -> String {
        let seconds = seconds(self.latest);
        let mut summary = format!(
            "{rows} rows over {seconds:.3} s, with times read as {}",
            self.clock.unit.name()
        );
        if let Some(size) = block_size {
            summary += &format!(" and blocks of {size} tokens");
        }
        summary += ".";
        if let Some(name) = &self.unsent {
            summary +=
                &format!(" Prompts are made up from the lengths; --dataset would send {name}.");
        }
        summary
    }
}

fn is_request(row: &Object) -> bool {
    row.has("body")
}

fn request(line: u64, row: Object, work: &Work) -> Result<Content, String> {
    let members: Map<_, _> =
        row.fields.into_iter().map(|field| (field.name, field.value)).collect();
    let row = Row::new(line, members.into(), work, &mut Account::default())?;
    let mut row = row.ok_or("it has no message from the user")?;
    if pictures::names(&mut row).next().is_some() {
        return Err("it names an image file, which only --dataset reads; give a URL".into());
    }
    Ok(Content::Request(Box::new(row)))
}

fn length(row: &Object, names: &[&str]) -> Result<u64, String> {
    let field = row
        .get(names)
        .ok_or_else(|| format!("it lacks an input or an output length; {FORMATS}"))?;
    whole_number(&field.value).ok_or_else(|| {
        format!("{} is not a number of tokens; write it in digits alone", field.value)
    })
}

fn hash_ids(value: &Value) -> Option<Vec<u64>> {
    let id = |id: &Value| id.as_u64().or(id.as_i64().map(i64::cast_unsigned));
    match value {
        Value::Array(ids) => ids.iter().map(id).collect(),
        // In a table's cell.
        _ => decoded(value).as_array()?.iter().map(id).collect(),
    }
}

#[cfg(test)]
mod tests;
