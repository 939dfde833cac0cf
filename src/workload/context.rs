//! The cached context that `--depth` puts before each row of a data set.

use super::script::Script;
use super::{Position, Workload, cache};
use crate::model::record::{Asked, Phase};
use crate::model::work::Cache;
use crate::protocol::ask::{Ask, Message, Prompt, Role};

/// What follows the context in the request that puts it into the cache.
const GREETING: &str = "Hello.";

/// All requests share the context's scope in the cache, so a tag after it keeps their own parts apart.
pub fn put_before_row(
    workload: &Workload,
    context: &str,
    prompt: &mut Prompt,
    at: Position,
    pass: u64,
) {
    let phase = at.phase as u8;
    let scope = match workload.cell.work.cache {
        Cache::Cold => format!("{phase}-{}", at.index),
        Cache::Natural | Cache::Warm => format!("{phase}p{pass}"),
    };
    cache::tag(prompt, &scope);
    put_before(workload, context, prompt);
}

pub fn primer(workload: &Workload, context: &str) -> Script {
    let mut prompt = Prompt::Text(GREETING.to_owned());
    put_before(workload, context, &mut prompt);
    let at = Position { phase: Phase::Measure, index: 0 };
    workload.script(Ask::new(prompt), Asked::default(), at, &workload.facts.salt)
}

/// In a conversation it opens the system message, so that it starts every row alike.
fn put_before(workload: &Workload, context: &str, prompt: &mut Prompt) {
    if workload.template.api.converses() {
        let mut messages = prompt.messages().into_owned();
        if messages.first().is_none_or(|first| first.role != Role::System) {
            messages.insert(0, Message::new(Role::System, String::new()));
        }
        *prompt = Prompt::Messages(messages);
    }
    prompt.start_with(format!("{context}\n\n"));
}
