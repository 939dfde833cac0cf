//! When each request of a cell waited and when it was served. Verdicts are computed from this timeline.

use super::tokens_over_time::TokensOverTime;
use crate::model::failure::{Failure, FailureKind};
use crate::model::goals::Objective;
use crate::model::length::Length;
use crate::model::record::{Phase, Record, SlotState, Status, Unseen};
use crate::model::results::distribution::{median, ratio};
use crate::model::time::seconds_of_micros;
use crate::model::work::Work;
use crate::stats::estimate::Mean;
use crate::stats::policy::{PAUSE_FACTOR, SHORTEST_HANG, TOLERANCE};
use itertools::Itertools;

use std::collections::HashMap;

/// A reply's median gap uses only its first gaps, up to this number. Sorting all gaps of every reply would be
/// slow.
const GAPS_FOR_A_MEDIAN: usize = 15;

/// The assumed number of later steps in a reply of one token, so that such a reply also has a pace.
const MIN_LATER_STEPS: f32 = 0.5;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Ok,
    CutOff,
    Unsent,
    Cancelled,
    /// The server rejected the request, as a working server does under overload.
    Rejected,
    /// The connection could not be made, or broke.
    Disconnected,
    Failed,
}

/// How a request's output arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Nothing,
    Streamed,
    /// The reply was not streamed, or was buffered in transit. Its times do not show when the server began
    /// it.
    Held,
}

impl Ending {
    fn of(record: &Record) -> Self {
        match record.status {
            Status::Ok => Self::Ok,
            Status::CutOff => Self::CutOff,
            Status::Unsent => Self::Unsent,
            Status::Cancelled => Self::Cancelled,
            Status::Failed => record.error.as_ref().map_or(Self::Failed, Self::of_failure),
        }
    }

    fn of_failure(failure: &Failure) -> Self {
        use FailureKind::{Connect, Http, Network, Tls, Truncated};
        match (failure.kind, failure.http_status) {
            // An overloaded server replies with 503 or 529.
            (Http, Some(400..500 | 503 | 529)) => Self::Rejected,
            (Connect | Tls | Network | Truncated, _) => Self::Disconnected,
            _ => Self::Failed,
        }
    }
}

impl Delivery {
    fn of(record: &Record) -> Self {
        let has_events = !record.events_us.is_empty();
        if !has_events && record.status != Status::Ok {
            Self::Nothing
        } else if !has_events || record.is_buffered() {
            Self::Held
        } else {
            Self::Streamed
        }
    }
}

/// The timing of one request. Times are in seconds from the cell's start. The time of an event that never
/// happened is set to `ended`.
#[derive(Clone, Copy)]
pub struct RequestTiming {
    pub planned: f64,
    pub sent: f64,
    pub first: f64,
    pub last: f64,
    pub ended: f64,
    /// When the request's slot became free again.
    pub freed: f64,
    pub tokens: f32,
    pub input: f32,
    /// The part of `input` that the server reports as cached.
    pub cached: f32,
    /// The TPOT is 0 for a reply of one event, and None if the events do not show the TPOT.
    pub tpot_ms: Option<f32>,
    /// The mean time between the reply's events, in seconds.
    pub gap: f32,
    /// The mean time of an engine step, in seconds. It equals `gap` unless the server reports its number of
    /// steps.
    pub step: f32,
    /// The median time between the reply's first events, in seconds. The median excludes most stalls.
    pub usual_gap: f32,
    /// The request's output token limit.
    pub limit: f32,
    pub ending: Ending,
    /// Whether the server completed the reply, but the reply is unusable.
    pub is_invalid: bool,
    pub delivery: Delivery,
    pub phase: Phase,

    /// Whether the request is the first request of its job.
    pub opens: bool,
    pub slot_state: Option<SlotState>,
    /// The index of the request's class in `Timeline::classes`.
    pub class: Option<u8>,
}

impl RequestTiming {
    fn of(record: &Record, tokens: f64) -> Self {
        let sent_us = record.sent_us.unwrap_or(record.ended_us);
        let time = |event: Option<&u64>| {
            seconds_of_micros(event.map_or(record.ended_us, |&after| sent_us.saturating_add(after)))
        };
        let first = time(record.events_us.first());
        let last = time(record.events_us.last());
        let gaps = record.events_us.len().saturating_sub(1) as f64;
        let ending = Ending::of(record);
        let delivery = Delivery::of(record);
        let shows_tpot = delivery != Delivery::Held && record.unseen != Some(Unseen::Tokens);
        Self {
            planned: seconds_of_micros(record.planned_us),
            sent: seconds_of_micros(sent_us),
            first,
            last,
            ended: seconds_of_micros(record.ended_us),
            freed: seconds_of_micros(record.ended_us.saturating_add(record.reads.end_wait_us)),
            tokens: tokens as f32,
            input: record.input_tokens.unwrap_or(0) as f32,
            cached: record.cached_tokens.unwrap_or(0) as f32,
            tpot_ms: shows_tpot.then(|| record.tpot_ms().unwrap_or(0.0) as f32),
            gap: ratio(last - first, gaps).unwrap_or(0.0) as f32,
            step: ratio(last - first, record.server.steps.map_or(gaps, f64::from)).unwrap_or(0.0)
                as f32,
            usual_gap: median(record.gaps_us().take(GAPS_FOR_A_MEDIAN).map(seconds_of_micros))
                .unwrap_or(0.0) as f32,
            limit: record.requested.output_tokens.map_or(f32::INFINITY, |limit| limit as f32),
            ending,
            is_invalid: record.invalid.is_some(),
            delivery,
            phase: record.phase,

            opens: record.opens_a_job(),
            slot_state: record.requested.slot_state,
            class: None,
        }
    }

    pub fn is_measured(&self) -> bool {
        self.phase == Phase::Measure
    }

    /// The number of engine steps for the request, or its number of tokens if the steps are not visible.
    pub fn steps(&self) -> f64 {
        let decoding = self.last - self.first;
        match ratio(decoding, self.step.into()) {
            Some(steps) if self.delivery == Delivery::Streamed => steps + 1.0,
            _ => self.tokens.into(),
        }
    }

    /// Whether the session slots were in their steady state when the request was sent. True for a load
    /// without session slots.
    pub fn met_steady_slots(&self) -> bool {
        self.slot_state.is_none_or(|slot_state| slot_state == SlotState::Steady)
    }

    pub fn is_warmup(&self) -> bool {
        self.phase == Phase::Warmup
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ending, Ending::Rejected | Ending::Disconnected | Ending::Failed)
    }

    /// Whether the user got no usable reply. Such a request misses every limit.
    pub fn is_useless(&self) -> bool {
        self.has_failed() || self.is_invalid
    }

    /// Whether the server may have worked on the request.
    pub fn was_taken(&self) -> bool {
        !matches!(self.ending, Ending::Unsent | Ending::Rejected)
    }

    /// The prompt tokens that were not cached, and so had to be prefilled.
    pub fn fresh_input(&self) -> f64 {
        (self.input - self.cached).max(0.0).into()
    }

    /// Whether the request's tokens count toward throughput.
    pub fn was_served(&self) -> bool {
        self.delivery != Delivery::Nothing && !self.has_failed()
    }

    /// Whether the request reached its intended length: it finished, or was cancelled as planned.
    pub fn has_its_length(&self) -> bool {
        matches!(self.ending, Ending::Ok | Ending::Cancelled)
    }

    /// The seconds from the request's last token to its end. If no token arrived, the time starts at the
    /// send.
    fn final_silence(&self) -> f64 {
        let since = if self.delivery == Delivery::Nothing { self.sent } else { self.last };
        self.ended - since
    }
}

/// The class of the requests whose category has no limits of its own.
pub const OTHERS: &str = "";

/// Every request of a cell, warm-up included.
#[derive(Clone, Default)]
pub struct Timeline {
    /// The requests. They are in planned order after `sort` has been called.
    pub timings: Vec<RequestTiming>,
    /// The tokens of the streamed replies.
    pub tokens_over_time: TokensOverTime,
    /// The mean requested reply length. None unless lengths are drawn from a range or a mix, and are forced.
    requested_length: Option<f64>,
    /// The tokens of the successful streamed replies, excluding each reply's first event. `later_events`
    /// counts the matching events.
    later_tokens: f64,
    later_events: f64,
    /// The names of a mix's classes. Without a mix, these are the categories that have their own limits,
    /// followed by `OTHERS`.
    pub classes: Vec<String>,
    /// The share of the requests that the client must cancel.
    pub cancel: Option<f64>,
    /// Whether the requests belong to sessions that run in session slots and pause between requests.
    pub has_session_slots: bool,
    /// Whether a stop rule ends the cell at a target margin of error. Such a cell may be short.
    pub ends_itself: bool,
    /// Whether cool-down requests kept the load constant until the last measured request had ended.
    pub was_kept_up: bool,
    /// The longest wait for a token in a request that succeeded.
    longest_silence: f64,
    /// The sum of the planned turns of all conversations. A record without a planned number counts as one
    /// turn.
    planned_turns: f64,
    conversations: f64,
    /// The end time of the last reply of each unfinished conversation, by session id.
    last_replies: HashMap<String, f64>,
    /// The total seconds of all pauses between turns. `pauses` is their number.
    paused: f64,
    pauses: f64,
}

impl Timeline {
    pub fn new(work: &Work, slo: &[Objective], ends_itself: bool) -> Self {
        let mut classes: Vec<String> =
            work.classes().iter().map(|class| class.name.clone()).collect();
        if classes.is_empty() && slo.iter().any(|objective| objective.category.is_some()) {
            classes.extend(slo.iter().filter_map(|objective| objective.category.clone()).unique());
            classes.push(OTHERS.to_owned());
        }
        let is_forced = work.ignore_eos && work.trace().is_none() && work.cancel.is_none();
        let drawn = work.output_tokens.as_ref().filter(|length| is_forced && !length.is_fixed());
        Self {
            requested_length: drawn.map(Length::mean),
            classes,
            cancel: work.cancel,
            ends_itself,
            ..Self::default()
        }
    }

    /// The tokens of a request that count toward throughput. If the request ended before the server reported
    /// a count, it is assumed to have as many tokens per event as the finished requests.
    pub fn tokens_of(&self, record: &Record) -> f64 {
        let counted = f64::from(record.counted_tokens());
        match record.status {
            Status::CutOff | Status::Cancelled
                if record.event_tokens.is_none() && counted > 0.0 =>
            {
                1.0 + (counted - 1.0) * self.tokens_per_event()
            }
            Status::Ok | Status::CutOff | Status::Cancelled => counted,
            Status::Failed | Status::Unsent => 0.0,
        }
    }

    pub fn tokens_per_event(&self) -> f64 {
        ratio(self.later_tokens, self.later_events).unwrap_or(1.0)
    }

    /// Adds a request's tokens to `tokens_over_time`. Each event's tokens are spread over the time since the
    /// previous event.
    fn add_tokens_over_time(&mut self, record: &Record, timing: &RequestTiming) {
        if timing.delivery != Delivery::Streamed {
            self.tokens_over_time
                .note_arrivals(timing.was_served().then_some(timing.ended).into_iter());
            return;
        }
        let times = record
            .events_us
            .iter()
            .map(|&after| seconds_of_micros(record.sent_us.unwrap_or(0).saturating_add(after)));
        self.tokens_over_time.note_arrivals(times.clone());
        if record.has_silent_tail()
            && let Some(last_text) = times.clone().nth_back(1)
        {
            self.tokens_over_time.note_silent_work(last_text..timing.last);
        }
        if timing.was_served() {
            let mut before = timing.first;
            for (time, tokens) in times.zip(record.tokens_by_event(timing.tokens.into())) {
                self.tokens_over_time.spread(before..time, tokens);
                before = time;
            }
        }
    }

    /// Makes the requests that were planned before this time part of the warm-up.
    pub fn extend_warm_up(&mut self, until: f64) {
        for timing in &mut self.timings {
            if timing.is_measured() && timing.planned < until {
                timing.phase = Phase::Warmup;
            }
        }
    }

    /// The requests that began a job after the warm-up, measured or not.
    pub fn later_openers(&self) -> impl Iterator<Item = &RequestTiming> {
        self.timings.iter().filter(|timing| timing.opens && !timing.is_warmup())
    }

    pub fn add(&mut self, record: &Record) {
        let is_its_class = |name: &String| {
            Some(name) == record.category.as_ref()
                || (name == OTHERS && record.status != Status::Unsent)
        };
        let class = self.classes.iter().position(is_its_class);
        let timing = RequestTiming {
            class: class.map(|index| index as u8),
            ..RequestTiming::of(record, self.tokens_of(record))
        };
        self.add_tokens_over_time(record, &timing);
        self.has_session_slots |= timing.slot_state.is_some();
        if timing.ending == Ending::Ok {
            let longest_gap = seconds_of_micros(record.gaps_us().max().unwrap_or(0));
            let longest = longest_gap.max(timing.first - timing.sent);
            self.longest_silence = self.longest_silence.max(longest);
            if timing.delivery == Delivery::Streamed {
                self.later_tokens += f64::from(record.later_tokens());
                self.later_events += (record.events_us.len() - 1) as f64;
            }
        }
        if timing.opens && timing.ending != Ending::Unsent {
            self.planned_turns += f64::from(record.requested.turns.unwrap_or(1));
            self.conversations += 1.0;
        }
        if let Some(session) =
            record.session.as_ref().filter(|_| !self.has_session_slots && !timing.is_warmup())
        {
            if let Some(ended) = self.last_replies.remove(session) {
                self.paused += (timing.planned - ended).max(0.0);
                self.pauses += 1.0;
            }
            if !record.ends_its_job() {
                self.last_replies.insert(session.clone(), timing.ended);
            }
        }

        self.was_kept_up |= timing.phase == Phase::Cooldown;
        self.timings.push(timing);
    }

    pub fn sort(&mut self) {
        // This sort needs no second copy of the timings. Non-negative floats have the same order as their
        // bits.
        self.timings.sort_by_cached_key(|timing| timing.planned.to_bits());
    }

    pub fn measured(&self) -> impl DoubleEndedIterator<Item = &RequestTiming> {
        self.timings.iter().filter(|timing| timing.is_measured())
    }

    /// The measured requests that began a job: a conversation, or else the request itself.
    pub fn openers(&self) -> impl DoubleEndedIterator<Item = &RequestTiming> {
        self.measured().filter(|timing| timing.opens)
    }

    /// The seconds from the planned time of the first measured request to the end of the last measured
    /// request.
    pub fn measured_seconds(&self) -> f64 {
        let Some(first) = self.measured().next() else { return 0.0 };
        self.measured().map(|timing| timing.ended - first.planned).fold(0.0, f64::max)
    }

    /// Whether the measured requests have equal output lengths, and prompt lengths within the tolerance.
    pub fn has_alike_requests(&self) -> bool {
        self.cancel.is_none()
            && self.has_alike_prompts()
            && self.finished().map(|timing| timing.tokens).all_equal()
    }

    pub fn is_streamed(&self) -> bool {
        self.timings.iter().any(|timing| timing.delivery == Delivery::Streamed)
    }

    pub fn has_alike_prompts(&self) -> bool {
        let lengths = self.finished().map(|timing| timing.input).minmax().into_option();
        lengths.is_none_or(|(least, most)| most <= (1.0 + TOLERANCE as f32) * least)
    }

    /// The measured requests that succeeded.
    pub fn finished(&self) -> impl Iterator<Item = &RequestTiming> {
        self.measured().filter(|timing| timing.ending == Ending::Ok)
    }

    pub fn succeeded(&self) -> impl DoubleEndedIterator<Item = &RequestTiming> {
        self.timings.iter().filter(|timing| timing.ending == Ending::Ok)
    }

    /// The share of the measured requests that were not cancelled.
    pub fn uncancelled_share(&self) -> f64 {
        let cancelled = self.measured().filter(|timing| timing.ending == Ending::Cancelled).count();
        1.0 - ratio(cancelled as f64, self.measured().count() as f64).unwrap_or(0.0)
    }

    pub fn turns_per_job(&self) -> f64 {
        ratio(self.planned_turns, self.conversations).unwrap_or(1.0)
    }

    /// The mean total seconds that a job pauses between its turns.
    pub fn pausing_per_job(&self) -> f64 {
        (self.turns_per_job() - 1.0) * ratio(self.paused, self.pauses).unwrap_or(0.0)
    }

    /// The seconds of silence after which a request counts as hung.
    pub fn hang(&self) -> f64 {
        (PAUSE_FACTOR * self.longest_silence).max(SHORTEST_HANG)
    }

    pub fn has_hung(&self, timing: &RequestTiming) -> bool {
        timing.final_silence() > self.hang()
    }

    /// The share of the requests after the warm-up that had hung when they were cut off.
    pub fn hung_share(&self) -> f64 {
        let after_warmup = || self.timings.iter().filter(|timing| !timing.is_warmup());
        let cut_off = after_warmup().filter(|timing| timing.ending == Ending::CutOff);
        let hung = cut_off.filter(|timing| self.has_hung(timing)).count();
        ratio(hung as f64, after_warmup().count() as f64).unwrap_or(0.0)
    }

    /// The lowest time per token of any held reply, which approximates the time without a queue. Replies that
    /// ended after the last send ran on an emptier server, so they count only if there are no other replies.
    pub fn best_held_pace(&self) -> Option<f64> {
        let pace =
            |timing: &RequestTiming, steps: f32| (timing.ended - timing.sent) / f64::from(steps);
        // A reply's first step may have run on an empty server, which would make a short reply look too fast.
        let at_worst =
            |timing: &RequestTiming| pace(timing, (timing.tokens - 1.0).max(MIN_LATER_STEPS));
        let best_of_those_ended_by = |time: f64| {
            let ended = self.succeeded().filter(|timing| timing.ended <= time);
            let held =
                ended.filter(|timing| timing.delivery == Delivery::Held && timing.tokens > 0.0);
            let best = held.min_by(|&a, &b| at_worst(a).total_cmp(&at_worst(b)))?;
            Some(pace(best, best.tokens))
        };
        let last_send = self.timings.iter().map(|timing| timing.sent).fold(0.0, f64::max);
        best_of_those_ended_by(last_send).or_else(|| best_of_those_ended_by(f64::INFINITY))
    }

    /// When a closed loop's initial burst was over. By this time, the first request of each slot had received
    /// a token, and so had every turn of the warm-up's shortened conversations.
    pub fn opened(&self, slots: u32) -> f64 {
        let first_sent = self.timings.iter().filter(|timing| timing.opens).take(slots as usize);
        // With a stop rule, the warm-up continues after its shortened requests, and already outlasts the
        // burst.
        let warm_up = self.timings.iter().filter(|timing| timing.is_warmup() && !self.ends_itself);
        let served = first_sent.chain(warm_up).filter(|timing| timing.was_served());
        served.map(|timing| timing.first).fold(0.0, f64::max)
    }

    /// The mean length of the measured replies that succeeded, in tokens.
    pub fn reply_length(&self) -> Option<Mean> {
        Mean::of(&Vec::from_iter(self.finished().map(|timing| f64::from(timing.tokens))))
    }

    /// How far the workload's mean reply length may be from the measured mean, as a share.
    pub fn reply_length_margin(&self) -> Option<f64> {
        let sample = self.reply_length()?;
        match self.requested_length() {
            Some(requested) => Some((requested / sample.value).max(sample.value / requested) - 1.0),
            None => ratio(sample.margin()?, sample.value),
        }
    }

    /// False if the replies are clearly shorter than the workload's mean, for example because no rare long
    /// reply was drawn.
    pub fn has_requested_lengths(&self) -> bool {
        let upper_bound =
            self.reply_length().map(|sample| sample.value + sample.margin().unwrap_or(0.0));
        self.requested_length()
            .zip(upper_bound)
            .is_none_or(|(requested, upper_bound)| upper_bound >= requested * (1.0 - TOLERANCE))
    }

    /// The mean requested reply length. None unless every finished reply has its requested length.
    fn requested_length(&self) -> Option<f64> {
        self.requested_length
            .filter(|_| self.finished().all(|timing| timing.tokens == timing.limit))
    }

    /// The mean seconds that the server takes for a request, excluding any wait in a queue.
    pub fn service_time(&self) -> Option<f64> {
        let least_wait =
            self.succeeded().map(|timing| timing.first - timing.sent).reduce(f64::min)?;
        let decoding: f64 = self.succeeded().map(|timing| timing.last - timing.first).sum();
        Some(least_wait + decoding / self.succeeded().count() as f64)
    }
}
