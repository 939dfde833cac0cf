//! Generating the session plans of synthetic agents.

use crate::model::agents::Agents;
use crate::model::between::MAX_TURNS;
use crate::model::length::{Length, MAX_TOKENS};
use crate::model::session_plan::{SessionPlan, Shares};
use crate::model::time::{Nanos, SECOND};
use crate::model::work::Work;
use crate::random::Random;
use crate::workload::prose::{Prose, TAG_WORDS};
use crate::workload::writer::TEMPLATE_TAIL;
use distrs::Normal;

// The preset's distributions are fitted to WEKA's public traces of coding agents.
const SYSTEM_TOKENS: f64 = 15_000.0;
const OWN_FIRST_TOKENS: f64 = 9000.0;
const TURNS: LogNormal = LogNormal { median: 45.0, sigma: 1.0 };
const TURN_TOKENS: LogNormal = LogNormal { median: 300.0, sigma: 1.7 };
const OUTPUT_TOKENS: LogNormal = LogNormal { median: 220.0, sigma: 1.1 };
const PAUSE_SECONDS: LogNormal = LogNormal { median: 10.0, sigma: 1.6 };

/// The context length at which the preset has its full size, in tokens. It is also assumed when the server's
/// context length is unknown.
const FULL_CONTEXT: u32 = 128 << 10;
/// The most context that the preset uses by default, in tokens. 90% of the prompts in the traces are shorter.
const LARGEST_CONTEXT: u32 = 256 << 10;

/// Each length that the preset samples is at most the context length divided by this number.
const SAMPLE_LIMIT_DIVISOR: u32 = 6;

/// The context length divided by this number is kept free, because the server may count slightly more tokens.
const HEADROOM_DIVISOR: u32 = 100;

// The steps of low-discrepancy sequences, as fractions of 2⁶⁴. Each quantity has its own irrational step.
// Even a few samples are then representative, so a short cell gives the same statistics as a long cell.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
const ROOT_OF_2: u64 = 0x6a09_e667_f3bc_c908;
const ROOT_OF_3: u64 = 0xbb67_ae85_84ca_a73b;

struct LogNormal {
    median: f64,
    /// The standard deviation of the natural logarithm of the value.
    sigma: f64,
}

/// A low-discrepancy sequence: evenly spread values between 0 and 1, from a random start.
pub struct Spread {
    start: u64,
    step: u64,
}

/// The settings of a cell's synthetic agents, adjusted to the server's context length.
pub struct Shape {
    agents: Agents,
    output_tokens: Option<Length>,
    seed: u64,
    /// The most tokens in a prompt and its reply.
    pub context: u32,
    /// The scale factor for the preset's first prompt, at most 1. The lengths that a turn adds are scaled by
    /// only its square root, so that replies stay long enough to measure their speed.
    scale: f64,
    /// The tokens of the prefix that sessions share. `system_text` is the part of them that is text, and not
    /// chat template.
    pub system: u32,
    pub system_text: u32,
    shortest_first: u32,
    shortest_turn: u32,
}

impl LogNormal {
    fn at(&self, share: f64) -> f64 {
        self.median * libm::exp(Normal::ppf(share, 0.0, self.sigma))
    }
}

impl Spread {
    pub fn new(seed: u64, purpose: &str, index: u64) -> Self {
        Self { start: Random::new(seed, purpose, index).bits(), step: GOLDEN_RATIO }
    }

    fn by(self, step: u64) -> Self {
        Self { step, ..self }
    }

    pub fn at(&self, number: u64) -> f64 {
        let bits = self.start.wrapping_add(number.wrapping_mul(self.step));
        ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }
}

impl Shape {
    /// `context` is the server's context length in tokens, or None if the server does not report it.
    pub fn new(agents: &Agents, work: &Work, prose: &Prose, context: Option<u64>) -> Self {
        let context = context.map(|tokens| tokens.min(MAX_TOKENS.into()) as u32);
        let twice_first_prompt = 2 * agents.first_tokens.as_ref().map_or(0, Length::most);
        let context = match (agents.context, context) {
            (Some(given), _) => given.min(context.unwrap_or(given)),
            (None, _) if !agents.preset => context.unwrap_or(MAX_TOKENS),
            (None, Some(reported)) => reported.min(LARGEST_CONTEXT.max(twice_first_prompt)),
            (None, None) => FULL_CONTEXT.max(twice_first_prompt),
        };
        let scale = (f64::from(context) / f64::from(FULL_CONTEXT)).min(1.0);
        let usual_first = (SYSTEM_TOKENS + OWN_FIRST_TOKENS) * scale;
        let first =
            agents.first_tokens.as_ref().map_or(usual_first, |length| length.least().into());
        let system = match agents.system_prompt {
            Some(portion) => portion.of(first as u32),
            None if agents.preset => {
                (SYSTEM_TOKENS * scale * (first / usual_first).min(1.0)) as u32
            }
            None => 0,
        };
        let framing = prose.framing;
        let system_text = system.saturating_sub(framing.with_system.saturating_sub(TEMPLATE_TAIL));
        let opening = if system > 0 { system_text + framing.with_system } else { prose.overhead };
        Self {
            agents: agents.clone(),
            output_tokens: work.output_tokens.clone(),
            seed: work.seed,
            context: context - context / HEADROOM_DIVISOR,
            scale,
            system,
            system_text,
            shortest_first: opening + TAG_WORDS,
            shortest_turn: framing.per_turn + 1,
        }
    }

    /// The reason why the requested lengths cannot be sent. None if they can be sent.
    pub fn why_unsendable(&self) -> Option<String> {
        let max_tokens_of = |length: &Option<Length>| length.as_ref().map_or(0, Length::most);
        let first = max_tokens_of(&self.agents.first_tokens).max(self.shortest_first);
        let output = max_tokens_of(&self.output_tokens).max(1);
        let has_turns = self.agents.turns.is_none_or(|turns| turns.most > 1);
        let turn = if has_turns { max_tokens_of(&self.agents.turn_tokens) + output } else { 0 };
        (first + output + turn > self.context).then(|| {
            format!(
                "a first prompt of {first} tokens, a reply of {output} and a further turn of \
                 {turn} do not fit the context, which holds {} tokens. Lower --input-tokens, \
                 --shared-prefix, --turn-tokens or --output-tokens.",
                self.context
            )
        })
    }

    pub fn session_plan(&self, session: u64) -> SessionPlan {
        let across_sessions = |purpose| Spread::new(self.seed, purpose, 0);
        let turns = self.turns(across_sessions("turns").at(session));
        let first = self.first_tokens(across_sessions("first prompt").by(ROOT_OF_2).at(session));
        let outputs = Spread::new(self.seed, "replies", session);
        let additions = Spread::new(self.seed, "additions", session).by(ROOT_OF_2);
        let pauses = Spread::new(self.seed, "pauses", session).by(ROOT_OF_3);

        let mut session_plan = SessionPlan::of_one_agent();
        let mut context_used = 0;
        for turn in 0..turns.into() {
            let output = self.tokens(&self.output_tokens, &OUTPUT_TOKENS, outputs.at(turn));
            let added = self.tokens(&self.agents.turn_tokens, &TURN_TOKENS, additions.at(turn));
            let grown = context_used + added.max(self.shortest_turn);
            let (input, shares) = if turn == 0 {
                (first, Shares::Nothing)
            } else if grown + output > self.context {
                // Compaction: a summary replaces everything except the system prompt.
                (first.min(self.context / 2).max(self.shortest_first), Shares::Nothing)
            } else {
                (grown, Shares::Previous)
            };
            let output = output.min(self.context.saturating_sub(input)).max(1);
            session_plan.push(self.pause(pauses.at(turn)), Some(input), Some(output), shares);
            context_used = input + output;
        }
        session_plan
    }

    fn turns(&self, share: f64) -> u32 {
        let usual = || (TURNS.at(share).round() as u32).clamp(1, MAX_TURNS);
        self.agents.turns.map_or_else(usual, |turns| turns.at(share))
    }

    fn first_tokens(&self, share: f64) -> u32 {
        let usual = self.system + (OWN_FIRST_TOKENS * self.scale) as u32;
        let tokens = self.agents.first_tokens.as_ref().map_or(usual, |length| length.at(share));
        tokens.max(self.shortest_first)
    }

    fn tokens(&self, given: &Option<Length>, usual: &LogNormal, share: f64) -> u32 {
        let drawn = || (usual.at(share) * self.scale.sqrt()).ceil() as u32;
        match given {
            Some(length) => length.at(share),
            None => drawn().min(self.context / SAMPLE_LIMIT_DIVISOR),
        }
    }

    fn pause(&self, share: f64) -> Nanos {
        let usual = || (PAUSE_SECONDS.at(share) * SECOND as f64) as Nanos;
        self.agents.pauses.map_or_else(usual, |pauses| pauses.at(share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::session_plan::Call;

    fn calls_of_the_preset(context: u64) -> Vec<Vec<Call>> {
        let agents = Agents { preset: true, ..Agents::default() };
        let shape = Shape::new(&agents, &Work::default(), &Prose::new(None, 0), Some(context));
        (0..500).map(|session| shape.session_plan(session).calls).collect()
    }

    fn median(values: impl Iterator<Item = u32>) -> u32 {
        let mut values: Vec<u32> = values.collect();
        values.sort_unstable();
        values[values.len() / 2]
    }

    #[test]
    fn the_preset_matches_the_statistics_of_the_public_traces() {
        let sessions = calls_of_the_preset(1 << 20);
        let calls = || sessions.iter().flatten();
        assert!((43..=47).contains(&median(sessions.iter().map(|calls| calls.len() as u32))));
        assert!((210..=230).contains(&median(calls().filter_map(|call| call.output))));
        assert!((70_000..=110_000).contains(&median(calls().filter_map(|call| call.input))));
        assert!(sessions.iter().all(|calls| calls[0].input == Some(24_000)));
    }

    #[test]
    fn a_long_first_prompt_raises_the_presets_context_only_as_needed() {
        let context = |first| {
            let agents = Agents {
                preset: true,
                first_tokens: Some(Length::fixed(first)),
                ..Agents::default()
            };
            Shape::new(&agents, &Work::default(), &Prose::new(None, 0), Some(2 << 20)).context
        };
        assert_eq!([context(24_000), context(500_000)], [259_523, 990_000]);
    }

    #[test]
    fn sessions_compact_before_they_outgrow_the_context() {
        for context in [2048, 32_768] {
            let sessions = calls_of_the_preset(context);
            let calls = || sessions.iter().flatten();
            let longest = calls().map(|call| call.input.unwrap() + call.output.unwrap()).max();
            assert!((context * 95 / 100..context).contains(&longest.unwrap().into()));
            assert!(calls().any(|call| call.turn > 1 && call.shares == Shares::Nothing));
        }
    }
}
