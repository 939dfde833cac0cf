//! Whether a reply that has ended was a success.

use super::{Framing, Reply};
use crate::model::failure::{Failure, FailureKind};
use crate::protocol::fault::{self, Complaint};
use crate::protocol::message;
use serde::de::IgnoredAny;

/// The failure of a reply that the server ended normally, with nothing in it.
pub const EMPTY_REPLY: &str = "the reply had no output, and no token was counted";

impl Reply {
    /// Judges the reply once no more will come. `cut` is why, unless the body ended cleanly.
    pub fn end(&mut self, cut: Option<Failure>) -> Result<(), Failure> {
        if self.status != 0 && !(200..300).contains(&self.status) {
            self.fail(FailureKind::Http, message::of_error(&self.body));
        } else if let Some(pooling) = self.api.pooling {
            let outcome = self.failure.take().map_or_else(|| self.take_results(pooling, cut), Err);
            return outcome.map_err(|failure| self.with_status(failure));
        } else if self.framing == Framing::Whole {
            self.end_document(cut.as_ref());
        } else {
            self.end_stream(cut.as_ref());
        }
        match self.failure.take().or_else(|| self.shortcoming(cut)) {
            None => Ok(()),
            Some(failure) => Err(self.with_status(failure)),
        }
    }

    fn with_status(&self, failure: Failure) -> Failure {
        Failure { http_status: (self.status != 0).then_some(self.status), ..failure }
    }

    fn end_document(&mut self, cut: Option<&Failure>) {
        let body = std::mem::take(&mut self.body);
        if cut.is_some() {
            self.take_complaint(&body);
        } else {
            self.take_json(&body, self.latest.unwrap_or_default());
            self.done = true;
        }
        self.body = body;
        // Its one arrival says nothing about when tokens were made.
        self.events.clear();
        self.textless_events = 0;
    }

    fn end_stream(&mut self, cut: Option<&Failure>) {
        let at = self.latest.unwrap_or_default();
        let mut parser = std::mem::take(&mut self.parser);
        if !self.done && self.failure.is_none() {
            // The last event may lack its blank line. One too large to end is no loss.
            let _ = parser.feed(b"\n\n", |event| {
                let data = event.data.trim_ascii();
                let is_whole =
                    data == b"[DONE]" || serde_json::from_slice::<IgnoredAny>(data).is_ok();
                if event.is_error || (is_whole && cut.is_none()) {
                    self.take_frame(&event, at);
                } else if matches!(data, [] | [b'{' | b'[', ..]) {
                    self.take_complaint(data);
                } else {
                    self.remark = Some((message::of_error(data), self.events.len()));
                }
            });
        }
        let stray = parser.stray_lines();
        if let Some(Complaint::Error(words)) = fault::find(stray) {
            self.fail(FailureKind::ErrorEvent, words);
        } else if self.seen_event && !stray.is_empty() {
            self.remark = Some((message::of_error(stray), self.events.len()));
        }
        // The stream went on after it.
        self.remark.take_if(|(_, events_before)| *events_before < self.events.len());
        self.drop_partial_count();
        self.settle_blanks();
        self.settle_silent_tail();
    }

    /// Why a reply that reported no error is still no success.
    fn shortcoming(&mut self, cut: Option<Failure>) -> Option<Failure> {
        let mut failure = match &self.finish_reason {
            Some(reason) if self.was_aborted => {
                let message = format!("the server ended the reply with finish reason {reason}");
                Failure::new(FailureKind::Aborted, message)
            }
            Some(_) => self.fault_with_finish_reason(cut)?,
            None => self.fault_without_finish_reason(cut)?,
        };
        if let Some((words, _)) = self.remark.take() {
            failure.message = format!("{}; the server said: {words}", failure.message);
        }
        Some(failure)
    }

    fn has_output(&self) -> bool {
        self.text_bytes() > 0 || !self.events.is_empty()
    }

    fn fault_with_finish_reason(&self, cut: Option<Failure>) -> Option<Failure> {
        if self.has_output() || self.counted_any() {
            return None;
        }
        Some(match cut {
            Some(cut) if !self.done => cut,
            _ => truncated(EMPTY_REPLY),
        })
    }

    fn fault_without_finish_reason(&self, cut: Option<Failure>) -> Option<Failure> {
        if self.done && self.has_output() {
            let done_is_enough = self.api.last_event.is_none() && self.remark.is_none();
            return (!done_is_enough).then(|| truncated("the reply had no finish reason"));
        }
        if self.done && self.framing == Framing::Events {
            return Some(truncated("the reply had no output and no finish reason"));
        }
        if cut.is_some() {
            return cut;
        }
        if self.seen_event || self.body.is_empty() {
            let last_event = self.api.last_event.unwrap_or("[DONE]");
            return Some(truncated(format!(
                "the reply ended with no finish reason and no {last_event}"
            )));
        }
        let message = format!("the reply is not a completion: {}", message::of_error(&self.body));
        Some(Failure::new(FailureKind::Malformed, message))
    }
}

fn truncated(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Truncated, message)
}
