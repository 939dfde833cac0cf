//! What the engine is given for a cell, and how it shares that among its workers.

use super::exchange::Exchange;
use super::shared::Shared;
use super::worker::Assignment;
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::shard::Shard;
use crate::model::time::{self, Nanos};
use crate::plan::settings::ClientSettings;
use crate::transport::{Demand, Endpoint};
use crate::workload::Workload;
use std::sync::{Arc, mpsc};

const STREAMS_PER_THREAD: usize = 256;

pub struct Setup<'a> {
    pub cell: &'a Cell,
    pub workload: &'a Workload<'a>,
    pub endpoint: &'a Arc<Endpoint>,
    pub uri: http::Uri,
    /// The server closes every connection after one reply.
    pub single_use: bool,
    pub client: &'a ClientSettings,
    pub interrupt: &'a Interrupt,
    pub shard: Shard,
    /// This server's place among the `servers` that are measured at once, and share the CPUs.
    pub server: usize,
    pub servers: usize,
    /// The agreed start, on the monotonic clock. With none, the cell starts when it is ready.
    pub start: Option<Nanos>,
}

impl Setup<'_> {
    /// An open loop's mean arrivals a second.
    fn rate(&self) -> Option<f64> {
        let of_trace = |times: &[u64]| {
            times.len() as f64 / time::seconds(times.last().copied().unwrap_or(0)).max(0.1)
        };
        let of_all = self.cell.load.rate().or(self.workload.times.as_deref().map(of_trace));
        of_all.map(|rate| rate / f64::from(self.shard.count))
    }

    /// The numbers of this shard's slots, where requests in flight are limited.
    fn slots(&self) -> Option<impl Iterator<Item = u32>> {
        let load = &self.cell.load;
        Some((0..load.concurrency()?).filter(|&slot| self.shard.owns(load, slot.into())))
    }

    fn most_streams(&self) -> usize {
        self.slots().map_or(usize::MAX, Iterator::count)
    }

    /// The streams that this many seconds of arrivals make, within the limit on them.
    fn streams_after(&self, seconds: f64) -> usize {
        let most = self.most_streams();
        self.rate().map_or(most, |rate| most.min((rate * seconds).ceil().min(8192.0) as usize))
    }

    /// How many requests may be wanted at once.
    pub(super) fn streams(&self) -> usize {
        self.streams_after(0.25)
    }

    pub(super) fn threads(&self) -> usize {
        let cores = self
            .client
            .cpus
            .as_ref()
            .map_or_else(|| crate::sys::process::cores() - 1, |cpus| cpus.0.len());
        let cores = cores.div_ceil(self.servers);
        // Streams pile up in an open loop, to a number that cannot be known beforehand.
        let default = self.streams_after(16.0).div_ceil(STREAMS_PER_THREAD).min(cores).max(1);
        let most = self.most_streams();
        self.client.threads.map_or(default, usize::from).min(most)
    }

    /// The CPUs are dealt out to every server's first worker, then to every second one, and so on.
    fn cpu(&self, worker: usize) -> Option<usize> {
        let cpus = &self.client.cpus.as_ref()?.0;
        Some(cpus[(worker * self.servers + self.server) % cpus.len()])
    }

    pub(super) fn assign(
        &self,
        number: usize,
        shared: &Arc<Shared>,
        finished: &mpsc::SyncSender<Box<Exchange>>,
    ) -> Assignment {
        let (load, threads) = (&self.cell.load, self.threads());
        let slots: Option<Vec<u32>> =
            self.slots().map(|slots| slots.skip(number).step_by(threads).collect());
        let most = slots.as_ref().map(Vec::len);
        // An open loop gets spares for a tenth of a second of arrivals, and a trace more for its
        // bursts. A closed one needs them only to replace closed connections, and each idle one
        // holds a thread of llama.cpp's.
        let spare = match self.rate() {
            Some(rate) => ((rate / 10.0) as usize / threads
                + if load.speed().is_some() { 32 } else { 2 })
            .min(STREAMS_PER_THREAD),
            None => most.unwrap_or(0).div_ceil(8),
        };
        Assignment {
            cell: self.cell.clone(),
            endpoint: self.endpoint.clone(),
            uri: self.uri.clone(),
            first_streams: most
                .filter(|_| !load.is_open() && load.ramp.0 == 0)
                .unwrap_or(spare.min(most.unwrap_or(spare))),
            slots,
            demand: Demand { most, spare, single_use: self.single_use },
            cpu: self.cpu(number),
            shared: shared.clone(),
            finished: finished.clone(),
        }
    }
}
