//! Scripts from the rows of a trace, which give either whole requests or only their lengths.

use super::script::Script;
use super::{Position, Scripts, Workload, pick, rows};
use crate::input::trace::{Content, Entry, Trace};
use crate::model::record::{Asked, Phase};
use crate::protocol::ask::Ask;
use anyhow::Result;
use itertools::Itertools;

pub fn scripts<'a>(
    workload: &'a Workload,
    trace: &'a Trace,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Result<Scripts<'a>> {
    let entries = trace.entries(&workload.cell.work)?;
    let sendable = entries.filter_ok(|entry| workload.bounds.against(&entry.content).is_none());
    Ok(Box::new(
        pick(sendable, indices)
            .map(move |(entry, index)| script(workload, trace, entry?, Position { phase, index })),
    ))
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
