//! When each request of a cell waited and when it was served. Verdicts are worked out from this.

use super::mix::Mixes;
use crate::model::failure::{Failure, FailureKind};
use crate::model::load::Load;
use crate::model::record::{Lanes, Phase, Record, Status, Unseen};
use crate::model::results::distribution::ratio;
use crate::model::time::seconds_of_micros;
use crate::model::work::Work;
use itertools::Itertools;
use std::borrow::Cow;
use std::collections::HashMap;

/// A request has hung if it has been silent this many times as long as any that was answered...
const HUNG_FACTOR: f64 = 3.0;
/// ...and for this many seconds, since a short pause can happen to any server.
const SHORTEST_HANG: f64 = 1.0;

/// A mean is this many standard errors off only once in twenty times.
const STANDARD_ERRORS: f64 = 2.0;

/// Prompts that were made to one length are within this factor of each other.
const ALIKE_PROMPTS: f32 = 1.02;

/// What a reply of one token is taken to have had, so that it has a pace too.
const FEWEST_LATER_STEPS: f32 = 0.5;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Ok,
    CutOff,
    Unsent,
    Cancelled,
    /// The server turned it away, as a working one does when it has too much.
    Rejected,
    /// The connection could not be made, or broke.
    Lost,
    Failed,
}

/// How a request's output came.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Nothing,
    Streamed,
    /// Not streamed, or buffered on the way, so its times do not show when the server began it.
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
            // 503 and 529 are what an overloaded server says.
            (Http, Some(400..500 | 503 | 529)) => Self::Rejected,
            (Connect | Tls | Network | Truncated, _) => Self::Lost,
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

/// One request. Times are in seconds from the cell's start, and any that never came is `ended`.
#[derive(Clone, Copy)]
pub struct Passage {
    pub planned: f64,
    pub sent: f64,
    pub first: f64,
    pub last: f64,
    pub ended: f64,
    pub tokens: f32,
    pub input: f32,
    /// The part of that which the server says it had cached.
    pub cached: f32,
    /// 0 for a reply of one event, and None where the events do not show it.
    pub tpot_ms: Option<f32>,
    /// The mean time between its events, in seconds.
    pub gap: f32,
    /// The same for the engine's steps, where the server counts them.
    pub step: f32,
    /// The most tokens that it was allowed.
    pub limit: f32,
    pub ending: Ending,
    pub delivery: Delivery,
    pub phase: Phase,
    pub is_cooldown: bool,
    /// It is not a later turn of a conversation.
    pub opens: bool,
    pub lanes: Option<Lanes>,
    /// Its place among the classes of a mix.
    pub class: Option<u8>,
    /// It was cut off before the server's count came, so `tokens` is its events.
    is_uncounted: bool,
}

impl Passage {
    fn of(record: &Record) -> Self {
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
            tokens: record.counted_tokens() as f32,
            input: record.input_tokens.unwrap_or(0) as f32,
            cached: record.cached_tokens.unwrap_or(0) as f32,
            tpot_ms: shows_tpot.then(|| record.tpot_ms().unwrap_or(0.0) as f32),
            gap: ratio(last - first, gaps).unwrap_or(0.0) as f32,
            step: ratio(last - first, record.server.steps.map_or(gaps, f64::from)).unwrap_or(0.0)
                as f32,
            limit: record.asked.output_tokens.map_or(f32::INFINITY, |limit| limit as f32),
            ending,
            delivery,
            phase: record.phase,
            is_cooldown: record.cooldown,
            opens: record.opens_a_job(),
            lanes: record.asked.lanes,
            class: None,
            is_uncounted: matches!(ending, Ending::CutOff | Ending::Cancelled)
                && record.event_tokens.is_none(),
        }
    }

    pub fn is_measured(&self) -> bool {
        self.phase == Phase::Measure
    }

    /// The engine's steps for it, or its tokens if those are not seen.
    pub fn steps(&self) -> f64 {
        let decoding = self.last - self.first;
        match ratio(decoding, self.step.into()) {
            Some(steps) if self.delivery == Delivery::Streamed => steps + 1.0,
            _ => self.tokens.into(),
        }
    }

    /// Whether its sessions were as they are in the long run, or it is of none.
    pub fn met_steady_lanes(&self) -> bool {
        self.lanes.is_none_or(|lanes| lanes == Lanes::Steady)
    }

    pub fn is_warmup(&self) -> bool {
        !self.is_measured() && !self.is_cooldown
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.ending, Ending::Rejected | Ending::Lost | Ending::Failed)
    }

    /// Whether the server may have worked on it.
    pub fn was_taken(&self) -> bool {
        !matches!(self.ending, Ending::Unsent | Ending::Rejected)
    }

    /// The tokens of its prompt that had to be prefilled.
    pub fn fresh_input(&self) -> f64 {
        (self.input - self.cached).max(0.0).into()
    }

    /// Whether its tokens count toward throughput.
    pub fn was_served(&self) -> bool {
        self.delivery != Delivery::Nothing && !self.has_failed()
    }

    /// Whether the server did all that it was left to do for it, which for some hang-ups is nothing.
    pub fn was_dealt_with(&self) -> bool {
        self.was_served() || self.ending == Ending::Cancelled
    }

    /// For how long nothing had come when it ended.
    fn final_silence(&self) -> f64 {
        let since = if self.delivery == Delivery::Nothing { self.sent } else { self.last };
        self.ended - since
    }
}

/// The mean of a length, and the standard error of that as a share.
#[derive(Clone, Copy)]
pub struct Typical {
    pub mean: f64,
    pub error: f64,
}

/// A reply's length, which is only a lower bound if it was cut off.
struct ReplyLength {
    tokens: f32,
    was_cut_off: bool,
}

/// Every request of a cell, warm-up included.
#[derive(Clone, Default)]
pub struct Flow {
    /// In the order planned, once `sort` has been called.
    pub passages: Vec<Passage>,
    pub asked: Mixes,
    /// The names of a mix's classes.
    pub classes: Vec<String>,
    /// The share of the requests that are to be hung up on.
    pub cancel: Option<f64>,
    /// Its requests are those of sessions in lanes, which pause between them.
    pub has_lanes: bool,
    /// It was run to a precision, and so may be short.
    pub is_refereed: bool,
    /// The load stayed up until its last measured request had ended.
    pub was_kept_up: bool,
    /// The longest wait for a token in a request that succeeded.
    longest_silence: f64,
    /// The turns that conversations were to have, where their records say.
    planned_turns: f64,
    conversations: f64,
    latest_turn: u32,
    /// When each unfinished conversation's last reply ended, by its session.
    last_replies: HashMap<String, f64>,
    /// The seconds of all pauses between turns, and how many there were.
    paused: f64,
    pauses: f64,
}

impl Flow {
    pub fn new(work: &Work, is_refereed: bool) -> Self {
        let classes = work.classes().iter().map(|class| class.name.clone()).collect();
        Self {
            asked: Mixes::asked(work),
            classes,
            cancel: work.cancel,
            is_refereed,
            ..Self::default()
        }
    }

    /// The requests by which the cell was judged as it ran.
    pub fn without_cooldown(&self) -> Cow<'_, Self> {
        if !self.was_kept_up {
            return Cow::Borrowed(self);
        }
        let mut flow = self.clone();
        flow.passages.retain(|passage| !passage.is_cooldown);
        Cow::Owned(flow)
    }

    /// The requests that began a job after the warm-up, measured or not.
    pub fn later_openers(&self) -> impl Iterator<Item = &Passage> {
        self.passages.iter().filter(|passage| passage.opens && !passage.is_warmup())
    }

    pub fn add(&mut self, record: &Record) {
        let class = self.classes.iter().position(|name| Some(name) == record.category.as_ref());
        let passage = Passage { class: class.map(|place| place as u8), ..Passage::of(record) };
        self.has_lanes |= passage.lanes.is_some();
        if passage.ending == Ending::Ok {
            let longest_gap = seconds_of_micros(record.gaps_us().max().unwrap_or(0));
            let longest = longest_gap.max(passage.first - passage.sent);
            self.longest_silence = self.longest_silence.max(longest);
        }
        let knows_its_turns =
            record.turn.is_none() || record.asked.turns.is_some() || self.has_lanes;
        if passage.opens && knows_its_turns && passage.ending != Ending::Unsent {
            self.planned_turns += f64::from(record.asked.turns.unwrap_or(1));
            self.conversations += 1.0;
        }
        if let Some(session) = record.session.as_ref().filter(|_| !self.has_lanes) {
            if let Some(ended) = self.last_replies.remove(session) {
                self.paused += (passage.planned - ended).max(0.0);
                self.pauses += 1.0;
            }
            if !record.ends_its_job() {
                self.last_replies.insert(session.clone(), passage.ended);
            }
        }
        self.latest_turn = self.latest_turn.max(record.turn.unwrap_or(1));
        self.was_kept_up |= passage.is_cooldown;
        self.passages.push(passage);
    }

    /// Estimates the tokens of the replies that were cut off before the server's count came.
    pub fn count_cut_off_tokens(&mut self, tokens_per_event: f64) {
        for passage in self.passages.iter_mut().filter(|passage| passage.is_uncounted) {
            passage.tokens *= tokens_per_event as f32;
        }
    }

    pub fn sort(&mut self) {
        // This needs no second copy of the passages. Times that are not negative sort as their bits.
        self.passages.sort_by_cached_key(|passage| passage.planned.to_bits());
    }

    pub fn measured(&self) -> impl DoubleEndedIterator<Item = &Passage> {
        self.passages.iter().filter(|passage| passage.is_measured())
    }

    /// The measured requests that began a job: a conversation, or else the request itself.
    pub fn openers(&self) -> impl DoubleEndedIterator<Item = &Passage> {
        self.measured().filter(|passage| passage.opens)
    }

    /// From when the first measured request was planned, to the last one's end.
    pub fn measured_seconds(&self) -> f64 {
        let Some(first) = self.measured().next() else { return 0.0 };
        self.measured().map(|passage| passage.ended - first.planned).fold(0.0, f64::max)
    }

    /// Whether the measured requests have the same lengths, but for a token or so in the prompt.
    pub fn has_alike_requests(&self) -> bool {
        self.cancel.is_none()
            && self.has_alike_prompts()
            && self.finished().map(|passage| passage.tokens).all_equal()
    }

    pub fn is_streamed(&self) -> bool {
        self.passages.iter().any(|passage| passage.delivery == Delivery::Streamed)
    }

    pub fn has_alike_prompts(&self) -> bool {
        let lengths = self.finished().map(|passage| passage.input).minmax().into_option();
        lengths.is_none_or(|(least, most)| most <= ALIKE_PROMPTS * least)
    }

    /// The measured requests that succeeded.
    pub fn finished(&self) -> impl Iterator<Item = &Passage> {
        self.measured().filter(|passage| passage.ending == Ending::Ok)
    }

    pub fn succeeded(&self) -> impl DoubleEndedIterator<Item = &Passage> {
        self.passages.iter().filter(|passage| passage.ending == Ending::Ok)
    }

    /// The share of the measured requests that were not hung up on.
    pub fn uncancelled_share(&self) -> f64 {
        let cancelled =
            self.measured().filter(|passage| passage.ending == Ending::Cancelled).count();
        1.0 - ratio(cancelled as f64, self.measured().count() as f64).unwrap_or(0.0)
    }

    pub fn turns_per_job(&self) -> f64 {
        let planned = ratio(self.planned_turns, self.conversations);
        // Folders of format 1 may not say, and then conversations are taken to be equally long.
        planned.unwrap_or(self.latest_turn.max(1).into())
    }

    /// The seconds for which a job pauses between its turns, in all.
    pub fn pausing_per_job(&self) -> f64 {
        (self.turns_per_job() - 1.0) * ratio(self.paused, self.pauses).unwrap_or(0.0)
    }

    /// A silence longer than this is a hang, and not the wait that a request usually has.
    pub fn hang(&self) -> f64 {
        (HUNG_FACTOR * self.longest_silence).max(SHORTEST_HANG)
    }

    pub fn has_hung(&self, passage: &Passage) -> bool {
        passage.final_silence() > self.hang()
    }

    /// The share of the requests after the warm-up that had hung when they were cut off.
    pub fn hung_share(&self) -> f64 {
        let later = || self.passages.iter().filter(|passage| !passage.is_warmup());
        let cut_off = later().filter(|passage| passage.ending == Ending::CutOff);
        let hung = cut_off.filter(|passage| self.has_hung(passage)).count();
        ratio(hung as f64, later().count() as f64).unwrap_or(0.0)
    }

    /// The least time for each token that any held reply took, and so its time without a queue.
    /// Those that outlast the last send had an emptier server, and count only if there are no others.
    pub fn best_held_pace(&self) -> Option<f64> {
        let pace =
            |passage: &Passage, steps: f32| (passage.ended - passage.sent) / f64::from(steps);
        // A reply's first step may have met an empty server, which would flatter a short one.
        let at_worst =
            |passage: &Passage| pace(passage, (passage.tokens - 1.0).max(FEWEST_LATER_STEPS));
        let best_of_those_ended_by = |time: f64| {
            let ended = self.succeeded().filter(|passage| passage.ended <= time);
            let held =
                ended.filter(|passage| passage.delivery == Delivery::Held && passage.tokens > 0.0);
            let best = held.min_by(|&a, &b| at_worst(a).total_cmp(&at_worst(b)))?;
            Some(pace(best, best.tokens))
        };
        let last_send = self.passages.iter().map(|passage| passage.sent).fold(0.0, f64::max);
        best_of_those_ended_by(last_send).or_else(|| best_of_those_ended_by(f64::INFINITY))
    }

    /// When a closed loop's opening burst was over: each of its first requests had had a token,
    /// and so had every turn of the warm-up's shortened conversations.
    pub fn opened(&self, slots: u32) -> f64 {
        let first_sent = self.passages.iter().filter(|passage| passage.opens).take(slots as usize);
        // A refereed warm-up goes on past its shortened requests, and itself waits out the burst.
        let warm_up =
            self.passages.iter().filter(|passage| passage.is_warmup() && !self.is_refereed);
        let served = first_sent.chain(warm_up).filter(|passage| passage.was_served());
        served.map(|passage| passage.first).fold(0.0, f64::max)
    }

    /// The requests that have the workload's own lengths, which a closed loop's warm-up has not.
    fn of_full_length(&self, load: &Load) -> impl Iterator<Item = &Passage> {
        let is_open = load.is_open();
        let served = self.passages.iter().filter(|passage| passage.was_dealt_with());
        served.filter(move |passage| is_open || passage.is_measured())
    }

    /// The tokens of a reply. Long ones are the likeliest to be cut off, so those count for as far
    /// as they got, by Kaplan and Meier's estimate.
    pub fn reply_length(&self, load: &Load) -> Option<Typical> {
        let length_of = |passage: &Passage| ReplyLength {
            tokens: passage.tokens,
            was_cut_off: passage.ending == Ending::CutOff,
        };
        let mut lengths: Vec<ReplyLength> = self.of_full_length(load).map(length_of).collect();
        lengths.sort_unstable_by(|a, b| {
            a.tokens.total_cmp(&b.tokens).then(a.was_cut_off.cmp(&b.was_cut_off))
        });
        let mut mean = 0.0;
        let mut share_longer = 1.0;
        let mut reached = 0.0;
        for (place, length) in lengths.iter().enumerate() {
            mean += share_longer * (f64::from(length.tokens) - reached);
            reached = length.tokens.into();
            if !length.was_cut_off {
                share_longer *= 1.0 - 1.0 / (lengths.len() - place) as f64;
            }
        }
        let whole = lengths.iter().filter(|length| !length.was_cut_off).map(|length| length.tokens);
        Some(Typical { mean, ..typical(whole)? })
    }

    /// How far the workload's replies may be from these in mean length, as a share.
    pub fn reply_length_doubt(&self, load: &Load) -> Option<f64> {
        let sample = self.reply_length(load)?;
        Some(match Mixes::of(self).replies {
            Some(mix) => (mix.mean / sample.mean).max(sample.mean / mix.mean) - 1.0,
            None => STANDARD_ERRORS * sample.error,
        })
    }

    pub fn prompt_length(&self, load: &Load) -> Option<Typical> {
        let counted = self.of_full_length(load).filter(|passage| passage.input > 0.0);
        typical(counted.map(|passage| passage.input))
    }

    /// Under speculation, how far these replies' luck with their drafts may be from the usual.
    pub fn drafting_error(&self) -> f64 {
        let steps_per_token = |passage: &Passage| Some(passage.tpot_ms? / 1e3 / passage.gap);
        let known =
            self.succeeded().filter(|passage| passage.gap > 0.0).filter_map(steps_per_token);
        typical(known).map_or(0.0, |typical| typical.error)
    }

    /// How long the server takes over a request, leaving out any wait in a queue.
    pub fn service_time(&self) -> Option<f64> {
        let least_wait =
            self.succeeded().map(|passage| passage.first - passage.sent).reduce(f64::min)?;
        let decoding: f64 = self.succeeded().map(|passage| passage.last - passage.first).sum();
        Some(least_wait + decoding / self.succeeded().count() as f64)
    }
}

fn typical(lengths: impl Iterator<Item = f32>) -> Option<Typical> {
    let mut count = 0.0;
    let mut sum = 0.0;
    let mut squares = 0.0;
    for length in lengths.map(f64::from) {
        count += 1.0;
        sum += length;
        squares += length * length;
    }
    let mean = ratio(sum, count)?;
    let variance = (squares / count - mean * mean).max(0.0);
    Some(Typical { mean, error: ratio((variance / count).sqrt(), mean)? })
}
