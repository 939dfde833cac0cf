//! A server's reply to the first probe of one language, at concurrency 1.
//!
//! If the server copies the passage, each later probe has a different passage. Otherwise every probe is the
//! same, so that one reference is enough for all of them.

use super::prober::{ProbeReply, Prober};
use crate::analysis::divergence;
use crate::analysis::probes::is_a_copy;
use crate::model::output_check::Language;
use crate::model::outputs::GreedyReply;
use crate::workload::probes::Probe;

/// A model whose reasoning cannot be turned off gets this many extra tokens, up to half of its context.
const TOKENS_FOR_REASONING: u32 = 2048;

/// A first reply of this many tokens shows whether the model copies.
const FIRST_TOKENS: u32 = 64;

pub struct Baseline {
    probe: Probe,
    pub reply: ProbeReply,
    /// The token limit for the answer in `reply`, excluding reasoning.
    tokens: u32,
    /// Every probe's limit is higher by this many tokens.
    reasoning_tokens: u32,
    /// The tokens of context that are left for a probe and its answer. None if the context is unknown.
    available_context: Option<u64>,
}

impl Baseline {
    /// `longest` is the token limit of the longest replies that will be compared with this baseline.
    pub fn new(prober: &mut impl Prober, language: Language, longest: u32) -> Result<Self, String> {
        let context = prober.context();
        let mut send_probe = |tokens: u32, reasoning_tokens: u32| {
            let available_context = context.map(|context| context - u64::from(reasoning_tokens));
            let probe = Probe::new(language, 0, longest, available_context);
            let reply = prober.send_alone(&probe, tokens + reasoning_tokens)?;
            Ok::<_, String>(Self { probe, reply, tokens, reasoning_tokens, available_context })
        };
        let first = send_probe(longest.min(FIRST_TOKENS), 0)?;
        if first.reply.has_reasoned {
            let half_the_context = context.unwrap_or(u64::MAX) / 2;
            send_probe(longest, half_the_context.min(TOKENS_FOR_REASONING.into()) as u32)
        } else if first.tokens < longest && !first.is_a_copy() {
            send_probe(longest, 0)
        } else {
            Ok(first)
        }
    }

    pub fn is_a_copy(&self) -> bool {
        is_a_copy(&self.reply.said, &self.probe.passage)
    }

    /// Returns probe number `number` for an answer of `tokens` tokens, and its token limit including
    /// reasoning.
    pub fn probe_like_it(&self, number: u64, tokens: u32) -> (Probe, u32) {
        let probe = if self.is_a_copy() {
            Probe::new(self.probe.language, number, tokens, self.available_context)
        } else {
            self.probe.clone()
        };
        (probe, tokens + self.reasoning_tokens)
    }

    /// Whether the server still gives this reply at concurrency 1.
    pub fn is_repeated(&self, prober: &mut impl Prober) -> Result<bool, String> {
        let again = prober.send_alone(&self.probe, self.tokens + self.reasoning_tokens)?;
        Ok(divergence::offset(&self.reply.said, &again.said).is_none())
    }

    /// Corrects a reply's finish reason. A reply with less than half of the text expected at its limit has
    /// lost tokens, whatever the server reports.
    pub fn with_true_ending(&self, mut reply: ProbeReply, limit: u32) -> ProbeReply {
        let bytes = self.reply.said.text.len().min(self.probe.passage.len());
        let usual_bytes =
            bytes as f64 * f64::from(limit - self.reasoning_tokens) / f64::from(self.tokens);
        if !reply.has_reasoned && (reply.said.text.len() as f64) < usual_bytes / 2.0 {
            reply.said.reached_its_limit = false;
        }
        reply
    }

    /// The reply that the server is expected to give to a probe in this language.
    pub fn usual_reply(&self, probe: &Probe) -> ProbeReply {
        if !self.is_a_copy() {
            return self.reply.clone();
        }
        ProbeReply {
            said: GreedyReply { text: probe.passage.clone(), ..GreedyReply::default() },
            ..ProbeReply::default()
        }
    }
}
