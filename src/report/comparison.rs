//! A comparison, as tables and sentences.

use super::summary::Summary;
use super::table::Need::Essential;
use super::table::Table;
use crate::answers::compare::gate::Gate;
use crate::answers::compare::ratio::{Change, Ratio};
use crate::answers::compare::{Comparison, Pair, Ratios};
use crate::model::metric::{self, E2E, Metric, PER_USER, THROUGHPUT};
use crate::model::text::{number, percent};
use itertools::Itertools;

/// Two figures are called the same only if their ratio is known to be within this factor of 1.
const SAME_WITHIN: f64 = 1.1;

/// How to describe a ratio whose interval allows for no difference.
enum Noise {
    Same,
    CannotTell,
}

struct RatioRow<'a> {
    /// Only the first of a group of rows has one.
    heading: Option<String>,
    metric: &'static Metric,
    ratio: &'a Ratio,
}

pub fn summary(comparison: &Comparison, gate: Option<&Gate>) -> Summary {
    let mut warnings = warnings(comparison);
    warnings.extend(gate.map(gate_sentence));
    Summary {
        heading: format!("{} against {}", comparison.other, comparison.baseline),
        tables: vec![table_by_load(comparison), table_by_category(comparison)],
        answers: answers(comparison),
        warnings,
    }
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

fn table_by_load(comparison: &Comparison) -> Table {
    let pairs = comparison.cells.iter();
    let rows: Vec<RatioRow> = pairs.flat_map(|pair| rows(&pair.name, &pair.ratios, pair)).collect();
    table("load", &rows, comparison)
}

/// At the first load only.
fn table_by_category(comparison: &Comparison) -> Table {
    let Some(pair) = comparison.cells.first() else { return Table::default() };
    let rows: Vec<RatioRow> =
        pair.categories.iter().flat_map(|(name, ratios)| rows(name, ratios, pair)).collect();
    table(&format!("at {}", pair.name), &rows, comparison)
}

/// A row for each of `ratios` that the whole pair has too.
fn rows<'a>(heading: &str, ratios: &'a Ratios, pair: &Pair) -> Vec<RatioRow<'a>> {
    let mut rows = Vec::new();
    for (metric, _) in metric::compared() {
        if let Some(ratio) = ratios.get(metric)
            && pair.ratios.contains_key(metric)
        {
            rows.push(RatioRow {
                heading: rows.is_empty().then(|| heading.to_owned()),
                metric,
                ratio,
            });
        }
    }
    rows
}

fn table(title: &str, rows: &[RatioRow], comparison: &Comparison) -> Table {
    let mut table = Table::default();
    table.words(title, rows.iter().map(|row| row.heading.clone()));
    table.words("figure", rows.iter().map(|row| Some(row.metric.title())));
    let column = |text: fn(&Ratio) -> Option<String>| rows.iter().map(move |row| text(row.ratio));
    table.figures(&comparison.baseline, Essential, column(|ratio| Some(number(ratio.baseline))));
    table.figures(&comparison.other, Essential, column(|ratio| Some(number(ratio.other))));
    table.figures("ratio", Essential, column(|ratio| Some(number(ratio.ratio.value) + "×")));
    table.figures("95% interval", Essential, column(interval));
    table.words("", column(remark));
    table
}

fn interval(ratio: &Ratio) -> Option<String> {
    let (low, high) = ratio.ratio.interval()?;
    Some(format!("{} to {}", number(low), number(high)))
}

fn remark(ratio: &Ratio) -> Option<String> {
    match noise(ratio)? {
        Noise::Same => Some("within noise".to_owned()),
        Noise::CannotTell => Some("cannot tell".to_owned()),
    }
}

fn noise(ratio: &Ratio) -> Option<Noise> {
    if ratio.verdict != Change::WithinNoise {
        return None;
    }
    let (low, high) = ratio.ratio.interval()?;
    let is_narrow = low * SAME_WITHIN >= 1.0 && high <= SAME_WITHIN;
    Some(if is_narrow { Noise::Same } else { Noise::CannotTell })
}

fn answers(comparison: &Comparison) -> Vec<String> {
    let pairs = &comparison.cells;
    let mut answers = Vec::new();
    if let [first, ..] = &pairs[..] {
        answers.extend(verdict(first, comparison));
    }
    if let [_, .., last] = &pairs[..] {
        answers.extend(verdict(last, comparison));
    }
    if let Some(streams) = comparison.speedup_ends_at {
        answers.push(format!("The speed-up ends at concurrency {streams}."));
    }
    if let Some(first) = pairs.first() {
        answers.extend(on_replies(first));
    }
    answers.push(if comparison.differences.is_empty() {
        "No recorded setting differs.".to_owned()
    } else {
        format!("The set-ups differ in: {}.", comparison.differences.iter().join("; "))
    });
    if pairs.iter().any(|pair| !pair.repeated) {
        let advice = "The intervals cover noise within a run. To cover the change between runs, \
                      use --repeats 3.";
        answers.push(advice.to_owned());
    }
    answers
}

/// Which of the two is faster at this load.
fn verdict(pair: &Pair, comparison: &Comparison) -> Option<String> {
    let Comparison { baseline, other, .. } = comparison;
    let load = &pair.name;
    if let Some(doubt) = pair.doubt() {
        return Some(format!(
            "At {load}, which is faster cannot be told: a cell {}. {}.",
            doubt.reason(),
            doubt.remedy()
        ));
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
        Some(Noise::CannotTell) => format!(
            "At {load}, which is faster cannot be told: {other} has {times}, but {range}. Measure \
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
    let is_light = pair.concurrency == Some(1) || pair.both_kept_up();
    if is_light && pair.ratios.contains_key(&PER_USER) {
        (&PER_USER, "decoding speed")
    } else if pair.both_kept_up() {
        (&E2E, "latency")
    } else {
        (&THROUGHPUT, "throughput")
    }
}

fn on_replies(pair: &Pair) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(share) = pair.identical_outputs {
        sentences.push(format!(
            "Under greedy decoding, {} of replies are identical at {}.",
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

fn warnings(comparison: &Comparison) -> Vec<String> {
    let mut warnings: Vec<String> =
        comparison.warnings.iter().map(|warning| format!("Unfair: {}", warning.message)).collect();
    if !comparison.unmatched.is_empty() {
        warnings.push(format!(
            "Warning: {} cells of {} have no successful match.",
            comparison.unmatched.len(),
            comparison.baseline
        ));
    }
    warnings
}
