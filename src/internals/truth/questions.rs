//! Each question that inferload answers, asked of a seeded server and marked against the truth.

use super::long_run::{LongRun, Offer, RequestTimes, Server};
use super::model::{Model, between, chance};
use super::virtual_run::{self, Ran};
use super::{Flags, Mark, RateErrors, Trial};
use crate::random::Random;
use itertools::Itertools;
use serde_json::Value;

/// Within this share of a boundary, either side is right.
const EITHER_SIDE: f64 = 0.03;
/// At least this far from it, the truth is clear.
const CLEAR: f64 = 0.1;
/// The default of `--sweet-spot`.
const SWEET_SPOT: f64 = 0.95;
/// What a search promises to narrow to, and what it may leave if a level is too close to call.
const SEARCH_STEP: f64 = 1.1;
const WIDEST_BRACKET: f64 = 1.25;

/// A search's limit is this many times the latency at some load, so that at least that load meets it.
const ABOVE_ITS_LOAD: f64 = 1.2;

/// In seconds. A limit is made from this where the true latency is longer, or infinite.
const ENDLESS: f64 = 1e3;

/// Pairs of phrases that no output may have both of.
const CONTRADICTIONS: [(&str, &str); 4] = [
    ("Sweet spot:", "still rising"),
    ("Sweet spot:", "sweet spot cannot be told"),
    ("← sweet spot", "still rising"),
    ("is the highest load that", "The highest load that"),
];

/// What an SLO can limit, by its name in `--slo`.
const METRICS: [(&str, TimeOf); 3] =
    [("ttft", |times| times.ttft), ("tpot", |times| times.tpot), ("e2e", |times| times.e2e)];

type TimeOf = fn(&RequestTimes) -> f64;

impl Flags {
    /// As a user would give them for a cell of about `streams` in flight, each taking `seconds`.
    fn words(self, random: &mut Random, streams: f64, seconds: f64) -> String {
        let words = match self {
            Self::Default => return String::new(),
            Self::ShortCount => {
                let turnovers = between(random, 0.5, 6.0);
                let fewest = between(random, 8.0, 64.0);
                format!("-n {}", (turnovers * streams).max(fewest) as u32)
            }
            Self::ShortTime => {
                let drain = *random.pick(&["", "", " --drain 0s", " --drain 1s"]);
                format!("-d {:.2}s{drain}", between(random, 1.0, 12.0) * seconds)
            }
        };
        if chance(random, 0.3) { words + " --warmup 0" } else { words }
    }

    fn for_server(self, random: &mut Random, server: &Server) -> String {
        let slots = f64::from(server.model.engine.slots);
        self.words(random, slots, slots / server.saturated.requests_per_s)
    }
}

fn warns(value: &Value, code: &str) -> bool {
    value["warnings"]
        .as_array()
        .is_some_and(|all| all.iter().any(|warning| warning["code"] == code))
}

/// Marks a yes or no. `excess` is how far the truth is on the side of no, as a ratio.
fn mark(answer: Option<bool>, excess: f64) -> Mark {
    match answer {
        None => Mark::CannotTell,
        Some(true) if excess > 1.0 + EITHER_SIDE => Mark::Wrong,
        Some(false) if excess < 1.0 - EITHER_SIDE => Mark::Wrong,
        Some(_) => Mark::Right,
    }
}

fn is_clear(excess: f64) -> bool {
    (excess - 1.0).abs() >= CLEAR
}

fn right_if(holds: bool) -> Mark {
    if holds { Mark::Right } else { Mark::Wrong }
}

/// The true throughput at a concurrency, or 0 where requests are turned away.
fn throughput(server: &Server, streams: u32) -> f64 {
    server.with_streams(streams).map_or(0.0, |run| run.tokens_per_s)
}

impl Trial {
    fn new(flags: String, ran: &Ran, mark: Mark, is_clear: bool) -> Self {
        let text = ran.text();
        let contradicts = |(a, b): &(&str, &str)| text.contains(a) && text.contains(b);
        let mark = if CONTRADICTIONS.iter().any(contradicts) { Mark::Wrong } else { mark };
        Self {
            flags,
            mark,
            is_clear: is_clear && !ran.is_broken,
            seconds: (!ran.is_broken).then_some(ran.seconds),
            rate_errors: Vec::new(),
            text: format!("{}. {text}", ran.server),
        }
    }

    /// Notes how far off a cell's steady rates are, if it has any.
    fn note_rates(&mut self, cell: &Value, tokens_per_s: f64, requests_per_s: f64) {
        let rate = |name: &str| cell["steady"][name].as_f64();
        if let Some((tokens, requests)) = rate("output_tokens_per_s").zip(rate("requests_per_s"))
            && cell["requests"]["failed"] == 0
        {
            self.rate_errors.push(RateErrors {
                tokens: tokens / tokens_per_s - 1.0,
                requests: requests / requests_per_s - 1.0,
            });
        }
    }
}

pub fn sweet_spot(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "sweet spot", 0);
    let model = server.model.clone().with_mishaps(5);
    let top = (f64::from(model.engine.slots) * between(random, 0.5, 4.0)).max(2.0);
    let factor: f64 = *random.pick(&[1.5, 2.0, 4.0]);
    let levels: Vec<u32> =
        (0..5).rev().map(|below| (top / factor.powi(below)).ceil() as u32).dedup().collect();
    let flags = format!("-c {} {}", levels.iter().join(","), flags.for_server(random, server));
    let ran = virtual_run::run(&model, "run", &flags);
    let results = ran.results();
    let truths: Vec<Option<LongRun>> =
        levels.iter().map(|&streams| server.with_streams(streams)).collect();
    let rates: Vec<f64> =
        truths.iter().map(|truth| truth.as_ref().map_or(0.0, |run| run.tokens_per_s)).collect();
    let best = rates.iter().copied().fold(0.0, f64::max);
    let curve = &results["curves"][0];
    let found = levels.iter().position(|&streams| curve["sweet_spot"]["concurrency"] == streams);
    let mark = found.map_or(Mark::CannotTell, |found| {
        let is_enough = rates[found] >= (SWEET_SPOT - EITHER_SIDE) * best;
        let is_least = rates[..found].iter().all(|&rate| rate <= (SWEET_SPOT + EITHER_SIDE) * best);
        // Under `still_rising` it is only a lower bound.
        right_if(is_least && (is_enough || warns(curve, "still_rising")))
    });
    let near = (SWEET_SPOT - CLEAR) * best..(SWEET_SPOT + EITHER_SIDE) * best;
    let is_clear = best > 0.0 && !rates.iter().any(|rate| near.contains(rate));
    let mut trial = Trial::new(flags, &ran, mark, is_clear);
    for (place, truth) in truths.iter().enumerate() {
        if let Some(truth) = truth
            && !ran.is_broken
        {
            trial.note_rates(&results["cells"][place], truth.tokens_per_s, truth.requests_per_s);
        }
    }
    trial
}

pub fn auto_concurrency(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto", 0);
    let model = server.model.clone().with_mishaps(5);
    let flags = format!("-c auto {}", flags.for_server(random, server));
    let ran = virtual_run::run(&model, "run", &flags);
    let curve = &ran.results()["curves"][0];
    let best = throughput(server, model.room().min(model.saturating_streams()));
    let mark = curve["sweet_spot"]["concurrency"].as_u64().map_or(Mark::CannotTell, |found| {
        let lower = (found as f64 / SEARCH_STEP).ceil() as u32 - 1;
        let is_enough = throughput(server, found as u32) >= (SWEET_SPOT - EITHER_SIDE) * best;
        let is_least = lower == 0 || throughput(server, lower) <= (SWEET_SPOT + EITHER_SIDE) * best;
        right_if(is_least && (is_enough || warns(curve, "still_rising")))
    });
    Trial::new(flags, &ran, mark, true)
}

/// A kind of arrivals, and the flag that asks for it.
fn arrivals(random: &mut Random) -> (fn(f64) -> Offer, &'static str) {
    if chance(random, 0.7) { (Offer::Poisson, "") } else { (Offer::Constant, "--arrival constant") }
}

pub fn auto_rate(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto rate", 0);
    let model = server.model.clone().with_mishaps(5);
    let (offer, arrival) = arrivals(random);
    let flags = format!("--rate auto {arrival} {}", flags.for_server(random, server));
    let ran = virtual_run::run(&model, "run", &flags);
    let capacity = server.capacity(offer);
    let found = ran.results()["curves"][0]["highest_within_slo"]["rate"].as_f64();
    let right = capacity * (1.0 - EITHER_SIDE) / WIDEST_BRACKET..capacity * (1.0 + EITHER_SIDE);
    let mark = found.map_or(Mark::CannotTell, |found| right_if(right.contains(&found)));
    Trial::new(flags, &ran, mark, true)
}

/// The limit is what some load within the server's reach truly gives, so the answer is near that.
pub fn auto_within_slo(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto within an SLO", 0);
    let model = server.model.clone().with_mishaps(5);
    let is_closed = chance(random, 0.5);
    let (search, field, most) = if is_closed {
        ("-c auto", "concurrency", f64::from(model.room().min(model.saturating_streams())))
    } else {
        ("--rate auto", "rate", server.capacity(Offer::Poisson))
    };
    let (name, metric) = *random.pick(&[METRICS[0], METRICS[2]]);
    let percentile = *random.pick(&[50.0, 90.0, 99.0]);
    let words = flags.for_server(random, server);
    let streams = if words.contains("--warmup 0") { Offer::Wave } else { Offer::Streams };
    let latency_at = |load: f64| {
        let offer = if is_closed { streams(load.ceil() as u32) } else { Offer::Poisson(load) };
        let is_too_much = if is_closed { load.ceil() > model.room().into() } else { load > most };
        if is_too_much { f64::INFINITY } else { server.under(offer).percentile(metric, percentile) }
    };
    let limit = ABOVE_ITS_LOAD * latency_at(between(random, 0.3, 0.85) * most).min(ENDLESS);
    let flags = format!("{search} --slo {name}.p{percentile}={limit:.6}s {words}");
    let ran = virtual_run::run(&model, "run", &flags);
    let found = ran.results()["curves"][0]["highest_within_slo"][field].as_f64();
    let mark = found.map_or(Mark::CannotTell, |found| {
        let meets = latency_at(found * if is_closed { 1.0 } else { 1.0 - EITHER_SIDE });
        let misses = latency_at(found * WIDEST_BRACKET);
        right_if(meets <= limit * (1.0 + EITHER_SIDE) && misses >= limit * (1.0 - EITHER_SIDE))
    });
    Trial::new(flags, &ran, mark, true)
}

pub fn sustained(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "sustained", 0);
    let model = server.model.clone().with_mishaps(1);
    let (offer, arrival) = arrivals(random);
    let excess = between(random, 0.5, 1.6);
    let rate = excess * server.capacity(offer);
    let flags = format!("--rate {rate:.4} {arrival} {}", flags.for_server(random, server));
    let ran = virtual_run::run(&model, "run", &flags);
    let cell = &ran.results()["cells"][0];
    let answer = cell["sustained"].as_bool();
    if ran.is_broken {
        return Trial::new(flags, &ran, mark(answer, f64::INFINITY), false);
    }
    let mut trial = Trial::new(flags, &ran, mark(answer, excess), is_clear(excess));
    let most = &server.saturated;
    let share = rate.min(rate / excess) / most.requests_per_s;
    trial.note_rates(cell, share * most.tokens_per_s, share * most.requests_per_s);
    trial
}

pub fn slo(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "slo", 0);
    let model = server.model.clone().with_mishaps(1);
    let words = flags.for_server(random, server);
    let (load, offer) = if chance(random, 0.5) {
        let streams = (f64::from(model.engine.slots) * between(random, 0.1, 2.0)).ceil() as u32;
        let streams = streams.min(model.room());
        let offer = if words.contains("--warmup 0") { Offer::Wave } else { Offer::Streams };
        (format!("-c {streams}"), offer(streams))
    } else {
        let (offer, arrival) = arrivals(random);
        let rate = between(random, 0.2, 0.85) * server.capacity(offer);
        (format!("--rate {rate:.4} {arrival}"), offer(rate))
    };
    let (name, metric) = *random.pick(&METRICS);
    let percentile = *random.pick(&[50.0, 90.0, 99.0, 99.0]);
    let truth = server.under(offer).percentile(metric, percentile);
    let excess = between(random, 1.0 / 3.0, 3.0);
    let flags =
        format!("{load} --slo {name}.p{percentile}={:.6}s {words}", truth.min(ENDLESS) / excess);
    let ran = virtual_run::run(&model, "run", &flags);
    let answer = ran.results()["cells"][0]["slo"]["met"].as_bool();
    let excess = if ran.is_broken || truth.is_infinite() { f64::INFINITY } else { excess };
    Trial::new(flags, &ran, mark(answer, excess), is_clear(excess))
}

/// The server does not state its slots, and has no metrics. Saying nothing where requests queue
/// for slots counts as "cannot tell".
pub fn slot_limit(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "slot limit", 0);
    let model = server.model.clone().with_mishaps(1);
    let slots = f64::from(model.engine.slots);
    let streams = ((slots * between(random, 0.3, 4.0)).ceil() as u32).min(model.room());
    let flags = format!("-c {streams} {}", flags.for_server(random, server));
    let ran = virtual_run::run(&model, "run", &flags);
    let excess = f64::from(streams) / slots;
    let mark = match ran.results()["cells"][0]["server"]["slot_limit"].as_f64() {
        Some(limit) => right_if(excess > 1.0 && (limit / slots - 1.0).abs() <= EITHER_SIDE),
        None if excess > 1.0 + EITHER_SIDE => Mark::CannotTell,
        None => Mark::Right,
    };
    Trial::new(flags, &ran, mark, is_clear(excess))
}

pub fn gate(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "gate", 0);
    let healthy = Model { luck: *random.pick(&[0.005, 0.01]), ..server.model.clone() };
    let allowed = *random.pick(&[0.05, 0.1, 0.2]);
    let slowdown = if chance(random, 0.3) { 1.0 } else { between(random, 0.85, 1.5) };
    let streams = ((f64::from(healthy.engine.slots) * between(random, 0.1, 2.0)).ceil() as u32)
        .min(healthy.room());
    let repeats = if flags == Flags::Default { 1 } else { *random.pick(&[1, 2, 3]) };
    // Only repeats can show that one run differs from the next, so only then is it much.
    let luck = if repeats > 1 { *random.pick(&[0.01, 0.06]) } else { healthy.luck };
    let healthy = Model { luck, ..healthy };
    let flags = format!("-c {streams} --repeats {repeats} {}", flags.for_server(random, server));
    let baseline = virtual_run::run(&healthy, "baseline", &flags);
    let ran = virtual_run::run(&healthy.slowed(slowdown).with_mishaps(repeats), "other", &flags);
    // Every latency of a closed loop grows by the slowdown, and throughput falls by a smaller share.
    let excess = if ran.is_broken { f64::INFINITY } else { slowdown / (1.0 + allowed) };
    let mark = mark(ran.passes_gate(&baseline, allowed), excess);
    Trial::new(format!("{flags}, {slowdown:.3} against {allowed}"), &ran, mark, is_clear(excess))
}
