//! A workload as a file: OpenAI's batch format, with each request's time if the loop is open.

use crate::model::field::Field;
use crate::model::record::Phase;
use crate::protocol::body::{Prompt, Salt, Template};
use crate::schedule::Schedule;
use crate::workload::Workload;
use crate::workload::job::Item;
use anyhow::Result;
use serde_json::{Value, json};

/// Passes on each measured request as a row. The fields that defeat caches are left out, so that
/// a replay is as cold as the original.
pub fn write(workload: &Workload, mut each: impl FnMut(Value) -> Result<()>) -> Result<()> {
    let portable = |field: &Field| matches!(field, Field::IgnoreEos | Field::Temperature);
    let template = &*workload.template;
    let fields = template.fields.iter().copied().filter(portable).collect();
    let template = Template {
        stream: false,
        fields,
        extra: workload.cell.work.extra_body.clone(),
        ..template.clone()
    };
    let mut schedule =
        Schedule::new(&workload.cell.load, workload.cell.work.seed, workload.times.clone());
    // A timed warm-up in a closed loop would never end on a clock that stands still.
    let tickets = std::iter::from_fn(|| schedule.next(u64::MAX / 2))
        .filter(|ticket| ticket.phase == Phase::Measure);
    let mut first = None;
    for (ticket, item) in tickets.zip(workload.items(Phase::Measure, 0..)?) {
        let mut item = item?;
        item.ask.salt = Salt::None;
        let mut row = json!({
            "custom_id": item.asked.row.take().unwrap_or_else(|| ticket.index.to_string()),
            "method": "POST",
            "url": format!("/v1{}", template.api.path()),
            "body": serde_json::from_slice::<Value>(&template.body(&item.ask))?,
        });
        if let Some(due) = ticket.due {
            row["timestamp"] = ((due - *first.get_or_insert(due)) as f64 / 1e6).into();
        }
        if let Some(category) = item.asked.category.take() {
            row["category"] = category.into();
        }
        if !item.followups.is_empty() {
            row["followups"] = followups(item, &template)?;
        }
        each(row)?;
    }
    Ok(())
}

/// A turn with fields of its own is written as a whole body, with only its own messages.
fn followups(mut item: Item, template: &Template) -> Result<Value> {
    let mut written = Vec::new();
    while let Some(turn) = item.followups.pop_front() {
        let Some(fields) = turn.fields else {
            written.push(serde_json::to_value(turn)?);
            continue;
        };
        item.set_fields(fields);
        item.ask.prompt = Prompt::Messages(turn.messages);
        written
            .push(json!({ "body": serde_json::from_slice::<Value>(&template.body(&item.ask))? }));
    }
    Ok(written.into())
}
