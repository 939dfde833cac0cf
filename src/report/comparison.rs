//! A comparison, as tables and sentences.

use super::summary::Summary;
use super::table::Table;
use crate::answers::compare::gate::Gate;
use crate::answers::compare::ratio::{Change, Ratio};
use crate::answers::compare::{Comparison, Pair, Ratios};
use crate::model::metric::{self, E2E, Metric, PER_USER, THROUGHPUT};
use crate::model::text::{number, percent};

/// Two figures are called the same only if their ratio is known to be within this factor of 1.
const SAME_WITHIN: f64 = 1.1;

/// How to describe a ratio whose interval allows for no difference.
enum Noise {
    Same,
    CannotTell,
}

fn noise(ratio: &Ratio) -> Option<Noise> {
    let (low, high) = ratio.ratio.low.zip(ratio.ratio.high)?;
    let is_narrow = low * SAME_WITHIN >= 1.0 && high <= SAME_WITHIN;
    let noise = if is_narrow { Noise::Same } else { Noise::CannotTell };
    (ratio.verdict == Change::WithinNoise).then_some(noise)
}

fn interval(ratio: &Ratio) -> Option<String> {
    ratio
        .ratio
        .low
        .zip(ratio.ratio.high)
        .map(|(low, high)| format!("{} to {}", number(low), number(high)))
}

struct Row<'a> {
    /// Only the first of a group of rows has one.
    heading: Option<String>,
    metric: &'static Metric,
    ratio: &'a Ratio,
}

/// A row for each of `ratios` that the whole pair has too.
fn rows<'a>(heading: &str, ratios: &'a Ratios, pair: &Pair) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for (metric, _) in metric::compared() {
        if let Some(ratio) = ratios.get(metric)
            && pair.ratios.contains_key(metric)
        {
            rows.push(Row { heading: rows.is_empty().then(|| heading.to_owned()), metric, ratio });
        }
    }
    rows
}

fn table(title: &str, rows: &[Row], comparison: &Comparison) -> Table {
    let mut table = Table::default();
    table.words(title, rows.iter().map(|row| row.heading.clone()));
    table.words("figure", rows.iter().map(|row| Some(row.metric.title())));
    let mut add = |title: &str, value: &dyn Fn(&Ratio) -> Option<String>| {
        table.figures(title, 0, rows.iter().map(|row| value(row.ratio)))
    };
    add(&comparison.baseline, &|ratio| Some(number(ratio.baseline)));
    add(&comparison.other, &|ratio| Some(number(ratio.other)));
    add("ratio", &|ratio| Some(format!("{}×", number(ratio.ratio.value))));
    add("95% interval", &interval);
    let remark = |ratio| match noise(ratio)? {
        Noise::Same => Some("within noise".to_owned()),
        Noise::CannotTell => Some("cannot tell".to_owned()),
    };
    table.words("", rows.iter().map(|row| remark(row.ratio)));
    table
}

fn verdict(pair: &Pair, comparison: &Comparison) -> Option<String> {
    if let Some(doubt) = pair.doubt() {
        return Some(format!(
            "At {}, which is faster cannot be told: a cell {}. {}.",
            pair.name,
            doubt.reason(),
            doubt.remedy()
        ));
    }
    let is_light = pair.concurrency == Some(1) || pair.both_kept_up();
    let figure = if is_light && pair.ratios.contains_key(&PER_USER) {
        (&PER_USER, "decoding speed")
    } else if pair.both_kept_up() {
        (&E2E, "latency")
    } else {
        (&THROUGHPUT, "throughput")
    };
    let (ratio, Comparison { baseline, other, .. }) = (pair.ratios.get(figure.0)?, comparison);
    let range = ratio
        .ratio
        .low
        .zip(ratio.ratio.high)
        .map(|(low, high)| format!("between {} and {}", number(low), number(high)));
    let times = format!("{} times the {} of {baseline}", number(ratio.ratio.value), figure.1);
    Some(match (noise(ratio), range) {
        (Some(Noise::CannotTell), Some(range)) => format!(
            "At {}, which is faster cannot be told: {other} has {times}, but {range}. Measure for \
             longer, or with more --repeats.",
            pair.name
        ),
        (Some(Noise::Same), Some(range)) => format!(
            "At {}, the {} of {other} and {baseline} is the same within noise: the ratio is \
             {range}.",
            pair.name, figure.1
        ),
        (_, Some(range)) => format!("At {}, {other} has {times}, {range}.", pair.name),
        (_, None) => format!(
            "At {}, {other} has {times}, but the cells are too short to tell that from noise.",
            pair.name
        ),
    })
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

pub fn summary(comparison: &Comparison, gate: Option<&Gate>) -> Summary {
    let pairs = &comparison.cells;
    let by_load: Vec<Row> =
        pairs.iter().flat_map(|pair| rows(&pair.name, &pair.ratios, pair)).collect();
    let mut categories = Vec::new();
    if let Some(first) = pairs.first() {
        for (name, ratios) in &first.categories {
            categories.extend(rows(name, ratios, first));
        }
    }
    let ends = [pairs.first(), pairs.last().filter(|_| pairs.len() > 1)];
    let mut answers: Vec<String> =
        ends.into_iter().flatten().filter_map(|pair| verdict(pair, comparison)).collect();
    answers.extend(
        comparison
            .speedup_ends_at
            .map(|streams| format!("The speed-up ends at concurrency {streams}.")),
    );
    if let Some(pair) = pairs.first() {
        answers.extend(pair.identical_outputs.map(|share| {
            format!(
                "Under greedy decoding, {} of replies are identical at {}.",
                percent(share),
                pair.name
            )
        }));
        answers.extend((pair.no_answer != [0, 0]).then(|| {
            format!(
                "Replies that never reached an answer: {} against {}.",
                pair.no_answer[0], pair.no_answer[1]
            )
        }));
    }
    let differences: Vec<String> = comparison.differences.iter().map(ToString::to_string).collect();
    answers.push(if differences.is_empty() {
        "No recorded setting differs.".to_owned()
    } else {
        format!("The set-ups differ in: {}.", differences.join("; "))
    });
    answers.extend(pairs.iter().any(|pair| !pair.repeated).then(|| {
        "The intervals cover noise within a run. To cover the change between runs, use --repeats 3."
            .to_owned()
    }));
    let mut warnings: Vec<String> =
        comparison.warnings.iter().map(|warning| format!("Unfair: {}", warning.message)).collect();
    warnings.extend((!comparison.unmatched.is_empty()).then(|| {
        format!(
            "Warning: {} cells of {} have no successful match.",
            comparison.unmatched.len(),
            comparison.baseline
        )
    }));
    warnings.extend(gate.map(gate_sentence));
    let by_category = pairs.first().map(|pair| format!("at {}", pair.name)).unwrap_or_default();
    Summary {
        heading: format!("{} against {}", comparison.other, comparison.baseline),
        tables: vec![
            table("load", &by_load, comparison),
            table(&by_category, &categories, comparison),
        ],
        answers,
        warnings,
    }
}
