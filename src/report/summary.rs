//! The compact view of a run: a heading, one table, and sentences. Every text format shows it.

use super::table::Table;
use super::text::{count, number, percent, times};
use crate::analysis::bottleneck::Cause;
use crate::analysis::curve::{Curve, Level};
use crate::analysis::distribution::Distribution;
use crate::analysis::group_by;
use crate::analysis::result::{CellResult, Group, Results, all_steady};
use crate::plan::units::Length;
use crate::server::discovery::Identity;
use crate::store::format::CellStatus;
use std::collections::BTreeSet;

/// Past this many, curves are counted instead of each being described.
const MOST_CURVES: usize = 6;

pub struct Summary {
    pub heading: String,
    pub tables: Vec<Table>,
    /// How to read the table, and what it shows.
    pub answers: Vec<String>,
    pub warnings: Vec<String>,
}

/// A setting that may differ from cell to cell.
struct Dimension {
    title: String,
    values: Vec<Option<String>>,
}

impl Dimension {
    fn varies(&self) -> bool {
        self.values.windows(2).any(|pair| pair[0] != pair[1])
    }
}

pub fn describe_server(server: &Identity) -> String {
    let version =
        server.version.as_ref().filter(|_| !server.simulated).map(|version| format!(" {version}"));
    let simulated = if server.simulated { "Simulated " } else { "" };
    let mut parts =
        vec![format!("{simulated}{}{}", server.kind.name(), version.unwrap_or_default())];
    parts.extend(server.model.clone());
    parts.extend(
        server
            .slots
            .map(|slots| format!("{} slot{}", count(slots), if slots == 1 { "" } else { "s" })),
    );
    parts.extend(server.context.map(|tokens| format!("context {}", count(tokens))));
    parts.join(" · ")
}

fn length(length: &Option<Length>) -> Option<String> {
    length.as_ref().map(|length| {
        if length.least() == length.most() {
            count(length.most().into())
        } else {
            length.to_string()
        }
    })
}

impl Summary {
    pub fn new(results: &Results) -> Self {
        // A row for each level, curve by curve. Of its repeats, the one with the median throughput is shown.
        let levels: Vec<(&Curve, &Level)> = results
            .curves
            .iter()
            .flat_map(|curve| curve.levels.iter().map(move |level| (curve, level)))
            .collect();
        let cells: &[CellResult] = &levels
            .iter()
            .map(|(_, level)| results.cells[level.typical()].clone())
            .collect::<Vec<_>>();
        let (dimensions, steady) = (
            dimensions(cells),
            all_steady(cells.iter().filter(|cell| cell.status == CellStatus::Ok)),
        );
        let (mut answers, mut warnings) =
            (super::answers::best_configurations(results), Vec::new());
        let few = results.curves.len() <= MOST_CURVES;
        if !few {
            let by_status = group_by(&results.cells, |cell| cell.status.name())
                .into_iter()
                .map(|same| format!("{} {}", same.len(), same[0].status.name()));
            answers.insert(
                0,
                format!(
                    "{} cells: {}.",
                    results.cells.len(),
                    by_status.collect::<Vec<_>>().join(", ")
                ),
            );
            let ends =
                group_by(results.curves.iter().flat_map(|curve| &curve.warnings), |warning| {
                    warning.code as u8
                });
            warnings.extend(ends.iter().map(|same| {
                format!(
                    "Warning ({} of {} curves): {}",
                    same.len(),
                    results.curves.len(),
                    same[0].message
                )
            }));
        }
        let names: Vec<String> = results
            .curves
            .iter()
            .map(|curve| {
                name(
                    levels.iter().position(|(of, _)| std::ptr::eq(*of, curve)).unwrap_or(0),
                    &dimensions,
                )
                .join(", ")
            })
            .collect();
        if few {
            answers.extend(by_curve(&results.curves, &names, |curve| {
                super::answers::of_curve(curve, &results.cells)
            }));
            warnings.extend(by_curve(&results.curves, &names, |curve| {
                curve
                    .warnings
                    .iter()
                    .map(|warning| format!("Warning: {}", warning.message))
                    .collect()
            }));
        }
        if let [only] = cells {
            answers.splice(..0, super::answers::of_cell(only, steady));
        }
        answers.extend(super::answers::of_batches(results));
        // A curve's own sentences say more about a slot limit than a cell's does.
        let explained =
            |row: usize, cause| cause == Cause::Slots && levels[row].0.sweet_spot.is_some();
        let causes = cells.iter().enumerate().filter_map(|(row, cell)| {
            Some((row, cell.bottleneck.as_ref().filter(|found| !explained(row, found.cause))?))
        });
        for group in group_by(causes, |(_, bottleneck)| bottleneck.cause) {
            answers.push(sentence(
                "Why it is slow",
                group.iter().map(|(row, bottleneck)| (*row, &bottleneck.message)).collect(),
                cells,
                &dimensions,
            ));
        }
        answers.extend(notes(
            cells,
            steady,
            levels.iter().any(|(_, level)| level.places.len() > 1),
        ));
        warnings.extend(troubles(&results.cells, &self::dimensions(&results.cells)));
        let by_group = if let [cell] = cells { breakdown(cell) } else { Table::default() };
        let tables =
            vec![table(cells, &levels, &dimensions, steady), inside(cells, &dimensions), by_group];
        Self { heading: heading(cells, &dimensions), tables, answers, warnings }
    }
}

/// Says each sentence once, naming the curves that it is about unless that is all of them.
fn by_curve(
    curves: &[Curve],
    names: &[String],
    sentences: impl Fn(&Curve) -> Vec<String>,
) -> Vec<String> {
    let all = curves.iter().zip(names).flat_map(|(curve, name)| {
        sentences(curve).into_iter().map(move |text| (name.as_str(), text))
    });
    let once = |same: Vec<(&str, String)>| {
        let about = same.iter().map(|(name, _)| *name).collect::<Vec<_>>().join("; ");
        if same.len() == curves.len() || about.is_empty() {
            same[0].1.clone()
        } else {
            format!("[{about}] {}", same[0].1)
        }
    };
    group_by(all, |(_, text)| text.clone()).into_iter().map(once).collect()
}

/// How to read the table.
fn notes(cells: &[CellResult], steady: bool, repeated: bool) -> Vec<String> {
    let measured = || cells.iter().filter(|cell| cell.figures.output_tokens_per_s.is_some());
    let rates = if steady {
        "Rates are steady ones, without warm-up and drain."
    } else {
        "Rates are over whole cells: some were too short for steady ones."
    };
    let repeats = repeated.then(|| {
        "Each row is its level's median repeat; ± is the 95% interval of the mean throughput."
            .to_owned()
    });
    let from_files = measured().filter(|cell| cell.settings.work.dataset.is_some());
    let means =
        group_by(from_files.map(|cell| cell.workload.cache_control.describe()), |words| *words);
    let cache = means.into_iter().map(|same| format!("Cache: {}.", same[0]));
    measured().next().map(|_| rates.to_owned()).into_iter().chain(repeats).chain(cache).collect()
}

/// The settings in which a row differs from others, apart from its load.
fn name(row: usize, dimensions: &[Dimension]) -> Vec<String> {
    let varying = dimensions.iter().filter(|dimension| dimension.varies());
    varying
        .filter_map(|dimension| {
            Some(format!("{} {}", dimension.title, dimension.values[row].as_ref()?))
        })
        .collect()
}

fn dimensions(cells: &[CellResult]) -> Vec<Dimension> {
    let of = |title: &str, value: &dyn Fn(&CellResult) -> Option<String>| Dimension {
        title: title.to_owned(),
        values: cells.iter().map(value).collect(),
    };
    // Notes on the set-up tell rows apart only where runs were joined.
    let labels: BTreeSet<&String> = cells
        .iter()
        .flat_map(|cell| {
            if cell.source.is_some() { cell.labels.keys() } else { cell.settings.labels.keys() }
        })
        .collect();
    let mut dimensions: Vec<_> =
        labels.into_iter().map(|key| of(key, &|cell| cell.labels.get(key).cloned())).collect();
    dimensions.push(of("model", &|cell| cell.settings.work.model.clone()));
    dimensions.push(of("thinking", &|cell| {
        cell.settings.work.thinking.map(|on| if on { "on" } else { "off" }.to_owned())
    }));
    dimensions.push(of("prompts", &|cell| {
        cell.settings.work.dataset.clone().or(cell.settings.work.trace.clone())
    }));
    dimensions.push(of("in", &|cell| length(&cell.settings.work.input_tokens)));
    dimensions.push(of("out", &|cell| length(&cell.settings.work.output_tokens)));
    dimensions
}

fn heading(cells: &[CellResult], dimensions: &[Dimension]) -> String {
    let servers = group_by(
        cells
            .iter()
            .filter(|cell| cell.server.identity.model.is_some())
            .map(|cell| describe_server(&cell.server.identity)),
        String::clone,
    );
    let mut parts = vec![if let [only] = &servers[..] {
        only[0].clone()
    } else {
        format!(
            "{} {}server set-ups",
            servers.len(),
            if cells.iter().any(|cell| cell.simulated) { "simulated " } else { "" }
        )
    }];
    let fixed = |title: &str| {
        let dimension = dimensions
            .iter()
            .rfind(|dimension| dimension.title == title)
            .filter(|dimension| !dimension.varies())?;
        Some(format!("{} {title}", dimension.values.first()?.as_ref()?))
    };
    parts.extend(fixed("prompts"));
    let lengths: Vec<String> = ["in", "out"].into_iter().filter_map(fixed).collect();
    parts.extend((!lengths.is_empty()).then(|| lengths.join(", ")));
    parts.join(" · ")
}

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
        loads().map(|load| load.concurrency.map(|streams| streams.to_string())),
    );
    table.figures("rate", 0, loads().map(|load| load.rate.map(|rate| rate.to_string())));
    table.figures("speed", 0, loads().map(|load| load.speed.map(|speed| format!("{speed}×"))));
    table
}

/// Shown only when there is more to say than the engine's gauges, so that a plain run has one table.
fn inside(cells: &[CellResult], dimensions: &[Dimension]) -> Table {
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

fn table(
    cells: &[CellResult],
    levels: &[(&Curve, &Level)],
    dimensions: &[Dimension],
    steady: bool,
) -> Table {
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
    let by_minute = cells.iter().any(|cell| cell.rates(steady).1.is_some_and(|rate| rate < 1.0));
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
        cell.rates(steady).1.map(|rate| number(rate * if by_minute { 60.0 } else { 1.0 }))
    });
    add("tok/s", 0, &|cell| cell.rates(steady).0.map(number));
    let margin = |cell: &CellResult| {
        let mean = levels
            .iter()
            .find(|(_, level)| level.cells.contains(&cell.id))?
            .1
            .output_tokens_per_s?;
        Some(format!("±{:.1}%", (mean.high? / mean.value - 1.0) * 100.0))
    };
    add("±", 0, &margin);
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
        CellStatus::Ok => curve
            .sweet_spot
            .as_ref()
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

/// Says a message once for the rows that have one like it, naming the first of them.
fn sentence(
    kind: &str,
    group: Vec<(usize, &String)>,
    cells: &[CellResult],
    dimensions: &[Dimension],
) -> String {
    let (row, message) = group[0];
    if group.len() == cells.len() && group.iter().all(|other| other.1 == message) {
        return format!("{kind}: {message}");
    }
    let settings = name(row, dimensions).into_iter();
    let more = (group.len() > 1).then(|| format!("and {} more", group.len() - 1));
    format!(
        "{kind} ({}): {message}",
        settings
            .chain([cells[row].settings.load.describe()])
            .chain(more)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

/// One sentence for each kind of trouble.
fn troubles(cells: &[CellResult], dimensions: &[Dimension]) -> Vec<String> {
    let sentence =
        |kind: &str, group: Vec<(usize, &String)>| sentence(kind, group, cells, dimensions);
    let errors: Vec<_> = cells
        .iter()
        .enumerate()
        .filter_map(|(row, cell)| Some((row, cell.status, cell.error.as_ref()?.to_string())))
        .collect();
    let mut sentences = Vec::new();
    for group in
        group_by(&errors, |(_, _, message)| message.replace(|c: char| c.is_ascii_digit(), ""))
    {
        let kind = if group[0].1 == CellStatus::Skipped { "Skipped" } else { "Failed" };
        sentences
            .push(sentence(kind, group.iter().map(|(row, _, message)| (*row, message)).collect()));
    }
    let all = cells
        .iter()
        .enumerate()
        .flat_map(|(row, cell)| cell.warnings.iter().map(move |warning| (row, warning)));
    let mut groups = group_by(all, |(_, warning)| warning.code as u8);
    groups.sort_by_key(|group| group[0].1.code);
    sentences.extend(groups.into_iter().map(|group| {
        sentence("Warning", group.iter().map(|(row, warning)| (*row, &warning.message)).collect())
    }));
    sentences
}
