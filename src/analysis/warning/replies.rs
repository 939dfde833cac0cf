//! Warnings about the content of the replies, and about how they arrived.

use crate::model::metric::E2E;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Affected, Warning};
use crate::model::validity::Defect;

/// A body that stays open raises a warning if the median wait reaches both `LATE_END_MS` and `LATE_END_SHARE`
/// of the mean E2E.
const LATE_END_MS: f64 = 10.0;
const LATE_END_SHARE: f64 = 0.05;

/// None if the count is 0.
pub fn some_replies(count: u64, cell: &CellResult) -> Option<Affected> {
    (count > 0).then_some(Affected { count, total: cell.figures.requests.ok })
}

pub fn invalid(cell: &CellResult) -> Option<Warning> {
    Some(Warning::InvalidReplies {
        replies: some_replies(cell.figures.replies.invalid, cell)?,
        defects: cell.figures.invalid_replies.clone(),
        was_checked: cell.output_check.is_some(),
    })
}

pub fn truncated(cell: &CellResult) -> Option<Warning> {
    some_replies(cell.figures.replies.truncated, cell).map(Warning::TruncatedReplies)
}

pub fn buffered(cell: &CellResult) -> Option<Warning> {
    some_replies(cell.figures.replies.buffered, cell)
        .map(Warning::Buffered)
        .or_else(|| late_ends(cell))
}

fn late_ends(cell: &CellResult) -> Option<Warning> {
    // Without a limit on requests in flight, nothing waits for a body to end.
    cell.point.concurrency?;
    let wait = cell.client.end_wait_ms?.p50;
    if wait < LATE_END_MS.max(LATE_END_SHARE * cell.figures.of(&E2E)?.mean) {
        return None;
    }
    Some(Warning::BodyHeldOpen { wait_ms: wait })
}

pub fn tokens_estimated(cell: &CellResult) -> Option<Warning> {
    let miscounted = cell.figures.invalid_replies.get(&Defect::TokenCount).copied().unwrap_or(0);
    let replies = some_replies(cell.figures.replies.estimated.saturating_sub(miscounted), cell)?;
    Some(Warning::TokensEstimated { replies, counted: cell.settings.work.counted })
}

pub fn short_output(cell: &CellResult) -> Option<Warning> {
    let replies = some_replies(cell.figures.replies.short, cell)?;
    Some(Warning::ShortOutput {
        replies,
        mean_tokens: cell.figures.totals.output / cell.figures.requests.ok,
    })
}

pub fn silent_tail(cell: &CellResult) -> Option<Warning> {
    some_replies(cell.figures.replies.silent_tail, cell).map(Warning::SilentTail)
}

pub fn no_answer(cell: &CellResult) -> Option<Warning> {
    some_replies(cell.figures.replies.no_answer, cell)
        .map(|replies| Warning::NoAnswer { replies, has_reasoning: cell.reasons() })
}

pub fn thinking_ignored(cell: &CellResult) -> Option<Warning> {
    if cell.settings.work.generation.thinking != Some(false) {
        return None;
    }
    some_replies(cell.figures.replies.reasoned, cell).map(Warning::ThinkingIgnored)
}

pub fn repetition(cell: &CellResult) -> Option<Warning> {
    Some(Warning::Repetition {
        replies: some_replies(cell.figures.replies.looping, cell)?,
        has_forced_length: cell.settings.work.ignore_eos,
    })
}

pub fn synthetic_speculation(cell: &CellResult) -> Option<Warning> {
    // Several tokens in one event do not prove speculation, because many servers group tokens.
    let speculates = cell.speculation.is_some();
    let is_artificial = cell.workload.synthetic || cell.settings.work.ignore_eos;
    (speculates && is_artificial)
        .then_some(Warning::SyntheticSpeculation { has_synthetic_prompts: cell.workload.synthetic })
}
