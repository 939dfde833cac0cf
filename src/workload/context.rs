//! The cached context that `--depth` puts before each row of a data set.

use super::cache;
use super::generator::{Generator, Model, Position};
use super::script::Script;
use crate::model::record::{Phase, Requested};
use crate::model::work::Cache;
use crate::protocol::spec::{Message, Prompt, RequestSpec, Role};
use anyhow::Result;

/// The user's message in the request that puts the context into the cache.
const GREETING: &str = "Hello.";

/// The text of the context. None without `--depth`.
pub fn text(generator: &Generator) -> Result<Option<String>> {
    let depth = generator.cell.work.depth;
    if depth > 0
        && let Prompt::Text(text) = generator.writer(&generator.models[0])?.context(depth)
    {
        return Ok(Some(text));
    }
    Ok(None)
}

/// Puts the context before a row's prompt. All requests share the context's cache scope, so a tag after the
/// context prevents cache hits on the rest of the prompt.
pub fn put_before_row(
    generator: &Generator,
    context: &str,
    prompt: &mut Prompt,
    at: Position,
    pass: u64,
) {
    let phase = at.phase as u8;
    let scope = match generator.cell.work.cache {
        Cache::Cold => format!("{phase}-{}", at.index),
        Cache::Natural | Cache::Warm => format!("{phase}p{pass}"),
    };
    cache::tag(prompt, &scope);
    put_before(generator, context, prompt);
}

pub fn primer(generator: &Generator, model: &Model, context: &str) -> Script {
    let mut prompt = Prompt::Text(GREETING.to_owned());
    put_before(generator, context, &mut prompt);
    let at = Position { phase: Phase::Measure, index: 0 };
    generator.script(
        model,
        RequestSpec::new(prompt),
        Requested::default(),
        at,
        &generator.facts.salt,
    )
}

/// Puts the context at the start of a prompt. In a conversation, it starts the system message, so that every
/// row has the same prefix.
fn put_before(generator: &Generator, context: &str, prompt: &mut Prompt) {
    if generator.models[0].template.api.has_conversations() {
        let mut messages = prompt.messages().into_owned();
        if messages.first().is_none_or(|first| first.role != Role::System) {
            messages.insert(0, Message::new(Role::System, String::new()));
        }
        *prompt = Prompt::Messages(messages);
    }
    prompt.start_with(format!("{context}\n\n"));
}
