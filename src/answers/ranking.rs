//! Each model's best configurations.

use super::Answer;
use crate::model::cell::{Labels, MODEL_LABEL, SCENARIO_LABEL, SERVER_LABEL, TP_LABELS};
use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::text::percent;
use indexmap::IndexMap;
use itertools::Itertools;

/// What a configuration scores on a task that it could not run.
const COULD_NOT_RUN: f64 = 0.1;
/// The places of a ranking that are said.
const MOST_NAMED: usize = 3;

/// A cell, under the name of its configuration.
struct Entrant<'a> {
    name: String,
    cell: &'a CellResult,
}

/// The cells that had one task: the same work and load.
type Contest<'a> = Vec<Entrant<'a>>;

/// For each model with several configurations, the best: by the geometric mean of its throughput
/// against the best in each task.
pub struct Ranking;

impl Answer for Ranking {
    fn overview(&self, results: &Results) -> Vec<String> {
        // Under an SLO, the best setting is that with the most throughput within it.
        if results.cells.iter().any(|cell| cell.verdicts.slo.is_some()) {
            return Vec::new();
        }
        let by_model = group_by(&results.cells, |cell| cell.model());
        let mut sentences: Vec<String> =
            by_model.iter().filter_map(|cells| of_model(cells)).collect();
        if let Some(last) = sentences.last_mut() {
            *last +=
                " A percentage is of the best configuration at each load and length, on average.";
        }
        sentences
    }
}

fn of_model(cells: &[&CellResult]) -> Option<String> {
    let contests = contests(cells);
    let best = ranking(&contests, |_| 1.0)?;
    let mut sentence = format!("Best throughput for {}: {best}.", cells[0].model()?);
    if !cells.iter().map(|cell| cell.tensor_parallel()).all_equal() {
        let per_gpu = ranking(&contests, |cell| cell.tensor_parallel().unwrap_or(1.0))?;
        sentence += &format!(" For each GPU: {per_gpu}.");
    }
    Some(sentence)
}

/// The tasks that several configurations did, and that they can fairly be ranked by.
fn contests<'a>(cells: &[&'a CellResult]) -> Vec<Contest<'a>> {
    let tasks = group_by(cells.iter().copied(), |cell| {
        Dimensions::of(cell, |aspect| matches!(aspect, Aspect::Work(_) | Aspect::Load(_)))
    });
    // Scenarios that do the same task are rivals, as engines are. Others only divide up the tasks.
    let scenario = |cell: &&'a CellResult| cell.settings.labels.get(SCENARIO_LABEL);
    let scenarios_are_rivals = tasks.iter().any(|task| !task.iter().map(scenario).all_equal());
    let entrant = |cell: &&'a CellResult| {
        let rival = if scenarios_are_rivals { scenario(cell) } else { None };
        Entrant { name: configuration_name(&cell.settings.labels, rival), cell }
    };
    let mut contests = Vec::new();
    for task in tasks.iter().filter(|task| is_fair(task)) {
        let contest: Contest = task.iter().map(entrant).collect();
        if !contest.iter().map(|entrant| &entrant.name).all_equal() {
            contests.push(contest);
        }
    }
    contests
}

pub(super) fn configuration_name(labels: &Labels, scenario: Option<&String>) -> String {
    let mut words = Vec::from_iter(scenario.cloned());
    for (key, value) in labels {
        if TP_LABELS.contains(&key.as_str()) {
            words.push(format!("TP{value}"));
        } else if ![SERVER_LABEL, SCENARIO_LABEL, MODEL_LABEL].contains(&key.as_str()) {
            words.push(value.clone());
        }
    }
    words.join(" ")
}

/// A configuration that failed has lost. One whose cell says nothing has not, and voids the task.
fn is_fair(task: &[&CellResult]) -> bool {
    let says_nothing = |cell: &&CellResult| match cell.status {
        CellStatus::Ok | CellStatus::Interrupted => cell.verdicts.standing.doubt().is_some(),
        CellStatus::Failed | CellStatus::Oom | CellStatus::Skipped => false,
    };
    !task.iter().any(says_nothing) && Basis::of_all(task.iter().copied()) != Basis::Mixed
}

/// The best, with their scores, by throughput ÷ `gpus`. None unless several have a score.
fn ranking(contests: &[Contest], gpus: impl Fn(&CellResult) -> f64) -> Option<String> {
    let rate = |entrant: &Entrant| match entrant.cell.sound_headline() {
        Some(headline) => headline.output_tokens_per_s / gpus(entrant.cell),
        None => 0.0,
    };
    let mut shares_of_best: IndexMap<&str, Vec<f64>> = IndexMap::new();
    for contest in contests {
        let best = contest.iter().map(rate).fold(0.0, f64::max);
        if best > 0.0 {
            for entrant in contest {
                shares_of_best.entry(&entrant.name).or_default().push(rate(entrant) / best);
            }
        }
    }
    let mut scores: Vec<(&str, f64)> =
        shares_of_best.iter().filter_map(|(&name, shares)| Some((name, score(shares)?))).collect();
    if scores.len() < 2 {
        return None;
    }
    scores.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let best = scores.iter().take(MOST_NAMED);
    Some(best.map(|&(name, score)| format!("{name} ({})", percent(score))).join(", "))
}

/// The geometric mean of a configuration's shares. None if it could run no task.
pub(super) fn score(shares: &[f64]) -> Option<f64> {
    if !shares.iter().any(|&share| share > 0.0) {
        return None;
    }
    let logarithms: f64 = shares.iter().map(|share| share.max(COULD_NOT_RUN).ln()).sum();
    Some((logarithms / shares.len() as f64).exp())
}
