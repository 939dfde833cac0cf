//! The tables of a summary.

use super::dimension::Dimension;
use crate::analysis::curve::{Curve, Level};
use crate::analysis::distribution::Distribution;
use crate::analysis::headline::Basis;
use crate::analysis::result::{CellResult, Group};
use crate::model::folder::CellStatus;
use crate::model::text::{count, number, percent, times};
use crate::report::table::Table;

/// A table that starts with the columns that tell its rows apart.
fn keyed(cells: &[CellResult], dimensions: &[Dimension]) -> Table {
    let mut table = Table::default();
    for dimension in dimensions.iter().filter(|dimension| dimension.varies()) {
        table.figures(&dimension.title, 0, dimension.values.iter().cloned());
    }
    let (loads, open) = (
        || cells.iter().map(|cell| &cell.settings.load),
        cells.iter().any(|cell| cell.settings.load.is_open()),
    );
    table.figures(
        if open { "limit" } else { "conc" },
        0,
        loads().map(|load| load.concurrency().map(|streams| streams.to_string())),
    );
    table.figures("rate", 0, loads().map(|load| load.rate().map(|rate| rate.to_string())));
    table.figures("speed", 0, loads().map(|load| load.speed().map(|speed| format!("{speed}×"))));
    table
}

/// Shown only when there is more to say than the engine's gauges, so that a plain run has one table.
pub fn inside(cells: &[CellResult], dimensions: &[Dimension]) -> Table {
    let speculates = cells.iter().any(|cell| {
        cell.speculation.is_some()
            || cell.figures.tokens_per_step.is_some_and(|tokens| tokens.mean >= 1.1)
    });
    if !speculates && cells.iter().all(|cell| cell.gpu.is_none()) {
        return Table::default();
    }
    let mut table = keyed(cells, dimensions);
    let mut add = |title: &str, spare, value: &dyn Fn(&CellResult) -> Option<String>| {
        table.figures(title, spare, cells.iter().map(value))
    };
    let shared =
        cells.iter().filter_map(|cell| cell.gpu.as_ref()).any(|gpu| gpu.memory_kind == "system");
    add("accepted", 0, &|cell| cell.speculation.as_ref()?.acceptance_rate.map(percent));
    add("accept length", 1, &|cell| cell.speculation.as_ref()?.acceptance_length.map(number));
    add("tok/step", 0, &|cell| {
        cell.figures.tokens_per_step.filter(|_| speculates).map(|tokens| number(tokens.mean))
    });
    add("source", 4, &|cell| Some(cell.speculation.as_ref()?.source.to_owned()));
    add("waiting", 3, &|cell| {
        cell.server.metrics.as_ref()?.waiting.map(|waiting| number(waiting.mean))
    });
    add("GPU", 0, &|cell| cell.gpu.as_ref()?.utilization.map(|busy| percent(busy.mean / 100.0)));
    add(if shared { "system GB" } else { "GPU GB" }, 0, &|cell| {
        cell.gpu.as_ref()?.memory_used_gb.map(number)
    });
    add("watts", 0, &|cell| cell.gpu.as_ref()?.power_w.map(number));
    add("J/token", 2, &|cell| cell.gpu.as_ref()?.joules_per_token.map(number));
    table
}

pub fn table(cells: &[CellResult], levels: &[(&Curve, &Level)], dimensions: &[Dimension]) -> Table {
    if cells.iter().all(|cell| cell.figures.requests.total() == 0) {
        return Table::default();
    }
    let mut table = keyed(cells, dimensions);
    let mut add = |title: &str, spare, value: &dyn Fn(&CellResult) -> Option<String>| {
        table.figures(title, spare, cells.iter().map(value))
    };
    let (open, streamed) = (
        cells.iter().any(|cell| cell.settings.load.is_open()),
        cells.iter().any(|cell| cell.figures.ttft_ms.is_some()),
    );
    let by_minute =
        cells.iter().any(|cell| cell.headline.is_some_and(|rates| rates.requests_per_s < 1.0));
    let is_mixed = Basis::of_all(cells) == Basis::Mixed;
    add("sent/s", 0, &|cell| cell.figures.sent_per_s.filter(|_| open).map(number));
    add("lag p95", 1, &|cell| {
        cell.client.send_lag_ms.filter(|_| open).map(|lag| times(&[lag.p95]))
    });
    add("ok/failed", 0, &|cell| {
        Some(cell.figures.requests)
            .filter(|requests| requests.total() > 0)
            .map(|requests| format!("{}/{}", requests.ok, requests.failed))
    });
    add(if by_minute { "req/min" } else { "req/s" }, if open { 5 } else { 2 }, &|cell| {
        Some(number(cell.headline?.requests_per_s * if by_minute { 60.0 } else { 1.0 }))
    });
    add("tok/s", 0, &|cell| {
        let headline = cell.headline?;
        let mark = if is_mixed && headline.basis == Basis::Whole { "*" } else { "" };
        Some(format!("{mark}{}", number(headline.output_tokens_per_s)))
    });
    let margin = |(_, level): &(&Curve, &Level)| {
        let mean = level.output_tokens_per_s?;
        Some(format!("±{:.1}%", (mean.high? / mean.value - 1.0) * 100.0))
    };
    table.figures("±", 0, levels.iter().map(margin));
    let mut add = |title: &str, spare, value: &dyn Fn(&CellResult) -> Option<String>| {
        table.figures(title, spare, cells.iter().map(value))
    };
    add("in SLO", 0, &|cell| {
        cell.slo.as_ref()?.attainment.map(|share| format!("{}%", (share * 1000.0).floor() / 10.0))
    });
    add("per user", 3, &|cell| cell.figures.per_user_tokens_per_s.map(|speed| number(speed.p50)));
    add("TTFT p50/p95", 0, &|cell| pair(cell.figures.ttft_ms));
    add("answer p50", 1, &|cell| {
        cell.figures
            .time_to_answer_ms
            .filter(|_| cell.figures.total_reasoning_tokens > Some(0))
            .map(|answer| times(&[answer.p50]))
    });
    add("TPOT p50/p95", 0, &|cell| pair(cell.figures.tpot_ms));
    add("E2E p50/p95", if streamed { 6 } else { 0 }, &|cell| pair(cell.figures.e2e_ms));
    add("KV", 4, &|cell| cell.server.metrics.as_ref()?.kv_usage.map(|usage| percent(usage.max)));
    add("cached", 4, &|cell| cell.figures.cache_hit_rate.map(percent));
    let mark = |(cell, (curve, level)): (&CellResult, &(&Curve, &Level))| match cell.status {
        CellStatus::Ok if cell.slo.is_some() && curve.highest_within_slo == Some(level.point) => {
            Some("← SLO".to_owned())
        }
        CellStatus::Ok if level.standing.doubt().is_some() => Some("set aside".to_owned()),
        CellStatus::Ok => curve
            .reached_sweet_spot()
            .filter(|spot| spot.point == level.point)
            .map(|_| "← sweet spot".to_owned()),
        status => Some(status.name().to_owned()),
    };
    table.words("", cells.iter().zip(levels).map(mark));
    table
}

fn pair(figure: Option<Distribution>) -> Option<String> {
    figure.map(|figure| times(&[figure.p50, figure.p95]))
}

pub fn breakdown(cell: &CellResult) -> Table {
    const MOST_ROWS: usize = 16;
    let (title, groups): (_, Vec<(String, &Group)>) = match cell.turns.len() {
        2.. => ("turn", cell.turns.iter().map(|(turn, group)| (turn.to_string(), group)).collect()),
        _ => (
            "category",
            cell.categories.iter().map(|(name, group)| (name.clone(), group)).collect(),
        ),
    };
    let mut table = Table::default();
    if (2..=MOST_ROWS).contains(&groups.len()) {
        table.words(title, groups.iter().map(|(name, _)| Some(name.clone())));
        let mut add = |title: &str, spare, value: &dyn Fn(&Group) -> Option<String>| {
            table.figures(title, spare, groups.iter().map(|(_, group)| value(group)))
        };
        add("ok/failed", 0, &|group| {
            Some(format!("{}/{}", group.requests.ok, group.requests.failed))
        });
        add("in", 2, &|group| group.total_input_tokens.checked_div(group.requests.ok).map(count));
        add("out", 2, &|group| group.total_output_tokens.checked_div(group.requests.ok).map(count));
        add("per user", 0, &|group| group.per_user_tokens_per_s.map(|speed| number(speed.p50)));
        add("TTFT p50/p95", 0, &|group| pair(group.ttft_ms));
        add("E2E p50/p95", 1, &|group| pair(group.e2e_ms));
        add("accepted", 0, &|group| group.speculation.as_ref()?.acceptance_rate.map(percent));
        add("tok/step", 0, &|group| {
            group
                .tokens_per_step
                .filter(|_| cell.speculation.is_some())
                .map(|tokens| number(tokens.mean))
        });
        add("cached", 3, &|group| group.cache_hit_rate.map(percent));
    }
    table
}
