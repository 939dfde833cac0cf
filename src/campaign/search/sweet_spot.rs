//! The search for the smallest load that reaches a share of the best throughput.

use super::step::{Progress, Step, confirm};
use crate::answers::sweet_spot;
use crate::model::purpose::Purpose;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Reason, Validity};
use crate::stats::policy::{FLAT_OVER, TOLERANCE};

pub fn next(progress: Progress, share: f64) -> Option<Step> {
    let counted = progress.levels.iter().take_while(|level| level.mean.is_some()).count();
    let (levels, above) = progress.levels.split_at(counted);
    let top = levels.last()?;
    let best = levels.iter().max_by(|a, b| throughput(a).total_cmp(&throughput(b)))?;
    let target = share * throughput(best);
    let spot_index = levels.iter().position(|level| throughput(level) >= target)?;
    let spot = &levels[spot_index];

    let further = match above.first() {
        _ if top.is_saturated || top.load >= FLAT_OVER * spot.load => None,
        None => progress.climb(),
        Some(level) if server_failed(level) => {
            progress.between(Purpose::Explore, [top, level], None)
        }
        // The cell's length or the client is the limit. Finding that limit says nothing about the server.
        Some(_) => None,
    };
    if further.is_some()
        || (spot.load == top.load
            && !top.is_saturated
            && above.first().is_none_or(|it| !server_failed(it)))
    {
        return further.or_else(|| confirm(top));
    }
    // Where exploring leaves a wide margin, only confirmed levels can narrow the answer.
    let is_noisy = levels[spot_index.saturating_sub(1)..].iter().any(|level| level.exploration);
    let needs_confirming =
        is_noisy || !best.is_unconfirmed && levels.iter().any(|level| level.exploration);
    let purpose = if needs_confirming { Purpose::Confirm } else { Purpose::Explore };
    let inconclusive = || confirm(sweet_spot::find(progress.levels, share).err()?.level);
    confirm(best)
        .filter(|_| is_noisy)
        .or_else(|| look_for_a_peak(progress, purpose, levels, throughput(best)))
        .or_else(|| narrow(progress, purpose, &levels[..spot_index], spot, target))
        .or_else(|| confirm(spot))
        .or_else(|| confirm(best))
        .or_else(|| confirm(levels[..spot_index].last()?))
        .or_else(inconclusive)
}

fn throughput(level: &Level) -> f64 {
    level.mean.map_or(0.0, |mean| mean.value.exp())
}

fn server_failed(level: &Level) -> bool {
    level.validity.is_failure() || level.validity == Validity::Excluded(Reason::ServerStopped)
}

/// Looks for a gap between two levels in which the curve could exceed the best throughput, if it kept its
/// earlier slope. Returns a step into that gap.
fn look_for_a_peak(
    progress: Progress,
    purpose: Purpose,
    levels: &[Level],
    best: f64,
) -> Option<Step> {
    (1..levels.len()).rev().find_map(|index| {
        let [low, high] = [&levels[index - 1], &levels[index]];
        let reach = high.slot_limit.map_or(high.load, |slots| high.load.min(slots as f64));
        let possible = sweet_spot::throughput_bound_at(reach, &levels[..index])?;
        (possible > best * (1.0 + TOLERANCE))
            .then(|| progress.between(purpose, [low, high], None))?
    })
}

/// A step between the highest level `below` the target and the level `high`, which reaches the target.
fn narrow(
    progress: Progress,
    purpose: Purpose,
    below: &[Level],
    high: &Level,
    target: f64,
) -> Option<Step> {
    let (low, lower) = below.split_last()?;
    // The lower levels predict better, because the higher level may be above a slot limit.
    let guess = load_that_gives(target, low, lower.last().unwrap_or(high)).ceil();
    progress.between(purpose, [low, high], (guess > low.load && guess < high.load).then_some(guess))
}

/// Estimates the load that gives the `target` throughput, from two levels. A decoding step takes a fixed time
/// plus a time per request. So 1 ÷ throughput is a linear function of 1 ÷ load.
fn load_that_gives(target: f64, first: &Level, second: &Level) -> f64 {
    let slope = (1.0 / second.load - 1.0 / first.load)
        / (1.0 / throughput(second) - 1.0 / throughput(first));
    1.0 / (1.0 / first.load + slope * (1.0 / target - 1.0 / throughput(first)))
}
