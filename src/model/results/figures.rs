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
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

// The keys of the metrics that a cell's own methods read. The metric table has a row for each.
pub const TTFT_KEY: &str = "ttft_ms";
pub const E2E_KEY: &str = "e2e_ms";
pub const TIME_TO_ANSWER_KEY: &str = "time_to_answer_ms";
pub const TPOT_KEY: &str = "tpot_ms";
pub const PER_USER_KEY: &str = "per_user_tokens_per_s";

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Figures {
    pub requests: Counts,
    pub errors: Vec<ErrorGroup>,
    #[serde(flatten)]
    pub totals: TokenTotals,
    #[serde(flatten)]
    pub rates: Rates,
    /// The distribution of each per-request metric, in the order of the metric table.
    #[serde(flatten)]
    pub by_request: IndexMap<&'static str, Option<Distribution>>,
    /// The histograms, with the same keys as `by_request`.
    #[serde(skip)]
    pub histograms: BTreeMap<&'static str, Histogram>,
    #[serde(flatten)]
    pub stream: StreamFigures,
    #[serde(flatten)]
    pub phases: PhaseRates,
    pub cache_hit_rate: Option<f64>,
    /// The hit rate of a single cache that never evicts. None if the workload does not say which prefixes are
    /// shared.
    pub ideal_cache_hit_rate: Option<f64>,
    /// The queue time by the server's clock. None unless the server reports it for each request.
    pub queue_ms: Option<Distribution>,
    pub replies: Replies,
    /// How many replies had each defect.
    pub invalid_replies: BTreeMap<Defect, u64>,
    #[serde(skip)]
    pub speculation: Option<Speculation>,
    /// Whether the engine's counters show more cache hits than the chat template explains.
    #[serde(skip)]
    pub cache_hits_by_counters: bool,
}

impl Figures {
    /// The distribution of a per-request metric.
    pub fn of(&self, metric: impl AsRef<str>) -> Option<Distribution> {
        *self.by_request.get(metric.as_ref())?
    }

    /// The mean number of texts per request. None unless the requests are for embeddings or rerank.
    pub fn inputs_per_request(&self) -> Option<f64> {
        ratio(self.totals.inputs? as f64, self.requests.ok as f64)
    }

    /// The share of the completed replies that are invalid.
    pub fn invalid_share(&self) -> f64 {
        ratio(self.replies.invalid as f64, self.requests.ok as f64).unwrap_or(0.0)
    }

    /// The low end of the confidence interval of [`Self::invalid_share`]. With this bound, one invalid reply
    /// in a small sample does not count as evidence.
    pub fn least_invalid_share(&self) -> f64 {
        let share = self.invalid_share();
        let error = (share * (1.0 - share) / self.requests.ok.max(1) as f64).sqrt();
        share - Risk::STATED.z_score() * error
    }

    /// The mean number of requests in flight, by Little's law.
    pub fn mean_in_flight(&self) -> Option<f64> {
        Some(self.rates.requests_per_s? * self.of(E2E_KEY)?.mean / 1e3)
    }
}

/// The tokens of the requests that succeeded.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct TokenTotals {
    #[serde(rename = "total_input_tokens")]
    pub input: u64,
    #[serde(rename = "total_output_tokens")]
    pub output: u64,
    #[serde(rename = "total_reasoning_tokens")]
    pub reasoning: Option<u64>,
    /// The number of texts that the requests embedded or ranked.
    #[serde(rename = "total_inputs", skip_serializing_if = "Option::is_none")]
    pub inputs: Option<u64>,
}

/// Rates over the whole cell, from the first measured send to the end of the last measured request.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Rates {
    pub duration_s: Option<f64>,
    pub sent_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
}

impl Rates {
    /// Replaces the rates with the steady rates. This is for a cell whose measured requests shared the server
    /// with unmeasured requests.
    pub fn take_from(&mut self, steady: &Steady) {
        self.requests_per_s = Some(steady.requests_per_s);
        self.input_tokens_per_s = self.input_tokens_per_s.and(Some(steady.input_tokens_per_s));
        self.output_tokens_per_s = self.output_tokens_per_s.and(Some(steady.output_tokens_per_s));
    }

    /// Clears the request and token rates. This is for a cell whose sessions were ended during their pauses,
    /// because the rates would not include those pauses.
    pub fn clear_rates(&mut self) {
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

/// Figures that are pooled over the events of all requests.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct StreamFigures {
    pub itl_ms: Option<Distribution>,
    pub step_ms: Option<Distribution>,
    pub tokens_per_step: Option<Distribution>,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct PhaseRates {
    pub prefill_tokens_per_s: Option<Distribution>,
    pub decode_tokens_per_s: Option<Distribution>,
    /// The prefill time by the server's clock. None unless the server reports it for each request.
    #[serde(skip)]
    pub prefill_ms: Option<Distribution>,
    /// The clock that the rates come from: `server`, `client` or `mixed`.
    pub phase_rates_source: Option<&'static str>,
}

/// The figures of a subset of a cell's requests. A group shares the server with other requests, so it has no
/// rates.
#[derive(Clone, Serialize, JsonSchema)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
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

/// The number of successful replies with each notable property.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Replies {
    pub invalid: u64,
    /// The token limit ended the reply before its JSON or its required tool call was complete.
    pub truncated: u64,
    pub estimated: u64,
    pub short: u64,
    pub no_answer: u64,
    #[serde(skip)]
    pub reasoned: u64,
    pub buffered: u64,
    /// The server generated tokens without sending an event, so the events do not match its steps.
    pub steps_unseen: u64,
    /// The server generated the reply's last tokens and did not send them.
    pub silent_tail: u64,
    pub looping: u64,
    /// The server's count of prompt tokens differs from the requested length by more than 1%.
    pub off_length: u64,
    /// More of the prompt was cached than a chat template explains.
    pub cache_hits: u64,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ErrorGroup {
    pub count: u64,
    #[serde(flatten)]
    pub example: Failure,
}

/// Rates over the steady window.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Steady {
    pub start_s: f64,
    pub duration_s: f64,
    pub requests_per_s: f64,
    pub input_tokens_per_s: f64,
    pub output_tokens_per_s: f64,
}
