//! Converting the function definitions of data sets to the `tools` of a chat request.

use serde_json::{Map, Value, json};

/// Whether the item is a function without a `function` wrapper, as in BFCL, xLAM, LLaMA-Factory and
/// Anthropic's API.
pub fn is_function(item: &Value) -> bool {
    item["name"].is_string() && item.get("function").is_none()
}

/// Converts a function to a chat tool. An item that is already a chat tool keeps its type names.
pub fn tool(mut item: Value) -> Value {
    drop_null_properties(&mut item);
    if !is_function(&item) {
        return item;
    }
    let mut function = json!({ "name": item["name"] });
    for name in ["description", "strict"] {
        if !item[name].is_null() {
            function[name] = item[name].clone();
        }
    }
    let parameters = item.get("parameters").or(item.get("input_schema"));
    if let Some(parameters) = parameters.filter(|parameters| parameters.is_object()) {
        // xLAM lists the parameters without an enclosing schema.
        let is_schema = parameters["type"].is_string() || parameters.get("properties").is_some();
        let mut schema = if is_schema {
            parameters.clone()
        } else {
            json!({ "type": "object", "properties": parameters })
        };
        fix_types(&mut schema);
        function["parameters"] = schema;
    }
    json!({ "type": "function", "function": function })
}

/// Removes null properties. Parquet gives each function the parameters of all the other functions, as nulls.
fn drop_null_properties(value: &mut Value) {
    let Value::Object(members) = value else { return };
    if let Some(Value::Object(properties)) = members.get_mut("properties") {
        properties.retain(|_, property| !property.is_null());
    }
    members.values_mut().for_each(drop_null_properties);
}

/// Replaces the type names in a schema, and in its nested schemas, with the names that JSON Schema uses.
fn fix_types(schema: &mut Value) {
    let members: &mut Map<String, Value> = match schema {
        Value::Array(schemas) => {
            schemas.iter_mut().for_each(fix_types);
            return;
        }
        Value::Object(members) => members,
        _ => return,
    };
    // Parquet fills in the keywords of every other schema, as nulls.
    members.retain(|name, member| name == "default" || !member.is_null());
    for (name, member) in members {
        match (name.as_str(), member) {
            ("type", Value::String(kind)) => *kind = json_type(kind).to_owned(),
            ("properties", Value::Object(properties)) => {
                properties.retain(|_, property| !property.is_null());
                properties.values_mut().for_each(fix_types);
            }
            ("items" | "additionalProperties" | "anyOf" | "oneOf" | "allOf", inner) => {
                fix_types(inner)
            }
            _ => {}
        }
    }
}

/// The JSON Schema type for a Python, Java or JavaScript type, such as `List[int]`. An unknown type becomes a
/// string, as `any` does in BFCL.
fn json_type(kind: &str) -> &'static str {
    let first_word = kind.split(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default();
    match first_word.to_lowercase().as_str() {
        "object" | "dict" | "hashmap" | "hashtable" => "object",
        "array" | "list" | "tuple" | "set" | "arraylist" | "queue" | "stack" => "array",
        "integer" | "int" | "long" | "short" | "byte" | "bigint" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        "null" => "null",
        _ => "string",
    }
}
