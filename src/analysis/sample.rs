//! How many requests a verdict takes, in a cell that ends as soon as it can. Its bounds
//! go by the requests that were seen, and a few in a row can all be lucky or unlucky together.

use super::flow::Flow;
use super::sustained;
use crate::model::load::Load;
use crate::model::results::verdict::{Doubt, Verdict};

/// A full sample has this many requests, or on a slow server the next two...
const ENOUGH: f64 = 100.0;
const FEWEST: f64 = 20.0;
const SLOW_SECONDS: f64 = 60.0;
/// ...and lasts this many request times.
const TURNOVERS: f64 = 4.0;

/// Less will do if the percentile is this factor from its limit...
const FAR: f64 = 2.0;
/// ...or, in a closed loop, if even the best request missed by this factor.
const CLEAR_MISS: f64 = 1.1;

/// Whether the measured requests are enough for any verdict that their bounds allow.
pub fn is_full(flow: &Flow, load: &Load) -> bool {
    let jobs = flow.openers().count() as f64;
    let has_turnovers = match load.closed_slots() {
        Some(slots) => jobs >= TURNOVERS * f64::from(slots),
        None => flow.measured_seconds() >= (TURNOVERS + 1.0) * flow.service_time().unwrap_or(0.0),
    };
    has_turnovers && has_requests(flow, ENOUGH)
}

/// The verdict on a rate, if the sample is enough for it. Less will do if nothing had to queue.
pub fn bears_sustained(flow: &Flow, load: &Load, verdict: Verdict) -> Verdict {
    let is_light = || has_requests(flow, FEWEST) && sustained::queued_share(flow) == 0.0;
    if flow.is_refereed && verdict == Verdict::Yes && !is_full(flow, load) && !is_light() {
        return Verdict::Unknown(Doubt::FewSamples);
    }
    verdict
}

fn has_requests(flow: &Flow, wanted: f64) -> bool {
    let count = flow.measured().count() as f64;
    count >= FEWEST && (count >= wanted || flow.measured_seconds() >= SLOW_SECONDS)
}

/// A cell's requests against one limit.
pub struct Sample<'a> {
    pub flow: &'a Flow,
    pub load: &'a Load,
    pub percentile: f64,
    /// That percentile and the best request, as multiples of the limit.
    pub strain: f64,
    pub least_strain: f64,
}

impl Sample<'_> {
    /// The verdict, if the sample is enough for it.
    pub fn bears(&self, verdict: Verdict) -> Verdict {
        match verdict {
            _ if is_full(self.flow, self.load) => verdict,
            Verdict::Yes if !self.clearly_meets() => Verdict::Unknown(Doubt::FewSamples),
            Verdict::No if !self.clearly_misses() => Verdict::Unknown(Doubt::TooClose),
            _ => verdict,
        }
    }

    /// A miss must have had its chance to show, however far off the others are.
    fn clearly_meets(&self) -> bool {
        let one_in = (100.0 / (100.0 - self.percentile)).round();
        self.strain <= 1.0 / FAR && has_requests(self.flow, one_in.min(ENOUGH))
    }

    fn clearly_misses(&self) -> bool {
        if self.load.is_open() {
            // Random arrivals come in bursts.
            return self.least_strain >= FAR
                || (self.strain >= FAR && has_requests(self.flow, FEWEST));
        }
        self.strain >= FAR || self.least_strain >= CLEAR_MISS
    }
}
