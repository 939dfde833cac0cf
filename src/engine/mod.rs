//! Runs one cell and emits its records.
//!
//! Feed threads build bodies, workers send them and read the replies, and the calling thread
//! turns what the workers hand over into records. Every queue between them is bounded.

pub mod account;
pub mod exchange;
mod feed;
pub mod live;
mod shared;
pub mod watch;
mod worker;

use crate::interrupt::Interrupt;
use crate::plan::cell::Cell;
use crate::plan::settings::ClientSettings;
use crate::plan::units::Warmup;
use crate::record::{Failure, Phase, Record, Status};
use crate::schedule::{self, Schedule};
use crate::sys::clock::{self, MICROSECOND};
use crate::transport::{Demand, Endpoint};
use crate::workload::Workload;
use account::Account;
use anyhow::{Result, anyhow};
use exchange::Exchange;
use feed::Feed;
use live::Live;
use shared::{Shared, Source};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use worker::Assignment;

/// The calling thread wakes this often to collect. Workers never have to wake it.
const COLLECT_EVERY: Duration = Duration::from_millis(20);
const QUEUED_EXCHANGES: usize = 4096;
const STREAMS_PER_THREAD: usize = 256;

pub struct Setup<'a> {
    pub cell: &'a Cell,
    pub workload: &'a Workload,
    pub endpoint: &'a Arc<Endpoint>,
    pub uri: http::Uri,
    /// The server closes every connection after one reply.
    pub single_use: bool,
    pub client: &'a ClientSettings,
    pub interrupt: &'a Interrupt,
}

/// Takes what a cell produces, on the thread that called [`run`].
pub trait Observer {
    fn started(&mut self) -> Result<()>;
    fn record(&mut self, record: Record) -> Result<()>;
    /// Called a few dozen times a second.
    fn tick(&mut self, live: &Live) -> Result<()>;
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    Interrupted,
    /// Stopped early because most requests were failing, like this one.
    Failing(Failure),
}

pub fn run(setup: &Setup, observer: &mut impl Observer) -> Result<(Ending, Account)> {
    let load = &setup.cell.load;
    std::thread::scope(|scope| {
        let warmups = match schedule::warmup(load) {
            Warmup::Requests(count) if load.ramp.0 == 0 => Some(count),
            _ => None,
        };
        let (warmup, warmup_builder) =
            Feed::start(scope, setup.workload, Phase::Warmup, warmups, setup.streams());
        let (measure, builder) =
            Feed::start(scope, setup.workload, Phase::Measure, load.requests, setup.streams());
        warmup.wait_until_full();
        measure.wait_until_full();
        let schedule = Schedule::new(load, setup.cell.work.seed);
        let shared = Arc::new(Shared::new(Source { schedule, warmup, measure, last_due: 0 }));

        let (finished, exchanges) = mpsc::sync_channel(QUEUED_EXCHANGES);
        let (ready, all_ready) = mpsc::channel::<()>();
        let spawn = |number| {
            let (assignment, ready) = (setup.assign(number, &shared, &finished), ready.clone());
            scope.spawn(move || worker::run(assignment, ready))
        };
        let workers: Vec<_> = (0..setup.threads()).map(spawn).collect();
        drop((finished, ready));
        let _ = all_ready.recv();

        let started = observer.started();
        shared.start.get_or_init(clock::now);
        let cpu_before = clock::thread_cpu();
        let ending = started
            .and_then(|()| collect(setup, &shared, exchanges, observer))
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
        let building: u64 =
            [warmup_builder, builder].into_iter().flat_map(|builder| builder.join()).sum();
        let workers = workers
            .into_iter()
            .map(|joined| joined.map_err(|_| anyhow!("a worker thread panicked"))?)
            .collect::<Result<_>>()?;
        let support_cpu_us = clock::micros(building + clock::thread_cpu() - cpu_before);
        Ok((
            ending,
            Account { wall_us: clock::micros(end), peak_in_flight, workers, support_cpu_us },
        ))
    })
}

/// Records exchanges until every worker has gone, ending the cell early if there is cause.
fn collect(
    setup: &Setup,
    shared: &Shared,
    exchanges: mpsc::Receiver<Exchange>,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let (mut live, mut ending) = (Live::new(), Ending::Completed);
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
            let record = exchange.into_record(setup.cell, shared.origin());
            if let (Status::Ok, Some(e2e_us)) = (record.status, record.e2e_us()) {
                shared.first_latency.get_or_init(|| e2e_us * MICROSECOND);
            }
            live.add(&record);
            observer.record(record)?;
        }
        (live.elapsed, live.in_flight, live.events) =
            (shared.elapsed(), shared.in_flight.load(Relaxed), shared.events.load(Relaxed));
        observer.tick(&live)?;
        if !workers_left {
            return Ok(ending);
        }
        if ending == Ending::Completed {
            let failing = live.mostly_failing().cloned().map(Ending::Failing);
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

/// The streams to be ready for at the start: the limit, or a second of arrivals.
pub fn expected_streams(cell: &Cell) -> usize {
    let arrivals = cell.load.rate.map(|rate| (rate.ceil() as usize).min(4 * STREAMS_PER_THREAD));
    arrivals
        .into_iter()
        .chain(cell.load.concurrency.map(|streams| streams as usize))
        .min()
        .unwrap_or(1)
}

impl Setup<'_> {
    fn streams(&self) -> usize {
        expected_streams(self.cell)
    }

    fn threads(&self) -> usize {
        let most = self.cell.load.concurrency.map_or(usize::MAX, |streams| streams as usize);
        let cores = self
            .client
            .cpus
            .as_ref()
            .map_or_else(|| crate::sys::process::cores() - 1, |cpus| cpus.0.len());
        // Streams pile up in an open loop, to a number that cannot be known beforehand.
        let streams =
            self.cell.load.rate.map_or(most, |rate| most.min((rate * 16.0).min(8192.0) as usize));
        let default = streams.div_ceil(STREAMS_PER_THREAD).min(cores).max(1);
        self.client.threads.map_or(default, usize::from).min(most)
    }

    fn assign(
        &self,
        number: usize,
        shared: &Arc<Shared>,
        finished: &mpsc::SyncSender<Exchange>,
    ) -> Assignment {
        let (load, threads) = (&self.cell.load, self.threads());
        let slots: Option<Vec<u32>> =
            load.concurrency.map(|streams| (number as u32..streams).step_by(threads).collect());
        let most = slots.as_ref().map(Vec::len);
        // An open loop gets spares for a tenth of a second of arrivals. A closed one needs them
        // only to replace closed connections, and each idle one holds a thread of llama.cpp's.
        let spare = match load.rate {
            Some(rate) => ((rate / 10.0) as usize / threads + 2).min(STREAMS_PER_THREAD),
            None => most.unwrap_or(0).div_ceil(8),
        };
        Assignment {
            cell: self.cell.clone(),
            endpoint: self.endpoint.clone(),
            uri: self.uri.clone(),
            first_streams: most
                .filter(|_| load.rate.is_none() && load.ramp.0 == 0)
                .unwrap_or(spare.min(most.unwrap_or(spare))),
            slots,
            demand: Demand { most, spare, single_use: self.single_use },
            cpu: self.client.cpus.as_ref().map(|cpus| cpus.0[number % cpus.0.len()]),
            shared: shared.clone(),
            finished: finished.clone(),
        }
    }
}
