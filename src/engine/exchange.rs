//! One request: what is gathered while it runs, and the record made of it afterwards.

use super::absence::Absences;
use super::nap::Traffic;
use super::output;
use super::watch::{Overrun, Watch};
use crate::model::cell::Cell;
use crate::model::failure::{Failure, FailureKind};
use crate::model::record::{Asked, Reads, Record, Status};
use crate::model::time::{self, MILLISECOND, Nanos};
use crate::protocol::reply::Reply;
use crate::schedule::Ticket;
use crate::sys::cache::prefetch;
use crate::transport::{Arrival, Sink};
use std::ops::ControlFlow;

/// A body that ends sooner than this after its last event is taken to end with it.
const SHORTEST_END_WAIT: Nanos = MILLISECOND;

/// Joins the transport to the protocol, and keeps account of how promptly tokens were read.
pub struct Listener<'a> {
    pub reply: Reply,
    pub reads: Reads,
    watch: &'a Watch,
    traffic: &'a Traffic,
    absences: &'a Absences,
    /// When the reply's latest bytes were read.
    read_at: Nanos,
    /// The latest read that held a token event, and how many it held.
    latest_read: (u64, usize),
}

impl<'a> Listener<'a> {
    pub fn new(
        reply: Reply,
        watch: &'a Watch,
        traffic: &'a Traffic,
        absences: &'a Absences,
    ) -> Self {
        Self {
            reply,
            reads: Reads::default(),
            watch,
            traffic,
            absences,
            read_at: 0,
            latest_read: (0, 0),
        }
    }

    /// The reply and the account of its reads, for an exchange that ended `now`.
    pub fn finish(self, sent: Option<Nanos>, now: Nanos) -> (Reply, Reads) {
        let Self { reply, mut reads, .. } = self;
        reads.block_ends = reply.block_ends();
        if let Some(sent) = sent
            && reads.merged > 0
        {
            self.absences.mark_late_events(&reply, sent, &mut reads);
        }
        let end_wait = now.saturating_sub(self.read_at);
        if reply.has_finished() && end_wait >= SHORTEST_END_WAIT {
            reads.end_wait_us = time::micros(end_wait);
        }
        (reply, reads)
    }

    fn note_events(&mut self, new: usize, arrival: Arrival) {
        self.watch.latest_token.set(Some(self.read_at));
        self.absences.note(arrival.at, self.read_at);
        let held = if self.latest_read.0 == arrival.read { self.latest_read.1 } else { 0 };
        self.latest_read = (arrival.read, held + new);
        self.reads.count += u32::from(held == 0);
        self.reads.merged += u32::from(held < 2 && held + new >= 2);
        let is_exact = held + new == 1 && arrival.lag.is_some();
        self.traffic.events.update(|events| events + new as u64);
        self.traffic.inexact.update(|events| events + u64::from(!is_exact));
        match arrival.lag {
            Some(lag) => self.reads.worst_lag_us = self.reads.worst_lag_us.max(time::micros(lag)),
            None => self.reads.unstamped += u32::from(held == 0),
        }
    }
}

impl Sink for Listener<'_> {
    fn head(&mut self, status: u16) {
        self.reply.status = status;
    }

    fn expect(&self) {
        prefetch(self.reply.events.as_ptr_range().end);
        prefetch(self.reply.content.as_bytes().as_ptr_range().end);
    }

    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()> {
        let before = self.reply.events.len();
        let was_done = self.reply.is_done();
        if !was_done {
            self.read_at = arrival.at + arrival.lag.unwrap_or(0);
        }
        let more = self.reply.feed(bytes, arrival.at);
        if let new @ 1.. = self.reply.events.len() - before {
            self.note_events(new, arrival);
        }
        if self.reply.is_done() && !was_done {
            self.watch.done_at.set(Some(self.read_at));
        }
        if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

/// A request that has ended, as a worker hands it over. Times count from the cell's start.
pub struct Exchange {
    pub ticket: Ticket,
    pub id: String,
    pub asked: Asked,
    pub ready: Nanos,
    pub sent: Option<Nanos>,
    pub ended: Nanos,
    pub status: Status,
    pub error: Option<Failure>,
    pub reply: Reply,
    pub reads: Reads,
}

impl Exchange {
    /// `origin` is the cell's start on the monotonic clock, which the reply's times are on.
    pub fn into_record(mut self, origin: Nanos, save_output: bool) -> Record {
        let (status, error) = (self.status, self.error);
        let reply = &self.reply;
        let sent = origin + self.sent.unwrap_or(self.ended);
        let since_sent = |at: Nanos| time::micros(at.saturating_sub(sent));
        let events = reply.events.len() as u32;
        // A stream that broke off may have left a stale count, or none.
        let counted = reply.output_tokens.filter(|&tokens| tokens > 0 || events == 0);
        let began = status == Status::Ok || events > 0;
        // Without a stream or a count there is only the text, at a typical four bytes a token.
        let estimate = if events > 0 { events } else { reply.text_bytes().div_ceil(4) as u32 };
        Record {
            index: self.ticket.index,
            phase: self.ticket.phase,
            status,
            planned_us: time::micros(
                self.ticket.due.filter(|_| self.asked.turn <= Some(1)).unwrap_or(self.ready),
            ),
            ready_us: time::micros(self.ready),
            sent_us: self.sent.map(time::micros),
            ended_us: time::micros(self.ended),
            events_us: reply.events.iter().map(|event| since_sent(event.at)).collect(),
            event_tokens: reply.event_tokens(),
            answer_us: reply.answer_at().map(since_sent),
            input_tokens: reply.input_tokens.or(self.asked.input_tokens.filter(|_| began)),
            output_tokens: counted.or(began.then_some(estimate)),
            tokens_estimated: began && (counted.is_none() || reply.input_tokens.is_none()),
            cached_tokens: reply.cached_tokens,
            reasoning_tokens: reply
                .reasoning_tokens
                .filter(|&tokens| tokens > 0)
                .or_else(|| reply.reasoning_by_events())
                .or(reply.reasoning_tokens),
            unstreamed_tokens: reply.unstreamed_tokens(),
            unseen: reply.unseen(),
            row: self.asked.row.take(),
            category: self.asked.category.take(),
            turn: self.asked.turn,
            output_hash: (status == Status::Ok).then(|| output::hash(reply)),
            loops: output::loops(if reply.content.is_empty() {
                &reply.reasoning
            } else {
                &reply.content
            }),
            output: save_output.then(|| output::text(reply)),
            finish_reason: reply.finish_reason.clone(),
            server: reply.statistics.figures(),
            reads: self.reads,
            error,
            id: self.id,
            asked: self.asked,
        }
    }
}

/// How a request turned out, given how its exchange ended.
pub fn judge(
    reply: &mut Reply,
    outcome: &Result<Result<(), Failure>, Overrun>,
    sent: bool,
    cell: &Cell,
) -> (Status, Option<Failure>) {
    let (timeout, stall) = (cell.timeout, cell.stall_timeout);
    let cut = match outcome {
        Ok(outcome) => outcome.clone().err(),
        Err(Overrun::Stalled) => Some(Failure::new(
            FailureKind::Stall,
            format!("no token came for {stall} (--stall-timeout)"),
        )),
        Err(_) => Some(Failure::new(
            FailureKind::Timeout,
            format!("the reply was not complete within {timeout} (--timeout)"),
        )),
    };
    match reply.end(cut) {
        Ok(()) => (Status::Ok, None),
        Err(failure)
            if failure.kind == FailureKind::Timeout && *outcome == Err(Overrun::CutOff) =>
        {
            (if sent { Status::CutOff } else { Status::Unsent }, None)
        }
        Err(failure) => (Status::Failed, Some(failure)),
    }
}

/// The record of a request that was due and never left.
pub fn unsent(ticket: Ticket, id: String, end: Nanos) -> Record {
    let (planned_us, ended_us) = (time::micros(ticket.due.unwrap_or(end)), time::micros(end));
    Record {
        id,
        index: ticket.index,
        phase: ticket.phase,
        status: Status::Unsent,
        planned_us,
        ready_us: ended_us,
        ended_us,
        ..Record::default()
    }
}
