//! Scripts from the rows of a trace, which give either whole requests or only their lengths.

use super::script::Script;
use super::{Position, Scripts, Workload, pick, rows};
use crate::input::trace::{Content, Entry, Trace};
use crate::model::record::{Asked, Phase};
use crate::protocol::ask::Ask;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashSet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub fn scripts<'a>(
    workload: &'a Workload,
    trace: &'a Trace,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Result<Scripts<'a>> {
    let entries = trace.entries(&workload.cell.work)?;
    let sendable = entries.filter_ok(|entry| workload.bounds.against(&entry.content).is_none());
    let mut seen = HashSet::new();
    let with_reuse = sendable.map_ok(move |entry| (reusable(trace, &entry, &mut seen), entry));
    Ok(Box::new(pick(with_reuse, indices).map(move |(row, index)| {
        let (reusable_tokens, entry) = row?;
        let mut script = script(workload, trace, entry, Position { phase, index })?;
        script.asked.reusable_tokens = reusable_tokens;
        Ok(script)
    })))
}

/// The start of a row's prompt that an earlier row had. `seen` has a hash of each such start.
fn reusable(trace: &Trace, entry: &Entry, seen: &mut HashSet<u64>) -> Option<u32> {
    let Content::Lengths { input, blocks, .. } = &entry.content else { return None };
    let size = u64::from(trace.block_size?);
    let mut start = 0;
    let mut tokens = 0;
    for block in blocks {
        start = xxh3_64_with_seed(&block.to_le_bytes(), start);
        if !seen.insert(start) {
            tokens += size;
        }
    }
    Some(tokens.min(*input) as u32)
}

fn script(workload: &Workload, trace: &Trace, entry: Entry, at: Position) -> Result<Script> {
    match entry.content {
        Content::Request(row) => Ok(rows::script(workload, *row, at, 0)),
        Content::Lengths { input, output, blocks } => {
            let block_size = trace.block_size.unwrap_or_default();
            let prompt = workload.writer()?.of_blocks(input as u32, &blocks, block_size, at.index);
            let asked = Asked {
                input_tokens: Some(input as u32),
                output_tokens: Some(output as u32),
                row: Some(format!("line {}", entry.line)),
                ..Asked::default()
            };
            let scope = workload.scope(at, &workload.facts.salt);
            Ok(workload.script(Ask::new(prompt), asked, at, &scope))
        }
    }
}
