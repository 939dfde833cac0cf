//! Verdicts, and the reasons why an answer is inconclusive.

use super::phrases::capitalised;
use super::statement::Statement;
use crate::model::folder::CellStatus;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Reason, Validity, Verdict};

pub const EXCLUDED: &str = "excluded";
pub const FAILS_THE_SLO: &str = "fails the SLO";
pub const OUTPUT_UNCHECKED: &str = "output inconclusive";
pub const OVERLOADED: &str = "overloaded";
pub const INCONCLUSIVE: &str = "inconclusive";

/// For an SLO.
pub fn pass_or_fail(verdict: Verdict) -> &'static str {
    verdict.known().map_or(INCONCLUSIVE, |is_met| if is_met { "pass" } else { "fail" })
}

pub fn status(status: CellStatus) -> &'static str {
    if status == CellStatus::Oom { "out of memory" } else { status.name() }
}

/// The word at the end of a cell's row, if the cell counts in no result.
pub fn mark(cell: &CellResult) -> Option<&'static str> {
    match cell.verdicts.validity {
        _ if cell.status != CellStatus::Ok => Some(status(cell.status)),
        Validity::Corrupt => Some("corrupt"),
        _ if cell.exploration => Some("explored"),
        Validity::Excluded(_) => Some(EXCLUDED),
        Validity::Valid | Validity::Refused => None,
    }
}

/// Why a level gives no answer, and what would settle the question. `load` is None if the level is clear from
/// the context.
pub fn explain(reason: Reason, load: Option<&str>) -> Statement {
    const LONGER: &str = "Measure for longer: raise --requests or --duration.";
    const DRAIN: &str = "Raise --drain, so that requests can finish.";
    const SEARCH: &str = "Raise --search-time, or list the loads to measure.";
    let (cause, advice) = match reason {
        Reason::NotMeasured => (
            "nothing was measured",
            "Fix the failure, then run again with --resume --retry-failed.",
        ),
        Reason::Interrupted => (
            "the measurement was interrupted",
            "To finish the run, repeat its command with -o FOLDER --resume.",
        ),
        Reason::OneShard => {
            ("the figures cover only one shard", "Merge the shards with `inferload report`.")
        }
        Reason::ServerStopped => {
            ("the server stopped responding", "Check the server's log, then measure again.")
        }
        Reason::ClientBound => (
            "the client could not send the full load",
            "Give the client more CPU cores, then measure again.",
        ),
        Reason::Unfilled => ("too few requests were measured to reach the concurrency", LONGER),
        Reason::NothingFinished => ("no request finished", DRAIN),
        Reason::TooShort => ("too few requests finished after the warm-up", LONGER),
        Reason::Unjudged => ("unfinished requests could have missed the SLO", DRAIN),
        Reason::NoTpot => (
            "some replies were buffered or not streamed, so they have no TPOT",
            "Connect to the server directly, or set the SLO on e2e.",
        ),
        Reason::NoneOfAClass => (
            "one class or category had no measured request",
            "Measure for longer, or raise the weight of that class.",
        ),
        Reason::TooClose => ("the measurement is within its margin of error of the limit", LONGER),
        Reason::QueueMayGrow => (
            "the test was too short to show whether the queue keeps growing",
            "Measure for longer: raise --requests or --duration, or replay a longer trace.",
        ),
        Reason::Pauses => ("the measurement was too short to include the server's pauses", LONGER),
        Reason::Explored => ("the search measured only briefly", SEARCH),
        Reason::Unfinished => ("the search stopped far above the highest passing load", SEARCH),
        Reason::Disagreement => {
            ("the measurements contradict each other", "Measure again with --repeats 3.")
        }
        Reason::Changed => (
            "the server's speed changed during the measurement",
            "Measure again while nothing else uses the server's machine.",
        ),
    };
    let text =
        load.map_or(format!("{}.", capitalised(cause)), |load| format!("At {load}, {cause}."));
    Statement::new("Reason", text).advise(advice)
}

/// An open question, followed by the reason.
pub fn inconclusive(topic: &str, question: &str, reason: Reason, load: Option<&str>) -> Statement {
    let reason = explain(reason, load);
    Statement::new(topic, format!("{question} {}", reason.text)).or_advise(reason.advice)
}

/// The last line of `--require-slo`. `passes` is None if that is inconclusive.
pub fn required_slo(passes: Option<bool>, is_output_unchecked: bool) -> &'static str {
    match passes {
        Some(true) if is_output_unchecked => {
            "The latencies meet the SLO, but the output check is inconclusive."
        }
        Some(true) => "Every level meets the SLO.",
        Some(false) => "At least one level fails the SLO.",
        None => "The SLO verdict of at least one level is inconclusive.",
    }
}

/// Explains the word "inconclusive" in a table.
pub fn inconclusive_row(reason: Reason, load: &str) -> String {
    format!("The verdict at {load} is inconclusive. {}", explain(reason, None).text)
}
