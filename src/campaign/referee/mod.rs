//! Watching a cell that is run to a precision, and ending it once it has told what was asked.
//!
//! Short requests end first, so the measured ones are the first so many that were sent, once all of
//! those have ended. Later ones only keep the load up until then: they are the cool-down.

mod need;
#[cfg(test)]
mod tests;

pub use need::History;

use crate::analysis::flow::{Delivery, Flow};
use crate::engine::Course;
use crate::model::cell::Cell;
use crate::model::goals::Objective;
use crate::model::load::Load;
use crate::model::record::{Phase, Record, Status};
use crate::model::rigour::Rigour;
use crate::model::time::{self, Nanos, seconds_of_micros};
use need::{Look, Need};
use std::collections::BTreeMap;

/// It looks again when the jobs have grown by this factor, which keeps the cost linear.
const GROWTH: f64 = 1.1;

/// An open loop ends only where its arrivals are within this share of the rate.
const OFFERED_RATE_ERROR: f64 = 0.002;

/// Sending stops when nothing has been learnt for this many seconds, and for this many job times.
const STUCK_SECONDS: f64 = 60.0;
const STUCK_TURNOVERS: f64 = 20.0;

/// What a cell is to tell.
pub struct Brief<'a> {
    pub rigour: Rigour,
    pub objectives: &'a [Objective],
    pub history: History,
    /// Whether the server is known to drop a request whose client has gone.
    pub may_hang_up: bool,
}

/// The requests of a job that is not yet known to be measured.
#[derive(Default)]
struct Held {
    records: Vec<Record>,
    has_ended: bool,
}

/// Times here are seconds from the cell's start.
pub struct Referee<'a> {
    brief: Brief<'a>,
    load: Load,
    /// The warm-up, and the first `complete` jobs after it.
    flow: Flow,
    complete: u64,
    held: BTreeMap<u64, Held>,
    /// When the first of those jobs was planned and the last, and the latest end in `flow`.
    first_planned: Option<f64>,
    last_planned: f64,
    last_end: f64,
    /// How many were complete at its last look, what they left to do, and when that should be done.
    looked_at: u64,
    need: Need,
    expected_end: Option<f64>,
    /// As of that look, for whoever is watching.
    pub precision: Option<f64>,
    /// The longest that a successful job took.
    longest_job: f64,
    has_failures: bool,
    peak_in_flight: u64,
    /// The tokens that had come when it was last asked, and when the server last showed life.
    tokens: f64,
    last_alive: f64,
    course: Course,
    /// Whether the jobs from `complete` on are the cool-down.
    has_cut: bool,
}

impl<'a> Referee<'a> {
    pub fn new(cell: &Cell, brief: Brief<'a>) -> Self {
        Self {
            brief,
            load: cell.load.clone(),
            flow: Flow::new(&cell.work, true),
            complete: 0,
            held: BTreeMap::new(),
            first_planned: None,
            last_planned: 0.0,
            last_end: 0.0,
            looked_at: 0,
            need: Need::Samples(1),
            expected_end: None,
            precision: None,
            longest_job: 0.0,
            has_failures: false,
            peak_in_flight: 0,
            tokens: 0.0,
            last_alive: 0.0,
            course: Course::GoOn,
            has_cut: false,
        }
    }

    /// Returns the records whose phase is now known.
    pub fn add(&mut self, record: Record) -> Vec<Record> {
        self.note(&record);
        if self.course != Course::GoOn {
            return vec![self.with_phase(record)];
        }
        if record.phase == Phase::Warmup {
            self.admit(&record);
            return vec![record];
        }
        let job = self.held.entry(record.index).or_default();
        job.has_ended = record.ends_its_job();
        job.records.push(record);

        let mut known = Vec::new();
        while self.course == Course::GoOn
            && self.held.get(&self.complete).is_some_and(|job| job.has_ended)
        {
            let records = self.held.remove(&self.complete).unwrap_or_default().records;
            self.complete_job(&records);
            known.extend(records);
        }
        known
    }

    /// The records that are still held, once the cell has ended.
    pub fn finish(&mut self) -> Vec<Record> {
        let held = std::mem::take(&mut self.held).into_values();
        held.flat_map(|job| job.records).map(|record| self.with_phase(record)).collect()
    }

    /// `tokens` is how many have come so far.
    pub fn course(&mut self, elapsed: Nanos, tokens: f64, in_flight: u64) -> Course {
        self.peak_in_flight = self.peak_in_flight.max(in_flight);
        let now = time::seconds(elapsed);
        if tokens != self.tokens {
            self.tokens = tokens;
            self.last_alive = now;
        }
        // An open loop would otherwise go on sending to a server that has hung.
        let is_silent = self.load.is_open() && now - self.last_alive > STUCK_SECONDS.max(now / 2.0);
        if self.course == Course::GoOn && (is_silent || self.is_held_up(now)) {
            self.course = Course::StopSending;
        }
        self.course
    }

    /// None while that cannot be told.
    pub fn seconds_left(&self, elapsed: f64) -> Option<f64> {
        Some(self.expected_end? - elapsed)
    }

    fn note(&mut self, record: &Record) {
        self.has_failures |= record.status == Status::Failed;
        if record.status == Status::Ok {
            self.last_alive = self.last_alive.max(seconds_of_micros(record.ended_us));
            let turns = f64::from(record.asked.turns.unwrap_or(1));
            let took = seconds_of_micros(record.ended_us.saturating_sub(record.planned_us));
            self.longest_job = self.longest_job.max(turns * took);
        }
    }

    /// A failure is never hidden in the cool-down.
    fn with_phase(&self, mut record: Record) -> Record {
        if self.has_cut && record.phase == Phase::Measure && record.status != Status::Failed {
            record.phase = Phase::Warmup;
            record.cooldown = true;
        }
        record
    }

    /// Whether one request that does not end keeps so many later ones from being judged.
    fn is_held_up(&self, now: f64) -> bool {
        let longest_wait = STUCK_SECONDS.max(STUCK_TURNOVERS * self.longest_job);
        now - self.last_end > longest_wait && self.held.values().any(|job| job.has_ended)
    }

    fn admit(&mut self, record: &Record) {
        self.flow.add(record);
        self.last_end = self.last_end.max(seconds_of_micros(record.ended_us));
    }

    fn complete_job(&mut self, records: &[Record]) {
        for record in records {
            self.admit(record);
        }
        self.complete += 1;
        self.last_planned = seconds_of_micros(records[0].planned_us);
        self.first_planned.get_or_insert(self.last_planned);

        let is_due = match self.need {
            Need::Nothing => self.has_offered_its_rate(),
            Need::Samples(jobs) if self.complete == jobs => true,
            _ => self.complete as f64 > GROWTH * self.looked_at as f64,
        };
        if is_due {
            self.look();
        }
    }

    fn look(&mut self) {
        self.looked_at = self.complete;
        self.flow.sort();
        self.flow.was_kept_up = !self.has_failures;
        let look = Look {
            brief: &self.brief,
            load: &self.load,
            flow: &self.flow,
            jobs: self.complete,
            longest_job: self.longest_job,
            has_failures: self.has_failures,
            peak_in_flight: self.peak_in_flight,
        };
        let (need, precision) = look.need_and_precision();
        self.precision = precision;
        self.need = match need {
            Need::Nothing if !self.has_turned_over() => Need::Samples(self.complete + 1),
            need => need,
        };
        self.expected_end = look.seconds_to_meet(self.need).map(|seconds| self.last_end + seconds);
        if self.need == Need::Lost || (self.need == Need::Nothing && self.has_offered_its_rate()) {
            self.end();
        }
    }

    /// Whether a closed loop has sent a job for each slot since its warm-up, which a steady window takes.
    /// A few short ones can all end before that. Each job that ends has another sent.
    fn has_turned_over(&self) -> bool {
        let Some(slots) = self.load.closed_slots().filter(|_| !self.flow.has_lanes) else {
            return true;
        };
        let since = self.first_planned.unwrap_or(0.0);
        let ended = self.flow.passages.iter().filter(|passage| passage.ended > since).count();
        let is_alike = self.flow.has_alike_requests();
        is_alike || ended + self.held.values().filter(|job| job.has_ended).count() >= slots as usize
    }

    fn end(&mut self) {
        // Whatever was sent must be counted, or the share that failed would be wrong.
        self.has_cut = !self.has_failures;
        // A reply that is held back shows nothing of its work until it ends.
        let are_streamed =
            self.flow.measured().all(|passage| passage.delivery == Delivery::Streamed);
        let hangs_up =
            self.has_cut && are_streamed && self.brief.may_hang_up && self.load.drain.is_none();
        self.course = if hangs_up { Course::HangUp } else { Course::StopSending };
    }

    fn has_offered_its_rate(&self) -> bool {
        let Some(rate) = self.load.rate() else { return true };
        if self.brief.rigour == Rigour::Scouting {
            return true;
        }
        let seconds = self.last_planned - self.first_planned.unwrap_or(0.0);
        ((self.complete - 1) as f64 / seconds / rate - 1.0).abs() <= OFFERED_RATE_ERROR
    }
}
