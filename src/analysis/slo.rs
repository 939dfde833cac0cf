//! Whether a load meets its SLO in the long run, and not only in the measured requests.

use super::blocks::Steady;
use super::timeline::{Delivery, Ending, OTHERS, RequestTiming, Timeline};
use crate::model::goals::{Latency, Objective};
use crate::model::load::Load;
use crate::model::results::distribution::ratio;
use crate::model::results::slo::{ObjectiveReport, SloReport};
use crate::model::results::verdict::{Reason, Verdict};
use crate::stats::estimate::{Estimate, Risk};
use crate::stats::policy::TOLERANCE;
use crate::stats::quantile::Sample;
use std::slice;

/// What one request shows of a latency.
#[derive(Clone, Copy, PartialEq)]
enum Observed {
    /// The latency in seconds. It is infinite for a failure or an invalid reply. For an unfinished request
    /// that was already over the limit, it is the latency so far.
    Took(f64),
    /// The latency is unknown, and there is evidence that it may be over the limit.
    Inconclusive(Reason),
    /// The request gives no evidence. It was cut off while no slower than other requests, or was cancelled at
    /// random.
    NoEvidence,
}

/// Judges a cell's requests against one limit.
struct Judge<'a> {
    timeline: &'a Timeline,
    load: &'a Load,
    objective: &'a Objective,
    /// For each class of a mix, whether the limit applies to the class.
    classes: Vec<bool>,
    limit: f64,
    /// The highest latency of any successful request, in seconds.
    longest: f64,
}

/// How many requests were within the limits, and how many were not.
#[derive(Default)]
struct Judged {
    within: f64,
    finished_within: f64,
    missed: f64,
    inconclusive: f64,
}

pub fn report(
    objectives: &[Objective],
    timeline: &Timeline,
    load: &Load,
    steady: Option<&Steady>,
    risk: Risk,
) -> Option<SloReport> {
    if objectives.is_empty() {
        return None;
    }
    let judges =
        objectives.iter().map(|objective| Judge::new(timeline, load, objective, objectives));
    let judges: Vec<Judge> = judges.collect();
    let mut counts = Judged::default();
    for timing in timeline.measured() {
        counts.add(timing, &judges);
    }
    let objectives: Vec<_> = judges.iter().map(|judge| judge.report(steady, risk)).collect();
    Some(SloReport {
        met: objectives.iter().fold(Verdict::Yes, |all, report| all.and(report.met)),
        attainment: counts.attainment(),
        goodput_per_s: None,
        share_of_finished: ratio(counts.finished_within, timeline.finished().count() as f64)
            .unwrap_or(0.0),
        unjudged: counts.inconclusive as u64,
        objectives,
    })
}

impl Judged {
    fn add(&mut self, timing: &RequestTiming, judges: &[Judge]) {
        let judges = || judges.iter().filter(|judge| judge.is_for(timing));
        let readings = || judges().map(|judge| judge.read(timing));
        if judges().any(|judge| judge.finds_a_miss(timing)) {
            self.missed += 1.0;
        } else if readings().any(|reading| matches!(reading, Observed::Inconclusive(_))) {
            self.inconclusive += 1.0;
        } else if readings().all(|reading| reading != Observed::NoEvidence) {
            self.within += 1.0;
            if timing.ending == Ending::Ok {
                self.finished_within += 1.0;
            }
        }
    }

    fn attainment(&self) -> Option<f64> {
        ratio(self.within, self.total())
    }

    fn total(&self) -> f64 {
        self.within + self.missed + self.inconclusive
    }
}

impl<'a> Judge<'a> {
    /// `all` are the limits of the SLO.
    fn new(
        timeline: &'a Timeline,
        load: &'a Load,
        objective: &'a Objective,
        all: &[Objective],
    ) -> Self {
        let is_for = |class: &String| match &objective.category {
            Some(name) => name == class,
            None => all.iter().all(|other| other.category.as_ref() != Some(class)),
        };
        let classes = timeline.classes.iter().map(is_for).collect();
        let limit = objective.seconds();
        let mut judge = Self { timeline, load, objective, classes, limit, longest: 0.0 };
        let succeeded = timeline.succeeded().filter(|timing| judge.is_for(timing));
        judge.longest = succeeded.map(|timing| judge.so_far(timing)).fold(0.0, f64::max);
        judge
    }

    /// Whether the limit applies to the request. An unsent request has no class, and counts against every
    /// limit.
    fn is_for(&self, timing: &RequestTiming) -> bool {
        timing.class.is_none_or(|class| self.classes[usize::from(class)])
    }

    fn measured(&self) -> impl Iterator<Item = &RequestTiming> {
        self.timeline.measured().filter(|timing| self.is_for(timing))
    }

    /// A request's latency in seconds. For an unfinished request, this is a lower bound.
    fn so_far(&self, timing: &RequestTiming) -> f64 {
        let origin = if self.load.is_open() { timing.planned } else { timing.sent };
        match (self.objective.metric, timing.ending) {
            (Latency::Ttft, _) => timing.first - origin,
            (Latency::E2e, Ending::Ok) => timing.last - origin,
            (Latency::E2e, _) => timing.ended - origin,
            (Latency::Tpot | Latency::PerUser, Ending::Ok) => {
                timing.tpot_ms.map_or(0.0, f64::from) / 1e3
            }
            // The lower bound assumes that all the remaining tokens would have arrived at once.
            (Latency::Tpot | Latency::PerUser, _) => {
                (timing.ended - timing.first) / f64::from(timing.limit)
            }
        }
    }

    fn read(&self, timing: &RequestTiming) -> Observed {
        let time = self.so_far(timing);
        let metric = self.objective.metric;
        if timing.is_useless() {
            Observed::Took(f64::INFINITY)
        } else if timing.ending == Ending::Cancelled {
            Observed::NoEvidence
        } else if metric.is_of_decoding() && timing.tpot_ms.is_none() {
            Observed::Inconclusive(Reason::NoTpot)
        } else if timing.ending == Ending::Ok || time > self.limit {
            Observed::Took(time)
        } else if self.timeline.has_hung(timing) {
            Observed::Inconclusive(Reason::Unjudged)
        } else if metric == Latency::Ttft && timing.delivery != Delivery::Nothing {
            Observed::Took(time)
        } else if time > (1.0 + TOLERANCE) * self.longest {
            Observed::Inconclusive(Reason::Unjudged)
        } else {
            Observed::NoEvidence
        }
    }

    fn finds_a_miss(&self, timing: &RequestTiming) -> bool {
        matches!(self.read(timing), Observed::Took(time) if time > self.limit)
    }

    fn report(&self, steady: Option<&Steady>, risk: Risk) -> ObjectiveReport {
        let mut counts = Judged::default();
        for timing in self.measured() {
            counts.add(timing, slice::from_ref(self));
        }
        let share_of_limit =
            self.estimate(steady, risk).map(|latency| latency.divided_by(self.limit));
        let reason = self.measured().find_map(|timing| match self.read(timing) {
            Observed::Inconclusive(reason) => Some(reason),
            _ => None,
        });
        let is_unbounded = share_of_limit.is_none_or(|share| share.high == Some(f64::INFINITY));
        let reason =
            reason.unwrap_or(if is_unbounded { Reason::TooShort } else { Reason::TooClose });
        let met = self.every_class_is_served().and(Verdict::at_most(share_of_limit, 1.0, reason));
        let later_tokens =
            self.measured().filter(|it| it.ending == Ending::Ok).map(|it| it.tokens - 1.0);
        let spread_over = match self.objective.metric.is_of_decoding() {
            true => later_tokens.reduce(f32::min).unwrap_or(1.0).max(1.0).into(),
            false => 1.0,
        };
        let failures = self.measured().filter(|timing| timing.has_failed()).count() as f64;
        ObjectiveReport {
            objective: self.objective.clone(),
            attainment: counts.attainment(),
            met,
            failed_share: ratio(failures, counts.total()).unwrap_or(0.0),
            share_of_limit,
            share_per_paused_second: (spread_over * self.limit).recip(),
        }
    }

    /// The long-run percentile. Requests that ran under less than the full load count only toward the low end
    /// of the interval, so they can show a miss but not a pass. A closed loop's initial burst counts toward
    /// neither end.
    fn estimate(&self, steady: Option<&Steady>, risk: Risk) -> Option<Estimate> {
        let overlap = steady.map_or(0.0, |steady| steady.overlap_of(self.objective.metric));
        let opened = steady.filter(|_| !self.load.is_open()).map_or(0.0, |steady| steady.opened);
        let value = self.sample(self.timeline.measured(), 0.0, overlap)?.percentile();
        let after_opening =
            self.timeline.measured().filter(|it| it.planned >= opened || it.is_useless());
        let low =
            self.sample(after_opening, 0.0, overlap).and_then(|sample| sample.estimate(risk).low);
        let steady = steady.filter(|_| self.timeline.has_requested_lengths());
        let loaded =
            steady.and_then(|steady| self.sample(steady.under_full_load(), f64::INFINITY, overlap));
        let high = loaded.and_then(|sample| sample.estimate(risk).high).unwrap_or(f64::INFINITY);
        Some(Estimate::between(low.unwrap_or(0.0).min(value), value, high.max(value)))
    }

    /// The latencies of the `requests` that the limit applies to. An unknown latency gets the value
    /// `inconclusive`.
    fn sample(
        &self,
        requests: impl Iterator<Item = &'a RequestTiming>,
        inconclusive: f64,
        overlap: f64,
    ) -> Option<Sample> {
        let latency = |timing| match self.read(timing) {
            Observed::Took(time) => Some(time),
            Observed::Inconclusive(_) => Some(inconclusive),
            Observed::NoEvidence => None,
        };
        let latencies: Vec<f64> =
            requests.filter(|timing| self.is_for(timing)).filter_map(latency).collect();
        let own_share =
            ratio(self.measured().count() as f64, self.timeline.measured().count() as f64)?;
        Sample::new(&latencies, self.objective.percentile, overlap * own_share)
    }

    /// Whether every class that the limit applies to had a successful request. A class without a success
    /// meets no limit, however rare the class is.
    fn every_class_is_served(&self) -> Verdict {
        let of_class = |class: usize| {
            let requests =
                || self.timeline.measured().filter(|timing| timing.class == Some(class as u8));
            if requests().any(|timing| timing.ending == Ending::Ok) {
                Verdict::Yes
            } else if requests().any(RequestTiming::has_failed) {
                Verdict::No
            } else {
                Verdict::Unknown(Reason::NoneOfAClass)
            }
        };
        let classes = (0..self.classes.len())
            .filter(|&class| self.classes[class] && self.timeline.classes[class] != OTHERS);
        classes.map(of_class).fold(Verdict::Yes, Verdict::and)
    }
}
