//! What the curves answer, in sentences.

mod batches;
mod ranking;

use crate::analysis::curve::{Bracket, Curve};
use crate::analysis::headline::Basis;
use crate::analysis::result::CellResult;
use crate::analysis::standing::Standing;
use crate::analysis::warning::{Code, Warning};
use crate::model::text::{number, percent, times};
pub use batches::of_batches;
pub use ranking::best_configurations;

/// A failed level that is this many times the sweet spot leaves room for a better one between them.
const WIDE_GAP: f64 = 1.5;

/// Whether a curve's warning is itself the answer to a question, and is said in that place alone.
pub fn is_an_answer(warning: &Warning) -> bool {
    matches!(warning.code, Code::StillRising | Code::Inconclusive)
}

/// The answer of a run that has only one load.
pub fn of_cell(cell: &CellResult) -> Option<String> {
    if cell.standing.doubt().is_some() {
        return None;
    }
    let headline = cell.headline?;
    let figures = &cell.figures;
    let subject =
        if headline.basis == Basis::Steady { "the server gives" } else { "this cell averaged" };
    let each =
        figures.per_user_tokens_per_s.map(|speed| format!(", {} for each user", number(speed.p50)));
    let first =
        figures.ttft_ms.map(|ttft| format!(", with a median TTFT of {}", times(&[ttft.p50])));
    Some(format!(
        "At {} {subject} {} tokens/s{}{}.",
        cell.settings.load.describe(),
        number(headline.output_tokens_per_s),
        each.unwrap_or_default(),
        first.unwrap_or_default()
    ))
}

/// The sentences on one curve, the main answer first.
pub fn of_curve(curve: &Curve, cells: &[CellResult]) -> Vec<String> {
    let first = &cells[curve.levels[0].typical];
    let mut sentences = sweet_spot(curve, first.goals.sweet_spot);
    let limits: Vec<String> = first.goals.slo.iter().map(ToString::to_string).collect();
    if let Some(bracket) = curve.bracket {
        if !limits.is_empty() {
            sentences.extend(limit(
                curve,
                bracket,
                &format!("meets the SLO ({})", limits.join(", ")),
            ));
        } else if curve.levels.len() > 1 {
            sentences.extend(limit(curve, bracket, "is sustained"));
        }
    }
    let answers = curve.warnings.iter().filter(|warning| is_an_answer(warning));
    sentences.extend(answers.map(|warning| warning.message.clone()));
    for difference in &curve.differences {
        let values = difference.joined(", then ");
        sentences.push(format!("The joined runs differ in {}: {values}.", difference.name));
    }
    let shown: usize = curve.levels.iter().map(|level| level.cells.len()).sum();
    if shown < curve.cells.len() {
        sentences.push("Where that changes a level, only the later run counts.".to_owned());
    }
    sentences
}

fn sweet_spot(curve: &Curve, share: f64) -> Vec<String> {
    let Some(spot) = curve.reached_sweet_spot() else { return Vec::new() };
    let streams = spot.point.concurrency.unwrap_or_default();
    let mut sentence = format!(
        "Sweet spot: {streams}, the smallest concurrency within {} of the best throughput.",
        percent(share)
    );
    if let Some((close, share)) = spot.close.zip(spot.close_share) {
        sentence += &format!(" {close} is close, at {}.", percent(share));
    }
    let next = curve.levels.iter().find(|level| level.load > streams.into());
    if let Some(failed) = next.filter(|level| level.standing == Standing::Refused) {
        sentence += &format!(" At {} too many requests fail", failed.load);
        let leaves_room = failed.load >= WIDE_GAP * f64::from(streams);
        sentence += if leaves_room { "; --concurrency auto would search between." } else { "." };
    }
    let mut sentences = vec![sentence];
    if let Some(slots) = curve.slot_limit
        && !curve.warns(Code::ServerCap)
    {
        sentences.push(format!(
            "Only {slots} requests run at once, but throughput is flat before that: more slots are \
             unlikely to help."
        ));
    }
    sentences
}

/// What is known of the highest load that reaches `goal`. A warning says what is not.
fn limit(curve: &Curve, bracket: Bracket, goal: &str) -> Option<String> {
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
    Some(
        sentence
            .strip_prefix("concurrency")
            .map_or(sentence.clone(), |rest| format!("Concurrency{rest}")),
    )
}
