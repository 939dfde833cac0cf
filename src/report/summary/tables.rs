//! The tables of a summary.

use super::row_keys::RowKey;
use crate::model::folder::CellStatus;
use crate::model::metric::{
    ACCEPTANCE, ACCEPTANCE_LENGTH, ATTAINMENT, CACHE_HITS, E2E, ENERGY, GPU_USE, KV_SHARE, MEMORY,
    Metric, PER_USER, POWER, THROUGHPUT, TIME_TO_ANSWER, TOKENS_PER_STEP, TPOT, TTFT, Unit,
    WAITING,
};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::distribution::Distribution;
use crate::model::results::figures::Group;
use crate::model::results::headline::Basis;
use crate::model::text::{count, number, percent, times};
use crate::report::table::Table;

/// A mean of this many tokens to a step shows speculation that the server did not report.
const SEVERAL_TOKENS_A_STEP: f64 = 1.1;

/// A table with a row for each cell. `spare` is as in [`Table::figures`].
struct Rows<'a> {
    cells: &'a [CellResult],
    table: Table,
}

impl<'a> Rows<'a> {
    /// Starts with the columns that tell the rows apart.
    fn new(cells: &'a [CellResult], row_keys: &[RowKey]) -> Self {
        let mut rows = Self { cells, table: Table::default() };
        for key in row_keys.iter().filter(|key| key.varies()) {
            rows.table.figures(&key.title, 0, key.values.iter().cloned());
        }
        let limit = if has_open_loop(cells) { "limit" } else { "conc" };
        rows.column(limit, 0, |cell| Some(cell.point.concurrency?.to_string()));
        rows.column("rate", 0, |cell| Some(cell.point.rate?.to_string()));
        rows.column("speed", 0, |cell| Some(format!("{}×", cell.settings.load.speed()?)));
        rows
    }

    fn column(&mut self, title: &str, spare: u8, text: impl Fn(&CellResult) -> Option<String>) {
        self.table.figures(title, spare, self.cells.iter().map(text));
    }

    fn metric(&mut self, metric: &'static Metric, spare: u8) {
        self.column(metric.label, spare, |cell| shown(metric, cell));
    }

    fn latency(&mut self, metric: &'static Metric, spare: u8) {
        self.column(&format!("{} p50/p95", metric.label), spare, |cell| {
            pair(metric.distribution(cell))
        });
    }
}

fn has_open_loop(cells: &[CellResult]) -> bool {
    cells.iter().any(|cell| cell.settings.load.is_open())
}

fn shown(metric: &'static Metric, cell: &CellResult) -> Option<String> {
    let value = metric.value(cell)?;
    Some(match metric.unit {
        Unit::Milliseconds => times(&[value]),
        Unit::Share => percent(value),
        Unit::Percent => percent(value / 100.0),
        Unit::TokensPerSecond | Unit::Gigabytes | Unit::Plain => number(value),
    })
}

/// Shown only when there is more to say than the engine's gauges, so that a plain run has one table.
pub fn inside(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    let speculates = cells.iter().any(|cell| {
        cell.speculation.is_some() || TOKENS_PER_STEP.value(cell) >= Some(SEVERAL_TOKENS_A_STEP)
    });
    if !speculates && cells.iter().all(|cell| cell.gpu.is_none()) {
        return Table::default();
    }
    let shares_memory =
        cells.iter().flat_map(|cell| &cell.gpu).any(|gpu| gpu.memory_kind == "system");
    let mut rows = Rows::new(cells, row_keys);
    rows.column("accepted", 0, |cell| shown(&ACCEPTANCE, cell));
    rows.metric(&ACCEPTANCE_LENGTH, 1);
    if speculates {
        rows.metric(&TOKENS_PER_STEP, 0);
    }
    rows.column("source", 4, |cell| Some(cell.speculation.as_ref()?.source.to_owned()));
    rows.metric(&WAITING, 3);
    rows.metric(&GPU_USE, 0);
    rows.column(if shares_memory { "system GB" } else { "GPU GB" }, 0, |cell| shown(&MEMORY, cell));
    rows.metric(&POWER, 0);
    rows.metric(&ENERGY, 2);
    rows.table
}

pub fn table(cells: &[CellResult], levels: &[(&Curve, &Level)], row_keys: &[RowKey]) -> Table {
    if cells.iter().all(|cell| cell.figures.requests.total() == 0) {
        return Table::default();
    }
    let mut rows = Rows::new(cells, row_keys);
    add_rates(&mut rows);
    rows.table.figures("±", 0, levels.iter().map(|(_, level)| margin(level)));
    // Rounded down, so that a miss never shows as 100%.
    rows.column(ATTAINMENT.label, 0, |cell| {
        Some(format!("{}%", (ATTAINMENT.value(cell)? * 1000.0).floor() / 10.0))
    });
    rows.metric(&PER_USER, 3);
    rows.latency(&TTFT, 0);
    rows.column(
        "answer p50",
        1,
        |cell| if cell.reasons() { shown(&TIME_TO_ANSWER, cell) } else { None },
    );
    rows.latency(&TPOT, 0);
    rows.latency(&E2E, if cells.iter().any(CellResult::is_streamed) { 6 } else { 0 });
    rows.metric(&KV_SHARE, 4);
    rows.metric(&CACHE_HITS, 4);
    let marks = cells.iter().zip(levels).map(|(cell, (curve, level))| mark(cell, curve, level));
    rows.table.words("", marks);
    rows.table
}

fn add_rates(rows: &mut Rows) {
    let is_open = has_open_loop(rows.cells);
    if is_open {
        rows.column("sent/s", 0, |cell| cell.figures.rates.sent_per_s.map(number));
        rows.column("lag p95", 1, |cell| Some(times(&[cell.client.send_lag_ms?.p95])));
    }
    rows.column("ok/failed", 0, |cell| {
        let requests = cell.figures.requests;
        (requests.total() > 0).then(|| format!("{}/{}", requests.ok, requests.failed))
    });
    let is_slow =
        rows.cells.iter().flat_map(|cell| cell.headline).any(|rates| rates.requests_per_s < 1.0);
    let (title, seconds) = if is_slow { ("req/min", 60.0) } else { ("req/s", 1.0) };
    rows.column(title, if is_open { 5 } else { 2 }, |cell| {
        Some(number(cell.headline?.requests_per_s * seconds))
    });
    let is_mixed = Basis::of_all(rows.cells) == Basis::Mixed;
    rows.column(THROUGHPUT.label, 0, |cell| {
        let star = if is_mixed && cell.headline?.basis == Basis::Whole { "*" } else { "" };
        Some(format!("{star}{}", shown(&THROUGHPUT, cell)?))
    });
}

/// Half the interval of a level's throughput, if it has repeats.
fn margin(level: &Level) -> Option<String> {
    let mean = level.output_tokens_per_s?;
    Some(format!("±{:.1}%", (mean.high? / mean.value - 1.0) * 100.0))
}

/// What stands at the end of a row.
fn mark(cell: &CellResult, curve: &Curve, level: &Level) -> Option<String> {
    let mark = if cell.status != CellStatus::Ok {
        cell.status.name()
    } else if cell.verdicts.slo.is_some() && curve.highest_within_slo == Some(level.point) {
        "← SLO"
    } else if level.standing.doubt().is_some() {
        "set aside"
    } else if curve.reached_sweet_spot()?.point == level.point {
        "← sweet spot"
    } else {
        return None;
    };
    Some(mark.to_owned())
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
