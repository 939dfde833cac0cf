//! How much decoding time is lost to other requests' prefill.
//!
//! A step is clean if it cannot have contained any prefill. The stall is the time that the other steps take
//! beyond a clean step.

use super::clean_step::{self, CleanSteps};
use super::seen_steps::{PrefillEvidence, SeenSteps, StepKind, Views};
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
    seen: SeenSteps,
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

    /// The uncached tokens of the prompts whose prefill ended later than `after` and no later than `by`.
    fn prompt_tokens(&self, firsts: &mut Cursor, after: f64, by: f64) -> f64 {
        let earlier = self.prompt_tokens_before[firsts.count_by(after)];
        self.prompt_tokens_before[firsts.count_by(by)] - earlier
    }
}

/// Counts the entries of a sorted list up to a time. The times that are asked for must not decrease.
struct Cursor<'a> {
    passed: usize,
    rest: &'a [f64],
}

impl<'a> Cursor<'a> {
    /// Few requests start or end within one step, so this many entries are checked before a binary search.
    const NEARBY: usize = 4;

    fn new(times: &'a [f64]) -> Self {
        Self { passed: 0, rest: times }
    }

    fn count_by(&mut self, time: f64) -> usize {
        self.pass(|entry| entry <= time)
    }

    fn count_before(&mut self, time: f64) -> usize {
        self.pass(|entry| entry < time)
    }

    fn pass(&mut self, is_passed: impl Fn(f64) -> bool) -> usize {
        let nearby = self.rest.iter().take(Self::NEARBY).position(|&entry| !is_passed(entry));
        let count = nearby.unwrap_or_else(|| self.rest.partition_point(|&entry| is_passed(entry)));
        self.rest = &self.rest[count..];
        self.passed += count;
        self.passed
    }
}

impl Steps {
    pub fn new(timeline: &Timeline) -> Self {
        let steps: f64 = timeline.timings.iter().map(RequestTiming::steps).sum();
        let waited: f64 = timeline.finished().map(|timing| timing.first - timing.sent).sum();
        let stepped: f64 = timeline.finished().map(|timing| f64::from(timing.step)).sum();
        Self {
            request_times: RequestTimes::new(timeline),
            seen: SeenSteps::default(),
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
        let mut sends = Cursor::new(&request_times.sends);
        let mut firsts = Cursor::new(&request_times.firsts);
        let mut lagging_firsts = Cursor::new(&request_times.firsts);
        let mut lasts = Cursor::new(&request_times.lasts);
        record.for_each_step(|step| {
            let start = time(step.at_us.saturating_sub(step.time_us));
            let end = time(step.at_us);
            if !is_measured && start < self.warm_from {
                return;
            }
            let middle = start.midpoint(end);
            let begun = firsts.count_by(start);
            let streams = firsts.count_by(middle).saturating_sub(lasts.count_before(middle));
            // An engine schedules a step's work when the step begins, so a request that is sent later is not
            // in the step.
            let prefill = if firsts.count_by(end) > begun {
                PrefillEvidence::FirstToken
            } else if sends.count_before(start) > begun {
                PrefillEvidence::Waiting
            } else {
                PrefillEvidence::None
            };
            let is_first = record.ttft_us() == step.at_us.checked_sub(step.time_us);
            let kind = StepKind { streams: streams.max(1) as u32, prefill, is_measured, is_first };
            let tokens = request_times.prompt_tokens(&mut lagging_firsts, start + lag, end + lag);
            self.seen.add(kind, start..end, tokens);
        });
    }

    /// The uncached tokens of the other prompts whose prefill ended while this request waited.
    pub fn prompt_tokens_ahead_of(&self, timing: &RequestTiming) -> f64 {
        let firsts = &mut Cursor::new(&self.request_times.firsts);
        self.request_times.prompt_tokens(firsts, timing.sent, timing.first) - timing.fresh_input()
    }

    /// The size of a full batch: the highest number of streams, if other requests waited then and the steps
    /// were short. Short steps show that those requests were queued, because each step of a chunked prefill
    /// is at least as long as its last step.
    fn full_batch(&self) -> Option<u64> {
        let max_streams = self.seen.iter().map(|(kind, _)| kind.streams).max()?;
        let is_full = |kind: &StepKind| {
            kind.prefill == PrefillEvidence::Waiting && kind.streams == max_streams
        };
        let waiting = self.seen.sums(is_full).mean_seconds()?;
        let prefilling = self.seen.sums(has_a_first_token).mean_seconds()?;
        (waiting < CLEARLY_SHORTER * prefilling).then_some(max_streams.into())
    }

    /// None if no step was observed, or if the duration of a clean step is unknown.
    pub fn stalls(&self, cell: &CellResult, timeline: &Timeline) -> Option<Stalls> {
        if cell.has_grouped_tokens() {
            return None;
        }
        let slot_limit = cell.server.slot_limit.or_else(|| self.full_batch());
        // When every slot is decoding, the waiting requests are queued and are not being prefilled.
        let is_clean = |kind: &StepKind| match kind.prefill {
            PrefillEvidence::None => true,
            PrefillEvidence::Waiting => {
                slot_limit.is_some_and(|limit| u64::from(kind.streams) >= limit)
            }
            PrefillEvidence::FirstToken => false,
        };
        let may_be_stalled = |kind: &StepKind| kind.is_measured && !is_clean(kind);
        let maybe_stalled = self.seen.iter().filter(|(kind, _)| may_be_stalled(kind));
        let clean = self.seen.iter().filter(|(kind, _)| is_clean(kind));
        let is_below_token_limit =
            slot_limit.is_some() || self.steps_waited <= clean_step::MAX_STEPS_WAITED;
        let later_clean_steps = CleanSteps::new(clean.clone().filter(|(kind, _)| !kind.is_first));
        let by_clean_steps = excess(maybe_stalled.clone(), &later_clean_steps)
            .or_else(|| excess(maybe_stalled, &CleanSteps::new(clean)));
        let stalled = match by_clean_steps {
            Some(seconds) => seconds,
            None if is_below_token_limit => clean_step::excess_by_prompt_tokens(
                self.seen.sums(may_be_stalled),
                self.seen.sums(|kind| kind.is_measured && has_a_first_token(kind)),
            )?,
            None => return None,
        };
        let measured = self.seen.sums(|kind| kind.is_measured);
        // A step cannot stall for longer than the prefill of the prompts in that step.
        let prefills = measured.tokens * most_prefill_per_token(cell, timeline)?;
        let stalled = if prefills > 0.0 { stalled.clamp(0.0, prefills) } else { stalled.max(0.0) };
        Some(Stalls {
            share: ratio(stalled, measured.seconds)?.min(1.0),
            prompt_tokens_per_step: measured.tokens / measured.views,
            seconds_per_prompt_token: ratio(stalled, measured.tokens),
            had_full_batch: slot_limit.is_some(),
        })
    }
}

fn has_a_first_token(kind: &StepKind) -> bool {
    kind.prefill == PrefillEvidence::FirstToken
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
fn excess<'a>(
    steps: impl Iterator<Item = (&'a StepKind, &'a Views)>,
    clean: &CleanSteps,
) -> Option<f64> {
    let mut all = 0.0;
    let mut covered = 0.0;
    let mut excess = 0.0;
    for (kind, Views { sums, .. }) in steps {
        all += sums.seconds;
        if let Some(seconds) = clean.with(kind.streams) {
            covered += sums.seconds;
            excess += sums.seconds - seconds * sums.views;
        }
    }
    if covered < MIN_COVERED * all {
        return None;
    }
    Some(ratio(excess * all, covered).unwrap_or(0.0))
}
