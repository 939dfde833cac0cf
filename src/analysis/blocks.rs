//! The steady part of a cell, cut into blocks. Only this file knows how warm-up, drain, sessions and replies
//! that are not streamed affect what can be measured.

use super::timeline::{Delivery, Ending, RequestTiming, Timeline};
use super::tokens_over_time::TokensOverTime;
use crate::model::goals::Latency;
use crate::model::load::Load;
use crate::model::results::distribution::{mean, ratio};
use crate::model::time;
use crate::stats::estimate::{Mean, blocks};
use crate::stats::policy::{
    MAX_BLOCKS, MIN_BLOCKS, QUEUE_TURNOVERS, SETTLING_TURNOVERS, SLOW_SHARE,
};
use std::ops::Range;

/// The steady part of a cell. Times are seconds from the cell's start.
pub struct Steady<'a> {
    timeline: &'a Timeline,
    load: &'a Load,
    /// The assumed seconds per token for a reply that arrived all at once.
    held_pace: f64,
    tokens_over_time: TokensOverTime,
    /// The shortest time that any request waited before the server began to generate its tokens.
    least_wait: f64,
    /// Whether the load is a closed loop of equal requests, in which every turnover is the same.
    pub is_regular: bool,
    /// The mean duration of a job, with each duration weighted by itself. Requests within one turnover are
    /// correlated.
    pub turnover: f64,
    /// How many consecutive requests are correlated.
    pub overlap: f64,
    /// When a closed loop's initial burst was over.
    pub opened: f64,
    /// When the load had settled.
    settled: f64,
    /// A request that the server began after this time ran partly while the load was draining.
    falling_from: f64,
    /// When the server began each job of the steady window, in order.
    starts: Vec<f64>,
}

/// The logarithm of the throughput in each of a cell's blocks.
pub struct Blocks {
    pub logarithms: Vec<f64>,
    /// The start time of each block, followed by the end time of the last block.
    pub edges: Vec<f64>,
    /// The length of a turnover, in blocks.
    pub turnover: f64,
    /// The throughput over all the blocks, in tokens per second.
    pub throughput: f64,
    /// The error that is independent for each request. The blocks do not show this error.
    pub own_error: Mean,
}

impl<'a> Steady<'a> {
    /// None if no request shows how long a job takes.
    pub fn new(timeline: &'a Timeline, load: &'a Load) -> Option<Self> {
        let is_regular = !load.is_open()
            && timeline.has_alike_requests()
            && timeline.turns_per_job() == 1.0
            && !timeline.has_session_slots
            && !timeline.measured().any(RequestTiming::has_failed);
        let ramp = time::seconds(load.ramp.0);
        let mut steady = Self {
            timeline,
            load,
            held_pace: timeline.best_held_pace().unwrap_or(0.0),
            tokens_over_time: timeline.tokens_over_time.clone(),
            least_wait: 0.0,
            is_regular,
            turnover: 0.0,
            overlap: 0.0,
            opened: load.closed_slots().map_or(0.0, |slots| timeline.opened(slots)).max(ramp),
            settled: 0.0,
            falling_from: f64::INFINITY,
            starts: Vec::new(),
        };
        steady.spread_held_replies();
        steady.find_turnover()?;
        steady.find_window();
        Some(steady)
    }

    /// When the server began to generate a request's tokens. A reply that arrived all at once does not show
    /// this time, so the reply is assumed to have been generated at the best pace of any such reply.
    pub fn began(&self, timing: &RequestTiming) -> f64 {
        match timing.delivery {
            Delivery::Held => {
                timing.sent.max(timing.ended - self.held_pace * f64::from(timing.tokens))
            }
            Delivery::Streamed | Delivery::Nothing => timing.first,
        }
    }

    fn spread_held_replies(&mut self) {
        let held = self.timeline.timings.iter().filter(|timing| timing.delivery == Delivery::Held);
        for timing in held.filter(|timing| timing.was_served()) {
            // If the drain made a reply faster, the reply is assumed to have continued at its earlier pace.
            let began = self.began(timing);
            let tokens = f64::from(timing.tokens);
            self.tokens_over_time.spread(began..began + self.held_pace * tokens, tokens);
        }
    }

    fn find_turnover(&mut self) -> Option<()> {
        let timeline = self.timeline;
        let least_wait =
            timeline.succeeded().map(|it| self.began(it) - it.sent).reduce(f64::min)?;
        self.least_wait = least_wait;
        // A closed loop's turnover includes the queue. An open loop's does not, because its queue grows
        // without limit under overload.
        let time_of = |timing: &RequestTiming| match self.load.is_open() {
            true => least_wait + timing.ended - self.began(timing),
            false => timing.ended - timing.planned,
        };
        // An open loop's warm-up has the same load, so it counts. Far over capacity, no other request may
        // finish.
        let counts = |timing: &&RequestTiming| timing.is_measured() || self.load.is_open();
        let times = || timeline.succeeded().filter(counts).map(time_of);
        let request_time = ratio(times().map(|time| time * time).sum(), times().sum())?;
        self.turnover = request_time * timeline.turns_per_job() + timeline.pausing_per_job();

        let sending = timeline.openers().next_back()?.planned - timeline.openers().next()?.planned;
        let jobs_per_s = ratio(timeline.openers().count() as f64 - 1.0, sending);
        if timeline.has_session_slots
            && let Some(slots) = self.load.closed_slots()
        {
            self.turnover = request_time.max(f64::from(slots) / jobs_per_s?);
        }
        let requests_per_job =
            if timeline.has_session_slots { 1.0 } else { timeline.turns_per_job() };
        self.overlap = match self.load.closed_slots() {
            Some(slots) => f64::from(slots) * requests_per_job - 1.0,
            None => jobs_per_s.unwrap_or(0.0) * self.turnover * requests_per_job,
        };
        Some(())
    }

    fn find_window(&mut self) {
        let timeline = self.timeline;
        let is_single_stream = self.load.closed_slots() == Some(1);
        // Equal requests are steady from the start, unless a queue must fill first.
        self.settled = self.opened;
        let starts_settled = is_single_stream || (self.is_regular && !self.has_queue());
        let settling = if starts_settled { 0.0 } else { SETTLING_TURNOVERS * self.turnover };
        self.settled = self.opened.max(time::seconds(self.load.ramp.0) + settling);

        let jobs =
            timeline.openers().filter(|timing| timing.was_served() && timing.met_steady_slots());
        let mut starts: Vec<f64> = jobs.map(|timing| self.began(timing)).collect();
        starts.sort_unstable_by(f64::total_cmp);
        // A held reply that was cut off shows none of its tokens.
        let cut_off = timeline.measured().filter(|timing| timing.ending == Ending::CutOff);
        let unseen_from =
            cut_off.map(|timing| if timeline.is_streamed() { timing.last } else { timing.sent });
        let unseen_from = unseen_from.fold(f64::INFINITY, f64::min);
        // A cell with a fixed length or with equal requests may be too short for the full settling time. Such
        // a cell settles for the same share of its time as the shortest full cell.
        let share = SETTLING_TURNOVERS / (SETTLING_TURNOVERS + MIN_BLOCKS as f64);
        if (!timeline.ends_itself || self.is_regular)
            && let Some(last) = starts.last()
        {
            self.settled = self.settled.min(share * last).max(self.opened);
        }
        starts.retain(|start| (self.settled..=unseen_from).contains(start));
        self.starts = starts;

        if !timeline.was_kept_up && !is_single_stream {
            let last_send = timeline
                .openers()
                .filter(|it| it.met_steady_slots())
                .map(|it| it.sent)
                .fold(0.0, f64::max);
            let decoding =
                mean(timeline.finished().map(|timing| timing.ended - self.began(timing)));
            self.falling_from =
                last_send.max(self.starts.last().copied().unwrap_or(0.0)) - decoding.unwrap_or(0.0);
        }
    }

    /// Whether any request under the full load waited for a notable part of a job's time, beyond the current
    /// step.
    pub fn has_queue(&self) -> bool {
        self.under_full_load().any(|timing| {
            let wait = self.began(timing) - timing.sent - f64::from(timing.step);
            wait - self.least_wait > SLOW_SHARE * self.turnover
        })
    }

    /// How many consecutive requests are correlated in this latency. In an open loop, a queue or a
    /// large batch may form at any time.
    pub fn overlap_of(&self, latency: Latency) -> f64 {
        let depends_on_a_queue =
            self.load.is_open() || (self.has_queue() && !latency.is_of_decoding());
        if depends_on_a_queue { QUEUE_TURNOVERS * self.overlap } else { self.overlap }
    }

    /// The measured requests that ran under the steady load, in the order sent.
    pub fn under_full_load(&self) -> impl Iterator<Item = &'a RequestTiming> {
        self.timeline.measured().filter(|timing| {
            let is_in_time = !timing.was_served() || self.began(timing) <= self.falling_from;
            timing.planned >= self.settled && is_in_time && timing.met_steady_slots()
        })
    }

    /// The steady window. None if the window is shorter than a turnover.
    pub fn window(&self) -> Option<Range<f64>> {
        let window = *self.starts.first()?..*self.starts.last()?;
        (self.starts.len() > 2 && window.end - window.start >= self.turnover).then_some(window)
    }

    /// The number of blocks. A block lasts a turnover if possible, because shorter blocks mostly show their
    /// position in the turnover. A cell with a stop rule always has `MAX_BLOCKS`, because a few blocks could
    /// agree by chance and stop the cell.
    pub fn block_count(&self) -> usize {
        let turnovers =
            self.window().map_or(0.0, |window| (window.end - window.start) / self.turnover);
        if self.timeline.ends_itself {
            MAX_BLOCKS
        } else {
            (turnovers as usize).clamp(MIN_BLOCKS, MAX_BLOCKS)
        }
    }

    pub fn tokens(&self, during: &Range<f64>) -> f64 {
        self.tokens_over_time.tokens(during)
    }

    /// None if the cell is too short to have blocks.
    pub fn blocks(&self) -> Option<Blocks> {
        let is_single_stream = self.load.closed_slots() == Some(1)
            && self.timeline.turns_per_job() == 1.0
            && !self.timeline.has_session_slots
            && self.timeline.cancel.is_none();
        // With a queue, a request's duration mostly shows its position in the queue.
        let is_queued = self.has_queue() && self.window().is_some();
        if is_single_stream || (self.is_regular && !is_queued) {
            self.blocks_of_requests()
        } else {
            self.blocks_of_time()
        }
    }

    /// Cuts the window by time. The same number of jobs begins in each block, so the blocks have similar
    /// amounts of prefill.
    fn blocks_of_time(&self) -> Option<Blocks> {
        let window = self.window()?;
        let seconds = window.end - window.start;
        let mut edges: Vec<f64> = blocks(&self.starts[1..], self.block_count())
            .map(|starts| starts[starts.len() - 1])
            .collect();
        edges.insert(0, window.start);
        edges.dedup();
        let throughput = Some(self.tokens(&window) / seconds).filter(|&rate| rate > 0.0)?;
        // The throughput is a ratio of sums. Its variance comes from the difference between each block's
        // tokens and the tokens expected for the block's duration.
        let mean_seconds = seconds / (edges.len() - 1) as f64;
        let logarithm = |edges: &[f64]| {
            let surplus = self.tokens(&(edges[0]..edges[1])) / throughput - (edges[1] - edges[0]);
            throughput.ln() + surplus / mean_seconds
        };
        Some(Blocks {
            logarithms: edges.windows(2).map(logarithm).collect(),
            turnover: self.turnover / mean_seconds,
            throughput,
            own_error: Mean::with_margin(0.0, 0.0),
            edges,
        })
    }

    /// Cuts the requests into blocks. By Little's law, a closed loop's throughput is slots × tokens per
    /// request ÷ time per request. Each request lasts one turnover, so a few requests give as much
    /// information as a whole turnover.
    fn blocks_of_requests(&self) -> Option<Blocks> {
        let slots = f64::from(self.load.closed_slots()?);
        let requests: Vec<&RequestTiming> =
            self.under_full_load().filter(|it| it.ending == Ending::Ok).collect();
        if requests.len() < MIN_BLOCKS.min(slots as usize) {
            return None;
        }
        let per_second = |requests: &[&RequestTiming], amount: fn(&RequestTiming) -> f64| {
            let seconds: f64 = requests.iter().map(|timing| timing.freed - timing.planned).sum();
            slots * requests.iter().map(|timing| amount(timing)).sum::<f64>() / seconds
        };
        let throughput = Some(per_second(&requests, |timing| timing.tokens.into()))
            .filter(|it| it.is_normal())?;
        // With speculative decoding, requests share the step rate, but each request has its own acceptance
        // rate.
        let steps_per_s = per_second(&requests, RequestTiming::steps);
        let logarithm =
            |block| (throughput * per_second(block, RequestTiming::steps) / steps_per_s).ln();
        let drafts: Vec<f64> =
            requests.iter().map(|it| (f64::from(it.tokens) / it.steps()).ln()).collect();
        let mut edges: Vec<f64> =
            blocks(&requests, self.block_count()).map(|block| block[0].planned).collect();
        edges.push(requests.iter().map(|timing| timing.ended).fold(0.0, f64::max));
        let count = edges.len() - 1;
        Some(Blocks {
            logarithms: blocks(&requests, self.block_count()).map(logarithm).collect(),
            turnover: self.overlap * count as f64 / requests.len() as f64,
            throughput,
            own_error: Mean::of(&drafts)?.at(0.0),
            edges,
        })
    }
}
