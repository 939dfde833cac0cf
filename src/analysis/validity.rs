//! Whether a cell is valid. Only this module decides validity, before any answer is computed.

use super::timeline::{Delivery, Ending, Timeline};
use super::{verdicts, warning};
use crate::model::failure::FailureKind;
use crate::model::folder::CellStatus;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Reason, Validity};
use crate::model::results::warning::Code;
use crate::stats::policy::{CORRUPT_SHARE, ERRORS_OF_A_DEAD_SERVER, MAX_FAILURES};

/// `cell` has its figures and the warnings about them, and no verdict yet.
pub fn of(cell: &CellResult, timeline: &Timeline) -> Validity {
    let requests = cell.figures.requests;
    let reason = if cell.status == CellStatus::Interrupted {
        Reason::Interrupted
    } else if timeline.timings.is_empty() {
        Reason::NotMeasured
    } else if cell.shard.is_some() {
        Reason::OneShard
    } else if warning::own_limit(cell).is_some() {
        Reason::ClientBound
    } else if has_ended_badly(cell) || has_stopped_serving(timeline) {
        Reason::ServerStopped
    } else if cell.status != CellStatus::Ok
        || requests.failed as f64 > MAX_FAILURES * requests.total() as f64
    {
        return Validity::Refused;
    } else if cell.figures.least_invalid_share() > CORRUPT_SHARE {
        return Validity::Corrupt;
    } else if warning::reduced_the_load(cell) {
        Reason::ClientBound
    } else if cell.warns(Code::LoadNotReached) {
        Reason::Unfilled
    } else if timeline.succeeded().next().is_none() {
        Reason::NothingFinished
    } else {
        return Validity::Valid;
    };
    Validity::Excluded(reason)
}

fn has_ended_badly(cell: &CellResult) -> bool {
    use FailureKind::{Collapse, Crash, OutOfMemory};
    cell.error.as_ref().is_some_and(|error| matches!(error.kind, Crash | OutOfMemory | Collapse))
}

/// Whether the cell ends in a silence, or in errors, with no sign of life after them.
fn has_stopped_serving(timeline: &Timeline) -> bool {
    let with_output = timeline.timings.iter().filter(|timing| timing.delivery != Delivery::Nothing);
    let last_token = with_output.map(|timing| timing.last).fold(0.0, f64::max);
    let mut errors = 0;
    for timing in timeline.timings.iter().filter(|timing| timing.ended >= last_token) {
        let silence = timing.ended - timing.sent.max(last_token);
        match timing.ending {
            Ending::Disconnected => return true,
            Ending::Failed | Ending::CutOff if silence > timeline.hang() => return true,
            // A request that timed out while its tokens were coming shows a server that is alive.
            Ending::Failed if timing.delivery == Delivery::Nothing => errors += 1,
            _ => {}
        }
    }
    errors >= ERRORS_OF_A_DEAD_SERVER
}

/// Excludes a refused cell if the server then failed the check before the next cell. A gateway returns the
/// same 503 for a dead server as for a busy server, and only that check distinguishes them.
pub fn exclude_before_failed_checks(cells: &mut [CellResult]) {
    for next in 1..cells.len() {
        let cell = &cells[next - 1];
        let after = &cells[next];
        let is_same_server = cell.source == after.source && cell.labels == after.labels;
        let check_failed = after.started_at.is_none() && after.status.is_failure();
        if cell.verdicts.validity == Validity::Refused && is_same_server && check_failed {
            cells[next - 1].verdicts.validity = Validity::Excluded(Reason::ServerStopped);
            verdicts::conclude(&mut cells[next - 1]);
        }
    }
}
