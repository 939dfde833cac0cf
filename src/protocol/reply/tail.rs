//! Tokens that a server generates and counts after the last text that it sends.
//!
//! When gpt-oss is forced past the end of its turn, vLLM's parser drops the rest of the reply. The
//! finish reason then arrives with the last token, long after the last text.

use super::{PAUSE, Reply};
use crate::model::record::{Unseen, is_limit_reason};
use crate::model::time::Nanos;

/// A silent tail lasts at least this many times the reply's mean gap between events.
const SHORTEST_TAIL_GAPS: Nanos = 2;

/// Prose and code have 3 to 6 bytes per token.
const MAX_BYTES_PER_TOKEN: f64 = 8.0;

impl Reply {
    /// Adds a token event at the finish, if the count and the text show that the server was still generating.
    pub(super) fn settle_silent_tail(&mut self) {
        if let Some(finished_at) = self.finished_at
            && self.was_generating_until(finished_at)
        {
            self.textless_events += 1;
            self.has_silent_tail = true;
            self.add_event(finished_at, 0);
        }
    }

    fn was_generating_until(&self, finished_at: Nanos) -> bool {
        let (Some(first), Some(last)) = (self.events.first(), self.events.last()) else {
            return false;
        };
        let Some(tokens) = self.streamed_tokens() else { return false };
        let events = self.events.len() as u32;
        // The count includes the end-of-text token, which has no event.
        let has_unsent_tokens = tokens > (events + 1).max(last.count);
        let reached_its_limit = self.finish_reason.as_deref().is_some_and(is_limit_reason);
        if !has_unsent_tokens || !reached_its_limit || self.unseen() == Some(Unseen::Tokens) {
            return false;
        }
        let sending = last.at.saturating_sub(first.at);
        let silence = finished_at.saturating_sub(last.at);
        let mean_gap = sending / Nanos::from((events - 1).max(1));
        if silence < PAUSE.max(SHORTEST_TAIL_GAPS * mean_gap) {
            return false;
        }
        // If the finish reason was only delayed, these few tokens could not hold all of the text.
        let sent_share = sending as f64 / (sending + silence) as f64;
        let sent_tokens = (f64::from(tokens) * sent_share).max(events.into());
        self.text_bytes() as f64 <= MAX_BYTES_PER_TOKEN * sent_tokens
    }
}
