//! How many tokens a server generated in any period, and when it generated none.

use crate::stats::policy::SHORTEST_PAUSE;
use std::ops::Range;

/// The initial width of a bin, in seconds.
const NARROWEST_BIN: f64 = 1e-3;
/// Bins are merged in pairs when there would be more than this many.
const MAX_BINS: usize = 1 << 18;

/// Times are seconds from the cell's start.
#[derive(Clone)]
pub struct TokensOverTime {
    width: f64,
    tokens: Vec<f32>,
    /// The periods in which tokens arrived without any gap as long as a pause. The first `merged` periods are
    /// sorted and do not overlap.
    busy: Vec<Range<f64>>,
    merged: usize,
}

impl Default for TokensOverTime {
    fn default() -> Self {
        Self { width: NARROWEST_BIN, tokens: Vec::new(), busy: Vec::new(), merged: 0 }
    }
}

impl TokensOverTime {
    /// Counts tokens that were generated evenly over this period. A server may send them later, in a group.
    pub fn spread(&mut self, during: Range<f64>, tokens: f64) {
        while during.end / self.width >= MAX_BINS as f64 {
            self.tokens = self.tokens.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.width *= 2.0;
        }
        let end = during.end / self.width;
        let start = (during.start / self.width).min(end);
        let (first, last) = (start as usize, end as usize);
        if self.tokens.len() <= last {
            self.tokens.resize(last + 1, 0.0);
        }
        if first == last {
            self.tokens[last] += tokens as f32;
            return;
        }
        let per_bin = tokens / (end - start);
        self.tokens[first] += (per_bin * (1.0 - (start - first as f64))) as f32;
        self.tokens[last] += (per_bin * (end - last as f64)) as f32;
        for bin in &mut self.tokens[first + 1..last] {
            *bin += per_bin as f32;
        }
    }

    pub fn tokens(&self, during: &Range<f64>) -> f64 {
        let [start, end] = [during.start, during.end].map(|time| time / self.width);
        let bins = self.tokens.iter().enumerate().take(end as usize + 1).skip(start as usize);
        let part_of = |bin: usize| (end.min(bin as f64 + 1.0) - start.max(bin as f64)).max(0.0);
        bins.map(|(bin, &tokens)| f64::from(tokens) * part_of(bin)).sum()
    }

    /// Records the times at which one stream received an event. The times must be in order.
    pub fn note_arrivals(&mut self, times: impl Iterator<Item = f64>) {
        let first_of_stream = self.busy.len();
        for time in times {
            match self.busy[first_of_stream..].last_mut() {
                Some(busy) if time - busy.end < SHORTEST_PAUSE => busy.end = time,
                _ => self.busy.push(time..time),
            }
        }
        if self.busy.len() > 2 * self.merged {
            self.busy = merged(std::mem::take(&mut self.busy));
            self.merged = self.busy.len();
        }
    }

    /// Records a period in which the server was generating, although nothing arrived.
    pub fn note_silent_work(&mut self, during: Range<f64>) {
        self.busy.push(during);
    }

    /// The times between two arrivals that are long enough to be pauses, in order.
    pub fn silences(&self) -> Vec<Range<f64>> {
        merged(self.busy.clone()).windows(2).map(|pair| pair[0].end..pair[1].start).collect()
    }
}

fn merged(mut busy: Vec<Range<f64>>) -> Vec<Range<f64>> {
    busy.sort_by(|a, b| a.start.total_cmp(&b.start));
    busy.dedup_by(|later, earlier| {
        let is_joined = later.start - earlier.end < SHORTEST_PAUSE;
        if is_joined {
            earlier.end = earlier.end.max(later.end);
        }
        is_joined
    });
    busy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_count_where_they_were_made_however_long_the_cell() {
        let mut tokens_over_time = TokensOverTime::default();
        tokens_over_time.spread(1.0..3.0, 20.0);
        assert!((tokens_over_time.tokens(&(0.0..1.5)) - 5.0).abs() < 1e-3);
        tokens_over_time.spread(0.0..86_400.0, 86_400.0);
        assert!((tokens_over_time.tokens(&(0.0..100.0)) - 120.0).abs() < 1e-3);
    }

    #[test]
    fn a_silence_is_a_time_in_which_no_stream_received_anything() {
        let mut tokens_over_time = TokensOverTime::default();
        tokens_over_time.note_arrivals([0.0, 0.1, 1.0, 3.0].into_iter());
        tokens_over_time.note_arrivals([0.3, 0.5, 0.7, 0.9, 3.1].into_iter());
        assert_eq!(tokens_over_time.silences(), [1.0..3.0]);
    }
}
