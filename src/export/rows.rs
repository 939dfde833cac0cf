//! A workload as a file: OpenAI's batch format, with each request's time if the loop is open.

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

/// A timed warm-up in a closed loop would never end on a clock that stood at zero.
const LONG_AFTER_ANY_WARM_UP: Nanos = u64::MAX / 2;

/// Passes on each measured request as a row. Returns whether any has headers of its own, which are not written.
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
        if !script.later.is_empty() {
            row["followups"] = followups(script, &template, &cell.work);
        }
        each(row)?;
    }
    Ok(has_headers)
}

/// Without the fields that are one server's. Those that defeat caches are among them, so that a
/// replay chooses its own, and is as cold as the original.
fn portable(script: &Script, work: &Work) -> Template {
    let mut template = Template::clone(&script.template);
    template.common.stream = false;
    template.common.fields.retain(|field| matches!(field, Field::IgnoreEos | Field::Temperature));
    // Data sets are read in chat's format, whichever API they are then sent to.
    if template.api.converses() && *template.api != chat::API {
        template.api = &chat::API;
        template.common.fields.insert(Field::IgnoreEos);
        // Chat's switch means nothing to the others, so a replay is given the flag.
        template.common.generation.thinking = None;
    }
    let class =
        work.classes().iter().find(|class| Some(&class.name) == script.requested.category.as_ref());
    // The saved fields have their secrets hidden.
    template.extra = class.map_or(work, |class| &class.work).extra_body.clone();
    template
}

/// A turn is its message or a list of them; or with options of its own, a body with only its messages.
/// A pause goes beside the turn, unless the replay's `--think-time` gives it.
fn followups(mut script: Script, template: &Template, work: &Work) -> Value {
    let mut written = Vec::new();
    while let Some(turn) = script.later.pop_front() {
        let said = match (turn.options, &turn.messages[..]) {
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
            json!({ "delay": turn.pause as f64 / MILLISECOND as f64, "turn": said })
        } else {
            said
        });
    }
    written.into()
}
