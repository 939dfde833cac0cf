//! Whether requests met their limits, and whether the server kept up with their arrivals.

use super::distribution::ratio;
use super::request::ms;
use crate::plan::goals::{Latency, Objective};
use crate::record::{Record, Status};
use serde::Serialize;
use std::ops::RangeInclusive;

#[derive(Clone, Serialize)]
pub struct SloReport {
    pub met: bool,
    /// The share of requests within every limit. Failures are misses.
    pub attainment: Option<f64>,
    /// Those requests, a second.
    pub goodput_per_s: Option<f64>,
    pub objectives: Vec<ObjectiveReport>,
}

#[derive(Clone, Serialize)]
pub struct ObjectiveReport {
    #[serde(flatten)]
    pub objective: Objective,
    pub attainment: Option<f64>,
    pub met: bool,
}

pub struct SloTally<'a> {
    objectives: &'a [Objective],
    open_loop: bool,
    /// Requests within the limit, and requests that could be judged: for each objective, then for all.
    counts: Vec<(f64, f64)>,
}

impl<'a> SloTally<'a> {
    pub fn new(objectives: &'a [Objective], open_loop: bool) -> Self {
        Self { objectives, open_loop, counts: vec![(0.0, 0.0); objectives.len() + 1] }
    }

    pub fn add(&mut self, record: &Record) {
        let verdicts: Vec<Option<bool>> =
            self.objectives.iter().map(|objective| self.judge(record, objective)).collect();
        let all = if verdicts.contains(&Some(false)) {
            Some(false)
        } else {
            (!verdicts.contains(&None)).then_some(true)
        };
        for (count, verdict) in self.counts.iter_mut().zip(verdicts.into_iter().chain([all])) {
            *count = verdict.map_or(*count, |met| (count.0 + f64::from(met), count.1 + 1.0));
        }
    }

    /// None for a request that was cut off before it was overdue.
    fn judge(&self, record: &Record, objective: &Objective) -> Option<bool> {
        let (limit, wait) = (
            objective.limit.0 as f64 / 1e6,
            if self.open_loop { ms(record.wait_us()) } else { 0.0 },
        );
        let lived =
            wait + ms(record.sent_us.map_or(0, |sent| record.ended_us.saturating_sub(sent)));
        let overdue = (lived > limit).then_some(false);
        match (record.status, objective.metric) {
            (Status::Failed, _) => Some(false),
            (Status::Ok, Latency::Ttft) => {
                Some(wait + ms(record.ttft_us().or(record.e2e_us())?) <= limit)
            }
            (Status::Ok, Latency::E2e) => Some(wait + ms(record.e2e_us()?) <= limit),
            (Status::Ok, Latency::Tpot) => {
                Some(!record.is_buffered() && record.tpot_ms().is_none_or(|tpot| tpot <= limit))
            }
            (_, Latency::Ttft) => record.ttft_us().map(|ttft| wait + ms(ttft) <= limit).or(overdue),
            (_, Latency::E2e) => overdue,
            // Even if all its other tokens had come at once, it would have been too slow.
            (_, Latency::Tpot) => (lived - wait - ms(record.ttft_us()?)
                > limit * f64::from(record.asked.output_tokens?))
            .then_some(false),
        }
    }

    pub fn report(&self, seconds: Option<f64>) -> Option<SloReport> {
        let report = |(&objective, &(within, judged)): (&Objective, &(f64, f64))| ObjectiveReport {
            objective,
            attainment: ratio(within, judged),
            met: judged > 0.0 && within * 100.0 >= objective.percentile * judged,
        };
        let objectives: Vec<_> = self.objectives.iter().zip(&self.counts).map(report).collect();
        let &(good, judged) = self.counts.last().filter(|_| !objectives.is_empty())?;
        Some(SloReport {
            met: objectives.iter().all(|report| report.met),
            attainment: ratio(good, judged),
            goodput_per_s: seconds.and_then(|seconds| ratio(good, seconds)),
            objectives,
        })
    }
}

/// The mean time from planned to the end, in each third of an open loop's arrivals.
pub struct Backlog {
    arrivals: RangeInclusive<u64>,
    thirds: [(f64, f64); 3],
}

impl Backlog {
    pub fn new(arrivals: RangeInclusive<u64>) -> Self {
        Self { arrivals, thirds: Default::default() }
    }

    fn span_us(&self) -> f64 {
        self.arrivals.end().saturating_sub(*self.arrivals.start()).max(1) as f64
    }

    pub fn add(&mut self, record: &Record) {
        if record.status == Status::Ok {
            let place = 3.0 * record.planned_us.saturating_sub(*self.arrivals.start()) as f64
                / self.span_us();
            let third = &mut self.thirds[(place as usize).min(2)];
            *third =
                (third.0 + record.ended_us.saturating_sub(record.planned_us) as f64, third.1 + 1.0);
        }
    }

    /// A load 2% over capacity adds 0.02 s of waiting each second. A rise that is small beside
    /// the latency itself, or that does not go on, is only the luck of the arrivals.
    pub fn grows(&self) -> bool {
        let [Some(first), Some(middle), Some(last)] =
            self.thirds.map(|(sum, count)| ratio(sum, count).filter(|_| count >= 3.0))
        else {
            return false;
        };
        let rise = last - first;
        rise > 0.02 * self.span_us() * 2.0 / 3.0
            && rise > 0.5 * first
            && (first + 0.1 * rise..last - 0.1 * rise).contains(&middle)
    }
}
