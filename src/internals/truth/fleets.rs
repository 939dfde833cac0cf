//! Checks the advised number of servers against the fewest servers that meet the SLO.

use super::draw::{between, chance};
use super::long_run::{Offer, RequestTimes};
use super::model::Model;
use super::server::Server;
use super::trial::Size;
use super::virtual_run;
use crate::random::Random;
use crate::stats::policy::TOLERANCE;
use itertools::Itertools;

/// The advice may be up to this multiple of the fewest servers, or one server more than the fewest.
const MAX_EXCESS: f64 = 1.15;

/// The number of requests in a long run of a simulated GPU.
const REQUESTS_OF_A_GPU: u64 = 8000;

const PERCENTILE: f64 = 90.0;

/// How the run chooses its load levels.
#[derive(Clone, Copy)]
pub enum Levels {
    /// `-c auto`.
    Searched,
    /// The levels 1, 2, 4 and so on, as in a saved campaign.
    Doubling,
}

/// The grade of the advised number of servers, for one simulated server.
#[derive(Debug)]
pub struct Fleet {
    /// Whether all requests have the same length. Such requests keep their relative timing forever.
    /// Their random start then decides the tail latency, in a long run as much as in a short run.
    pub has_one_length: bool,
    pub has_advice: bool,
    pub meets_the_slo: bool,
    pub is_too_large: bool,
    /// This field and the next repeat the two checks above with a tolerance. A latency within the
    /// verdict's tolerance of its limit counts in favour of the advice.
    pub nearly_meets_the_slo: bool,
    pub is_clearly_too_large: bool,
    /// Whether the reported range contains the fewest servers that meet the SLO.
    pub is_in_range: bool,
    pub text: String,
}

/// Latencies or latency limits, in seconds.
struct Limits {
    ttft: f64,
    tpot: f64,
}

pub fn on_any_server(seed: u64, size: Size, levels: Levels) -> Fleet {
    advise(&Server::steady(seed, size), levels)
}

pub fn on_a_gpu(seed: u64, levels: Levels) -> Fleet {
    advise(&Server::new(Model::like_a_gpu(seed), REQUESTS_OF_A_GPU), levels)
}

fn latencies(server: &Server, streams: u64) -> Limits {
    let model = &server.model;
    if streams > model.max_in_flight().min(2 * model.saturating_streams()).into() {
        return Limits { ttft: f64::INFINITY, tpot: f64::INFINITY };
    }
    let run = server.last.under(Offer::Streams(streams as u32));
    let of = |metric: fn(&RequestTimes) -> f64| run.percentile(metric, PERCENTILE);
    Limits { ttft: of(|times| times.ttft), tpot: of(|times| times.tpot) }
}

/// Draws an SLO. The server reaches one limit at a load below its slot count, or just above it. The
/// other limit is looser.
fn draw_limits(server: &Server, random: &mut Random) -> Limits {
    let slots = f64::from(server.model.engine.slots);
    let streams = (between(random, 0.15, 0.9) * slots).ceil() as u64;
    let Limits { ttft, tpot } = latencies(server, streams);
    let [tight, loose] = [between(random, 1.05, 1.2), between(random, 1.5, 5.0)];
    if chance(random, 0.7) {
        Limits { ttft: loose * ttft, tpot: tight * tpot }
    } else {
        Limits { ttft: tight * ttft, tpot: loose * tpot }
    }
}

fn advise(server: &Server, levels: Levels) -> Fleet {
    let model = &server.model;
    let random = &mut Random::new(model.seed, "fleet", 0);
    let limits = draw_limits(server, random);
    let users = (between(random, 1.0, 50.0) * f64::from(model.engine.slots)) as u64;
    let concurrency = match levels {
        Levels::Searched => "auto".to_owned(),
        Levels::Doubling => {
            let powers = (0..).map(|power| 1 << power);
            powers.take_while(|&streams| streams < 2 * model.saturating_streams()).join(",")
        }
    };
    let flags = format!(
        "-c {concurrency} --users {users} --slo ttft.p{PERCENTILE}={:.6}s,per-user.p{PERCENTILE}={:.4}",
        limits.ttft,
        limits.tpot.recip()
    );
    let ran = virtual_run::run(model, "run", &flags);
    let capacity = ran.results()["curves"][0]["capacity"].take();
    let meet_slo_times = |servers: u64, factor: f64| {
        servers > 0 && {
            let Limits { ttft, tpot } = latencies(server, users.div_ceil(servers));
            ttft <= factor * limits.ttft && tpot <= factor * limits.tpot
        }
    };
    let meet_slo = |servers| meet_slo_times(servers, 1.0);
    let advised = capacity["servers"].as_u64();
    let far_fewer = |servers: u64| {
        ((servers as f64 / MAX_EXCESS).ceil() as u64 - 1).min(servers.saturating_sub(2))
    };
    let end = |name: &str| capacity[name]["servers"].as_u64();
    Fleet {
        has_one_length: model.spread == 0.0,
        has_advice: advised.is_some(),
        meets_the_slo: advised.is_some_and(meet_slo),
        is_too_large: advised.map(far_fewer).is_some_and(meet_slo),
        nearly_meets_the_slo: advised
            .is_some_and(|servers| meet_slo_times(servers, 1.0 + TOLERANCE)),
        is_clearly_too_large: advised
            .is_some_and(|it| meet_slo_times(far_fewer(it), 1.0 - TOLERANCE)),
        is_in_range: end("at_worst").is_some_and(meet_slo)
            && !end("at_best").is_some_and(|fewest| meet_slo(fewest - 1)),
        text: format!("{flags} on {}: {}", ran.server, ran.text()),
    }
}
