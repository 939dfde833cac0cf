//! One cell against a model server in virtual time. It stands in for the engine's threads and
//! sockets, and for nothing else: the schedule and the rules for stopping are the real ones.

use super::model::{Breakdown, Mishap, Model};
use crate::campaign::referee::Referee;
use crate::engine::live::Live;
use crate::engine::{Course, exchange};
use crate::model::cell::Cell;
use crate::model::failure::{Failure, FailureKind};
use crate::model::record::{Asked, Phase, Record, Status};
use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, micros};
use crate::random::Random;
use crate::schedule::{Evidence, Schedule, Stagger, Ticket};
use crate::sim::batch::{Advance, Batch, Request};
use std::collections::BTreeMap;

/// How long a refusal takes to come back.
const REFUSAL: Nanos = MILLISECOND;

pub struct CellOutcome {
    pub records: Vec<Record>,
    pub peak_in_flight: u64,
    /// For how long the server was busy with it.
    pub length: Nanos,
    /// Why it was stopped early.
    pub failure: Option<Failure>,
    /// Whether the mishap struck.
    pub is_broken: bool,
}

struct VirtualCell<'a> {
    model: &'a Model,
    cell: &'a Cell,
    stagger: Stagger,
    mishap: Option<Mishap>,
    breakdown: Option<Breakdown>,
    schedule: Schedule,
    referee: Option<Referee<'a>>,
    live: Live,
    batch: Batch<u64>,
    now: Nanos,
    /// When the engine next has to be advanced.
    wake: Option<Nanos>,
    free_slots: u32,
    /// The next request, if it has been taken and is not yet due.
    waiting: Option<Ticket>,
    is_sending: bool,
    sent: u64,
    in_flight: BTreeMap<u64, Record>,
    /// Requests that are going to fail, by when and their number.
    doomed: BTreeMap<(Nanos, u64), Failure>,
    evidence: Evidence,
    tokens: f64,
    /// When the requests in flight are cut off, once the referee has said.
    cut_off: Option<Nanos>,
    outcome: CellOutcome,
}

/// `seed` fixes the server's jitter.
pub fn run<'a>(
    model: &'a Model,
    cell: &'a Cell,
    stagger: Stagger,
    referee: Option<Referee<'a>>,
    mishap: Option<Mishap>,
    seed: u64,
) -> CellOutcome {
    let mut cell = VirtualCell {
        model,
        cell,
        stagger,
        mishap,
        breakdown: None,
        schedule: Schedule::of(cell, None),
        referee,
        live: Live::new(0),
        batch: Batch::new(model.engine.clone(), seed),
        now: 0,
        wake: None,
        free_slots: cell.load.concurrency().unwrap_or(u32::MAX),
        waiting: None,
        is_sending: true,
        sent: 0,
        in_flight: BTreeMap::new(),
        doomed: BTreeMap::new(),
        evidence: Evidence::default(),
        tokens: 0.0,
        cut_off: None,
        outcome: CellOutcome {
            records: Vec::new(),
            peak_in_flight: 0,
            length: 0,
            failure: None,
            is_broken: false,
        },
    };
    cell.run();
    cell.outcome.length = cell.now;
    cell.outcome
}

impl VirtualCell<'_> {
    fn run(&mut self) {
        while self.outcome.failure.is_none() {
            self.send_all_that_are_due();
            self.ask_referee();
            let due = self.waiting.and_then(|ticket| ticket.due);
            let doom = self.doomed.first_key_value().map(|(&(at, _), _)| at);
            let Some(next) = [self.wake, due, doom].into_iter().flatten().min() else { break };
            if let Some(cut_off) = self.cut_off.or(self.schedule.cut_off())
                && cut_off < next
            {
                self.now = self.now.max(cut_off);
                break;
            }
            self.now = next;
            if self.wake == Some(next) {
                self.advance();
            } else if doom == Some(next) {
                let ((_, number), failure) = self.doomed.pop_first().expect("one is due");
                self.end(number, Status::Failed, Some(failure));
            }
            self.outcome.failure = self.live.mostly_failing().cloned();
        }
        while let Some(&number) = self.in_flight.keys().next() {
            self.end(number, Status::CutOff, None);
        }
        if self.is_sending || self.referee.is_none() {
            for ticket in self.schedule.unsent(self.now).collect::<Vec<_>>() {
                self.record(exchange::unsent(ticket, String::new(), self.now));
            }
        }
        if let Some(referee) = &mut self.referee {
            self.outcome.records.extend(referee.finish());
        }
    }

    fn ask_referee(&mut self) {
        let Some(referee) = &mut self.referee else { return };
        let drain = match referee.course(self.now, self.tokens, self.in_flight.len() as u64) {
            Course::GoOn => return,
            Course::StopSending => self.cell.load.drain.map(|drain| drain.0),
            Course::HangUp => Some(0),
        };
        self.is_sending = false;
        self.waiting = None;
        self.cut_off = self.cut_off.or(drain.map(|drain| self.now + drain));
    }

    fn record(&mut self, record: Record) {
        match &mut self.referee {
            Some(referee) => self.outcome.records.extend(referee.add(record)),
            None => self.outcome.records.push(record),
        }
    }

    fn send_all_that_are_due(&mut self) {
        loop {
            let is_over = self.schedule.deadline().is_some_and(|deadline| self.now >= deadline);
            if self.waiting.is_none() && self.is_sending && self.free_slots > 0 && !is_over {
                self.schedule.note(self.evidence);
                self.waiting = self.schedule.next(self.now);
                self.is_sending = self.waiting.is_some();
            }
            let Some(ticket) = self.waiting.take_if(|ticket| ticket.due <= Some(self.now)) else {
                return;
            };
            self.send(ticket);
        }
    }

    fn send(&mut self, ticket: Ticket) {
        let number = self.sent;
        self.sent += 1;
        self.free_slots -= 1;
        let request = self.request(ticket, number);
        self.in_flight.insert(number, self.new_record(ticket, &request));
        self.outcome.peak_in_flight = self.outcome.peak_in_flight.max(self.in_flight.len() as u64);
        if let Some((after, failure)) = self.doom_of_new_request() {
            self.doomed.insert((self.now + after, number), failure);
            return;
        }
        self.batch.submit(request);
        self.wake = self.wake.or(Some(self.now));
        if let Some(mishap) = self.mishap
            && ticket.phase == Phase::Measure
            && ticket.index >= mishap.request
        {
            self.strike(mishap.breakdown);
        }
    }

    fn forces_lengths(&self) -> bool {
        self.model.spread == 0.0
    }

    fn request(&self, ticket: Ticket, number: u64) -> Request<u64> {
        let Ticket { phase, index, .. } = ticket;
        let stream = if phase == Phase::Warmup { "warm-up" } else { "measure" };
        let mut request = self.model.request(stream, index, self.now, number);
        if let Some(mix) = &self.cell.work.output_tokens
            && !mix.is_fixed()
        {
            request.output_tokens = Random::new(self.model.seed, stream, index).length(mix);
        }
        if self.forces_lengths() {
            let staggered = self.stagger.length(phase, index, request.output_tokens);
            if self.stagger.opens_in_mid_flight {
                request.input_tokens += request.output_tokens - staggered;
            }
            request.output_tokens = staggered;
        }
        request
    }

    fn new_record(&self, ticket: Ticket, request: &Request<u64>) -> Record {
        let forced = self.forces_lengths();
        Record {
            index: ticket.index,
            phase: ticket.phase,
            planned_us: micros(ticket.due.unwrap_or(self.now)),
            ready_us: micros(self.now),
            sent_us: Some(micros(self.now)),
            input_tokens: Some(request.input_tokens),
            output_tokens: Some(request.output_tokens),
            asked: Asked {
                output_tokens: forced.then_some(request.output_tokens),
                forced,
                ..Asked::default()
            },
            ..Record::default()
        }
    }

    /// How long a request that is sent now takes to fail, and how, if the server does not take it.
    fn doom_of_new_request(&self) -> Option<(Nanos, Failure)> {
        match self.breakdown {
            Some(Breakdown::Death) => {
                Some((REFUSAL, Failure::new(FailureKind::Connect, "refused")))
            }
            Some(Breakdown::Hang) => {
                Some((self.cell.timeout.0, Failure::new(FailureKind::Timeout, "late")))
            }
            None if self.batch.is_full() => {
                let failure = Failure::new(FailureKind::Http, "full");
                Some((REFUSAL, Failure { http_status: Some(429), ..failure }))
            }
            None => None,
        }
    }

    fn strike(&mut self, breakdown: Breakdown) {
        self.breakdown = Some(breakdown);
        self.outcome.is_broken = true;
        self.wake = None;
        self.doomed.clear();
        for (&number, record) in &self.in_flight {
            let (after, kind) = match breakdown {
                Breakdown::Death => (0, FailureKind::Truncated),
                Breakdown::Hang if record.events_us.is_empty() => {
                    (self.cell.timeout.0, FailureKind::Timeout)
                }
                Breakdown::Hang => (self.cell.stall_timeout.0, FailureKind::Stall),
            };
            self.doomed.insert((self.now + after, number), Failure::new(kind, "no more"));
        }
    }

    fn advance(&mut self) {
        let mut finished = Vec::new();
        self.wake = self.batch.advance(self.now, |number, progress| {
            let record = self.in_flight.get_mut(number).expect("it is in flight");
            self.tokens += 1.0;
            self.evidence.begun += u64::from(record.events_us.is_empty() && self.cell.work.stream);
            record.events_us.push(micros(self.now) - record.sent_us.unwrap_or(0));
            note_drafts(record, progress);
            if Some(progress.produced) == record.output_tokens {
                finished.push(*number);
            }
            true
        });
        for number in finished {
            self.end(number, Status::Ok, None);
        }
    }

    fn end(&mut self, number: u64, status: Status, error: Option<Failure>) {
        let mut record = self.in_flight.remove(&number).expect("it is in flight");
        self.free_slots += 1;
        record.status = status;
        record.error = error;
        record.ended_us = micros(self.now);
        if !self.cell.work.stream {
            record.events_us.clear();
        }
        self.evidence.ended += 1;
        self.evidence.begun += u64::from(record.events_us.is_empty());
        record.answer_us = record.events_us.first().copied();
        if status == Status::Ok {
            self.evidence.first_latency =
                self.evidence.first_latency.or(record.e2e_us().map(|e2e| e2e * MICROSECOND));
        } else {
            // The server's counts come only at the end of a reply.
            let events = record.events_us.len() as u32;
            record.output_tokens = (events > 0).then_some(events);
            let input_is_known = events > 0 && record.asked.forced;
            record.input_tokens = input_is_known.then_some(self.model.input_tokens);
        }
        self.live.add(&record);
        self.record(record);
    }
}

/// As a server tells them with each request.
fn note_drafts(record: &mut Record, progress: Advance) {
    if progress.drafted == 0 {
        return;
    }
    let drafts = record.server.drafts.get_or_insert_default();
    let drafted = (progress.drafted - drafts.drafted) as usize;
    if drafted > 0 {
        drafts.histogram.resize(drafts.histogram.len().max(drafted + 1), 0);
        drafts.histogram[(progress.accepted - drafts.accepted) as usize] += 1;
    }
    drafts.drafted = progress.drafted;
    drafts.accepted = progress.accepted;
}
