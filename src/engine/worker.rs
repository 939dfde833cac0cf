//! A worker thread: one runtime, its own connections, and the one loop that sends every load shape.

mod session;

use super::absence::Absences;
use super::exchange::{Exchange, Listener, judge};
use super::nap::{Gauge, Nap, Period, Traffic};
use super::shared::Shared;
use super::watch::{Watch, Watches};
use crate::model::account::WorkerAccount;
use crate::model::cell::Cell;
use crate::model::record::Status;
use crate::model::time::{self, MILLISECOND, Nanos};
use crate::protocol::api::Api;
use crate::protocol::reply::Reply;
use crate::schedule::{self, Ticket};
use crate::sys::cache::prefetched;
use crate::sys::timer::Timer;
use crate::sys::{self, clock, process};
use crate::transport::{Attempt, Demand, Endpoint, Payload, Pool};
use crate::workload::hang_ups::HangUp;
use crate::workload::script::{Job, Task};
use crate::workload::sessions::agent::agent_id;
use anyhow::{Context, Result};
use http::{HeaderName, Uri};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::time::Duration;
use tokio::sync::{Notify, mpsc};

/// How often time limits are checked and the loop's own punctuality is sampled.
const TICK: Nanos = 20 * MILLISECOND;

/// A tick later than this means that the thread was busy or had no CPU.
const LATE: Nanos = 5 * MILLISECOND;

/// A tick later than this is a pause, which the user is told of however long the cell.
const PAUSE: Nanos = 400 * MILLISECOND;

/// While a turn waits out its user's pause, it looks this often at whether sending has stopped.
const LOOK_EVERY: Nanos = 10 * TICK;

/// For a hang-up that comes before any request has ended.
const FIRST_GUESS_OF_TTFT: Nanos = 20 * MILLISECOND;

/// One worker's share of a cell.
pub struct Assignment {
    pub cell: Cell,
    pub endpoint: Arc<Endpoint>,
    pub uri: Uri,
    pub session_headers: Vec<HeaderName>,
    /// What goes before a request's id in its `x-request-id`. None sends no such header.
    pub id_prefix: Option<String>,
    /// Whether a body is kept until its reply has ended, so that an error can be cleared of its text.
    pub keeps_bodies: bool,
    /// This worker's share of the cell's slots, by number. None is an open loop with no limit.
    pub slots: Option<Vec<u32>>,
    pub demand: Demand,
    /// Connections to open before the start.
    pub first_streams: usize,
    pub cpu: Option<usize>,
    pub shared: Arc<Shared>,
    pub finished: SyncSender<Box<Exchange>>,
}

struct Worker {
    assignment: Assignment,
    api: &'static Api,
    pool: Rc<Pool>,
    watches: Watches,
    traffic: Traffic,
    absences: Absences,
    /// On the monotonic clock.
    tick_due: std::cell::Cell<Nanos>,
    /// Of its latest request that had a token.
    latest_ttft: std::cell::Cell<Option<Nanos>>,
    nap: Arc<Nap>,
    /// Raised on every tick from the time that sending must stop.
    stopping: Notify,
}

/// Runs a worker to the end of the cell. `ready` is dropped once its connections are open.
#[inline(never)] // `scripts/count_instructions.py` counts what is done within it
pub fn run(assignment: Assignment, ready: impl Sized) -> Result<WorkerAccount> {
    let _pinned = match assignment.cpu {
        Some(cpu) => Some(process::pin(&[cpu]).context("cannot pin a worker")?),
        None => None,
    };
    let nap = Arc::<Nap>::default();
    let hook = nap.clone();
    sys::runtime_with(move || hook.take())?.block_on(async {
        let worker = Rc::new(Worker::new(assignment, nap));
        let send_timer = Timer::new()?;
        let tick_timer = Timer::new()?;
        worker.pool.fill(worker.assignment.first_streams).await;
        drop(ready);
        worker.tick_due.set(worker.assignment.shared.origin() + TICK);
        let cpu_before = clock::thread_cpu();
        let mut account = WorkerAccount::default();
        // A task of its own, so that the loop takes its turn among the requests.
        let sending = tokio::task::spawn_local(worker.clone().send_all(send_timer));
        tokio::select! {
            outcome = sending => outcome??,
            outcome = worker.tick(tick_timer, &mut account) => outcome?,
        }
        // After a pause the last replies can all end before the next tick.
        worker.note_lateness(clock::now(), &mut account);
        account.cpu_us = time::micros(clock::thread_cpu() - cpu_before);
        account.napped_us = Some(time::micros(worker.nap.total()));
        account.connections = worker.pool.account();
        Ok(account)
    })
}

impl Worker {
    fn new(assignment: Assignment, nap: Arc<Nap>) -> Self {
        Self {
            api: Api::of(&assignment.cell.work),
            pool: Pool::new(assignment.endpoint.clone(), assignment.demand),
            watches: Watches::new(assignment.cell.timeout.0, assignment.cell.stall_timeout.0),
            traffic: Traffic::default(),
            absences: Absences::default(),
            tick_due: Default::default(),
            latest_ttft: Default::default(),
            nap,
            stopping: Notify::new(),
            assignment,
        }
    }

    /// Takes a slot, then a request, waits until it is due, and starts it. A closed loop has no
    /// due times and an open one may have no slots; that is all the difference between them.
    async fn send_all(self: Rc<Self>, mut timer: Timer) -> std::io::Result<()> {
        let Assignment { shared, slots, cell, .. } = &self.assignment;
        // Each request sends back the time at which it freed its slot.
        let (free, mut freed) = mpsc::unbounded_channel::<Nanos>();
        let mut unopened =
            slots.iter().flatten().map(|&slot| schedule::slot_opens(&cell.load, slot)).peekable();
        loop {
            let opens = unopened.peek().map(|&opens| shared.origin() + opens);
            let free_since = tokio::select! {
                biased;
                () = std::future::ready(()), if slots.is_none() => 0,
                outcome = timer.sleep_until(opens.unwrap_or(0)), if opens.is_some() => {
                    outcome?;
                    unopened.next().unwrap_or(0)
                }
                Some(at) = freed.recv(), if slots.is_some() => at,
                () = self.stopping.notified() => break,
            };
            if cell.lanes().is_some() {
                let Some(agent) = shared.take_session().await else { break };
                let lane =
                    session::occupy_slot(self.clone(), None, agent, free_since, free.clone());
                tokio::task::spawn_local(lane);
                continue;
            }
            let Some((ticket, task)) = shared.take().await else { break };

            let ready = free_since.max(ticket.due.unwrap_or(0));
            let cut_short = async {
                while shared.elapsed() < shared.cut_off.get() {
                    self.stopping.notified().await;
                }
            };
            self.nap.wake_by(Some(shared.origin() + ready));
            tokio::select! {
                biased;
                outcome = timer.sleep_until(shared.origin() + ready) => outcome?,
                // With no drain, the cut-off is the very time that the last request is due.
                () = cut_short => if shared.elapsed() < ready { break },
            }
            self.nap.wake_by(None);
            let (worker, free) = (self.clone(), free.clone());
            match task {
                Task::Request(job) => tokio::task::spawn_local(prefetched(
                    worker.occupy_slot(ticket, job, ready, free),
                )),
                Task::Session(agent) => tokio::task::spawn_local(session::occupy_slot(
                    worker,
                    Some(ticket),
                    agent,
                    ready,
                    free,
                )),
            };
            if ticket.due.is_some() {
                // However far behind the schedule is, replies must still be read.
                tokio::task::consume_budget().await;
            }
        }
        // The channel closes when the last request in flight drops its sender.
        drop(free);
        while freed.recv().await.is_some() {}
        Ok(())
    }

    /// Sends a request, and any later turns of its conversation.
    ///
    /// Every token finds this future cold in the CPU's caches, so what tokens do not need is boxed.
    async fn occupy_slot(
        self: Rc<Self>,
        ticket: Ticket,
        mut job: Box<Job>,
        mut ready: Nanos,
        free: mpsc::UnboundedSender<Nanos>,
    ) {
        let Assignment { slots, finished, .. } = &self.assignment;
        let freed = loop {
            let rest = job.rest.take();
            // A block of its own, so that the future need not keep room for the exchange.
            let (ended, released, next) = {
                let exchange = self.exchange(ticket, job, ready).await;
                let (ended, released) = (exchange.ended, exchange.released());
                let reply = &exchange.reply;
                let rest = rest.filter(|_| exchange.status == Status::Ok);
                let next = rest.map(|rest| (rest, reply.content.clone(), reply.input_tokens));
                // The receiver is gone only when the cell has already failed.
                let _ = finished.send(exchange);
                (ended, released, next)
            };
            let Some((rest, reply, input_tokens)) = next else { break released };
            ready = released.max(ended + rest.pause());
            job = Box::new(rest.after(reply, input_tokens));
            if !Box::pin(self.wait_until(ready)).await {
                break released;
            }
        };
        if slots.is_some() {
            let _ = free.send(freed);
        }
    }

    /// Waits until a turn is due. Returns false if sending stops first.
    async fn wait_until(&self, due: Nanos) -> bool {
        let shared = &self.assignment.shared;
        let last_send = || shared.stop.get().min(shared.cut_off.get());
        while let Some(left @ 1..) = due.min(last_send()).checked_sub(shared.elapsed()) {
            tokio::time::sleep(Duration::from_nanos(left.min(LOOK_EVERY))).await;
        }
        due < last_send()
    }

    fn request(&self, job: &mut Job) -> Box<http::Request<Payload>> {
        let Assignment { endpoint, uri, session_headers, id_prefix, keeps_bodies, .. } =
            &self.assignment;
        let body = if *keeps_bodies { job.body.clone() } else { std::mem::take(&mut job.body) };
        let mut request = endpoint.request(uri, Some(body));
        if let Some(prefix) = id_prefix {
            let id = format!("{prefix}{}", job.id)
                .try_into()
                .expect("ids and their prefix are printable");
            request.headers_mut().insert("x-request-id", id);
        }
        for name in session_headers {
            // A request that is in no session is one by itself.
            let id = agent_id(job.asked.session.as_ref().unwrap_or(&job.id), job.asked.sub_agent);
            request.headers_mut().insert(name, id.parse().expect("ids are letters and digits"));
        }
        Box::new(request)
    }

    async fn exchange(&self, ticket: Ticket, mut job: Box<Job>, ready: Nanos) -> Box<Exchange> {
        let Assignment { shared, cell, .. } = &self.assignment;
        let request = self.request(&mut job);
        let watch = self.watches.add(clock::now());
        let reply = match job.asked.inputs {
            Some(inputs) => Reply::of_batch(self.api, inputs, job.asked.dimensions),
            None => Reply::new(self.api, job.asked.output_tokens),
        };
        let opens_a_job = job.asked.opens_a_job();
        let mut listener = Listener::new(reply, &watch, &self.traffic, &self.absences)
            .counted_in(opens_a_job.then_some(&shared.jobs_begun))
            .hanging_up_after(job.hang_up.map(|when| self.plan_hang_up(when, &watch)));
        let mut attempt = Attempt::default();
        shared.peak_in_flight.fetch_max(shared.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
        let outcome =
            watch.guard(pin!(self.pool.exchange(request, &mut attempt, &mut listener))).await;
        shared.in_flight.fetch_sub(1, Relaxed);
        let Job { id, asked, body, .. } = *job;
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
        let failed_body = error.is_some().then_some(body);
        Box::new(Exchange {
            ticket,
            id,
            asked,
            ready,
            sent,
            ended,
            status,
            error,
            failed_body,
            reply,
            reads,
        })
    }

    /// Returns the tokens after which to hang up, if it has not been done by then.
    fn plan_hang_up(&self, when: HangUp, watch: &Rc<Watch>) -> u32 {
        match when {
            HangUp::Reading(tokens) => tokens,
            HangUp::Waiting(share) => {
                let ttft = self.latest_ttft.get().unwrap_or(FIRST_GUESS_OF_TTFT);
                // The timer fires up to a millisecond late.
                watch.cancel_after(
                    ((share * ttft as f64) as Nanos).saturating_sub(MILLISECOND).max(1),
                );
                1
            }
        }
    }

    /// Takes account of how far the tick is overdue.
    fn note_lateness(&self, now: Nanos, account: &mut WorkerAccount) {
        let due = self.tick_due.get();
        let away = now.saturating_sub(due);
        self.absences.note(due, now);
        if away < LATE {
            return;
        }
        self.watches.excuse(away, now);
        account.late_us += time::micros(away - LATE);
        if away >= PAUSE {
            account.pauses_us.push(time::micros(away));
        }
    }

    /// When the next tick is due: at its usual time, or sooner to meet a deadline exactly.
    fn tick_after(&self, latest: Nanos) -> Nanos {
        let shared = &self.assignment.shared;
        let deadlines = [shared.stop.get(), shared.cut_off.get()];
        deadlines.into_iter().filter(|&at| at > latest).fold(latest + TICK, Nanos::min)
    }

    /// Enforces the time limits and looks after the pool. Never returns unless the timer fails.
    async fn tick(&self, mut timer: Timer, account: &mut WorkerAccount) -> std::io::Result<()> {
        let shared = &self.assignment.shared;
        let origin = shared.origin();
        let mut now = 0;
        let mut gauge = Gauge::new(clock::thread_cpu());
        loop {
            // No time lies between one tick and the next, so no pause can go unseen.
            let before = now;
            self.tick_due.set(origin + self.tick_after(before));
            timer.sleep_until(self.tick_due.get()).await?;
            now = shared.elapsed();
            self.note_lateness(origin + now, account);
            let events = self.traffic.events.take();
            let inexact = self.traffic.inexact.take();
            shared.events.fetch_add(events, Relaxed);
            let cut_off = now >= shared.cut_off.get();
            let streams = self.watches.inspect(origin + before, origin + now, cut_off);
            // Multiplexed streams share reads, and a nap would have more of them share a stamp.
            if self.assignment.demand.multiplex.is_none() {
                let period = Period { length: now - before, events, inexact, streams };
                self.nap.review(origin + now, period, gauge.is_busy(now, clock::thread_cpu));
            }
            if now >= shared.stop.get().min(shared.cut_off.get()) {
                self.stopping.notify_one();
            } else {
                self.pool.maintain();
            }
        }
    }
}
