//! Recorded traffic: Mooncake, Azure, BurstGPT, or inferload's own export. It is read from disk
//! each time that it is needed, and never held.

use super::row::{Row, find, whole_number};
use super::rows;
use super::text::File;
use crate::plan::cell::Work;
use crate::sys::clock::{MILLISECOND, Nanos, SECOND};
use anyhow::Result;
use serde_json::{Map, Value};
use xxhash_rust::xxh3::Xxh3;

const INPUT_NAMES: [&str; 4] = ["inputlength", "contexttokens", "requesttokens", "inputtokens"];
const OUTPUT_NAMES: [&str; 4] =
    ["outputlength", "generatedtokens", "responsetokens", "outputtokens"];

/// Logs are written slightly out of order. A longer step back means that it was sorted otherwise.
const LONGEST_STEP_BACK: Nanos = SECOND;

pub struct Entry {
    pub line: u64,
    /// From the first row.
    pub at: Nanos,
    pub content: Content,
}

pub enum Content {
    /// Lengths only. Equal `blocks` stand for equal runs of 512 tokens.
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
    pub has_blocks: bool,
}

impl Trace {
    pub fn check(file: File, work: &Work) -> Result<Self> {
        let mut trace = Self { file, fingerprint: 0, has_requests: false, has_blocks: false };
        let (mut hash, mut rows, mut has_requests, mut has_blocks) = (Xxh3::new(), 0, false, false);
        for entry in trace.entries(work)? {
            let entry = entry?;
            hash.update(&entry.at.to_le_bytes());
            match &entry.content {
                Content::Lengths { input, output, blocks } => {
                    [input, output]
                        .into_iter()
                        .chain(blocks)
                        .for_each(|number| hash.update(&number.to_le_bytes()));
                    has_blocks |= !blocks.is_empty();
                }
                Content::Request(row) => {
                    hash.update(&serde_json::to_vec(&(&row.prompt, &row.followups, &row.fields))?);
                    has_requests = true;
                }
            }
            rows += 1;
        }
        if rows == 0 {
            return Err(trace.file.error("it holds no rows"));
        }
        (trace.fingerprint, trace.has_requests, trace.has_blocks) =
            (hash.digest(), has_requests, has_blocks);
        Ok(trace)
    }

    pub fn entries<'a>(
        &'a self,
        work: &'a Work,
    ) -> Result<impl Iterator<Item = Result<Entry>> + 'a> {
        let (mut first, mut latest) = (None, 0);
        let rows = rows::read(&self.file, &|name| name == "timestamp")?;
        Ok(rows.map(move |read| {
            let (line, value) = read?;
            let (time, content) =
                parse(line, value, work).map_err(|problem| self.file.error_at(line, problem))?;
            let at = time - *first.get_or_insert(time);
            if at + i128::from(LONGEST_STEP_BACK) < latest {
                return Err(self.file.error_at(
                    line,
                    "its time is earlier than the row before; sort the trace by time",
                ));
            }
            latest = latest.max(at);
            let at = Nanos::try_from(latest).ok().filter(|&at| at < 3650 * 86_400 * SECOND);
            Ok(Entry {
                line,
                at: at.ok_or_else(|| {
                    self.file.error_at(
                        line,
                        "its time is over ten years after the first row's; check its unit",
                    )
                })?,
                content,
            })
        }))
    }
}

/// A row's time in nanoseconds, and what it asks for.
fn parse(line: u64, value: Value, work: &Work) -> Result<(i128, Content), String> {
    let formats = "a trace is Mooncake's JSONL, or Azure's or BurstGPT's CSV with its header; \
                   prompts go to --dataset";
    let object = value.as_object().ok_or(formats)?;
    let stamp =
        find(object, &["timestamp"]).ok_or_else(|| format!("it has no timestamp; {formats}"))?;
    // Mooncake and our own export count in milliseconds, and the others in seconds.
    let is_request = object.contains_key("body");
    let unit =
        if is_request || find(object, &INPUT_NAMES[..1]).is_some() { MILLISECOND } else { SECOND };
    let time = time(stamp, unit).ok_or_else(|| {
        format!("{stamp} is not a time; write a number, or a date as 2024-05-10 13:45:00.25")
    })?;
    if is_request {
        let row = Row::new(line, value, work)?.ok_or("it has no message from the user")?;
        return Ok((time, Content::Request(Box::new(row))));
    }
    let blocks = match find(object, &["hashids"]) {
        None => Some(Vec::new()),
        Some(ids) => ids.as_array().and_then(|ids| {
            ids.iter().map(|id| id.as_u64().or(id.as_i64().map(i64::cast_unsigned))).collect()
        }),
    };
    let (input, output) =
        (length(object, &INPUT_NAMES, formats)?, length(object, &OUTPUT_NAMES, formats)?);
    Ok((
        time,
        Content::Lengths {
            input,
            output,
            blocks: blocks.ok_or("hash_ids must be a list of whole numbers of up to 64 bits")?,
        },
    ))
}

fn length(object: &Map<String, Value>, names: &[&str], formats: &str) -> Result<u64, String> {
    let value = find(object, names)
        .ok_or_else(|| format!("it lacks an input or an output length; {formats}"))?;
    whole_number(value)
        .ok_or_else(|| format!("{value} is not a number of tokens; write a whole number"))
}

fn time(value: &Value, unit: Nanos) -> Option<i128> {
    let scaled =
        |number: f64| (number.abs() < 1e19).then(|| (number * unit as f64).round() as i128);
    let Some(text) = value.as_str() else { return scaled(value.as_f64()?) };
    // A decimal comma is taken only where it cannot be a thousands separator.
    let is_decimal_comma =
        text.split_once(',').is_some_and(|(whole, decimals)| decimals.len() != 3 || whole == "0");
    if let Ok(number) = if is_decimal_comma { text.replace(',', ".").parse() } else { text.parse() }
    {
        return scaled(number);
    }
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    Some(text.parse::<jiff::Timestamp>().ok().or_else(in_utc)?.as_nanosecond())
}
