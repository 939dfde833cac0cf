//! Entry points for this repository's benchmarks and tests. They may change in any release.

pub mod fuzz;
pub mod truth;

use crate::answers::curve::between::{Knot, by_load, by_speed};
use crate::engine::exchange::Listener;
use crate::engine::read_batching::Traffic;
use crate::engine::watch::Watch;
use crate::model::load::Load;
use crate::model::server::HttpVersion;
use crate::protocol::api::{Api, chat};
use crate::protocol::event::{Carries, Event};
use crate::protocol::reply::Reply;
use crate::protocol::sse;
use crate::schedule::Schedule;
use crate::sys;
use crate::transport::{Address, Attempt, Demand, Endpoint, Pool, Trust};
use anyhow::Context;
use std::pin::pin;

/// Splits reads into events, and returns the number of events.
pub fn split_events(reads: &[&[u8]]) -> usize {
    let mut parser = sse::Parser::default();
    let mut events = 0;
    for read in reads {
        let _ = parser.feed(read, |_| events += 1);
    }
    events
}

/// Whether the JSON decodes as a chat event that carries a token.
pub fn decode_event(json: &str) -> bool {
    let mut event = Event::default();
    (chat::API.decode)(json, &mut event).is_ok() && event.carries != Carries::NoToken
}

/// Schedules this many Poisson arrivals. Returns the time at which the last arrival is due.
pub fn schedule(requests: u64) -> Option<u64> {
    let mut schedule =
        Schedule::new(&Load { requests: Some(requests), ..Load::open(1000.0) }, 0, None);
    std::iter::from_fn(|| schedule.next(0)).last()?.due
}

/// Interpolates the throughput between two levels, and returns `[low, value, high]`. Each of `ends` is
/// a concurrency (or a per-user speed) and a throughput. None if `at` is outside the two levels.
pub fn interpolate(ends: [(f64, f64); 2], at: f64, is_by_speed: bool) -> Option<[f64; 3]> {
    let ends = ends.map(|(at, throughput)| Knot { at, throughput, margin: 0.0 });
    let estimate = if is_by_speed { by_speed(ends, at) } else { by_load(ends, at) }?;
    Some([estimate.low?, estimate.value, estimate.high?])
}

/// Sends one request for up to `tokens` tokens on this thread. The reply takes the same path from the
/// socket as in a worker. Returns the number of token events and the number of reads.
pub fn stream_once(url: &str, api: &str, tokens: u32) -> anyhow::Result<(usize, u32)> {
    let api = Api::named(api).context("no such API")?;
    let address = Address::parse(url).map_err(anyhow::Error::msg)?;
    let endpoint = Endpoint::new(address, HttpVersion::One, &Trust::System, &Default::default())?;
    let request = endpoint.request(
        &endpoint.uri(&format!("/v1{}", api.path))?,
        Some(bytes::Bytes::from("{}").into()),
    );
    let task = async move {
        let pool = Pool::new(endpoint, Demand::default());
        let watch = Watch::default();
        let traffic = Traffic::default();
        let absences = Default::default();
        let mut listener =
            Listener::new(Reply::new(api, Some(tokens)), &watch, &traffic, &absences);
        let mut attempt = Attempt::default();
        let outcome =
            watch.guard(pin!(pool.exchange(request.into(), &mut attempt, &mut listener))).await;
        listener.reply.end(outcome.ok().and_then(Result::err)).map_err(anyhow::Error::msg)?;
        Ok((listener.reply.events.len(), listener.reads.count))
    };
    let runtime = sys::runtime()?;
    runtime.block_on(runtime.spawn_local(task))?
}
