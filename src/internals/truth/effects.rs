//! The effect of each behaviour on a simulated server.

use super::behaviour::Behaviour;
use super::draw::{between, chance};
use super::model::Model;
use crate::model::span::Span;
use crate::model::time::{Nanos, SECOND};
use crate::random::Random;
use crate::sim::speed::Slowdown;

impl Model {
    pub fn with(mut self, behaviours: &[Behaviour]) -> Self {
        for behaviour in behaviours {
            behaviour.add_to(&mut self);
        }
        Self { behaviours: behaviours.to_vec(), ..self }
    }
}

impl Behaviour {
    fn add_to(self, model: &mut Model) {
        let random = &mut Random::new(model.seed, "behaviour", self as u64);
        let engine = &mut model.engine;
        let slots = f64::from(engine.slots);
        let context = f64::from(model.input_tokens + model.output_tokens);
        match self {
            Self::KvLimit => {
                let requests = (slots * between(random, 0.3, 0.8)).max(2.5);
                engine.kv_tokens = (requests * context) as u32;
            }
            Self::ContextCost => {
                engine.step_per_context = cost_of_context(engine.step, slots * context, random)
            }
            Self::StepJump => {
                engine.jump_above = Some((slots * between(random, 0.15, 0.7)).ceil() as u32);
                engine.jump = Some(between(random, 1.2, 1.8));
            }
            Self::SlowStart => {
                let factor = between(random, 1.2, 2.0);
                let end = between(random, 2.0, 20.0);
                let start_of_ramp = if chance(random, 0.3) { end / 2.0 } else { end };
                engine.speed.slowdown = vec![point(start_of_ramp, factor), point(end, 1.0)];
            }
            Self::Throttling => {
                let start = between(random, 3.0, 60.0);
                let end_of_ramp = if chance(random, 0.3) { start + 10.0 } else { start };
                engine.speed.slowdown =
                    vec![point(start, 1.0), point(end_of_ramp, between(random, 1.15, 1.6))];
            }
            Self::Pauses => {
                let period = between(random, 5.0, 20.0);
                let pause = between(random, 0.5, 2.0);
                engine.speed.pause = Some(Span(nanos(pause)));
                engine.speed.pause_every = Some(Span(nanos(period - pause)));
            }
            Self::DecayingAcceptance => {
                engine.draft_tokens = *random.pick(&[3, 7, 15]);
                engine.acceptance = between(random, 0.7, 0.9);
                engine.acceptance_decay = between(random, 0.7, 0.95);
            }
            Self::HeavyTail => {
                model.spread = 0.3;
                model.reply_spread = between(random, 0.9, 1.2);
                engine.step_per_context = cost_of_context(engine.step, slots * context, random);
            }
            Self::GroupedTokens => engine.stream_interval = *random.pick(&[5, 10, 20]),
            Self::SlowReplica => {
                engine.replicas = 2 + random.below(3) as u32;
                engine.slots = engine.slots.div_ceil(engine.replicas);
                engine.queue_limit = None;
                engine.slow_replica = between(random, 1.2, 2.0);
            }
        }
    }
}

/// Draws the step time per 1,000 tokens of context. For a full batch, the contexts add 0.5 to 3 times
/// the fixed step time.
fn cost_of_context(step: Span, full_batch_tokens: f64, random: &mut Random) -> Span {
    Span((step.0 as f64 * between(random, 0.5, 3.0) * 1000.0 / full_batch_tokens) as Nanos)
}

fn point(seconds: f64, factor: f64) -> Slowdown {
    Slowdown { at: nanos(seconds), factor }
}

fn nanos(seconds: f64) -> Nanos {
    (seconds * SECOND as f64) as Nanos
}
