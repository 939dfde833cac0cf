//! Capacity and cost in words. Where there are several curves, a table has their figures.

use crate::model::results::Results;
use crate::model::results::capacity::{Capacity, Sizing};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use crate::model::text::{count, counted, money, number, plural, range_of_counts, range_of_money};
use itertools::Itertools;

/// A search could save servers if they may carry this many times as many users.
const LOOSE: f64 = 1.15;

pub fn of(results: &Results) -> Vec<String> {
    let is_asked = |curve: &&Curve| curve.any_cell(&results.cells).goals.asks_for_capacity();
    let asked: Vec<&Curve> = results.curves.iter().filter(is_asked).collect();
    let mut sentences = match asked[..] {
        [only] if results.ranking.is_empty() => of_curve(only, only.any_cell(&results.cells)),
        _ => Vec::new(),
    };
    let capacities = || asked.iter().filter_map(|curve| curve.capacity.as_ref());
    if capacities().any(|capacity| capacity.gpus_per_server.is_none()) {
        sentences.push(
            "For GPUs and costs, give --gpus-per-server: no label or telemetry tells it."
                .to_owned(),
        );
    }
    let is_loose = |it: &Capacity| {
        let carried = it.sizing.users_per_server as f64;
        it.at_best.as_ref().is_none_or(|best| best.users_per_server as f64 > LOOSE * carried)
    };
    if capacities().any(is_loose) {
        sentences.push(
            "A server may carry more than these levels show; a search with auto, up to a higher load, would tell."
                .to_owned(),
        );
    }
    let holds_for_all = |one: &&String| capacities().all(|other| other.assumptions.contains(one));
    let assumptions =
        capacities().take(1).flat_map(|it| &it.assumptions).filter(holds_for_all).join("; ");
    if !assumptions.is_empty() {
        sentences.push(format!("This assumes that {assumptions}."));
    }
    sentences
}

fn of_curve(curve: &Curve, cell: &CellResult) -> Vec<String> {
    let Some(capacity) = &curve.capacity else {
        let reason = match curve.levels[0].passes {
            Verdict::No => "even the lowest load misses the SLO",
            _ if curve.best_level().is_some() && cell.settings.load.is_open() => {
                "the rates that meet the SLO keep under one request in flight"
            }
            _ => "no load of a user or more is known to meet the SLO",
        };
        return vec![format!("How many users a server carries is inconclusive: {reason}.")];
    };
    let words = Words(capacity);
    let with_noun = |figure: fn(&Sizing) -> Option<u64>, noun: &str| {
        Some(format!("{} {noun}{}", words.count(figure)?, plural(figure(&capacity.sizing)?)))
    };
    let at_least = if capacity.at_best.is_none() { "at least " } else { "" };
    let carried = with_noun(|it| Some(it.users_per_server), "user").unwrap_or_default();
    let mut first = format!("A server carries {at_least}{carried} within the SLO");
    let passed = curve.best_level().and_then(|level| level.point.concurrency);
    match passed.filter(|&passed| capacity.sizing.users_per_server < passed.into()) {
        Some(passed) => {
            first += &format!(", with a margin below the {passed} that only just met it")
        }
        None if capacity.interpolated => first += ", between levels",
        None => {}
    }
    if let Some((users, servers)) = cell.goals.users.zip(with_noun(|it| it.servers, "server")) {
        let at_most = if capacity.at_best.is_none() { "at most " } else { "" };
        first += &format!(". For {} that takes {at_most}{servers}", counted(users, "user"));
        first.extend(with_noun(|it| it.gpus, "GPU").map(|gpus| format!(" with {gpus}")));
    }
    let side = curve.counted.word();
    let costs = [
        words.money(|it| it.cost_per_hour).map(|cost| format!("{cost} an hour")),
        words
            .money(|it| it.cost_per_million_output_tokens)
            .map(|cost| format!("{cost} per million {side} tokens")),
    ];
    let energy = [
        capacity.kw.map(|kw| format!("{} kW", number(kw))),
        capacity
            .kwh_per_million_output_tokens
            .map(|kwh| format!("{} kWh per million {side} tokens", number(kwh))),
    ];
    let cost_is = if capacity.at_best.is_none() { "The cost is at most" } else { "The cost is" };
    for (opening, parts) in [(cost_is, costs), ("The GPUs draw", energy)] {
        if parts.iter().any(Option::is_some) {
            first += &format!(". {opening} {}", parts.iter().flatten().join(", and "));
        }
    }
    let other_slos = format!(
        "With limits twice as strict, {}; half as strict, {}.",
        estimate(capacity.twice_as_strict.as_ref(), curve, capacity),
        estimate(capacity.half_as_strict.as_ref(), curve, capacity)
    );
    vec![first + ".", other_slos]
}

fn estimate(sizing: Option<&Sizing>, curve: &Curve, capacity: &Capacity) -> String {
    let Some(sizing) = sizing else {
        return "no level of a user or more is known to do".to_owned();
    };
    let top = curve.levels.last().and_then(|top| top.point.concurrency);
    let is_top = top.is_some_and(|top| sizing.users_per_server >= top.into());
    let has_no_end =
        capacity.at_best.is_none() && sizing.users_per_server >= capacity.sizing.users_per_server;
    let about = if is_top || has_no_end { "at least" } else { "about" };
    let mut text = format!("{about} {} a server", counted(sizing.users_per_server, "user"));
    let rest = [
        sizing.servers.map(|servers| counted(servers, "server")),
        sizing.cost_per_million_output_tokens.map(|cost| format!("{} per million", money(cost))),
    ];
    if rest.iter().any(Option::is_some) {
        text += &format!(" ({})", rest.iter().flatten().join(", "));
    }
    text
}

/// A figure, and in brackets its range if it has one.
struct Words<'a>(&'a Capacity);

impl Words<'_> {
    fn count(&self, figure: fn(&Sizing) -> Option<u64>) -> Option<String> {
        self.with_range(figure, count, range_of_counts)
    }

    fn money(&self, figure: fn(&Sizing) -> Option<f64>) -> Option<String> {
        self.with_range(figure, money, range_of_money)
    }

    fn with_range<T>(
        &self,
        figure: fn(&Sizing) -> Option<T>,
        one: fn(T) -> String,
        both: fn(T, T) -> String,
    ) -> Option<String> {
        let value = one(figure(&self.0.sizing)?);
        let ends = figure(&self.0.at_worst).zip(self.0.at_best.as_ref().and_then(figure));
        Some(match ends.map(|(worst, best)| both(worst, best)) {
            Some(range) if range != value => format!("{value} ({range})"),
            _ => value,
        })
    }
}
