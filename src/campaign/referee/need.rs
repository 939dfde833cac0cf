//! What a running cell has still to measure. `docs/precision.md` gives these rules.

use super::Brief;
use crate::analysis::findings::{CAUTION, Findings};
use crate::analysis::flow::Flow;
use crate::analysis::interval::{FEWEST_UNITS, Mean, NORMAL};
use crate::analysis::precision::Precision;
use crate::analysis::{sample, sustained};
use crate::model::goals::Objective;
use crate::model::load::{DEFAULT_PRECISION, Load};
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Doubt, ERROR_TO_RANK, Verdict};
use crate::model::rigour::{Rigour, SHORTEST_SECONDS};
use itertools::Itertools;

/// Stricter than the analysis, since among many looks one is lucky.
const STOPPING_CAUTION: f64 = 1.3 * CAUTION;

/// A cell measures at least this many requests, or the second number if they differ in length...
const FEWEST_ALIKE: u64 = 3;
const FEWEST_UNLIKE: u64 = 20;
/// ...and one for every so many slots.
const SLOTS_PER_REQUEST: u64 = 16;
/// With `--cancel`, it is long enough for this many hang-ups.
const FEWEST_HANG_UPS: f64 = 4.0;
/// With whole replies only the server's metrics show its queue, and several readings take this long.
const SHORTEST_UNSTREAMED_SECONDS: f64 = 4.0;
/// It is not lost on fewer requests than this.
const FEWEST_TO_LOSE: u64 = 8;

/// The precision of a level that is scouted.
const ROUGH: f64 = 0.2;

/// TTFT varies far more than speed does, and need be known only this many times less well...
const TTFT_LOOSENESS: f64 = 2.5;
/// ...or this many, once the cell has taken this many seconds...
const LATER_TTFT_LOOSENESS: f64 = 6.0;
const TTFT_SECONDS: f64 = 10.0;
/// ...and never better than to this many seconds.
const TTFT_RESOLUTION: f64 = 1e-3;

/// A cell with failures has a full sample, to show how many fail, and this many turnovers, as its last
/// one is measured under a falling load.
const TURNOVERS_TO_DRAIN: u64 = 5;
/// Where more than this share of the requests queue, a queue with a limit may overflow now and then.
const BUSY: f64 = 0.05;
/// It takes this many requests to see whether it does so for one in a hundred.
const REQUESTS_TO_OVERFLOW: u64 = 500;
/// It will not if it has held this many times as many, though an SLO still takes them to see the
/// longest waits.
const AMPLE_ROOM: u64 = 2;

/// A search ends just below a rate that misses, where queues are rare and long. They show only
/// in a sample that would allow this many misses, and has a size within these.
const MISSES_NEAR_A_LIMIT: f64 = 15.0;
const REQUESTS_NEAR_A_LIMIT: (f64, f64) = (500.0, 1500.0);

/// The default precision is sought for this many seconds, or request times if that is longer. A
/// tighter one gets as much longer as it needs.
const PATIENCE_SECONDS: f64 = 180.0;
const PATIENCE_TURNOVERS: f64 = 12.0;
/// An open verdict is waited for likewise, since GPUs are paid by the hour. One on a tail takes longer.
const VERDICT_SECONDS: f64 = 300.0;
const SLO_SECONDS: f64 = 600.0;
const VERDICT_TURNOVERS: f64 = 20.0;

/// What the server's earlier cells showed of its queue.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// It failed requests, so it may do so however short its queue.
    had_failures: bool,
    /// The most that it held at once, without failing any.
    room: u64,
}

impl History {
    pub fn add(&mut self, cell: &CellResult) {
        if cell.figures.requests.failed > 0 {
            self.had_failures = true;
        } else {
            self.room = self.room.max(cell.peak_in_flight.unwrap_or(0));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    /// The load is too much, and its figures are of no use.
    Lost,
    /// At least this many jobs.
    Samples(u64),
    /// Its interval is this many times too wide.
    Precision(f64),
    Verdict,
}

/// A look at the jobs that are complete.
pub struct Look<'a> {
    pub brief: &'a Brief<'a>,
    pub load: &'a Load,
    pub flow: &'a Flow,
    pub jobs: u64,
    /// In seconds.
    pub longest_job: f64,
    pub has_failures: bool,
    pub peak_in_flight: u64,
}

impl Look<'_> {
    /// The second is how well its figures are known, once that has had to be worked out.
    pub fn need_and_precision(&self) -> (Need, Option<f64>) {
        let findings =
            Findings::new(self.flow, self.load, self.brief.objectives, None, STOPPING_CAUTION);
        if findings.verdicts().contains(&Verdict::No) {
            let fewest = FEWEST_TO_LOSE.max(self.slots() / SLOTS_PER_REQUEST);
            return (if self.jobs >= fewest { Need::Lost } else { Need::Samples(fewest) }, None);
        }
        let fewest = self.fewest_jobs();
        if self.jobs < fewest || !self.has_lasted() {
            return (Need::Samples(fewest), None);
        }
        let precision =
            Precision::of(self.flow, self.load, findings.sustained == Some(Verdict::Yes));
        let need = if self.is_undecided(&findings) {
            Need::Verdict
        } else {
            match precision.map_or(f64::INFINITY, |it| self.excess_width(it, &findings)) {
                ..=1.0 => Need::Nothing,
                excess => Need::Precision(excess),
            }
        };
        let need =
            if self.flow.measured_seconds() < self.patience(need) { need } else { Need::Nothing };
        (need, precision.map(|precision| precision.stated(self.flow)))
    }

    /// Roughly, and None for a verdict.
    pub fn seconds_to_meet(&self, need: Need) -> Option<f64> {
        let so_far = self.flow.measured_seconds();
        let jobs = self.jobs as f64;
        let more_jobs = match need {
            Need::Nothing | Need::Lost => 0.0,
            Need::Samples(fewest) => fewest as f64 - jobs,
            Need::Precision(excess) => jobs * (excess * excess - 1.0),
            Need::Verdict => return None,
        };
        let each = so_far / (jobs + self.slots().saturating_sub(1) as f64);
        Some((more_jobs * each).min(self.patience(need) - so_far))
    }

    /// 0 in an open loop.
    fn slots(&self) -> u64 {
        self.load.closed_slots().unwrap_or(0).into()
    }

    fn within(&self) -> f64 {
        self.load.precision().unwrap_or(DEFAULT_PRECISION)
    }

    fn is_scouting(&self) -> bool {
        self.brief.rigour == Rigour::Scouting
    }

    fn fewest_jobs(&self) -> u64 {
        let few_will_do = self.flow.has_alike_requests() || self.is_scouting();
        let for_lengths = if few_will_do { FEWEST_ALIKE } else { FEWEST_UNLIKE };
        let for_slots = if self.has_failures {
            TURNOVERS_TO_DRAIN * self.slots()
        } else {
            self.slots() / SLOTS_PER_REQUEST
        };
        let cancel = self.flow.cancel.filter(|_| !self.is_scouting());
        let for_hang_ups = cancel.map_or(0, |share| (FEWEST_HANG_UPS / share).ceil() as u64);
        for_lengths.max(for_slots).max(for_hang_ups).max(self.load.min_requests.unwrap_or(0))
    }

    fn has_lasted(&self) -> bool {
        let has_counted_failures = !self.has_failures || sample::is_full(self.flow, self.load);
        let may_hide_a_queue = self.slots() > 1 && !self.flow.is_streamed();
        let shortest =
            if may_hide_a_queue { SHORTEST_UNSTREAMED_SECONDS } else { SHORTEST_SECONDS };
        has_counted_failures && self.flow.measured_seconds() >= shortest
    }

    fn is_undecided(&self, findings: &Findings) -> bool {
        let is_open = |verdict: Verdict| match verdict.doubt() {
            Some(Doubt::TooClose) => true,
            Some(Doubt::TooShort | Doubt::FewSamples) => !self.is_scouting(),
            _ => false,
        };
        findings.verdicts().any(is_open)
            || (!self.is_scouting() && self.may_overflow(findings))
            || self.may_hide_long_queues()
    }

    fn may_hide_long_queues(&self) -> bool {
        let (fewest, most) = REQUESTS_NEAR_A_LIMIT;
        let wanted = |objective: &Objective| {
            (MISSES_NEAR_A_LIMIT * 100.0 / (100.0 - objective.percentile)).clamp(fewest, most)
        };
        self.brief.rigour == Rigour::Verdict
            && self.load.has_random_arrivals()
            && self.brief.objectives.iter().any(|objective| (self.jobs as f64) < wanted(objective))
    }

    fn may_overflow(&self, findings: &Findings) -> bool {
        let History { had_failures, room } = self.brief.history;
        let has_room = findings.slo.is_none() && room >= AMPLE_ROOM * self.peak_in_flight;
        findings.sustained == Some(Verdict::Yes)
            && self.jobs < REQUESTS_TO_OVERFLOW
            && !has_room
            && (had_failures || sustained::queued_share(self.flow) > BUSY)
    }

    /// How many times as wide as they may be the intervals are.
    fn excess_width(&self, precision: Precision, findings: &Findings) -> f64 {
        match self.brief.rigour {
            Rigour::Verdict => 0.0,
            Rigour::Scouting if self.load.is_open() => 0.0,
            // Agents' replies vary so much that even a rough rate takes minutes, and a verdict needs none.
            Rigour::Scouting if self.flow.has_lanes && findings.slo.is_some() => 0.0,
            Rigour::Scouting => precision.throughput / ROUGH,
            // Levels share their prompts, and so much of their luck.
            Rigour::Throughput if sample::is_full(self.flow, self.load) => 0.0,
            Rigour::Throughput => precision.throughput / (NORMAL * ERROR_TO_RANK),
            Rigour::Full => {
                let of_speeds = precision.stated(self.flow) / self.within();
                of_speeds.max(self.excess_width_of_ttft().unwrap_or(0.0))
            }
        }
    }

    /// None unless all prompts are alike. Otherwise it is their lengths that make it vary.
    fn excess_width_of_ttft(&self) -> Option<f64> {
        if !self.flow.has_alike_prompts() || self.load.is_open() {
            return None;
        }
        let ttfts = self.flow.finished().map(|passage| passage.first - passage.sent);
        let logarithms: Vec<f64> = ttfts.map(|ttft| ttft.max(TTFT_RESOLUTION).ln()).collect();
        let mean = Mean::of(&logarithms, FEWEST_UNITS)?;
        // The cool-down will lend first tokens, up to a turnover.
        let narrowing = (logarithms.len() as f64 / self.slots() as f64).min(1.0).sqrt();
        let is_young = self.flow.measured_seconds() < TTFT_SECONDS;
        let looseness = if is_young { TTFT_LOOSENESS } else { LATER_TTFT_LOOSENESS };
        let allowed = (looseness * self.within()).max(TTFT_RESOLUTION / mean.value.exp());
        Some(mean.margin()? * narrowing / allowed)
    }

    /// The seconds after which a need is given up. A cell with a length of its own has that instead.
    fn patience(&self, need: Need) -> f64 {
        let job = if self.load.is_open() {
            self.flow.service_time().unwrap_or(0.0) * self.flow.turns_per_job()
        } else {
            self.longest_job
        };
        let tightness = (DEFAULT_PRECISION / self.within()).powi(2).max(1.0);
        let verdict_seconds =
            if self.brief.objectives.is_empty() { VERDICT_SECONDS } else { SLO_SECONDS };
        match need {
            _ if self.load.has_length() => f64::INFINITY,
            Need::Nothing | Need::Lost | Need::Samples(_) => f64::INFINITY,
            Need::Precision(_) => tightness * PATIENCE_SECONDS.max(PATIENCE_TURNOVERS * job),
            Need::Verdict => verdict_seconds.max(VERDICT_TURNOVERS * job),
        }
    }
}
