//! Warnings about the load that was offered, and whether the server kept up with it.

use crate::model::folder::CellStatus;
use crate::model::metric::{E2E, E2E_PLANNED};
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Doubt, Standing, Verdict};

/// Warm-up requests may have filled the slots, but they are not what is measured.
pub fn load_not_reached(cell: &CellResult) -> Option<String> {
    let slots = cell.settings.load.closed_slots()?;
    let sent = cell.jobs.measured;
    let jobs = if cell.turns.is_empty() { "requests" } else { "conversations" };
    (cell.status == CellStatus::Ok && sent < slots.into()).then(|| {
        format!(
            "Only {sent} {jobs} were measured, too few to fill concurrency {slots}. Raise \
             --requests or --duration, or leave them out."
        )
    })
}

pub fn backlog(cell: &CellResult) -> Option<String> {
    let limit = cell.point.concurrency.filter(|_| cell.settings.load.is_open())?;
    let (sent, planned) = cell.figures.of(&E2E).zip(cell.figures.of(&E2E_PLANNED))?;
    let lag = cell.client.send_lag_ms.map_or(0.0, |lag| lag.mean);
    (planned.mean - lag > 1.1 * sent.mean).then(|| {
        format!(
            "Arrivals waited in the client behind --concurrency {limit}: the slowest took {:.2} s \
             from when it was sent, and {:.2} s from when it was planned. Raise the limit or \
             lower --rate.",
            sent.max / 1e3,
            planned.max / 1e3
        )
    })
}

pub fn not_sustained(cell: &CellResult) -> Option<String> {
    let message = if cell.verdicts.standing == Standing::Refused {
        "Too many requests failed for this load to count as sustained. Lower it, or use --rate auto."
    } else {
        "The backlog kept growing, so this load is more than the server can do, and its latencies \
         depend on how long it ran. Lower it, or use --rate auto."
    };
    (cell.verdicts.sustained == Some(Verdict::No)).then(|| message.to_owned())
}

pub fn inconclusive(cell: &CellResult) -> Option<String> {
    let on_rate = cell.verdicts.sustained.and_then(Verdict::doubt);
    let on_slo = cell.verdicts.slo.as_ref().and_then(|slo| slo.met.doubt());
    let (question, doubt) = match (on_rate, on_slo, cell.verdicts.standing.doubt()) {
        // These cells show their status instead of figures.
        (.., Some(Doubt::NotMeasured | Doubt::OneShard)) => return None,
        (_, Some(doubt), _) => ("Whether this load meets the SLO", doubt),
        (Some(doubt), ..) => ("Whether this rate is sustained", doubt),
        (.., Some(doubt @ Doubt::ServerStopped)) if cell.status == CellStatus::Ok => {
            ("What the server gives at this load", doubt)
        }
        _ => return None,
    };
    Some(format!("{question} cannot be told: the cell {}. {}.", doubt.reason(), doubt.remedy()))
}

pub fn censored(cell: &CellResult) -> Option<String> {
    let (cut_off, unsent) = (cell.figures.requests.cut_off, cell.figures.requests.unsent);
    let never_left = if unsent > 0 { format!(" and {unsent} never left") } else { String::new() };
    let remedy = match (cell.status, cell.settings.load.drain) {
        (CellStatus::Ok, Some(_)) => " Let requests finish, with a longer --drain or a lower load.",
        (CellStatus::Ok, None) => " Lower the load.",
        // The cell was ended early, for a reason that has its own message.
        _ => "",
    };
    (cut_off + unsent > 0).then(|| {
        format!(
            "{cut_off} requests were cut off{never_left}. The slowest are among them, so \
             latencies look better than they are.{remedy}"
        )
    })
}
