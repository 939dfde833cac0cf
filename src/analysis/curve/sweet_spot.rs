//! The smallest concurrency that comes close enough to the best throughput.

use super::level::{Level, Point};
use crate::analysis::headline::Basis;
use crate::analysis::standing::Standing;
use crate::analysis::verdict::{Doubt, TOLERANCE};
use serde::Serialize;

/// A smaller level is close if it reaches this share of the best.
const CLOSE: f64 = 0.9;
/// How many standard errors to allow for. They are widened already for coming from few blocks, and
/// levels share their prompts, and so much of their luck.
const CAUTION: f64 = 0.7;

/// A larger batch may suit a kernel better, but it does not make each request this much faster.
const MOST_GAIN_EACH: f64 = 1.4;

#[derive(Clone, Serialize)]
pub struct SweetSpot {
    #[serde(flatten)]
    pub point: Point,
    pub basis: Basis,
    pub output_tokens_per_s: f64,
    pub requests_per_s: Option<f64>,
    /// The smallest level that comes close, and its share of the best.
    pub close: Option<u32>,
    pub close_share: Option<f64>,
}

/// The level that keeps an answer from being told, and why.
pub struct Obstacle<'a> {
    pub level: &'a Level,
    pub doubt: Doubt,
}

/// A level that counts.
#[derive(Clone, Copy)]
struct Measured<'a> {
    level: &'a Level,
    throughput: f64,
}

/// None if every level was too much. `levels` are in order of load.
pub fn find(levels: &[Level], share: f64) -> Result<Option<SweetSpot>, Obstacle<'_>> {
    let measured: Vec<Measured> = levels
        .iter()
        .filter_map(|level| Some(Measured { level, throughput: level.throughput()? }))
        .collect();
    let yields = |one: &Measured| one.throughput / one.level.load;
    let leaps = |pair: &&[Measured]| yields(&pair[1]) > MOST_GAIN_EACH * yields(&pair[0]);
    if let Some(pair) = measured.windows(2).find(leaps) {
        return Err(Obstacle { level: pair[1].level, doubt: Doubt::Changed });
    }
    // Nothing above a load that is too much could be the best.
    let within_reach = levels.iter().take_while(|level| level.standing != Standing::Refused);
    let mut unmeasured =
        within_reach.filter_map(|level| Some(Obstacle { level, doubt: level.doubt()? }));
    let Some(&best) = measured.iter().max_by(|a, b| a.throughput.total_cmp(&b.throughput)) else {
        return unmeasured.next().map_or(Ok(None), Err);
    };
    let reaching = |share: f64| {
        let mut enough = measured.iter().filter(|one| one.throughput >= share * best.throughput);
        *enough.next().unwrap_or(&best)
    };
    let spot = reaching(share);
    // Whether the answer would be another if this level's throughput were that high.
    let would_change = |level: &Level, throughput: f64| {
        if level.load < spot.level.load {
            throughput > (share + TOLERANCE).min(1.0 - f64::EPSILON) * best.throughput
        } else {
            level.load > spot.level.load && spot.throughput < (share - TOLERANCE) * throughput
        }
    };
    let matters = |one: &Obstacle| would_change(one.level, most_possible(one.level, &measured));
    if let Some(obstacle) = unmeasured.find(matters) {
        return Err(obstacle);
    }
    for one in &measured {
        let against = if one.level.load < spot.level.load { best } else { spot };
        let margin = CAUTION * one.level.error.hypot(against.level.error);
        if would_change(one.level, one.throughput * (1.0 + margin)) {
            return Err(Obstacle { level: one.level, doubt: Doubt::TooClose });
        }
    }
    let close = Some(reaching(CLOSE)).filter(|close| close.level.load < spot.level.load);
    Ok(Some(SweetSpot {
        point: spot.level.point,
        basis: spot.level.basis,
        output_tokens_per_s: spot.throughput,
        requests_per_s: spot.level.requests_per_s.map(|rate| rate.value),
        close: close.and_then(|close| close.level.point.concurrency),
        close_share: close.map(|close| close.throughput / best.throughput),
    }))
}

/// The most that a level which was not measured could give. A curve flattens as it rises, so it
/// rises no faster there than it did below, and no higher than it is at the next level.
fn most_possible(level: &Level, measured: &[Measured]) -> f64 {
    let (below, above) =
        measured.split_at(measured.partition_point(|one| one.level.load < level.load));
    let ceiling = above.first().map_or(f64::INFINITY, |next| next.throughput);
    let Some((last, earlier)) = below.split_last() else { return ceiling };
    let power = match earlier.last() {
        _ if last.level.slot_limit.is_some() => 0.0,
        Some(before) => {
            (last.throughput / before.throughput).ln() / (last.level.load / before.level.load).ln()
        }
        None => 1.0,
    };
    ceiling.min(last.throughput * (level.load / last.level.load).powf(power.clamp(0.0, 1.0)))
}
