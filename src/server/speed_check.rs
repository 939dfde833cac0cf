//! The short request whose time shows a server's speed.

use super::brief::BriefReply;
use super::check::Subject;
use super::checked::{CheckedServer, wants};
use super::{brief, check};
use crate::model::check::Check;
use crate::model::time::{self, Nanos};
use crate::model::work::{Generation, Work};
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::stats::policy::CHECK_TOKENS;
use crate::sys::clock;
use itertools::Itertools;

/// With greedy decoding, this prompt gets the same long reply each time. So draft acceptance is the same too.
const PROMPT: &str = "Write a long story about a lighthouse keeper.";

/// The timing of one request of a speed check.
pub struct TimedReply {
    pub seconds: f64,
    pub tokens: u32,
    /// The longest time in which nothing arrived, in seconds.
    pub longest_silence: f64,
}

impl TimedReply {
    /// `events` are the arrival times of the reply's token events.
    pub fn new(
        sent: Nanos,
        events: impl Iterator<Item = Nanos>,
        ended: Nanos,
        tokens: u32,
    ) -> Self {
        // A body that stays open after its last token does not count as a pause.
        let mut events = events.peekable();
        let whole = events.peek().is_none().then_some(ended);
        let times = [sent].into_iter().chain(events).chain(whole);
        let longest =
            times.tuple_windows().map(|(earlier, later)| later.saturating_sub(earlier)).max();
        Self {
            seconds: time::seconds(ended - sent),
            tokens,
            longest_silence: time::seconds(longest.unwrap_or(0)),
        }
    }
}

/// Sends one timed request. None if it fails, even if the client's retry then succeeds.
pub fn send(checked_server: &CheckedServer, check: &Check, work: &Work) -> Option<TimedReply> {
    let subject =
        Subject { generation: Generation::default(), ..Subject::of(work, checked_server.target) };
    let template =
        check::template(check, checked_server.target, &subject, |field| wants(work, field));
    let spec = RequestSpec::new(Prompt::Text(PROMPT.to_owned()));
    checked_server.client.take_retries();
    let BriefReply { reply, took, .. } =
        brief::send(&checked_server.client, checked_server.target, &template, spec, CHECK_TOKENS)
            .ok()?;
    if checked_server.client.take_retries().count > 0 {
        return None;
    }
    let ended = clock::now();
    let events = reply.events.iter().map(|event| event.at);
    Some(TimedReply::new(ended - took, events, ended, reply.output_tokens.unwrap_or(1)))
}
