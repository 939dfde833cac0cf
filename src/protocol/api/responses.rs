//! OpenAI's Responses.

use super::definition::{Api, MessageFormat};
use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::{add_salt, add_untyped, effort_for, set};
use crate::protocol::event::{Carries, Channel, Event, Finish, Timings};
use crate::protocol::fill::Object;
use crate::protocol::spec::{
    Call, Content, Format, Message, Part, RequestSpec, Role, Stop, Tool, ToolChoice,
};
use crate::protocol::text::Text;
use serde::Deserialize;
use serde::de::DeserializeSeed;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub static API: Api = Api {
    name: "responses",
    path: "/responses",
    headers: &[],
    message_format: Some(MessageFormat {
        member: "input",
        items: |_, _, messages| messages.iter().flat_map(items).collect(),
    }),
    pooling: None,
    takes_seeds: true,
    reserved: &[
        ("input", "--dataset"),
        ("max_output_tokens", "--output-tokens"),
        ("max_tokens", "--output-tokens"),
        ("previous_response_id", "--turns"),
    ],
    fields: &[
        Field::Temperature,
        Field::IgnoreEos,
        Field::CacheSalt,
        Field::CachePrompt,
        Field::ChatTemplateKwargs,
    ],
    prompt,
    settings,
    logprobs: None,
    last_event: Some("response.completed"),
    decode,
};

fn prompt(_: &Common, spec: &RequestSpec) -> Value {
    let all = spec.prompt.messages();
    let mut body = json!({});
    let conversation = match &all[..] {
        [Message { role: Role::System, content: Content::Text(text), .. }, conversation @ ..] => {
            body["instructions"] = text.as_str().into();
            conversation
        }
        conversation => conversation,
    };
    body["input"] = conversation.iter().flat_map(items).collect();
    body
}

/// Converts a message to input items. Each tool call and each tool result is a separate item.
fn items(message: &Message) -> Vec<Value> {
    if message.role == Role::Tool {
        let output = content(message).unwrap_or_else(|| "".into());
        return vec![
            json!({ "type": "function_call_output", "call_id": message.call_id, "output": output }),
        ];
    }
    let mut items = Vec::new();
    if let Some(content) = content(message)
        && (content != "" || message.calls.is_empty())
    {
        // The API allows `type` to be omitted, but llama.cpp then refuses an assistant's message.
        let mut item = json!({ "type": "message", "role": message.role.name() });
        item["content"] = content;
        items.push(item);
    }
    for Call { id, name, arguments, .. } in &message.calls {
        items.push(
            json!({ "type": "function_call", "call_id": id, "name": name, "arguments": arguments }),
        );
    }
    items
}

fn content(message: &Message) -> Option<Value> {
    match &message.content {
        Content::None => None,
        Content::Text(text) => Some(text.as_str().into()),
        Content::Parts(parts) => Some(parts.iter().map(|item| part(item, message.role)).collect()),
    }
}

fn part(part: &Part, speaker: Role) -> Value {
    match part {
        Part::Text { text, .. } if speaker == Role::Assistant => {
            json!({ "type": "output_text", "text": text })
        }
        Part::Text { text, .. } => json!({ "type": "input_text", "text": text }),
        Part::Image { url, rest } => {
            let detail = rest["image_url"]["detail"].as_str().unwrap_or("auto");
            json!({ "type": "input_image", "image_url": url, "detail": detail })
        }
        Part::Other(json) => json.clone(),
    }
}

fn settings(common: &Common, spec: &RequestSpec) -> Value {
    let options = &spec.options;
    // Each turn carries the whole history, and OpenAI would otherwise keep every reply for a month.
    let mut body = json!({ "stream": common.stream, "store": false });
    set(&mut body, "max_output_tokens", options.limit);
    if spec.wants_full_length() && common.has(Field::IgnoreEos) {
        body["ignore_eos"] = true.into();
    }
    add_salt(&mut body, &spec.salt);
    set(&mut body, "seed", spec.seed);
    common.add_sampling(&mut body);
    match common.generation.thinking {
        None => {}
        Some(on) if common.has(Field::ChatTemplateKwargs) => {
            body["chat_template_kwargs"]["enable_thinking"] = on.into()
        }
        Some(on) => body["reasoning"]["effort"] = effort_for(on).into(),
    }
    if let Some(effort) = &options.effort {
        body["reasoning"]["effort"] = effort.as_str().into();
    }
    if !options.tools.is_empty() {
        body["tools"] = options.tools.iter().map(tool).collect();
    }
    set(&mut body, "tool_choice", options.tool_choice.as_ref().map(tool_choice));
    set(&mut body, "parallel_tool_calls", options.parallel_calls);
    // OpenAI has no `stop` field and refuses it. vLLM and llama.cpp obey it.
    set(&mut body, "stop", options.stop.as_ref().map(Stop::texts));
    if let Some(wanted) = &options.format {
        body["text"]["format"] = format(wanted);
    }
    add_untyped(&mut body, options);
    body
}

fn tool(tool: &Tool) -> Value {
    let mut json = json!({ "type": "function", "name": tool.name });
    set(&mut json, "description", tool.description.as_deref());
    json["parameters"] = tool.parameters.clone().unwrap_or_else(|| json!({ "type": "object" }));
    // In this API a tool is strict by default. In chat it is not, so always send the value.
    json["strict"] = tool.strict.unwrap_or(false).into();
    json
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        ToolChoice::Auto => "auto".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Required => "required".into(),
        ToolChoice::Named { name, .. } => json!({ "type": "function", "name": name }),
    }
}

fn format(format: &Format) -> Value {
    let Format::Schema { name, schema, strict, rest } = format else {
        return json!({ "type": "json_object" });
    };
    let name = name.as_deref().unwrap_or("reply");
    let mut json = json!({ "type": "json_schema", "name": name, "schema": schema });
    set(&mut json, "description", rest["json_schema"]["description"].as_str());
    set(&mut json, "strict", *strict);
    json
}

/// Any event of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    /// This is `response` if the JSON is a whole reply instead of an event.
    object: Text<'a>,
    delta: Text<'a>,
    arguments: Text<'a>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    timings: Option<Timings>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    status: Text<'a>,
    incomplete_details: Option<Incomplete<'a>>,
    error: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    output: Option<Vec<Item<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Incomplete<'a> {
    reason: Text<'a>,
}

/// An output item: a message, reasoning or a tool call. Also a part of a message or of reasoning.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    content: Option<Vec<Item<'a>>>,
    summary: Option<Vec<Item<'a>>>,
    text: Text<'a>,
    refusal: Text<'a>,
    name: Text<'a>,
    arguments: Text<'a>,
}

fn decode<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let envelope: Envelope = serde_json::from_str(json)?;
    event.timings = envelope.timings;
    let Some(kind) = envelope.kind.0.strip_prefix("response.") else {
        if envelope.object.0 == "response" {
            return decode_whole(json, event);
        }
        event.is_suspect = true;
        return Ok(());
    };
    let channel = match kind {
        "output_text.delta" | "refusal.delta" => Channel::Content,
        "reasoning_text.delta" | "reasoning_summary_text.delta" => Channel::Reasoning,
        "function_call_arguments.delta" => Channel::Calls,
        "created" => {
            event.is_first = true;
            return Ok(());
        }
        "output_item.added" => {
            let name = read::<Item>(envelope.item)?.name;
            event.opens_a_call = !name.is_empty();
            event.add(Channel::Calls, name);
            return Ok(());
        }
        "function_call_arguments.done" | "output_item.done" => {
            event.repeats_arguments = true;
            event.add(Channel::Calls, envelope.arguments);
            event.add(Channel::Calls, read::<Item>(envelope.item).unwrap_or_default().arguments);
            return Ok(());
        }
        "error" => {
            event.is_suspect = true;
            return Ok(());
        }
        "completed" | "incomplete" | "failed" => {
            event.is_last = true;
            return add_ending(event, &read(envelope.response)?, kind);
        }
        _ => return Ok(()),
    };
    event.carries = Carries::Tokens;
    event.add(channel, envelope.delta);
    Ok(())
}

fn read<'a, T: Deserialize<'a> + Default>(json: Option<&'a RawValue>) -> serde_json::Result<T> {
    json.map_or_else(|| Ok(T::default()), |json| serde_json::from_str(json.get()))
}

fn decode_whole<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let response: Response = serde_json::from_str(json)?;
    for item in response.output.iter().flatten() {
        let channel =
            if item.kind.0 == "reasoning" { Channel::Reasoning } else { Channel::Content };
        for part in item.content.iter().chain(&item.summary).flatten() {
            event.add(channel, part.text);
            event.add(channel, part.refusal);
        }
        event.add(Channel::Calls, item.name);
        event.add(Channel::Calls, item.arguments);
    }
    add_ending(event, &response, response.status.0)
}

/// Adds the finish reason, the error and the usage. A response is complete only if both the event's type
/// (`announced`) and the response's own status say so.
fn add_ending<'a>(
    event: &mut Event<'a>,
    response: &Response<'a>,
    announced: &'a str,
) -> serde_json::Result<()> {
    let status = match response.status.0 {
        "" | "completed" => announced,
        status => status,
    };
    let reason = match &response.incomplete_details {
        Some(details) if status == "incomplete" && !details.reason.is_empty() => details.reason.0,
        _ => status,
    };
    if !reason.is_empty() {
        event.finish =
            Some(Finish { reason, is_normal: matches!(reason, "completed" | "max_output_tokens") });
    }
    event.error = response.error;
    if let Some(usage) = response.usage {
        Object(&mut event.counts).deserialize(usage)?;
    }
    Ok(())
}
