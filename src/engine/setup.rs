//! The engine's inputs for a cell, and how the engine divides the cell among its workers.

use super::assignment::Assignment;
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::shard::Shard;
use crate::model::time::{self, Nanos};
use crate::plan::settings::ClientSettings;
use crate::sys::process;
use crate::transport::{Demand, Endpoint};
use crate::workload::Workload;
use std::sync::Arc;

/// By default there is one worker per this many streams.
const STREAMS_PER_THREAD: usize = 256;

/// Streams accumulate in an open loop, and their number cannot be known in advance. The number of workers is
/// chosen for this many seconds of arrivals.
const PILE_UP_SECONDS: f64 = 16.0;

/// An open loop may need this many seconds of arrivals at once, so their bodies are built in advance.
const BURST_SECONDS: f64 = 0.25;

/// The engine prepares for at most this many streams, however high the rate is.
const MAX_EXPECTED_STREAMS: f64 = 8192.0;

/// A trace is assumed to last at least this long, so that it has a finite rate even if all rows are due at
/// once.
const SHORTEST_TRACE_SECONDS: f64 = 0.1;

/// An open loop gets one spare connection per this many arrivals per second. That covers 0.1 s of arrivals.
const RATE_PER_SPARE: f64 = 10.0;
/// Each worker of an open loop also gets this many extra spare connections. A trace gets more, for its
/// bursts.
const EXTRA_SPARES: usize = 2;
const EXTRA_SPARES_OF_TRACE: usize = 32;

/// A closed loop gets one spare connection per this many slots. It needs spares only to replace closed
/// connections, and each idle connection occupies a thread in llama.cpp.
const SLOTS_PER_SPARE: usize = 8;

pub struct Setup<'a> {
    pub cell: &'a Cell,
    pub workload: &'a Workload<'a>,
    pub endpoint: &'a Arc<Endpoint>,
    pub uri: http::Uri,
    /// Whether the server closes every connection after one reply.
    pub single_use: bool,
    pub multiplex: Option<u32>,
    pub session_headers: &'a [http::HeaderName],
    /// The prefix of a request's id in its `x-request-id` header. If None, the header is not sent.
    pub id_prefix: Option<&'a str>,
    pub client: &'a ClientSettings,
    pub interrupt: &'a Interrupt,
    pub shard: Shard,
    /// This server's index among the `servers` that are measured at the same time and share the client's
    /// CPUs.
    pub server: usize,
    pub servers: usize,
    /// The agreed start, on the monotonic clock. If None, the cell starts when it is ready.
    pub start: Option<Nanos>,
}

impl Setup<'_> {
    /// This shard's mean arrivals per second. None for a closed loop.
    fn rate(&self) -> Option<f64> {
        let of_all_shards = match self.cell.load.rate() {
            Some(rate) => rate,
            None => rate_of_trace(self.workload.times.as_deref()?),
        };
        Some(of_all_shards / f64::from(self.shard.count))
    }

    /// The numbers of this shard's slots. None if there is no limit on requests in flight.
    fn slots(&self) -> Option<impl Iterator<Item = u32>> {
        let load = &self.cell.load;
        Some((0..load.concurrency()?).filter(|&slot| self.shard.owns(load, slot.into())))
    }

    fn most_streams(&self) -> usize {
        self.slots().map_or(usize::MAX, Iterator::count)
    }

    /// The number of streams that this many seconds of arrivals create, capped at the concurrency limit.
    fn streams_after(&self, seconds: f64) -> usize {
        let stream_limit = self.most_streams();
        let Some(rate) = self.rate() else { return stream_limit };
        let arrivals = (rate * seconds).ceil().min(MAX_EXPECTED_STREAMS);
        stream_limit.min(arrivals as usize)
    }

    /// How many requests may be needed at once.
    pub(super) fn streams(&self) -> usize {
        self.streams_after(BURST_SECONDS)
    }

    fn all_start_at_once(&self) -> bool {
        !self.cell.load.is_open() && self.cell.load.ramp.0 == 0
    }

    /// How many requests are sure to be sent at the very start.
    pub(super) fn opening_streams(&self) -> usize {
        if self.all_start_at_once() { self.most_streams() } else { 0 }
    }

    pub(super) fn threads(&self) -> usize {
        let cores = match &self.client.cpus {
            Some(cpus) => cpus.0.len(),
            // One core is left for the threads that are not workers.
            None => process::cores() - 1,
        };
        let cores = cores.div_ceil(self.servers);
        let wanted = self.streams_after(PILE_UP_SECONDS).div_ceil(STREAMS_PER_THREAD);
        let default = wanted.min(cores).max(1);
        self.client.threads.map_or(default, usize::from).min(self.most_streams())
    }

    /// The CPU for a worker. CPUs are assigned to every server's first worker, then to every server's second
    /// worker, and so on.
    fn cpu(&self, worker: usize) -> Option<usize> {
        let cpus = &self.client.cpus.as_ref()?.0;
        Some(cpus[(worker * self.servers + self.server) % cpus.len()])
    }

    /// How many unused connections a worker keeps ready. The worker has `slots` slots and is one of `threads`
    /// workers.
    fn spare_connections(&self, slots: Option<usize>, threads: usize) -> usize {
        let Some(rate) = self.rate() else {
            return slots.unwrap_or(0).div_ceil(SLOTS_PER_SPARE);
        };
        let is_trace = self.cell.load.speed().is_some();
        let extra = if is_trace { EXTRA_SPARES_OF_TRACE } else { EXTRA_SPARES };
        let for_arrivals = (rate / RATE_PER_SPARE) as usize / threads;
        (for_arrivals + extra).min(STREAMS_PER_THREAD)
    }

    /// The share of the cell for the worker with this number.
    pub(super) fn assign(&self, number: usize) -> Assignment {
        let threads = self.threads();
        let slots: Option<Vec<u32>> =
            self.slots().map(|slots| slots.skip(number).step_by(threads).collect());
        let slot_count = slots.as_ref().map(Vec::len);
        let spare = self.spare_connections(slot_count, threads);
        let first_streams = match slot_count {
            Some(slot_count) if self.all_start_at_once() => slot_count,
            Some(slot_count) => spare.min(slot_count),
            None => spare,
        };
        Assignment {
            cell: self.cell.clone(),
            endpoint: self.endpoint.clone(),
            uri: self.uri.clone(),
            session_headers: self.session_headers.to_vec(),
            id_prefix: self.id_prefix.map(str::to_owned),
            keeps_bodies: self.workload.is_private(),
            first_streams,
            slots,
            // Sessions with branches can have more requests in flight than there are slots.
            demand: Demand {
                max_in_flight: slot_count.filter(|_| self.cell.load.session_slots().is_none()),
                spare,
                single_use: self.single_use,
                multiplex: self.multiplex,
            },
            cpu: self.cpu(number),
        }
    }
}

/// The mean arrivals per second of a trace whose rows are due at these times.
fn rate_of_trace(times: &[Nanos]) -> f64 {
    let length = time::seconds(times.last().copied().unwrap_or(0));
    times.len() as f64 / length.max(SHORTEST_TRACE_SECONDS)
}
