//! The search for the smallest load that reaches a share of the best throughput.

use super::{CLOSE_ENOUGH, Step, between, higher};
use crate::analysis::interval::NORMAL;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Doubt, Standing};
use crate::model::rigour::Rigour;
use crate::plan::Search;

/// A curve that gains more than this from its last doubling may gain several times as much yet.
const FLAT: f64 = 1.015;
/// That gain is taken from a level at least this many times lower, as narrowing leaves some close.
const WELL_BELOW: f64 = 1.5;
/// A guess at the sweet spot is raised by this factor, so that it most likely becomes the answer.
const JUST_OVER: f64 = 1.02;

/// A higher load, while the top level is surely far better than the one below.
pub fn scout(levels: &[Level], share: f64) -> Option<Step> {
    let (top, below) = levels.split_last()?;
    let least = top.throughput()? * (1.0 - NORMAL * top.error);
    let is_rising = below.iter().all(|level| most_throughput(level) < Some(share * least));
    if !is_rising || top.slot_limit.is_some() {
        return None;
    }
    Some(Step::new(Rigour::Scouting, higher(levels)?))
}

/// The rough levels that may come near the best, from the top down.
pub fn refine(levels: &[Level], share: f64) -> impl Iterator<Item = Step> {
    let least = |level: &Level| Some(level.throughput()? * (1.0 - NORMAL * level.error));
    let best = levels.iter().filter_map(least).fold(0.0, f64::max);
    let matters =
        move |level: &&Level| level.is_rough && most_throughput(level) >= Some(share * best);
    levels.iter().rev().filter(matters).map(|level| Step::new(Rigour::Throughput, level.load))
}

fn most_throughput(level: &Level) -> Option<f64> {
    Some(level.throughput()? * (1.0 + NORMAL * level.error))
}

pub fn further(search: Search, share: f64, levels: &[Level]) -> Option<Step> {
    Some(Step::new(Rigour::Throughput, next_load(search, share, levels)?))
}

fn next_load(search: Search, share: f64, levels: &[Level]) -> Option<f64> {
    let counted = levels.iter().take_while(|level| level.throughput().is_some()).count();
    let (levels, above) = levels.split_at(counted);
    let top = levels.last()?;
    let best = levels.iter().filter_map(Level::throughput).reduce(f64::max)?;
    let target = share * best;
    let reaches = levels.iter().position(|level| level.throughput() >= Some(target))?;
    let only_top_reaches = reaches + 1 == levels.len();
    let has_free_slots = top.slot_limit.is_none();
    if has_free_slots && (only_top_reaches || is_gaining(top, levels)) {
        let further = match above.first() {
            None if top.load < search.most => higher(levels),
            Some(level) if server_failed(level) => between(top, level),
            // The cell's length or the client is the limit, and finding that says nothing of the server.
            Some(_) if only_top_reaches => return None,
            _ => None,
        };
        if further.is_some() {
            return further;
        }
    }
    narrow(&levels[..reaches], &levels[reaches], target)
}

/// Whether the curve is not yet flat at its `top` level. It is taken to gain if no level is well below.
fn is_gaining(top: &Level, levels: &[Level]) -> bool {
    let well_below = levels.iter().rfind(|level| WELL_BELOW * level.load <= top.load);
    top.throughput() > well_below.and_then(Level::throughput).map(|rate| FLAT * rate)
}

fn server_failed(level: &Level) -> bool {
    matches!(level.standing, Standing::Refused | Standing::Aside(Doubt::ServerStopped))
}

/// A load between the highest of those `below` the target and `high`, which reaches it.
fn narrow(below: &[Level], high: &Level, target: f64) -> Option<f64> {
    let (low, lower) = below.split_last()?;
    let middle = between(low, high)?;
    // The levels below are the better guide, as the one above may be past a cap.
    let guess = load_that_gives(target, low, lower.last().unwrap_or(high))?;
    let is_inside = guess > low.load && guess < high.load;
    let load = if is_inside { guess * JUST_OVER } else { middle };
    // Never next to a known end.
    let least = (low.load * CLOSE_ENOUGH).floor().max(low.load + 1.0);
    let most = (high.load / CLOSE_ENOUGH).ceil().min(high.load - 1.0);
    Some(load.ceil().max(least).min(most))
}

/// A step's time is a fixed part plus a part for each request, so 1 ÷ throughput is a straight line
/// in 1 ÷ load. This draws it through two levels.
fn load_that_gives(throughput: f64, one: &Level, other: &Level) -> Option<f64> {
    let slope = (1.0 / other.load - 1.0 / one.load)
        / (1.0 / other.throughput()? - 1.0 / one.throughput()?);
    Some(1.0 / (1.0 / one.load + slope * (1.0 / throughput - 1.0 / one.throughput()?)))
}
