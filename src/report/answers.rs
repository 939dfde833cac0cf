//! What the curves answer, in sentences.

use super::text::{count, number, percent, rough_time, times};
use crate::analysis::curve::{Curve, Level, on_any_server};
use crate::analysis::result::{CellResult, Results, all_steady};
use crate::analysis::scaling::TP_LABELS;
use crate::analysis::warning::Code;
use crate::analysis::{distinct, group_by};
use crate::plan::cell::{SCENARIO_LABEL, SERVER_LABEL, fingerprint};
use crate::store::format::CellStatus;

/// The answer of a run that has only one load.
pub fn of_cell(cell: &CellResult, steady: bool) -> Option<String> {
    let (figures, total) =
        (&cell.figures, cell.rates(steady).0.filter(|_| cell.status == CellStatus::Ok)?);
    let each =
        figures.per_user_tokens_per_s.map(|speed| format!(", {} for each user", number(speed.p50)));
    let first =
        figures.ttft_ms.map(|ttft| format!(", with a median TTFT of {}", times(&[ttft.p50])));
    Some(format!(
        "At {} the server gives {} tokens/s{}{}.",
        cell.settings.load.describe(),
        number(total),
        each.unwrap_or_default(),
        first.unwrap_or_default()
    ))
}

/// The sentences on one curve, the main answer first.
pub fn of_curve(curve: &Curve, cells: &[CellResult]) -> Vec<String> {
    let first = &cells[curve.levels[0].typical()];
    let mut sentences = Vec::new();
    if let Some((spot, streams)) =
        curve.sweet_spot.as_ref().and_then(|spot| Some((spot, spot.point.concurrency?)))
    {
        let close = spot
            .close
            .zip(spot.close_share)
            .map(|(close, share)| format!(" {close} is close, at {}.", percent(share)));
        let share = percent(first.goals.sweet_spot);
        sentences.push(format!(
            "Sweet spot: {streams}, the smallest concurrency within {share} of the best \
             throughput.{}",
            close.unwrap_or_default()
        ));
        if let Some(slots) = curve
            .slot_limit
            .filter(|_| curve.warnings.iter().all(|warning| warning.code != Code::ServerCap))
        {
            sentences.push(format!(
                "Only {slots} requests run at once, but throughput is flat before that: more \
                 slots are unlikely to help."
            ));
        }
    }
    let limits: Vec<String> = first.goals.slo.iter().map(ToString::to_string).collect();
    if curve.levels.iter().any(|level| level.usable)
        && (!limits.is_empty() || (first.settings.load.is_open() && curve.levels.len() > 1))
    {
        let goal = if limits.is_empty() {
            "is sustained".to_owned()
        } else {
            format!("meets the SLO ({})", limits.join(", "))
        };
        let describe = |level: &Level| cells[level.typical()].settings.load.describe();
        sentences.push(
            match curve
                .levels
                .iter()
                .rposition(|level| level.passes)
                .map(|place| &curve.levels[place..])
            {
                Some([highest, above, ..]) => format!(
                    "{} is the highest load that {goal}; {} is too much.",
                    describe(highest),
                    describe(above)
                )
                .replacen(
                    "concurrency",
                    "Concurrency",
                    usize::from(!first.settings.load.is_open()),
                ),
                Some([top]) => format!("The highest load tried, {}, {goal}.", describe(top)),
                _ => format!("No load that was tried {goal}."),
            },
        );
    }
    for difference in &curve.differences {
        sentences.push(format!(
            "The joined runs differ in {}: {}.",
            difference.name,
            difference.joined(", then ")
        ));
    }
    sentences
}

/// The level to run a batch at: the highest within an SLO, else the sweet spot, else the only one.
fn working_level(curve: &Curve) -> Option<&Level> {
    let point = curve.highest_within_slo.or(curve.sweet_spot.as_ref().map(|spot| spot.point));
    curve
        .levels
        .iter()
        .find(|level| level.usable && (point == Some(level.point) || curve.levels.len() == 1))
}

/// The sum over servers that were measured at once, and when a batch would finish.
pub fn of_batches(results: &Results) -> Vec<String> {
    let working = results
        .curves
        .iter()
        .filter_map(working_level)
        .map(|level| (&results.cells[level.typical()], level));
    let workloads = group_by(working, |(cell, _)| {
        fingerprint(&(&on_any_server(&cell.settings).labels, &cell.settings.work))
    });
    let sentence = |servers: &Vec<(&CellResult, &Level)>| {
        let rate: f64 = servers
            .iter()
            .map(|(_, level)| level.requests_per_s.map(|rate| rate.value))
            .sum::<Option<f64>>()
            .filter(|&rate| rate > 0.0)?;
        let tokens: f64 = servers.iter().filter_map(|(_, level)| level.throughput()).sum();
        let loads: Vec<String> =
            distinct(servers.iter().map(|(cell, _)| cell.settings.load.describe()))
                .into_iter()
                .collect();
        let (cell, loads) = (servers[0].0, loads.join(" and "));
        let several = servers.len() > 1 && cell.settings.labels.contains_key(SERVER_LABEL);
        let pace =
            format!("{} requests a minute and {} tokens/s", number(rate * 60.0), number(tokens));
        let finish = cell.goals.jobs.map(|jobs| {
            format!(" {} jobs would take {}.", count(jobs), rough_time(jobs as f64 / rate))
        });
        let subject = if several {
            format!("Together, {} servers at {loads} give", servers.len())
        } else {
            format!("At {loads} the server gives")
        };
        let lengths = cell
            .settings
            .work
            .input_tokens
            .as_ref()
            .filter(|_| workloads.len() > 1)
            .map(|length| format!(" with {length} tokens in"));
        (several || finish.is_some()).then(|| {
            format!(
                "{subject} {pace}{}.{}",
                lengths.unwrap_or_default(),
                finish.unwrap_or_default()
            )
        })
    };
    workloads.iter().filter_map(sentence).collect()
}

/// For each model with several configurations, the best: by the geometric mean of its throughput
/// against the best in each cell, where a cell that it could not run counts as a tenth.
pub fn best_configurations(results: &Results) -> Vec<String> {
    let name = |cell: &CellResult| {
        let labels = cell.settings.labels.iter().filter(|(key, _)| match key.as_str() {
            SERVER_LABEL | "model" => false,
            SCENARIO_LABEL => cell.settings.labels.len() == 1,
            _ => true,
        });
        labels
            .map(|(key, value)| {
                if TP_LABELS.contains(&key.as_str()) { format!("TP{value}") } else { value.clone() }
            })
            .collect::<Vec<_>>()
            .join(" ")
    };
    let sentence = |cells: Vec<&CellResult>| {
        let (steady, tasks) = (
            all_steady(cells.iter().copied()),
            group_by(cells.iter().copied(), |cell| {
                fingerprint(&(&cell.settings.work, &cell.settings.load))
            }),
        );
        let contested: Vec<_> = tasks
            .iter()
            .filter(|task| task.iter().any(|cell| name(cell) != name(task[0])))
            .collect();
        let ranking = |per_gpu: bool| {
            let rate = |cell: &CellResult| {
                cell.rates(steady).0.filter(|_| cell.status == CellStatus::Ok).unwrap_or(0.0)
                    / cell.tensor_parallel().filter(|_| per_gpu).unwrap_or(1.0)
            };
            let shares = contested.iter().flat_map(|task| {
                let best = task.iter().map(|cell| rate(cell)).fold(0.0, f64::max);
                task.iter().filter(move |_| best > 0.0).map(move |cell| {
                    (name(cell), (rate(cell) / best).max(0.1).ln(), rate(cell) > 0.0)
                })
            });
            let ran = group_by(shares, |share| share.0.clone())
                .into_iter()
                .filter(|same| same.iter().any(|share| share.2));
            let mut scores: Vec<_> = ran
                .map(|same| {
                    (
                        same[0].0.clone(),
                        (same.iter().map(|share| share.1).sum::<f64>() / same.len() as f64).exp(),
                    )
                })
                .collect();
            scores.sort_by(|a, b| b.1.total_cmp(&a.1));
            (scores.len() > 1).then(|| {
                scores
                    .iter()
                    .take(3)
                    .map(|(name, score)| format!("{name} ({})", percent(*score)))
                    .collect::<Vec<_>>()
                    .join(", ")
            })
        };
        let per_gpu = ranking(true)
            .filter(|_| {
                cells.iter().any(|cell| cell.tensor_parallel() != cells[0].tensor_parallel())
            })
            .map(|best| format!(" For each GPU: {best}."));
        Some(format!(
            "Best throughput for {}: {}.{}",
            cells[0].model()?,
            ranking(false)?,
            per_gpu.unwrap_or_default()
        ))
    };
    group_by(&results.cells, |cell| cell.model()).into_iter().filter_map(sentence).collect()
}
