//! A comparison, as tables and sentences.

use super::summary::Summary;
use super::table::Table;
use crate::analysis::compare::gate::Gate;
use crate::analysis::compare::ratio::{Ratio, Verdict};
use crate::analysis::compare::{Comparison, PER_USER, Pair, THROUGHPUT};
use crate::model::text::{number, percent};

const FIGURES: [(&str, &str); 10] = [
    (THROUGHPUT, "tok/s"),
    (PER_USER, "per user tok/s"),
    ("ttft_ms", "TTFT ms"),
    ("tpot_ms", "TPOT ms"),
    ("time_to_answer_ms", "answer ms"),
    ("e2e_ms", "E2E ms"),
    ("acceptance_rate", "acceptance"),
    ("tokens_per_step", "tok/step"),
    ("memory_used_gb", "memory GB"),
    ("joules_per_token", "J/token"),
];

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
    (ratio.verdict == Verdict::WithinNoise).then_some(noise)
}

fn interval(ratio: &Ratio) -> Option<String> {
    ratio
        .ratio
        .low
        .zip(ratio.ratio.high)
        .map(|(low, high)| format!("{} to {}", number(low), number(high)))
}

fn table(title: &str, rows: &[(Option<String>, &str, &Ratio)], comparison: &Comparison) -> Table {
    let mut table = Table::default();
    table.words(title, rows.iter().map(|row| row.0.clone()));
    table.words("figure", rows.iter().map(|row| Some(row.1.to_owned())));
    let mut add = |title: &str, value: &dyn Fn(&Ratio) -> Option<String>| {
        table.figures(title, 0, rows.iter().map(|row| value(row.2)))
    };
    add(&comparison.baseline, &|ratio| Some(number(ratio.baseline)));
    add(&comparison.other, &|ratio| Some(number(ratio.other)));
    add("ratio", &|ratio| Some(format!("{}×", number(ratio.ratio.value))));
    add("95% interval", &interval);
    let remark = |ratio| match noise(ratio)? {
        Noise::Same => Some("within noise".to_owned()),
        Noise::CannotTell => Some("cannot tell".to_owned()),
    };
    table.words("", rows.iter().map(|row| remark(row.2)));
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
    let figure = if is_light && pair.ratios.contains_key(PER_USER) {
        (PER_USER, "decoding speed")
    } else if pair.both_kept_up() {
        ("e2e_ms", "latency")
    } else {
        (THROUGHPUT, "throughput")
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
    let mut rows = Vec::new();
    for pair in pairs {
        let figures =
            FIGURES.iter().filter_map(|(name, title)| Some((*title, pair.ratios.get(name)?)));
        rows.extend(figures.zip(0..).map(|((title, ratio), place)| {
            ((place == 0).then(|| pair.name.clone()), title, ratio)
        }));
    }
    let mut categories = Vec::new();
    for (name, ratios) in pairs.iter().take(1).flat_map(|pair| &pair.categories) {
        let figures = FIGURES
            .iter()
            .filter(|(figure, _)| pairs[0].ratios.contains_key(figure))
            .filter_map(|(figure, title)| Some((*title, ratios.get(figure)?)));
        categories.extend(
            figures
                .zip(0..)
                .map(|((title, ratio), place)| ((place == 0).then(|| name.clone()), title, ratio)),
        );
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
            table("load", &rows, comparison),
            table(&by_category, &categories, comparison),
        ],
        answers,
        warnings,
    }
}
