//! Rows that are wrapped in an object, such as `{"data": […]}`, or in nested objects, as in SQuAD. Each row
//! inherits the wrapper's other fields, such as a context or a system prompt.

use super::leftovers::is_long;
use super::prompt_field::PROMPT_ROLES;
use super::settings;
use crate::input::fields::{Fields, Mappings};
use crate::input::formats::is_usually;
use crate::input::mapping::{Path, Role};
use crate::input::names::Name;
use crate::input::object::{Field, Object};
use itertools::Itertools;
use serde_json::{Map, Value};

/// A list with one of these names is a list of rows, even if its items are only strings.
const PLURALS: [&str; 2] = ["prompts", "questions"];

/// The path to the rows in a wrapper. None if the object is a row itself.
pub fn list_path(object: &Fields) -> Option<Path> {
    let is_a_list =
        |path: &&Path| path.get(&object.rest).is_some_and(|field| field.value.is_array());
    if let Some(path) = object.paths(&Role::Rows).into_iter().find(is_a_list) {
        return Some(path.clone());
    }
    if let Some(prompt) = object.get(&Role::Prompt).filter(|field| field.value.is_array()) {
        let are_rows =
            prompt.is_named(&PLURALS) || (prompt.plain == "inputs" && prompt.value[0].is_object());
        return are_rows.then(|| Path::new(&prompt.name));
    }
    let has_a_prompt =
        PROMPT_ROLES.iter().chain([&Role::Body]).any(|role| object.name_of(role).is_some());
    let holds_rows = |field: &&Field| {
        let are_objects = field
            .value
            .as_array()
            .is_some_and(|items| !items.is_empty() && items.iter().all(Value::is_object));
        are_objects && !field.is_named(&["tools", "function", "functions"])
    };
    let list = object.rest.fields.iter().filter(holds_rows).exactly_one().ok()?;
    (!has_a_prompt && !object.rest.has("role")).then(|| Path::new(&list.name))
}

/// Refuses a list of questions in a file with several rows. The list could be separate prompts, or the turns
/// of one conversation.
pub fn refuse_questions(object: &Fields, list: &Path) -> Result<(), String> {
    let are_texts = list.get(&object.rest).is_some_and(|field| field.value[1].is_string());
    if list.whole != "questions"
        || !are_texts
        || object.is_given(&Role::Rows)
        || object.has_a_given_prompt()
    {
        return Ok(());
    }
    let name = &list.text;
    Err(format!(
        "{name} may be the turns of one conversation, or separate prompts; choose with --field turns={name} or --field rows={name}"
    ))
}

/// Calls `each` for every row in the wrapper. `list` is the path to the rows.
pub fn unwrap(
    mut wrapper: Fields,
    list: &Path,
    mappings: &Mappings,
    each: &mut dyn FnMut(Fields) -> Result<(), String>,
) -> Result<(), String> {
    let Some(Field { name, value: Value::Array(items), plain }) = list.take(&mut wrapper.rest)
    else {
        return Ok(());
    };
    let shared = shared(wrapper, &name, items.len())?;
    for item in items {
        let row = mappings.fields(Object::new(match item {
            Value::Object(members) => members,
            prompt => Map::from_iter([(
                if PLURALS.contains(&plain.as_str()) { name.clone() } else { "prompt".into() },
                prompt,
            )]),
        }));
        // Look for nested rows first, because inherited fields must not make a row look like a wrapper.
        let inner = list_path(&row);
        let mut row = row.rest;
        let inherited = shared.iter().filter(|field| !row.has(&field.plain)).cloned().collect_vec();
        row.fields.extend(inherited);
        match inner {
            Some(inner) => unwrap(mappings.fields(row), &inner, mappings, each)?,
            None => each(mappings.fields(row))?,
        }
    }
    Ok(())
}

/// The fields of a wrapper that each of its rows inherits.
fn shared(mut wrapper: Fields, list: &str, rows: usize) -> Result<Vec<Field>, String> {
    let mut shared = Vec::new();
    for field in std::mem::take(&mut wrapper.rest.fields) {
        let name = Name::new(&field.name);
        let is_a_setting = settings::is_setting(&field) || field.plain == "function";
        if !is_a_setting && (name.means_answer() || is_usually(&Role::Id, &field.plain)) {
            continue;
        }
        let is_column = rows > 1 && field.value.as_array().is_some_and(|items| items.len() == rows);
        let may_be_in_prompt = if wrapper.has_a_given_prompt() {
            wrapper.paths(&Role::Prompt).iter().any(|path| path.starts_at(&field.plain))
        } else {
            name.means_prompt() || is_long(&field.value)
        };
        if is_a_setting || !is_column {
            shared.push(field);
        } else if may_be_in_prompt {
            return Err(format!(
                "{} has as many items as {list}, so it is unclear whether the items belong \
                 together; write a row for each prompt, or leave it out with --field {list}",
                field.name
            ));
        }
    }
    Ok(shared)
}
