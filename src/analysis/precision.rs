//! How well a cell's throughput and per-user speed are known. `campaign::referee` asks the same
//! code whether a running cell may stop.
//!
//! Requests that are in flight together share their luck, so a figure is taken from each of a few
//! groups of consecutive ones. Groups that are shorter than a turnover overlap in time, and differ
//! less than whole turnovers would. By how much less is known, and is allowed for.

use super::flow::{Flow, Passage};
use super::interval::Mean;
use super::served::Served;
use super::window::Window;
use crate::model::load::Load;
use crate::model::results::distribution::{quantile, ratio};

const MOST_GROUPS: usize = 10;
const FEWEST_GROUPS: usize = 3;

/// Throughput is read from the requests' own times. That says little where they differ in length and
/// queue, so from this many turnovers on it is then read from the tokens between sends.
const TURNOVERS_FOR_BLOCKS: usize = 2;

/// An open loop's batch swells and shrinks over about this many request times.
const OPEN_LOOP_MEMORY: f64 = 2.0;

/// The order into which requests happen to fall moves a turnover's figures by about this much.
const LEAST_MARGIN: f64 = 0.005;

/// A median is this many times less certain than a mean.
const MEDIAN_OVER_MEAN: f64 = 1.25;

/// A cell that ends when its margin is small enough tends to end when that is small by luck: about
/// this share of the true one.
const LUCKY_MARGIN: f64 = 0.9;

/// Each is half the width of a 95% interval, as a share.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    pub throughput: f64,
    /// Of the median. None where replies show no speed.
    pub per_user: Option<f64>,
}

impl Precision {
    /// None if too few requests have finished. `flow` has no cool-down.
    pub fn of(flow: &Flow, load: &Load, keeps_up: bool) -> Option<Self> {
        let finished: Vec<&Passage> = flow.finished().collect();
        let overlap = overlap(flow, load, &finished)?;
        let drafts = luck_of_drafts(&finished);
        let is_long = finished.len() >= TURNOVERS_FOR_BLOCKS * overlap;
        let throughput = if keeps_up {
            of_offered_load(flow, load)?
        } else if load.is_open() || flow.has_lanes || (is_long && !flow.has_alike_requests()) {
            of_blocks(flow, load, &finished, overlap)?
        } else {
            of_own_times(&finished, overlap)?.hypot(drafts)
        };
        let steps: Vec<f64> = finished.iter().filter_map(|passage| log_step(passage)).collect();
        let per_user = margin_by_groups(&steps, overlap, median);
        let least = LEAST_MARGIN * (overlap as f64 / finished.len() as f64).min(1.0).sqrt();
        Some(Self {
            throughput: throughput.max(least),
            per_user: per_user.map(|steps| steps.hypot(MEDIAN_OVER_MEAN * drafts)),
        })
    }

    /// The one margin that is given for both.
    pub fn stated(self, flow: &Flow) -> f64 {
        let wider = self.per_user.map_or(self.throughput, |per_user| per_user.max(self.throughput));
        if flow.is_refereed { wider / LUCKY_MARGIN } else { wider }
    }
}

/// How many consecutive requests share some of their time on the server.
fn overlap(flow: &Flow, load: &Load, finished: &[&Passage]) -> Option<usize> {
    let requests = match load.closed_slots() {
        Some(slots) if flow.has_lanes => {
            let busy: f64 = finished.iter().map(|passage| passage.ended - passage.sent).sum();
            (OPEN_LOOP_MEMORY * ratio(busy, flow.measured_seconds())?).min(slots.into())
        }
        Some(slots) => f64::from(slots),
        None => {
            let arrivals = finished.last()?.planned - finished.first()?.planned;
            OPEN_LOOP_MEMORY * ratio(finished.len() as f64, arrivals)? * flow.service_time()?
        }
    };
    Some(requests.ceil().max(1.0) as usize)
}

/// A server that keeps up gives what it is offered. So the error is that of the window's ends, which
/// is seen, and the luck of the lengths.
fn of_offered_load(flow: &Flow, load: &Load) -> Option<f64> {
    let served = Served::of_sample(flow, load)?;
    let during = Window::steady(flow, load)?.during();
    let first = flow.openers().next()?.planned;
    let last = flow.openers().next_back()?.planned;
    let of_trace = ratio(flow.openers().count() as f64 - 1.0, last - first);
    let offered = load.rate().or(of_trace)? * flow.turns_per_job();
    let off = (served.pace(&during).replies / offered - 1.0).abs();
    Some(off + Mean::with_error(0.0, served.reply_length.error).margin()?)
}

fn of_blocks(flow: &Flow, load: &Load, finished: &[&Passage], overlap: usize) -> Option<f64> {
    let served = Served::of_sample(flow, load)?;
    // Each request stands for the time from its send to the next one's, and the last for none.
    let mut spans: Vec<(f64, f64)> =
        finished.windows(2).map(|pair| (pair[0].planned, pair[1].planned)).collect();
    if load.closed_slots() == Some(1) && !flow.has_lanes {
        spans.extend(finished.last().map(|last| (last.planned, last.ended)));
    }
    let log_pace =
        |group: &[(f64, f64)]| served.pace(&(group[0].0..group[group.len() - 1].1)).replies.ln();
    margin_by_groups(&spans, overlap, log_pace)
}

/// By Little's law, the pace of the whole batch is the steps of a request over its time.
fn of_own_times(finished: &[&Passage], overlap: usize) -> Option<f64> {
    let log_pace = |group: &[&Passage]| {
        let steps: f64 = group.iter().map(|passage| passage.steps()).sum();
        let seconds: f64 = group.iter().map(|passage| passage.ended - passage.sent).sum();
        (steps / seconds).ln()
    };
    margin_by_groups(finished, overlap, log_pace)
}

/// Under speculation a step gives several tokens. Each request has its own luck in how many.
fn luck_of_drafts(finished: &[&Passage]) -> f64 {
    let log_tokens_per_step =
        |passage: &&Passage| Some(log_step(passage)? - (f64::from(passage.tpot_ms?) / 1e3).ln());
    let all: Vec<f64> = finished.iter().filter_map(log_tokens_per_step).collect();
    Mean::of(&all, FEWEST_GROUPS).and_then(Mean::margin).unwrap_or(0.0)
}

/// None if the reply shows no speed.
fn log_step(passage: &Passage) -> Option<f64> {
    (passage.tpot_ms? > 0.0).then(|| f64::from(passage.step).ln())
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    quantile(&sorted, 0.5)
}

/// The margin of a figure of all the `items`, from its logarithm for each group of them.
fn margin_by_groups<T>(items: &[T], overlap: usize, figure: impl Fn(&[T]) -> f64) -> Option<f64> {
    let count = items.len().min(MOST_GROUPS);
    if count < FEWEST_GROUPS {
        return None;
    }
    let edge = |group: usize| group * items.len() / count;
    let figures: Vec<f64> =
        (0..count).map(|group| figure(&items[edge(group)..edge(group + 1)])).collect();
    let if_independent = Mean::of(&figures, FEWEST_GROUPS)?.margin()?;
    // Groups differ among themselves by the part of their variance that the whole does not share.
    let of_whole = variance_of_mean(items.len(), overlap);
    let of_group = variance_of_mean(items.len() / count, overlap);
    let widening = (count - 1) as f64 * of_whole / (of_group - of_whole);
    Some((if_independent * widening.sqrt()).exp_m1())
}

/// Of so many consecutive requests, as a share of one request's, if each has in common with a later
/// one the part of its time in which they overlap.
fn variance_of_mean(requests: usize, overlap: usize) -> f64 {
    let in_common = |apart: usize| 1.0 - apart as f64 / overlap as f64;
    let pairs =
        (1..requests.min(overlap)).map(|apart| (requests - apart) as f64 * in_common(apart));
    (requests as f64 + 2.0 * pairs.sum::<f64>()) / (requests as f64).powi(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    /// Requests that each average `overlap` consecutive draws, as they would the server's speed.
    fn requests(seed: u64, count: usize, overlap: usize) -> Vec<f64> {
        let mut random = Random::new(seed, "speed", 0);
        let speeds: Vec<f64> = (0..count + overlap - 1).map(|_| 0.05 * random.normal()).collect();
        speeds.windows(overlap).map(mean).collect()
    }

    fn mean(values: &[f64]) -> f64 {
        values.iter().sum::<f64>() / values.len() as f64
    }

    #[test]
    fn a_margin_covers_the_truth_however_little_of_a_turnover_was_measured() {
        for (count, overlap) in [(3, 1), (40, 1), (4, 8), (16, 256), (64, 64), (400, 32)] {
            let covered = (0..400).filter(|&seed| {
                let requests = requests(seed, count, overlap);
                mean(&requests).abs() <= margin_by_groups(&requests, overlap, mean).unwrap()
            });
            let covered = covered.count();
            assert!((352..=396).contains(&covered), "{covered} of 400 for {count} of {overlap}");
        }
    }
}
