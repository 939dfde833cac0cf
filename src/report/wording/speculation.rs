//! What speculative decoding gains, and the draft length to set.

use super::phrases::{factor, list};
use super::statement::Statement;
use crate::answers::compare::ratio::Change;
use crate::answers::compare::speculation::{Advice, End, Level, NoAdvice, Setting, Study};
use crate::model::text::HIDDEN;
use itertools::Itertools;

const TOPIC: &str = "Speculation";
const OF_DRAFTS: &str = "Draft length";

pub fn level_name(level: &Level) -> String {
    [&level.workload, &level.load].into_iter().filter(|part| !part.is_empty()).join(", ")
}

pub fn gain(Study { arm, against, levels, .. }: &Study) -> Statement {
    let (first, parts) = (&levels[0], levels[0].parts);
    Statement::new(
        TOPIC,
        format!(
            "At {}, {arm} decodes {} as fast as {against}. Each step gives {} the tokens, and \
             takes {} as long.",
            level_name(first),
            factor(parts.decode_speedup),
            factor(parts.tokens_per_step),
            factor(parts.step_time)
        ),
    )
    .and(first.engine_speedup.map(|engine| {
        format!(
            "The engine and its other settings give another {}, for a total of {} over the \
             baseline.",
            factor(engine),
            factor(engine * parts.decode_speedup)
        )
    }))
}

pub fn range(Study { arm, levels, stops_being_faster, .. }: &Study) -> Statement {
    let loads = |wanted: Change| {
        levels.iter().filter(move |level| level.verdict == wanted).map(level_name).collect_vec()
    };
    let [faster, slower] = [Change::Higher, Change::Lower].map(loads);
    let end = |end: &End| {
        let workload =
            if end.workload.is_empty() { String::new() } else { format!(" ({})", end.workload) };
        format!("up to concurrency {}, but not at {}{workload}", end.between[0], end.between[1])
    };
    let finding = match () {
        _ if faster.len() == levels.len() => "is faster at every tested load".to_owned(),
        _ if slower.len() == levels.len() => "is slower at every tested load".to_owned(),
        _ if faster.is_empty() => "is not clearly faster at any tested load".to_owned(),
        _ if stops_being_faster.is_empty() => {
            format!("is clearly faster only at {}", faster.join("; "))
        }
        _ => format!("is faster {}", stops_being_faster.iter().map(end).join("; ")),
    };
    Statement::new(TOPIC, format!("Speculation in {arm} {finding}."))
}

pub fn shorter_steps(study: &Study, level: &Level) -> Statement {
    Statement::new(
        TOPIC,
        format!(
            "At {}, {} has shorter steps than {}. Drafts cannot shorten a step, so the servers \
             also differ in another way.",
            level_name(level),
            study.arm,
            study.against
        ),
    )
}

pub fn stalls(study: &Study, level: &Level, clean_step_time: f64) -> Statement {
    Statement::new(
        TOPIC,
        format!(
            "At {}, a step of {} takes {} as long. Without stalls from prefill, it would take {} \
             as long.",
            level_name(level),
            study.arm,
            factor(level.parts.step_time),
            factor(clean_step_time)
        ),
    )
}

pub fn ambiguous_baseline(Study { arm, against, other_twins, .. }: &Study) -> Statement {
    Statement::new(
        TOPIC,
        format!(
            "{arm} could be {against} or {} with speculation. It is compared with {against}, the \
             fastest.",
            other_twins.join(" or ")
        ),
    )
    .advise("To choose the other run, compare only those two folders.")
}

pub fn one_length(advice: &Advice) -> Statement {
    Statement::new(
        OF_DRAFTS,
        format!(
            "Only one draft length was tested for {}, so the predictions for shorter drafts are \
             ranges.",
            list(&advice.arms)
        ),
    )
    .advise("Test a second draft length to narrow the predictions.")
}

pub fn longer_may_help(advice: &Advice) -> Statement {
    Statement::new(
        OF_DRAFTS,
        format!(
            "At concurrency {}, a draft longer than {} tokens may be faster. No longer draft was \
             tested.",
            advice.concurrency, advice.drafts
        ),
    )
}

pub fn no_advice(reason: &NoAdvice) -> Statement {
    match reason {
        NoAdvice::NoPlainRun { arm } => {
            Statement::new(OF_DRAFTS, format!("The best draft length for {arm} is unknown."))
                .advise(format!(
                    "Repeat the {arm} run without speculation, and compare all the runs. \
                     inferload then calculates the cost of a drafted token, and from that cost it \
                     predicts the best draft length.",
                ))
        }
        NoAdvice::NoComparableCells { arm, plain } => {
            Statement::new(OF_DRAFTS, format!("The best draft length for {arm} is inconclusive."))
                .advise(format!(
                    "Run {arm} and {plain} with streaming, at the same concurrency, and with no \
                     queue. Acceptance by position needs the server's /metrics, or --event-counts \
                     on llama.cpp."
                ))
        }
    }
}

/// The line above the server settings to paste.
pub fn setting_caption(setting: &Setting, names_arms: bool) -> String {
    let about = setting.arms.iter().filter(|_| names_arms).chain(&setting.workloads).join("; ");
    if about.is_empty() {
        "Recommended draft length:".to_owned()
    } else {
        format!("Recommended draft length ({about}):")
    }
}

/// The line above the commands that would confirm a predicted setting.
pub fn confirmation_caption(setting: &Setting) -> String {
    let first = if setting.is_for_a_plan {
        "add a scenario with that setting to the plan"
    } else {
        "start the server with that setting"
    };
    let has_secrets = setting.confirm.iter().any(|line| line.contains(HIDDEN));
    format!(
        "To confirm it, {first}. Then run{}:",
        if has_secrets { " these commands, with your own values for [hidden]" } else { "" }
    )
}
