//! Writes a workload in OpenAI's batch format. In an open loop, each row also has its request's time.

use crate::model::field::Field;
use crate::model::record::Phase;
use crate::model::time::{MILLISECOND, Nanos};
use crate::model::work::Work;
use crate::protocol::api::chat;
use crate::protocol::spec::{Prompt, Salt};
use crate::protocol::template::Template;
use crate::schedule::Schedule;
use crate::workload::Workload;
use crate::workload::script::Script;
use anyhow::Result;
use serde_json::{Value, json};

/// The clock time that is given to the schedule. At time zero, a closed loop's timed warm-up would never end.
const LONG_AFTER_ANY_WARM_UP: Nanos = u64::MAX / 2;

/// Calls `each` with a row for every measured request. Returns whether any request has its own headers, which
/// are not written.
pub fn write(workload: &Workload, mut each: impl FnMut(Value) -> Result<()>) -> Result<bool> {
    let cell = &workload.cell;
    let mut schedule = Schedule::new(&cell.load, cell.work.seed, workload.times.clone());
    let tickets = std::iter::from_fn(|| schedule.next(LONG_AFTER_ANY_WARM_UP));
    let measured = tickets.filter(|ticket| ticket.phase == Phase::Measure);
    let mut first_due = None;
    let mut has_headers = false;
    for (ticket, script) in measured.zip(workload.scripts(Phase::Measure, || 0..)?) {
        let mut script = script?;
        let template = portable(&script, &cell.work);
        has_headers |= template.headers.as_ref().is_some_and(|headers| !headers.is_empty());
        script.spec.salt = Salt::None;
        let mut row = json!({
            "custom_id": script.requested.row.take().unwrap_or_else(|| ticket.index.to_string()),
            "method": "POST",
            "url": format!("/v1{}", template.api.path),
            "body": template.json(&script.spec),
        });
        if let Some(due) = ticket.due {
            let since_first = due - *first_due.get_or_insert(due);
            row["timestamp"] = (since_first as f64 / MILLISECOND as f64).into();
        }
        if let Some(category) = script.requested.category.take() {
            row["category"] = category.into();
        }
        if !script.later_turns.is_empty() {
            row["followups"] = followups(script, &template, &cell.work);
        }
        each(row)?;
    }
    Ok(has_headers)
}

/// The script's template without server-specific fields. This removes the fields that defeat caches too. A
/// replay then chooses its own values, and its cache is as cold as in the original run.
fn portable(script: &Script, work: &Work) -> Template {
    let mut template = Template::clone(&script.template);
    template.common.stream = false;
    template.common.fields.retain(|field| matches!(field, Field::IgnoreEos | Field::Temperature));
    // Data sets are always read in the chat format, whichever API they are sent to.
    if template.api.has_conversations() && *template.api != chat::API {
        template.api = &chat::API;
        template.common.fields.insert(Field::IgnoreEos);
        // Chat's thinking field means nothing to the other APIs, so a replay gets `--thinking` instead.
        template.common.generation.thinking = None;
    }
    let class =
        work.classes().iter().find(|class| Some(&class.name) == script.requested.category.as_ref());
    // Use the original fields, because the saved fields have their secrets hidden.
    template.extra = class.map_or(work, |class| &class.work).extra_body.clone();
    template
}

/// The later turns of a conversation. A turn is written as one message or a list of messages. A turn with its
/// own options is written as a body that has only that turn's messages. A pause is written with its turn,
/// unless the replay's `--think-time` provides it.
fn followups(mut script: Script, template: &Template, work: &Work) -> Value {
    let mut written = Vec::new();
    while let Some(turn) = script.later_turns.pop_front() {
        let content = match (turn.options, &turn.messages[..]) {
            (None, [only]) => chat::message(only),
            (None, several) => several.iter().map(chat::message).collect(),
            (Some(options), _) => {
                script.set_options(options);
                script.spec.prompt = Prompt::Messages(turn.messages);
                json!({ "body": template.json(&script.spec) })
            }
        };
        let has_a_delay = turn.pause > 0 && work.think_time.most.0 == 0;
        written.push(if has_a_delay {
            json!({ "delay": turn.pause as f64 / MILLISECOND as f64, "turn": content })
        } else {
            content
        });
    }
    written.into()
}
