//! What a server replies to one language's first probe at concurrency 1.
//!
//! A server that copies the passage then gets another passage in each probe. Any other server gets the same
//! probe each time, so that one reference serves for all.

use super::prober::{ProbeReply, Prober};
use crate::analysis::divergence;
use crate::analysis::probes::is_a_copy;
use crate::model::output_check::Language;
use crate::model::outputs::Said;
use crate::workload::probes::Probe;

/// A model that reasons whatever it is told gets this many more tokens for that, or half of its context.
const TOKENS_FOR_REASONING: u32 = 2048;

/// A first reply of this many tokens shows whether the model copies.
const FIRST_TOKENS: u32 = 64;

pub struct Baseline {
    probe: Probe,
    pub reply: ProbeReply,
    /// The limit on that reply's answer.
    tokens: u32,
    /// Every probe's limit is higher by this many tokens.
    reasoning_tokens: u32,
    /// The context that is left for a probe and its answer.
    room: Option<u64>,
}

impl Baseline {
    /// `longest` is the limit on the longest replies that it is to serve for.
    pub fn new(prober: &mut impl Prober, language: Language, longest: u32) -> Result<Self, String> {
        let context = prober.context();
        let mut spec = |tokens: u32, reasoning_tokens: u32| {
            let room = context.map(|context| context - u64::from(reasoning_tokens));
            let probe = Probe::new(language, 0, longest, room);
            let reply = prober.ask_alone(&probe, tokens + reasoning_tokens)?;
            Ok::<_, String>(Self { probe, reply, tokens, reasoning_tokens, room })
        };
        let first = spec(longest.min(FIRST_TOKENS), 0)?;
        if first.reply.has_reasoned {
            let half_the_context = context.unwrap_or(u64::MAX) / 2;
            spec(longest, half_the_context.min(TOKENS_FOR_REASONING.into()) as u32)
        } else if first.tokens < longest && !first.is_a_copy() {
            spec(longest, 0)
        } else {
            Ok(first)
        }
    }

    pub fn is_a_copy(&self) -> bool {
        is_a_copy(&self.reply.said, &self.probe.passage)
    }

    /// The probe of this number for an answer of so many tokens, and its limit.
    pub fn probe_like_it(&self, number: u64, tokens: u32) -> (Probe, u32) {
        let probe = if self.is_a_copy() {
            Probe::new(self.probe.language, number, tokens, self.room)
        } else {
            self.probe.clone()
        };
        (probe, tokens + self.reasoning_tokens)
    }

    /// Whether the server still gives this reply at concurrency 1.
    pub fn is_repeated(&self, prober: &mut impl Prober) -> Result<bool, String> {
        let again = prober.ask_alone(&self.probe, self.tokens + self.reasoning_tokens)?;
        Ok(divergence::place(&self.reply.said, &again.said).is_none())
    }

    /// A reply with under half of the text that its limit allows has lost tokens, whatever its finish reason.
    pub fn with_true_ending(&self, mut reply: ProbeReply, limit: u32) -> ProbeReply {
        let bytes = self.reply.said.text.len().min(self.probe.passage.len());
        let usual_bytes =
            bytes as f64 * f64::from(limit - self.reasoning_tokens) / f64::from(self.tokens);
        if !reply.has_reasoned && (reply.said.text.len() as f64) < usual_bytes / 2.0 {
            reply.said.reached_its_limit = false;
        }
        reply
    }

    /// What the server is expected to reply to one of this language's probes.
    pub fn usual_reply(&self, probe: &Probe) -> ProbeReply {
        if !self.is_a_copy() {
            return self.reply.clone();
        }
        ProbeReply {
            said: Said { text: probe.passage.clone(), ..Said::default() },
            ..ProbeReply::default()
        }
    }
}
