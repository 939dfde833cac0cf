//! The best setting: each model's configurations, ranked by throughput per GPU within the SLO.

use super::Answer;
use super::ranking::{configuration_name, score};
use crate::model::cell::{Labels, MODEL_LABEL, SCENARIO_LABEL, SERVER_LABEL};
use crate::model::dimension::{Aspect, Dimensions, OfLoad};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::capacity::Placing;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use crate::model::text::number;
use itertools::Itertools;

pub struct BestSetting;

/// A curve, with its place in the results and one of its cells.
struct Entrant<'a> {
    place: usize,
    curve: &'a Curve,
    cell: &'a CellResult,
}

impl Answer for BestSetting {
    fn work_out(&self, results: &mut Results) {
        results.ranking = ranking(results);
    }

    /// Without an SLO, [`super::ranking`] says which is best.
    fn overview(&self, results: &Results) -> Vec<String> {
        let goals = || results.cells.iter().map(|cell| &cell.goals);
        let has_slo = goals().any(|it| !it.slo.is_empty());
        let contests = || results.ranking.chunk_by(|a, b| a.contest == b.contest);
        // A table of the cheapest then stands for it, and those may be others.
        let is_costed = goals().any(|it| it.users.is_some()) && contests().count() > 1;
        if !has_slo || is_costed || contests().all(|contest| contest.len() == 1) {
            return Vec::new();
        }
        let by_model = results.ranking.chunk_by(|a, b| a.model == b.model);
        let winners = by_model.filter_map(winner).join("; ");
        Vec::from_iter(
            (!winners.is_empty()).then(|| format!("Best throughput within the SLO: {winners}.")),
        )
    }
}

/// Of one model's placings. None if no configuration meets the SLO.
fn winner(placings: &[Placing]) -> Option<String> {
    let firsts = placings.iter().filter(|placing| placing.rank == Some(1)).collect_vec();
    let names = firsts.iter().map(|placing| &placing.configuration).unique().collect_vec();
    let first = firsts.first()?;
    let per_gpu = if first.output_tokens_per_s_per_gpu.is_some() { " per GPU" } else { "" };
    let rate = first.output_tokens_per_s_per_gpu.or(first.output_tokens_per_s)?;
    let more = match (firsts.len(), names.len()) {
        (1, _) => format!(", with {} {}{per_gpu}", number(rate), first.counted.rate()),
        (_, 1) => String::new(),
        _ => ", by workload".to_owned(),
    };
    let model = first.model.as_ref().map(|model| format!(" for {model}")).unwrap_or_default();
    Some(format!("{}{model}{more}", names.iter().join(" or ")))
}

/// Empty unless some model has several configurations, or several curves are to be costed.
fn ranking(results: &Results) -> Vec<Placing> {
    let cells = &results.cells;
    let entrants = results.curves.iter().enumerate().map(|(place, curve)| {
        // A cell that was never begun may not know its model.
        let mut typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let cell = typical.find(|cell| cell.model().is_some()).unwrap_or(curve.any_cell(cells));
        Entrant { place, curve, cell }
    });
    let task =
        |aspect| matches!(aspect, Aspect::Work(_) | Aspect::Load(OfLoad::Limit | OfLoad::Arrival));
    let mut placings = Vec::new();
    let mut has_rivals = false;
    let by_model = group_by(entrants, |entrant| entrant.cell.model());
    let contests =
        by_model.into_iter().flat_map(|all| group_by(all, |it| Dimensions::of(it.cell, task)));
    for (number, entrants) in contests.enumerate() {
        let mut contest: Vec<Placing> =
            entrants.iter().map(|it| it.placing(&entrants, number, cells)).collect();
        has_rivals |= !contest.iter().map(|placing| &placing.labels).all_equal();
        rank(&mut contest);
        placings.extend(contest);
    }
    let is_costed = placings.len() > 1 && cells.iter().any(|cell| cell.goals.asks_for_capacity());
    if has_rivals || is_costed { placings } else { Vec::new() }
}

impl Entrant<'_> {
    fn placing(&self, rivals: &[Self], contest: usize, cells: &[CellResult]) -> Placing {
        let levels = &self.curve.levels;
        let has_slo = !self.cell.goals.slo.is_empty();
        let throughput = match &self.curve.capacity {
            Some(capacity) => Some(capacity.sizing.output_tokens_per_s),
            None if has_slo => None,
            None => {
                let passing = levels.iter().filter(|level| level.passes == Verdict::Yes);
                passing.filter_map(|level| level.throughput()).reduce(f64::max)
            }
        };
        let gpus = levels.iter().find_map(|level| cells[level.typical].gpus_per_server());
        let lowest = &levels[0];
        let has_lost = lowest.passes == Verdict::No
            || !matches!(cells[lowest.typical].status, CellStatus::Ok | CellStatus::Interrupted);
        let labels = self.telling_labels(rivals);
        let mut configuration = configuration_name(&labels, labels.get(SCENARIO_LABEL));
        if configuration.is_empty() && rivals.len() > 1 {
            let url = self.cell.labels.get(SERVER_LABEL).cloned();
            configuration = url.unwrap_or_else(|| self.cell.server.identity.kind.name().to_owned());
        }
        Placing {
            model: self.cell.model().map(str::to_owned),
            configuration,
            labels,
            curve: self.place,
            contest,
            rank: None,
            output_tokens_per_s: throughput,
            output_tokens_per_s_per_gpu: throughput
                .zip(gpus)
                .map(|(all, (gpus, _))| all / f64::from(gpus)),
            inconclusive: throughput.is_none() && !has_lost,
            counted: self.curve.counted,
        }
    }

    /// Its model and its matrix values; and its scenario and any notes, where they tell it from a rival.
    fn telling_labels(&self, rivals: &[Self]) -> Labels {
        let mut labels = self.cell.labels.clone();
        labels.retain(|key, value| {
            let differs = rivals.iter().any(|rival| rival.cell.labels.get(key) != Some(value));
            match key.as_str() {
                MODEL_LABEL => true,
                SERVER_LABEL => false,
                SCENARIO_LABEL => differs,
                _ => {
                    self.cell.settings.labels.contains_key(key)
                        || (differs && self.cell.source.is_some())
                }
            }
        });
        labels
    }
}

/// What each is ranked by: its throughput per GPU, or where some GPUs are not known, its throughput.
fn merits(contest: &[Placing]) -> Vec<Option<f64>> {
    let is_counted =
        |it: &Placing| it.output_tokens_per_s.is_none() || it.output_tokens_per_s_per_gpu.is_some();
    let by_gpu = contest.iter().all(is_counted);
    contest
        .iter()
        .map(|it| if by_gpu { it.output_tokens_per_s_per_gpu } else { it.output_tokens_per_s })
        .collect()
}

fn rank(contest: &mut [Placing]) {
    let merits = merits(contest);
    for (placing, merit) in contest.iter_mut().zip(&merits) {
        placing.rank = merit.map(|_| 1 + merits.iter().filter(|&other| other > merit).count());
    }
    contest.sort_by_key(|placing| placing.rank.unwrap_or(usize::MAX));
}

/// The labels of each model's best `top` configurations, over all its workloads.
pub fn best(ranking: &[Placing], top: usize) -> Vec<Labels> {
    let mut chosen = Vec::new();
    for of_model in ranking.chunk_by(|a, b| a.model == b.model) {
        let mut shares_of_best = Vec::new();
        for contest in of_model.chunk_by(|a, b| a.contest == b.contest) {
            let merits = merits(contest);
            let Some(best) = merits[0] else { continue };
            let told = contest.iter().zip(merits).filter(|(placing, _)| !placing.inconclusive);
            shares_of_best
                .extend(told.map(|(it, merit)| (&it.labels, merit.unwrap_or(0.0) / best)));
        }
        let scored =
            group_by(shares_of_best, |&(labels, _)| labels).into_iter().filter_map(|all| {
                Some((all[0].0, score(&Vec::from_iter(all.iter().map(|&(_, share)| share)))?))
            });
        let in_order = scored.sorted_by(|(_, a), (_, b)| b.total_cmp(a));
        chosen.extend(in_order.take(top).map(|(labels, _)| labels.clone()));
    }
    chosen
}
