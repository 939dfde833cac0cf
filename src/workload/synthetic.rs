//! Scripts with synthetic prompts, of the lengths that the cell asks for.

use super::generator::{Generator, Model, Position};
use super::prose::FRAME_TOKENS;
use super::script::{Script, Turn};
use super::writer::PromptWriter;
use crate::model::length::Length;
use crate::model::record::{Phase, Requested};
use crate::model::work::Cache;
use crate::protocol::spec::Prompt;
use anyhow::{Context, Result};
use std::collections::VecDeque;

pub fn script(generator: &Generator, at: Position) -> Result<Script> {
    let model = generator.model(at, None);
    let prompt_at = generator.prompt_position(at);
    let tokens = generator.random("input", prompt_at).length(lengths(generator)?);
    let purpose = (prompt_at.phase as u8).to_string();
    let script =
        of_length(generator, model, at, tokens + head_start(generator, model, at), &purpose)?;
    Ok(generator.with_images(model, script, at))
}

/// The output tokens that a slot's first request is assumed to have generated already. They are added to its
/// prompt.
fn head_start(generator: &Generator, model: &Model, at: Position) -> u32 {
    match generator.output_tokens(at) {
        Some(tokens) if generator.stagger.opens_in_mid_flight => {
            tokens - generator.staggered(model, at, tokens)
        }
        _ => 0,
    }
}

/// Requests that cache the shared prefixes. Each has the prefix of one group, followed by text that no
/// measured request has.
pub fn primers<'a>(
    generator: &'a Generator,
    model: &'a Model,
) -> impl Iterator<Item = Result<Script>> + 'a {
    let work = &generator.cell.work;
    let groups = work.cached_start().map_or(0, |_| work.prefix_groups().unwrap_or(1));
    (0..groups.into()).map(move |index| {
        let at = Position { phase: Phase::Measure, index };
        of_length(generator, model, at, lengths(generator)?.most(), "primer")
    })
}

fn lengths<'a>(generator: &'a Generator) -> Result<&'a Length> {
    generator.cell.work.input_tokens().context("the cell has no length for its prompts")
}

/// A script whose prompt has `tokens` tokens after any `--depth` context. Prompts with different values of
/// `purpose` have nothing in common, except a shared prefix.
fn of_length(
    generator: &Generator,
    model: &Model,
    at: Position,
    tokens: u32,
    purpose: &str,
) -> Result<Script> {
    let work = &generator.cell.work;
    let writer = generator.writer(model)?;
    let mut spec = writer.spec(work.depth + tokens, purpose, generator.prompt_position(at).index);
    let turns_after_first = later_turns(generator, writer, at, tokens, purpose);
    if !turns_after_first.is_empty() {
        spec.prompt = Prompt::Messages(spec.prompt.messages().into());
    }
    let requested = Requested {
        input_tokens: Some(work.depth + tokens),
        output_tokens: generator.output_tokens(at),
        reusable_tokens: match work.cache {
            Cache::Warm => Some(work.depth + tokens),
            Cache::Cold | Cache::Natural => work.cached_start().map(|start| start.of(tokens)),
        },
        ..Requested::default()
    };
    let scope = generator.scope(at, &generator.facts.salt);
    Ok(Script {
        later_turns: turns_after_first,
        ..generator.script(model, spec, requested, at, &scope)
    })
}

/// The later turns of a conversation. Each turn is generated like the first prompt, with `first_tokens`
/// tokens, unless `--turn-tokens` gives its length.
fn later_turns(
    generator: &Generator,
    writer: PromptWriter,
    at: Position,
    first_tokens: u32,
    purpose: &str,
) -> VecDeque<Turn> {
    let work = &generator.cell.work;
    let turns = generator.turns(at).unwrap_or(1);
    if turns == 1 {
        return VecDeque::new();
    }
    // The context that `--depth` asks for comes once, before the first turn.
    let writer = PromptWriter {
        prefix: work.shared_prefix().filter(|_| work.turn_tokens.is_none()),
        ..writer
    };
    let prompt_at = generator.prompt_position(at);
    let mut lengths = generator.random("turn tokens", prompt_at);
    let mut pauses = generator.random("pause", at);
    let turn = |number| {
        let tokens = work.turn_tokens.as_ref().map_or(first_tokens, |added| {
            // A real reply does not have the opening and the closing that a synthetic reply has.
            let framing = writer.prose.framing.per_turn.saturating_sub(FRAME_TOKENS);
            let text = lengths.length(added).saturating_sub(framing).max(1);
            text + writer.prose.overhead
        });
        let prompt =
            writer.spec(tokens, &format!("{purpose} turn {number}"), prompt_at.index).prompt;
        let pause = generator.stagger.pause(at.phase, at.index, work.think_time.at(pauses.unit()));
        Turn { pause, messages: prompt.messages().into(), options: None }
    };
    (2..=turns).map(turn).collect()
}
