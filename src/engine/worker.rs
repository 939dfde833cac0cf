//! A worker thread: one runtime, its own connections, and the one loop that starts the sessions of every load.

use super::assignment::Assignment;
use super::exchange::Exchange;
use super::read_batching::{Period, ReadBatching};
use super::sender::Sender;
use super::session_runner;
use super::shared::Shared;
use crate::model::account::WorkerAccount;
use crate::model::time::{self, MILLISECOND, Nanos};
use crate::schedule;
use crate::sys::cache::Prefetched;
use crate::sys::timer::Timer;
use crate::sys::{self, clock, process};
use anyhow::{Context, Result};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use tokio::sync::{Notify, mpsc};

/// How often the worker checks time limits and measures its own lateness.
const TICK: Nanos = 20 * MILLISECOND;

/// A tick later than this means that the thread was busy or had no CPU.
const LATE: Nanos = 5 * MILLISECOND;

/// A tick later than this is a pause. Every pause is reported to the user, however long the cell is.
const PAUSE: Nanos = 400 * MILLISECOND;

/// Hundreds of sessions can be due at once, and tokens arrive while they start. So the worker reads its sockets
/// after each group of this many starts, which takes about 0.3 ms.
const STARTS_BETWEEN_READS: u64 = 8;

struct Worker {
    sender: Rc<Sender>,
    read_batching: Arc<ReadBatching>,
    /// Notified on every tick after sending must stop.
    stopping: Notify,
}

/// Runs a worker to the end of the cell. `ready` is dropped once its connections are open.
#[inline(never)] // `scripts/count_instructions.py` counts what is done within it
pub fn run(
    assignment: Assignment,
    shared: Arc<Shared>,
    finished: SyncSender<Box<Exchange>>,
    ready: impl Sized,
) -> Result<WorkerAccount> {
    let _pinned = match assignment.cpu {
        Some(cpu) => Some(process::pin(&[cpu]).context("cannot pin a worker")?),
        None => None,
    };
    let read_batching = Arc::<ReadBatching>::default();
    let hook = read_batching.clone();
    sys::runtime_with(move || hook.take())?.block_on(async {
        let sender = Rc::new(Sender::new(assignment, shared, finished));
        let worker =
            Rc::new(Worker { sender: sender.clone(), read_batching, stopping: Notify::new() });
        let send_timer = Timer::new()?;
        let tick_timer = Timer::new()?;
        sender.pool.fill(sender.assignment.first_streams).await;
        drop(ready);
        sender.tick_due.set(sender.shared.origin() + TICK);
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
        account.batching_us = Some(time::micros(worker.read_batching.total()));
        account.connections = sender.pool.account();
        Ok(account)
    })
}

impl Worker {
    /// Takes a slot, takes a session, waits until the session is due, and starts it. The only differences
    /// between the loops are that a closed loop has no due times and an open loop may have no slots.
    async fn send_all(self: Rc<Self>, mut timer: Timer) -> std::io::Result<()> {
        let Assignment { slots, cell, .. } = &self.sender.assignment;
        let shared = &self.sender.shared;
        // Each session sends back the time at which it freed its slot.
        let (free, mut freed) = mpsc::unbounded_channel::<Nanos>();
        let mut unopened =
            slots.iter().flatten().map(|&slot| schedule::slot_opens(&cell.load, slot)).peekable();
        for started in 1u64.. {
            let opens = unopened.peek().map(|&opens| shared.origin() + opens);
            let free_since = tokio::select! {
                biased;
                () = std::future::ready(()), if slots.is_none() => {
                    while freed.try_recv().is_ok() {}
                    0
                }
                outcome = timer.sleep_until(opens.unwrap_or(0)), if opens.is_some() => {
                    outcome?;
                    unopened.next().unwrap_or(0)
                }
                Some(at) = freed.recv(), if slots.is_some() => at,
                () = self.stopping.notified() => break,
            };
            let Some((ticket, session)) = shared.take().await else { break };
            let due = ticket.and_then(|ticket| ticket.due);
            let ready = free_since.max(due.unwrap_or(0));
            let cut_short = async {
                while shared.elapsed() < shared.cut_off.get() {
                    self.stopping.notified().await;
                }
            };
            self.read_batching.wake_by(Some(shared.origin() + ready));
            tokio::select! {
                biased;
                outcome = timer.sleep_until(shared.origin() + ready) => outcome?,
                // With no drain, the cut-off is exactly the time at which the last request is due.
                () = cut_short => if shared.elapsed() < ready { break },
            }
            self.read_batching.wake_by(None);
            let session = session_runner::play(
                self.sender.clone(),
                ticket,
                Box::new(session),
                ready,
                Some(free.clone()),
            );
            tokio::task::spawn_local(Prefetched(session));
            if started % STARTS_BETWEEN_READS == 0 {
                // This returns after the runtime has polled for I/O, and after the tasks that the I/O woke.
                tokio::task::yield_now().await;
            }
        }
        // The channel closes when the last session drops its sender.
        drop(free);
        while freed.recv().await.is_some() {}
        Ok(())
    }

    /// Records how late the current tick is.
    fn note_lateness(&self, now: Nanos, account: &mut WorkerAccount) {
        let due = self.sender.tick_due.get();
        let away = now.saturating_sub(due);
        self.sender.absences.note(due, now);
        if away < LATE {
            return;
        }
        self.sender.watches.excuse(away, now);
        account.late_us += time::micros(away - LATE);
        if away >= PAUSE {
            account.pauses_us.push(time::micros(away));
        }
    }

    /// When the next tick is due: at its usual time, or sooner to meet a deadline exactly.
    fn tick_after(&self, latest: Nanos) -> Nanos {
        let shared = &self.sender.shared;
        let deadlines = [shared.stop.get(), shared.cut_off.get()];
        deadlines.into_iter().filter(|&at| at > latest).fold(latest + TICK, Nanos::min)
    }

    /// Enforces the time limits and maintains the pool. Never returns unless the timer fails.
    async fn tick(&self, mut timer: Timer, account: &mut WorkerAccount) -> std::io::Result<()> {
        let shared = &self.sender.shared;
        let origin = shared.origin();
        let mut now = 0;
        loop {
            // Each interval starts exactly where the previous interval ended, so no pause is missed.
            let before = now;
            self.sender.tick_due.set(origin + self.tick_after(before));
            timer.sleep_until(self.sender.tick_due.get()).await?;
            now = shared.elapsed();
            self.note_lateness(origin + now, account);
            let events = self.sender.traffic.events.take();
            let inexact = self.sender.traffic.inexact.take();
            shared.events.fetch_add(events, Relaxed);
            let cut_off = now >= shared.cut_off.get();
            let streams = self.sender.watches.inspect(origin + before, origin + now, cut_off);
            // Multiplexed streams share reads, and read batching would make more of them share a timestamp.
            if self.sender.assignment.demand.multiplex.is_none() {
                let period = Period { length: now - before, events, inexact, streams };
                self.read_batching.review(origin + now, period);
            }
            if now >= shared.stop.get().min(shared.cut_off.get()) {
                self.stopping.notify_one();
            } else {
                self.sender.pool.maintain();
            }
        }
    }
}
