//! Ways in for this repository's benchmarks and tests. They may change in any release.

pub mod fuzz;
pub mod truth;

use crate::engine::exchange::Listener;
use crate::engine::watch::Watch;
use crate::model::load::Load;
use crate::model::server::HttpVersion;
use crate::protocol::event::Chunk;
use crate::protocol::sse;
use crate::schedule::Schedule;
use crate::transport::{Address, Attempt, Demand, Endpoint, Pool, Trust};
use std::pin::pin;

/// Splits reads into events, and counts them.
pub fn split_events(reads: &[&[u8]]) -> usize {
    let (mut parser, mut events) = (sse::Parser::default(), 0);
    reads.iter().for_each(|read| drop(parser.feed(read, |_| events += 1)));
    events
}

/// Whether an event's JSON decodes and has a choice.
pub fn decode_event(json: &str) -> bool {
    let mut chunk = Chunk::default();
    chunk.read(json).is_ok() && chunk.choice.is_some()
}

/// When the last of this many Poisson arrivals is due.
pub fn schedule(requests: u64) -> Option<u64> {
    let mut schedule =
        Schedule::new(&Load { requests: Some(requests), ..Load::open(1000.0) }, 0, None);
    std::iter::from_fn(|| schedule.next(0)).last()?.due
}

/// Makes one request of up to `tokens` tokens on this thread, along the path that a worker takes
/// from the socket to the reply. Returns its token events and the reads that held them.
pub fn stream_once(url: &str, tokens: u32) -> anyhow::Result<(usize, u32)> {
    let address = Address::parse(url).map_err(anyhow::Error::msg)?;
    let endpoint = Endpoint::new(address, HttpVersion::One, &Trust::System, &Default::default())?;
    let request = endpoint.request(&endpoint.uri("/v1/chat/completions")?, Some("{}".into()));
    let task = async move {
        let (pool, watch, traffic) =
            (Pool::new(endpoint, Demand::default()), Watch::default(), Default::default());
        let absences = Default::default();
        let mut listener = Listener::new(Some(tokens), &watch, &traffic, &absences);
        let mut attempt = Attempt::default();
        let outcome =
            watch.guard(pin!(pool.exchange(request.into(), &mut attempt, &mut listener))).await;
        listener.reply.end(outcome.ok().and_then(Result::err)).map_err(anyhow::Error::msg)?;
        Ok((listener.reply.events.len(), listener.reads.count))
    };
    let runtime = crate::sys::runtime()?;
    runtime.block_on(runtime.spawn_local(task))?
}
