//! Each model's best configurations.

use super::Answer;
use crate::model::cell::{SCENARIO_LABEL, SERVER_LABEL, TP_LABELS};
use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::text::percent;

/// What a configuration scores on a task that it could not run.
const COULD_NOT_RUN: f64 = 0.1;
const MOST_NAMED: usize = 3;

/// The cells that had the same work and load, each with the name of its configuration.
type Task<'a> = Vec<(String, &'a CellResult)>;

/// For each model with several configurations, the best: by the geometric mean of its throughput
/// against the best in each task.
pub struct Ranking;

impl Answer for Ranking {
    fn overview(&self, results: &Results) -> Vec<String> {
        let by_model = group_by(&results.cells, |cell| cell.model());
        by_model.iter().filter_map(|cells| of_model(cells)).collect()
    }
}

fn of_model(cells: &[&CellResult]) -> Option<String> {
    let tasks = contested_tasks(cells);
    let best = ranking(&tasks, |_| 1.0)?;
    let mut sentence = format!("Best throughput for {}: {best}.", cells[0].model()?);
    if cells.iter().any(|cell| cell.tensor_parallel() != cells[0].tensor_parallel()) {
        let per_gpu = ranking(&tasks, |cell| cell.tensor_parallel().unwrap_or(1.0))?;
        sentence += &format!(" For each GPU: {per_gpu}.");
    }
    Some(sentence)
}

fn contested_tasks<'a>(cells: &[&'a CellResult]) -> Vec<Task<'a>> {
    let tasks = group_by(cells.iter().copied(), |cell| {
        Dimensions::of(cell, |aspect| matches!(aspect, Aspect::Work(_) | Aspect::Load(_)))
    });
    // Scenarios that do the same task are rivals, as engines are. Others only divide up the tasks.
    let scenario = |cell: &'a CellResult| cell.settings.labels.get(SCENARIO_LABEL);
    let are_rivals =
        tasks.iter().any(|task| task.iter().any(|cell| scenario(cell) != scenario(task[0])));
    let name = |cell: &'a CellResult| {
        let mut words: Vec<String> = Vec::new();
        if are_rivals {
            words.extend(scenario(cell).cloned());
        }
        for (key, value) in &cell.settings.labels {
            if TP_LABELS.contains(&key.as_str()) {
                words.push(format!("TP{value}"));
            } else if ![SERVER_LABEL, SCENARIO_LABEL, "model"].contains(&key.as_str()) {
                words.push(value.clone());
            }
        }
        (words.join(" "), cell)
    };
    let named = tasks.into_iter().map(|task| task.into_iter().map(name).collect::<Task>());
    named.filter(|task| task.iter().any(|(name, _)| *name != task[0].0) && is_fair(task)).collect()
}

/// A configuration that failed has lost. One whose cell says nothing has not, and voids the task.
fn is_fair(task: &Task) -> bool {
    let says_nothing = |cell: &CellResult| match cell.status {
        CellStatus::Ok | CellStatus::Interrupted => cell.verdicts.standing.doubt().is_some(),
        CellStatus::Failed | CellStatus::Oom | CellStatus::Skipped => false,
    };
    let cells = || task.iter().map(|&(_, cell)| cell);
    !cells().any(says_nothing) && Basis::of_all(cells()) != Basis::Mixed
}

fn ranking(tasks: &[Task], gpus: impl Fn(&CellResult) -> f64) -> Option<String> {
    let rate = |cell: &CellResult| {
        cell.sound_headline().map_or(0.0, |headline| headline.output_tokens_per_s / gpus(cell))
    };
    let mut shares: Vec<(&str, f64)> = Vec::new();
    for task in tasks {
        let best = task.iter().map(|(_, cell)| rate(cell)).fold(0.0, f64::max);
        if best > 0.0 {
            shares.extend(task.iter().map(|(name, cell)| (name.as_str(), rate(cell) / best)));
        }
    }
    let mut scores: Vec<(&str, f64)> = Vec::new();
    for own in group_by(shares, |(name, _)| *name) {
        if own.iter().any(|&(_, share)| share > 0.0) {
            let logarithms: f64 = own.iter().map(|(_, share)| share.max(COULD_NOT_RUN).ln()).sum();
            scores.push((own[0].0, (logarithms / own.len() as f64).exp()));
        }
    }
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    let named =
        scores.iter().take(MOST_NAMED).map(|(name, score)| format!("{name} ({})", percent(*score)));
    (scores.len() > 1).then(|| named.collect::<Vec<_>>().join(", "))
}
