//! A data set: requests held in memory, so that they can be sampled.

use super::row::{Row, is_prompt_name};
use super::rows::{self, plain_name};
use super::text::File;
use crate::plan::cell::Work;
use anyhow::Result;
use serde_json::Value;
use std::path::Path;
use xxhash_rust::xxh3::Xxh3;

/// Model-written prompts, for comparing set-ups where no data set can be had.
pub const BUILTIN: &str = include_str!("builtin.jsonl");

const MOST_ROWS: usize = 2_000_000;
const LARGEST: usize = 4 << 30;

pub struct Dataset {
    pub rows: Vec<Row>,
    /// Of what the rows send, however the file was saved.
    pub fingerprint: u64,
}

pub fn is_builtin(path: &Path) -> bool {
    path.as_os_str() == "builtin"
}

/// The rows of a file that wraps them in an object, such as `{"data": […]}`; else the one row.
fn unwrap(value: Value, work: &Work) -> Vec<Value> {
    let Some(object) = value.as_object() else { return vec![value] };
    let is_plural = |key: &str| ["prompts", "questions"].contains(&key);
    let is_row = object.iter().any(|(key, value)| {
        key == "body"
            || (is_prompt_name(&plain_name(key), work) && !(is_plural(key) && value.is_array()))
    });
    let lists = object.iter().filter_map(|(key, value)| {
        value.as_array().filter(|items| is_plural(key) || items.iter().all(Value::is_object))
    });
    match lists.collect::<Vec<_>>()[..] {
        [items] if !is_row && !items.is_empty() => items.clone(),
        _ => vec![value],
    }
}

impl Dataset {
    pub fn read(file: &File, work: &Work, notes: &mut Vec<String>) -> Result<Self> {
        let (mut rows, mut hash, mut bytes, mut empty) = (Vec::new(), Xxh3::new(), 0, 0);
        for read in rows::read(file, &|name| is_prompt_name(name, work))? {
            let (line, value) = read?;
            let values = unwrap(value, work);
            let wrapped = values.len() > 1;
            for (value, item) in values.into_iter().zip(1..) {
                let place =
                    |problem| if wrapped { format!("item {item}: {problem}") } else { problem };
                let row = Row::new(if wrapped { item } else { line }, value, work);
                let Some(row) = row.map_err(|problem| file.error_at(line, place(problem)))? else {
                    empty += 1;
                    continue;
                };
                let sent = serde_json::to_vec(&(&row.prompt, &row.followups, &row.fields))?;
                hash.update(&sent);
                bytes += sent.len();
                rows.push(row);
                if rows.len() > MOST_ROWS || bytes > LARGEST {
                    return Err(file.error(format!(
                        "it has over {MOST_ROWS} rows or 4 GiB of prompts; take a sample of it"
                    )));
                }
            }
        }
        if rows.is_empty() {
            return Err(file.error("it holds no prompts"));
        }
        let count = |has: fn(&Row) -> bool| rows.iter().filter(|row| has(row)).count();
        let mut note = |count: usize, what: &str| {
            notes.extend(
                (count > 0).then(|| format!("{}: {count} rows {what}.", file.path.display())),
            )
        };
        note(empty, "have no message from a user, and are left out");
        note(
            count(|row| row.had_reply),
            "end with the assistant's reply, which is left for the server to write",
        );
        note(
            count(|row| row.has_more_turns),
            "have more turns than are sent; --turns sets how many",
        );
        Ok(Self { rows, fingerprint: hash.digest() })
    }
}

#[cfg(test)]
mod tests;
