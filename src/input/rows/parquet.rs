//! The rows of a Parquet file.

use super::sink::{Each, RowLocation};
use crate::input::file::File;
use anyhow::Result;
use parquet::errors::ParquetError;
use parquet::file::reader::SerializedFileReader;
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use serde_json::Value;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

pub fn read(file: &File, each: Each) -> Result<()> {
    let unreadable = |error: &dyn Display| {
        file.error(format!("{error}; Parquet must be a whole file, not gzipped or piped"))
    };
    if file.is_piped() {
        return Err(unreadable(&"it is a pipe"));
    }
    let opened = std::fs::File::open(&file.path).map_err(|error| unreadable(&error))?;
    let mut rows = catch_panic(|| Ok(SerializedFileReader::new(opened)?.into_iter()))
        .map_err(|error| unreadable(&error))?;
    for number in 1.. {
        let row = catch_panic(|| next_row(&mut rows));
        let row = row.map_err(|error| {
            file.error_at(number, format!("{error}; copy or export the file again"))
        })?;
        let Some(row) = row else { break };
        each(RowLocation::line(number), row)?;
    }
    Ok(())
}

fn next_row(rows: &mut RowIter) -> Result<Option<Value>, ParquetError> {
    let Some(row) = rows.next() else { return Ok(None) };
    Ok(Some(to_json(&row?)))
}

/// Converts a row to JSON. Some writers store strings as plain bytes, which the library would return as
/// Base64.
fn to_json(row: &Row) -> Value {
    let value = |field: &Field| match field {
        Field::Bytes(bytes) if let Ok(text) = bytes.as_utf8() => text.into(),
        _ => field.to_json_value(),
    };
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

/// Runs `read`, and turns a panic into an ordinary error without printing anything. The Parquet library
/// asserts on the data that it reads, so a damaged file can make it panic.
fn catch_panic<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, ParquetError> {
    thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                previous_hook(panic);
            }
        }));
    });
    IS_READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    outcome.unwrap_or_else(|_| Err(ParquetError::General("the file is damaged".to_owned())))
}
