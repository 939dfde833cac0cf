//! The fields of a request other than its prompt: tools, limits and sampling.

use super::leftovers::is_long;
use super::tools;
use crate::input::fields::Fields;
use crate::input::mapping::Role;
use crate::input::names::Name;
use crate::input::object::{Field, Object, decoded, whole_number};
use serde_json::{Map, Value};

/// The only fields of a row that are sent as settings. Its other fields are answers and annotations.
const REQUEST_FIELDS: [&str; 27] = [
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "response_format",
    "structured_outputs",
    "guided_json",
    "json_schema",
    "grammar",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "logit_bias",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "ignore_eos",
    "min_tokens",
    "chat_template_kwargs",
    "reasoning_effort",
    "continue_final_message",
    "add_generation_prompt",
    "max_completion_tokens",
];

/// The names that OpenAI, vLLM, AIPerf, GuideLLM and Hugging Face use for the output token limit.
const LIMIT_NAMES: [&str; 8] = [
    "maxtokens",
    "outputtokens",
    "outputlength",
    "outputlen",
    "expectedoutputlen",
    "outputtokenscount",
    "maxoutputtokens",
    "maxnewtokens",
];

const NUMBERS: [&str; 10] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "min_tokens",
    "max_completion_tokens",
];

const SWITCHES: [&str; 4] =
    ["ignore_eos", "parallel_tool_calls", "continue_final_message", "add_generation_prompt"];

pub type Settings = Map<String, Value>;

/// How to treat a row's `extra` field.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    /// `extra` holds fields of the request, as in AIPerf's rows.
    ForTheServer,
    /// `extra` may hold annotations, so only its known settings are sent.
    Unknown,
}

fn is_spelling_of(name: &str, field: &Field) -> bool {
    name.bytes().filter(|&byte| byte != b'_').eq(field.plain.bytes())
}

pub fn is_setting(field: &Field) -> bool {
    field.is_named(&LIMIT_NAMES) || REQUEST_FIELDS.iter().any(|name| is_spelling_of(name, field))
}

pub fn take(row: &mut Fields, extra: Extra) -> Result<Settings, String> {
    let passed_on = unbundle(row, extra)?;
    let given_limit =
        row.is_given(&Role::OutputTokens).then(|| row.take(&Role::OutputTokens)).flatten();
    let object = &mut row.rest;
    let mut settings = Settings::new();
    for name in REQUEST_FIELDS {
        let mut matching_fields = object.fields.extract_if(.., |field| is_spelling_of(name, field));
        if let Some(field) = matching_fields.find(|field| is_given(name, field)) {
            settings.insert(name.to_owned(), typed(name, field.value)?);
        }
    }
    if !settings.contains_key("tools")
        && let Some((_, tools)) = object.take_as(&["function"], functions)
    {
        settings.insert("tools".into(), tools);
    }
    if let Some(Field { name, value, .. }) = given_limit.or_else(|| object.take(&LIMIT_NAMES)) {
        let Some(Ok(tokens @ 1..)) = whole_number(&value).map(u32::try_from) else {
            return Err(format!(
                "the token limit is {value}; write {name} as a whole number above 0"
            ));
        };
        settings.insert("max_tokens".into(), tokens.into());
    }
    settings.extend(of_body(passed_on)?);
    Ok(settings)
}

/// Whether a setting has a value. A table has an empty cell for a missing setting. However, a line break is a
/// valid value for `stop`.
fn is_given(name: &str, field: &Field) -> bool {
    let has_line_break = field.value.as_str().is_some_and(|text| text.contains('\n'));
    !field.is_blank() || (name == "stop" && has_line_break)
}

/// The settings of a request body as they were written, without the fields that inferload sets.
pub fn of_body(fields: Vec<Field>) -> Result<Settings, String> {
    let mut settings = Settings::new();
    for Field { name, value, .. } in fields {
        match name.as_str() {
            _ if value.is_null() => {}
            "model" | "stream" | "stream_options" => {}
            "n" if value != 1 => {
                return Err(
                    "inferload cannot time several choices in one stream; remove \"n\"".into()
                );
            }
            "max_output_tokens" => {
                settings.insert("max_tokens".into(), value);
            }
            _ => {
                settings.insert(name, value);
            }
        }
    }
    Ok(settings)
}

/// Moves the known settings out of objects such as `sampling_params`. They go to the front of the row, so
/// that they have priority. Returns the unknown fields that must also be sent to the server.
fn unbundle(row: &mut Fields, extra: Extra) -> Result<Vec<Field>, String> {
    let mut known = Vec::new();
    let mut passed_on = Vec::new();
    for mut bundle in row.take_all(&Role::Settings, |_| true) {
        let members = match decoded(&bundle.value) {
            Value::Object(members) => members,
            Value::String(text) if has_python_setting(&text) => return Err(not_json(&bundle.name)),
            _ => {
                row.rest.fields.push(bundle);
                continue;
            }
        };
        let is_for_server = bundle.plain == "extrabody"
            || (bundle.plain == "extra" && extra == Extra::ForTheServer);
        let mut left = Map::new();
        for field in Object::new(members).fields {
            if is_setting(&field) {
                known.push(field);
            } else if is_for_server && !is_content(&field) {
                passed_on.push(field);
            } else {
                left.insert(field.name, field.value);
            }
        }
        bundle.value = left.into();
        row.rest.fields.push(bundle);
    }
    row.rest.fields.splice(..0, known);
    Ok(passed_on)
}

/// Whether the text is a dict in Python's notation that contains a setting. pandas saves a column of objects
/// that way.
fn has_python_setting(text: &str) -> bool {
    let is_name = |quoted: &str| is_setting(&Field::new(quoted.to_owned(), Value::Null));
    text.starts_with("{'") && text.split('\'').any(is_name)
}

fn not_json(name: &str) -> String {
    format!("{name} is not valid JSON; write it as JSON, with double quotes")
}

/// Whether a field holds an answer or prompt text, and so is not a setting. An answer must not be sent, and a
/// server would ignore a passage that is sent as a setting.
pub fn is_content(field: &Field) -> bool {
    let name = Name::new(&field.name);
    let is_switch = field.value.is_boolean();
    !is_switch && (name.means_answer() || name.means_prompt() || is_long(&field.value))
}

fn functions(field: &Field) -> Option<Value> {
    let items = match decoded(&field.value) {
        Value::Array(items) => items,
        one => vec![one],
    };
    let are_functions = !items.is_empty() && items.iter().all(tools::is_function);
    are_functions.then(|| items.into_iter().map(tools::tool).collect())
}

/// Converts a setting's value to its JSON type, because every cell of a table is text.
fn typed(name: &str, value: Value) -> Result<Value, String> {
    let value = match (name, decoded(&value)) {
        ("stop", list @ Value::Array(_)) => list,
        ("stop" | "grammar", _) => return Ok(value),
        (_, decoded) => decoded,
    };
    match value {
        Value::Array(items) if name == "tools" => Ok(items.into_iter().map(tools::tool).collect()),
        Value::String(text) if SWITCHES.contains(&name) => {
            let switch = text.to_lowercase().parse::<bool>();
            switch.map(Value::from).map_err(|_| format!("{name} is {text:?}; write true or false"))
        }
        Value::String(text) if text.starts_with(['[', '{']) => Err(not_json(name)),
        _ if NUMBERS.contains(&name) && !value.is_number() => {
            Err(format!("{name} is {value}; write a number, with a point for decimals"))
        }
        _ => Ok(value),
    }
}
