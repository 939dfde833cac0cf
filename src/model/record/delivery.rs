//! Whether a reply was buffered between the server and the client. The times of a buffered reply do not show
//! when the server generated the tokens.

use super::{Record, Unseen};

/// No engine has steps shorter than this time, so events that are closer than this arrived together.
const SHORTEST_STEP_US: u64 = 200;

/// Tokens count as arriving together only if the whole wait is more than this many times their arrival time.
const WAIT_OVER_ARRIVAL: u64 = 10;

/// A reply of this many tokens is too long to have been one engine step.
const MANY_TOKENS: u32 = 8;

/// A reply under `MANY_TOKENS` counts as buffered only if it has at least this many events.
const MIN_EVENTS: usize = 3;
/// A reply under `MANY_TOKENS` counts as buffered only if the client waited at least this long per token.
const USUAL_STEP_US: u64 = 2000;

/// A prefill produces one token, so a reply that starts with this many events at once was buffered. Fewer
/// events can be one speculative step that was sent together with the first token.
const LARGE_FIRST_BLOCK: usize = 6;

/// A step with 16 draft tokens produces this many events, and few drafters use longer drafts.
const LARGEST_BURST: usize = 17;

/// A reply was buffered if the server reports at least this many steps per arrival of events.
const STEPS_TO_A_BLOCK: usize = 3;

impl Record {
    pub fn is_buffered(&self) -> bool {
        // A client that reads late also receives many tokens at once.
        let late = self.reads.late as usize;
        let was_mostly_read_late = late > 0 && late * 2 >= self.events_us.len();
        if was_mostly_read_late {
            return false;
        }
        self.came_at_once() || self.came_in_blocks()
    }

    fn came_at_once(&self) -> bool {
        let Some(&wait_us) = self.events_us.last() else { return false };
        // Tokens that were never sent took none of the time between the events.
        let tokens = match self.unseen {
            Some(Unseen::Tokens) => self.events_us.len() as u32,
            _ => self.streamed_tokens(),
        };
        let decode_us = self.decode_us();
        if tokens < MANY_TOKENS {
            return self.events_us.len() >= MIN_EVENTS
                && decode_us == 0
                && wait_us >= u64::from(tokens) * USUAL_STEP_US;
        }
        decode_us < u64::from(tokens) * SHORTEST_STEP_US
            && decode_us.saturating_mul(WAIT_OVER_ARRIVAL) < wait_us
    }

    fn came_in_blocks(&self) -> bool {
        let events = self.events_us.len();
        let wait_us = self.events_us.last().copied().unwrap_or(0);
        if events < MIN_EVENTS || wait_us < events as u64 * SHORTEST_STEP_US {
            return false;
        }
        let mut short_gaps = 0usize;
        let mut short_gaps_us = 0;
        for gap in self.gaps_us().filter(|&gap| gap < SHORTEST_STEP_US) {
            short_gaps += 1;
            short_gaps_us += gap;
        }
        if short_gaps_us * WAIT_OVER_ARRIVAL >= wait_us {
            return false;
        }
        let arrivals = events - short_gaps.saturating_sub(self.reads.late as usize);
        // No server pauses in the middle of an event, whatever the size of its bursts.
        let mostly_paused_in_an_event = self.reads.block_ends as usize * 2 >= arrivals;
        if mostly_paused_in_an_event {
            return true;
        }
        if let Some(steps) = self.server.steps {
            return events.min(steps as usize + 1) >= arrivals * STEPS_TO_A_BLOCK;
        }
        let first_block = 1 + self.gaps_us().take_while(|&gap| gap < SHORTEST_STEP_US).count();
        let opens_with_a_block = first_block >= LARGE_FIRST_BLOCK && !self.reads.first_late;
        (opens_with_a_block && events >= arrivals * STEPS_TO_A_BLOCK)
            || events > arrivals * LARGEST_BURST
    }
}

#[cfg(test)]
mod tests {
    use crate::model::record::{Reads, Record, ServerFigures, Unseen};

    const STEP_US: u64 = 10_000;
    const EVENT_BYTES: u64 = 200;

    fn reply(events_us: Vec<u64>) -> Record {
        Record { output_tokens: Some(events_us.len() as u32), events_us, ..Record::default() }
    }

    /// A reply with one token per step, sent through a buffer that is flushed when it is full and at the end.
    fn through_buffer(tokens: u64, block_bytes: u64) -> Record {
        let flushed_at = |token: u64| {
            let block_end = (token * EVENT_BYTES).next_multiple_of(block_bytes);
            block_end.div_ceil(EVENT_BYTES).min(tokens) * STEP_US
        };
        let mut record = reply((1..=tokens).map(flushed_at).collect());
        let mut arrivals = record.events_us.clone();
        arrivals.dedup();
        if !block_bytes.is_multiple_of(EVENT_BYTES) {
            record.reads.block_ends = arrivals.len() as u32 - 1;
        }
        record
    }

    /// A reply with a first token, and then steps that each deliver `size` events at once.
    fn bursts(steps: u64, size: usize) -> Record {
        let later = (2..=steps + 1).flat_map(|step| vec![step * STEP_US; size]);
        reply([STEP_US].into_iter().chain(later).collect())
    }

    #[test]
    fn blocks_of_any_size_are_buffering_in_short_and_long_replies() {
        for tokens in [3, 4, 7, 8, 21, 40, 100, 4000] {
            for block_bytes in [128, 256, 512, 1024, 1200, 4000, 4096, 16 << 10, 1 << 20] {
                let is_buffered = through_buffer(tokens, block_bytes).is_buffered();
                assert!(is_buffered, "{tokens} tokens, {block_bytes} bytes");
            }
        }
    }

    #[test]
    fn a_servers_own_bursts_are_not_buffering() {
        for size in [1, 2, 5, 9, 17] {
            assert!(!bursts(20, size).is_buffered(), "{size}");
        }
        let with_steps = |steps| Record {
            server: ServerFigures { steps: Some(steps), ..ServerFigures::default() },
            ..bursts(4, 48)
        };
        assert!(!with_steps(4).is_buffered());
        assert!(with_steps(192).is_buffered());
    }

    #[test]
    fn a_short_answer_after_long_unsent_reasoning_is_not_buffering() {
        let answer = reply((300..320).map(|step| step * STEP_US).collect());
        let counted_with_reasoning = Record { output_tokens: Some(2000), ..answer };
        assert!(counted_with_reasoning.is_buffered());
        let known_to_hide = Record { unseen: Some(Unseen::Tokens), ..counted_with_reasoning };
        assert!(!known_to_hide.is_buffered());
        assert_eq!(known_to_hide.tpot_ms(), None);
        assert_eq!(Record { input_tokens: Some(100), ..known_to_hide }.prefill_rate(0), None);
    }

    #[test]
    fn one_delay_or_a_very_fast_server_or_a_late_reader_is_not_buffering() {
        let held = |token: u64| {
            let step = if (10..40).contains(&token) { 40 } else { token };
            step * STEP_US
        };
        assert!(!reply((1..=60).map(held).collect()).is_buffered());
        assert!(!reply((1..=500).map(|token| token * 50).collect()).is_buffered());
        let reads = Reads { late: 39, first_late: true, ..Reads::default() };
        assert!(!Record { reads, ..reply(vec![400_000; 40]) }.is_buffered());
    }
}
