//! What a set of measured requests shows. `docs/metrics.md` defines each figure.

use super::distribution::{Distribution, ratio};
use super::histogram::Histogram;
use super::slo::ClassSlo;
use super::speculation::Speculation;
use crate::model::counted::Counted;
use crate::model::failure::Failure;
use crate::model::record::is_default;
use crate::model::validity::Defect;
use crate::stats::estimate::Risk;
use indexmap::IndexMap;
use serde::Serialize;
use std::collections::BTreeMap;

// The keys of the metrics that a cell's own methods read. The metric table has a row for each.
pub const TTFT_KEY: &str = "ttft_ms";
pub const E2E_KEY: &str = "e2e_ms";
pub const TIME_TO_ANSWER_KEY: &str = "time_to_answer_ms";
pub const TPOT_KEY: &str = "tpot_ms";
pub const PER_USER_KEY: &str = "per_user_tokens_per_s";

#[derive(Clone, Default, Serialize)]
pub struct Figures {
    pub requests: Counts,
    pub errors: Vec<ErrorGroup>,
    #[serde(flatten)]
    pub totals: TokenTotals,
    #[serde(flatten)]
    pub rates: Rates,
    /// One for each metric that is taken from every request, in the order of the metric table.
    #[serde(flatten)]
    pub by_request: IndexMap<&'static str, Option<Distribution>>,
    /// By the same keys as `by_request`.
    #[serde(skip)]
    pub histograms: BTreeMap<&'static str, Histogram>,
    #[serde(flatten)]
    pub stream: StreamFigures,
    #[serde(flatten)]
    pub phases: PhaseRates,
    pub cache_hit_rate: Option<f64>,
    /// That of one cache which forgets nothing. None where the workload does not say what it shares.
    pub ideal_cache_hit_rate: Option<f64>,
    /// By the server's clock, where it tells each request.
    pub queue_ms: Option<Distribution>,
    pub replies: Replies,
    /// How many replies had each defect.
    pub invalid_replies: BTreeMap<Defect, u64>,
    #[serde(skip)]
    pub speculation: Option<Speculation>,
    /// The engine's counters show more hits than chat templates explain.
    #[serde(skip)]
    pub cache_hits_by_counters: bool,
}

impl Figures {
    /// For a metric that is taken from every request.
    pub fn of(&self, metric: impl AsRef<str>) -> Option<Distribution> {
        *self.by_request.get(metric.as_ref())?
    }

    /// None unless requests are batches of texts.
    pub fn inputs_per_request(&self) -> Option<f64> {
        ratio(self.totals.inputs? as f64, self.requests.ok as f64)
    }

    /// The share of the completed replies that are invalid.
    pub fn invalid_share(&self) -> f64 {
        ratio(self.replies.invalid as f64, self.requests.ok as f64).unwrap_or(0.0)
    }

    /// The lower end of that share's confidence interval, so that one slip in a few replies shows nothing.
    pub fn least_invalid_share(&self) -> f64 {
        let share = self.invalid_share();
        let error = (share * (1.0 - share) / self.requests.ok.max(1) as f64).sqrt();
        share - Risk::STATED.z_score() * error
    }

    /// By Little's law.
    pub fn mean_in_flight(&self) -> Option<f64> {
        Some(self.rates.requests_per_s? * self.of(E2E_KEY)?.mean / 1e3)
    }
}

/// The tokens of the requests that succeeded.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TokenTotals {
    #[serde(rename = "total_input_tokens")]
    pub input: u64,
    #[serde(rename = "total_output_tokens")]
    pub output: u64,
    #[serde(rename = "total_reasoning_tokens")]
    pub reasoning: Option<u64>,
    /// The texts that they had embedded or ranked.
    #[serde(rename = "total_inputs", skip_serializing_if = "Option::is_none")]
    pub inputs: Option<u64>,
}

/// Over the whole cell, from its first measured send to its last end.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Rates {
    pub duration_s: Option<f64>,
    pub sent_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
}

impl Rates {
    /// For a cell whose measured requests had the server only in part.
    pub fn take_from(&mut self, steady: &Steady) {
        self.requests_per_s = Some(steady.requests_per_s);
        self.input_tokens_per_s = self.input_tokens_per_s.and(Some(steady.input_tokens_per_s));
        self.output_tokens_per_s = self.output_tokens_per_s.and(Some(steady.output_tokens_per_s));
    }

    /// For a cell whose sessions were ended in their pauses, which these rates would leave out.
    pub fn withdraw(&mut self) {
        *self =
            Self { duration_s: self.duration_s, sent_per_s: self.sent_per_s, ..Self::default() };
    }

    /// The rate of the tokens that a cell's throughput counts.
    pub fn throughput(self, counted: Counted) -> Option<f64> {
        match counted {
            Counted::Output => self.output_tokens_per_s,
            Counted::Input => self.input_tokens_per_s,
        }
    }

    pub fn total_tokens_per_s(self) -> Option<f64> {
        Some(self.input_tokens_per_s? + self.output_tokens_per_s.unwrap_or(0.0))
    }
}

/// Pooled over the events of all the requests.
#[derive(Clone, Copy, Default, Serialize)]
pub struct StreamFigures {
    pub itl_ms: Option<Distribution>,
    pub step_ms: Option<Distribution>,
    pub tokens_per_step: Option<Distribution>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct PhaseRates {
    pub prefill_tokens_per_s: Option<Distribution>,
    pub decode_tokens_per_s: Option<Distribution>,
    /// By the server's clock, where it tells each request.
    #[serde(skip)]
    pub prefill_ms: Option<Distribution>,
    /// Whose clock they are by: `server`, `client` or `mixed`.
    pub phase_rates_source: Option<&'static str>,
}

/// The figures of some of a cell's requests. They share the server, so they have no rates.
#[derive(Clone, Serialize)]
pub struct Group {
    pub requests: Counts,
    pub total_input_tokens: u64,
    pub total_output_tokens: u64,
    pub ttft_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    pub time_to_answer_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub per_user_tokens_per_s: Option<Distribution>,
    pub step_ms: Option<Distribution>,
    pub tokens_per_step: Option<Distribution>,
    pub cache_hit_rate: Option<f64>,
    pub ideal_cache_hit_rate: Option<f64>,
    pub replies: Replies,
    pub speculation: Option<Speculation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo: Option<ClassSlo>,
}

impl From<Figures> for Group {
    fn from(all: Figures) -> Self {
        Self {
            requests: all.requests,
            total_input_tokens: all.totals.input,
            total_output_tokens: all.totals.output,
            ttft_ms: all.of(TTFT_KEY),
            e2e_ms: all.of(E2E_KEY),
            time_to_answer_ms: all.of(TIME_TO_ANSWER_KEY),
            tpot_ms: all.of(TPOT_KEY),
            per_user_tokens_per_s: all.of(PER_USER_KEY),
            step_ms: all.stream.step_ms,
            tokens_per_step: all.stream.tokens_per_step,
            cache_hit_rate: all.cache_hit_rate,
            ideal_cache_hit_rate: all.ideal_cache_hit_rate,
            slo: None,
            replies: all.replies,
            speculation: all.speculation,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub ok: u64,
    pub failed: u64,
    pub cut_off: u64,
    pub unsent: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cancelled: u64,
}

impl Counts {
    pub fn failed_share(self) -> Option<f64> {
        ratio(self.failed as f64, self.total() as f64)
    }

    pub fn total(self) -> u64 {
        self.ok + self.failed + self.cut_off + self.unsent + self.cancelled
    }
}

/// Successful replies with something to remark on.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Replies {
    pub invalid: u64,
    /// The request's limit ended them before their JSON or their required tool call was complete.
    pub truncated: u64,
    pub estimated: u64,
    pub short: u64,
    pub no_answer: u64,
    #[serde(skip)]
    pub reasoned: u64,
    pub buffered: u64,
    /// The server made tokens that it sent no event for, so the events are not its steps.
    pub steps_unseen: u64,
    /// The server generated their last tokens and did not send them.
    pub silent_tail: u64,
    pub looping: u64,
    /// The server counted the prompt over 1% off what was asked.
    pub off_length: u64,
    /// More of the prompt was cached than a chat template explains.
    pub cache_hits: u64,
}

#[derive(Clone, Serialize)]
pub struct ErrorGroup {
    pub count: u64,
    #[serde(flatten)]
    pub example: Failure,
}

/// Rates over the steady window.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Steady {
    pub start_s: f64,
    pub duration_s: f64,
    pub requests_per_s: f64,
    pub input_tokens_per_s: f64,
    pub output_tokens_per_s: f64,
}
