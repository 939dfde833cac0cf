//! Error messages for rows of an unknown shape. They list the row's fields and suggest a `--field` value.

use super::formats::is_usually;
use super::mapping::Role;
use super::names::Name;
use super::object::{Object, plain_name, strings};
use crate::model::text::shorten;
use itertools::Itertools;
use serde_json::Value;

/// The list of a row's fields is shortened to this length.
const LONGEST_LIST: usize = 600;

/// A field name with more bytes than this is probably a prompt, from a table without a header.
const LONGEST_NAME: usize = 60;

/// The deepest level of nested objects whose fields are listed.
const MAX_DEPTH: usize = 3;

/// Two lists of words for each role of a trace. A field is suggested if its name has a word from each list.
/// An empty list matches any name.
const TRACE_HINTS: [(Role, &str, &str); 5] = [
    (Role::Time, "time timestamp ts date at when created start started arrival arrived t", ""),
    (Role::InputTokens, "prompt input in context request isl", "token tok len length isl"),
    (
        Role::OutputTokens,
        "completion output out generated response osl",
        "token tok len length osl",
    ),
    (Role::Model, "model deployment", ""),
    (Role::Category, "tenant team customer org organization", ""),
];

/// The number of roles at the start of `TRACE_HINTS` that every trace needs.
const NEEDED_ROLES: usize = 3;

const PROMPT_ROLES: [Role; 5] =
    [Role::System, Role::Context, Role::Messages, Role::Prompt, Role::Choices];

/// A field that is not an object.
struct Leaf {
    path: String,
    name: String,
    text_bytes: usize,
}

fn leaves(row: &Object) -> Vec<Leaf> {
    fn add(leaves: &mut Vec<Leaf>, path: String, name: &str, value: &Value, depth: usize) {
        match Object::of(value).filter(|inner| depth < MAX_DEPTH && !inner.fields.is_empty()) {
            Some(inner) => {
                for field in &inner.fields {
                    add(
                        leaves,
                        format!("{path}.{}", field.name),
                        &field.name,
                        &field.value,
                        depth + 1,
                    );
                }
            }
            None => leaves.push(Leaf {
                path,
                name: name.to_owned(),
                text_bytes: strings(value).map(str::len).sum(),
            }),
        }
    }
    let mut leaves = Vec::new();
    row.fields
        .iter()
        .for_each(|field| add(&mut leaves, field.name.clone(), &field.name, &field.value, 1));
    leaves
}

/// The paths of a row's fields.
pub fn list(row: &Object) -> String {
    shorten(&leaves(row).iter().map(|leaf| &leaf.path).join(", "), LONGEST_LIST)
}

/// Converts a name to a path for `--field` that is safe to paste into a shell. Paths ignore punctuation, so
/// unsafe characters are replaced.
pub fn as_path(name: &str) -> String {
    name.replace(|letter: char| !letter.is_alphanumeric() && !"_-.@".contains(letter), "_")
}

fn has_usual_name(leaf: &Leaf, role: &Role) -> bool {
    is_usually(role, &plain_name(&leaf.name))
}

pub fn no_prompt(row: &Object) -> String {
    let leaves = leaves(row);
    let of_role = |role: &Role| {
        let leaf = leaves.iter().find(|leaf| leaf.text_bytes > 0 && has_usual_name(leaf, role))?;
        Some((role.clone(), as_path(&leaf.path)))
    };
    let mut items = PROMPT_ROLES.iter().filter_map(of_role).collect_vec();
    if items.iter().any(|(role, _)| *role == Role::Messages) {
        items.retain(|(role, _)| *role != Role::Prompt);
    }
    let flag = if items.iter().any(|(role, _)| role.is_main_prompt()) {
        items.iter().map(|(role, path)| format!("{}={path}", role.name())).join(",")
    } else {
        let texts = leaves.iter().filter(|leaf| !Name::new(&leaf.name).means_answer());
        texts
            .max_by_key(|leaf| leaf.text_bytes)
            .map_or("NAME".to_owned(), |leaf| as_path(&leaf.path))
    };
    let names_look_like_data =
        leaves.iter().any(|leaf| leaf.name.ends_with('?') || leaf.name.len() > LONGEST_NAME);
    let remedy = if names_look_like_data {
        "if those are a table's first row, add a header above it".to_owned()
    } else {
        format!("name the right one, or several in order, as in --field {flag}")
    };
    format!("no prompt was found among its fields ({}); {remedy}", list(row))
}

/// The error message for a trace in which a required field was not found. `lacking` describes that field.
pub fn no_trace(row: &Object, lacking: &str) -> String {
    let leaves = leaves(row);
    let mut items = Vec::new();
    for (index, (role, subjects, units)) in TRACE_HINTS.iter().enumerate() {
        let is_hinted = |leaf: &&Leaf| {
            let name = Name::new(&leaf.path);
            name.has(subjects)
                && (units.is_empty() || name.has(units))
                && !name.has("end ended max total cached first")
        };
        match leaves
            .iter()
            .find(|leaf| has_usual_name(leaf, role))
            .or_else(|| leaves.iter().find(is_hinted))
        {
            Some(leaf) => items.push(format!("{}={}", role.name(), as_path(&leaf.path))),
            None if index < NEEDED_ROLES => items.push(format!("{}=NAME", role.name())),
            None => {}
        }
    }
    let with_messages =
        messages_flag(row).map(|flag| format!(", and add {flag} to send the real messages"));
    format!(
        "no {lacking} was found among its fields ({}); name them, as in --field {}{}. For a \
         file of prompts with no times, use --dataset",
        list(row),
        items.join(","),
        with_messages.unwrap_or_default()
    )
}

/// The flag that would send the row's own prompt. None if the row does not seem to have a prompt.
pub fn messages_flag(row: &Object) -> Option<String> {
    let leaves = leaves(row);
    [Role::Messages, Role::Prompt].iter().find_map(|role| {
        let leaf = leaves
            .iter()
            .find(|leaf| leaf.text_bytes > "{}".len() && has_usual_name(leaf, role))?;
        Some(format!("--field {}={}", role.name(), as_path(&leaf.path)))
    })
}
