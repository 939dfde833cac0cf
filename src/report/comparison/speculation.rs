//! The tables about speculative decoding, and the draft length to set.

use crate::answers::compare::speculation::{Advice, Level, Parts, Setting, Studies, Study};
use crate::model::group::group_by;
use crate::model::text::{self, percent};
use crate::report::summary::Snippet;
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::wording::captions;
use crate::report::wording::phrases::{factor, factor_with_range};
use crate::report::wording::speculation::{confirmation_caption, level_name, setting_caption};
use itertools::Itertools;

/// For a long draft, acceptance is shown at this many first positions. After those, it is shown at each power
/// of two and at the last position.
const FIRST_POSITIONS: usize = 4;
/// For a draft of up to this many tokens, acceptance is shown at every position.
const SHORT_DRAFT: usize = 8;

pub fn tables(studies: &Studies) -> Vec<Table> {
    let families = group_by(&studies.draft_advice, |advice| &advice.arms);
    let advice = families.iter().map(|advice| advice_table(advice));
    advice
        .chain(studies.arms.iter().map(by_load))
        .chain(studies.arms.iter().map(by_category))
        .collect()
}

pub fn settings(studies: &Studies) -> Vec<Snippet> {
    let names_arms = !studies.draft_advice.iter().map(|advice| &advice.arms).all_equal();
    let snippet = |setting: &Setting| Snippet {
        caption: setting_caption(setting, names_arms),
        lines: setting.setting.clone(),
    };
    studies.draft_settings.iter().map(snippet).collect()
}

pub fn confirmations(studies: &Studies) -> Vec<Snippet> {
    let predicted = studies.draft_settings.iter().filter(|setting| !setting.confirm.is_empty());
    let snippet = |setting: &Setting| Snippet {
        caption: confirmation_caption(setting),
        lines: setting.confirm.clone(),
    };
    predicted.unique_by(|setting| &setting.confirm).map(snippet).collect()
}

fn add_parts(table: &mut Table, parts: &[Parts]) {
    let ratios = |ratio: fn(&Parts) -> f64| parts.iter().map(move |it| Some(factor(ratio(it))));
    table.figures("tokens per step", Essential, ratios(|parts| parts.tokens_per_step));
    table.figures("step time", Essential, ratios(|parts| parts.step_time));
    table.figures("decoding speed", Essential, ratios(|parts| parts.decode_speedup));
}

fn by_load(study: &Study) -> Table {
    let levels = &study.levels;
    let mut table = Table::default()
        .titled(&format!("Speculation: {} as a ratio to {}", study.arm, study.against));
    table.words("load", levels.iter().map(|level| Some(level_name(level))));
    add_parts(&mut table, &levels.iter().map(|level| level.parts).collect_vec());
    table.figures(
        "engine alone",
        Essential,
        levels.iter().map(|level| level.engine_speedup.map(factor)),
    );
    let total = |level: &Level| Some(factor(level.engine_speedup? * level.parts.decode_speedup));
    table.figures("total", Spare(1), levels.iter().map(total));

    let longest = levels.iter().map(|level| level.acceptance_by_position.len()).max().unwrap_or(0);
    let is_shown = |&position: &usize| {
        longest <= SHORT_DRAFT
            || position <= FIRST_POSITIONS
            || position.is_power_of_two()
            || position == longest
    };
    for position in (1..=longest).filter(is_shown) {
        let title =
            if position == 1 { "accepted at position 1".to_owned() } else { position.to_string() };
        let share =
            |level: &Level| level.acceptance_by_position.get(position - 1).copied().map(percent);
        table.figures(&title, Spare(2), levels.iter().map(share));
    }
    table
}

/// The effect of speculation on each category, at the first load only.
fn by_category(study: &Study) -> Table {
    let level = &study.levels[0];
    let mut table = Table::default().titled(&format!(
        "Speculation by category: {} as a ratio to {}, at {}",
        study.arm,
        study.against,
        level_name(level)
    ));
    if level.categories.len() > 1 {
        let parts = level.categories.values().copied().collect_vec();
        table.words("category", level.categories.keys().map(|name| Some(name.clone())));
        add_parts(&mut table, &parts);
        table.figures(
            "acceptance",
            Spare(1),
            parts.iter().map(|it| it.acceptance_rate.map(percent)),
        );
    }
    table
}

fn advice_table(advice: &[&Advice]) -> Table {
    let Advice { arms, without, .. } = advice[0];
    let mut table = Table::default().titled(&captions::draft_advice(arms, without));
    let column = |text: fn(&Advice) -> Option<String>| advice.iter().map(move |it| text(it));
    table.words("workload", column(|it| (!it.workload.is_empty()).then(|| it.workload.clone())));
    table.figures("concurrency", Essential, column(|it| Some(it.concurrency.to_string())));
    table.figures(
        "draft tokens",
        Essential,
        column(|it| Some(if it.drafts == 0 { "off".to_owned() } else { it.drafts.to_string() })),
    );
    table.figures("decoding speed", Essential, column(|it| Some(speedup(it))));
    table.figures(
        "step without drafts",
        Spare(1),
        column(|it| Some(text::times(&[it.plain_step_ms]))),
    );
    table.figures("fixed cost", Spare(1), column(|it| Some(text::times(&[it.fixed_ms?]))));
    table.figures(
        "cost per draft token",
        Spare(1),
        column(|it| Some(text::times(&[it.per_drafted_token_ms?]))),
    );
    table.words(
        "",
        column(|it| Some(if it.measured { "measured" } else { "predicted" }.to_owned())),
    );
    table
}

fn speedup(advice: &Advice) -> String {
    factor_with_range(advice.predicted_speedup, advice.predicted_range.map(Into::into))
}
