//! The steady window: from the end of warm-up to the last send, when the load is as asked.

use super::distribution::ratio;
use super::result::Steady;
use crate::plan::cell::Load;
use crate::record::{Phase, Record, Status};
use crate::sys::clock;

/// A window shorter than this many mean request times says too little.
const FEWEST_TURNOVERS: f64 = 3.0;

/// What must be known of all the records before any can be counted: the first pass over them.
#[derive(Default)]
pub struct Survey {
    first_send: Option<u64>,
    last_send: u64,
    last_planned: u64,
    /// The last end of a measured request, and of any.
    last_end: u64,
    pub end: u64,
    pub sent: super::engine::Sent,
    first_end: Option<u64>,
    /// When the last warm-up request had its first token, and so the opening burst was over.
    warmed: u64,
    ok: f64,
    e2e_us: f64,
    tokens: f64,
    events: f64,
}

impl Survey {
    pub fn add(&mut self, record: &Record) {
        let Some(sent) = record.sent_us else { return };
        let (is_ok, tokens) = (record.status == Status::Ok, record.output_tokens.unwrap_or(0));
        self.end = self.end.max(record.ended_us);
        self.last_end =
            self.last_end.max(if record.phase == Phase::Measure { record.ended_us } else { 0 });
        self.sent.requests += u64::from(is_ok);
        self.sent.output_tokens +=
            if is_ok && !record.tokens_estimated { tokens.into() } else { 0 };
        self.sent.output_limit += if is_ok {
            tokens.into()
        } else {
            record.asked.output_tokens.map_or(f64::INFINITY, f64::from)
        };
        // Later turns go on after the last conversation has begun, under a falling load.
        let opens = record.turn <= Some(1);
        if record.phase == Phase::Measure && opens {
            self.first_send = Some(self.first_send.map_or(sent, |first| first.min(sent)));
            self.last_send = self.last_send.max(sent);
            self.last_planned = self.last_planned.max(record.planned_us);
        }
        if record.status != Status::Ok {
            return;
        }
        self.first_end =
            Some(self.first_end.map_or(record.ended_us, |first| first.min(record.ended_us)));
        if record.phase == Phase::Warmup {
            self.warmed = self.warmed.max(if opens {
                sent.saturating_add(record.ttft_us().unwrap_or(0))
            } else {
                0
            });
        } else {
            self.ok += 1.0;
            self.e2e_us += record.e2e_us().unwrap_or(0) as f64;
            self.tokens += f64::from(record.output_tokens.unwrap_or(0));
            self.events += record.events_us.len() as f64;
        }
    }

    /// The output tokens that count toward throughput. A request that was cut off before the
    /// server's count came is taken to have as many to an event as the finished ones.
    pub fn tokens_of(&self, record: &Record) -> f64 {
        let tokens = f64::from(record.output_tokens.unwrap_or(0));
        match record.status {
            Status::CutOff if record.event_tokens.is_none() => {
                tokens * ratio(self.tokens, self.events).unwrap_or(1.0)
            }
            Status::Ok | Status::CutOff => tokens,
            Status::Failed | Status::Unsent => 0.0,
        }
    }

    /// When the measured requests were due.
    pub fn arrivals(&self) -> std::ops::RangeInclusive<u64> {
        self.first_send.unwrap_or(0)..=self.last_planned
    }

    /// From the first measured request's send to the last one's end.
    pub fn measured(&self) -> Window {
        Window::new(
            self.first_send.unwrap_or(self.last_end),
            self.last_end,
            ratio(self.e2e_us, self.ok).unwrap_or(0.0),
        )
    }

    pub fn window(&self, load: &Load) -> Option<Window> {
        let mean_e2e_us = ratio(self.e2e_us, self.ok)?;
        // An open loop is still filling the server until its first request ends.
        let filled = self.first_end.filter(|_| load.is_open()).unwrap_or(0);
        let start = self.first_send?.max(self.warmed).max(filled).max(clock::micros(load.ramp.0));
        let length = self.last_send.checked_sub(start).filter(|&length| length > 0)?;
        let window = Window::new(start, self.last_send, mean_e2e_us);
        (length as f64 >= FEWEST_TURNOVERS * mean_e2e_us).then_some(window)
    }
}

pub struct Window {
    start: u64,
    end: u64,
    mean_e2e_us: f64,
    requests: f64,
    input: f64,
    pub output: f64,
}

impl Window {
    fn new(start: u64, end: u64, mean_e2e_us: f64) -> Self {
        Self { start, end, mean_e2e_us, requests: 0.0, input: 0.0, output: 0.0 }
    }

    pub fn span(&self) -> std::ops::RangeInclusive<u64> {
        self.start..=self.end
    }

    /// Counts each token by when it arrived, and the request by its share of time in the window.
    pub fn add(&mut self, record: &Record, tokens: f64) {
        let (Some(sent), Status::Ok | Status::CutOff) = (record.sent_us, record.status) else {
            return;
        };
        let lived = record.ended_us.saturating_sub(sent).max(1) as f64;
        let lifetime =
            if record.status == Status::Ok { lived } else { lived.max(self.mean_e2e_us) };
        let share =
            record.ended_us.min(self.end).saturating_sub(sent.max(self.start)) as f64 / lifetime;
        self.requests += share;
        self.input += share * f64::from(record.input_tokens.unwrap_or(0));
        if record.events_us.is_empty() || record.is_buffered() {
            self.output += share * tokens;
        } else {
            let inside = |&(&at, _): &(&u64, f64)| {
                (self.start + 1..=self.end).contains(&sent.saturating_add(at))
            };
            self.output += record
                .events_us
                .iter()
                .zip(record.tokens_by_event(tokens))
                .filter(inside)
                .map(|(_, tokens)| tokens)
                .sum::<f64>();
        }
    }

    pub fn steady(&self) -> Steady {
        let duration_s = (self.end - self.start) as f64 / 1e6;
        Steady {
            start_s: self.start as f64 / 1e6,
            duration_s,
            requests_per_s: self.requests / duration_s,
            input_tokens_per_s: self.input / duration_s,
            output_tokens_per_s: self.output / duration_s,
        }
    }
}
