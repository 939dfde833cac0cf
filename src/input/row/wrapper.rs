//! Rows that are wrapped in an object, such as `{"data": […]}`, or in several, as SQuAD's are.
//! What a wrapper holds beside its rows, such as a context or a system prompt, goes to each.

use super::leftovers::is_long;
use super::names::{self, Name};
use super::{is_prompt_name, settings};
use crate::input::object::Field;
use crate::input::rows::plain_name;
use crate::model::work::Work;
use itertools::Itertools;
use serde_json::{Map, Value};

/// Lists of rows by their names, though the rows may be mere strings.
const PLURALS: [&str; 2] = ["prompts", "questions"];

/// The key of the rows in a wrapper. None if the object is a row itself.
pub fn list_key<'a>(object: &'a Map<String, Value>, work: &Work) -> Option<&'a str> {
    if object.get("qas").is_some_and(Value::is_array) {
        return Some("qas");
    }
    if object.iter().any(|(key, value)| marks_row(key, value, work)) {
        return None;
    }
    let lists = object.iter().filter(|(key, value)| holds_rows(key, value));
    let (key, _) = lists.exactly_one().ok()?;
    Some(key)
}

/// Whether an object with this member is a row itself.
fn marks_row(key: &str, value: &Value, work: &Work) -> bool {
    let plain = plain_name(key);
    let may_hold_rows = PLURALS.contains(&key)
        || (names::RARE_LEAD.contains(&plain.as_str()) && value[0].is_object() && key != "texts");
    let is_prompt = is_prompt_name(&plain, work) && !(may_hold_rows && value.is_array());
    is_prompt || key == "body" || key == "role"
}

fn holds_rows(key: &str, value: &Value) -> bool {
    let Some(items) = value.as_array().filter(|items| !items.is_empty()) else { return false };
    let are_tools = ["tools", "function", "functions"].contains(&key);
    PLURALS.contains(&key) || (!are_tools && items.iter().all(Value::is_object))
}

/// Passes on the rows in a wrapper, or else the value itself.
pub fn unwrap(
    value: Value,
    work: &Work,
    each: &mut dyn FnMut(Value) -> Result<(), String>,
) -> Result<(), String> {
    let Value::Object(mut wrapper) = value else { return each(value) };
    let Some(key) = list_key(&wrapper, work).map(str::to_owned) else {
        return each(wrapper.into());
    };
    let Some(Value::Array(items)) = wrapper.shift_remove(&key) else { return Ok(()) };
    let shared = shared(wrapper, &key, items.len(), work)?;
    for item in items {
        let mut row = match item {
            Value::Object(row) => row,
            prompt if PLURALS.contains(&key.as_str()) => Map::from_iter([(key.clone(), prompt)]),
            other => return each(other),
        };
        let is_leaf = !row.contains_key("qas") && list_key(&row, work).is_none();
        for Field { name, value, .. } in &shared {
            row.entry(name).or_insert_with(|| value.clone());
        }
        // What a row was handed does not make it a wrapper.
        if is_leaf {
            each(row.into())?;
        } else {
            unwrap(row.into(), work, each)?;
        }
    }
    Ok(())
}

/// The fields of a wrapper that go to each of its rows.
fn shared(
    wrapper: Map<String, Value>,
    key: &str,
    rows: usize,
    work: &Work,
) -> Result<Vec<Field>, String> {
    let mut shared = Vec::new();
    for (name, value) in wrapper {
        let field = Field::new(name, value);
        if settings::is_setting(&field) || field.plain == "function" {
            shared.push(field);
            continue;
        }
        let name = Name::new(&field.name);
        if name.means_answer() || field.is_named(&names::ID) {
            continue;
        }
        let is_column = rows > 1 && field.value.as_array().is_some_and(|list| list.len() == rows);
        let matters = match work.field() {
            Some(_) => is_prompt_name(&field.plain, work),
            None => name.means_prompt() || is_long(&field.value),
        };
        if !is_column {
            shared.push(field);
        } else if matters {
            return Err(format!(
                "{} has as many items as {key}, and may go with them one by one or all together; \
                 write a row for each prompt, or leave it out with --field {key}",
                field.name
            ));
        }
    }
    Ok(shared)
}
