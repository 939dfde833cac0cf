//! Functions as data sets describe them, made into the `tools` of a chat request.

use serde_json::{Map, Value, json};

/// A bare function, as BFCL, xLAM, LLaMA-Factory and Anthropic have.
pub fn is_function(item: &Value) -> bool {
    item["name"].is_string() && item.get("function").is_none()
}

/// One that is in the request's shape already keeps its types.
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
        // xLAM lists the parameters with no schema round them.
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

/// Parquet gives every function the parameters of all the others, as nulls.
fn drop_null_properties(value: &mut Value) {
    let Value::Object(members) = value else { return };
    if let Some(Value::Object(properties)) = members.get_mut("properties") {
        properties.retain(|_, property| !property.is_null());
    }
    members.values_mut().for_each(drop_null_properties);
}

/// Gives a schema, and those within it, JSON Schema's names for their types.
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

/// For a type of Python, Java or JavaScript, such as `List[int]`. BFCL too makes `any` a string.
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
