//! Warnings about the client itself.

use crate::analysis::client::{evidence_against, late_events, slow_uploads};
use crate::model::metric::{E2E, TTFT};
use crate::model::results::cell::CellResult;
use itertools::Itertools;

/// No more pauses than this are listed one by one.
const MOST_NAMED_PAUSES: usize = 4;

pub fn client_bound(cell: &CellResult) -> Option<String> {
    let signs =
        [paused(&cell.client.pauses_s), fell_behind(cell), timed_late(cell), sent_slowly(cell)];
    let sentences: Vec<String> = signs.into_iter().flatten().collect();
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn paused(pauses_s: &[f64]) -> Option<String> {
    let longest = pauses_s.iter().copied().reduce(f64::max)?;
    let lengths = if pauses_s.len() <= MOST_NAMED_PAUSES {
        pauses_s.iter().map(|pause| format!("for {pause:.1} s")).join(" and ")
    } else {
        let total: f64 = pauses_s.iter().sum();
        format!("{} times, for up to {longest:.1} s and {total:.1} s in all", pauses_s.len())
    };
    Some(format!(
        "The client was paused {lengths}, and that time is in these figures. It was stopped, \
         suspended or starved of CPU: measure again."
    ))
}

fn fell_behind(cell: &CellResult) -> Option<String> {
    let evidence = evidence_against(cell);
    if evidence.is_empty() {
        return None;
    }
    let remedy = match cell.settings.work.images {
        Some(_) => {
            "One core makes the images: send fewer or smaller ones, or share the load with --shard"
        }
        None => "Give it cores of its own with --cpus, more --threads, or another machine",
    };
    Some(format!(
        "The client could not keep up, so these figures may describe it: {}. {remedy}.",
        evidence.join("; ")
    ))
}

fn timed_late(cell: &CellResult) -> Option<String> {
    let late = late_events(&cell.client)?;
    Some(format!("In the client, {late}. Give it cores of its own with --cpus."))
}

fn sent_slowly(cell: &CellResult) -> Option<String> {
    let ttft = cell.figures.of(&TTFT).or(cell.figures.of(&E2E))?;
    let slow = slow_uploads(&cell.client, ttft)?;
    Some(format!("In the client, {slow}. Give it more --threads."))
}

/// Whether the load itself was not as asked, and not only some of its times.
pub fn held_back_the_load(cell: &CellResult) -> bool {
    !cell.client.pauses_s.is_empty() || fell_behind(cell).is_some()
}

/// The client cannot see how far apart the bytes of one read had arrived.
pub fn stamps_shared(cell: &CellResult) -> Option<String> {
    let message = "Streams shared connections, and so the stamps of their reads. TTFT and the gaps \
                   may be some milliseconds off; drop --multiplex for exact ones.";
    (cell.client.stamps_shared && cell.peak_in_flight > Some(1)).then(|| message.to_owned())
}
