//! A mapping says which of a row's fields has each role. `--field` and the table of known formats are both
//! written as `ROLE=PATH,…`.

use super::object::{Field, Object, decoded, plain_name};
use http::HeaderName;
use itertools::Itertools;
use serde_json::{Map, Value};
use std::borrow::Cow;

/// What a field of a row is used for.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A list of rows inside a wrapper object. The rows share the wrapper's other fields.
    Rows,
    /// A whole request.
    Body,
    Prompt,
    Messages,
    Turns,
    System,
    History,
    Context,
    Input,
    Choices,
    /// Text that the reply should continue from, such as starter code.
    ReplyStart,
    Images,
    /// An object that holds settings of the request.
    Settings,
    Id,
    Category,
    Model,
    Session,
    Header(HeaderName),
    Time,
    InputTokens,
    OutputTokens,
    Blocks,
}

const ROLES: [(&str, Role); 21] = [
    ("prompt", Role::Prompt),
    ("messages", Role::Messages),
    ("turns", Role::Turns),
    ("body", Role::Body),
    ("system", Role::System),
    ("history", Role::History),
    ("context", Role::Context),
    ("input", Role::Input),
    ("choices", Role::Choices),
    ("reply-start", Role::ReplyStart),
    ("images", Role::Images),
    ("settings", Role::Settings),
    ("rows", Role::Rows),
    ("time", Role::Time),
    ("input-tokens", Role::InputTokens),
    ("output-tokens", Role::OutputTokens),
    ("blocks", Role::Blocks),
    ("model", Role::Model),
    ("session", Role::Session),
    ("category", Role::Category),
    ("id", Role::Id),
];

/// The headers that a row cannot set, because the client sets them.
const RESERVED_HEADERS: [&str; 6] =
    ["host", "connection", "content-type", "content-length", "transfer-encoding", "x-request-id"];

/// The path to a field, such as `request.messages`. Case and punctuation in names matter only when a row has
/// two spellings of a name, such as `time` and `_time`.
#[derive(Clone, Debug)]
pub struct Path {
    pub text: String,
    /// The plain name of the whole path. It matches a flat column whose name is the whole path.
    pub whole: String,
    steps: Vec<Step>,
}

/// One name in a path, such as `messages` in `request.messages`.
#[derive(Clone, Debug)]
struct Step {
    text: String,
    /// `text` in lower case, without spaces and punctuation.
    plain: String,
}

/// A list of roles and their paths. A role may have several paths. Most roles use the first path that the row
/// has.
#[derive(Clone, Debug, Default)]
pub struct Mapping(Vec<(Role, Path)>);

impl Role {
    fn parse(name: &str) -> Result<Self, String> {
        if let Some(header) = name.trim().strip_prefix("header.") {
            let name = HeaderName::try_from(header)
                .ok()
                .filter(|name| !RESERVED_HEADERS.contains(&name.as_str()));
            return name.map(Self::Header).ok_or_else(|| {
                format!("a row cannot set the header {header}; choose another header")
            });
        }
        let known = ROLES.into_iter().find(|(known, _)| plain_name(known) == plain_name(name));
        known.map(|(_, role)| role).ok_or_else(|| {
            let roles = ROLES.iter().map(|(name, _)| name).join(", ");
            format!("{name} is not a role; write ROLE=PATH, with one of {roles} or header.NAME")
        })
    }

    pub fn name(&self) -> &'static str {
        ROLES.iter().find(|(_, role)| role == self).map_or("header", |(name, _)| name)
    }

    /// Whether a field with this role is the main part of the prompt.
    pub fn is_main_prompt(&self) -> bool {
        matches!(self, Self::Body | Self::Prompt | Self::Messages | Self::Turns)
    }

    /// Whether a field with this role is added to the main part of the prompt.
    pub fn is_a_part(&self) -> bool {
        matches!(
            self,
            Self::History
                | Self::Context
                | Self::Input
                | Self::Choices
                | Self::ReplyStart
                | Self::Images
        )
    }
}

impl Mapping {
    /// Parses `ROLE=PATH,…`. A name without a role is a part of the prompt, and `|` separates the paths of
    /// one role. A later item replaces an earlier item with the same role, unless that role is the prompt.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut entries: Vec<(Role, Path)> = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (role, paths) = match item.split_once('=') {
                Some((role, paths)) => (Role::parse(role)?, paths),
                None => (Role::Prompt, item),
            };
            if plain_name(paths).is_empty() {
                return Err(format!("{item} names no field; write ROLE=PATH"));
            }
            entries.retain(|(earlier, _)| *earlier != role || role == Role::Prompt);
            entries.extend(paths.split('|').map(|path| (role.clone(), Path::new(path.trim()))));
        }
        Ok(Self(entries))
    }

    pub fn entries(&self) -> impl Iterator<Item = &(Role, Path)> {
        self.0.iter()
    }

    pub fn paths<'a>(&'a self, role: &Role) -> impl Iterator<Item = &'a Path> {
        self.entries().filter(move |(own, _)| own == role).map(|(_, path)| path)
    }

    pub fn has(&self, role: &Role) -> bool {
        self.paths(role).next().is_some()
    }

    /// Whether the mapping names the main field of the prompt.
    pub fn names_the_prompt(&self) -> bool {
        self.entries().any(|(role, _)| role.is_main_prompt())
    }
}

impl Path {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            whole: plain_name(text),
            steps: text
                .split('.')
                .map(|text| Step { text: text.to_owned(), plain: plain_name(text) })
                .collect(),
        }
    }

    /// Whether a column with this plain name is, or holds, the field.
    pub fn starts_at(&self, plain: &str) -> bool {
        self.whole == plain || self.steps[0].plain == plain
    }

    /// Whether the row has the field, even if the field is blank.
    pub fn is_in(&self, row: &Object) -> bool {
        row.has(&self.whole) || self.nested(row).is_some()
    }

    /// The row's field at this path. None if the field is missing or blank.
    pub fn get<'a>(&self, row: &'a Object) -> Option<Cow<'a, Field>> {
        let nested = || self.nested(row).filter(|field| !field.is_blank()).map(Cow::Owned);
        column(row, &self.text, &self.whole)
            .map(|index| Cow::Borrowed(&row.fields[index]))
            .or_else(nested)
    }

    /// Gets the field, and removes it from the row.
    pub fn take(&self, row: &mut Object) -> Option<Field> {
        if let Some(index) = column(row, &self.text, &self.whole) {
            return Some(row.fields.remove(index));
        }
        let field = self.get(row)?.into_owned();
        let outer = column(row, &self.steps[0].text, &self.steps[0].plain)?;
        remove(&mut row.fields[outer].value, &self.steps[1..]);
        Some(field)
    }

    fn nested(&self, row: &Object) -> Option<Field> {
        let (first, within) = self.steps.split_first().filter(|(_, within)| !within.is_empty())?;
        let value = find(&row.fields[column(row, &first.text, &first.plain)?].value, within)?;
        Some(Field { name: self.text.clone(), plain: within.last()?.plain.clone(), value })
    }
}

impl Step {
    fn key_in(&self, members: &Map<String, Value>) -> Option<String> {
        let exact = members.keys().find(|name| **name == self.text);
        exact.or_else(|| members.keys().find(|name| plain_name(name) == self.plain)).cloned()
    }
}

/// The index of the row's field with this name. None if the field is missing or blank.
fn column(row: &Object, exact: &str, plain: &str) -> Option<usize> {
    let exact = row.fields.iter().position(|field| field.name == exact);
    exact.or_else(|| row.index_of(&[plain])).filter(|&index| !row.fields[index].is_blank())
}

/// Follows the steps into `value`. A step into a list is a zero-based index. A string is parsed as JSON,
/// because a table cell holds its object or list as text.
fn find(value: &Value, steps: &[Step]) -> Option<Value> {
    let Some((step, rest)) = steps.split_first() else { return Some(value.clone()) };
    match value {
        Value::Object(members) => find(&members[&step.key_in(members)?], rest),
        Value::Array(items) => find(items.get(step.plain.parse::<usize>().ok()?)?, rest),
        Value::String(_) => find(&Some(decoded(value)).filter(|inner| !inner.is_string())?, steps),
        _ => None,
    }
}

fn remove(value: &mut Value, steps: &[Step]) {
    let Some((step, rest)) = steps.split_first() else { return *value = Value::Null };
    if value.is_string() {
        *value = decoded(value);
    }
    let inner = match value {
        Value::Object(members) => step.key_in(members).and_then(|key| members.get_mut(&key)),
        Value::Array(items) => {
            step.plain.parse().ok().and_then(|index: usize| items.get_mut(index))
        }
        _ => None,
    };
    if let Some(inner) = inner {
        remove(inner, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn a_path_reaches_nested_fields_flat_columns_and_json_in_a_cell() {
        for row in [
            json!({ "usage": { "promptTokens": [7] } }),
            json!({ "Usage.Prompt Tokens.0": 7 }),
            json!({ "usage": r#"{"prompt_tokens": [7]}"# }),
        ] {
            let mut row = Object::of(&row).unwrap();
            let path = Path::new("usage.prompt_tokens.0");
            assert_eq!(path.take(&mut row).unwrap().value, 7);
            assert!(path.get(&row).is_none());
        }
    }

    #[test]
    fn the_exact_spelling_wins_where_a_row_has_two() {
        let row =
            Object::of(&json!({ "time": 1, "_time": 2, "a": { "id": 3, "_id": 4 } })).unwrap();
        let values = ["time", "_time", "a.id", "a._id"]
            .map(|path| Path::new(path).get(&row).unwrap().value.clone());
        assert_eq!(values, [1, 2, 3, 4]);
    }

    #[test]
    fn a_repeated_role_is_replaced_and_names_without_a_role_accumulate() {
        let mapping = Mapping::parse("a,model=x, b ,Model=y|z").unwrap();
        let paths = |role| mapping.paths(&role).map(|path| &path.text).join(" ");
        assert_eq!([paths(Role::Prompt), paths(Role::Model)], ["a b", "y z"]);
        assert!(Mapping::parse("tenant=a").unwrap_err().contains("category"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_refused_or_gives_paths_that_can_be_followed(text in "(time|header\\.|a|0|[=,.| é]){0,12}") {
            let mut row = Object::of(&json!({ "a": { "a": [1], "0": "[2]" } })).unwrap();
            for (_, path) in Mapping::parse(&text).iter().flat_map(Mapping::entries) {
                prop_assert_eq!(path.get(&row).is_some(), path.take(&mut row).is_some());
            }
        }
    }
}
