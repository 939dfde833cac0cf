//! Which load to try next. It doubles until the answer is bracketed, and then narrows to 10%.

use crate::analysis::curve::Level;
use crate::plan::Search;

/// The answer is close enough when the loads on either side of it are within this factor.
const CLOSE_ENOUGH: f64 = 1.1;
const MOST_LEVELS: usize = 20;
const SLOWEST_RATE: f64 = 0.01;

pub enum Aim {
    /// The smallest load that reaches this share of the best throughput.
    SweetSpot(f64),
    /// The highest load that passes.
    Limit,
}

/// `levels` are those measured so far, in order of load.
pub fn next(search: Search, aim: &Aim, levels: &[Level]) -> Option<f64> {
    let load = match *aim {
        _ if levels.len() >= MOST_LEVELS => return None,
        Aim::SweetSpot(share) => toward_sweet_spot(search, share, levels)?,
        Aim::Limit => toward_limit(search, levels)?,
    };
    let digits = 10f64.powf(2.0 - load.log10().floor());
    let load = if search.over_rate { (load * digits).round() / digits } else { load.round() }
        .min(search.most);
    let lowest = if search.over_rate { SLOWEST_RATE } else { 1.0 };
    (load >= lowest && levels.iter().all(|level| level.load != load)).then_some(load)
}

/// Twice the top load, or four times while requests are hardly slower than at the lowest.
fn higher(levels: &[Level]) -> Option<f64> {
    let (lowest, top) = (levels.first()?, levels.last()?);
    let yields = |level: &Level| level.throughput().map(|throughput| throughput / level.load);
    let is_light = levels.len() > 1 && yields(top)? > 0.8 * yields(lowest)?;
    Some(top.load * if is_light { 4.0 } else { 2.0 })
}

fn toward_limit(search: Search, levels: &[Level]) -> Option<f64> {
    match levels.iter().position(|level| !level.passes) {
        None => higher(levels),
        Some(0) => search.over_rate.then(|| levels[0].load / 4.0),
        Some(failing) => {
            let (low, high) = (levels[failing - 1].load, levels[failing].load);
            (high / low > CLOSE_ENOUGH).then(|| (low * high).sqrt())
        }
    }
}

fn toward_sweet_spot(search: Search, share: f64, levels: &[Level]) -> Option<f64> {
    let target = share * levels.iter().filter_map(Level::throughput).reduce(f64::max)?;
    let reaches = levels.iter().position(|level| level.throughput() >= Some(target))?;
    if reaches + 1 == levels.len() && levels[reaches].load < search.most {
        return higher(levels);
    }
    let (low, high) = (&levels[reaches.checked_sub(1)?], &levels[reaches]);
    if high.load / low.load <= CLOSE_ENOUGH || high.load - low.load <= 1.0 {
        return None;
    }
    // A step's time is a fixed part plus a part for each request, so 1 ÷ throughput is a straight
    // line in 1 ÷ load. It is drawn through the levels below, as the one above may be past a cap.
    let known = levels[..reaches].iter().rev().nth(1).unwrap_or(high);
    let slope = (1.0 / known.load - 1.0 / low.load)
        / (1.0 / known.throughput()? - 1.0 / low.throughput()?);
    let guess = 1.0 / (1.0 / low.load + slope * (1.0 / target - 1.0 / low.throughput()?));
    let is_inside = guess > low.load && guess < high.load;
    // Just over the guess, so that it most likely becomes the answer; and never next to a known end.
    let (least, most) = (
        (low.load * CLOSE_ENOUGH).floor().max(low.load + 1.0),
        (high.load / CLOSE_ENOUGH).ceil().min(high.load - 1.0),
    );
    Some(
        (if is_inside { guess * 1.02 } else { (low.load * high.load).sqrt() })
            .ceil()
            .max(least)
            .min(most),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::curve::Point;
    use crate::analysis::interval::Estimate;

    /// The levels that a search measures on a server with this throughput and this limit.
    fn explore(
        over_rate: bool,
        aim: &Aim,
        throughput: impl Fn(f64) -> f64,
        limit: f64,
    ) -> Vec<Level> {
        let (mut levels, mut load) = (Vec::<Level>::new(), Some(1.0));
        while let Some(at) = load {
            let output_tokens_per_s =
                Some(Estimate { value: throughput(at), low: None, high: None });
            let point = Point { concurrency: None, rate: None };
            levels.push(Level {
                point,
                cells: Vec::new(),
                output_tokens_per_s,
                requests_per_s: None,
                ttft_p50_ms: None,
                tpot_p50_ms: None,
                usable: true,
                passes: at <= limit,
                load: at,
                places: Vec::new(),
            });
            levels.sort_by(|a, b| a.load.total_cmp(&b.load));
            load = next(Search { over_rate, most: 4096.0, time: Default::default() }, aim, &levels);
        }
        levels
    }

    #[test]
    fn the_sweet_spot_is_found_to_a_tenth_in_twelve_cells() {
        for (slots, per_request) in [
            (4.0, 0.01),
            (16.0, 0.01),
            (16.0, 0.3),
            (24.0, 0.1),
            (100.0, 0.02),
            (256.0, 0.03),
            (256.0, 0.001),
        ] {
            let throughput =
                |streams: f64| streams.min(slots) / (1.0 + per_request * streams.min(slots));
            let truth = (1..)
                .map(f64::from)
                .find(|&streams| throughput(streams) >= 0.95 * throughput(slots))
                .unwrap();
            let levels = explore(false, &Aim::SweetSpot(0.95), throughput, f64::MAX);
            let best = levels.iter().filter_map(Level::throughput).fold(0.0, f64::max);
            let found =
                levels.iter().find(|level| level.throughput() >= Some(0.95 * best)).unwrap().load;
            assert!(
                (found / truth - 1.0).abs() <= 0.1 && levels.len() <= 12,
                "{found} for {truth} in {}",
                levels.len()
            );
        }
    }

    #[test]
    fn a_limit_is_found_to_a_tenth_in_twelve_cells() {
        for (over_rate, limit) in
            [(false, 3.0), (false, 37.0), (false, 700.0), (true, 0.3), (true, 12.5), (true, 900.0)]
        {
            let levels = explore(over_rate, &Aim::Limit, |load| load, limit);
            let found = levels.iter().rfind(|level| level.passes).unwrap().load;
            assert!(
                found >= limit / 1.1 && levels.len() <= 12,
                "{found} for {limit} in {}",
                levels.len()
            );
        }
    }
}
