//! Whether a load meets its limits: not only in these requests, but if it went on.

use super::blocks::Steady;
use super::flow::{Delivery, Ending, Flow, OTHERS, Passage};
use crate::model::goals::{Latency, Objective};
use crate::model::load::Load;
use crate::model::results::distribution::ratio;
use crate::model::results::slo::{ObjectiveReport, SloReport};
use crate::model::results::verdict::{Doubt, Verdict};
use crate::stats::estimate::{Estimate, Risk};
use crate::stats::policy::TOLERANCE;
use crate::stats::quantile::Sample;
use std::slice;

/// What one request shows of a latency.
#[derive(Clone, Copy, PartialEq)]
enum Observed {
    /// In seconds, and infinite for a failure or an invalid reply. It may be only as far as the request had got, if
    /// that was over the limit already.
    Took(f64),
    /// It may have been over the limit, and there is cause to think so.
    InDoubt(Doubt),
    /// It was cut off while doing as well as any other, or cancelled by chance.
    TooYoung,
}

/// Judges a cell's requests against one limit.
struct Judge<'a> {
    flow: &'a Flow,
    load: &'a Load,
    objective: &'a Objective,
    /// For each class of a mix, whether the limit is for it.
    classes: Vec<bool>,
    limit: f64,
    /// The longest that a finished request took.
    longest: f64,
}

/// How many requests were within the limits, and how many were not.
#[derive(Default)]
struct Judged {
    within: f64,
    finished_within: f64,
    missed: f64,
    in_doubt: f64,
}

pub fn report(
    objectives: &[Objective],
    flow: &Flow,
    load: &Load,
    steady: Option<&Steady>,
    risk: Risk,
) -> Option<SloReport> {
    if objectives.is_empty() {
        return None;
    }
    let judges = objectives.iter().map(|objective| Judge::new(flow, load, objective, objectives));
    let judges: Vec<Judge> = judges.collect();
    let mut counts = Judged::default();
    for passage in flow.measured() {
        counts.add(passage, &judges);
    }
    let objectives: Vec<_> = judges.iter().map(|judge| judge.report(steady, risk)).collect();
    Some(SloReport {
        met: objectives.iter().fold(Verdict::Yes, |all, report| all.and(report.met)),
        attainment: counts.attainment(),
        goodput_per_s: None,
        share_of_finished: ratio(counts.finished_within, flow.finished().count() as f64)
            .unwrap_or(0.0),
        unjudged: counts.in_doubt as u64,
        objectives,
    })
}

impl Judged {
    fn add(&mut self, passage: &Passage, judges: &[Judge]) {
        let judges = || judges.iter().filter(|judge| judge.is_for(passage));
        let readings = || judges().map(|judge| judge.read(passage));
        if judges().any(|judge| judge.finds_a_miss(passage)) {
            self.missed += 1.0;
        } else if readings().any(|reading| matches!(reading, Observed::InDoubt(_))) {
            self.in_doubt += 1.0;
        } else if readings().all(|reading| reading != Observed::TooYoung) {
            self.within += 1.0;
            if passage.ending == Ending::Ok {
                self.finished_within += 1.0;
            }
        }
    }

    fn attainment(&self) -> Option<f64> {
        ratio(self.within, self.total())
    }

    fn total(&self) -> f64 {
        self.within + self.missed + self.in_doubt
    }
}

impl<'a> Judge<'a> {
    /// `all` are the limits of the SLO.
    fn new(flow: &'a Flow, load: &'a Load, objective: &'a Objective, all: &[Objective]) -> Self {
        let is_for = |class: &String| match &objective.category {
            Some(name) => name == class,
            None => all.iter().all(|other| other.category.as_ref() != Some(class)),
        };
        let classes = flow.classes.iter().map(is_for).collect();
        let limit = objective.seconds();
        let mut judge = Self { flow, load, objective, classes, limit, longest: 0.0 };
        let succeeded = flow.succeeded().filter(|passage| judge.is_for(passage));
        judge.longest = succeeded.map(|passage| judge.so_far(passage)).fold(0.0, f64::max);
        judge
    }

    /// A request that never left has no class, and counts against all.
    fn is_for(&self, passage: &Passage) -> bool {
        passage.class.is_none_or(|class| self.classes[usize::from(class)])
    }

    fn measured(&self) -> impl Iterator<Item = &Passage> {
        self.flow.measured().filter(|passage| self.is_for(passage))
    }

    /// The latency of a request, or if it did not get that far, the least that it would have been.
    fn so_far(&self, passage: &Passage) -> f64 {
        let origin = if self.load.is_open() { passage.planned } else { passage.sent };
        match (self.objective.metric, passage.ending) {
            (Latency::Ttft, _) => passage.first - origin,
            (Latency::E2e, Ending::Ok) => passage.last - origin,
            (Latency::E2e, _) => passage.ended - origin,
            (Latency::Tpot | Latency::PerUser, Ending::Ok) => {
                passage.tpot_ms.map_or(0.0, f64::from) / 1e3
            }
            // As if all its other tokens had then come at once.
            (Latency::Tpot | Latency::PerUser, _) => {
                (passage.ended - passage.first) / f64::from(passage.limit)
            }
        }
    }

    fn read(&self, passage: &Passage) -> Observed {
        let time = self.so_far(passage);
        let metric = self.objective.metric;
        if passage.is_useless() {
            Observed::Took(f64::INFINITY)
        } else if passage.ending == Ending::Cancelled {
            Observed::TooYoung
        } else if metric.is_of_decoding() && passage.tpot_ms.is_none() {
            Observed::InDoubt(Doubt::NoTpot)
        } else if passage.ending == Ending::Ok || time > self.limit {
            Observed::Took(time)
        } else if self.flow.has_hung(passage) {
            Observed::InDoubt(Doubt::Unjudged)
        } else if metric == Latency::Ttft && passage.delivery != Delivery::Nothing {
            Observed::Took(time)
        } else if time > (1.0 + TOLERANCE) * self.longest {
            Observed::InDoubt(Doubt::Unjudged)
        } else {
            Observed::TooYoung
        }
    }

    fn finds_a_miss(&self, passage: &Passage) -> bool {
        matches!(self.read(passage), Observed::Took(time) if time > self.limit)
    }

    fn report(&self, steady: Option<&Steady>, risk: Risk) -> ObjectiveReport {
        let mut counts = Judged::default();
        for passage in self.measured() {
            counts.add(passage, slice::from_ref(self));
        }
        let share_of_limit =
            self.estimate(steady, risk).map(|latency| latency.divided_by(self.limit));
        let doubt = self.measured().find_map(|passage| match self.read(passage) {
            Observed::InDoubt(doubt) => Some(doubt),
            _ => None,
        });
        let is_unbounded = share_of_limit.is_none_or(|share| share.high == Some(f64::INFINITY));
        let doubt = doubt.unwrap_or(if is_unbounded { Doubt::TooShort } else { Doubt::TooClose });
        let met = self.every_class_is_served().and(Verdict::at_most(share_of_limit, 1.0, doubt));
        let later_tokens =
            self.measured().filter(|it| it.ending == Ending::Ok).map(|it| it.tokens - 1.0);
        let spread_over = match self.objective.metric.is_of_decoding() {
            true => later_tokens.reduce(f32::min).unwrap_or(1.0).max(1.0).into(),
            false => 1.0,
        };
        let failures = self.measured().filter(|passage| passage.has_failed()).count() as f64;
        ObjectiveReport {
            objective: self.objective.clone(),
            attainment: counts.attainment(),
            met,
            failed_share: ratio(failures, counts.total()).unwrap_or(0.0),
            share_of_limit,
            share_per_paused_second: (spread_over * self.limit).recip(),
        }
    }

    /// The percentile in the long run. Requests that had an easier time than the full load gives can
    /// show a miss, and a closed loop's opening burst can show nothing.
    fn estimate(&self, steady: Option<&Steady>, risk: Risk) -> Option<Estimate> {
        let overlap = steady.map_or(0.0, |steady| steady.overlap_of(self.objective.metric));
        let opened = steady.filter(|_| !self.load.is_open()).map_or(0.0, |steady| steady.opened);
        let value = self.sample(self.flow.measured(), 0.0, overlap)?.percentile();
        let after_opening =
            self.flow.measured().filter(|it| it.planned >= opened || it.is_useless());
        let low =
            self.sample(after_opening, 0.0, overlap).and_then(|sample| sample.estimate(risk).low);
        let steady = steady.filter(|_| self.flow.has_the_asked_lengths());
        let loaded =
            steady.and_then(|steady| self.sample(steady.under_full_load(), f64::INFINITY, overlap));
        let high = loaded.and_then(|sample| sample.estimate(risk).high).unwrap_or(f64::INFINITY);
        Some(Estimate::between(low.unwrap_or(0.0).min(value), value, high.max(value)))
    }

    /// The latencies of those of these requests that the limit is for, with `in_doubt` for unknown ones.
    fn sample(
        &self,
        requests: impl Iterator<Item = &'a Passage>,
        in_doubt: f64,
        overlap: f64,
    ) -> Option<Sample> {
        let latency = |passage| match self.read(passage) {
            Observed::Took(time) => Some(time),
            Observed::InDoubt(_) => Some(in_doubt),
            Observed::TooYoung => None,
        };
        let latencies: Vec<f64> =
            requests.filter(|passage| self.is_for(passage)).filter_map(latency).collect();
        let own_share = ratio(self.measured().count() as f64, self.flow.measured().count() as f64)?;
        Sample::new(&latencies, self.objective.percentile, overlap * own_share)
    }

    /// A class of a mix that has had no success meets no limit, however rare the class is.
    fn every_class_is_served(&self) -> Verdict {
        let of_class = |class: usize| {
            let requests =
                || self.flow.measured().filter(|passage| passage.class == Some(class as u8));
            if requests().any(|passage| passage.ending == Ending::Ok) {
                Verdict::Yes
            } else if requests().any(Passage::has_failed) {
                Verdict::No
            } else {
                Verdict::Unknown(Doubt::NoneOfAClass)
            }
        };
        let classes = (0..self.classes.len())
            .filter(|&class| self.classes[class] && self.flow.classes[class] != OTHERS);
        classes.map(of_class).fold(Verdict::Yes, Verdict::and)
    }
}
