//! What speculation bought, and the draft length to set.

use super::ratios::{times, with_range};
use crate::answers::compare::ratio::Change;
use crate::answers::compare::speculation::{
    Advice, End, LEAST_STEP_RATIO, Level, Parts, Setting, Studies, Study,
};
use crate::model::group::group_by;
use crate::model::text::{self, number, percent};
use crate::report::summary::{Snippet, Summary};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use itertools::Itertools;

/// Acceptance is shown at the first positions, and after them at powers of two and the last.
const FIRST_POSITIONS: usize = 4;
/// Drafts of up to this length have it shown at every position.
const SHORT_DRAFT: usize = 8;

/// Stalls are remarked on where they change the ratio of step times by this factor.
const STALLS_MATTER: f64 = 1.1;

/// None if nothing speculates.
pub fn summary(studies: &Studies) -> Option<Summary> {
    if studies.arms.is_empty() && studies.no_draft_advice.is_empty() {
        return None;
    }
    let mut tables: Vec<Table> = studies.arms.iter().map(by_load).collect();
    tables.extend(studies.arms.iter().map(by_category));
    let families = group_by(&studies.draft_advice, |advice| &advice.arms);
    tables.extend(families.iter().map(|advice| advice_table(advice)));

    let mut answers: Vec<String> = studies.arms.iter().flat_map(findings).collect();
    answers.extend(families.iter().flat_map(|advice| caveats(advice)));
    answers.extend(studies.no_draft_advice.iter().cloned());
    let names_arms = families.len() > 1;
    let mut snippets: Vec<Snippet> =
        studies.draft_settings.iter().map(|one| setting(one, names_arms)).collect();
    snippets.extend(
        studies.draft_settings.iter().unique_by(|one| &one.confirm).filter_map(confirmation),
    );
    Some(Summary {
        heading: "Speculation".to_owned(),
        tables,
        answers,
        snippets,
        ..Summary::default()
    })
}

fn name(level: &Level) -> String {
    [&level.workload, &level.load].into_iter().filter(|part| !part.is_empty()).join(", ")
}

fn add_parts(table: &mut Table, parts: &[Parts]) {
    let ratios = |ratio: fn(&Parts) -> f64| parts.iter().map(move |one| Some(times(ratio(one))));
    table.figures("tok/step", Essential, ratios(|parts| parts.tokens_per_step));
    table.figures("÷ step time", Essential, ratios(|parts| parts.step_time));
    table.figures("= decoding", Essential, ratios(|parts| parts.decode_speedup));
}

fn by_load(study: &Study) -> Table {
    let levels = &study.levels;
    let mut table = Table::default().titled(&format!("{} ÷ {}", study.arm, study.against));
    table.words("load", levels.iter().map(|level| Some(name(level))));
    add_parts(&mut table, &levels.iter().map(|level| level.parts).collect_vec());
    table.figures(
        "× engine",
        Essential,
        levels.iter().map(|level| level.engine_speedup.map(times)),
    );
    let in_all = |level: &Level| Some(times(level.engine_speedup? * level.parts.decode_speedup));
    table.figures("= in all", Spare(1), levels.iter().map(in_all));

    let longest = levels.iter().map(|level| level.acceptance_by_position.len()).max().unwrap_or(0);
    let is_shown = |&position: &usize| {
        longest <= SHORT_DRAFT
            || position <= FIRST_POSITIONS
            || position.is_power_of_two()
            || position == longest
    };
    for position in (1..=longest).filter(is_shown) {
        let title = if position == 1 { "accepted at 1".to_owned() } else { position.to_string() };
        let share =
            |level: &Level| level.acceptance_by_position.get(position - 1).copied().map(percent);
        table.figures(&title, Spare(2), levels.iter().map(share));
    }
    table
}

/// At the first load only.
fn by_category(study: &Study) -> Table {
    let level = &study.levels[0];
    let mut table =
        Table::default().titled(&format!("{} ÷ {}, at {}", study.arm, study.against, name(level)));
    if level.categories.len() > 1 {
        let parts = level.categories.values().copied().collect_vec();
        table.words("category", level.categories.keys().map(|name| Some(name.clone())));
        add_parts(&mut table, &parts);
        table.figures(
            "accepted",
            Spare(1),
            parts.iter().map(|one| one.acceptance_rate.map(percent)),
        );
    }
    table
}

fn findings(study: &Study) -> Vec<String> {
    let Study { arm, against, .. } = study;
    let first = &study.levels[0];
    let parts = first.parts;
    let mut sentences = vec![format!(
        "At {}, {arm} decodes at {} times the speed of {against}: a step makes {} times the tokens, \
         and takes {} times as long.",
        name(first),
        number(parts.decode_speedup),
        number(parts.tokens_per_step),
        number(parts.step_time)
    )];
    if let Some(engine) = first.engine_speedup {
        sentences[0] += &format!(
            " Against the baseline that makes {}, of which {} is the engine and its other settings.",
            times(engine * parts.decode_speedup),
            times(engine)
        );
    }
    if let Some(level) = study.levels.iter().find(|level| level.parts.step_time < LEAST_STEP_RATIO)
    {
        sentences.push(format!(
            "Drafts do not shorten a step, so at {} the server of {arm} was faster than that of \
             {against} for some other reason as well.",
            name(level)
        ));
    }
    sentences.extend(on_stalls(study));
    if study.is_against_its_twin {
        sentences.extend(where_it_is_faster(study));
    }
    if !study.other_twins.is_empty() {
        sentences.push(format!(
            "Nothing shows whether {arm} is {against} or {} with speculation, so the fastest is taken. \
             To choose another, compare just the two.",
            study.other_twins.join(" or ")
        ));
    }
    sentences
}

/// At the last level where they matter.
fn on_stalls(study: &Study) -> Option<String> {
    let mut with_clean =
        study.levels.iter().filter_map(|level| Some((level, level.clean_step_time?)));
    let (level, clean) =
        with_clean.rfind(|(level, clean)| level.parts.step_time > STALLS_MATTER * clean)?;
    Some(format!(
        "At {}, a step of {} takes {} times as long, but only {} without the stalls for other \
         requests' prefill, which fall on fewer steps.",
        name(level),
        study.arm,
        number(level.parts.step_time),
        number(clean)
    ))
}

fn where_it_is_faster(study: &Study) -> Option<String> {
    let Study { arm, levels, stops_paying, .. } = study;
    let loads = |wanted: Change| {
        levels.iter().filter(move |level| level.verdict == wanted).map(name).collect_vec()
    };
    let [faster, slower] = [Change::Higher, Change::Lower].map(loads);
    let place = |end: &End| {
        let workload =
            if end.workload.is_empty() { String::new() } else { format!(" ({})", end.workload) };
        format!("up to concurrency {}, and not at {}{workload}", end.between[0], end.between[1])
    };
    let finding = if levels.len() < 2 {
        return None;
    } else if faster.len() == levels.len() {
        "is faster at every load that was run".to_owned()
    } else if slower.len() == levels.len() {
        "is slower at every load that was run".to_owned()
    } else if faster.is_empty() {
        "is not shown to be faster at any load that was run".to_owned()
    } else if stops_paying.is_empty() {
        format!("is shown to be faster only at {}", faster.join("; "))
    } else {
        format!("is faster {}", stops_paying.iter().map(place).join("; "))
    };
    Some(format!("The speculation of {arm} {finding}."))
}

fn advice_table(advice: &[&Advice]) -> Table {
    let Advice { arms, without, .. } = advice[0];
    let title = format!("The best draft length, predicted from {} and {without}", arms.join(", "));
    let mut table = Table::default().titled(&title);
    let column = |text: fn(&Advice) -> Option<String>| advice.iter().map(move |one| text(one));
    table.words("workload", column(|one| (!one.workload.is_empty()).then(|| one.workload.clone())));
    table.figures("conc", Essential, column(|one| Some(one.concurrency.to_string())));
    table.figures(
        "drafts",
        Essential,
        column(|one| Some(if one.drafts == 0 { "off".to_owned() } else { one.drafts.to_string() })),
    );
    table.figures("decoding", Essential, column(|one| Some(speedup(one))));
    table.figures("plain step", Spare(1), column(|one| Some(text::times(&[one.plain_step_ms]))));
    table.figures("+ fixed", Spare(1), column(|one| Some(text::times(&[one.fixed_ms?]))));
    table.figures(
        "+ each draft",
        Spare(1),
        column(|one| Some(text::times(&[one.per_drafted_token_ms?]))),
    );
    table.words(
        "",
        column(|one| Some(if one.measured { "measured" } else { "predicted" }.to_owned())),
    );
    table
}

fn speedup(advice: &Advice) -> String {
    with_range(advice.predicted_speedup, advice.predicted_range.map(Into::into))
}

fn caveats(advice: &[&Advice]) -> Vec<String> {
    let arms = advice[0].arms.join(", ");
    let longest = |one: &Advice| one.speedup_by_drafts.len() - 1;
    let mut sentences = Vec::new();
    if advice.iter().any(|one| one.fixed_ms.is_none() && longest(one) > 1) {
        sentences.push(format!(
            "One length does not show how much of the cost of {arms} is fixed, so a shorter one is \
             known only within a range. A run at a second length would tell."
        ));
    }
    if let Some(one) = advice.iter().find(|one| one.drafts == longest(one)) {
        sentences.push(format!(
            "No draft longer than {} was run, and at concurrency {} one may do better.",
            one.drafts, one.concurrency
        ));
    }
    sentences
}

fn setting(setting: &Setting, names_arms: bool) -> Snippet {
    let mut about = if names_arms { setting.arms.clone() } else { Vec::new() };
    about.extend(setting.workloads.iter().cloned());
    let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join("; ")) };
    Snippet { caption: format!("To set{about}:"), lines: setting.setting.clone() }
}

fn confirmation(setting: &Setting) -> Option<Snippet> {
    let first = if setting.is_for_a_plan {
        "add a scenario with that setting to the plan"
    } else {
        "start the server with that setting"
    };
    let has_secrets = setting.confirm.iter().any(|line| line.contains("[hidden]"));
    let secrets = if has_secrets { ", with what is hidden put back" } else { "" };
    let caption = format!("To confirm it, {first}, and run{secrets}:");
    (!setting.confirm.is_empty()).then(|| Snippet { caption, lines: setting.confirm.clone() })
}
