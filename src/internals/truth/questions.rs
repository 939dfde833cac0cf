//! Each question that inferload answers. A trial runs one question on a seeded server, and checks the
//! answer against the ground truth.

use super::draw::{between, chance};
use super::long_run::{Offer, RequestTimes};
use super::model::Model;
use super::server::{Server, Truth};
use super::traffic::Traffic;
use super::trial::{Flags, Mark, Trial};
use super::virtual_run::{self, RunOutcome};
use crate::random::Random;
use itertools::Itertools;
use serde_json::Value;

/// If the true value is within this share of a boundary, both answers count as right.
const BOUNDARY_TOLERANCE: f64 = 0.03;
/// The default of `--sweet-spot`.
const SWEET_SPOT: f64 = 0.95;
/// A search promises to narrow its bracket to the ratio `SEARCH_STEP`. It may stop at `NEARBY_LOAD_RATIO`
/// if a level is inconclusive.
const SEARCH_STEP: f64 = 1.1;
const NEARBY_LOAD_RATIO: f64 = 1.25;
/// The SLO limit of a search is this multiple of the true latency at some load. So at least that load
/// meets the SLO.
const LIMIT_HEADROOM: f64 = 1.2;
/// The longest latency that an SLO limit is based on, in seconds. The true latency may be infinite.
const LONGEST_LATENCY_S: f64 = 1e3;
/// The codes of the warnings which report that the server's speed changes over time.
pub(super) const CHANGE_WARNINGS: [&str; 3] = ["server_changed", "drift", "pauses"];

/// The latencies that an SLO can limit, with their names in `--slo`.
const METRICS: [(&str, TimeOf); 3] =
    [("e2e", |times| times.e2e), ("ttft", |times| times.ttft), ("tpot", |times| times.tpot)];

type TimeOf = fn(&RequestTimes) -> f64;

impl Flags {
    /// Draws the length flags that a user might give, based on the server's slots and request time.
    fn words(self, random: &mut Random, server: &Server) -> String {
        let slots = f64::from(server.model.slots());
        let words = match self {
            Self::Default => return String::new(),
            Self::ShortCount => {
                let turnovers = between(random, 0.5, 6.0);
                let fewest = between(random, 8.0, 64.0);
                format!("-n {}", (turnovers * slots).max(fewest) as u32)
            }
            Self::ShortTime => {
                let drain = *random.pick(&["", "", " --drain 0s", " --drain 1s"]);
                let seconds = slots / server.last.saturated.requests_per_s;
                format!("-d {:.3}s{drain}", between(random, 1.0, 12.0) * seconds)
            }
        };
        if chance(random, 0.3) { words + " --warmup 0" } else { words }
    }
}

pub(super) fn warns(value: &Value, code: &str) -> bool {
    value["warnings"]
        .as_array()
        .is_some_and(|all| all.iter().any(|warning| warning["code"] == code))
}

/// Grades a yes-or-no answer. `excess` is the ratio of the true value to its limit: above 1, the right
/// answer is no.
fn mark(answer: Option<bool>, excess: f64) -> Mark {
    match answer {
        None => Mark::Inconclusive,
        Some(true) if excess > 1.0 + BOUNDARY_TOLERANCE => Mark::Wrong,
        Some(false) if excess < 1.0 - BOUNDARY_TOLERANCE => Mark::Wrong,
        Some(_) => Mark::Right,
    }
}

fn right_if(holds: bool) -> Mark {
    if holds { Mark::Right } else { Mark::Wrong }
}

/// The true throughput at a concurrency, or 0 if the server rejects requests at that concurrency.
fn throughput(truth: &Truth, streams: u32) -> f64 {
    truth.with_streams(streams).map_or(0.0, |run| run.tokens_per_s)
}

/// Picks one of the first `count` latencies in `METRICS`. Embeddings have only E2E.
fn pick_metric(random: &mut Random, model: &Model, count: usize) -> (&'static str, TimeOf) {
    *random.pick(&METRICS[..if model.traffic == Traffic::Embeddings { 1 } else { count }])
}

impl Trial {
    fn new(flags: String, ran: &RunOutcome, server: &Server, mark: Mark) -> Self {
        let results = ran.results();
        let mut all = ["cells", "curves"].iter().flat_map(|key| results[key].as_array()).flatten();
        let has_warned = all.any(|one| CHANGE_WARNINGS.iter().any(|code| warns(one, code)));
        let is_healthy = !server.model.behaviours.iter().any(|one| one.varies_over_time());
        Self {
            flags,
            mark,
            seconds: (!ran.is_broken).then_some(ran.seconds),
            is_false_alarm: is_healthy.then_some(has_warned),
            text: format!("{}; {:.0} s.\n{}", ran.server, ran.seconds, ran.text()),
        }
    }

    fn noting(mut self, truth: String) -> Self {
        self.flags += &format!(" (truth: {truth})");
        self
    }
}

/// Grades the answer "still rising". That answer is wrong if requests visibly queue at the top level.
fn mark_still_rising(server: &Server, truth: &Truth, top: u32) -> Mark {
    let shows_queueing = matches!(server.model.traffic, Traffic::Requests | Traffic::Mix);
    let (_, most_streams) = truth.saturated.streams;
    right_if(!shows_queueing || f64::from(top) <= NEARBY_LOAD_RATIO * (most_streams + 1) as f64)
}

pub fn sweet_spot(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "sweet spot", 0);
    let model = server.model.clone().with_outages(5);
    let top = (f64::from(model.slots()) * between(random, 0.5, 4.0)).max(2.0);
    let factor: f64 = *random.pick(&[1.5, 2.0, 4.0]);
    let levels: Vec<u32> =
        (0..5).rev().map(|below| (top / factor.powi(below)).ceil() as u32).dedup().collect();
    let words = format!("-c {} {}", levels.iter().join(","), flags.words(random, server));
    let ran = virtual_run::run(&model, "run", &words);
    let truth = server.truth_for(ran.seconds, flags);
    let rates: Vec<f64> = levels.iter().map(|&streams| throughput(truth, streams)).collect();
    let best = rates.iter().copied().fold(0.0, f64::max);
    let is_least = |index: usize| {
        rates[..index].iter().all(|&rate| rate <= (SWEET_SPOT + BOUNDARY_TOLERANCE) * best)
    };
    let curve = &ran.results()["curves"][0];
    let reported_index =
        levels.iter().position(|&streams| curve["sweet_spot"]["concurrency"] == streams);
    let mark = match reported_index {
        _ if warns(curve, "still_rising") && !is_least(levels.len() - 1) => Mark::Wrong,
        _ if warns(curve, "still_rising") => {
            mark_still_rising(server, truth, levels[levels.len() - 1])
        }
        Some(reported_index) => right_if(
            is_least(reported_index)
                && rates[reported_index] >= (SWEET_SPOT - BOUNDARY_TOLERANCE) * best,
        ),
        None => Mark::Inconclusive,
    };
    Trial::new(words, &ran, server, mark).noting(format!("{rates:.0?}"))
}

pub fn auto_concurrency(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto", 0);
    let model = server.model.clone().with_outages(5);
    let words = format!("-c auto {}", flags.words(random, server));
    let ran = virtual_run::run(&model, "run", &words);
    let truth = server.truth_for(ran.seconds, flags);
    let curve = &ran.results()["curves"][0];
    let reported_streams =
        curve["sweet_spot"]["concurrency"].as_u64().filter(|_| !warns(curve, "still_rising"));
    let Some(reported_streams) = reported_streams else {
        return Trial::new(words, &ran, server, Mark::Inconclusive);
    };

    // Throughput peaks in one of three places: with a queue, with exactly all slots full, or just below
    // a jump in the step time.
    let engine = &model.engine;
    let below_jump = engine
        .jump_above
        .map(|tokens| (tokens / (1 + engine.draft_tokens)).max(1) * engine.replicas);
    let peaks = [model.saturating_streams(), model.slots()].into_iter().chain(below_jump);
    let best = peaks
        .map(|streams| throughput(truth, streams.min(model.max_in_flight())))
        .fold(0.0, f64::max);
    let lower = (reported_streams as f64 / SEARCH_STEP).ceil() as u32 - 1;
    let share = throughput(truth, reported_streams as u32) / best;
    let share_of_lower = if lower == 0 { 0.0 } else { throughput(truth, lower) / best };
    let mark = right_if(
        share >= SWEET_SPOT - BOUNDARY_TOLERANCE
            && share_of_lower <= SWEET_SPOT + BOUNDARY_TOLERANCE,
    );
    Trial::new(words, &ran, server, mark)
        .noting(format!("{share:.3} of {best:.0}, and {share_of_lower:.3} at {lower}"))
}

/// Draws an arrival process, and returns it with the flag that selects it.
fn arrivals(random: &mut Random) -> (fn(f64) -> Offer, &'static str) {
    if chance(random, 0.7) { (Offer::Poisson, "") } else { (Offer::Constant, "--arrival constant") }
}

pub fn auto_rate(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto rate", 0);
    let model = server.model.clone().with_outages(5);
    let (offer, arrival) = arrivals(random);
    let words = format!("--rate auto {arrival} {}", flags.words(random, server));
    let ran = virtual_run::run(&model, "run", &words);
    let capacity = server.truth_for(ran.seconds, flags).capacity(offer);
    let reported_rate = ran.results()["curves"][0]["highest_within_slo"]["rate"].as_f64();
    let right = capacity * (1.0 - BOUNDARY_TOLERANCE) / NEARBY_LOAD_RATIO
        ..capacity * (1.0 + BOUNDARY_TOLERANCE);
    let mark = reported_rate
        .map_or(Mark::Inconclusive, |reported_rate| right_if(right.contains(&reported_rate)));
    Trial::new(words, &ran, server, mark).noting(format!("{capacity:.3}"))
}

/// The SLO limit is based on the true latency at a load that the server can serve. So the right answer
/// is near that load.
pub fn auto_within_slo(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "auto within an SLO", 0);
    let model = server.model.clone().with_outages(5);
    let is_closed = chance(random, 0.5);
    let (search, field, max_load) = if is_closed {
        ("-c auto", "concurrency", f64::from(model.max_in_flight().min(model.saturating_streams())))
    } else {
        ("--rate auto", "rate", server.last.capacity(Offer::Poisson))
    };
    let (name, metric) = pick_metric(random, &model, 2);
    let percentile = *random.pick(&[50.0, 90.0, 99.0]);
    let words = flags.words(random, server);
    let streams = if words.contains("--warmup 0") { Offer::Wave } else { Offer::Streams };
    let latency_at = |truth: &Truth, load: f64| {
        let offer = if is_closed { streams(load.ceil() as u32) } else { Offer::Poisson(load) };
        let is_failure = if is_closed {
            load.ceil() > model.max_in_flight().into()
        } else {
            load > truth.capacity(Offer::Poisson)
        };
        if is_failure { f64::INFINITY } else { truth.under(offer).percentile(metric, percentile) }
    };
    let limit = LIMIT_HEADROOM
        * latency_at(&server.last, between(random, 0.3, 0.85) * max_load).min(LONGEST_LATENCY_S);
    let words = format!("{search} --slo {name}.p{percentile}={limit:.6}s {words}");
    let ran = virtual_run::run(&model, "run", &words);
    let truth = server.truth_for(ran.seconds, flags);
    let Some(found) = ran.results()["curves"][0]["highest_within_slo"][field].as_f64() else {
        return Trial::new(words, &ran, server, Mark::Inconclusive);
    };
    let meets =
        latency_at(truth, found * if is_closed { 1.0 } else { 1.0 - BOUNDARY_TOLERANCE }) / limit;
    let misses = latency_at(truth, found * NEARBY_LOAD_RATIO) / limit;
    let mark = right_if(meets <= 1.0 + BOUNDARY_TOLERANCE && misses >= 1.0 - BOUNDARY_TOLERANCE);
    Trial::new(words, &ran, server, mark)
        .noting(format!("{meets:.3} of the limit, and {misses:.3} above"))
}

pub fn sustained(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "sustained", 0);
    let model = server.model.clone().with_outages(1);
    let (offer, arrival) = arrivals(random);
    let rate = between(random, 0.5, 1.6) * server.last.capacity(offer);
    let words = format!("--rate {rate:.4} {arrival} {}", flags.words(random, server));
    let ran = virtual_run::run(&model, "run", &words);
    let capacity = server.truth_for(ran.seconds, flags).capacity(offer);
    let excess = if ran.is_broken { f64::INFINITY } else { rate / capacity };
    let mark = mark(ran.results()["cells"][0]["sustained"].as_bool(), excess);
    Trial::new(words, &ran, server, mark).noting(format!("{excess:.3} of the capacity"))
}

pub fn slo(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "slo", 0);
    let model = server.model.clone().with_outages(1);
    let words = flags.words(random, server);
    let (load, offer) = if chance(random, 0.5) {
        let streams = (f64::from(model.slots()) * between(random, 0.1, 2.0)).ceil() as u32;
        let streams = streams.min(model.max_in_flight());
        let offer = if words.contains("--warmup 0") { Offer::Wave } else { Offer::Streams };
        (format!("-c {streams}"), offer(streams))
    } else {
        let (offer, arrival) = arrivals(random);
        let rate = between(random, 0.2, 0.85) * server.last.capacity(offer);
        (format!("--rate {rate:.4} {arrival}"), offer(rate))
    };
    let (name, metric) = pick_metric(random, &model, 3);
    let percentile = *random.pick(&[50.0, 90.0, 99.0, 99.0]);
    let latency = |truth: &Truth| truth.under(offer).percentile(metric, percentile);
    let limit = latency(&server.last).min(LONGEST_LATENCY_S) / between(random, 1.0 / 3.0, 3.0);
    let words = format!("{load} --slo {name}.p{percentile}={limit:.6}s {words}");
    let ran = virtual_run::run(&model, "run", &words);
    let excess = if ran.is_broken {
        f64::INFINITY
    } else {
        latency(server.truth_for(ran.seconds, flags)) / limit
    };
    let mark = mark(ran.results()["cells"][0]["slo"]["met"].as_bool(), excess);
    Trial::new(words, &ran, server, mark).noting(format!("{excess:.3} of the limit"))
}

/// The server does not report its slots, and has no metrics. If single requests queue for slots and the
/// run finds no limit, the trial is inconclusive. A limit that comes from the KV cache or from a slow
/// replica is right if that many streams really run.
pub fn slot_limit(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "slot limit", 0);
    let model = server.model.clone().with_outages(1);
    let slots = f64::from(model.slots());
    let streams = ((slots * between(random, 0.3, 4.0)).ceil() as u32).min(model.max_in_flight());
    let words = format!("-c {streams} {}", flags.words(random, server));
    let ran = virtual_run::run(&model, "run", &words);
    let (mean_streams, max_streams) = server.last.saturated.streams;
    let is_set_by_slots = model.engine.replicas == 1 && max_streams == u64::from(model.slots());
    let min_limit = if is_set_by_slots { slots } else { mean_streams };
    let right = min_limit * (1.0 - BOUNDARY_TOLERANCE)..=slots * (1.0 + BOUNDARY_TOLERANCE);
    let shows_queueing =
        matches!(model.traffic, Traffic::Requests | Traffic::Mix) && is_set_by_slots;
    let mark = match ran.results()["cells"][0]["server"]["slot_limit"].as_f64() {
        Some(limit) => right_if(f64::from(streams) > limit && right.contains(&limit)),
        None if shows_queueing && f64::from(streams) > slots * (1.0 + BOUNDARY_TOLERANCE) => {
            Mark::Inconclusive
        }
        None => Mark::Right,
    };
    Trial::new(words, &ran, server, mark).noting(format!("{right:.1?}"))
}

pub fn gate(server: &Server, flags: Flags) -> Trial {
    let random = &mut Random::new(server.model.seed, "gate", 0);
    let allowed = *random.pick(&[0.05, 0.1, 0.2]);
    let slowdown = if chance(random, 0.3) { 1.0 } else { between(random, 0.85, 1.5) };
    let streams = (f64::from(server.model.slots()) * between(random, 0.1, 2.0)).ceil() as u32;
    let streams = streams.min(server.model.max_in_flight());
    let repeats = if flags == Flags::Default { 1 } else { *random.pick(&[1, 2, 3]) };
    // Only repeats can show the noise between runs, so only trials with repeats get a large noise.
    let speed_noise = *random.pick(if repeats > 1 { &[0.01, 0.06] } else { &[0.005, 0.01] });
    let healthy = Model { speed_noise, ..server.model.clone() };
    let words = format!("-c {streams} --repeats {repeats} {}", flags.words(random, server));
    let baseline = virtual_run::run(&healthy, "baseline", &words);
    let ran = virtual_run::run(&healthy.slowed(slowdown).with_outages(repeats), "other", &words);

    let before = server.truth_for(baseline.seconds, flags).with_streams(streams);
    let after = server.truth_for(ran.seconds, flags).slowed(slowdown).with_streams(streams);
    let (before, after) = before.zip(after).expect("the server accepts this many streams");
    let gated = if healthy.traffic == Traffic::Embeddings { &METRICS[..1] } else { &METRICS[1..] };
    let rise = |&(_, metric): &(_, TimeOf)| {
        after.percentile(metric, 50.0) / before.percentile(metric, 50.0)
    };
    let of_throughput = (1.0 - allowed) * before.tokens_per_s / after.tokens_per_s;
    let worst = gated.iter().map(|it| rise(it) / (1.0 + allowed)).fold(of_throughput, f64::max);
    let excess = if ran.is_broken { f64::INFINITY } else { worst };
    let (passes, sentence) = ran.gate(&baseline, allowed);
    Trial::new(words, &ran, server, mark(passes, excess))
        .noting(format!("{slowdown:.3} against {allowed}, so {excess:.3}. {sentence}"))
}
