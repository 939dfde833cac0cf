//! What is said of each comparison.

use super::outputs;
use super::pair::{Noise, noise};
use crate::answers::compare::gate::Gate;
use crate::answers::compare::lineup::Lineup;
use crate::answers::compare::{Comparison, FailedLevel, Pair};
use crate::answers::ranking;
use crate::model::metric::{Better, E2E, Metric, PER_USER};
use crate::model::text::{counted, number, percent};
use crate::report::subjects::say_once;
use crate::stats::estimate::Mean;
use itertools::Itertools;

/// Which is faster, whether the output changed, and what differed.
pub fn answers(comparisons: &[Comparison]) -> Vec<String> {
    let mut answers = Vec::from_iter(the_best(comparisons));
    answers.extend(comparisons.iter().flat_map(verdicts));
    answers
        .extend(comparisons.iter().flat_map(|comparison| &comparison.failed).map(failure).unique());
    answers.extend(about_each(comparisons, |place| remarks(&comparisons[place])));
    answers.extend(comparisons.iter().filter_map(outputs::sentence));
    answers.extend(about_each(comparisons, |place| vec![what_differed(&comparisons[place])]));
    answers
}

/// How to read the tables.
pub fn notes(lineup: &Lineup) -> Vec<String> {
    let pairs = || lineup.comparisons.iter().flat_map(|comparison| &comparison.cells);
    let mut notes = Vec::new();
    if let Some((name, meaning)) = &lineup.key_to_names {
        notes.push(format!("Set-ups are named by their labels: {name} has {meaning}."));
    }
    if pairs().any(|pair| !pair.repeated) {
        let advice = "The intervals cover noise within a run. To cover the change between runs, \
                      use --repeats 3.";
        notes.push(advice.to_owned());
    }
    if pairs().flat_map(|pair| pair.ratios.values()).any(|it| it.ratio.interval().is_none()) {
        let reason = "A ratio has no interval where its cells were too short, or it takes repeats.";
        notes.push(reason.to_owned());
    }
    notes
}

/// Of three or more set-ups, at the lowest and the highest load of the first workload that all could bear.
fn the_best(comparisons: &[Comparison]) -> Option<String> {
    let [first, _, ..] = comparisons else { return None };
    let curve = first.cells.chunk_by(Pair::has_the_workload_of).next()?;
    let mut levels = curve.iter().filter_map(|level| best_at(level, comparisons));
    let ends = [levels.next()?].into_iter().chain(levels.next_back()).join("; and ");
    Some(format!("Of {} set-ups, {ends}.", comparisons.len() + 1))
}

fn best_at(level: &Pair, comparisons: &[Comparison]) -> Option<String> {
    let first = &comparisons[0];
    let sound = comparisons.iter().map(|it| Some((&it.other, partner(it, level)?)));
    let pairs: Vec<(&String, &Pair)> = sound.collect::<Option<_>>()?;
    let (metric, figure) = deciding_figure(level);
    let sign = if metric.better == Better::Higher { 1.0 } else { -1.0 };
    // Each is against the baseline, so each carries the baseline's error once.
    let mut ranked = vec![(&first.baseline, Mean::with_margin(0.0, 0.0))];
    for (name, pair) in &pairs {
        let logarithm = pair.ratios.get(metric)?.logarithm;
        ranked.push((name, logarithm.at(sign * logarithm.value)));
    }
    ranked.sort_by(|(_, a), (_, b)| b.value.total_cmp(&a.value));
    let ranks = ranking::ranks(&ranked.iter().map(|&(_, merit)| merit).collect_vec());
    let firsts = ranked
        .iter()
        .zip(ranks)
        .filter(|(_, rank)| *rank == 1)
        .map(|((name, _), _)| name)
        .collect_vec();
    if firsts.len() > 1 {
        return Some(format!(
            "{} tie for the best {figure} at {}",
            firsts.iter().join(" and "),
            level.name
        ));
    }
    let (best, merit) = ranked[0];
    let mut sentence = format!("{best} has the best {figure} at {}", level.name);
    if *best != first.baseline {
        sentence +=
            &format!(", {} times that of {}", number((sign * merit.value).exp()), first.baseline);
    }
    Some(sentence)
}

fn failure(level: &FailedLevel) -> String {
    let FailedLevel { run, load, .. } = level;
    if level.corrupt_output {
        return format!("At {load}, the output of {run} is corrupt, so its speed is not compared.");
    }
    let share = level
        .failed_share
        .map(|share| format!(" {} of its requests", percent(share)))
        .unwrap_or_default();
    let error = level
        .error
        .as_ref()
        .map(|error| format!(": {}", error.trim_end_matches('.')))
        .unwrap_or_default();
    format!("At {load}, {run} failed{share}{error}.")
}

fn partner<'a>(comparison: &'a Comparison, level: &Pair) -> Option<&'a Pair> {
    let is_its_match =
        |pair: &&Pair| pair.baseline_cells == level.baseline_cells && pair.doubt().is_none();
    comparison.cells.iter().find(is_its_match)
}

pub fn warnings(Lineup { comparisons, gates, .. }: &Lineup) -> Vec<String> {
    about_each(comparisons, |place| {
        let mut warnings = unfairness(&comparisons[place]);
        warnings.extend(gates.get(place).map(gate_sentence));
        warnings
    })
}

fn about_each(comparisons: &[Comparison], sentences: impl Fn(usize) -> Vec<String>) -> Vec<String> {
    let contenders = comparisons.iter().enumerate();
    say_once(contenders.map(|(place, comparison)| (&comparison.other, sentences(place))), ", ")
}

pub fn gate_sentence(gate: &Gate) -> String {
    match gate.passes() {
        Some(true) => "The gate passed.".to_owned(),
        Some(false) => format!("The gate failed: {}.", gate.regressions.join("; ")),
        None => {
            let remedy = match gate.repeats_needed {
                Some(repeats) => {
                    format!("About {repeats} repeats of both would settle it (--repeats {repeats})")
                }
                None => "More repeats will not settle it: mend that, and measure again".to_owned(),
            };
            format!("The gate is inconclusive: {}. {remedy}.", gate.doubts.join("; "))
        }
    }
}

/// At the first load, and at the last.
fn verdicts(comparison: &Comparison) -> Vec<String> {
    let pairs = &comparison.cells;
    let ends = pairs.first().into_iter().chain(pairs.last().filter(|_| pairs.len() > 1));
    ends.filter_map(|pair| verdict(pair, comparison)).collect()
}

fn what_differed(comparison: &Comparison) -> String {
    if comparison.cells.is_empty() {
        "They have no successful cell at the same load, so their speeds are not compared."
            .to_owned()
    } else if comparison.differences.is_empty() {
        "No recorded setting differs.".to_owned()
    } else {
        format!("The set-ups differ in: {}.", comparison.differences.iter().join("; "))
    }
}

/// Which of the two is faster at this load.
fn verdict(pair: &Pair, comparison: &Comparison) -> Option<String> {
    let Comparison { baseline, other, .. } = comparison;
    let load = &pair.name;
    if let Some(doubt) = pair.doubt() {
        return Some(format!(
            "At {load}, which is faster is inconclusive: a cell {}. {}.",
            doubt.reason(),
            doubt.remedy()
        ));
    }
    if comparison
        .failed
        .iter()
        .any(|level| pair.baseline_cells.iter().chain(&pair.other_cells).contains(&level.cell))
    {
        // The figures are those of the requests that succeeded, and another sentence says who failed.
        return None;
    }
    let (metric, figure) = deciding_figure(pair);
    let ratio = pair.ratios.get(metric)?;
    let times = format!("{} times the {figure} of {baseline}", number(ratio.ratio.value));
    let Some((low, high)) = ratio.ratio.interval() else {
        return Some(format!(
            "At {load}, {other} has {times}, but the cells are too short to tell that from noise."
        ));
    };
    let range = format!("between {} and {}", number(low), number(high));
    Some(match noise(ratio) {
        Some(Noise::Inconclusive) => format!(
            "At {load}, which is faster is inconclusive: {other} has {times}, but {range}. Measure \
             for longer, or with more --repeats."
        ),
        Some(Noise::Same) => format!(
            "At {load}, the {figure} of {other} and {baseline} is the same within noise: the \
             ratio is {range}."
        ),
        None => format!("At {load}, {other} has {times}, {range}."),
    })
}

/// The metric that shows which is faster, and what a sentence calls it.
fn deciding_figure(pair: &Pair) -> (&'static Metric, &'static str) {
    match pair.deciding_metric() {
        metric if *metric == PER_USER => (metric, "decoding speed"),
        metric if *metric == E2E => (metric, "latency"),
        metric => (metric, "throughput"),
    }
}

fn remarks(comparison: &Comparison) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(streams) = comparison.speedup_ends_at {
        sentences.push(format!("The speed-up ends at concurrency {streams}."));
    }
    let Some(pair) = comparison.cells.first() else { return sentences };
    if let Some(share) = pair.identical_outputs
        && !comparison.outputs.was_asked
    {
        let advice =
            if share < 1.0 { " --check-outputs tells near-ties from a real change." } else { "" };
        sentences.push(format!(
            "Under greedy decoding, {} of replies are identical at {}.{advice}",
            percent(share),
            pair.name
        ));
    }
    let [ours, theirs] = pair.no_answer;
    if ours > 0 || theirs > 0 {
        sentences.push(format!("Replies that never reached an answer: {ours} against {theirs}."));
    }
    sentences
}

fn unfairness(comparison: &Comparison) -> Vec<String> {
    let mut warnings: Vec<String> =
        comparison.warnings.iter().map(|warning| format!("Unfair: {}", warning.message)).collect();
    if !comparison.unmatched.is_empty() && !comparison.cells.is_empty() {
        warnings.push(format!(
            "Warning: no successful match for {} of {}.",
            counted(comparison.unmatched.len() as u64, "cell"),
            comparison.baseline
        ));
    }
    warnings
}
