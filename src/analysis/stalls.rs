//! How much of the decoding is lost to other requests' prefill.
//!
//! A step that no prefill can have been part of is clean. What the other steps take beyond a clean
//! one is the stall.

use super::clean_step::{self, CleanSteps, Company, SeenStep};
use super::timeline::{Delivery, RequestTiming, Timeline};
use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{mean, ratio};
use crate::model::time::seconds_of_micros;

/// Streams that run together see the same steps, so of a large cell only some are looked at.
const MOST_STEPS: f64 = 250_000.0;

/// The tokens of one step reach their streams within this share of a step of each other.
const SAME_STEP: f64 = 0.05;

/// A clean step must be known for this share of the time in steps that may have been stalled.
const LEAST_COVERED: f64 = 0.8;

/// One kind of step is shorter than another, and not by chance, at this share of its time.
const CLEARLY_SHORTER: f64 = 0.8;

#[derive(Clone, Copy)]
pub struct Stalls {
    /// Of the measured requests' decoding.
    pub share: f64,
    pub prompt_tokens_per_step: f64,
    /// None if no prefill met a request that was decoding.
    pub seconds_per_prompt_token: Option<f64>,
    /// Whether requests were seen to wait while no prefill went on.
    pub had_full_batch: bool,
}

/// When each request was sent, had its first token and had its last. Each list is in order.
struct RequestTimes {
    sends: Vec<f64>,
    /// For a request that had no token, its end is in both.
    firsts: Vec<f64>,
    lasts: Vec<f64>,
    /// The uncached tokens of all the prompts before each place in `firsts`.
    prompt_tokens_before: Vec<f64>,
}

pub struct Steps {
    request_times: RequestTimes,
    seen: Vec<SeenStep>,
    /// Only one request in this many is looked at.
    stride: usize,
    requests: usize,
    /// Before the first measured token, the server may still have been compiling its kernels.
    warm_from: f64,
    /// How many steps a request waits for its first token.
    steps_waited: f64,
}

impl RequestTimes {
    fn new(timeline: &Timeline) -> Self {
        // One that was turned away was never prefilled.
        let taken = || timeline.timings.iter().filter(|timing| timing.was_taken());
        let in_order = |time: fn(&RequestTiming) -> f64| {
            let mut times: Vec<f64> = taken().map(time).collect();
            times.sort_unstable_by(f64::total_cmp);
            times
        };
        // A request that was cut off may not have been told its length.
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

    /// Of the prompts whose prefill ended after one time, and by another.
    fn prompt_tokens(&self, after: f64, by: f64) -> f64 {
        let before = |time| self.prompt_tokens_before[self.firsts_by(time)];
        before(by) - before(after)
    }

    /// An engine chooses a step's work as it begins, so a request that is sent later is not in it.
    fn company(&self, start: f64, end: f64) -> Company {
        let begun = self.firsts_by(start);
        if self.firsts_by(end) > begun {
            Company::FirstToken
        } else if self.sends.partition_point(|&sent| sent < start) > begun {
            Company::Waiting
        } else {
            Company::None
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
            stride: (steps / MOST_STEPS).ceil().max(1.0) as usize,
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
                company: request_times.company(start, end),
                is_measured,
                is_first: record.ttft_us() == step.at_us.checked_sub(step.time_us),
            });
        });
    }

    /// The uncached tokens of the other prompts whose prefill ended while this request waited.
    pub fn prompt_tokens_ahead_of(&self, timing: &RequestTiming) -> f64 {
        self.request_times.prompt_tokens(timing.sent, timing.first) - timing.fresh_input()
    }

    /// The most streams, if others waited then and yet the steps were short: so they were in a queue.
    /// The steps of a prefill that takes several are no shorter than its last.
    fn full_batch(&self) -> Option<u64> {
        let most = self.seen.iter().map(|step| step.streams).max()?;
        let with = |company| self.seen.iter().filter(move |step| step.company == company);
        let full = with(Company::Waiting).filter(|step| step.streams == most);
        let waiting = mean(full.map(|step| step.seconds))?;
        let prefilling = mean(with(Company::FirstToken).map(|step| step.seconds))?;
        (waiting < CLEARLY_SHORTER * prefilling).then_some(most.into())
    }

    /// None if no step was seen, or none shows what a clean one takes.
    pub fn stalls(&self, cell: &CellResult, timeline: &Timeline) -> Option<Stalls> {
        if cell.has_grouped_tokens() {
            return None;
        }
        let slot_limit = cell.server.slot_limit.or_else(|| self.full_batch());
        // With every slot decoding, those that wait are only in the queue.
        let is_clean = |step: &SeenStep| match step.company {
            Company::None => true,
            Company::Waiting => slot_limit.is_some_and(|limit| u64::from(step.streams) >= limit),
            Company::FirstToken => false,
        };
        let measured = || self.seen.iter().filter(|step| step.is_measured);
        let clean = || self.seen.iter().filter(|step| is_clean(step));
        let suspects: Vec<&SeenStep> = measured().filter(|step| !is_clean(step)).collect();
        let has_room = slot_limit.is_some() || self.steps_waited <= clean_step::MOST_STEPS_WAITED;
        let by_later_steps =
            excess(&suspects, &CleanSteps::new(clean().filter(|step| !step.is_first)));
        let stalled = match by_later_steps.or_else(|| excess(&suspects, &CleanSteps::new(clean())))
        {
            Some(seconds) => seconds,
            None if has_room => clean_step::excess_by_prompt_tokens(&suspects)?,
            None => return None,
        };
        // No step is stalled for longer than the prefill of the prompts that it took in.
        let prefills = measured().map(|step| step.prompt_tokens).sum::<f64>()
            * most_prefill_per_token(cell, timeline)?;
        let stalled = if prefills > 0.0 { stalled.clamp(0.0, prefills) } else { stalled.max(0.0) };
        let prompt_tokens: f64 = measured().map(|step| step.prompt_tokens).sum();
        Some(Stalls {
            share: ratio(stalled, measured().map(|step| step.seconds).sum())?.min(1.0),
            prompt_tokens_per_step: prompt_tokens / measured().count() as f64,
            seconds_per_prompt_token: ratio(stalled, prompt_tokens),
            had_full_batch: slot_limit.is_some(),
        })
    }
}

/// In seconds: by the server's own clock, or else by the wait for a first token.
fn most_prefill_per_token(cell: &CellResult, timeline: &Timeline) -> Option<f64> {
    let by_requests = cell.figures.phases.prefill_ms.map(|prefill| prefill.mean);
    let by_server =
        by_requests.or_else(|| cell.server.metrics.as_ref()?.prefill_ms).map(|ms| ms / 1e3);
    let seconds =
        by_server.or_else(|| mean(timeline.finished().map(|timing| timing.first - timing.sent)))?;
    Some(ratio(seconds, mean(timeline.finished().map(RequestTiming::fresh_input))?).unwrap_or(0.0))
}

/// What these steps took beyond clean ones of about as many streams.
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
    if covered < LEAST_COVERED * all {
        return None;
    }
    Some(ratio(excess * all, covered).unwrap_or(0.0))
}
