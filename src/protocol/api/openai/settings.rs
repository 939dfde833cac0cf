//! The members of a request other than its prompt.

use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::{add_salt, effort_for, overlay, set};
use crate::protocol::spec::{Format, Options, RequestSpec, Stop, Tool, ToolChoice};
use serde_json::{Value, json};

pub const FIELDS: &[Field] = &[
    Field::IncludeUsage,
    Field::Temperature,
    Field::IgnoreEos,
    Field::ContinuousUsageStats,
    Field::TimingsPerToken,
    Field::CacheSalt,
    Field::CachePrompt,
    Field::ReturnSpecTokensDetails,
    Field::MaxCompletionTokens,
    Field::ReasoningEffort,
    Field::ImageUuid,
];

pub const RESERVED: &[(&str, &str)] = &[
    ("messages", "--dataset"),
    ("prompt", "--dataset"),
    ("max_tokens", "--output-tokens"),
    ("max_completion_tokens", "--output-tokens"),
];

/// Builds the members that say how to stream, what to report, and how to use the cache.
pub fn extensions(common: &Common, spec: &RequestSpec) -> Value {
    let mut body = json!({ "stream": common.stream });
    if common.stream && common.has(Field::IncludeUsage) {
        body["stream_options"]["include_usage"] = true.into();
        if common.has(Field::ContinuousUsageStats) {
            body["stream_options"]["continuous_usage_stats"] = true.into();
        }
    }
    if common.stream && common.has(Field::TimingsPerToken) {
        body["timings_per_token"] = true.into();
    }
    if common.has(Field::ReturnSpecTokensDetails) {
        body["return_spec_tokens_details"] = true.into();
    }
    if spec.forced && common.has(Field::IgnoreEos) {
        body["ignore_eos"] = true.into();
    }
    add_salt(&mut body, &spec.salt);
    set(&mut body, "seed", spec.seed);
    body
}

/// Adds the cell's generation settings, and then the request's own settings, which override them.
pub fn add_generation(body: &mut Value, common: &Common, spec: &RequestSpec) {
    common.add_sampling(body);
    match common.generation.thinking {
        None => {}
        Some(on) if common.has(Field::ReasoningEffort) => {
            body["reasoning_effort"] = effort_for(on).into()
        }
        Some(on) => body["chat_template_kwargs"]["enable_thinking"] = on.into(),
    }
    if let Value::Object(own) = options(&spec.options) {
        overlay(body, &own);
    }
    if common.has(Field::MaxCompletionTokens) {
        let limit = body.as_object_mut().and_then(|body| body.shift_remove("max_tokens"));
        set(body, "max_completion_tokens", limit);
    }
}

fn options(options: &Options) -> Value {
    let mut json = Value::Object(options.rest.clone());
    let has_newer_name = options.rest.contains_key("max_completion_tokens");
    let limit_name = if has_newer_name { "max_completion_tokens" } else { "max_tokens" };
    set(&mut json, limit_name, options.limit);
    set(&mut json, "min_tokens", options.min_tokens);
    set(&mut json, "ignore_eos", options.ignore_eos);
    if !options.tools.is_empty() {
        json["tools"] = options.tools.iter().map(tool).collect();
    }
    set(&mut json, "tool_choice", options.tool_choice.as_ref().map(tool_choice));
    set(&mut json, "parallel_tool_calls", options.parallel_calls);
    match &options.stop {
        None => {}
        Some(Stop::One(text)) => json["stop"] = json!(text),
        Some(Stop::Several(texts)) => json["stop"] = json!(texts),
    }
    set(&mut json, "response_format", options.format.as_ref().map(format));
    set(&mut json, "reasoning_effort", options.effort.as_deref());
    json
}

fn tool(tool: &Tool) -> Value {
    let mut json = tool.rest.clone();
    let function = &mut json["function"];
    function["name"] = tool.name.as_str().into();
    set(function, "description", tool.description.as_deref());
    set(function, "parameters", tool.parameters.clone());
    set(function, "strict", tool.strict);
    json
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Named { name, rest } => {
            let mut json = rest.clone();
            json["function"]["name"] = name.as_str().into();
            json
        }
    }
}

fn format(format: &Format) -> Value {
    let Format::Schema { name, schema, strict, rest } = format else {
        return json!({ "type": "json_object" });
    };
    let mut json = rest.clone();
    let inner = &mut json["json_schema"];
    set(inner, "name", name.as_deref());
    inner["schema"] = schema.clone();
    set(inner, "strict", *strict);
    json
}
