//! Runs one cell and emits its records.
//!
//! Feed threads build request bodies. Workers send them and read the replies. The calling thread converts the
//! workers' finished exchanges to records. Every queue between these threads is bounded.

mod absence;
mod assignment;
mod collector;
pub mod exchange;
mod feed;
pub mod live;
mod observer;
pub mod read_batching;
mod sender;
mod session_runner;
mod slots;

mod setup;
mod shared;
pub mod watch;
mod watchdog;
mod worker;

use crate::model::account::{Account, WorkerAccount};
use crate::model::failure::{Failure, FailureKind};
use crate::model::load::{Load, Warmup};
use crate::model::record::Phase;
use crate::model::time::{self, Nanos};
use crate::schedule::{self, Schedule};
use crate::sys::clock;
use anyhow::{Result, anyhow};
use collector::QUEUED_EXCHANGES;
use exchange::Exchange;
use feed::Feed;
pub use observer::{Course, Ending, Observer};
pub use setup::Setup;
use shared::{Shared, Supply};
use slots::Slots;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

/// The workers are released this long before an agreed start. Their own timers wait for the remaining time.
const HEAD_START: Duration = Duration::from_millis(100);

/// While the engine waits for an agreed start, it checks for Ctrl-C this often.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The message for a late cell shows one decimal, and must not say that the cell was 0.0 s late.
const MIN_LATENESS_SECONDS: f64 = 0.1;

/// A cell's workers, and the queue on which they send finished requests.
struct Workers<'scope> {
    workers: Vec<ScopedJoinHandle<'scope, Result<WorkerAccount>>>,
    exchanges: mpsc::Receiver<Box<Exchange>>,
}

pub fn run(setup: &Setup, observer: &mut impl Observer) -> Result<(Ending, Account)> {
    let load = &setup.cell.load;
    std::thread::scope(|scope| {
        // In a closed loop of sessions, the warm-up is the first requests of the measured sessions.
        let warmups =
            if setup.cell.load.session_slots().is_some() { Some(0) } else { warmup_count(load) };
        let opening = setup.opening_streams();
        let measured_at_once = if warmups == Some(0) { opening } else { 0 };
        let (warmup, warmup_builder) = Feed::start(scope, setup, Phase::Warmup, warmups, opening);
        let (measure, measure_builder) =
            Feed::start(scope, setup, Phase::Measure, load.requests, measured_at_once);
        warmup.wait_until_full();
        measure.wait_until_full();
        let schedule = Schedule::of(setup.cell, setup.workload.times.clone()).share(setup.shard);
        let (slots, action_builder) = Slots::start(scope, setup);
        let shared = Arc::new(Shared::new(Supply { schedule, warmup, measure }, slots));
        let Workers { workers, exchanges } = start_workers(scope, setup, &shared);

        let started = start(setup, &shared, observer);
        let cpu_before = clock::thread_cpu();
        let ending = started.and_then(|early_ending| {
            let ending = collector::collect(setup, &shared, exchanges, observer)?;
            Ok(early_ending.unwrap_or(ending))
        });
        if ending.is_err() {
            shared.abort();
        }
        let workers: Vec<_> = workers.into_iter().map(ScopedJoinHandle::join).collect();
        let end = shared.elapsed();
        let peak_in_flight = shared.peak_in_flight.load(Relaxed);
        let ending = ending?;
        record_unsent(setup, &shared, end, observer)?;

        // This closes the feeds, which ends their threads.
        drop(shared);
        let building_cpu = joined(warmup_builder.join())? + joined(measure_builder.join())?;
        let building_cpu = building_cpu + joined(action_builder.join().map(Ok))?;
        let account = Account {
            wall_us: time::micros(end),
            peak_in_flight,
            workers: workers.into_iter().map(joined).collect::<Result<_>>()?,
            support_cpu_us: time::micros(building_cpu + clock::thread_cpu() - cpu_before),
        };
        Ok((ending, account))
    })
}

/// The number of warm-up requests. None if the number depends on how long the requests take.
fn warmup_count(load: &Load) -> Option<u64> {
    let is_open_ended = load.margin_of_error().is_some() && load.warmup.is_none();
    match schedule::warmup(load) {
        Warmup::Requests(count) if load.ramp.0 == 0 && !is_open_ended => Some(count),
        _ => None,
    }
}

/// Returns once every worker has opened its connections.
fn start_workers<'scope>(
    scope: &'scope Scope<'scope, '_>,
    setup: &Setup,
    shared: &Arc<Shared>,
) -> Workers<'scope> {
    let (finished, exchanges) = mpsc::sync_channel(QUEUED_EXCHANGES);
    // Nothing is sent on this channel. It closes when the last worker drops its sender.
    let (ready, all_ready) = mpsc::channel::<()>();
    let mut workers = Vec::new();
    for number in 0..setup.threads() {
        let assignment = setup.assign(number);
        let (shared, finished, ready) = (shared.clone(), finished.clone(), ready.clone());
        workers.push(scope.spawn(move || worker::run(assignment, shared, finished, ready)));
    }
    drop(ready);
    let _ = all_ready.recv();
    Workers { workers, exchanges }
}

/// Releases the workers. This must happen in every case, or they would wait forever. Returns an ending if the
/// cell is cancelled before it has sent anything.
fn start(setup: &Setup, shared: &Shared, observer: &mut impl Observer) -> Result<Option<Ending>> {
    if let Some(early_ending) = wait_for_agreed_start(setup) {
        shared.stop.advance(Some(0));
        shared.start.get_or_init(clock::now);
        return Ok(Some(early_ending));
    }
    let notified = observer.starting();
    shared.start.get_or_init(|| setup.start.unwrap_or_else(clock::now));
    notified?;
    Ok(None)
}

/// Waits until shortly before the agreed start, if there is one. Returns an ending if the cell must not
/// start.
fn wait_for_agreed_start(setup: &Setup) -> Option<Ending> {
    let start = setup.start?;
    if let Some(by) = clock::now().checked_sub(start) {
        return Some(Ending::Failing(late(by)));
    }
    while Duration::from_nanos(start.saturating_sub(clock::now())) > HEAD_START {
        if setup.interrupt.is_raised() {
            return Some(Ending::Interrupted);
        }
        std::thread::sleep(INTERRUPT_CHECK_INTERVAL);
    }
    None
}

/// Records the arrivals that were due before the cell's `end` but were never sent.
fn record_unsent(
    setup: &Setup,
    shared: &Shared,
    end: Nanos,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut supply = shared.supply.blocking_lock();
    for ticket in supply.schedule.unsent(end.min(shared.stop.get())) {
        let id = setup.workload.id(ticket.phase, ticket.index);
        observer.record(exchange::unsent(ticket, id, end))?;
    }
    Ok(())
}

/// The failure of a cell that became ready `by` nanoseconds after its agreed start.
pub fn late(by: Nanos) -> Failure {
    let message = format!(
        "the client was {:.1} s late for its start time, so it sent nothing; give a later \
         --start-at or a longer --start-every, and check that the machines' clocks agree",
        time::seconds(by).max(MIN_LATENESS_SECONDS)
    );
    Failure::new(FailureKind::Late, message)
}

fn joined<T>(thread: std::thread::Result<Result<T>>) -> Result<T> {
    thread.map_err(|_| anyhow!("a thread of the engine panicked"))?
}
