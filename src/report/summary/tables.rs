//! The tables of a summary.

use super::row_keys::RowKey;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::goals::Latency;
use crate::model::metric::{
    ACCEPTANCE, ACCEPTANCE_LENGTH, ATTAINMENT, CACHE_HITS, E2E, ENERGY, GPU_USE, IDEAL_CACHE_HITS,
    INPUTS_RATE, KV_SHARE, MEMORY, Metric, PER_USER, POWER, SPEEDUP, THROUGHPUT, TIME_TO_ANSWER,
    TOKENS_PER_STEP, TP_EFFICIENCY, TPOT, TTFT, WAITING,
};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::distribution::Distribution;
use crate::model::results::figures::Counts;
use crate::model::results::headline::Basis;
use crate::model::results::verdict::Verdict;
use crate::model::text::{count, number, percent, times};
use crate::report::table::Need::{self, Essential, Spare};
use crate::report::table::Table;
use crate::report::text;
use crate::report::wording::{captions, verdict};
use itertools::Itertools;

/// A search leaves some levels after a few requests. A margin of error above this share is shown only as a bound.
const WIDEST_MARGIN: f64 = 0.5;

/// A table with a row for each cell.
pub struct CellTable<'a> {
    cells: &'a [CellResult],
    pub table: Table,
}

impl<'a> CellTable<'a> {
    /// Starts with the columns that tell the rows apart.
    pub fn new(cells: &'a [CellResult], row_keys: &[RowKey]) -> Self {
        Self { cells, table: keyed(cells, row_keys, &Vec::from_iter(0..cells.len())) }
    }

    pub fn column(
        &mut self,
        title: &str,
        need: Need,
        text: impl Fn(&CellResult) -> Option<String>,
    ) {
        self.table.figures(title, need, self.cells.iter().map(text));
    }

    fn metric(&mut self, metric: &'static Metric, need: Need) {
        self.column(metric.label, need, |cell| shown(metric, cell));
    }

    fn latency(&mut self, metric: &'static Metric, need: Need) {
        let figures = self.cells.iter().map(|cell| metric.distribution(cell));
        add_latency(&mut self.table, metric, need, figures.collect());
    }
}

/// The columns that tell cells apart, with a row for each of `places` among them.
pub fn keyed(cells: &[CellResult], row_keys: &[RowKey], places: &[usize]) -> Table {
    let mut table = Table::default();
    for key in row_keys.iter().filter(|key| key.varies()) {
        table.figures(
            key.heading(),
            Essential,
            places.iter().map(|&place| key.values[place].clone()),
        );
    }
    let mut add = |title, text: fn(&CellResult) -> Option<String>| {
        table.figures(title, Essential, places.iter().map(|&place| text(&cells[place])));
    };
    let limit = if has_open_loop(cells) {
        "max concurrency"
    } else if cells.iter().all(|cell| cell.settings.load.session_slots().is_some()) {
        "sessions"
    } else {
        "concurrency"
    };
    add(limit, |cell| Some(cell.point.concurrency?.to_string()));
    add("rate", |cell| Some(cell.point.rate?.to_string()));
    add("speed", |cell| Some(format!("{}×", cell.settings.load.speed()?)));
    table.end_keys();
    table.link_cells(places.iter().copied());
    table
}

/// The main table. `levels` has the curve and the level of each cell.
pub fn table(cells: &[CellResult], levels: &[(&Curve, &Level)], row_keys: &[RowKey]) -> Table {
    if cells.iter().all(|cell| cell.figures.requests.total() == 0) {
        return Table::default();
    }
    let mut rows = CellTable::new(cells, row_keys);
    add_rates(&mut rows);
    rows.table.figures(
        "margin",
        Essential,
        cells.iter().zip(levels).map(|(cell, (_, level))| margin(cell, level)),
    );
    let has_sessions = cells.iter().any(|cell| cell.settings.work.has_long_sessions());
    let is_limited = |latency: Latency| {
        cells.iter().flat_map(|cell| &cell.goals.slo).any(|limit| limit.metric == latency)
    };
    let needs_e2e = is_limited(Latency::E2e) || !cells.iter().any(CellResult::is_streamed);
    let is_batch = cells.iter().any(|cell| cell.goals.jobs.is_some());
    rows.metric(&PER_USER, if has_sessions { Essential } else { Spare(1) });
    rows.latency(&TTFT, if is_batch && !is_limited(Latency::Ttft) { Spare(3) } else { Essential });
    rows.column("answer p50", Spare(2), time_to_answer);
    rows.latency(&TPOT, if is_limited(Latency::Tpot) { Essential } else { Spare(3) });
    rows.latency(
        &E2E,
        if needs_e2e {
            Essential
        } else if is_batch {
            Spare(2)
        } else {
            Spare(5)
        },
    );
    rows.metric(&ACCEPTANCE, Spare(2));
    rows.metric(&GPU_USE, Spare(4));
    if Counted::of_all(cells.iter().map(CellResult::counted)) == Counted::Output {
        add_cache(&mut rows, has_sessions);
    }
    // Rounded down, so that a miss never shows as 100%.
    rows.column(ATTAINMENT.label, Spare(7), |cell| {
        Some(format!("{}%", (ATTAINMENT.value(cell)? * 1000.0).floor() / 10.0))
    });
    let cells_and_levels = || cells.iter().zip(levels);
    rows.table.words("SLO", cells_and_levels().map(|(cell, (_, level))| slo_verdict(cell, level)));
    rows.table.words("", cells_and_levels().map(|(cell, (curve, level))| mark(cell, curve, level)));
    rows.table
}

fn add_cache(rows: &mut CellTable, has_sessions: bool) {
    rows.metric(&KV_SHARE, Spare(6));
    if rows.cells.iter().any(|cell| cell.figures.ideal_cache_hit_rate > Some(0.0)) {
        let need = if has_sessions { Essential } else { Spare(0) };
        rows.column("cache hits/ideal", need, |cell| {
            let rates = [&CACHE_HITS, &IDEAL_CACHE_HITS].map(|metric| metric.value(cell));
            let shown = rates.map(|rate| {
                rate.map_or(text::ABSENT.to_owned(), |it| format!("{:.1}", it * 100.0))
            });
            rates.iter().any(Option::is_some).then(|| format!("{}%", shown.join("/")))
        });
    } else {
        rows.metric(&CACHE_HITS, Spare(8));
    }
}

/// Speculation and the GPUs. Empty if the run has figures for neither.
pub fn inside(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    let speculates = cells.iter().any(|cell| cell.speculation.is_some());
    let has_groups = cells.iter().any(CellResult::has_grouped_tokens);
    if !speculates && !has_groups && cells.iter().all(|cell| cell.gpu.is_none()) {
        return Table::default();
    }
    let shares_memory =
        cells.iter().flat_map(|cell| &cell.gpu).any(|gpu| gpu.memory_kind == "system");
    let mut rows = CellTable::new(cells, row_keys);
    rows.metric(&ACCEPTANCE, Essential);
    rows.metric(&ACCEPTANCE_LENGTH, Spare(1));
    if speculates {
        rows.metric(&TOKENS_PER_STEP, Essential);
    } else if has_groups {
        // Unless the server reports its drafts, they look the same as several steps that are sent together.
        rows.column("tokens/event", Essential, |cell| shown(&TOKENS_PER_STEP, cell));
    }
    rows.column("source", Spare(4), |cell| Some(cell.speculation.as_ref()?.source.to_owned()));
    rows.metric(&WAITING, Spare(3));
    rows.metric(&GPU_USE, Essential);
    let memory_title = if shares_memory { "system memory (GB)" } else { "GPU memory (GB)" };
    rows.column(memory_title, Essential, |cell| shown(&MEMORY, cell));
    rows.metric(&POWER, Essential);
    rows.metric(&ENERGY, Spare(2));
    rows.table.titled("Inside the server")
}

/// Empty unless some cell can be set against another configuration.
pub fn scaling(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    let differs = |metric: &'static Metric| {
        cells.iter().any(|cell| metric.value(cell).is_some_and(|it| it != 1.0))
    };
    if !differs(&SPEEDUP) && !differs(&TP_EFFICIENCY) {
        return Table::default();
    }
    let mut rows = CellTable::new(cells, row_keys);
    rows.column(&format!("speed-up over {}", cells[0].goals.baseline.1), Essential, |cell| {
        Some(format!("{}×", shown(&SPEEDUP, cell)?))
    });
    rows.metric(&TP_EFFICIENCY, Essential);
    rows.table.titled("Speed-up and tensor-parallel efficiency")
}

/// The percentile that each limit was judged by, and the verdict.
pub fn against_slo(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    let mut limits =
        cells.iter().flat_map(|cell| &cell.goals.slo).unique_by(ToString::to_string).peekable();
    if limits.peek().is_none() {
        return Table::default();
    }
    let mut rows = CellTable::new(cells, row_keys);
    for limit in limits {
        rows.column(&captions::objective(limit), Essential, |cell| {
            let ms = cell.judged_ms(limit)?;
            Some(if limit.metric == Latency::PerUser { number(1e3 / ms) } else { times(&[ms]) })
        });
    }
    let verdict = |cell: &CellResult| {
        let slo = cell.verdicts.slo.as_ref().filter(|_| !cell.exploration)?;
        Some(verdict::pass_or_fail(slo.met).to_owned())
    };
    rows.column("failed requests", Essential, |cell| {
        cell.figures.requests.failed_share().filter(|&share| share > 0.0).map(percent)
    });
    rows.table.words("SLO", cells.iter().map(verdict));
    rows.table.titled("The measured value for each limit of the SLO")
}

fn add_rates(rows: &mut CellTable) {
    let is_open = has_open_loop(rows.cells);
    if is_open {
        rows.column("sent/s", Essential, |cell| cell.figures.rates.sent_per_s.map(number));
        rows.column("send lag p95", Spare(6), |cell| {
            let lag = cell.client.send_lag_ms?;
            lag.supports(95).then(|| times(&[lag.p95]))
        });
    }
    rows.column("ok/failed", Essential, |cell| {
        let requests = cell.figures.requests;
        (requests.total() > 0).then(|| ok_and_failed(requests))
    });
    // The time includes the warm-up. Beside the rate of a batch, it would suggest a lower rate.
    let is_batch = rows.cells.iter().any(|cell| cell.goals.jobs.is_some());
    if !is_batch {
        rows.column("time", Spare(2), |cell| Some(format!("{} s", number(cell.measured_s?))));
    }
    rows.column("cancelled", Essential, |cell| {
        cell.cancellation.map(|_| cell.figures.requests.cancelled.to_string())
    });
    let is_slow =
        rows.cells.iter().flat_map(|cell| cell.headline).any(|rates| rates.requests_per_s < 1.0);
    let (title, seconds) = if is_slow { ("requests/min", 60.0) } else { ("requests/s", 1.0) };

    rows.column(title, if is_batch { Essential } else { Spare(4) }, |cell| {
        Some(number(cell.headline?.requests_per_s * seconds))
    });
    let is_mixed = Basis::of_all(rows.cells) == Basis::Mixed;
    rows.table.footnote = is_mixed.then(|| captions::WHOLE_CELL_RATE.to_owned());
    rows.metric(&INPUTS_RATE, Essential);
    let title = throughput_heading(rows.cells);
    rows.column(title, Essential, |cell| {
        let star = if is_mixed && cell.headline?.basis == Basis::Whole { "*" } else { "" };
        Some(format!("{star}{}", shown(&THROUGHPUT, cell)?))
    });
}

pub fn throughput_heading(cells: &[CellResult]) -> &'static str {
    Counted::of_all(cells.iter().map(CellResult::counted)).rate()
}

/// Without reasoning it would only repeat TTFT.
fn time_to_answer(cell: &CellResult) -> Option<String> {
    if cell.reasons() { shown(&TIME_TO_ANSWER, cell) } else { None }
}

/// The margin of error of a level's throughput over its repeats, or else that of its one cell.
pub fn margin_of(cell: &CellResult, level: &Level) -> Option<f64> {
    if level.cells.len() == 1 {
        return cell.margin_of_error;
    }
    let mean = level.output_tokens_per_s?;
    Some(mean.high? / mean.value - 1.0)
}

fn margin(cell: &CellResult, level: &Level) -> Option<String> {
    Some(match margin_of(cell, level)? {
        WIDEST_MARGIN.. if level.cells.len() == 1 => format!("over {}", percent(WIDEST_MARGIN)),
        share => format!("±{:.1}%", share * 100.0),
    })
}

/// None for a level that counts in no result, because its mark says why.
fn slo_verdict(cell: &CellResult, level: &Level) -> Option<String> {
    cell.verdicts.slo.as_ref().filter(|_| verdict::mark(cell).is_none())?;
    Some(verdict::pass_or_fail(level.passes).to_owned())
}

/// The word at the end of a row.
fn mark(cell: &CellResult, curve: &Curve, level: &Level) -> Option<String> {
    let is_the_result = curve.bracket.is_none() && curve.is_sweet_spot(level);
    let is_overloaded =
        cell.verdicts.slo.is_none() && curve.bracket.is_some() && level.passes == Verdict::No;
    let mark = verdict::mark(cell)
        .or(is_the_result.then_some("← sweet spot"))
        .or(is_overloaded.then_some(verdict::OVERLOADED));
    mark.map(str::to_owned)
}

/// The median, and the p95 where there are requests enough for it.
pub fn add_latency(
    table: &mut Table,
    metric: &Metric,
    need: Need,
    figures: Vec<Option<Distribution>>,
) {
    let has_any_tail = figures.iter().flatten().any(|figure| figure.supports(95));
    // In a column with both seconds and milliseconds, each number has its own unit.
    let has_one_unit = figures
        .iter()
        .flatten()
        .map(|figure| times(&[figure.p50, figure.p95]).ends_with(" ms"))
        .all_equal();
    let text = |figure: Distribution| {
        if figure.supports(95) {
            let both = [figure.p50, figure.p95];
            return if has_one_unit {
                times(&both)
            } else {
                both.map(|ms| times(&[ms])).join(" / ")
            };
        }
        let median = times(&[figure.p50]);
        if has_any_tail { median.replace(' ', " / – ") } else { median }
    };
    let title = format!("{} {}", metric.label, if has_any_tail { "p50/p95" } else { "p50" });
    table.figures(&title, need, figures.into_iter().map(|figure| figure.map(text)));
}

fn has_open_loop(cells: &[CellResult]) -> bool {
    cells.iter().any(|cell| cell.settings.load.is_open())
}

fn shown(metric: &'static Metric, cell: &CellResult) -> Option<String> {
    Some(text::shown(metric, metric.value(cell)?))
}

pub fn ok_and_failed(requests: Counts) -> String {
    format!("{}/{}", count(requests.ok), count(requests.failed))
}
