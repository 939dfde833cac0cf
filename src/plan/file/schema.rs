//! The JSON Schema of a plan. It is generated from the flags of `run`, and from the lists of keys that the
//! reader of plans accepts.

use super::{MATRIX_VALUE_KEYS, SCENARIO_KEYS, TOP_KEYS, classes, flags, server};
use clap::{Arg, Command};
use serde_json::{Map, Value, json};

pub fn of_plans() -> Value {
    let parser = flags::command();
    let mut definitions: Map<String, Value> =
        parser.get_arguments().map(|flag| (name(flag), setting(flag))).collect();
    let mut define = |name: &str, schema: Value| definitions.insert(name.to_owned(), schema);
    define("Scalar", json!({ "type": ["string", "number", "boolean"] }));
    define("Scenario", table(parser.get_arguments(), &SCENARIO_KEYS));
    define("MatrixValue", named(table(parser.get_arguments(), &MATRIX_VALUE_KEYS)));
    define("Class", named(table(class_flags(&parser), &classes::OWN_KEYS)));
    define("Server", table([], &server::SERVER_KEYS));
    define("Plan", table(parser.get_arguments(), &TOP_KEYS));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "inferload plan",
        "$ref": "#/$defs/Plan",
        "$defs": definitions,
    })
}

fn name(flag: &Arg) -> String {
    flag.get_long().unwrap_or_default().to_owned()
}

fn class_flags(parser: &Command) -> impl Iterator<Item = &Arg> {
    parser.get_arguments().filter(|flag| classes::may_differ(flag))
}

/// A table that may have these flags and these other keys.
fn table<'a>(flags: impl IntoIterator<Item = &'a Arg>, own_keys: &[&str]) -> Value {
    let mut keys: Map<String, Value> =
        own_keys.iter().map(|&key| (key.to_owned(), own_key(key))).collect();
    keys.extend(flags.into_iter().map(|flag| (name(flag), reference(&name(flag)))));
    json!({ "type": "object", "properties": keys, "additionalProperties": false })
}

fn named(mut table: Value) -> Value {
    table["required"] = json!(["name"]);
    table
}

/// The value of a key that is also a flag.
fn setting(flag: &Arg) -> Value {
    let mut forms = vec![single_value(flag)];
    if flags::takes_a_list(flag) {
        forms.push(json!({ "type": "array", "items": single_value(flag), "minItems": 1 }));
    }
    if flags::takes_a_table(flag) {
        forms.push(json!({ "type": "object" }));
    }
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    json!({ "description": help, "anyOf": forms })
}

fn single_value(flag: &Arg) -> Value {
    if !flag.get_action().takes_values() {
        return json!({ "type": "boolean" });
    }
    let mut choices = Vec::new();
    for choice in flag.get_possible_values() {
        for word in choice.get_name_and_aliases() {
            // A plan may leave out the quotes around a number or a Boolean.
            choices.extend(serde_json::from_str::<Value>(word));
            choices.push(word.into());
        }
    }
    if choices.is_empty() {
        return scalar();
    }
    // Any other text must have a variable, or be several choices with commas between them.
    let pattern = if flag.get_value_delimiter().is_some() { r"\{\{|," } else { r"\{\{" };
    json!({ "anyOf": [{ "enum": choices }, { "type": "string", "pattern": pattern }] })
}

/// The value of a key that is not a flag.
fn own_key(key: &str) -> Value {
    match key {
        "scenario" => one_or_list(reference("Scenario")),
        "mix" => one_or_list(reference("Class")),
        "server" => reference("Server"),
        "matrix" => table_of(one_or_list(json!({ "anyOf": [scalar(), reference("MatrixValue")] }))),
        "exclude" => one_or_list(table_of(one_or_list(scalar()))),
        "vars" | "env" => table_of(scalar()),
        "command" | "args" | "stop" => list_of(scalar()),
        _ => scalar(),
    }
}

fn reference(definition: &str) -> Value {
    json!({ "$ref": format!("#/$defs/{definition}") })
}

fn scalar() -> Value {
    reference("Scalar")
}

fn list_of(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

fn one_or_list(item: Value) -> Value {
    json!({ "anyOf": [item, list_of(item.clone())] })
}

fn table_of(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}
