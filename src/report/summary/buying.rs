//! The buyer's tables: configurations in order of merit, and throughput at each per-user speed.

use super::row_keys;
use super::rows::Rows;
use super::tables::throughput_heading;
use crate::answers::ranking::winners;
use crate::model::counted::Counted;
use crate::model::metric::{E2E, PER_USER, TTFT};
use crate::model::results::Results;
use crate::model::results::capacity::{Capacity, Placing, Sizing};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use crate::model::text::{count, money, number, range, range_of_counts, range_of_money, times};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::wording::{captions, verdict};
use crate::stats::estimate::Estimate;

/// With more configurations than this, the main table shows only the best for each workload.
const MAX_IN_FULL: usize = 12;

/// The main table of a run that compares configurations, or that has many curves. Otherwise it is empty. Further
/// tables are added to `details`.
pub fn leaders(results: &Results, rows: &Rows, details: &mut Vec<Table>) -> Table {
    details.push(at_speeds(results, rows));
    let all: Vec<&Placing> = results.ranking.iter().collect();
    let Some(first) = all.first() else {
        return if rows.is_a_campaign() { by_curve(results, rows) } else { Table::default() };
    };
    let goals = &cell_of(first, results).goals;
    let is_per_gpu = all.iter().any(|it| it.output_tokens_per_s_per_gpu.is_some());
    let in_full = placings(&all, Choice::AsListed, results, rows)
        .titled(&captions::all_configurations(goals, is_per_gpu));
    let winners = winners(results);
    let has_several_purchases = goals.users.is_some() && winners.len() > 1;
    if all.len() <= MAX_IN_FULL
        && !has_several_purchases
        && (rows.is_a_campaign() || !goals.slo.is_empty())
    {
        return in_full;
    }
    details.insert(0, in_full);
    if !rows.is_a_campaign() && !has_several_purchases {
        return Table::default();
    }
    placings(&winners, Choice::Best, results, rows).titled(&captions::winners(goals, is_per_gpu))
}

/// Where curves are no rivals: each at its best level.
fn by_curve(results: &Results, rows: &Rows) -> Table {
    let mut table = Table::default();
    for key in rows.keys.iter().filter(|key| key.varies()) {
        table.figures(
            key.heading(),
            Essential,
            rows.of_curves.iter().map(|it| key.values[it.start].clone()),
        );
    }
    table.end_keys();
    let curves = 0..results.curves.len();
    table.link_cells(curves.clone().map(|curve| rows.shown_for(curve)));
    let best = |curve| rows.best_of(curve).map(|row| &rows.cells[row]);
    table.figures(
        throughput_heading(&results.cells),
        Essential,
        curves.clone().map(|curve| best(curve)?.throughput().map(number)),
    );
    add_level(&mut table, curves.map(best).collect());
    let spots = results
        .curves
        .iter()
        .map(|curve| Some(curve.sweet_spot.as_ref()?.point.concurrency?.to_string()));
    table.figures("sweet spot", Spare(1), spots);
    table.words("", results.curves.iter().map(|curve| why_none(curve, results)));
    table.titled(&captions::best_levels(&rows.cells[0].goals))
}

fn why_none(curve: &Curve, results: &Results) -> Option<String> {
    let reason = match curve.any_cell(&results.cells) {
        _ if curve.best_level().is_some() => return None,
        cell if cell.headline.is_none() => verdict::status(cell.status),
        _ if curve.levels[0].passes == Verdict::No => verdict::FAILS_THE_SLO,
        _ => verdict::INCONCLUSIVE,
    };
    Some(reason.to_owned())
}

/// The load of each row's best level, and what a request gets there.
fn add_level(table: &mut Table, cells: Vec<Option<&CellResult>>) {
    let column =
        |text: fn(&CellResult) -> Option<String>| cells.iter().map(move |cell| text((*cell)?));
    let is_closed = cells.iter().flatten().all(|cell| !cell.settings.load.is_open());
    if is_closed {
        table.figures(
            "concurrency",
            Spare(8),
            column(|cell| Some(cell.point.concurrency?.to_string())),
        );
    } else {
        table.figures("load", Spare(8), column(|cell| Some(cell.settings.load.describe())));
    }
    table.figures("per user", Spare(8), column(|cell| PER_USER.value(cell).map(number)));
    table.figures("TTFT p50", Spare(8), column(|cell| Some(times(&[TTFT.value(cell)?]))));
    table.figures(
        "E2E p50",
        Spare(8),
        column(|cell| Some(times(&[E2E.value(cell).filter(|_| !cell.is_streamed())?]))),
    );
}

fn cell_of<'a>(placing: &Placing, results: &'a Results) -> &'a CellResult {
    results.curves[placing.curve].any_cell(&results.cells)
}

/// What a row stands for.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    AsListed,
    /// The best of its rivals, which under another SLO may be another of them.
    Best,
}

/// The GPUs that it takes under other limits, and which rival that is of if it is not the row's own.
fn with_other_limits(
    row: &Placing,
    choice: Choice,
    results: &Results,
    sizing: fn(&Capacity) -> &Option<Sizing>,
) -> Option<String> {
    let capacity = |placing: &Placing| results.curves[placing.curve].capacity.as_ref();
    capacity(row)?.sizing.gpus?;
    let rivals =
        results.ranking.iter().filter(|it| choice == Choice::Best && it.contest == row.contest);
    let needs = [row]
        .into_iter()
        .chain(rivals)
        .filter_map(|it| Some((it, sizing(capacity(it)?).as_ref()?.gpus?)));
    let shown = |placing: &Placing, gpus| {
        let own = capacity(placing).filter(|it| {
            sizing(it)
                .as_ref()
                .is_some_and(|other| other.users_per_server >= it.sizing.users_per_server)
        });
        own.map_or(count(gpus), |own| needed(own, count(gpus)))
    };
    Some(match needs.min_by_key(|(_, gpus)| *gpus) {
        Some((best, gpus)) if best.curve == row.curve => shown(best, gpus),
        Some((best, gpus)) => format!("{} ({})", shown(best, gpus), best.configuration),
        None => "none passes".to_owned(),
    })
}

fn placings(rows: &[&Placing], choice: Choice, results: &Results, levels: &Rows) -> Table {
    let mut table = Table::default();
    if rows.iter().any(|row| row.model != rows[0].model) {
        table.words("model", rows.iter().map(|row| row.model.clone()));
    }
    let cells: Vec<CellResult> = rows.iter().map(|row| cell_of(row, results).clone()).collect();
    for key in row_keys::of(&cells) {
        if key.varies() && key.is_of_workload() {
            table.figures(&key.title, Essential, key.values);
        }
    }
    if choice == Choice::AsListed && rows.iter().any(|row| row.rank > Some(1)) {
        table.figures("rank", Spare(3), rows.iter().map(|row| Some(row.rank?.to_string())));
    }
    // A best that has no rank stands for a workload that no configuration served.
    let is_none = |row: &Placing| choice == Choice::Best && row.rank.is_none();
    let setting =
        |row: &&Placing| if is_none(row) { "none".to_owned() } else { row.configuration.clone() };
    table.words(
        "configuration",
        rows.iter().map(|row| Some(setting(row)).filter(|it| !it.is_empty())),
    );
    table.end_keys();
    table.link_cells(rows.iter().map(|row| levels.shown_for(row.curve)));
    let is_per_gpu = rows.iter().any(|row| row.output_tokens_per_s_per_gpu.is_some());
    let has_users = cells.iter().any(|cell| cell.goals.users.is_some());
    table.figures(
        &format!("{} per GPU", throughput_heading(&results.cells)),
        if has_users { Spare(3) } else { Essential },
        rows.iter().map(|row| row.output_tokens_per_s_per_gpu.map(number)),
    );
    let need = if is_per_gpu { Spare(6) } else { Essential };
    table.figures(
        throughput_heading(&results.cells),
        need,
        rows.iter().map(|row| row.output_tokens_per_s.map(number)),
    );

    let best = rows.iter().map(|row| Some(&levels.cells[levels.best_of(row.curve)?]));
    // A level's figures beside an interpolated throughput would be taken for those of one load.
    if !rows.iter().any(|row| results.curves[row.curve].is_sized_between_levels()) {
        add_level(&mut table, best.collect());
    }
    let counted = Counted::of_all(rows.iter().map(|row| row.counted));
    let token_cost = format!("cost/1M {}", counted.word());
    let mut add = |title: &str, need, text: &dyn Fn(&Capacity) -> Option<String>| {
        let capacities = rows.iter().map(|row| results.curves[row.curve].capacity.as_ref());
        table.figures(title, need, capacities.map(|capacity| text(capacity?)));
    };
    add("users per server", Essential, &|it| {
        let between = if it.interpolated { "≈ " } else { "" };
        let sign = if it.at_best.is_none() { "≥ " } else { between };
        Some(format!("{sign}{}", count(it.sizing.users_per_server)))
    });
    add("users (range)", Spare(7), &|it| {
        Some(range_of_counts(it.at_worst.users_per_server, it.at_best.as_ref()?.users_per_server))
    });
    add("servers", Spare(1), &|it| Some(needed(it, count(it.sizing.servers?))));
    add("GPUs", Essential, &|it| Some(needed(it, count(it.sizing.gpus?))));
    add("GPUs (range)", Spare(7), &|it| {
        Some(range_of_counts(it.at_worst.gpus?, it.at_best.as_ref()?.gpus?))
    });
    add("cost/hour", Essential, &|it| Some(needed(it, money(it.sizing.cost_per_hour?))));
    add(&token_cost, Essential, &|it| {
        Some(needed(it, money(it.sizing.cost_per_million_output_tokens?)))
    });
    add(&format!("{token_cost} (range)"), Spare(7), &|it| {
        let cost = |sizing: &Sizing| sizing.cost_per_million_output_tokens;
        Some(range_of_money(cost(&it.at_worst)?, cost(it.at_best.as_ref()?)?))
    });
    add("kWh/1M tokens", Spare(5), &|it| it.kwh_per_million_output_tokens.map(number));
    let gpus = |sizing| rows.iter().map(move |row| with_other_limits(row, choice, results, sizing));
    table.figures("GPUs, 2× stricter SLO", Spare(4), gpus(|it| &it.twice_as_strict));
    table.figures("GPUs, 2× looser SLO", Spare(4), gpus(|it| &it.half_as_strict));
    table.words(
        "",
        rows.iter().map(|row| {
            if is_none(row) { Some(why_no_best(row, results)) } else { why_unranked(row, results) }
        }),
    );
    let capacities: Vec<&Capacity> =
        rows.iter().filter_map(|row| results.curves[row.curve].capacity.as_ref()).collect();
    table.footnote = captions::capacities(&capacities, counted);
    let winners = winners(results);
    table.remarks(
        "why it is the cheapest",
        rows.iter().map(|row| {
            why_not_the_fastest(row, results)
                .filter(|_| winners.iter().any(|it| it.curve == row.curve))
        }),
    );
    table
}

/// If no level missed the SLO, a server may carry more, and what the users need is only a bound.
fn needed(capacity: &Capacity, amount: String) -> String {
    if capacity.at_best.is_none() { format!("≤ {amount}") } else { amount }
}

fn why_no_best(placing: &Placing, results: &Results) -> String {
    let mut rivals = results.ranking.iter().filter(|rival| rival.contest == placing.contest);
    let reason = if rivals.any(|rival| rival.inconclusive) {
        verdict::INCONCLUSIVE
    } else if cell_of(placing, results).goals.slo.is_empty() {
        "every configuration failed"
    } else {
        "no configuration meets the SLO"
    };
    reason.to_owned()
}

/// The charts show the configuration with the most throughput per GPU, which may not be the cheapest.
fn why_not_the_fastest(winner: &Placing, results: &Results) -> Option<String> {
    let fastest = results
        .ranking
        .iter()
        .find(|rival| rival.contest == winner.contest && rival.rank == Some(1))?;
    let gpus = results.curves[fastest.curve].capacity.as_ref()?.sizing.gpus?;
    (fastest.curve != winner.curve).then(|| captions::cheaper_than(&fastest.configuration, gpus))
}

fn why_unranked(placing: &Placing, results: &Results) -> Option<String> {
    let reason = match cell_of(placing, results) {
        _ if placing.rank.is_some() => return None,
        _ if placing.inconclusive => verdict::INCONCLUSIVE,
        cell if cell.headline.is_none() => verdict::status(cell.status),
        _ => verdict::FAILS_THE_SLO,
    };
    Some(reason.to_owned())
}

/// A row for each speed of each curve.
fn at_speeds(results: &Results, levels: &Rows) -> Table {
    let mut rows = Vec::new();
    for (place, curve) in results.curves.iter().enumerate() {
        rows.extend(curve.at_speeds.iter().map(|at_speed| (place, at_speed)));
    }
    let cells: Vec<CellResult> =
        results.curves.iter().map(|it| it.any_cell(&results.cells).clone()).collect();
    let mut table = Table::default();
    for key in row_keys::of(&cells).iter().filter(|key| key.varies()) {
        table.figures(
            key.heading(),
            Essential,
            rows.iter().map(|&(place, _)| key.values[place].clone()),
        );
    }
    table.end_keys();
    table.link_cells(rows.iter().map(|&(curve, _)| levels.shown_for(curve)));
    let speeds = rows
        .iter()
        .map(|(_, it)| Some(format!("{} at p{}", number(it.per_user_tokens_per_s), it.percentile)));
    table.figures("per user", Essential, speeds);
    let with_range = |it: Estimate| {
        it.interval().map(|(low, high)| format!("{} ({})", number(it.value), range(low, high)))
    };
    table.figures(
        throughput_heading(&results.cells),
        Essential,
        rows.iter().map(|(_, it)| with_range(it.output_tokens_per_s)),
    );
    table.figures(
        &format!("{} per GPU", throughput_heading(&results.cells)),
        Essential,
        rows.iter().map(|(_, it)| with_range(it.output_tokens_per_s_per_gpu?)),
    );
    table.titled("Interpolated throughput at each per-user speed")
}
