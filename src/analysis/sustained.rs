//! Whether a server can keep up with an open loop.
//!
//! A trend in latency does not tell: it also rises while a batch fills, and with the luck of the
//! arrivals. What the server did does. If it served the rate for a while, it can; and if it served
//! less while requests were queueing, that was all that it could do.

use super::chance::{least_by_chance, most_by_chance};
use super::findings::CAUTION;
use super::flow::{Delivery, Ending, Flow, Passage};
use super::served::{Pace, Served};
use super::window::Window;
use crate::model::load::Load;
use crate::model::results::distribution::{quantile, ratio};
use crate::model::results::verdict::{Doubt, MOST_FAILURES, Verdict};
use std::ops::Range;

/// Serving this share of the rate is keeping up with it.
const KEEPS_UP: f64 = 0.992;
/// An error of this share could move an answer only within the tolerance.
const HARMLESS_ERROR: f64 = 0.015;
/// A pace is believed only over this many requests...
const FEWEST_REQUESTS: usize = 5;
/// ...and without a queue to show that the server was full, over this many request times.
const FEWEST_TURNOVERS: f64 = 2.0;
/// Nor over less than this share of the cell: among many short spans, some are lucky and some not.
const LONG_SPAN: f64 = 0.25;
/// How many starts are tried in looking for the server's best pace.
const MOST_STARTS: usize = 200;

/// A request has queued if its first token took this many times as long as those of the first
/// requests, and some steps more, since a step in hand has to end before the next can take it.
const QUEUED_FACTOR: f64 = 2.0;
const QUEUED_STEPS: f64 = 3.0;
/// The first requests, which found the server idle.
const FIRST_FEW: usize = 4;

/// Rejections come in bursts, so chance moves their count further than that of single events.
const FAILURE_MARGIN: f64 = 2.5;

/// Waits and steps are taken from the first and the last of this many parts of the requests.
const PARTS: usize = 5;

/// Requests pile up if the time in flight grows by this factor with each third of the cell...
const PILING_GROWTH: f64 = 1.3;
/// ...while throughput grows by less than this one from the middle third to the last...
const PILING_FLAT: f64 = 1.02;
/// ...and stays below this share of the rate.
const PILING_SHORTFALL: f64 = 0.95;
/// Thirds with fewer requests than this are not compared.
const REQUESTS_IN_A_THIRD: f64 = 20.0;

struct OpenLoop<'a> {
    flow: &'a Flow,
    served: Served,
    /// Requests a second, later turns included.
    rate: f64,
    service_time: f64,
    last_arrival: f64,
    caution: f64,
}

/// A time for which some request was always waiting.
struct Queue {
    during: Range<f64>,
    requests: usize,
}

/// The median wait among the first fifth of the requests, and among the last.
struct Waits {
    early: f64,
    late: f64,
}

/// `caution` is how many standard errors of the lengths to allow for.
pub fn judge(flow: &Flow, load: &Load, caution: f64) -> Verdict {
    let total = flow.measured().count() as f64;
    let failed = flow.measured().filter(|passage| passage.has_failed()).count() as f64;
    if failed > most_by_chance(MOST_FAILURES * total, FAILURE_MARGIN * caution) {
        return Verdict::No;
    }
    let verdict = OpenLoop::new(flow, load, caution)
        .map_or(Verdict::Unknown(Doubt::TooShort), |open_loop| open_loop.judge());
    // A server that has turned a request away is near its limit, and may do so more often.
    let allowed = if is_rejecting(flow) {
        least_by_chance(MOST_FAILURES * total, caution)
    } else {
        MOST_FAILURES * total
    };
    match verdict {
        Verdict::Yes if failed > allowed => Verdict::Unknown(Doubt::TooClose),
        Verdict::Yes if flow.hung_share() > MOST_FAILURES => Verdict::Unknown(Doubt::Unjudged),
        Verdict::Yes if Window::steady(flow, load).is_none() => Verdict::Unknown(Doubt::TooShort),
        verdict => verdict,
    }
}

/// The share of the requests that had to queue.
pub fn queued_share(flow: &Flow) -> f64 {
    let Some(usual_wait) = usual_wait(flow) else { return 0.0 };
    let queued =
        flow.passages.iter().filter(|passage| began(passage) - passage.planned > usual_wait);
    queued.count() as f64 / flow.passages.len() as f64
}

impl<'a> OpenLoop<'a> {
    fn new(flow: &'a Flow, load: &Load, caution: f64) -> Option<Self> {
        let first_arrival = flow.openers().next()?.planned;
        let last_arrival = flow.openers().next_back()?.planned;
        let of_trace = ratio(flow.openers().count() as f64 - 1.0, last_arrival - first_arrival);
        Some(Self {
            flow,
            served: Served::of_workload(flow, load)?,
            rate: load.rate().or(of_trace)? * flow.turns_per_job(),
            service_time: flow.service_time()?,
            last_arrival,
            caution,
        })
    }

    fn judge(&self) -> Verdict {
        let queues = self.queues();
        let standing = queues.iter().find(|queue| queue.end >= self.last_arrival);
        if let Some(queue) = standing
            && self.has_a_backlog()
        {
            let pace = self.served.pace(queue);
            if self.at_most(pace) < KEEPS_UP {
                return Verdict::No;
            }
            if self.at_least(pace) < KEEPS_UP {
                return Verdict::Unknown(Doubt::TooClose);
            }
            return Verdict::Yes;
        }
        if self.piles_up() {
            return Verdict::No;
        }
        // A lull in the arrivals may have cleared such a queue, or the server may have sped up.
        let fell_short = |queue: &Range<f64>| {
            queue.end < self.last_arrival
                && queue.end - queue.start >= LONG_SPAN * self.last_arrival
                && self.at_most(self.served.pace(queue)) < KEEPS_UP
        };
        if self.best_share() < KEEPS_UP {
            Verdict::Unknown(Doubt::TooShort)
        } else if self.is_slipping() || queues.iter().any(fell_short) {
            Verdict::Unknown(Doubt::TooClose)
        } else {
            Verdict::Yes
        }
    }

    /// The share of the rate that a pace is sure to be.
    fn at_least(&self, pace: Pace) -> f64 {
        let error = self.served.sampling_error();
        let prompts = pace.prompts / (1.0 + self.allowance(error.prompts));
        let replies = pace.replies / (1.0 + self.allowance(error.replies));
        prompts.min(replies) / self.rate
    }

    /// The most of the rate that a pace can be.
    fn at_most(&self, pace: Pace) -> f64 {
        let error = self.served.sampling_error();
        let prompts = pace.prompts * (1.0 + self.allowance(error.prompts));
        let replies = pace.replies * (1.0 + self.allowance(error.replies));
        prompts.max(replies) / self.rate
    }

    fn allowance(&self, error: f64) -> f64 {
        (self.caution * error - HARMLESS_ERROR).max(0.0)
    }

    fn waiting(&self) -> impl Iterator<Item = &Passage> {
        self.flow.passages.iter().filter(|passage| !passage.has_failed())
    }

    fn waits(&self) -> Waits {
        let all: Vec<&Passage> = self.waiting().collect();
        let part = all.len().div_ceil(PARTS);
        Waits { early: median_wait(&all[..part]), late: median_wait(&all[all.len() - part..]) }
    }

    /// Whether waits have grown, and are not just long and uneven by nature.
    fn has_a_backlog(&self) -> bool {
        let Waits { early, late } = self.waits();
        // An overload fills a limited queue at once, and then its waits grow no more.
        is_rejecting(self.flow) || late > QUEUED_FACTOR * early
    }

    /// Whether a queue may be just beginning. The best span of a slight overload can be lucky.
    fn is_slipping(&self) -> bool {
        let Waits { early, late } = self.waits();
        let second_half = self.served.pace(&(self.last_arrival / 2.0..self.last_arrival));
        late > QUEUED_FACTOR * early + late_step(self.flow).unwrap_or(0.0)
            && self.at_least(second_half) < KEEPS_UP
    }

    /// The times for which a queue stood without a break, long enough to show the server's pace.
    fn queues(&self) -> Vec<Range<f64>> {
        let Some(usual_wait) = usual_wait(self.flow) else { return Vec::new() };
        let waits = self.waiting().map(|passage| passage.planned + usual_wait..began(passage));
        let mut queues: Vec<Queue> = Vec::new();
        for wait in waits.filter(|wait| !wait.is_empty()) {
            match queues.last_mut() {
                Some(queue) if wait.start <= queue.during.end => {
                    queue.during.end = queue.during.end.max(wait.end);
                    queue.requests += 1;
                }
                _ => queues.push(Queue { during: wait, requests: 1 }),
            }
        }
        queues.retain(|queue| {
            let seconds = queue.during.end - queue.during.start;
            queue.requests >= FEWEST_REQUESTS && seconds >= self.service_time
        });
        queues.into_iter().map(|queue| queue.during).collect()
    }

    /// Whether ever more requests were in flight, and throughput stayed short of the rate. This is
    /// how an overload looks where replies are not streamed, or the server shares itself among all.
    fn piles_up(&self) -> bool {
        let third = self.last_arrival / 3.0;
        if third < FEWEST_TURNOVERS * self.service_time || third * self.rate < REQUESTS_IN_A_THIRD {
            return false;
        }
        let thirds = [0.0, 1.0, 2.0].map(|number| number * third..(number + 1.0) * third);
        let [early, middle, late] = thirds.each_ref().map(|during| self.time_in_flight(during));
        let [_, before, after] = thirds.each_ref().map(|during| self.served.pace(during).replies);
        let allowance = self.allowance(self.served.sampling_error().replies);
        middle > PILING_GROWTH * early
            && late > PILING_GROWTH * middle
            && after < PILING_FLAT * before
            && before.max(after) * (1.0 + allowance) < PILING_SHORTFALL * self.rate
    }

    fn time_in_flight(&self, during: &Range<f64>) -> f64 {
        let overlap =
            |passage: &Passage| passage.ended.min(during.end) - passage.planned.max(during.start);
        self.flow.passages.iter().map(|passage| overlap(passage).max(0.0)).sum()
    }

    /// The most of the rate that the server kept up for some time. Spans run from one first token
    /// to another, so that they hold whole requests however few they are.
    fn best_share(&self) -> f64 {
        let served = self.flow.passages.iter().filter(|passage| passage.was_served());
        let mut firsts: Vec<f64> = served.map(|passage| passage.first).collect();
        firsts.sort_unstable_by(f64::total_cmp);
        // More caution asks for a longer span, which is still long enough once the cell has grown.
        let long_span = LONG_SPAN * self.caution / CAUTION * self.last_arrival;
        let shortest = (FEWEST_TURNOVERS * self.service_time).max(long_span);
        let share = |start: usize| {
            let long_enough = firsts.partition_point(|&at| at < firsts[start] + shortest);
            let end = *firsts.get(long_enough.max(start + FEWEST_REQUESTS))?;
            Some(self.at_least(self.served.pace(&(firsts[start]..end))))
        };
        let starts = (0..firsts.len()).step_by(firsts.len().div_ceil(MOST_STARTS).max(1));
        starts.filter_map(share).fold(0.0, f64::max)
    }
}

fn is_rejecting(flow: &Flow) -> bool {
    flow.passages.iter().any(|passage| passage.ending == Ending::Rejected)
}

/// The longest that a request waits for its first token without having queued.
fn usual_wait(flow: &Flow) -> Option<f64> {
    let first_few: Vec<&Passage> =
        flow.passages.iter().filter(|passage| !passage.has_failed()).take(FIRST_FEW).collect();
    Some(QUEUED_FACTOR * median_wait(&first_few) + QUEUED_STEPS * late_step(flow)?)
}

/// The longest that steps took for any of the last fifth of the requests.
fn late_step(flow: &Flow) -> Option<f64> {
    let latest = flow.succeeded().rev().take(flow.passages.len().div_ceil(PARTS));
    latest.map(|passage| f64::from(passage.gap)).reduce(f64::max)
}

/// When a request's wait is known to have ended. A held reply shows only the wait in the client.
fn began(passage: &Passage) -> f64 {
    if passage.delivery == Delivery::Held { passage.sent } else { passage.first }
}

fn median_wait(passages: &[&Passage]) -> f64 {
    let mut waits: Vec<f64> =
        passages.iter().map(|passage| began(passage) - passage.planned).collect();
    waits.sort_unstable_by(f64::total_cmp);
    quantile(&waits, 0.5)
}
