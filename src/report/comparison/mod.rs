//! The summary of a comparison.

mod groups;
mod history;
mod overview;
mod pair;
mod speculation;

use super::summary::{Summary, heading, row_keys};
use super::table::Table;
use super::wording::{Statement, comparison, fairness, key_figures, notes, run, server};
use crate::answers::compare::finding::{Finding, findings};
use crate::answers::compare::lineup::{Lineup, Tested};
use crate::model::group::group_by;
use crate::model::text::HIDDEN;
use crate::model::time::day;
use itertools::Itertools;

pub fn summary(lineup: &Lineup) -> Summary {
    let comparisons = &lineup.comparisons;
    let is_a_gate = !lineup.gates.is_empty();
    let names_runs = comparisons.len() > 1;
    let all = findings(lineup);
    let statements = |is_a_detail: bool| {
        let chosen = all.iter().filter(|finding| finding.is_a_detail(lineup) == is_a_detail);
        chosen.flat_map(|finding| comparison::of(finding, names_runs)).collect_vec()
    };
    let mut findings = statements(false).into_iter();
    let others = comparisons.iter().map(|comparison| &comparison.other).collect_vec();
    let heading = comparison::heading(&comparisons[0].baseline, &others, lineup.history.is_some());
    let is_simulated =
        lineup.tested.iter().flat_map(|tested| &tested.cells).any(|cell| cell.simulated);
    let main_table = match (&lineup.history, &comparisons[..]) {
        (Some(history), _) => history::table(history),
        (None, [only]) => pair::side_by_side(only),
        (None, several) => overview::table(several),
    };
    let mut other_tables = speculation::tables(&lineup.speculation);
    other_tables.extend(groups::tables(comparisons));
    other_tables.extend(comparisons.iter().map(pair::every_figure));
    other_tables.retain(|table: &Table| !table.is_empty());
    Summary {
        heading: if is_simulated { format!("{heading} (simulated)") } else { heading },
        main_table,
        result: findings.next().unwrap_or_default(),
        key_figures: key_figures_of(&all),
        findings: findings.collect(),
        details: statements(true),
        failures: failures(lineup),
        warnings: warnings(lineup),
        settings: if is_a_gate { Vec::new() } else { speculation::settings(&lineup.speculation) },
        confirmations: if is_a_gate {
            Vec::new()
        } else {
            speculation::confirmations(&lineup.speculation)
        },
        other_tables,
        notes: notes::of_comparison(lineup),
        ..Summary::default()
    }
}

/// The figures of the level that the first finding about speed describes.
fn key_figures_of(all: &[Finding]) -> Vec<key_figures::KeyFigure> {
    let figures = all.iter().find_map(|finding| match finding {
        Finding::Speed { pair, .. } => Some(key_figures::of_pair(pair)),
        Finding::Best { winner, .. } => Some(winner.map(key_figures::of_pair).unwrap_or_default()),
        _ => None,
    });
    figures.unwrap_or_default()
}

/// The set-ups that failed completely, and the levels at which too many requests failed.
fn failures(lineup: &Lineup) -> Vec<Statement> {
    let levels =
        lineup.failed_levels().filter(|level| !level.corrupt_output).map(comparison::failure);
    lineup.left_out.iter().map(|name| comparison::left_out(name)).chain(levels).collect()
}

fn warnings(lineup: &Lineup) -> Vec<Statement> {
    let comparisons = &lineup.comparisons;
    let unfair = comparisons.iter().flat_map(|comparison| {
        comparison.unfair.iter().map(move |unfair| (&comparison.other, unfair))
    });
    let kinds = group_by(unfair, |(_, unfair)| unfair.kind()).into_iter().map(|same_kind| {
        let (name, first) = same_kind[0];
        let statement = fairness::of(first);
        let location = if comparisons.len() > 1 { name.as_str() } else { "" };
        Statement {
            topic: run::located(
                &statement.topic,
                location,
                same_kind.iter().map(|(name, _)| name.as_str()),
            ),
            ..statement
        }
    });
    let partly_matched =
        comparisons.iter().filter(|it| !it.unmatched.is_empty() && !it.cells.is_empty());
    let launches = lineup
        .tested
        .iter()
        .flat_map(|tested| &tested.cells)
        .filter_map(|cell| cell.server.launch.as_ref());
    let variables = launches.flat_map(|started| &started.launch.env);
    let hidden = variables
        .filter(|(_, value)| value.as_str() == HIDDEN)
        .map(|(name, _)| name)
        .unique()
        .collect_vec();
    kinds
        .chain(partly_matched.map(comparison::unmatched))
        .chain(comparison::hidden_variables(&hidden))
        .collect()
}

/// A line for each set-up, and a line for the hardware if all the set-ups share it. A history gets a line for
/// only its first run, because its table has the dates.
pub fn what_was_tested(lineup: &Lineup) -> Vec<String> {
    let hardware = |tested: &Tested| {
        server::hardware(tested.hardware.as_deref(), tested.cells.iter().any(|cell| cell.simulated))
    };
    let shared = lineup.tested.iter().map(hardware).all_equal_value().ok();
    let line = |tested: &Tested| {
        let own = shared.is_none().then(|| format!(" {}", hardware(tested)));
        format!("{}: {}.{}", tested.name, describe(tested), own.unwrap_or_default())
    };
    let shown = if lineup.history.is_some() { 1 } else { usize::MAX };
    lineup.tested.iter().take(shown).map(line).chain(shared.clone()).collect()
}

fn describe(Tested { cells, .. }: &Tested) -> String {
    let drafts =
        cells.iter().filter_map(|it| Some(it.speculation.as_ref()?.acceptance_by_position.len()));
    let parts = [
        Some(heading(cells, &row_keys::of(cells))),
        drafts.max().filter(|&most| most > 0).map(|most| format!("up to {most} draft tokens")),
        cells.first().and_then(|cell| day(cell.started_at.as_ref()?)).map(str::to_owned),
    ];
    parts.into_iter().flatten().join(" · ")
}
