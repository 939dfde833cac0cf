//! Which arm is another without its speculation, and which arms differ only in their draft length.

use crate::answers::compare::Contender;
use crate::model::dimension::{Aspect, differences};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;
use std::collections::HashSet;

/// One drafter has its first token accepted about as often, whatever the length of its drafts.
const SAME_DRAFTER_WITHIN: f64 = 0.1;

/// Arms with one drafter at several lengths, and the arm that has none.
pub struct Family<'a> {
    pub plain: &'a Contender,
    pub drafting: Vec<&'a Contender>,
}

/// A busy server merges events, so several tokens to a step show drafts only if every cell has them.
pub fn speculates(arm: &Contender) -> bool {
    let mut cells = arm.good_cells();
    cells.clone().any(|cell| cell.speculation.is_some())
        || (!arm.has_failed() && cells.all(CellResult::seems_to_speculate))
}

/// Of the arms with its server and model that do not speculate, the first that is most like it.
pub fn without_speculation<'a>(arm: &Contender, all: &'a [Contender]) -> Option<&'a Contender> {
    let cell = arm.good_cells().next()?;
    let ours = &cell.server.identity;
    let plain = all.iter().filter(|other| !speculates(other));
    let with_distance = plain.filter_map(|other| {
        let their_cell = other.good_cells().next()?;
        let theirs = &their_cell.server.identity;
        let is_alike = theirs.kind == ours.kind && theirs.served_model() == ours.served_model();
        is_alike.then(|| (other, distance(cell, their_cell)))
    });
    with_distance.min_by_key(|&(_, distance)| distance).map(|(other, _)| other)
}

/// In how many settings, and words of their commands, two cells differ.
fn distance(first: &CellResult, second: &CellResult) -> usize {
    let [ours, theirs] = [first, second].map(|cell| command(cell).iter().collect::<HashSet<_>>());
    let settings = differences(&[first, second], Aspect::is_set_up);
    settings.iter().filter(|one| one.name != "command").count()
        + ours.symmetric_difference(&theirs).count()
}

/// Empty unless a plan started the server.
fn command(cell: &CellResult) -> &[String] {
    cell.server.launch.as_ref().map_or(&[], |started| &started.launch.command)
}

/// Each of `twinned` is an arm that speculates, with its twin that does not.
pub fn families<'a>(twinned: &[(&'a Contender, &'a Contender)]) -> Vec<Family<'a>> {
    let mut families: Vec<Family> = Vec::new();
    for &(arm, plain) in twinned {
        let takes_it = |family: &&mut Family| {
            std::ptr::eq(family.plain, plain)
                && family.drafting.iter().all(|member| differ_only_in_length(member, arm))
        };
        match families.iter_mut().find(takes_it) {
            Some(family) => family.drafting.push(arm),
            None => families.push(Family { plain, drafting: vec![arm] }),
        }
    }
    families
}

fn differ_only_in_length(first: &Contender, second: &Contender) -> bool {
    let without_numbers = |arm: &Contender| {
        let words = arm.good_cells().next().map(command).unwrap_or_default();
        words.concat().replace(|c: char| c.is_ascii_digit(), "")
    };
    let [ours, theirs] = [first, second].map(|arm| mean(positions(arm).map(|shares| shares[0])));
    let accept_alike =
        ours.zip(theirs).is_some_and(|(ours, theirs)| (ours - theirs).abs() <= SAME_DRAFTER_WITHIN);
    accept_alike
        && longest_draft(first) != longest_draft(second)
        && without_numbers(first) == without_numbers(second)
}

fn longest_draft(arm: &Contender) -> Option<usize> {
    positions(arm).map(<[f64]>::len).max()
}

/// The acceptance by position of each cell that has it.
fn positions(arm: &Contender) -> impl Iterator<Item = &[f64]> {
    let all = arm.good_cells().filter_map(|cell| cell.speculation.as_ref());
    all.map(|found| &found.acceptance_by_position[..]).filter(|shares| !shares.is_empty())
}
