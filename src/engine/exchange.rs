//! One request: the data collected while it runs, and the record built from that data.

use super::absence::Absences;
use super::read_batching::Traffic;
use super::watch::{Overrun, Watch};
use crate::model::cell::Cell;
use crate::model::failure::{Failure, FailureKind};
use crate::model::record::{Reads, Record, Requested, Status};
use crate::model::repetition;
use crate::model::time::{self, MICROSECOND, MILLISECOND, Nanos};
use crate::model::validity::Defect;
use crate::protocol::reply::Reply;
use crate::protocol::reply::counts::BYTES_PER_TOKEN;
use crate::protocol::validation::{ReplyValidity, Validator};
use crate::schedule::Ticket;
use crate::secret::{Secrets, quotes};
use crate::sys::cache::{prefetch, prefetch_whole};
use crate::transport::{Arrival, Attempt, Payload, Sink};
use bytes::Buf;
use http::HeaderMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A body that ends within this time of its last event is treated as ending with that event.
const SHORTEST_END_WAIT: Nanos = MILLISECOND;

/// Connects the transport to the protocol, and records how promptly tokens were read.
pub struct Listener<'a> {
    pub reply: Reply,
    pub reads: Reads,
    watch: &'a Watch,
    traffic: &'a Traffic,
    absences: &'a Absences,
    /// A counter to increment at the first token, or at the end if no token arrives.
    begun: Option<&'a AtomicU64>,
    /// The client cancels the request after this many tokens. None if the request is not to be cancelled.
    most_tokens: Option<u32>,
    /// When the reply's latest bytes were read.
    read_at: Nanos,
    /// The sequence number of the latest read that held a token event. The next field is how many events it
    /// held.
    latest_read: u64,
    events_in_latest_read: usize,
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
            begun: None,
            most_tokens: None,
            read_at: 0,
            latest_read: 0,
            events_in_latest_read: 0,
        }
    }

    /// Sets the counter to increment when the request has begun.
    pub fn counted_in(self, begun: Option<&'a AtomicU64>) -> Self {
        Self { begun, ..self }
    }

    pub fn cancelling_after(self, most_tokens: Option<u32>) -> Self {
        Self { most_tokens, ..self }
    }

    #[cold]
    fn cancel_if_due(&self, most_tokens: u32) {
        let tokens = self.reply.output_tokens.unwrap_or(0).max(self.reply.events.len() as u32);
        if tokens >= most_tokens && !self.reply.has_finished() {
            self.watch.end(Overrun::Cancelled);
        }
    }

    fn note_request_begun(&mut self) {
        if let Some(begun) = self.begun.take() {
            begun.fetch_add(1, Relaxed);
        }
    }

    /// Returns the reply and its read statistics, for an exchange that ended at `now`.
    pub fn finish(mut self, attempt: &Attempt, now: Nanos) -> (Reply, Reads) {
        self.note_request_begun();
        let Self { reply, mut reads, .. } = self;
        reads.block_ends = reply.block_ends();
        reads.upload_wait_us = time::micros(attempt.upload_wait);
        if let Some(sent) = attempt.sent()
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
        let held_before =
            if self.latest_read == arrival.read { self.events_in_latest_read } else { 0 };
        let held = held_before + new;
        self.latest_read = arrival.read;
        self.events_in_latest_read = held;
        let is_new_read = held_before == 0;
        let has_just_merged = held_before < 2 && held >= 2;
        self.reads.count += u32::from(is_new_read);
        self.reads.merged += u32::from(has_just_merged);
        let is_exact = held == 1 && arrival.lag.is_some();
        self.traffic.events.update(|events| events + new as u64);
        self.traffic.inexact.update(|events| events + u64::from(!is_exact));
        match arrival.lag {
            Some(lag) => self.reads.worst_lag_us = self.reads.worst_lag_us.max(time::micros(lag)),
            None => self.reads.unstamped += u32::from(is_new_read),
        }
    }
}

impl Sink for Listener<'_> {
    fn head(&mut self, status: u16) {
        self.reply.status = status;
    }

    fn prefetch(&self) {
        prefetch(self.reply.events.as_ptr_range().end);
        prefetch(self.reply.content.as_bytes().as_ptr_range().end);
        let has_running_counts = self.reply.output_tokens.is_some();
        if has_running_counts {
            prefetch_whole(&*self.reply.statistics);
        }
    }

    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()> {
        let before = self.reply.events.len();
        let was_done = self.reply.is_done();
        if !was_done {
            self.read_at = arrival.at + arrival.lag.unwrap_or(0);
        }
        let more = self.reply.feed(bytes, arrival.at);
        let new = self.reply.events.len() - before;
        if new > 0 {
            self.note_request_begun();
            self.note_events(new, arrival);
            if let Some(most_tokens) = self.most_tokens {
                self.cancel_if_due(most_tokens);
            }
        }
        if self.reply.is_done() && !was_done {
            self.watch.done_at.set(Some(self.read_at));
        }
        if more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

/// A finished request, as a worker passes it to the collector. Times are relative to the cell's start.
pub struct Exchange {
    pub ticket: Ticket,
    pub id: String,
    pub requested: Requested,
    pub ready: Nanos,
    pub sent: Option<Nanos>,
    pub ended: Nanos,
    pub status: Status,
    pub error: Option<Failure>,
    /// None unless the request failed.
    pub quoted: Option<Box<Quoted>>,
    pub reply: Reply,
    pub reads: Reads,
}

/// The parts of a request that a server's error may quote, and that a record must not keep.
pub struct Quoted {
    /// The request's body. It is empty unless it may hold private text.
    pub body: Payload,
    pub headers: Option<Arc<HeaderMap>>,
}

impl Quoted {
    fn hide_in(mut self, message: &str) -> String {
        let mut secrets = Secrets::default();
        for (name, value) in self.headers.iter().flat_map(|headers| headers.iter()) {
            secrets.add_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
        secrets.scrub(&quotes::hide(message, &self.body.copy_to_bytes(self.body.remaining())))
    }
}

/// The token counts that go into a request's record.
struct RecordedTokens {
    input: Option<u32>,
    output: Option<u32>,
    are_estimated: bool,
}

impl Exchange {
    /// When the request stopped being in flight, which is when the server ended the response body.
    pub fn released(&self) -> Nanos {
        let end_wait_us = if self.status == Status::Ok { self.reads.end_wait_us } else { 0 };
        self.ended + end_wait_us * MICROSECOND
    }

    /// `origin` is the cell's start on the monotonic clock. The reply's times use that clock.
    pub fn into_record(
        mut self,
        origin: Nanos,
        save_output: bool,
        validator: &mut Validator,
    ) -> Record {
        if let Some((failure, quoted)) = self.error.as_mut().zip(self.quoted.take()) {
            failure.message = quoted.hide_in(&failure.message);
        }
        let succeeded = self.status == Status::Ok;
        let validity = if succeeded {
            validator.judge(&self.reply, &self.requested)
        } else {
            ReplyValidity::Valid
        };
        if validity == ReplyValidity::Invalid(Defect::TokenCount) {
            self.reply.forget_output_count();
        }
        let reply = &self.reply;
        let sent = origin + self.sent.unwrap_or(self.ended);
        let since_sent = |at: Nanos| time::micros(at.saturating_sub(sent));
        let tokens = self.tokens();
        Record {
            index: self.ticket.index,
            phase: self.ticket.phase,
            status: self.status,
            planned_us: time::micros(self.planned()),
            ready_us: time::micros(self.ready),
            sent_us: self.sent.map(time::micros),
            ended_us: time::micros(self.ended),
            events_us: reply.events.iter().map(|event| since_sent(event.at)).collect(),
            event_tokens: reply.event_tokens(),
            answer_us: reply.answer_at().map(since_sent),
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            tokens_estimated: tokens.are_estimated,
            cached_tokens: reply.cached_tokens,
            reasoning_tokens: reasoning_tokens(reply),
            unstreamed_tokens: reply.unstreamed_tokens(),
            unseen: reply.unseen(),
            think_tag_unopened: reply.closes_unopened_think_tag(),
            row: self.requested.row.take(),
            category: self.requested.category.take(),
            model: self.requested.model.take(),
            session: self.requested.session.take(),
            sub_agent: self.requested.sub_agent,
            turn: self.requested.turn,
            output_hash: (succeeded && self.requested.inputs.is_none()).then(|| reply.hash()),
            loops: repetition::loops(reply.last_text()),
            invalid: if let ReplyValidity::Invalid(defect) = validity {
                Some(defect)
            } else {
                None
            },
            truncated: validity == ReplyValidity::Truncated,
            output: save_output.then(|| reply.text()),
            finish_reason: reply.finish_reason.clone(),
            server: reply.statistics.figures(),
            reads: self.reads,
            error: self.error,
            id: self.id,
            requested: self.requested,
        }
    }

    /// When the request was planned to be sent. Only the first turn of a conversation has a time in the
    /// schedule.
    fn planned(&self) -> Nanos {
        match self.ticket.due {
            Some(due) if self.requested.opens_a_job() => due,
            _ => self.ready,
        }
    }

    /// The server's token counts. They are estimated if the server began a reply but reported no counts.
    fn tokens(&self) -> RecordedTokens {
        let reply = &self.reply;
        let events = reply.events.len() as u32;
        // A stream that broke off may have left a stale count, or none.
        let counted = reply.output_tokens.filter(|&tokens| tokens > 0 || events == 0);
        let counted_input = reply.input_tokens.filter(|_| !self.requested.is_counted_in_characters);
        let began = self.status == Status::Ok || events > 0;
        if !began {
            return RecordedTokens { input: counted_input, output: counted, are_estimated: false };
        }
        let by_bytes = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u32;
        let estimate = if events > 0 { events } else { by_bytes(reply.text_bytes()) };
        RecordedTokens {
            input: counted_input
                .or(self.requested.input_tokens)
                .or(self.requested.input_bytes.map(by_bytes)),
            output: Some(counted.unwrap_or(estimate)),
            are_estimated: counted.is_none() || counted_input.is_none(),
        }
    }
}

/// The server's count of reasoning tokens. If that is missing or 0, the estimate from the events is used
/// instead.
fn reasoning_tokens(reply: &Reply) -> Option<u32> {
    match reply.reasoning_tokens {
        Some(tokens) if tokens > 0 => Some(tokens),
        none_or_zero => reply.reasoning_by_events().or(none_or_zero),
    }
}

/// Decides a request's status and failure from how its exchange ended.
pub fn judge(
    reply: &mut Reply,
    outcome: &Result<Result<(), Failure>, Overrun>,
    sent: Option<Nanos>,
    cell: &Cell,
) -> (Status, Option<Failure>) {
    let cut = match outcome {
        Ok(outcome) => outcome.clone().err(),
        Err(overrun) => Some(failure_of(*overrun, cell)),
    };
    let failure = reply.end(cut).err();
    let has_only_the_cut =
        failure.as_ref().is_none_or(|failure| failure.kind == FailureKind::Timeout);
    if *outcome == Err(Overrun::Cancelled) && has_only_the_cut {
        return (Status::Cancelled, None);
    }
    let Some(failure) = failure else { return (Status::Ok, None) };
    let was_cut_off = failure.kind == FailureKind::Timeout && *outcome == Err(Overrun::CutOff);
    if !was_cut_off {
        return (Status::Failed, Some(failure));
    }
    let status = if sent.is_some() { Status::CutOff } else { Status::Unsent };
    (status, None)
}

fn failure_of(overrun: Overrun, cell: &Cell) -> Failure {
    match overrun {
        Overrun::Stalled => {
            let message = format!("no token came for {} (--stall-timeout)", cell.stall_timeout);
            Failure::new(FailureKind::Stall, message)
        }
        Overrun::TimedOut | Overrun::CutOff | Overrun::Cancelled => {
            let message = format!("the reply was not complete within {} (--timeout)", cell.timeout);
            Failure::new(FailureKind::Timeout, message)
        }
    }
}

/// The record of a request that was due but was never sent.
pub fn unsent(ticket: Ticket, id: String, end: Nanos) -> Record {
    let planned_us = time::micros(ticket.due.unwrap_or(end));
    let ended_us = time::micros(end);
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
