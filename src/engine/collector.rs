//! Converts the workers' finished exchanges to records, and ends a cell early if necessary.

use super::exchange::Exchange;
use super::live::Live;
use super::observer::{Course, Ending, Observer};
use super::setup::Setup;
use super::shared::Shared;
use super::watchdog::CellLimits;
use crate::model::record::Status;
use crate::model::time::MICROSECOND;
use crate::protocol::validation::Validator;
use anyhow::Result;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

/// The collecting thread wakes this often. Workers never have to wake it.
const COLLECT_EVERY: Duration = Duration::from_millis(20);

/// The most requests that can wait to be recorded. When the queue is full, workers block.
pub const QUEUED_EXCHANGES: usize = 4096;

struct Collector<'a> {
    setup: &'a Setup<'a>,
    shared: &'a Shared,
    exchanges: Receiver<Box<Exchange>>,
    live: Live,
    limits: CellLimits,
    validator: Validator,
    workers_are_gone: bool,
}

/// Records exchanges until every worker has exited.
pub fn collect(
    setup: &Setup,
    shared: &Shared,
    exchanges: Receiver<Box<Exchange>>,
    observer: &mut impl Observer,
) -> Result<Ending> {
    let mut collector = Collector {
        setup,
        shared,
        exchanges,
        live: Live::new(shared.origin()),
        limits: CellLimits::new(setup),
        validator: Validator::default(),
        workers_are_gone: false,
    };
    let mut ending = Ending::Completed;
    loop {
        collector.record_waiting(observer)?;
        collector.tick(observer)?;
        if collector.workers_are_gone {
            return Ok(ending);
        }
        if ending == Ending::Completed
            && let Some(early) = collector.cause_to_end()
        {
            ending = early;
            shared.abort();
        }
        std::thread::sleep(COLLECT_EVERY);
    }
}

impl Collector<'_> {
    /// Records at most one full queue, so that ticks continue however fast requests end.
    fn record_waiting(&mut self, observer: &mut impl Observer) -> Result<()> {
        for _ in 0..QUEUED_EXCHANGES {
            let exchange = match self.exchanges.try_recv() {
                Ok(exchange) => exchange,
                Err(reason) => {
                    self.workers_are_gone = reason == TryRecvError::Disconnected;
                    break;
                }
            };
            let record = exchange.into_record(
                self.shared.origin(),
                self.setup.client.save_output,
                &mut self.validator,
            );
            if record.status == Status::Ok
                && let Some(e2e_us) = record.e2e_us()
            {
                self.shared.first_latency.get_or_init(|| e2e_us * MICROSECOND);
            }
            if record.ends_its_job() {
                self.shared.jobs_ended.fetch_add(1, Relaxed);
            }
            self.live.add(&record);
            observer.record(record)?;
        }
        Ok(())
    }

    fn tick(&mut self, observer: &mut impl Observer) -> Result<()> {
        self.live.elapsed = self.shared.elapsed();
        self.live.in_flight = self.shared.in_flight.load(Relaxed);
        self.live.events = self.shared.events.load(Relaxed);
        match observer.tick(&self.live)? {
            Course::Continue => {}
            Course::StopSending => self.shared.stop_sending(self.setup.cell.load.drain),
            Course::Abort => self.shared.abort(),
        }
        Ok(())
    }

    fn cause_to_end(&mut self) -> Option<Ending> {
        if self.setup.interrupt.is_raised() {
            return Some(Ending::Interrupted);
        }
        if let Some(failure) = self.live.mostly_failing() {
            return Some(Ending::Failing(failure.clone()));
        }
        self.limits.check(&self.live).map(Ending::Failing)
    }
}
