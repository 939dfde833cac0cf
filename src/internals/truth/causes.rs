//! Checks a cell's time breakdown against the simulated server's own accounting.

use super::draw::{between, chance};
use super::long_run::{Offer, Spent};
use super::model::Model;
use super::server::Server;
use super::trial::{Mark, Size};
use super::virtual_run;
use crate::random::Random;

/// A cause also counts as right if its share of the time is within this much of the largest share.
const SHARE_TOLERANCE: f64 = 0.03;
/// With at most this many streams, it is right not to name decoding as the bottleneck.
const FEW_STREAMS: u64 = 3;

/// How inferload explained a cell's time, compared with the ground truth.
pub struct Explained {
    /// The server, the flags, the true breakdown and the reported breakdown.
    pub text: String,
    pub true_stall_share: f64,
    /// The reported stall share minus the true share. None if the cell reported no stall share.
    pub stall_error: Option<f64>,
    pub bottleneck: Mark,
}

/// Runs a cell on a random steady server, at a concurrency or a rate that the server can serve.
pub fn on_any_server(seed: u64, size: Size) -> Explained {
    let server = Server::steady(seed, size);
    let random = &mut Random::new(seed, "causes", 0);
    if chance(random, 0.25) && server.model.engine.queue_limit.is_none() {
        let rate = server.last.saturated.requests_per_s * between(random, 0.2, 0.8);
        let spent = server.last.under(Offer::Poisson(rate)).spent;
        return explain(&server.model, &format!("--rate {rate}"), spent);
    }
    let slots = f64::from(server.model.engine.slots);
    at_concurrency(&server, (slots * between(random, 0.1, 3.0)).ceil() as u32)
}

/// Runs a cell on a simulated large GPU, with up to 256 streams and prompts of 512 to 32K tokens.
pub fn on_a_gpu(seed: u64) -> Explained {
    let random = &mut Random::new(seed, "causes", 1);
    let model = Model {
        input_tokens: between(random, 512.0, 32_768.0) as u32,
        output_tokens: between(random, 64.0, 1024.0) as u32,
        ..Model::like_a_gpu(seed)
    };
    at_concurrency(&Server::new(model, 6000), between(random, 2.0, 256.0) as u32)
}

fn at_concurrency(server: &Server, streams: u32) -> Explained {
    let streams = streams.min(server.model.max_in_flight());
    let spent =
        server.last.with_streams(streams).expect("the server accepts this many streams").spent;
    explain(&server.model, &format!("-c {streams}"), spent)
}

fn explain(model: &Model, load: &str, spent: Spent) -> Explained {
    let ran = virtual_run::run(model, "run", load);
    let cell = &ran.results()["cells"][0];
    let true_stall_share = spent.stalled / (spent.clean + spent.stalled);
    let is_unloaded = cell["peak_in_flight"]
        .as_u64()
        .is_some_and(|most| most.min(model.engine.slots.into()) <= FEW_STREAMS);
    let bottleneck = match cell["bottleneck"]["cause"].as_str() {
        None if is_unloaded && is_the_bottleneck("decode", spent) => Mark::Right,
        None => Mark::Inconclusive,
        Some(cause) if is_the_bottleneck(cause, spent) => Mark::Right,
        Some(_) => Mark::Wrong,
    };
    Explained {
        text: format!(
            "{}, {load}: {spent:.0?}. {} {}",
            ran.server, cell["time_spent"], cell["bottleneck"]["cause"]
        ),
        true_stall_share,
        stall_error: cell["stall_share"].as_f64().map(|share| share - true_stall_share),
        bottleneck,
    }
}

/// Whether `cause` takes the largest share of the time. The cause `slots` needs less: requests must
/// wait for a slot, and for about as long as they stall or longer.
fn is_the_bottleneck(cause: &str, spent: Spent) -> bool {
    let whole = spent.for_a_slot + spent.for_prefill + spent.clean + spent.stalled;
    let [queue, prefill, clean, stalled] =
        [spent.for_a_slot, spent.for_prefill, spent.clean, spent.stalled].map(|part| part / whole);
    let part = match cause {
        "slots" => return queue > 0.0 && queue + SHARE_TOLERANCE >= stalled,
        "prefill" => prefill,
        "decode" => clean,
        "stall" => stalled,
        _ => return false,
    };
    part + SHARE_TOLERANCE >= queue.max(prefill).max(clean).max(stalled)
}
