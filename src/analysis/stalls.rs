//! How much decoding time is lost to other requests' prefill.
//!
//! A step is clean if it cannot have contained any prefill. The stall is the time that the other steps take
//! beyond a clean step.

use super::clean_step::{self, CleanSteps, PrefillEvidence, SeenStep};
use super::timeline::{Delivery, RequestTiming, Timeline};
use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{mean, ratio};
use crate::model::time::seconds_of_micros;

/// Concurrent streams see the same steps, so a large cell is sampled down to about this many steps.
const MAX_STEPS: f64 = 250_000.0;

/// The tokens of one step reach their streams within this share of a step of each other.
const SAME_STEP: f64 = 0.05;

/// A clean step must be known for this share of the time in steps that may have been stalled.
const MIN_COVERED: f64 = 0.8;

/// One kind of step is clearly shorter than another kind if it takes less than this share of the other's
/// time.
const CLEARLY_SHORTER: f64 = 0.8;

/// The time in which a cell's decoding requests waited for the prefill of other requests.
#[derive(Clone, Copy)]
pub struct Stalls {
    /// The stalled time as a share of the measured requests' decoding time.
    pub share: f64,
    pub prompt_tokens_per_step: f64,
    /// The stall that one prompt token causes. None if no prefill overlapped a request that was decoding.
    pub seconds_per_prompt_token: Option<f64>,
    /// Whether requests were observed to wait while no prefill was running.
    pub had_full_batch: bool,
}

/// The times of each request's send, first token and last token. Each list is sorted separately.
struct RequestTimes {
    sends: Vec<f64>,
    /// A request without any token has its end time in both `firsts` and `lasts`.
    firsts: Vec<f64>,
    lasts: Vec<f64>,
    /// For each index in `firsts`, the sum of the uncached prompt tokens of all earlier entries.
    prompt_tokens_before: Vec<f64>,
}

/// The decoding steps that the client observed in a cell, from which stalls are estimated.
pub struct Steps {
    request_times: RequestTimes,
    seen: Vec<SeenStep>,
    /// Only one request in this many is analysed.
    stride: usize,
    requests: usize,
    /// The time of the first measured token. Before this time, the server may still have been compiling
    /// kernels.
    warm_from: f64,
    /// The mean wait for a first token, in steps.
    steps_waited: f64,
}

impl RequestTimes {
    fn new(timeline: &Timeline) -> Self {
        // A rejected request was never prefilled.
        let taken = || timeline.timings.iter().filter(|timing| timing.was_taken());
        let in_order = |time: fn(&RequestTiming) -> f64| {
            let mut times: Vec<f64> = taken().map(time).collect();
            times.sort_unstable_by(f64::total_cmp);
            times
        };
        // The server may not have reported the prompt length of a cut-off request.
        let usual = mean(timeline.succeeded().map(RequestTiming::fresh_input)).unwrap_or(0.0);
        let tokens = |timing: &RequestTiming| match timing.delivery {
            Delivery::Nothing => 0.0,
            _ if timing.input > 0.0 => timing.fresh_input(),
            _ => usual,
        };
        let mut by_first_token: Vec<&RequestTiming> = taken().collect();
        by_first_token.sort_unstable_by(|a, b| a.first.total_cmp(&b.first));
        let mut prompt_tokens_before = vec![0.0];
        let mut total = 0.0;
        for timing in &by_first_token {
            total += tokens(timing);
            prompt_tokens_before.push(total);
        }
        Self {
            sends: in_order(|timing| timing.sent),
            firsts: by_first_token.iter().map(|timing| timing.first).collect(),
            lasts: in_order(|timing| timing.last),
            prompt_tokens_before,
        }
    }

    fn firsts_by(&self, time: f64) -> usize {
        self.firsts.partition_point(|&first| first <= time)
    }

    /// The uncached tokens of the prompts whose prefill ended later than `after` and no later than `by`.
    fn prompt_tokens(&self, after: f64, by: f64) -> f64 {
        let before = |time| self.prompt_tokens_before[self.firsts_by(time)];
        before(by) - before(after)
    }

    /// An engine schedules a step's work when the step begins, so a request that is sent later is not in the
    /// step.
    fn prefill_evidence(&self, start: f64, end: f64) -> PrefillEvidence {
        let begun = self.firsts_by(start);
        if self.firsts_by(end) > begun {
            PrefillEvidence::FirstToken
        } else if self.sends.partition_point(|&sent| sent < start) > begun {
            PrefillEvidence::Waiting
        } else {
            PrefillEvidence::None
        }
    }

    fn streams(&self, start: f64, end: f64) -> u32 {
        let middle = start.midpoint(end);
        let ended = self.lasts.partition_point(|&last| last < middle);
        self.firsts_by(middle).saturating_sub(ended).max(1) as u32
    }
}

impl Steps {
    pub fn new(timeline: &Timeline) -> Self {
        let steps: f64 = timeline.timings.iter().map(RequestTiming::steps).sum();
        let waited: f64 = timeline.finished().map(|timing| timing.first - timing.sent).sum();
        let stepped: f64 = timeline.finished().map(|timing| f64::from(timing.step)).sum();
        Self {
            request_times: RequestTimes::new(timeline),
            seen: Vec::new(),
            stride: (steps / MAX_STEPS).ceil().max(1.0) as usize,
            requests: 0,
            warm_from: timeline.measured().map(|timing| timing.first).fold(f64::INFINITY, f64::min),
            steps_waited: ratio(waited, stepped).unwrap_or(0.0),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let is_measured = record.phase == Phase::Measure;
        let is_seen = record.status != Status::Failed && !record.is_buffered();
        if !is_seen {
            return;
        }
        let Some(sent_us) = record.sent_us else { return };
        self.requests += 1;
        if !(self.requests - 1).is_multiple_of(self.stride) {
            return;
        }
        let request_times = &self.request_times;
        let time = |after_us: u64| seconds_of_micros(sent_us.saturating_add(after_us));
        let mean_gap = mean(record.gaps_us().map(seconds_of_micros)).unwrap_or(0.0);
        let lag = SAME_STEP * mean_gap;
        record.for_each_step(|step| {
            let start = time(step.at_us.saturating_sub(step.time_us));
            let end = time(step.at_us);
            if !is_measured && start < self.warm_from {
                return;
            }
            self.seen.push(SeenStep {
                end,
                seconds: end - start,
                streams: request_times.streams(start, end),
                prompt_tokens: request_times.prompt_tokens(start + lag, end + lag),
                prefill: request_times.prefill_evidence(start, end),
                is_measured,
                is_first: record.ttft_us() == step.at_us.checked_sub(step.time_us),
            });
        });
    }

    /// The uncached tokens of the other prompts whose prefill ended while this request waited.
    pub fn prompt_tokens_ahead_of(&self, timing: &RequestTiming) -> f64 {
        self.request_times.prompt_tokens(timing.sent, timing.first) - timing.fresh_input()
    }

    /// The size of a full batch: the highest number of streams, if other requests waited then and the steps
    /// were short. Short steps show that those requests were queued, because each step of a chunked prefill
    /// is at least as long as its last step.
    fn full_batch(&self) -> Option<u64> {
        let max_streams = self.seen.iter().map(|step| step.streams).max()?;
        let with = |prefill| self.seen.iter().filter(move |step| step.prefill == prefill);
        let full = with(PrefillEvidence::Waiting).filter(|step| step.streams == max_streams);
        let waiting = mean(full.map(|step| step.seconds))?;
        let prefilling = mean(with(PrefillEvidence::FirstToken).map(|step| step.seconds))?;
        (waiting < CLEARLY_SHORTER * prefilling).then_some(max_streams.into())
    }

    /// None if no step was observed, or if the duration of a clean step is unknown.
    pub fn stalls(&self, cell: &CellResult, timeline: &Timeline) -> Option<Stalls> {
        if cell.has_grouped_tokens() {
            return None;
        }
        let slot_limit = cell.server.slot_limit.or_else(|| self.full_batch());
        // When every slot is decoding, the waiting requests are queued and are not being prefilled.
        let is_clean = |step: &SeenStep| match step.prefill {
            PrefillEvidence::None => true,
            PrefillEvidence::Waiting => {
                slot_limit.is_some_and(|limit| u64::from(step.streams) >= limit)
            }
            PrefillEvidence::FirstToken => false,
        };
        let measured = || self.seen.iter().filter(|step| step.is_measured);
        let clean = || self.seen.iter().filter(|step| is_clean(step));
        let maybe_stalled: Vec<&SeenStep> = measured().filter(|step| !is_clean(step)).collect();
        let is_below_token_limit =
            slot_limit.is_some() || self.steps_waited <= clean_step::MAX_STEPS_WAITED;
        let later_clean_steps = CleanSteps::new(clean().filter(|step| !step.is_first));
        let by_clean_steps = excess(&maybe_stalled, &later_clean_steps)
            .or_else(|| excess(&maybe_stalled, &CleanSteps::new(clean())));
        let stalled = match by_clean_steps {
            Some(seconds) => seconds,
            None if is_below_token_limit => clean_step::excess_by_prompt_tokens(&maybe_stalled)?,
            None => return None,
        };
        let prompt_tokens: f64 = measured().map(|step| step.prompt_tokens).sum();
        // A step cannot stall for longer than the prefill of the prompts in that step.
        let prefills = prompt_tokens * most_prefill_per_token(cell, timeline)?;
        let stalled = if prefills > 0.0 { stalled.clamp(0.0, prefills) } else { stalled.max(0.0) };
        Some(Stalls {
            share: ratio(stalled, measured().map(|step| step.seconds).sum())?.min(1.0),
            prompt_tokens_per_step: prompt_tokens / measured().count() as f64,
            seconds_per_prompt_token: ratio(stalled, prompt_tokens),
            had_full_batch: slot_limit.is_some(),
        })
    }
}

/// An upper bound on the prefill seconds per token. It uses the server's own clock, or else the wait for a
/// first token.
fn most_prefill_per_token(cell: &CellResult, timeline: &Timeline) -> Option<f64> {
    let by_requests = cell.figures.phases.prefill_ms.map(|prefill| prefill.mean);
    let by_server =
        by_requests.or_else(|| cell.server.metrics.as_ref()?.prefill_ms).map(|ms| ms / 1e3);
    let seconds =
        by_server.or_else(|| mean(timeline.finished().map(|timing| timing.first - timing.sent)))?;
    Some(ratio(seconds, mean(timeline.finished().map(RequestTiming::fresh_input))?).unwrap_or(0.0))
}

/// The total seconds that these steps took beyond clean steps with about the same number of streams.
fn excess(steps: &[&SeenStep], clean: &CleanSteps) -> Option<f64> {
    let mut covered = 0.0;
    let mut excess = 0.0;
    for step in steps {
        if let Some(seconds) = clean.with(step.streams) {
            covered += step.seconds;
            excess += step.seconds - seconds;
        }
    }
    let all: f64 = steps.iter().map(|step| step.seconds).sum();
    if covered < MIN_COVERED * all {
        return None;
    }
    Some(ratio(excess * all, covered).unwrap_or(0.0))
}
