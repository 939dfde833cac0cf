//! Whether a load meets its limits: not only in these requests, but if it went on.

use super::flow::{Delivery, Ending, Flow, Passage};
use super::mix::{Mix, Mixes};
use super::sample::Sample;
use super::tail::Tail;
use super::window::CELL_OVER_FILLING;
use crate::model::goals::{Latency, Objective};
use crate::model::load::Load;
use crate::model::results::distribution::ratio;
use crate::model::results::slo::{ObjectiveReport, SloReport};
use crate::model::results::verdict::{Doubt, TOLERANCE, Verdict};
use std::slice;

/// A request that was cut off is in doubt if it had taken this much longer than any that finished.
const OUTLASTED: f64 = 1.1;

/// With fewer requests than this under the full load, those before and after it have to do...
const FEWEST_UNDER_LOAD: usize = 3;
/// ...and as they have an easier time, they must be this many times within the limit.
const EASY_TIME_MARGIN: f64 = 4.0;

/// The least that a latency is taken to rise, as a share, for each factor of e by which its
/// percentile is rarer than the sample shows. Random arrivals bring collisions that a few lack.
const UNSEEN_TAIL: f64 = 0.02;
const UNSEEN_TAIL_OF_RANDOM_ARRIVALS: f64 = 0.2;

/// The standard errors that advice on a purchase allows for, which is more than a verdict does.
const UTMOST_CAUTION: f64 = 2.5;

/// What one request shows of a latency.
#[derive(Clone, Copy, PartialEq)]
enum Observed {
    /// In seconds, and infinite for a failure. It may be only as far as the request had got, if
    /// that was over the limit already.
    Took(f64),
    /// It may have been over the limit, and there is cause to think so.
    InDoubt(Doubt),
    /// It was cut off while doing as well as any other, or hung up on by chance.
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

/// `seconds` is the cell's duration, and `caution` how many standard errors to allow for.
pub fn report(
    objectives: &[Objective],
    flow: &Flow,
    load: &Load,
    seconds: Option<f64>,
    caution: f64,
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
    let objectives: Vec<_> = judges.iter().map(|judge| judge.report(caution)).collect();
    Some(SloReport {
        met: objectives.iter().fold(Verdict::Yes, |all, report| all.and(report.met)),
        attainment: counts.attainment(),
        goodput_per_s: seconds.and_then(|seconds| ratio(counts.finished_within, seconds)),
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
        if passage.has_failed() {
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
        } else if time > OUTLASTED * self.longest {
            Observed::InDoubt(Doubt::Unjudged)
        } else {
            Observed::TooYoung
        }
    }

    fn finds_a_miss(&self, passage: &Passage) -> bool {
        matches!(self.read(passage), Observed::Took(time) if time > self.limit)
    }

    fn report(&self, caution: f64) -> ObjectiveReport {
        let mut counts = Judged::default();
        for passage in self.measured() {
            counts.add(passage, slice::from_ref(self));
        }
        let judged = counts.total();
        let needed = self.objective.percentile * judged / 100.0;
        let met = if counts.within + counts.in_doubt < needed {
            if self.surely_misses(caution) {
                Verdict::No
            } else {
                Verdict::Unknown(Doubt::TooClose)
            }
        } else if self.measured().next().is_none() && self.flow.measured().next().is_some() {
            Verdict::Unknown(Doubt::NoneOfAClass)
        } else if counts.within < needed || judged == 0.0 {
            let doubt = self.measured().find_map(|passage| match self.read(passage) {
                Observed::InDoubt(doubt) => Some(doubt),
                _ => None,
            });
            Verdict::Unknown(doubt.unwrap_or(Doubt::Unjudged))
        } else {
            self.surely_meets(caution)
        };
        let all = self.tail(0.0, |_| true);
        let strain = all.percentile().map(|latency| latency / self.limit);
        let sample = Sample {
            flow: self.flow,
            load: self.load,
            percentile: self.objective.percentile,
            strain: strain.unwrap_or(1.0),
            least_strain: all.least().unwrap_or(0.0) / self.limit,
        };
        let met = if self.flow.is_refereed { sample.bears(met) } else { met };
        ObjectiveReport {
            objective: self.objective.clone(),
            attainment: counts.attainment(),
            met,
            strain,
            most_strain: all.upper_bound(UTMOST_CAUTION, UNSEEN_TAIL) / self.limit,
        }
    }

    /// The latencies of some of the measured requests, with `in_doubt` for those not known.
    fn tail(&self, in_doubt: f64, includes: impl Fn(&Passage) -> bool) -> Tail {
        let latency = |passage| match self.read(passage) {
            Observed::Took(time) => Some(time),
            Observed::InDoubt(_) => Some(in_doubt),
            Observed::TooYoung => None,
        };
        let included = self.measured().filter(|passage| includes(passage));
        Tail::new(included.filter_map(latency).collect(), self.objective.percentile)
    }

    /// When requests began to meet the load as it would go on.
    fn full_load_from(&self) -> f64 {
        match self.load.closed_slots() {
            Some(1) => 0.0,
            Some(slots) => self.flow.opened(slots),
            // A batch takes several request times to grow to its size.
            None => {
                self.flow.openers().next_back().map_or(0.0, |last| last.planned / CELL_OVER_FILLING)
            }
        }
    }

    /// A closed loop's first requests all come at once, and miss where later ones would not. An
    /// open loop's have an easy time, so their misses count.
    fn surely_misses(&self, caution: f64) -> bool {
        let from = if self.load.is_open() { 0.0 } else { self.full_load_from() };
        let later = self.tail(0.0, |passage| passage.sent >= from || passage.has_failed());
        let even_the_best_missed = self.tail(0.0, |_| true).least() > Some(self.limit);
        even_the_best_missed || later.lower_bound(caution) > Some(self.limit * (1.0 - TOLERANCE))
    }

    fn surely_meets(&self, caution: f64) -> Verdict {
        let from = self.full_load_from();
        let last_send = self.flow.openers().next_back().map_or(0.0, |last| last.sent);
        // The load falls away after the last send, and requests that are decoding then speed up.
        let until = match (self.objective.metric, self.load.closed_slots()) {
            (Latency::Ttft, _) | (_, Some(1)) => f64::INFINITY,
            _ if self.flow.was_kept_up => f64::INFINITY,
            _ => last_send - self.flow.service_time().unwrap_or(0.0),
        };
        let is_random = self.load.has_random_arrivals();
        let unseen = if is_random { UNSEEN_TAIL_OF_RANDOM_ARRIVALS } else { UNSEEN_TAIL };
        let loaded = self.tail(f64::INFINITY, |passage| {
            (from..=until).contains(&passage.sent) && passage.met_steady_lanes()
        });
        let verdict = |bound: f64, doubt| {
            let is_within = bound * self.unseen_lengths() <= self.limit * (1.0 + TOLERANCE);
            if is_within { Verdict::Yes } else { Verdict::Unknown(doubt) }
        };
        if loaded.len() >= FEWEST_UNDER_LOAD {
            return verdict(loaded.upper_bound(caution, unseen), Doubt::TooClose);
        }
        let all = self.tail(f64::INFINITY, |_| true);
        verdict(EASY_TIME_MARGIN * all.upper_bound(caution, unseen), Doubt::TooShort)
    }

    /// How many times as long the latency could be, for lengths of a mix that were never drawn.
    fn unseen_lengths(&self) -> f64 {
        let mixes = Mixes::of(self.flow);
        let beyond = |mix: Option<Mix>, length: fn(&Passage) -> f32| {
            mix.map_or(1.0, |mix| mix.beyond(self.flow.measured().map(length)))
        };
        let prompts = beyond(mixes.prompts, |passage| passage.input);
        match self.objective.metric {
            Latency::Ttft => prompts,
            Latency::Tpot | Latency::PerUser => 1.0,
            Latency::E2e => prompts.max(beyond(mixes.replies, |passage| passage.tokens)),
        }
    }
}
