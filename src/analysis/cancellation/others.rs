//! What the other requests show of the remainders.
//!
//! A remainder that is being made is one more stream in the batch. It holds a slot, and it lengthens
//! every step as a stream that is read does. One that was dropped does neither.

use super::Finding;
use crate::analysis::flow::{Ending, Flow, Passage};
use crate::model::record::{Record, Status};
use crate::model::results::cancellation::Evidence;
use crate::model::results::distribution::{mean, ratio};
use crate::model::time::seconds_of_micros;
use itertools::Itertools;

/// The standard errors to allow for. Stretches that follow each other are not independent.
const CAUTION: f64 = 4.0;
const FEWEST_STRETCHES: usize = 12;
/// A remainder is being made if it adds over this share of what a stream does.
const AS_A_STREAM: f64 = 0.4;
/// An effect below this share of a step could come from the contexts' lengths alone.
const LEAST_EFFECT: f64 = 0.002;
/// Slots tell only over this many steps...
const FEWEST_STEPS: f64 = 50.0;
/// ...and if for this share of that time they were all in others' use.
const MOSTLY: f64 = 0.8;

/// A time in which the same requests were decoding, and the same were waiting.
#[derive(Clone, Copy, Default)]
struct Stretch {
    from: f64,
    streams: i32,
    /// That would be running, had they not been hung up on.
    remainders: i32,
    /// For a first token.
    waiting: i32,
    /// The steps that lay wholly within it, and their time.
    steps: f64,
    seconds: f64,
}

pub struct Others {
    /// In order of time.
    stretches: Vec<Stretch>,
    step: f64,
}

impl Others {
    pub fn new(flow: &Flow, remainder: impl Fn(&Passage) -> f64) -> Self {
        let pace =
            mean(flow.finished().filter_map(|it| it.tpot_ms).map(f64::from)).unwrap_or(0.0) / 1e3;
        let wait = mean(flow.finished().map(|passage| passage.first - passage.sent)).unwrap_or(0.0);
        let mut changes = Vec::new();
        let mut span = |from: f64, until: f64, change: fn(i32) -> Stretch| {
            changes.extend([Stretch { from, ..change(1) }, Stretch { from: until, ..change(-1) }]);
        };
        for passage in flow.passages.iter().filter(|passage| passage.was_taken()) {
            span(passage.sent, passage.first, |waiting| Stretch { waiting, ..Stretch::default() });
            span(passage.first, passage.last, |streams| Stretch { streams, ..Stretch::default() });
            if passage.ending == Ending::Cancelled {
                let from = if passage.was_served() {
                    passage.last
                } else {
                    passage.ended.max(passage.sent + wait)
                };
                let until = from + pace * remainder(passage);
                span(from, until, |remainders| Stretch { remainders, ..Stretch::default() });
            }
        }
        changes.sort_by(|a, b| a.from.total_cmp(&b.from));
        let mut now = Stretch::default();
        for change in &mut changes {
            now.streams += change.streams;
            now.remainders += change.remainders;
            now.waiting += change.waiting;
            *change = Stretch { from: change.from, ..now };
        }
        let step = mean(flow.finished().map(|passage| passage.step.into())).unwrap_or(0.0);
        Self { stretches: changes, step }
    }

    pub fn add(&mut self, record: &Record) {
        let Some(sent_us) = record.sent_us else { return };
        if record.status == Status::Failed || record.is_buffered() {
            return;
        }
        let stretches = &mut self.stretches;
        record.for_each_step(|step| {
            let end = seconds_of_micros(sent_us.saturating_add(step.at_us));
            let seconds = seconds_of_micros(step.time_us);
            let later = stretches.partition_point(|stretch| stretch.from < end);
            if let Some(stretch) =
                stretches[..later].last_mut().filter(|it| it.from < end - seconds)
            {
                stretch.steps += 1.0;
                stretch.seconds += seconds;
            }
        });
    }

    /// `slots` are those that the server states.
    pub fn finding(&self, slots: Option<u64>) -> Option<Finding> {
        slots.and_then(|slots| self.by_slots(slots)).or_else(|| self.by_steps())
    }

    /// Where there were requests enough to fill the slots, and a remainder to hold one.
    fn by_slots(&self, slots: u64) -> Option<Finding> {
        let (mut contested, mut full) = (0.0, 0.0);
        for (stretch, next) in self.stretches.iter().tuple_windows() {
            // A step that ends in the stretch shows that no prefill held the engine.
            if stretch.remainders > 0
                && (stretch.streams + stretch.waiting) as u64 >= slots
                && stretch.steps > 0.0
            {
                contested += next.from - stretch.from;
                if stretch.streams as u64 == slots {
                    full += next.from - stretch.from;
                }
            }
        }
        let is_clear = contested >= FEWEST_STEPS * self.step && ratio(full, contested)? >= MOSTLY;
        is_clear.then_some((Some(true), Evidence::Slots { slots }))
    }

    /// Fits the time of a step with no prefill in it to the streams and the remainders.
    fn by_steps(&self) -> Option<Finding> {
        let clean = self.stretches.iter().filter(|it| it.waiting == 0 && it.steps > 0.0);
        let points: Vec<[f64; 3]> = clean
            .map(|it| [it.streams.into(), it.remainders.into(), it.seconds / it.steps])
            .collect();
        if points.len() < FEWEST_STRETCHES {
            return None;
        }
        let (stream, cancelled) = fit(&points)?;
        let least = LEAST_EFFECT * self.step;
        let stream = stream.filter(|stream| stream.low() > least);
        let threshold = stream.map_or(least, |stream| AS_A_STREAM * stream.value);
        let freed = if cancelled.low() > least && cancelled.value > threshold {
            false
        } else if stream.is_some() && cancelled.high() < threshold {
            true
        } else {
            return None;
        };
        let stream_ms = stream.map(|stream| stream.value * 1e3);
        Some((Some(freed), Evidence::Steps { stream_ms, cancelled_ms: cancelled.value * 1e3 }))
    }
}

#[derive(Clone, Copy)]
struct Slope {
    value: f64,
    error: f64,
}

impl Slope {
    fn low(self) -> f64 {
        self.value - CAUTION * self.error
    }

    fn high(self) -> f64 {
        self.value + CAUTION * self.error
    }
}

/// The slopes of each point's last number against its first two, by least squares. The first is None
/// if that number never changes.
fn fit(points: &[[f64; 3]]) -> Option<(Option<Slope>, Slope)> {
    let count = points.len() as f64;
    let means = [0, 1, 2].map(|axis| points.iter().map(|point| point[axis]).sum::<f64>() / count);
    let products = |a: usize, b: usize| -> f64 {
        points.iter().map(|point| (point[a] - means[a]) * (point[b] - means[b])).sum()
    };
    let first_varies = products(0, 0) > 0.0;
    let xx = if first_varies { products(0, 0) } else { 1.0 };
    let (xy, yy, xt, yt) = (products(0, 1), products(1, 1), products(0, 2), products(1, 2));
    let determinant = xx * yy - xy * xy;
    let first = ratio(xt * yy - yt * xy, determinant)?;
    let second = (yt * xx - xt * xy) / determinant;
    let variance = (products(2, 2) - first * xt - second * yt).max(0.0) / (count - 3.0);
    let slope = |value, other: f64| Slope { value, error: (variance * other / determinant).sqrt() };
    Some((first_varies.then(|| slope(first, yy)), slope(second, xx)))
}
