//! The steady window: the part of a cell in which the load is as asked and has settled.

use super::flow::{Ending, Flow, Passage};
use super::interval::Mean;
use super::served::Served;
use crate::model::load::Load;
use crate::model::record::Record;
use crate::model::results::distribution::ratio;
use crate::model::results::figures::Steady;
use crate::model::time::{self, seconds_of_micros};
use std::ops::{Range, RangeInclusive};

/// An open loop's window must hold this many request times, and this many arrivals.
const FEWEST_TURNOVERS: f64 = 2.0;
const FEWEST_ARRIVALS: usize = 3;
/// Its batch takes about this many request times to grow to its size. A short cell allows for less.
const FILLING_TURNOVERS: f64 = 5.0;
/// A short cell is this many times as long as the time that it allows for filling.
pub const CELL_OVER_FILLING: f64 = 3.0;

/// A window is cut into blocks, which show how much its rate varies.
const MOST_BLOCKS: usize = 6;
pub const FEWEST_BLOCKS: usize = 3;
/// The standard error that a window too short for blocks has at least.
const LEAST_ERROR: f64 = 0.01;

/// Counts the tokens that arrive between each edge and the next.
pub struct Window {
    /// In microseconds. There are at least two.
    edges: Vec<u64>,
    tokens: Vec<f64>,
    /// In a closed loop, the seconds that the server is taken to spend on each token of a held reply.
    held_pace: Option<f64>,
}

impl Window {
    fn with_edges(edges: Vec<u64>, flow: &Flow, load: &Load) -> Self {
        let held_pace = if load.is_open() { None } else { flow.best_held_pace() };
        Self { tokens: vec![0.0; edges.len() - 1], edges, held_pace }
    }

    pub fn over(span: &RangeInclusive<u64>, flow: &Flow, load: &Load) -> Self {
        Self::with_edges(vec![*span.start(), *span.end()], flow, load)
    }

    /// None if the cell is too short to have one. Its edges are sends, so that it holds whole
    /// requests however few they are. Later turns go on after the last conversation has begun,
    /// under a falling load, so only first turns count.
    pub fn steady(flow: &Flow, load: &Load) -> Option<Self> {
        let mut sends: Vec<f64> = flow.later_openers().map(|passage| passage.sent).collect();
        sends.sort_unstable_by(f64::total_cmp);
        let edges = match load.closed_slots() {
            Some(_) if flow.has_lanes => edges_of_lanes(flow)?,
            Some(slots) => closed_edges(flow, load, slots, before_unseen_work(flow, &sends))?,
            // An overloaded server may have finished too few requests for a window of their own.
            None => open_edges(flow, load, flow.openers())
                .or_else(|| open_edges(flow, load, flow.later_openers()))?,
        };
        let edges: Vec<u64> = edges.iter().map(|at| (at * 1e6).round() as u64).collect();
        edges.is_sorted_by(|a, b| a < b).then(|| Self::with_edges(edges, flow, load))
    }

    /// Counts each token by when it arrived. `tokens` is what the request adds to throughput.
    pub fn add(&mut self, record: &Record, tokens: f64) {
        let Some(sent) = record.sent_us else { return };
        if tokens == 0.0 {
            return;
        }
        let is_held = record.events_us.is_empty() || record.is_buffered();
        if is_held && let Some(pace) = self.held_pace {
            // The reply is spread over the time that it took to make, after any wait in a queue.
            // One that the drain sped up is taken to have gone on at its earlier pace.
            let making_us = (tokens * pace * 1e6) as u64;
            let began = sent.max(record.ended_us.saturating_sub(making_us));
            self.spread(began, began.saturating_add(making_us), tokens);
        } else if record.events_us.is_empty() {
            self.count(record.ended_us, tokens);
        } else {
            for (&after, tokens) in record.events_us.iter().zip(record.tokens_by_event(tokens)) {
                self.count(sent.saturating_add(after), tokens);
            }
        }
    }

    /// Counts tokens that were made evenly between two times.
    fn spread(&mut self, began: u64, ended: u64, tokens: f64) {
        let making = ended.saturating_sub(began).max(1) as f64;
        for (edges, sum) in self.edges.windows(2).zip(&mut self.tokens) {
            let inside = ended.min(edges[1]).saturating_sub(began.max(edges[0]));
            *sum += tokens * inside as f64 / making;
        }
    }

    fn count(&mut self, at: u64, tokens: f64) {
        let edges_before = self.edges.partition_point(|&edge| edge < at);
        let Some(block) = edges_before.checked_sub(1) else { return };
        if let Some(sum) = self.tokens.get_mut(block) {
            *sum += tokens;
        }
    }

    /// In seconds from the cell's start.
    pub fn during(&self) -> Range<f64> {
        seconds_of_micros(self.edges[0])..seconds_of_micros(self.edges[self.edges.len() - 1])
    }

    pub fn output_tokens(&self) -> f64 {
        self.tokens.iter().sum()
    }

    /// Requests are counted by their tokens, so that neither waiting nor a shortened warm-up
    /// request passes for progress.
    pub fn rates(&self, served: &Served) -> Option<Steady> {
        let during = self.during();
        let duration_s = during.end - during.start;
        let output_tokens_per_s = ratio(self.output_tokens(), duration_s)?;
        if output_tokens_per_s == 0.0 {
            return None;
        }
        let block_rate =
            |(edges, tokens): (&[u64], &f64)| tokens * 1e6 / (edges[1] - edges[0]) as f64;
        let blocks: Vec<f64> = self.edges.windows(2).zip(&self.tokens).map(block_rate).collect();
        let by_blocks = Mean::of(&blocks, FEWEST_BLOCKS)?.effective_error();
        // Failing that: the window may hold more than its share of prefill, or of short replies.
        let pace = served.pace(&during);
        let imbalance = (pace.prompts / pace.replies - 1.0).abs();
        let by_makeup = (imbalance + served.reply_length.error) / 2.0 + LEAST_ERROR;
        let requests_per_s =
            served.uncancelled_share * output_tokens_per_s / served.reply_length.mean;
        Some(Steady {
            start_s: during.start,
            duration_s,
            requests_per_s,
            input_tokens_per_s: requests_per_s
                * served.prompt_length.map_or(0.0, |input| input.mean),
            output_tokens_per_s,
            error: by_blocks.map_or(by_makeup, |error| error / output_tokens_per_s),
            blocks,
        })
    }
}

/// A held reply that was cut off shows none of its tokens, so the window ends before any was sent.
fn before_unseen_work<'a>(flow: &Flow, sends: &'a [f64]) -> &'a [f64] {
    if flow.is_streamed() {
        return sends;
    }
    let cut_off = flow.passages.iter().filter(|passage| passage.ending == Ending::CutOff);
    let earliest = cut_off.map(|passage| passage.sent).fold(f64::INFINITY, f64::min);
    &sends[..sends.partition_point(|&at| at <= earliest)]
}

/// Requests of one length repeat their pattern with every turnover of the slots, be it a wave or
/// not. So the window is a whole number of turnovers, back from the last send.
fn closed_edges(flow: &Flow, load: &Load, slots: u32, sends: &[f64]) -> Option<Vec<f64>> {
    let has_warm_up = flow.passages.iter().any(Passage::is_warmup);
    let warm_up_is_plain = flow.turns_per_job() == 1.0 && flow.is_streamed();
    let opened = flow.opened(slots).max(time::seconds(load.ramp.0));
    let last = sends.len().checked_sub(1)?;
    let slots = slots as usize;
    let settled = sends.partition_point(|&at| at < opened);
    let turnovers = match last.saturating_sub(settled) / slots {
        // A single turnover may take in the opening, if the warm-up's tokens are seen one by one.
        0 if last >= slots && (!has_warm_up || warm_up_is_plain) => 1,
        0 => return None,
        turnovers => turnovers,
    };
    let blocks = turnovers.min(MOST_BLOCKS);
    let edge = |block: usize| {
        let turnovers_after = turnovers - block * turnovers / blocks;
        sends[last - turnovers_after * slots]
    };
    Some((0..=blocks).map(edge).collect())
}

/// Sessions move in no waves, so any of their sends will do, while all the lanes are at work.
fn edges_of_lanes(flow: &Flow) -> Option<Vec<f64>> {
    let steady = flow.later_openers().filter(|passage| passage.met_steady_lanes());
    let mut sends: Vec<f64> = steady.map(|passage| passage.sent).collect();
    sends.sort_unstable_by(f64::total_cmp);
    let sends = before_unseen_work(flow, &sends);
    evenly(sends, flow.service_time()?)
}

fn open_edges<'a>(
    flow: &Flow,
    load: &Load,
    openers: impl Iterator<Item = &'a Passage>,
) -> Option<Vec<f64>> {
    let arrivals: Vec<f64> = openers.map(|passage| passage.planned).collect();
    let last = *arrivals.last()?;
    let service_time = flow.service_time()?;
    let job_time = service_time * flow.turns_per_job() + flow.pausing_per_job();
    let filling = if flow.is_refereed && load.warmup.is_none() {
        // Its warm-up has waited for that.
        job_time
    } else {
        (FILLING_TURNOVERS * job_time).min(last / CELL_OVER_FILLING).max(job_time)
    };
    let filled = time::seconds(load.ramp.0) + filling;
    evenly(&arrivals[arrivals.partition_point(|&at| at < filled)..], service_time)
}

/// Edges among these times, with as many of them in each block. None if they are too few or too close.
fn evenly(inside: &[f64], service_time: f64) -> Option<Vec<f64>> {
    let last = *inside.last()?;
    if inside.len() < FEWEST_ARRIVALS || last - inside[0] < FEWEST_TURNOVERS * service_time {
        return None;
    }
    let turnovers = ((last - inside[0]) / service_time) as usize;
    let blocks = turnovers.min(MOST_BLOCKS).min(inside.len() - 1);
    Some((0..=blocks).map(|block| inside[block * (inside.len() - 1) / blocks]).collect())
}
