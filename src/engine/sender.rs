//! The state that the sessions of one worker thread share, and the code that sends one request.

use super::absence::Absences;
use super::assignment::Assignment;
use super::exchange::{Exchange, Listener, Quoted, judge};
use super::read_batching::Traffic;
use super::shared::Shared;
use super::watch::{Watch, Watches};
use crate::model::record::Status;
use crate::model::time::{MILLISECOND, Nanos};
use crate::protocol::api::Api;
use crate::protocol::reply::Reply;
use crate::schedule::Ticket;
use crate::sys::clock;
use crate::transport::{Attempt, Payload, Pool};
use crate::workload::cancellation::CancelPoint;
use crate::workload::session::{Request, routing_id};
use http::HeaderMap;
use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

/// While a request waits for its user's think time, it checks this often whether sending has stopped.
const STOP_CHECK_INTERVAL: Nanos = 200 * MILLISECOND;

/// The TTFT that is assumed when a cancellation is planned before any request has ended.
const FIRST_GUESS_OF_TTFT: Nanos = 20 * MILLISECOND;

pub struct Sender {
    pub assignment: Assignment,
    pub shared: Arc<Shared>,
    finished: SyncSender<Box<Exchange>>,
    api: &'static Api,
    pub pool: Rc<Pool>,
    pub watches: Watches,
    pub traffic: Traffic,
    pub absences: Absences,
    /// When the worker's next tick is due, on the monotonic clock.
    pub tick_due: Cell<Nanos>,
    /// The TTFT of this worker's latest request that had a token.
    latest_ttft: Cell<Option<Nanos>>,
}

impl Sender {
    pub fn new(
        assignment: Assignment,
        shared: Arc<Shared>,
        finished: SyncSender<Box<Exchange>>,
    ) -> Self {
        Self {
            api: Api::of(&assignment.cell.work),
            pool: Pool::new(assignment.endpoint.clone(), assignment.demand),
            watches: Watches::new(assignment.cell.timeout.0, assignment.cell.stall_timeout.0),
            traffic: Traffic::default(),
            absences: Absences::default(),
            tick_due: Cell::default(),
            latest_ttft: Cell::default(),
            assignment,
            shared,
            finished,
        }
    }

    /// Passes a request that has ended to the thread that records it.
    pub fn hand_over(&self, exchange: Box<Exchange>) {
        // The receiver is gone only when the cell has already failed.
        let _ = self.finished.send(exchange);
    }

    /// Waits until a request is due. Returns false if sending stops first.
    pub async fn wait_until(&self, due: Nanos) -> bool {
        let shared = &self.shared;
        let last_send = || shared.stop.get().min(shared.cut_off.get());
        while let Some(left @ 1..) = due.min(last_send()).checked_sub(shared.elapsed()) {
            tokio::time::sleep(Duration::from_nanos(left.min(STOP_CHECK_INTERVAL))).await;
        }
        due < last_send()
    }

    fn http_request(&self, request: &Request, body: Payload) -> Box<http::Request<Payload>> {
        let Assignment { endpoint, uri, session_headers, id_prefix, .. } = &self.assignment;
        let mut http_request = endpoint.request(uri, Some(body));
        let headers = http_request.headers_mut();
        if let Some(request_headers) = &request.headers {
            headers.extend(HeaderMap::clone(request_headers));
        }
        if let Some(prefix) = id_prefix {
            let id = format!("{prefix}{}", request.id)
                .try_into()
                .expect("ids and their prefix are printable");
            headers.insert("x-request-id", id);
        }
        for name in session_headers {
            // A request that belongs to no session counts as its own session.
            let id = routing_id(
                request.requested.session.as_ref().unwrap_or(&request.id),
                request.requested.sub_agent,
            );
            headers.insert(name, id.parse().expect("ids are letters and digits"));
        }
        Box::new(http_request)
    }

    pub async fn exchange(
        &self,
        (ticket, request): (Ticket, Box<Request>),
        mut body: Payload,
        ready: Nanos,
    ) -> Box<Exchange> {
        let (shared, cell) = (&self.shared, &self.assignment.cell);
        let sent_body =
            if self.assignment.keeps_bodies { body.clone() } else { std::mem::take(&mut body) };
        let http_request = self.http_request(&request, sent_body);
        let watch = self.watches.add(clock::now());
        let reply = match request.requested.inputs {
            Some(inputs) => Reply::of_batch(self.api, inputs, request.requested.dimensions),
            None => Reply::new(self.api, request.requested.output_tokens),
        };
        let opens_a_job = request.requested.opens_a_job();
        let mut listener = Listener::new(reply, &watch, &self.traffic, &self.absences)
            .counted_in(opens_a_job.then_some(&shared.jobs_begun))
            .cancelling_after(
                request.cancel_point.map(|when| self.plan_cancellation(when, &watch)),
            );
        let mut attempt = Attempt::default();
        shared.peak_in_flight.fetch_max(shared.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
        let outcome =
            watch.guard(pin!(self.pool.exchange(http_request, &mut attempt, &mut listener))).await;
        shared.in_flight.fetch_sub(1, Relaxed);
        let Request { id, requested, headers, .. } = *request;
        let now = clock::now();
        self.absences.note(self.tick_due.get(), now);
        let (mut reply, reads) = listener.finish(&attempt, now);
        let since_start = |at: Nanos| at.saturating_sub(shared.origin());
        let sent = attempt.sent().map(since_start);
        if let Some((first, sent)) = reply.events.first().zip(attempt.sent()) {
            self.latest_ttft.set(Some(first.at.saturating_sub(sent)));
        }
        let (status, error) = judge(&mut reply, &outcome, sent, cell);
        // A reply ended when its last bytes arrived, however late they were read.
        let ended = match reply.latest {
            Some(latest) if status == Status::Ok => since_start(latest),
            _ => shared.elapsed(),
        };
        let quoted = error.is_some().then(|| Box::new(Quoted { body, headers }));
        Box::new(Exchange {
            ticket,
            id,
            requested,
            ready,
            sent,
            ended,
            status,
            error,
            quoted,
            reply,
            reads,
        })
    }

    /// Plans a cancellation. Returns the number of tokens after which to cancel, unless a timer has cancelled
    /// the request earlier.
    fn plan_cancellation(&self, when: CancelPoint, watch: &Rc<Watch>) -> u32 {
        match when {
            CancelPoint::Reading(tokens) => tokens,
            CancelPoint::Waiting(share) => {
                let ttft = self.latest_ttft.get().unwrap_or(FIRST_GUESS_OF_TTFT);
                // The timer fires up to a millisecond late.
                watch.cancel_after(
                    ((share * ttft as f64) as Nanos).saturating_sub(MILLISECOND).max(1),
                );
                1
            }
        }
    }
}
