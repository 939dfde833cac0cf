//! Whether the server stopped work on the requests that `--cancel` hung up on.
//!
//! A reply that is hung up on has a **remainder**: the tokens that it had still to come. The server's
//! own count of tokens shows whether it made them. Without that count, nothing does.

use super::timeline::{Ending, RequestTiming, Timeline};

use crate::model::results::cancellation::{Cancellation, Evidence};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;

/// A server that made up to this share of the remainders stopped, a few steps late...
const STOPPED: f64 = 0.25;
/// ...and one that made this share did not.
const WENT_ON: f64 = 0.6;
/// One that stops may yet make this many tokens of each, in the steps that it had begun.
const LATE_TOKENS: f64 = 8.0;

/// A server that read more than this many times our prompts read some for someone else.
const MOST_INPUT_OVER_OURS: f64 = 1.01;

/// Requests that failed or were cut off may have had up to this share of the remainders made for them.
const MOST_UNACCOUNTED: f64 = 0.2;
/// A count below this share of the tokens that were received is of only some replicas.
const LEAST_COUNTED: f64 = 0.98;

struct Replies<'a> {
    timeline: &'a Timeline,
    /// The length of a reply that ends by itself. None if they all reach their limits.
    natural_length: Option<f64>,
}

/// Whether the work was freed, and what shows it.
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
    /// vLLM counts each token as it is made, and llama.cpp a reply's when it reaches its end. Either
    /// way, a remainder that was made is counted.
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
        let is_ours_alone = !metrics.served_others() && !metrics.was_busy_before;
        let is_whole = !metrics.counters_reset
            && counted + metrics.rounding >= LEAST_COUNTED * metrics.client_output_tokens as f64
            && cell.figures.replies.estimated == 0;
        if !is_ours_alone
            || !is_whole
            || unaccounted + metrics.rounding >= MOST_UNACCOUNTED * tokens_left
        {
            return None;
        }
        let tokens_made = (counted - received).max(0.0);
        let cancellations =
            self.timeline.timings.iter().filter(|it| it.ending == Ending::Cancelled).count();
        let freed = match tokens_made / tokens_left {
            ..=STOPPED => Some(true),
            _ if metrics.input_tokens > Some(MOST_INPUT_OVER_OURS * self.most_input()) => {
                return None;
            }
            WENT_ON.. if tokens_made > LATE_TOKENS * cancellations as f64 => Some(false),
            _ => None,
        };
        Some((freed, Evidence::Metrics { tokens_left, tokens_made }))
    }

    /// A prompt that no reply counted is taken to be as long as the longest.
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
