//! A comparison, as tables and sentences.

mod groups;
mod outputs;
mod overview;
mod pair;
mod ratios;
mod sentences;
mod speculation;
mod tested;

pub use sentences::gate_sentence;
pub use tested::what_was_tested;

use super::summary::Summary;
use super::table::Table;
use crate::answers::compare::lineup::Lineup;
use itertools::Itertools;

/// One table of all the contenders, and what differed; then speculation, categories and turns.
pub fn overview(lineup: &Lineup) -> Vec<Summary> {
    let all = Summary { tables: vec![overview::table(&lineup.comparisons)], ..opening(lineup) };
    [Some(all), speculation::summary(&lineup.speculation), groups::summary(&lineup.comparisons)]
        .into_iter()
        .flatten()
        .collect()
}

/// The same, but with room for every figure where there are only two contenders.
pub fn for_terminal(lineup: &Lineup) -> Vec<Summary> {
    let [only] = &lineup.comparisons[..] else { return overview(lineup) };
    let both = Summary { tables: pair::tables(only, 1), ..opening(lineup) };
    [Some(both), speculation::summary(&lineup.speculation)].into_iter().flatten().collect()
}

/// Every figure of each comparison, at every load.
pub fn in_full(lineup: &Lineup) -> Vec<Vec<Table>> {
    lineup.comparisons.iter().map(|comparison| pair::tables(comparison, usize::MAX)).collect()
}

fn opening(lineup: &Lineup) -> Summary {
    let others = lineup.comparisons.iter().map(|comparison| &comparison.other).join(", ");
    let is_simulated = lineup.tested.iter().flat_map(|(_, cells)| cells).any(|cell| cell.simulated);
    let simulated = if is_simulated { ", simulated" } else { "" };
    Summary {
        heading: format!("{others} against {}{simulated}", lineup.comparisons[0].baseline),
        answers: sentences::answers(&lineup.comparisons),
        notes: [
            what_was_tested(lineup),
            sentences::notes(lineup),
            tested::notes_on_categories(lineup),
        ]
        .concat(),
        warnings: sentences::warnings(lineup),
        ..Summary::default()
    }
}
