//! Choosing which requests `--cancel` cancels, and when.

use crate::model::record::Requested;
use crate::random::Random;

/// Each group of this many consecutive requests gets its share of the cancellations, so that a short cell
/// also has the right share.
const GROUP_SIZE: u64 = 20;
/// A reply without a forced length is cancelled within this many tokens. Otherwise it might end before the
/// cancellation.
const WITHIN_NATURAL_LENGTH: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelPoint {
    /// Cancel after this fraction of the most recent TTFT, or at the request's first token if that comes
    /// earlier.
    Waiting(f64),
    /// Cancel after this many tokens have arrived.
    Reading(u32),
}

/// Decides which requests of one session are cancelled.
#[derive(Clone, Copy)]
pub struct Cancellation {
    pub seed: u64,
    /// The share of requests to cancel, from 0 to 1.
    pub share: f64,
    /// The session's number in its cell.
    pub index: u64,
}

impl Cancellation {
    /// When to cancel a request, or None if it is not cancelled. The share applies separately to each turn
    /// number, across all the sessions.
    pub fn of_request(self, requested: &Requested) -> Option<CancelPoint> {
        let later_turn = requested.turn.map_or(0, |turn| turn - 1);
        let seed = self.seed
            ^ (u64::from(later_turn) << 32)
            ^ (u64::from(requested.sub_agent.unwrap_or(0)) << 48);
        of_request(seed, self.share, self.index, requested)
    }
}

/// When to cancel the request at this index, or None if it is not cancelled. The two kinds of cancel point
/// alternate. A reply is cancelled in its first half, so that a server that ignores the cancellation
/// generates enough extra tokens to be detected.
fn of_request(seed: u64, share: f64, index: u64, requested: &Requested) -> Option<CancelPoint> {
    let mut shuffled: Vec<u64> = (0..GROUP_SIZE).collect();
    Random::new(seed, "hang-ups", index / GROUP_SIZE).shuffle(&mut shuffled);
    let position = index / GROUP_SIZE * GROUP_SIZE + shuffled[(index % GROUP_SIZE) as usize];
    let cancellations_in = |requests: u64| (requests as f64 * share).round() as u64;
    let number = cancellations_in(position);
    if cancellations_in(position + 1) == number {
        return None;
    }
    let mut random = Random::new(seed, "hang-up", index);
    let half = requested.output_tokens.unwrap_or(u32::MAX) / 2;
    let max_tokens = if requested.forced { half } else { half.min(WITHIN_NATURAL_LENGTH) };
    Some(if number % 2 == 1 || max_tokens == 0 {
        CancelPoint::Waiting(random.unit())
    } else {
        CancelPoint::Reading(1 + random.below(max_tokens.into()) as u32)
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
    fn the_seed_decides_which_requests_are_cancelled() {
        assert_eq!(drawn(1, 0.1, 200), drawn(1, 0.1, 200));
        assert_ne!(drawn(1, 0.1, 200), drawn(2, 0.1, 200));
    }
}
