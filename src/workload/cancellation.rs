//! Which requests `--cancel` hangs up on, and when.

use crate::model::record::Requested;
use crate::random::Random;

/// Every so many requests in a row have their share of the hang-ups, so that a short cell does too.
const GROUP: u64 = 20;
/// A reply that ends by itself is hung up on within this many tokens, or it might end first.
const WITHIN_NATURAL_LENGTH: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelPoint {
    /// After this share of the time that a first token last took; or at its own, if that is sooner.
    Waiting(f64),
    /// Once this many tokens have come.
    Reading(u32),
}

/// Chooses among the requests of one session.
#[derive(Clone, Copy)]
pub struct Cancellation {
    pub seed: u64,
    pub share: f64,
    /// The session's number in its cell.
    pub index: u64,
}

impl Cancellation {
    /// Each turn has the share by itself, among the same turns of the other sessions.
    pub fn of_request(self, requested: &Requested) -> Option<CancelPoint> {
        let later_turn = requested.turn.map_or(0, |turn| turn - 1);
        let seed = self.seed
            ^ (u64::from(later_turn) << 32)
            ^ (u64::from(requested.sub_agent.unwrap_or(0)) << 48);
        of_request(seed, self.share, self.index, requested)
    }
}

/// The two kinds take turns. A reply is left in its first half, so that a server which goes on has
/// enough still to make for that to show.
fn of_request(seed: u64, share: f64, index: u64, requested: &Requested) -> Option<CancelPoint> {
    let mut places: Vec<u64> = (0..GROUP).collect();
    Random::new(seed, "hang-ups", index / GROUP).shuffle(&mut places);
    let place = index / GROUP * GROUP + places[(index % GROUP) as usize];
    let due_by = |requests: u64| (requests as f64 * share).round() as u64;
    let number = due_by(place);
    if due_by(place + 1) == number {
        return None;
    }
    let mut random = Random::new(seed, "hang-up", index);
    let half = requested.output_tokens.unwrap_or(u32::MAX) / 2;
    let most = if requested.forced { half } else { half.min(WITHIN_NATURAL_LENGTH) };
    Some(if number % 2 == 1 || most == 0 {
        CancelPoint::Waiting(random.unit())
    } else {
        CancelPoint::Reading(1 + random.below(most.into()) as u32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(seed: u64, share: f64, requests: u64) -> Vec<(u64, CancelPoint)> {
        let requested =
            Requested { output_tokens: Some(100), forced: true, ..Requested::default() };
        (0..requests)
            .filter_map(|it| Some((it, of_request(seed, share, it, &requested)?)))
            .collect()
    }

    #[test]
    fn the_share_is_exact_and_half_are_before_the_first_token() {
        for (share, requests, wanted) in [(0.1, 40, 4), (0.01, 1000, 10), (0.9, 100, 90)] {
            let all = drawn(0, share, requests);
            assert_eq!(all.len(), wanted);
            let reading = all.iter().filter(|(_, it)| matches!(it, CancelPoint::Reading(1..=50)));
            assert_eq!(reading.count(), wanted / 2);
        }
    }

    #[test]
    fn the_seed_chooses_them() {
        assert_eq!(drawn(1, 0.1, 200), drawn(1, 0.1, 200));
        assert_ne!(drawn(1, 0.1, 200), drawn(2, 0.1, 200));
    }
}
