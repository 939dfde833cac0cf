//! Ensures that there are enough file descriptors for a scenario's largest cell, before any load is sent.

use crate::error::require;
use crate::model::cell::Cell;
use crate::plan::Scenario;
use crate::plan::target::Location;
use crate::sys::process;
use anyhow::Result;

/// The file descriptors for everything except the load's connections: output files, timers and pipes.
const OTHER_FILES: u64 = 64;

/// The number of streams in an open loop is not known in advance. It is assumed to equal one second of
/// arrivals, up to this limit. The limit prevents a guess from refusing a high rate.
const MAX_GUESSED_STREAMS: f64 = 512.0;

/// A multiplexed connection is assumed to carry at most this many streams. The server's own limit is not
/// known yet.
const STREAMS_PER_SHARED_SOCKET: u64 = 16;

/// Without multiplexing, a closed loop keeps one spare connection per this many streams.
const STREAMS_PER_SPARE: u64 = 8;

/// Raises the limit on open files, and refuses the scenario if that is not enough for one shard.
pub fn make(scenario: &Scenario, shards: u32) -> Result<()> {
    let peak = most_streams(scenario).div_ceil(shards.into());
    let target = &scenario.targets[0];
    let sockets = match target.multiplex {
        Some(streams) => peak.div_ceil(STREAMS_PER_SHARED_SOCKET.min(streams.into())),
        None => peak + peak / STREAMS_PER_SPARE,
    };
    let copies = match target.location {
        // The simulator runs in this process, which then holds both ends of each connection.
        Location::Sim => 2,
        _ => scenario.targets.len() as u64,
    };
    let needed = sockets * copies + OTHER_FILES;
    let limit = process::raise_open_files();
    require!(
        needed <= limit,
        "{peak} streams need about {needed} open files, and the hard limit is {limit}; raise it \
         (ulimit -Hn, or LimitNOFILE under systemd), or lower --concurrency or --search-limit"
    );
    process::reserve_descriptors(limit - 1);
    Ok(())
}

fn most_streams(scenario: &Scenario) -> u64 {
    let planned = scenario.cells.iter().map(streams).max().unwrap_or(0);
    match scenario.search {
        Some(search) if !search.over_rate => planned.max(search.max_load as u64),
        _ => planned,
    }
}

fn streams(cell: &Cell) -> u64 {
    match cell.load.concurrency() {
        Some(most) => most.into(),
        None => cell.load.rate().unwrap_or(0.0).min(MAX_GUESSED_STREAMS) as u64,
    }
}
