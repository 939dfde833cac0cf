//! The highest load that meets the SLO; or in an open loop without one, that is sustained.

use super::Answer;
use super::curve::inconclusive;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Bracket, Curve, Level};
use crate::model::results::verdict::{Doubt, Verdict};
use itertools::Itertools;

/// A limit is known if what passes and what does not are within this factor: two steps of a search,
/// with a level between them that is too close to call.
const KNOWN_WITHIN: f64 = 1.25;

pub struct HighestLoad;

impl Answer for HighestLoad {
    fn work_out(&self, results: &mut Results) {
        for curve in results.curves.iter_mut().filter(|curve| curve.was_measured()) {
            let cell = curve.any_cell(&results.cells);
            if cell.verdicts.slo.is_some() {
                find(curve, "meets the SLO");
            } else if cell.settings.load.is_open() {
                find(curve, "is sustained");
            }
        }
    }

    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let limits = &curve.any_cell(cells).goals.slo;
        let goal = if !limits.is_empty() {
            format!("meets the SLO ({})", limits.iter().join(", "))
        } else if curve.levels.len() > 1 {
            "is sustained".to_owned()
        } else {
            return Vec::new();
        };
        Vec::from_iter(sentence(curve, &goal))
    }
}

fn find(curve: &mut Curve, goal: &str) {
    let bracket = bracket(&curve.levels);
    curve.bracket = Some(bracket);
    match bracket.obstacle {
        None => curve.highest_within_slo = bracket.passes.map(|place| curve.levels[place].point),
        // A lone cell has a warning of its own, though not of repeats that disagree.
        Some((_, doubt)) if curve.levels.len() == 1 && doubt != Doubt::Disagreement => {}
        Some((place, doubt)) => {
            let question = format!("The highest load that {goal}");
            curve.warnings.push(inconclusive(&question, &curve.levels[place], doubt));
        }
    }
}

/// Where the levels go from passing to being too much.
fn bracket(levels: &[Level]) -> Bracket {
    let too_much = levels.iter().position(|level| level.passes == Verdict::No);
    let end = too_much.unwrap_or(levels.len());
    let passes = levels[..end].iter().rposition(|level| level.passes == Verdict::Yes);
    if let Some(above) = (end..levels.len()).find(|&place| levels[place].passes == Verdict::Yes) {
        return Bracket { passes, too_much, obstacle: Some((above, Doubt::Disagreement)) };
    }
    let is_narrow = passes
        .zip(too_much)
        .is_some_and(|(low, high)| levels[high].load <= KNOWN_WITHIN * levels[low].load);
    let next = passes.map_or(0, |place| place + 1);
    let doubt = levels.get(next).and_then(|level| level.passes.doubt());
    let obstacle = if is_narrow { None } else { doubt.map(|doubt| (next, doubt)) };
    Bracket { passes, too_much, obstacle }
}

/// What is known of the highest load that reaches `goal`. A warning says what is not.
fn sentence(curve: &Curve, goal: &str) -> Option<String> {
    let bracket = curve.bracket?;
    let name = |place: Option<usize>| place.map(|place| curve.levels[place].name.as_str());
    let sentence = match (name(bracket.passes), name(bracket.too_much), bracket.obstacle) {
        (Some(highest), Some(above), None) => {
            format!("{highest} is the highest load that {goal}; {above} is too much.")
        }
        (Some(top), None, None) => format!("The highest load tried, {top}, {goal}."),
        (None, _, None) => format!("No load that was tried {goal}."),
        (Some(lower), Some(above), Some(_)) => format!("{lower} {goal}, and {above} is too much."),
        (Some(lower), None, Some(_)) => format!("{lower} {goal}."),
        (None, Some(above), Some(_)) => format!("{above} is too much."),
        (None, None, Some(_)) => return None,
    };
    Some(match sentence.strip_prefix("concurrency") {
        Some(rest) => format!("Concurrency{rest}"),
        None => sentence,
    })
}
