//! Whether a server keeps up with an open loop.
//!
//! The server keeps up if latency does not grow. At 3% over the server's capacity, each second adds 0.03 s to
//! the wait. The server does not keep up if it completes fewer requests than it is offered.
//!
//! Both signs of overload also appear while the batch is still filling. But a filling batch cannot raise
//! latency faster than the square root of the time.

use super::blocks::Steady;
use super::timeline::{Delivery, Ending, RequestTiming, Timeline};
use crate::model::load::Load;
use crate::model::record::Phase;
use crate::model::results::distribution::{mean, ratio};
use crate::model::results::estimates::Sustained;
use crate::model::results::verdict::{Reason, Verdict};
use crate::stats::estimate::{Mean, Risk, blocks};
use crate::stats::policy::{
    MAX_FAILURES, MIN_BLOCKS, MIN_MARGIN, MIN_REQUESTS, SEARCH_STEP, SETTLING_TURNOVERS,
    SLOW_SHARE, TOLERANCE,
};
use crate::stats::quantile::{self, Sample};
use itertools::Itertools;
use std::ops::Range;

pub fn judge(timeline: &Timeline, load: &Load, steady: Option<&Steady>, risk: Risk) -> Sustained {
    let few_failures =
        has_few_failures(timeline, steady.map_or(0.0, |steady| steady.overlap), risk);
    let too_short = Sustained { verdict: Verdict::Unknown(Reason::TooShort), is_likely: true };
    let keeps_up =
        steady.and_then(|steady| keeps_up(timeline, load, steady, risk)).unwrap_or(too_short);
    let none_hung = if timeline.hung_share() > MAX_FAILURES {
        Verdict::Unknown(Reason::Unjudged)
    } else {
        Verdict::Yes
    };
    let failed = timeline.measured().filter(|timing| timing.has_failed()).count() as f64;
    Sustained {
        verdict: none_hung.and(keeps_up.verdict).and(few_failures),
        is_likely: keeps_up.is_likely
            && failed <= MAX_FAILURES * timeline.measured().count() as f64,
    }
}

/// The requests per second that are offered, later turns included.
pub fn offered_rate(timeline: &Timeline, load: &Load) -> Option<f64> {
    let sending = timeline.openers().next_back()?.planned - timeline.openers().next()?.planned;
    let of_trace = ratio(timeline.openers().count() as f64 - 1.0, sending);
    Some(load.rate().or(of_trace)? * timeline.turns_per_job())
}

/// Tests the share of failures as a percentile of a latency that is 0 for a success and infinite for a
/// failure.
fn has_few_failures(timeline: &Timeline, overlap: f64, risk: Risk) -> Verdict {
    let outcome = |timing: &RequestTiming| if timing.has_failed() { f64::INFINITY } else { 0.0 };
    let outcomes: Vec<f64> = timeline.measured().map(outcome).collect();
    let sample = Sample::new(&outcomes, 100.0 * (1.0 - MAX_FAILURES), overlap);
    match sample.and_then(|sample| sample.estimate(risk).interval()) {
        Some((f64::INFINITY, _)) => Verdict::No,
        Some((_, f64::INFINITY)) if outcomes.contains(&f64::INFINITY) => {
            Verdict::Unknown(Reason::TooClose)
        }
        _ => Verdict::Yes,
    }
}

/// None if the cell is too short to say anything.
fn keeps_up(timeline: &Timeline, load: &Load, steady: &Steady, risk: Risk) -> Option<Sustained> {
    // A backlog from the warm-up may leave no measured request to be served.
    let window =
        steady.window().or_else(|| Some(0.0..steady.began(timeline.succeeded().next_back()?)))?;
    let late = window.start.midpoint(window.end)..window.end;
    let decoding = decoding_time(timeline, steady, &late)?;
    let filling = decoding / (2.0 * late.start.midpoint(late.end));
    let blocks = steady.block_count();

    let all = timeline.succeeded().filter(|it| it.phase != Phase::Cooldown).collect_vec();
    let loaded = steady.under_full_load().filter(|it| it.ending == Ending::Ok).collect_vec();
    // If lengths differ, the long requests make the batch take longer to fill.
    let turnovers =
        if timeline.has_alike_requests() { SETTLING_TURNOVERS } else { MIN_BLOCKS as f64 };
    let is_long_enough = loaded.len() as u64 >= MIN_REQUESTS
        && window.end - window.start >= turnovers * steady.turnover;
    // Far over a server's capacity, the first requests already show the backlog.
    let requests = if is_long_enough { &loaded } else { &all };
    let usual_tokens = mean(requests.iter().map(|timing| timing.tokens.into()))?;
    let growth = latency_growth(requests, usual_tokens, blocks)?;
    let late_growth = latency_growth(&requests[requests.len() / 2..], usual_tokens, blocks)?;

    let falls_behind = served_share(timeline, &late, offered_rate(timeline, load)?, blocks)
        .and_then(|share| Some(share.value + share.margin_at(risk)?))
        .is_some_and(|most| most + filling < 1.0);
    let grows = |growth: Mean, filling: f64| {
        growth.margin_at(risk).is_some_and(|margin| growth.value - margin - filling > TOLERANCE)
    };
    // A filling batch does not increase the wait for a first token. But a held reply's wait includes its
    // decoding.
    let span = all[all.len() - 1].planned - all[0].planned;
    let in_waits = if timeline.is_streamed() { 0.0 } else { decoding / span };
    let waits_grow =
        grows(latency_growth(&all, 0.0, blocks)?, in_waits) && late_growth.value > TOLERANCE;
    let backlog_grows =
        all.len() as u64 >= MIN_REQUESTS && (waits_grow || grows(late_growth, filling));
    if backlog_grows || (falls_behind && growth.value > TOLERANCE / 2.0) {
        return Some(Sustained { verdict: Verdict::No, is_likely: false });
    }

    // Growth within the tolerance may come from one of several replicas that is far over its capacity.
    let has_stopped_growing =
        late_growth.margin().is_some_and(|margin| late_growth.value <= margin);
    let is_flat = growth.margin_at(risk).is_some_and(|margin| growth.value + margin <= TOLERANCE);
    let verdict = match is_long_enough && timeline.has_requested_lengths() {
        false => Verdict::Unknown(Reason::TooShort),
        true if is_flat && has_stopped_growing => Verdict::Yes,
        true => Verdict::Unknown(Reason::QueueMayGrow),
    };
    let is_likely = late_growth.value - filling < SEARCH_STEP - 1.0;
    Some(Sustained { verdict, is_likely })
}

/// The part of a latency that grows as a batch fills. For a held reply, the whole latency may be decoding.
fn decoding_time(timeline: &Timeline, steady: &Steady, during: &Range<f64>) -> Option<f64> {
    let decoding = |timing: &RequestTiming| match timing.delivery {
        Delivery::Held => timing.ended - timing.sent,
        Delivery::Streamed | Delivery::Nothing => timing.ended - timing.first,
    };
    let ended = timeline.succeeded().filter(|timing| during.contains(&timing.ended));
    Some(mean(ended.map(decoding))?.max(steady.turnover))
}

/// The requests that ended in this period, as a share of the offered requests. None if too few were offered.
fn served_share(
    timeline: &Timeline,
    during: &Range<f64>,
    rate: f64,
    blocks: usize,
) -> Option<Mean> {
    let offered = Some(rate * (during.end - during.start)).filter(|&it| it >= MIN_BLOCKS as f64)?;
    let seconds = (during.end - during.start) / blocks as f64;
    let mut shares = vec![0.0; blocks];
    // A request that the server refused is judged as a failure, and adds to no backlog.
    let ended =
        timeline.timings.iter().filter(|it| !matches!(it.ending, Ending::CutOff | Ending::Unsent));
    for timing in ended.filter(|timing| during.contains(&timing.ended)) {
        let block = ((timing.ended - during.start) / seconds) as usize;
        shares[block.min(blocks - 1)] += 1.0 / (rate * seconds);
    }
    // Only whole requests are counted, so the count may be off by one.
    Some(Mean::of(&shares)?.widened(offered.recip()).at_least(MIN_MARGIN))
}

/// The growth of latency from each block of requests to the next, in seconds per second. Under overload these
/// differences are independent, because a backlog is a random walk.
///
/// Each reply is scaled to `tokens` tokens, so that variation in length is not mistaken for growth.
fn latency_growth(requests: &[&RequestTiming], tokens: f64, differences: usize) -> Option<Mean> {
    let scaled = |timing: &&RequestTiming| {
        let pace = ratio(timing.last - timing.first, timing.tokens.into()).unwrap_or(0.0);
        timing.first - timing.planned + tokens * pace
    };
    // A block is represented by its slow requests, because only one of several replicas may have a backlog.
    let latency = |block: &[&RequestTiming]| {
        let sorted = block.iter().map(scaled).sorted_by(f64::total_cmp).collect_vec();
        quantile::of_sorted(&sorted, 1.0 - SLOW_SHARE)
    };
    let latencies: Vec<f64> = blocks(requests, differences + 1).map(latency).collect();
    let block_seconds =
        (requests.last()?.planned - requests.first()?.planned) / latencies.len() as f64;
    let growths =
        latencies.iter().tuple_windows().map(|(earlier, later)| (later - earlier) / block_seconds);
    Some(Mean::of_blocks(&growths.collect_vec(), 0.0)?.at_least(MIN_MARGIN))
}
