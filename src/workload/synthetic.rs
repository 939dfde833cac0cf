//! Scripts whose prompts are made up, to the lengths that the cell asks for.

use super::script::{Script, Turn};
use super::writer::Writer;
use super::{Position, Workload};
use crate::model::length::Length;
use crate::model::record::{Asked, Phase};
use crate::model::work::Cache;
use crate::protocol::ask::Prompt;
use anyhow::{Context, Result};
use std::collections::VecDeque;

pub fn script(workload: &Workload, at: Position) -> Result<Script> {
    let prompt_at = workload.prompt_position(at);
    let tokens = workload.random("input", prompt_at).length(lengths(workload)?);
    let purpose = (prompt_at.phase as u8).to_string();
    let script = of_length(workload, at, tokens + head_start(workload, at), &purpose)?;
    Ok(workload.with_images(script, at))
}

/// The tokens of its reply that a slot's first request is taken to have made already.
fn head_start(workload: &Workload, at: Position) -> u32 {
    match workload.output_tokens(at) {
        Some(tokens) if workload.stagger.opens_in_mid_flight => {
            tokens - workload.staggered(at, tokens)
        }
        _ => 0,
    }
}

/// It has the prefix of its group, and then text that no measured request has.
pub fn primer(workload: &Workload, group: u64) -> Result<Script> {
    let at = Position { phase: Phase::Measure, index: group };
    of_length(workload, at, lengths(workload)?.most(), "primer")
}

fn lengths<'a>(workload: &'a Workload) -> Result<&'a Length> {
    workload.cell.work.input_tokens().context("the cell has no length for its prompts")
}

/// Prompts for different purposes have nothing in common but a shared prefix.
fn of_length(workload: &Workload, at: Position, tokens: u32, purpose: &str) -> Result<Script> {
    let work = &workload.cell.work;
    let writer = workload.writer()?;
    let number = workload.prompt_position(at).index;
    let mut ask = writer.ask(work.depth + tokens, purpose, number);
    // The context that `--depth` asks for comes once, before the first turn.
    let writer = Writer { prefix: work.shared_prefix(), ..writer };
    let mut later = VecDeque::new();
    for turn in 2..=work.turns.unwrap_or(1) {
        let said = writer.ask(tokens, &format!("{purpose} turn {turn}"), number).prompt;
        later.push_back(Turn {
            pause: workload.stagger.pause(at.phase, at.index, work.think_time.least.0),
            messages: said.messages().into(),
            options: None,
        });
    }
    if !later.is_empty() {
        ask.prompt = Prompt::Messages(ask.prompt.messages().into());
    }
    let asked = Asked {
        input_tokens: Some(work.depth + tokens),
        output_tokens: workload.output_tokens(at),
        reusable_tokens: match work.cache {
            Cache::Warm => Some(work.depth + tokens),
            Cache::Cold | Cache::Natural => work.cached_start().map(|start| start.of(tokens)),
        },
        ..Asked::default()
    };
    let scope = workload.scope(at, &workload.facts.salt);
    Ok(Script { later, ..workload.script(ask, asked, at, &scope) })
}
