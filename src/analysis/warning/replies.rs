//! Warnings about what the replies held, and how they arrived.

use crate::model::metric::E2E;
use crate::model::results::cell::CellResult;
use crate::model::validity::Defect;
use itertools::Itertools;

/// A body's end is worth a word if it typically comes this late, and adds this share to a request.
const LATE_END_MS: f64 = 10.0;
const LATE_END_SHARE: f64 = 0.05;

/// `3 of 40 replies`, if there are any.
pub fn some_replies(count: u64, cell: &CellResult) -> Option<String> {
    (count > 0).then(|| format!("{count} of {} replies", cell.figures.requests.ok))
}

pub fn invalid(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.invalid, cell)?;
    let kinds = cell
        .figures
        .invalid_replies
        .iter()
        .map(|(defect, count)| format!("{count} {}", defect.describe()));
    let check = if cell.output_check.is_none() {
        ", and --check-outputs to see if the load causes them"
    } else {
        ""
    };
    Some(format!(
        "{which} are invalid: {}. An invalid reply misses the SLO. Add --save-output to read them{check}.",
        kinds.format(", ")
    ))
}

pub fn truncated(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.truncated, cell)?;
    Some(format!(
        "{which} reached max_tokens before their JSON or tool call was complete. They are not counted \
         as invalid. Raise --output-tokens, or the rows' own max_tokens."
    ))
}

pub fn buffered(cell: &CellResult) -> Option<String> {
    let Some(which) = some_replies(cell.figures.replies.buffered, cell) else {
        return late_ends(cell);
    };
    Some(format!(
        "{which} arrived in blocks or all at once, so their TTFT is too long and they have no \
         decode rate. A proxy is probably buffering the stream: turn that off (nginx: \
         proxy_buffering off) or go to the server directly."
    ))
}

fn late_ends(cell: &CellResult) -> Option<String> {
    // Without a limit on requests in flight, nothing waits for a body to end.
    cell.point.concurrency?;
    let wait = cell.client.end_wait_ms?.p50;
    if wait < LATE_END_MS.max(LATE_END_SHARE * cell.figures.of(&E2E)?.mean) {
        return None;
    }
    Some(format!(
        "The server, or a proxy before it, kept each reply's body open for {wait:.0} ms after its \
         last event. That wait is the server's: it is in no latency, but the next request waited \
         for it, which lowers the rates."
    ))
}

pub fn tokens_estimated(cell: &CellResult) -> Option<String> {
    let miscounted = cell.figures.invalid_replies.get(&Defect::TokenCount).copied().unwrap_or(0);
    let which = some_replies(cell.figures.replies.estimated.saturating_sub(miscounted), cell)?;
    if !cell.settings.work.makes_tokens() {
        return Some(format!(
            "{which} came without token counts, or with counts of characters. Their input tokens are \
             estimates, unless --tokenizer counted them. Inputs per second and latencies are exact."
        ));
    }
    Some(format!(
        "{which} came without token counts, so theirs are estimates, at a token an event. The \
         server, or a gateway before it, leaves out usage; under chat and completions it is asked \
         for with stream_options.include_usage."
    ))
}

pub fn short_output(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.short, cell)?;
    let mean = cell.figures.totals.output / cell.figures.requests.ok;
    Some(format!(
        "{which} were shorter than asked, and the mean was {mean} tokens; the figures use the \
         real lengths. The server will not force a length under this --api, or its context is \
         full: check --input-tokens and --output-tokens against it."
    ))
}

pub fn silent_tail(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.silent_tail, cell)?;
    Some(format!(
        "{which} ended with tokens that the server generated and did not send, as vLLM does for \
         gpt-oss at a forced length. TPOT and E2E include those tokens, and ITL does not. Use --api \
         completions to receive every token."
    ))
}

pub fn no_answer(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.no_answer, cell)?;
    Some(format!(
        "{which} ended with no answer, and have no time to answer. If they were still reasoning, \
         raise --output-tokens or turn thinking off."
    ))
}

pub fn thinking_ignored(cell: &CellResult) -> Option<String> {
    if cell.settings.work.generation.thinking != Some(false) {
        return None;
    }
    let which = some_replies(cell.figures.replies.reasoned, cell)?;
    Some(format!(
        "{which} reasoned although thinking was off, so these are not the figures of the model \
         without it. Some models, such as DeepSeek-R1 and gpt-oss, have no such switch: drop \
         --thinking, or lower the model's own effort with --extra-body."
    ))
}

pub fn repetition(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.looping, cell)?;
    let cause = if cell.settings.work.ignore_eos {
        "Forcing a length often does that; use --dataset at natural lengths, or add --check-outputs to see if the load does"
    } else {
        "Greedy decoding or a damaged model does that; look at them with --save-output"
    };
    Some(format!("{which} ended in a loop, which is easier to draft than real text. {cause}."))
}

pub fn synthetic_speculation(cell: &CellResult) -> Option<String> {
    // Several tokens in an event prove nothing: many servers just send them so.
    let speculates = cell.speculation.is_some();
    let is_artificial = cell.workload.synthetic || cell.settings.work.ignore_eos;
    if !speculates || !is_artificial {
        return None;
    }
    let what = if cell.workload.synthetic { "synthetic prompts" } else { "forced lengths" };
    Some(format!(
        "Speculative decoding was measured on {what}, which draft differently from real use. \
         Use --dataset, with your own file or builtin, at natural lengths."
    ))
}
