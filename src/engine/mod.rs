//! Runs one cell and emits its records.
//!
//! Feed threads build bodies, workers send them and read the replies, and the calling thread
//! turns what the workers hand over into records. Every queue between them is bounded.

mod absence;
pub mod exchange;
mod feed;
pub mod live;
pub mod nap;
mod output;
mod setup;
mod shared;
pub mod watch;
mod watchdog;
mod worker;

use crate::model::account::Account;
use crate::model::failure::{Failure, FailureKind};
use crate::model::load::Warmup;
use crate::model::record::{Phase, Record, Status};
use crate::model::time::{self, MICROSECOND, Nanos};
use crate::schedule::{self, Schedule};
use crate::sys::clock;
use anyhow::{Result, anyhow};
use exchange::Exchange;
use feed::Feed;
use live::Live;
pub use setup::Setup;
use shared::{Shared, Source};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use watchdog::Limits;

/// The calling thread wakes this often to collect. Workers never have to wake it.
const COLLECT_EVERY: Duration = Duration::from_millis(20);
const QUEUED_EXCHANGES: usize = 4096;

/// Takes what a cell produces, on the thread that called [`run`].
pub trait Observer {
    /// Called when all is ready, just before the first request.
    fn starting(&mut self) -> Result<()>;
    fn record(&mut self, record: Record) -> Result<()>;
    /// Called a few dozen times a second.
    fn tick(&mut self, live: &Live) -> Result<()>;
    /// Whether more requests are needed to tell a verdict. Asked after each tick.
    fn verdict_is_open(&mut self, elapsed: Nanos) -> bool;
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    Interrupted,
    /// Stopped early by the watchdog, or because most requests were failing like this.
    Failing(Failure),
}

pub fn run(setup: &Setup, observer: &mut impl Observer) -> Result<(Ending, Account)> {
    let load = &setup.cell.load;
    std::thread::scope(|scope| {
        let warmups = match schedule::warmup(load) {
            Warmup::Requests(count) if load.ramp.0 == 0 => Some(count),
            _ => None,
        };
        let (warmup, warmup_builder) = Feed::start(scope, setup, Phase::Warmup, warmups);
        let (measure, builder) = Feed::start(scope, setup, Phase::Measure, load.requests);
        warmup.wait_until_full();
        measure.wait_until_full();
        let schedule = Schedule::new(load, setup.cell.work.seed, setup.workload.times.clone())
            .share(setup.shard);
        let shared = Arc::new(Shared::new(Source { schedule, warmup, measure }));

        let (finished, exchanges) = mpsc::sync_channel(QUEUED_EXCHANGES);
        let (ready, all_ready) = mpsc::channel::<()>();
        let spawn = |number| {
            let (assignment, ready) = (setup.assign(number, &shared, &finished), ready.clone());
            scope.spawn(move || worker::run(assignment, ready))
        };
        let workers: Vec<_> = (0..setup.threads()).map(spawn).collect();
        drop((finished, ready));
        let _ = all_ready.recv();

        let start = wait_for_start(setup);
        let started = if start.is_ok() { observer.starting() } else { Ok(()) };
        shared.stop.advance(start.is_err().then_some(0));
        shared
            .start
            .get_or_init(|| start.as_ref().ok().copied().flatten().unwrap_or_else(clock::now));
        let cpu_before = clock::thread_cpu();
        let ending = started
            .and_then(|()| collect(setup, &shared, exchanges, observer))
            .map(|ending| start.err().unwrap_or(ending))
            .inspect_err(|_| shared.abort());
        let workers: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        let (end, peak_in_flight) = (shared.elapsed(), shared.peak_in_flight.load(Relaxed));
        let ending = ending?;
        for ticket in shared.source.blocking_lock().schedule.unsent(end.min(shared.stop.get())) {
            observer.record(exchange::unsent(
                ticket,
                setup.workload.id(ticket.phase, ticket.index),
                end,
            ))?;
        }
        // This closes the feeds, which ends their threads.
        drop(shared);
        let building: u64 = [warmup_builder, builder]
            .into_iter()
            .map(|builder| joined(builder.join()))
            .sum::<Result<_>>()?;
        let workers = workers.into_iter().map(joined).collect::<Result<_>>()?;
        let support_cpu_us = time::micros(building + clock::thread_cpu() - cpu_before);
        Ok((
            ending,
            Account { wall_us: time::micros(end), peak_in_flight, workers, support_cpu_us },
        ))
    })
}

/// Returns any agreed start a moment before it comes; the workers' own timers wait out the rest.
fn wait_for_start(setup: &Setup) -> Result<Option<Nanos>, Ending> {
    let Some(start) = setup.start else { return Ok(None) };
    if let Some(by) = clock::now().checked_sub(start) {
        return Err(Ending::Failing(late(by)));
    }
    while Duration::from_nanos(start.saturating_sub(clock::now())) > 5 * COLLECT_EVERY {
        if setup.interrupt.is_raised() {
            return Err(Ending::Interrupted);
        }
        std::thread::sleep(COLLECT_EVERY);
    }
    Ok(Some(start))
}

/// The failure of a cell that was ready only this long after its agreed start.
pub fn late(by: Nanos) -> Failure {
    let message = format!(
        "it was {:.1} s late for its agreed start, and sent nothing; give a later --start-at or a \
         longer --start-every, and check that the machines' clocks agree",
        time::seconds(by).max(0.1)
    );
    Failure::new(FailureKind::Late, message)
}

fn joined<T>(thread: std::thread::Result<Result<T>>) -> Result<T> {
    thread.map_err(|_| anyhow!("a thread of the engine panicked"))?
}

/// Records exchanges until every worker has gone, ending the cell early if there is cause.
fn collect(
    setup: &Setup,
    shared: &Shared,
    exchanges: mpsc::Receiver<Box<Exchange>>,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let (mut live, mut ending) = (Live::new(shared.origin()), Ending::Completed);
    let mut limits = Limits::new(setup);
    loop {
        let mut workers_left = true;
        for _ in 0..QUEUED_EXCHANGES {
            let exchange = match exchanges.try_recv() {
                Ok(exchange) => exchange,
                Err(reason) => {
                    workers_left = reason == mpsc::TryRecvError::Empty;
                    break;
                }
            };
            let record = exchange.into_record(shared.origin(), setup.client.save_output);
            if let (Status::Ok, Some(e2e_us)) = (record.status, record.e2e_us()) {
                shared.first_latency.get_or_init(|| e2e_us * MICROSECOND);
            }
            live.add(&record);
            observer.record(record)?;
        }
        (live.elapsed, live.in_flight, live.events) =
            (shared.elapsed(), shared.in_flight.load(Relaxed), shared.events.load(Relaxed));
        observer.tick(&live)?;
        shared.verdict_is_open.store(observer.verdict_is_open(live.elapsed), Relaxed);
        if !workers_left {
            return Ok(ending);
        }
        if ending == Ending::Completed {
            let over_a_limit = limits.check(&live);
            let failing = live.mostly_failing().cloned().or(over_a_limit).map(Ending::Failing);
            if let Some(early) =
                setup.interrupt.is_raised().then_some(Ending::Interrupted).or(failing)
            {
                ending = early;
                shared.abort();
            }
        }
        std::thread::sleep(COLLECT_EVERY);
    }
}
