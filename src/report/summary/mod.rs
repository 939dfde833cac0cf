//! The compact view of a run: a heading, one table, and sentences. Every text format shows it.

mod row_keys;
mod tables;

use super::table::Table;
use crate::answers;
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::headline::Basis;
use crate::model::results::warning::Cause;
use crate::model::server::Identity;
use crate::model::text::count;
use itertools::Itertools;
use row_keys::{RowKey, name};
use tables::{breakdown, inside, table};

/// Past this many, curves are counted instead of each being described.
const MOST_CURVES: usize = 6;

pub struct Summary {
    pub heading: String,
    pub tables: Vec<Table>,
    /// How to read the table, and what it shows.
    pub answers: Vec<String>,
    pub warnings: Vec<String>,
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
            .map(|(_, level)| results.cells[level.typical].clone())
            .collect::<Vec<_>>();
        let row_keys = row_keys::of(cells);
        let mut answers: Vec<String> =
            answers::ALL.iter().flat_map(|answer| answer.overview(results)).collect();
        let mut warnings = Vec::new();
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
        if few {
            let curve_name = |curve: &Curve| {
                let row = levels.iter().position(|(of, _)| std::ptr::eq(*of, curve));
                name(row.unwrap_or(0), &row_keys).join(", ")
            };
            let names: Vec<String> = results.curves.iter().map(curve_name).collect();
            answers.extend(by_curve(&results.curves, &names, |curve| {
                answers::ALL
                    .iter()
                    .flat_map(|answer| answer.of_curve(curve, &results.cells))
                    .collect()
            }));
            warnings.extend(by_curve(&results.curves, &names, |curve| {
                let others = curve.warnings.iter().filter(|one| !one.is_an_answer());
                others.map(|warning| format!("Warning: {}", warning.message)).collect()
            }));
        }
        answers.extend(answers::ALL.iter().flat_map(|answer| answer.conclusion(results)));
        // A curve's own sentences say more about a slot limit than a cell's does.
        let explained = |row: usize, cause| {
            cause == Cause::Slots && levels[row].0.reached_sweet_spot().is_some()
        };
        let causes = cells.iter().enumerate().filter_map(|(row, cell)| {
            Some((row, cell.bottleneck.as_ref().filter(|found| !explained(row, found.cause))?))
        });
        for group in group_by(causes, |(_, bottleneck)| bottleneck.cause) {
            answers.push(sentence(
                "Why it is slow",
                group.iter().map(|(row, bottleneck)| (*row, &bottleneck.message)).collect(),
                cells,
                &row_keys,
            ));
        }
        answers.extend(notes(cells, levels.iter().any(|(_, level)| level.cells.len() > 1)));
        warnings.extend(troubles(&results.cells, &row_keys::of(&results.cells)));
        let by_group = if let [cell] = cells { breakdown(cell) } else { Table::default() };
        let tables = vec![table(cells, &levels, &row_keys), inside(cells, &row_keys), by_group];
        Self { heading: heading(cells, &row_keys), tables, answers, warnings }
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
fn notes(cells: &[CellResult], repeated: bool) -> Vec<String> {
    let measured = || cells.iter().filter(|cell| cell.headline.is_some());
    let rates = match Basis::of_all(cells) {
        Basis::Steady => "Rates are steady ones, without warm-up and drain.",
        Basis::Whole => "Rates are over whole cells, which were too short for steady ones.",
        Basis::Mixed => {
            "Rates are steady ones; those marked * are over a whole cell, which was too short for that."
        }
    };
    let repeats = repeated.then(|| {
        "Each row is its level's median repeat; ± is the 95% interval of the mean throughput."
            .to_owned()
    });
    let from_files = measured().filter(|cell| cell.settings.work.dataset().is_some());
    let means =
        from_files.map(|cell| cell.workload.cache_control.describe()).unique().collect::<Vec<_>>();
    let cache = means.into_iter().map(|means| format!("Cache: {means}."));
    measured().next().map(|_| rates.to_owned()).into_iter().chain(repeats).chain(cache).collect()
}

fn heading(cells: &[CellResult], row_keys: &[RowKey]) -> String {
    let servers = cells
        .iter()
        .filter(|cell| cell.server.identity.model.is_some())
        .map(|cell| describe_server(&cell.server.identity))
        .unique()
        .collect::<Vec<_>>();
    let mut parts = vec![if let [only] = &servers[..] {
        only.clone()
    } else {
        format!(
            "{} {}server set-ups",
            servers.len(),
            if cells.iter().any(|cell| cell.simulated) { "simulated " } else { "" }
        )
    }];
    let fixed = |title: &str| {
        let key = row_keys.iter().rfind(|key| key.title == title).filter(|key| !key.varies())?;
        Some(format!("{} {title}", key.values.first()?.as_ref()?))
    };
    parts.extend(fixed("prompts"));
    let lengths: Vec<String> = ["in", "out"].into_iter().filter_map(fixed).collect();
    parts.extend((!lengths.is_empty()).then(|| lengths.join(", ")));
    parts.join(" · ")
}

/// Says a message once for the rows that have one like it, naming the first of them.
fn sentence(
    kind: &str,
    group: Vec<(usize, &String)>,
    cells: &[CellResult],
    row_keys: &[RowKey],
) -> String {
    let (row, message) = group[0];
    if group.len() == cells.len() && group.iter().all(|other| other.1 == message) {
        return format!("{kind}: {message}");
    }
    let settings = name(row, row_keys).into_iter();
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
fn troubles(cells: &[CellResult], row_keys: &[RowKey]) -> Vec<String> {
    let sentence =
        |kind: &str, group: Vec<(usize, &String)>| sentence(kind, group, cells, row_keys);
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
