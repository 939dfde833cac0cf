//! Decides whether a reply that has ended was a success.

use super::{Framing, Reply};
use crate::model::failure::{Failure, FailureKind};
use crate::protocol::fault::{self, Complaint};
use crate::protocol::message;
use serde::de::IgnoredAny;

/// The failure message for an empty reply that the server ended normally.
pub const EMPTY_REPLY: &str = "the reply had no output, and no token was counted";

impl Reply {
    /// Decides the outcome after the last bytes have arrived. `cut` is the reason why the body ended early,
    /// or None if it ended cleanly.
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
        match self.failure.take().or_else(|| self.unreported_failure(cut)) {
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
        // The document's single arrival time does not show when tokens were generated.
        self.events.clear();
        self.textless_events = 0;
    }

    fn end_stream(&mut self, cut: Option<&Failure>) {
        let at = self.latest.unwrap_or_default();
        let mut parser = std::mem::take(&mut self.parser);
        if !self.done && self.failure.is_none() {
            // The last event may lack its blank line. If that event is too large to complete, it can be
            // ignored.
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
        if let Some(Complaint::Error(error_text)) = fault::find(stray) {
            self.fail(FailureKind::ErrorEvent, error_text);
        } else if self.seen_event && !stray.is_empty() {
            self.remark = Some((message::of_error(stray), self.events.len()));
        }
        // Discard a remark if more tokens followed it.
        self.remark.take_if(|(_, events_before)| *events_before < self.events.len());
        self.drop_partial_count();
        self.settle_blanks();
        self.settle_silent_tail();
    }

    /// The failure of a reply that reported no error. None if the reply succeeded.
    fn unreported_failure(&mut self, cut: Option<Failure>) -> Option<Failure> {
        let mut failure = match &self.finish_reason {
            Some(reason) if self.was_aborted => {
                let message = format!("the server ended the reply with finish reason {reason}");
                Failure::new(FailureKind::Aborted, message)
            }
            Some(_) => self.fault_with_finish_reason(cut)?,
            None => self.fault_without_finish_reason(cut)?,
        };
        if let Some((error_text, _)) = self.remark.take() {
            failure.message = format!("{}; the server said: {error_text}", failure.message);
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
