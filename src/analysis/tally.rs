//! Measured requests, folded into figures.

use super::pooled::Pooled;
use crate::model::failure::Failure;
use crate::model::metric::{self, Metric};
use crate::model::record::{Record, Status};
use crate::model::results::distribution::{Distribution, ratio};
use crate::model::results::figures::{
    Counts, ErrorGroup, Figures, Group, PhaseRates, Rates, Replies, StreamFigures, Totals,
};
use std::collections::BTreeMap;

/// Further kinds of message are counted with others of the same kind and status.
const MOST_ERROR_GROUPS: usize = 50;

#[derive(Default)]
pub struct Tally {
    /// The most cached tokens that a chat template explains.
    template_tokens: u32,
    requests: Counts,
    replies: Replies,
    errors: BTreeMap<Failure, ErrorGroup>,
    totals: Totals,
    /// The tokens of successful requests, with those of cut-off ones.
    input_served: f64,
    output_served: f64,
    cached: f64,
    /// The input tokens of the requests that told how many of them were cached.
    input_with_cache_counts: f64,
    sent: u64,
    first_send: Option<u64>,
    last_send: u64,
    last_end: u64,
    server_timed: u64,
    by_request: Vec<(&'static Metric, Vec<f64>)>,
    prefill: Vec<f64>,
    decode: Vec<f64>,
    queue: Vec<f64>,
    drafts: super::speculation::DraftTally,
    gaps: Pooled,
    step_times: Pooled,
    step_tokens: Pooled,
}

impl Tally {
    pub fn new(workload: &crate::model::workload::WorkloadFacts) -> Self {
        Self {
            template_tokens: workload.explained_hits(),
            by_request: metric::of_requests().map(|metric| (metric, Vec::new())).collect(),
            ..Self::default()
        }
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
                record.error.iter().for_each(|failure| self.add_failure(failure));
            }
            Status::Unsent => self.requests.unsent += 1,
        }
    }

    /// What counts even if the request did not get to finish.
    fn add_output(&mut self, record: &Record, tokens: f64) {
        self.input_served += f64::from(record.input_tokens.unwrap_or(0));
        self.output_served += tokens;
        for (metric, values) in &mut self.by_request {
            values.extend(metric.of_request(record));
        }
        if !record.is_buffered() {
            record.gaps_us().for_each(|gap| self.gaps.add(gap, 1));
        }
    }

    fn add_finished(&mut self, record: &Record) {
        let (input, output) = (record.input_tokens.unwrap_or(0), record.output_tokens.unwrap_or(0));
        self.requests.ok += 1;
        self.totals.input += u64::from(input);
        self.totals.output += u64::from(output);
        if let Some(tokens) = record.reasoning_tokens {
            *self.totals.reasoning.get_or_insert(0) += u64::from(tokens);
        }
        if let Some(cached) = record.cached_tokens {
            self.cached += f64::from(cached);
            self.input_with_cache_counts += f64::from(input);
        }
        let (prefill, decode) = record.phase_rates();
        self.prefill.extend(prefill);
        self.decode.extend(decode);
        self.queue.extend(record.server.queue_ms);
        record.server.drafts.iter().for_each(|drafts| self.drafts.add(drafts));
        self.server_timed += u64::from(record.server.decode_ms.is_some());
        self.replies.estimated += u64::from(record.tokens_estimated);
        self.replies.looping += u64::from(record.loops);
        self.replies.off_length += u64::from(
            record
                .asked
                .input_tokens
                .is_some_and(|asked| asked.abs_diff(input) > (asked / 100).max(1)),
        );
        self.replies.cache_hits +=
            u64::from(record.turn <= Some(1) && record.cached_tokens > Some(self.template_tokens));
        self.replies.no_answer += u64::from(record.answer_us.is_none());
        self.replies.short += u64::from(
            record.asked.forced
                && !record.tokens_estimated
                && Some(output) < record.asked.output_tokens,
        );
        if record.is_buffered() {
            self.replies.buffered += 1;
        } else {
            self.add_steps(record);
        }
    }

    fn add_steps(&mut self, record: &Record) {
        // Where llama.cpp took more steps than it sent events, as it does inside a character,
        // the events cannot show the steps, so all of them are given the request's mean.
        if let Some(steps) = record
            .server
            .steps
            .map(u64::from)
            .filter(|&steps| steps >= record.events_us.len().max(1) as u64)
        {
            let (gaps, time) =
                record.gaps_us().fold((0, 0), |(gaps, time), gap| (gaps + 1, time + gap));
            let tokens = u64::from(record.output_tokens.unwrap_or(0).saturating_sub(1));
            if gaps + 1 < steps {
                self.step_times.add(time / steps, steps * gaps.min(1));
                self.step_tokens.add(tokens * 1000 / steps, steps);
                return;
            }
        }
        if record.unseen.is_some() && record.server.steps.is_none() {
            self.replies.steps_unseen += 1;
            return;
        }
        record.for_each_step(|time, tokens| {
            self.step_times.add(time, 1);
            self.step_tokens.add((tokens * 1e3).round() as u64, 1);
        });
    }

    fn add_failure(&mut self, failure: &Failure) {
        // Messages that differ only in their numbers are the same complaint.
        let words =
            failure.message.split(' ').filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let mut key = Failure { message: words.collect(), ..failure.clone() };
        if self.errors.len() >= MOST_ERROR_GROUPS && !self.errors.contains_key(&key) {
            key.message.clear();
        }
        self.errors
            .entry(key)
            .or_insert_with(|| ErrorGroup { count: 0, example: failure.clone() })
            .count += 1;
    }

    pub fn figures(mut self) -> Figures {
        let seconds_to =
            |end: u64| self.first_send.map_or(0.0, |first| end.saturating_sub(first) as f64 / 1e6);
        let duration = seconds_to(self.last_end);
        // With nothing served there is no rate, which is not the same as a rate of zero.
        let rate =
            |amount: f64| ratio(amount, duration).filter(|_| self.requests.ok > 0 || amount > 0.0);
        let mut errors: Vec<ErrorGroup> = self.errors.into_values().collect();
        errors.sort_by_key(|group| std::cmp::Reverse(group.count));
        Figures {
            requests: self.requests,
            errors,
            totals: self.totals,
            rates: Rates {
                duration_s: Some(duration).filter(|&duration| duration > 0.0),
                sent_per_s: ratio(self.sent.saturating_sub(1) as f64, seconds_to(self.last_send)),
                requests_per_s: rate(self.requests.ok as f64),
                input_tokens_per_s: rate(self.input_served).filter(|&rate| rate > 0.0),
                output_tokens_per_s: rate(self.output_served),
            },
            by_request: self
                .by_request
                .into_iter()
                .map(|(metric, mut values)| (metric, Distribution::of(&mut values)))
                .collect(),
            stream: StreamFigures {
                itl_ms: self.gaps.distribution(),
                step_ms: self.step_times.distribution(),
                tokens_per_step: self.step_tokens.distribution(),
            },
            phases: PhaseRates {
                phase_rates_source: match self.server_timed {
                    _ if self.prefill.is_empty() && self.decode.is_empty() => None,
                    0 => Some("client"),
                    timed if timed == self.requests.ok => Some("server"),
                    _ => Some("mixed"),
                },
                prefill_tokens_per_s: Distribution::of(&mut self.prefill),
                decode_tokens_per_s: Distribution::of(&mut self.decode),
            },
            cache_hit_rate: ratio(self.cached, self.input_with_cache_counts),
            queue_ms: Distribution::of(&mut self.queue),
            replies: self.replies,
            cache_hits_by_counters: false,
            speculation: self.drafts.speculation(),
        }
    }
}

/// A tally for each category or turn. Past this many, further ones are only in the whole.
const MOST_GROUPS: usize = 100;

pub struct Groups<K>(BTreeMap<K, Tally>);

impl<K: Ord + Clone> Groups<K> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn add(
        &mut self,
        key: Option<&K>,
        record: &Record,
        workload: &crate::model::workload::WorkloadFacts,
    ) {
        if let Some(key) = key.filter(|key| self.0.len() < MOST_GROUPS || self.0.contains_key(key))
        {
            self.0.entry(key.clone()).or_insert_with(|| Tally::new(workload)).add(record, 0.0);
        }
    }

    pub fn figures(self) -> BTreeMap<K, Group> {
        self.0.into_iter().map(|(key, tally)| (key, tally.figures().into())).collect()
    }
}
