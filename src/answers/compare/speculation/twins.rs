//! Finds an arm's twin, which is the same set-up without speculation. Also groups the arms that differ only
//! in draft length.

use super::mean_step::MeanStep;
use crate::answers::compare::contender::Contender;
use crate::answers::compare::fairness::other_input;
use crate::answers::compare::matching::{self, Match, Repeats};
use crate::model::dimension::{Aspect, COMMAND, differences};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;
use itertools::Itertools;
use std::collections::HashSet;

/// Two arms have the same drafter only if their acceptance at the first position differs by at most this.
/// That acceptance hardly depends on the draft length.
const SAME_DRAFTER_WITHIN: f64 = 0.1;

/// Drafting cannot shorten a step. If an arm's step takes less than this share of another arm's step, then
/// its server is faster or has changed speed.
pub const MIN_STEP_RATIO: f64 = 0.9;

/// Arms that use the same drafter at different lengths, and their twin without speculation.
pub struct Family<'a> {
    pub twin: &'a Contender,
    pub drafting: Vec<&'a Contender>,
}

/// Whether the arm has speculation statistics. Several tokens in one event do not prove speculation, because
/// a server may send its tokens in groups.
pub fn speculates(arm: &Contender) -> bool {
    arm.good_cells().any(|cell| cell.speculation.is_some())
}

/// The arms without speculation that are most similar to `arm`. If there are several, the saved data cannot
/// show which is the twin. The fastest then comes first, so that the gain from speculation is not overstated.
pub fn without_speculation<'a>(arm: &Contender, contenders: &'a [Contender]) -> Vec<&'a Contender> {
    let levels = matching::levels(&arm.cells);
    let mut candidates = Vec::new();
    for other in contenders.iter().filter(|other| !speculates(other)) {
        let other_levels = matching::levels(&other.cells);
        let Some(&lightest) = comparable_levels(&levels, &other_levels).first() else { continue };
        let [arm_level, other_level] =
            [&levels[lightest.first_index], &other_levels[lightest.second_index]];
        let step_ratio = MeanStep::of(arm_level)
            .zip(MeanStep::of(other_level))
            .map_or(1.0, |(a, b)| a.ms / b.ms);
        if has_the_server_of(arm_level.cell(), other_level.cell()) && step_ratio >= MIN_STEP_RATIO {
            candidates.push((other, distance(arm_level.cell(), other_level.cell()), step_ratio));
        }
    }
    let mut nearest = candidates.into_iter().min_set_by_key(|&(_, distance, _)| distance);
    nearest.sort_by(|(.., a), (.., b)| b.total_cmp(a));
    nearest.into_iter().map(|(other, ..)| other).collect()
}

/// The matching levels whose prompts have about the same length.
pub fn comparable_levels(first: &[Repeats], second: &[Repeats]) -> Vec<Match> {
    let mut matches = matching::matches(first, second);
    matches.retain(|matched| {
        other_input(first[matched.first_index].good[0], second[matched.second_index].good[0])
            .is_none()
    });
    matches
}

fn has_the_server_of(first: &CellResult, second: &CellResult) -> bool {
    let [a, b] = [first, second].map(|cell| &cell.server.identity);
    a.kind == b.kind && a.served_model() == b.served_model()
}

/// The number of settings and launch command words in which two cells differ.
fn distance(first: &CellResult, second: &CellResult) -> usize {
    let [a, b] = [first, second].map(|cell| command(cell).iter().collect::<HashSet<_>>());
    let settings = differences(&[first, second], Aspect::is_set_up);
    settings.iter().filter(|setting| setting.name != COMMAND).count()
        + a.symmetric_difference(&b).count()
}

/// The server's launch command. Empty unless a plan started the server.
fn command(cell: &CellResult) -> &[String] {
    cell.server.launch.as_ref().map_or(&[], |started| &started.launch.command)
}

/// Groups the arms that have the same twin and differ only in draft length. Each of `twinned` is an arm that
/// speculates, with its twin that does not.
pub fn group_by_drafter<'a>(twinned: &[(&'a Contender, &'a Contender)]) -> Vec<Family<'a>> {
    let mut families: Vec<Family> = Vec::new();
    for &(arm, twin) in twinned {
        let accepts_arm = |family: &&mut Family| {
            std::ptr::eq(family.twin, twin)
                && family.drafting.iter().all(|member| differ_only_in_length(member, arm))
        };
        match families.iter_mut().find(accepts_arm) {
            Some(family) => family.drafting.push(arm),
            None => families.push(Family { twin, drafting: vec![arm] }),
        }
    }
    families
}

fn differ_only_in_length(first: &Contender, second: &Contender) -> bool {
    let without_numbers = |arm: &Contender| {
        let words = arm.good_cells().next().map(command).unwrap_or_default();
        words.concat().replace(|c: char| c.is_ascii_digit(), "")
    };
    let [a, b] = [first, second].map(|arm| mean(positions(arm).map(|shares| shares[0])));
    let accept_alike = a.zip(b).is_some_and(|(a, b)| (a - b).abs() <= SAME_DRAFTER_WITHIN);
    accept_alike
        && longest_draft(first) != longest_draft(second)
        && without_numbers(first) == without_numbers(second)
}

fn longest_draft(arm: &Contender) -> Option<usize> {
    positions(arm).map(<[f64]>::len).max()
}

/// The acceptance by position of each cell that has it.
fn positions(arm: &Contender) -> impl Iterator<Item = &[f64]> {
    let reports = arm.good_cells().filter_map(|cell| cell.speculation.as_ref());
    reports.map(|report| &report.acceptance_by_position[..]).filter(|shares| !shares.is_empty())
}
