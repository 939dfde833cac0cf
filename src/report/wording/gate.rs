//! The verdict of a regression gate.

use super::phrases::{capitalised, signed_percent, time};
use super::statement::Statement;
use super::{fairness, verdict};
use crate::answers::compare::gate::{Gate, Problem, ProblemKind};
use crate::model::metric::{Metric, PER_USER, THROUGHPUT};
use crate::model::text::{counted, percent};

/// The verdict with the first problem, and then each further problem.
pub fn of(gate: &Gate) -> Vec<Statement> {
    let (verdict, topic, problems) = match gate.passes() {
        Some(true) => {
            return vec![Statement::new(
                "Gate",
                "The gate passed: no figure is worse than its threshold allows.",
            )];
        }
        Some(false) => ("The gate failed.", "Regression", &gate.regressions),
        None => ("The gate is inconclusive.", "Inconclusive", &gate.open_questions),
    };
    let advice = match gate.repeats_needed {
        Some(repeats) => format!("Repeat both runs with --repeats {repeats}."),
        None => "Fix the cause, then measure again. More repeats will not help.".to_owned(),
    };
    let first = Statement::new("Gate", verdict)
        .and(problems.first().map(problem))
        .or_advise(gate.passes().is_none().then_some(advice));
    std::iter::once(first)
        .chain(problems.iter().skip(1).map(|it| Statement::new(topic, problem(it))))
        .collect()
}

/// The verdict with all its problems, as one text.
pub fn message(gate: &Gate) -> String {
    of(gate).iter().map(Statement::message).collect::<Vec<_>>().join(" ")
}

/// What a sentence calls a metric.
pub fn name(metric: &Metric) -> &'static str {
    match metric {
        _ if *metric == THROUGHPUT => "throughput",
        _ if *metric == PER_USER => "speed per user",
        _ => metric.label,
    }
}

pub fn problem(Problem { level, kind }: &Problem) -> String {
    let text = match kind {
        ProblemKind::Unmatched(cell) => {
            return format!("The baseline's cell {cell} has no successful match.");
        }
        ProblemKind::Unfair(unfair) => return fairness::of(unfair).text,
        ProblemKind::Excluded(reason) => return verdict::explain(*reason, Some(level)).text,
        ProblemKind::CorruptOutput => "the output is corrupt".to_owned(),
        ProblemKind::CorruptBaseline => "the baseline's output is corrupt".to_owned(),
        ProblemKind::NoTpot => "there is no TPOT to compare".to_owned(),
        ProblemKind::NoTpotAndOtherLengths => {
            "there is no TPOT, and the reply lengths differ".to_owned()
        }
        ProblemKind::FailedRepeats(repeats) => {
            format!("{} failed", counted(*repeats as u64, "repeat"))
        }
        ProblemKind::FailedRequests(share) => format!("{} of requests failed", percent(*share)),
        ProblemKind::InvalidReplies(share) => format!("{} of replies are invalid", percent(*share)),
        ProblemKind::HungRequests(share) => format!("{} of requests hung", percent(*share)),
        ProblemKind::OutputUnchecked => "the output check is inconclusive".to_owned(),
        ProblemKind::NotSustained => "the server no longer sustains the load".to_owned(),
        ProblemKind::MayNotBeSustained => {
            "it is unclear whether the server still sustains the load".to_owned()
        }
        ProblemKind::NewTail { metric, p99_ms: [before, after] } => {
            format!("{} p99 rose from {} to {}", name(metric), time(*before), time(*after))
        }
        ProblemKind::Worse { metric, ratio, allowed } => {
            let interval = match ratio.interval() {
                Some((low, high)) => {
                    format!("95% interval {} to {}", signed_percent(low), signed_percent(high))
                }
                None => "too few requests for an interval".to_owned(),
            };
            format!(
                "{} changed by {} ({interval}; threshold {}%)",
                name(metric),
                signed_percent(ratio.value),
                (allowed * 1e4).round() / 100.0
            )
        }
    };
    capitalised(&format!("at {level}, {text}."))
}
