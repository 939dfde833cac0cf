//! Reads what a request requires of its reply. The requirements come from the body that is sent, so settings
//! from rows and from `--extra-body` are treated the same.

use crate::model::validity::{RequiredTool, Requirements};
use serde_json::{Value, json};
use std::sync::Arc;

/// Where the chat, Responses and Messages APIs put each setting, as JSON pointers.
const FORMAT: [&str; 3] = ["/response_format", "/text/format", "/output_config/format"];
const SCHEMA_OF_A_FORMAT: [&str; 2] = ["/json_schema/schema", "/schema"];
const NAME_OF_A_TOOL: [&str; 2] = ["/function/name", "/name"];
const SCHEMA_OF_A_TOOL: [&str; 3] = ["/function/parameters", "/parameters", "/input_schema"];
const STOP_SEQUENCES: [&str; 2] = ["/stop", "/stop_sequences"];
const FORCING: [&str; 3] = ["/ignore_eos", "/extra_params/ignore_eos", "/min_tokens"];

/// vLLM's and llama.cpp's own fields for a schema.
const BARE_SCHEMA: [&str; 2] = ["/structured_outputs/json", "/json_schema"];

/// `settings` are the members of a body other than its prompt.
pub fn of(settings: &Value) -> Requirements {
    Requirements {
        schema: schema(settings).map(Arc::new),
        tools: required_tools(settings),
        has_stop_sequences: first_of(settings, &STOP_SEQUENCES).is_some(),
        is_forced: first_of(settings, &FORCING).is_some_and(|value| *value != false && *value != 0),
    }
}

fn first_of<'a>(json: &'a Value, pointers: &[&str]) -> Option<&'a Value> {
    // `Value::pointer` allocates, and this runs for every request.
    let at =
        |pointer: &&str| pointer.split('/').skip(1).try_fold(json, |json, name| json.get(name));
    pointers.iter().filter_map(at).find(|value| !value.is_null())
}

/// A missing schema allows any JSON.
fn schema_at(json: &Value, pointers: &[&str]) -> Value {
    first_of(json, pointers).filter(|schema| schema.is_object()).cloned().unwrap_or(true.into())
}

fn schema(settings: &Value) -> Option<Value> {
    match first_of(settings, &FORMAT) {
        Some(format) if format["type"] == "json_object" || format["type"] == "json_schema" => {
            let schema = schema_at(format, &SCHEMA_OF_A_FORMAT);
            Some(if schema == true && format["type"] == "json_object" {
                json!({ "type": "object" })
            } else {
                schema
            })
        }
        _ => first_of(settings, &BARE_SCHEMA).map(|_| schema_at(settings, &BARE_SCHEMA)),
    }
}

fn required_tools(settings: &Value) -> Vec<RequiredTool> {
    let choice = &settings["tool_choice"];
    let chosen = first_of(choice, &NAME_OF_A_TOOL);
    if chosen.is_none() && *choice != "required" && choice["type"] != "any" {
        return Vec::new();
    }
    let required = |tool: &Value| {
        let name = first_of(tool, &NAME_OF_A_TOOL)
            .filter(|&name| chosen.is_none_or(|chosen| chosen == name))?;
        Some(RequiredTool {
            name: name.as_str()?.to_owned(),
            schema: Arc::new(schema_at(tool, &SCHEMA_OF_A_TOOL)),
        })
    };
    settings["tools"].as_array().into_iter().flatten().filter_map(required).collect()
}
