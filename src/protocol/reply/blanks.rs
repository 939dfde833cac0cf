//! Blanks: events with no text and no count.
//!
//! vLLM sends a blank for each token that ends inside a character or is not shown. Gateways send blanks to
//! keep a stream open. Only the end of the reply shows which kind they were.

use super::{Blank, MAX_EVENTS, Reply, TokenEvent};
use crate::model::time::Nanos;

/// With fewer blanks after the first text than this, one keep-alive could be mistaken for the end-of-text
/// token.
const MIN_BLANKS: usize = 2;

/// In a reply with fewer events than this, keep-alives could match the token count by chance.
const MIN_EVENTS_TO_MATCH: usize = 12;

impl Reply {
    pub(super) fn add_blank(&mut self, at: Nanos) {
        if self.blanks.capacity() == 0 {
            self.blanks.reserve(self.expected_events);
        }
        if self.blanks.len() + self.events.len() < MAX_EVENTS {
            let events_before = self.events.len() as u32;
            self.blanks.push(Blank { at, events_before, content_end: self.content.len() as u32 });
        }
    }

    /// Converts the blanks to token events, if the text and the server's count show that they were tokens.
    pub(super) fn settle_blanks(&mut self) {
        let all = std::mem::take(&mut self.blanks);
        let leading = all.iter().take_while(|blank| blank.events_before == 0).count();
        if all.len() - leading < MIN_BLANKS || self.event_tokens().is_some() {
            return;
        }
        // Of the blanks before any text, only the bytes of the first character are known to be tokens.
        let first_text = if self.reasoning.is_empty() { &self.content } else { &self.reasoning };
        let first_bytes = first_text.trim_start().chars().next().map_or(1, char::len_utf8);
        let blanks = &all[leading.saturating_sub(first_bytes - 1)..];
        if !self.are_tokens(blanks.len()) {
            return;
        }
        let mut with_text = std::mem::take(&mut self.events).into_iter();
        for (earlier_blanks, blank) in blanks.iter().enumerate() {
            let missing = blank.events_before as usize + earlier_blanks - self.events.len();
            self.events.extend(with_text.by_ref().take(missing));
            self.events.push(TokenEvent { at: blank.at, count: 0, content_end: blank.content_end });
        }
        self.events.extend(with_text);
        self.textless_events += blanks.len();
    }

    fn are_tokens(&self, blanks: usize) -> bool {
        // Each token that ends inside a character implies at least one more byte in that character.
        let characters_explain_them = blanks <= self.text_bytes() - self.characters();
        let Some(tokens) = self.streamed_tokens() else { return characters_explain_them };
        let events = self.events.len() + blanks;
        match (tokens as usize).checked_sub(events) {
            None => false,
            // The end-of-text token is counted, and has no event.
            Some(0 | 1) if events >= MIN_EVENTS_TO_MATCH => true,
            Some(_) => characters_explain_them,
        }
    }
}
