//! Whether the server stopped work on the requests that `--cancel` cancelled.
//!
//! A cancelled reply has a **remainder**: the tokens that it had not yet delivered. The server's own token
//! counter shows whether the server generated the remainders. There is no other evidence.

use super::timeline::{Ending, RequestTiming, Timeline};

use crate::model::results::cancellation::{Cancellation, Evidence};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;

/// A server that generated at most this share of the remainders stopped the requests, a few steps late.
const STOPPED_SHARE: f64 = 0.25;
/// A server that generated at least this share of the remainders did not stop the requests.
const CONTINUED_SHARE: f64 = 0.6;
/// A server that stops a request may still generate this many tokens for it, in steps that had already begun.
const LATE_TOKENS: f64 = 8.0;

/// If the server counted more than this multiple of the client's prompt tokens, it also served another
/// client.
const MAX_INPUT_OVER_CLIENT: f64 = 1.01;

/// There is no finding if the remainders of failed and cut-off requests reach this share of the cancelled
/// remainders.
const MAX_UNACCOUNTED: f64 = 0.2;
/// A counter below this share of the received tokens covers only some of the replicas.
const MIN_COUNTED: f64 = 0.98;

struct Replies<'a> {
    timeline: &'a Timeline,
    /// The mean length of a reply that is not cancelled. None if every such reply reaches its token limit.
    natural_length: Option<f64>,
}

/// Whether the server stopped the work, and the evidence.
type Finding = (Option<bool>, Evidence);

/// None without `--cancel`.
pub fn of(cell: &CellResult, timeline: &Timeline) -> Option<Cancellation> {
    timeline.cancel?;
    let reach_limits = timeline.finished().all(|timing| timing.tokens >= timing.limit);
    let natural_length =
        if reach_limits { None } else { mean(timeline.finished().map(|it| it.tokens.into())) };
    let finding = Replies { timeline, natural_length }.by_counters(cell);
    let cancelled = || timeline.measured().filter(|timing| timing.ending == Ending::Cancelled);
    Some(Cancellation {
        before_first_token: cancelled().filter(|timing| !timing.was_served()).count() as u64,
        after_first_token: cancelled().filter(|timing| timing.was_served()).count() as u64,
        freed: finding.and_then(|(freed, _)| freed),
        evidence: finding.map(|(_, evidence)| evidence),
    })
}

impl Replies<'_> {
    /// vLLM counts each token when it is generated, and llama.cpp counts a reply's tokens when the reply
    /// ends. In both cases, the counter includes a remainder that was generated.
    fn by_counters(&self, cell: &CellResult) -> Option<Finding> {
        let metrics = cell.server.metrics.as_ref()?;
        let counted = metrics.output_tokens?;
        let (mut received, mut tokens_left, mut unaccounted) = (0.0, 0.0, 0.0);
        for timing in self.timeline.timings.iter().filter(|timing| timing.was_taken()) {
            received += f64::from(timing.tokens);
            match timing.ending {
                Ending::Ok => {}
                Ending::Cancelled => tokens_left += remainder(timing, self.natural_length),
                _ => unaccounted += remainder(timing, self.natural_length),
            }
        }
        let has_no_other_traffic = !metrics.served_others() && !metrics.was_busy_before;
        let is_complete = !metrics.counters_reset
            && counted + metrics.rounding >= MIN_COUNTED * metrics.client_output_tokens as f64
            && cell.figures.replies.estimated == 0;
        if !has_no_other_traffic
            || !is_complete
            || unaccounted + metrics.rounding >= MAX_UNACCOUNTED * tokens_left
        {
            return None;
        }
        let tokens_made = (counted - received).max(0.0);
        let cancellations =
            self.timeline.timings.iter().filter(|it| it.ending == Ending::Cancelled).count();
        let freed = match tokens_made / tokens_left {
            ..=STOPPED_SHARE => Some(true),
            _ if metrics.input_tokens > Some(MAX_INPUT_OVER_CLIENT * self.most_input()) => {
                return None;
            }
            CONTINUED_SHARE.. if tokens_made > LATE_TOKENS * cancellations as f64 => Some(false),
            _ => None,
        };
        Some((freed, Evidence::Metrics { tokens_left, tokens_made }))
    }

    /// An upper bound on the client's prompt tokens. A prompt without a token count is assumed to be as long
    /// as the longest prompt.
    fn most_input(&self) -> f64 {
        let lengths = || self.timeline.timings.iter().map(|timing| f64::from(timing.input));
        let longest = lengths().fold(0.0, f64::max);
        lengths().map(|length| if length > 0.0 { length } else { longest }).sum()
    }
}

fn remainder(timing: &RequestTiming, natural_length: Option<f64>) -> f64 {
    let length = natural_length.unwrap_or(f64::INFINITY).min(timing.limit.into());
    if length.is_finite() { (length - f64::from(timing.tokens)).max(0.0) } else { 0.0 }
}
