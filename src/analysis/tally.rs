//! Aggregates measured requests into figures.

use super::pooled::Pooled;
use super::speculation::DraftTally;
use super::values::Values;
use crate::model::failure::Failure;
use crate::model::metric::{self, Metric};
use crate::model::record::{Record, Status};
use crate::model::results::distribution::{Distribution, ratio};
use crate::model::results::figures::{
    Counts, ErrorGroup, Figures, Group, PhaseRates, Rates, Replies, StreamFigures, TokenTotals,
};
use crate::model::results::histogram::Histogram;
use crate::model::validity::Defect;
use crate::model::workload::WorkloadFacts;
use anyhow::Result;
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::rc::Rc;

/// Beyond this many error groups, new messages are grouped only by their failure kind and HTTP status.
const MAX_ERROR_GROUPS: usize = 50;

/// Beyond this many categories or turns, further requests count only in the cell's totals.
const MAX_GROUPS: usize = 100;

/// A prompt has the requested length if it is within one part in this many, or within one token per text.
const LENGTH_PARTS: u32 = 100;

/// A model that is told not to think may still write an empty pair of think tags.
const MAX_TOKENS_OF_TAGS: u32 = 4;

/// The running totals of a set of measured requests.
#[derive(Default)]
pub struct Tally {
    /// The most cached tokens that a chat template explains.
    template_tokens: u32,
    shares_prefixes: bool,
    depth: u32,
    requests: Counts,
    replies: Replies,
    defects: BTreeMap<Defect, u64>,
    errors: BTreeMap<Failure, ErrorGroup>,
    totals: TokenTotals,
    /// The input tokens of successful and cut-off requests.
    input_served: f64,
    output_served: f64,
    cached: f64,
    /// The input tokens of the requests that reported their cached tokens.
    input_with_cache_counts: f64,
    /// The input tokens that were also in earlier prompts. None if no record has this count.
    reusable: Option<f64>,
    has_uncounted_input: bool,
    sent: u64,
    first_send: Option<u64>,
    last_send: u64,
    last_end: u64,
    /// The requests whose decoding the server timed itself.
    server_timed: u64,
    by_request: Vec<(&'static Metric, Values)>,
    prefill: Values,
    decode: Values,
    queue: Values,
    prefill_times: Values,
    drafts: DraftTally,
    gaps: Pooled,
    step_times: Pooled,
    step_tokens: Pooled,
}

impl Tally {
    pub fn new(workload: &WorkloadFacts) -> Self {
        Self {
            template_tokens: workload.explained_hits(),
            shares_prefixes: workload.shares_prefixes,
            by_request: metric::of_requests().map(|metric| (metric, Values::default())).collect(),
            ..Self::default()
        }
    }

    pub fn at_depth(self, depth: u32) -> Self {
        Self { depth, ..self }
    }

    /// `tokens` is what the request adds to output throughput.
    pub fn add(&mut self, record: &Record, tokens: f64) {
        if let Some(sent) = record.sent_us {
            self.sent += 1;
            self.first_send = Some(self.first_send.map_or(sent, |first| first.min(sent)));
            self.last_send = self.last_send.max(sent);
            self.last_end = self.last_end.max(record.ended_us);
        }
        match record.status {
            Status::Ok => {
                self.add_output(record, tokens);
                self.add_finished(record);
            }
            Status::CutOff => {
                self.requests.cut_off += 1;
                self.add_output(record, tokens);
            }
            Status::Failed => {
                self.requests.failed += 1;
                if let Some(failure) = &record.error {
                    self.add_failure(failure);
                }
            }
            Status::Unsent => self.requests.unsent += 1,
            Status::Cancelled => {
                self.requests.cancelled += 1;
                self.output_served += tokens;
            }
        }
    }

    /// Adds only the first-token metrics, for a request that is not otherwise measured.
    pub fn add_first_token(&mut self, record: &Record) {
        for (metric, values) in &mut self.by_request {
            if metric.is_of_first_token() {
                values.add(metric.of_request(record));
            }
        }
    }

    /// Adds the figures that count even if the request was cut off.
    fn add_output(&mut self, record: &Record, tokens: f64) {
        self.input_served += f64::from(record.input_tokens.unwrap_or(0));
        self.output_served += tokens;
        for (metric, values) in &mut self.by_request {
            values.add(metric.of_request(record));
        }
        if !record.is_buffered() {
            for gap in record.gaps_us() {
                self.gaps.add(gap, 1);
            }
        }
    }

    fn add_finished(&mut self, record: &Record) {
        let input = record.input_tokens.unwrap_or(0);
        self.requests.ok += 1;
        self.totals.input += u64::from(input);
        self.totals.output += u64::from(record.output_tokens.unwrap_or(0));
        if let Some(tokens) = record.reasoning_tokens {
            *self.totals.reasoning.get_or_insert(0) += u64::from(tokens);
        }
        if let Some(inputs) = record.requested.inputs {
            *self.totals.inputs.get_or_insert(0) += u64::from(inputs);
        }
        if let Some(cached) = record.cached_tokens {
            self.cached += f64::from(cached);
            self.input_with_cache_counts += f64::from(input);
        }
        if let Some(tokens) = record.requested.reusable_tokens {
            *self.reusable.get_or_insert(0.0) += f64::from(tokens.min(input));
        }
        self.has_uncounted_input |= record.input_tokens.is_none();
        // Unexpected cached tokens may have been prefilled by another worker during the same wait.
        if self.shares_prefixes || !self.has_hit_the_cache(record) {
            self.prefill.add(record.prefill_rate(self.depth));
        }
        self.decode.add(record.decode_rate());
        self.queue.add(record.server.queue_ms);
        self.prefill_times.add(record.server.prefill_ms);
        if let Some(drafts) = &record.server.drafts {
            self.drafts.add(drafts);
        }
        self.server_timed += u64::from(record.server.decode_ms.is_some());
        self.count_reply_properties(record);
        if record.is_buffered() {
            self.replies.buffered += 1;
        } else {
            self.add_steps(record);
        }
    }

    /// Whether a first turn had more cached tokens than a chat template explains.
    fn has_hit_the_cache(&self, record: &Record) -> bool {
        record.turn <= Some(1) && record.cached_tokens > Some(self.template_tokens)
    }

    fn count_reply_properties(&mut self, record: &Record) {
        let hit_the_cache = self.has_hit_the_cache(record);
        if let Some(defect) = record.invalid {
            *self.defects.entry(defect).or_default() += 1;
        }
        let replies = &mut self.replies;
        replies.invalid += u64::from(record.invalid.is_some());
        replies.truncated += u64::from(record.truncated);
        replies.estimated += u64::from(record.tokens_estimated);
        replies.silent_tail += u64::from(record.has_silent_tail());
        // An invalid reply has its own warning.
        replies.looping += u64::from(record.loops && record.invalid.is_none());
        replies.off_length += u64::from(has_prompt_off_length(record));
        replies.cache_hits += u64::from(hit_the_cache);
        replies.no_answer += u64::from(
            record.answer_us.is_none()
                && record.requested.inputs.is_none()
                && record.invalid.is_none(),
        );
        replies.reasoned += u64::from(record.reasoning_tokens > Some(MAX_TOKENS_OF_TAGS));
        replies.short += u64::from(is_short(record));
    }

    fn add_steps(&mut self, record: &Record) {
        // llama.cpp takes more steps than it sends events when one ends inside a character.
        if let Some(steps) = record.server.steps
            && steps as usize > record.events_us.len().max(1)
        {
            self.add_mean_steps(record, steps.into());
            return;
        }
        if record.unseen.is_some() && record.server.steps.is_none() {
            self.replies.steps_unseen += 1;
            return;
        }
        record.for_each_step(|step| {
            self.step_times.add(step.time_us, 1);
            self.step_tokens.add((step.tokens * 1e3).round() as u64, 1);
        });
    }

    /// Adds `steps` steps of the mean time and size, for a request whose events do not show its steps.
    fn add_mean_steps(&mut self, record: &Record, steps: u64) {
        if record.events_us.len() > 1 {
            let time: u64 = record.gaps_us().sum();
            self.step_times.add(time / steps, steps);
        }
        let tokens = u64::from(record.output_tokens.unwrap_or(0).saturating_sub(1));
        self.step_tokens.add(tokens * 1000 / steps, steps);
    }

    fn add_failure(&mut self, failure: &Failure) {
        // Messages that differ only in their numbers are the same error.
        let words =
            failure.message.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let mut key = Failure { message: words.collect(), ..failure.clone() };
        if self.errors.len() >= MAX_ERROR_GROUPS && !self.errors.contains_key(&key) {
            key.message.clear();
        }
        let new_group = || ErrorGroup { count: 0, example: failure.clone() };
        self.errors.entry(key).or_insert_with(new_group).count += 1;
    }

    /// Moves the values collected so far to the file, to free their memory.
    pub fn move_values_to(&mut self, file: &Rc<File>) {
        let of_metrics = self.by_request.iter_mut().map(|(_, values)| values);
        let others =
            [&mut self.prefill, &mut self.decode, &mut self.queue, &mut self.prefill_times];
        of_metrics.chain(others).for_each(|values| values.move_to(file));
    }

    pub fn figures(self) -> Result<Figures> {
        let rates = self.rates();
        let phases = PhaseRates {
            phase_rates_source: self.phase_rates_source(),
            prefill_tokens_per_s: self.prefill.distribution()?,
            prefill_ms: self.prefill_times.distribution()?,
            decode_tokens_per_s: self.decode.distribution()?,
        };
        let reusable = self.reusable.filter(|_| !self.has_uncounted_input);
        let mut errors: Vec<ErrorGroup> = self.errors.into_values().collect();
        errors.sort_by_key(|group| Reverse(group.count));
        let mut by_request = IndexMap::new();
        let mut histograms = BTreeMap::new();
        for (metric, values) in self.by_request {
            let mut values = values.load()?;
            by_request.insert(metric.key, Distribution::of(&mut values));
            histograms
                .extend(Histogram::of_sorted(&values).map(|histogram| (metric.key, histogram)));
        }
        Ok(Figures {
            requests: self.requests,
            errors,
            totals: self.totals,
            rates,
            by_request,
            histograms,
            stream: StreamFigures {
                itl_ms: self.gaps.distribution(),
                step_ms: self.step_times.distribution(),
                tokens_per_step: self.step_tokens.distribution(),
            },
            phases,
            cache_hit_rate: ratio(self.cached, self.input_with_cache_counts),
            ideal_cache_hit_rate: reusable
                .and_then(|tokens| ratio(tokens, self.totals.input as f64)),
            queue_ms: self.queue.distribution()?,
            replies: self.replies,
            invalid_replies: self.defects,
            cache_hits_by_counters: false,
            speculation: self.drafts.speculation(),
        })
    }

    fn rates(&self) -> Rates {
        let seconds_to =
            |end: u64| self.first_send.map_or(0.0, |first| end.saturating_sub(first) as f64 / 1e6);
        let duration = seconds_to(self.last_end);
        let rate = |amount: f64| {
            // With nothing served there is no rate, which is not the same as a rate of zero.
            let was_served = self.requests.ok > 0 || amount > 0.0;
            if was_served { ratio(amount, duration) } else { None }
        };
        Rates {
            duration_s: (duration > 0.0).then_some(duration),
            sent_per_s: ratio(self.sent.saturating_sub(1) as f64, seconds_to(self.last_send)),
            requests_per_s: rate(self.requests.ok as f64),
            input_tokens_per_s: rate(self.input_served).filter(|&rate| rate > 0.0),
            output_tokens_per_s: rate(self.output_served).filter(|_| self.totals.inputs.is_none()),
        }
    }

    fn phase_rates_source(&self) -> Option<&'static str> {
        if self.prefill.is_empty() && self.decode.is_empty() {
            None
        } else if self.server_timed == 0 {
            Some("client")
        } else if self.server_timed == self.requests.ok {
            Some("server")
        } else {
            Some("mixed")
        }
    }
}

/// A tally for each category or turn.
pub struct Groups<K>(BTreeMap<K, Tally>);

impl<K: Ord + Clone> Groups<K> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(&mut self, key: &K, record: &Record, workload: &WorkloadFacts) {
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(key) {
            return;
        }
        let tally = self.0.entry(key.clone()).or_insert_with(|| Tally::new(workload));
        // A group has no rates, so nothing counts toward its throughput.
        tally.add(record, 0.0);
    }

    pub fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.0.values_mut()
    }

    pub fn figures(self) -> Result<BTreeMap<K, Group>> {
        self.0.into_iter().map(|(key, tally)| Ok((key, tally.figures()?.into()))).collect()
    }
}

fn has_prompt_off_length(record: &Record) -> bool {
    let Some(requested) = record.requested.input_tokens else { return false };
    let counted = record.input_tokens.unwrap_or(0);
    requested.abs_diff(counted)
        > (requested / LENGTH_PARTS).max(record.requested.inputs.unwrap_or(1))
}

/// Whether the server's own count is less than a length that was forced.
fn is_short(record: &Record) -> bool {
    let Some(requested) = record.requested.output_tokens else { return false };
    record.requested.forced
        && !record.tokens_estimated
        && record.output_tokens.unwrap_or(0) < requested
}
