//! Warnings about the load that was offered, and whether the server kept up with it.

use crate::model::folder::CellStatus;
use crate::model::metric::{E2E, E2E_PLANNED};
use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::results::figures::Counts;
use crate::model::results::verdict::{Doubt, Standing, Verdict};
use crate::model::stability::SpeedChecks;
use crate::model::text::percent;

/// Arrivals waited in the client if E2E from the plan is this many times that from the send.
const BACKLOG_FACTOR: f64 = 1.1;

/// Warm-up requests may have filled the slots, but they are not what is measured.
pub fn load_not_reached(cell: &CellResult) -> Option<String> {
    let slots = cell.settings.load.closed_slots()?;
    let (sent, jobs) = match cell.settings.load.session_slots() {
        // A lane that only pauses is part of the load.
        Some(_) => (cell.settings.load.requests?, "sessions"),
        None if cell.turns.is_empty() => (cell.jobs.sent, "requests"),
        None => (cell.jobs.sent, "conversations"),
    };
    if cell.status != CellStatus::Ok || sent >= slots.into() {
        return None;
    }
    Some(format!(
        "Only {sent} {jobs} were measured, too few to fill concurrency {slots}. Raise \
         --requests or --duration, or leave them out."
    ))
}

pub fn backlog(cell: &CellResult) -> Option<String> {
    if !cell.settings.load.is_open() {
        return None;
    }
    let limit = cell.point.concurrency?;
    let sent = cell.figures.of(&E2E)?;
    let planned = cell.figures.of(&E2E_PLANNED)?;
    let lag = cell.client.send_lag_ms.map_or(0.0, |lag| lag.mean);
    if planned.mean - lag <= BACKLOG_FACTOR * sent.mean {
        return None;
    }
    Some(format!(
        "Arrivals waited in the client behind --concurrency {limit}: the slowest took {:.2} s \
         from when it was sent, and {:.2} s from when it was planned. Raise the limit or \
         lower --rate.",
        sent.max / 1e3,
        planned.max / 1e3
    ))
}

pub fn not_sustained(cell: &CellResult) -> Option<String> {
    if cell.verdicts.sustained != Some(Verdict::No) || cell.verdicts.standing == Standing::Corrupt {
        return None;
    }
    let message = if cell.verdicts.standing == Standing::Refused {
        "Too many requests failed for this load to count as sustained."
    } else {
        "The backlog kept growing, so this load is more than the server can do, and its latencies \
         depend on how long it ran."
    };
    let advice = if cell.is_of_a_search() { "" } else { " Lower it, or use --rate auto." };
    Some(format!("{message}{advice}"))
}

pub fn inconclusive(cell: &CellResult) -> Option<String> {
    let aside = cell.verdicts.standing.doubt();
    if matches!(aside, Some(Doubt::NotMeasured | Doubt::OneShard)) {
        // These cells show their status instead of figures.
        return None;
    }
    if cell.purpose == Some(Purpose::Explore) && aside.is_none() {
        // The search has measured again any level that its answer rests on.
        return None;
    }
    if cell.speed_checks.as_ref().is_some_and(SpeedChecks::are_unfinished) {
        let message = "The run ended before it had checked that the server's speed is stable. To finish it, repeat its command with -o FOLDER --resume.";
        return Some(message.to_owned());
    }
    if let Some(doubt) = cell.verdicts.slo.as_ref().and_then(|slo| slo.met.doubt()) {
        return Some(inconclusive_message("Whether this load meets the SLO", doubt));
    }
    if let Some(doubt) = cell.verdicts.sustained.and_then(Verdict::doubt) {
        return Some(inconclusive_message("Whether this rate is sustained", doubt));
    }
    if aside == Some(Doubt::ServerStopped) && cell.status == CellStatus::Ok {
        return Some(inconclusive_message(
            "What the server gives at this load",
            Doubt::ServerStopped,
        ));
    }
    None
}

pub fn imprecise(cell: &CellResult) -> Option<String> {
    let within = cell.settings.load.precision()?;
    let reached = cell.precision?;
    let is_explained = cell.verdicts.standing != Standing::Sound
        || cell.verdicts.sustained == Some(Verdict::No)
        || cell.estimates.bias > 0.0;
    if reached <= within || is_explained || cell.purpose == Some(Purpose::Explore) {
        return None;
    }
    Some(format!(
        "Throughput and per-user speed are known only to ±{:.1}%, and not to {}, when the cell's \
         time was up. The server's speed or the requests vary too much: give --within with a \
         longer --duration, or ask for less.",
        reached * 100.0,
        percent(within)
    ))
}

fn inconclusive_message(question: &str, doubt: Doubt) -> String {
    format!("{question} is inconclusive: the cell {}. {}.", doubt.reason(), doubt.remedy())
}

pub fn censored(cell: &CellResult) -> Option<String> {
    let Counts { cut_off, unsent, .. } = cell.figures.requests;
    if cut_off + unsent == 0 {
        return None;
    }
    let never_left = if unsent > 0 { format!(" and {unsent} never left") } else { String::new() };
    let remedy = match (cell.status, cell.settings.load.drain) {
        (CellStatus::Ok, Some(_)) => " Let requests finish, with a longer --drain or a lower load.",
        (CellStatus::Ok, None) => " Lower the load.",
        // The cell was ended early, for a reason that has its own message.
        _ => "",
    };
    Some(format!(
        "{cut_off} requests were cut off{never_left}. The slowest are among them, so \
         latencies look better than they are.{remedy}"
    ))
}
