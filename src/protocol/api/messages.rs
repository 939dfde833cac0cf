//! Anthropic's Messages.

use super::definition::{Api, MessageFormat};
use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::{add_salt, add_untyped, set};
use crate::protocol::counts::{Count, InputParts, TokenCounts};
use crate::protocol::event::{Carries, Channel, Event, Finish};
use crate::protocol::spec::{
    Content, Format, Message, Options, Part, RequestSpec, Role, Stop, Tool, ToolChoice,
};
use crate::protocol::text::Text;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub static API: Api = Api {
    name: "messages",
    path: "/messages",
    headers: &[("anthropic-version", "2023-06-01")],
    message_format: Some(MessageFormat {
        member: "messages",
        items: |_, _, messages| turns(messages),
    }),
    pooling: None,
    takes_seeds: false,
    reserved: &[("messages", "--dataset"), ("max_tokens", "--output-tokens")],
    fields: &[
        Field::Temperature,
        Field::CacheSalt,
        Field::MinTokens,
        Field::ExtraParams,
        Field::ChatTemplateKwargs,
        Field::CacheControl,
    ],
    prompt,
    settings,
    logprobs: None,
    last_event: Some("message_stop"),
    decode,
};

/// This API requires an output limit. A request without a limit gets this many tokens, which few replies
/// reach. The request gets half of the context if that is less, because servers refuse a limit that does not
/// fit in the context together with the prompt.
const DEFAULT_LIMIT: u64 = 8192;

/// Any other stop reason, such as `refusal` or `pause_turn`, means that the reply ended early.
const NORMAL_STOPS: [&str; 5] =
    ["end_turn", "max_tokens", "stop_sequence", "tool_use", "model_context_window_exceeded"];

/// The text that replaces an empty reply in the history. Anthropic refuses an empty turn, and a reply that
/// has only reasoning would leave an empty turn.
const EMPTY_REPLY: &str = ".";

fn prompt(common: &Common, spec: &RequestSpec) -> Value {
    let mut all = spec.prompt.messages();
    if marks_cache(common, spec) {
        mark_shared_prefix(all.to_mut(), spec.shared_bytes);
    }
    let instructions = all
        .iter()
        .take_while(|message| matches!(message.role, Role::System | Role::Developer))
        .count();
    let (system, conversation) = all.split_at(instructions);
    let mut body = json!({});
    match system {
        [] => {}
        [only] => body["system"] = content(only),
        several => body["system"] = several.iter().flat_map(blocks).collect(),
    }
    body["messages"] = turns(conversation).into();
    body
}

/// Converts messages to turns. The results of one round of tool calls go together in one user turn.
fn turns(conversation: &[Message]) -> Vec<Value> {
    conversation.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool).map(turn).collect()
}

fn marks_cache(common: &Common, spec: &RequestSpec) -> bool {
    spec.is_reusable && common.has(Field::CacheControl)
}

fn cache_mark() -> Value {
    json!({ "type": "ephemeral" })
}

/// Adds a cache mark after the prefix that other prompts share. A system message is assumed to be shared.
/// Anthropic caches a prompt only up to a mark, and the request's own mark is at the very end of the prompt.
fn mark_shared_prefix(messages: &mut [Message], shared_bytes: usize) {
    let Some(first) = messages.first_mut() else { return };
    let Content::Text(text) = &first.content else { return };
    let is_instruction = matches!(first.role, Role::System | Role::Developer);
    let (shared, unshared) = text.split_at(if is_instruction { text.len() } else { shared_bytes });
    if shared.is_empty() {
        return;
    }
    let mut parts =
        vec![Part::Text { text: shared.into(), rest: json!({ "cache_control": cache_mark() }) }];
    if !unshared.is_empty() {
        parts.push(Part::Text { text: unshared.into(), rest: Value::Null });
    }
    first.content = Content::Parts(parts);
}

fn turn(messages: &[Message]) -> Value {
    let (role, content) = match messages[0].role {
        Role::Tool => ("user", messages.iter().map(tool_result).collect()),
        Role::Assistant => ("assistant", earlier_reply(&messages[0])),
        Role::System | Role::Developer => ("system", content(&messages[0])),
        Role::User | Role::Other => ("user", content(&messages[0])),
    };
    let mut turn = json!({ "role": role });
    turn["content"] = content;
    turn
}

fn earlier_reply(message: &Message) -> Value {
    let content = content(message);
    let is_blank = content.as_str().is_some_and(|text| text.trim().is_empty());
    if is_blank || content == json!([]) { EMPTY_REPLY.into() } else { content }
}

fn tool_result(message: &Message) -> Value {
    json!({ "type": "tool_result", "tool_use_id": message.call_id, "content": content(message) })
}

fn content(message: &Message) -> Value {
    match &message.content {
        Content::Text(text) if message.calls.is_empty() => text.as_str().into(),
        _ => blocks(message).into(),
    }
}

fn blocks(message: &Message) -> Vec<Value> {
    let mut blocks = match &message.content {
        Content::Text(text) if !text.is_empty() => vec![json!({ "type": "text", "text": text })],
        Content::Text(_) | Content::None => Vec::new(),
        Content::Parts(parts) => parts.iter().map(block).collect(),
    };
    for call in &message.calls {
        // A call to a function with no parameters may have an empty string as its arguments.
        let input: Map<String, Value> = serde_json::from_str(&call.arguments).unwrap_or_default();
        blocks
            .push(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": input }));
    }
    blocks
}

fn block(part: &Part) -> Value {
    let (mut block, rest) = match part {
        Part::Text { text, rest } => (json!({ "type": "text", "text": text }), rest),
        Part::Image { url, rest } => {
            (json!({ "type": "image", "source": image_source(url) }), rest)
        }
        Part::Other(json) => return json.clone(),
    };
    set(&mut block, "cache_control", rest.get("cache_control").cloned());
    block
}

fn image_source(url: &str) -> Value {
    match url.strip_prefix("data:").and_then(|inline| inline.split_once(";base64,")) {
        Some((media_type, data)) => {
            json!({ "type": "base64", "media_type": media_type, "data": data })
        }
        None => json!({ "type": "url", "url": url }),
    }
}

fn settings(common: &Common, spec: &RequestSpec) -> Value {
    let options = &spec.options;
    let default_limit =
        common.context.map_or(DEFAULT_LIMIT, |context| DEFAULT_LIMIT.min(context / 2));
    let limit = options.limit.map_or(default_limit, u64::from);
    let mut body = json!({ "stream": common.stream, "max_tokens": limit });
    let is_forced = spec.wants_full_length();
    if is_forced && common.has(Field::MinTokens) {
        set(&mut body, "min_tokens", options.limit);
    }
    if is_forced && common.has(Field::ExtraParams) {
        body["extra_params"]["ignore_eos"] = true.into();
    }
    add_salt(&mut body, &spec.salt);
    if marks_cache(common, spec) {
        body["cache_control"] = cache_mark();
    }
    common.add_sampling(&mut body);
    add_tools(&mut body, options);
    set(&mut body, "stop_sequences", options.stop.as_ref().map(Stop::texts));
    if let Some(format) = &options.format {
        let schema = match format {
            Format::AnyObject => json!({ "type": "object" }),
            Format::Schema { schema, .. } => schema.clone(),
        };
        body["output_config"]["format"] = json!({ "type": "json_schema", "schema": schema });
    }
    add_thinking(&mut body, common, options.effort.as_deref());
    add_untyped(&mut body, options);
    body
}

/// This API's lowest reasoning effort is `low`. OpenAI has two lower efforts, `minimal` and `none`.
fn add_thinking(body: &mut Value, common: &Common, effort: Option<&str>) {
    let mut thinks = common.generation.thinking;
    match effort {
        None => {}
        Some("none") => thinks = Some(false),
        Some("minimal") => body["output_config"]["effort"] = "low".into(),
        Some(effort) => body["output_config"]["effort"] = effort.into(),
    }
    match thinks {
        None => {}
        Some(on) if common.has(Field::ChatTemplateKwargs) => {
            body["chat_template_kwargs"]["enable_thinking"] = on.into()
        }
        Some(on) => body["thinking"]["type"] = if on { "adaptive" } else { "disabled" }.into(),
    }
}

fn add_tools(body: &mut Value, options: &Options) {
    if options.tools.is_empty() {
        return;
    }
    body["tools"] = options.tools.iter().map(tool).collect();
    // Servers have different defaults, so always send the choice. The chat API's default is `auto`.
    body["tool_choice"] = match options.tool_choice.as_ref().unwrap_or(&ToolChoice::Auto) {
        ToolChoice::Auto => json!({ "type": "auto" }),
        ToolChoice::None => json!({ "type": "none" }),
        ToolChoice::Required => json!({ "type": "any" }),
        ToolChoice::Named { name, .. } => json!({ "type": "tool", "name": name }),
    };
    if options.parallel_calls == Some(false) && body["tool_choice"]["type"] != "none" {
        body["tool_choice"]["disable_parallel_tool_use"] = true.into();
    }
}

fn tool(tool: &Tool) -> Value {
    let mut json = json!({ "name": tool.name });
    set(&mut json, "description", tool.description.as_deref());
    json["input_schema"] = tool.parameters.clone().unwrap_or_else(|| json!({ "type": "object" }));
    set(&mut json, "strict", tool.strict);
    json
}

/// Any event, or a whole message. The `type` member says which other members are present.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Wire<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    /// A [`Start`] in the first event. In some other events, this member is plain text.
    message: Option<&'a RawValue>,
    content_block: Option<Block<'a>>,
    delta: Option<Block<'a>>,
    content: Option<Vec<Block<'a>>>,
    stop_reason: Text<'a>,
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Start {
    usage: Option<Usage>,
}

/// A block of content, or what an event adds to a block or to the message.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Block<'a> {
    #[serde(rename = "type")]
    kind: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    name: Text<'a>,
    input: Text<'a>,
    partial_json: Text<'a>,
    stop_reason: Text<'a>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Usage {
    input_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    output_tokens: Count,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    thinking_tokens: Count,
}

fn decode<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let wire: Wire = serde_json::from_str(json)?;
    match wire.kind.0 {
        // This event is not a token, and its output count is only a placeholder.
        "message_start" => {
            event.is_first = true;
            if let Some(message) = wire.message {
                let start: Start = serde_json::from_str(message.get())?;
                event.input_parts = start.usage.map(Usage::input);
            }
        }
        "content_block_start" => add_block(event, &wire.content_block.unwrap_or_default()),
        "content_block_delta" => {
            let delta = wire.delta.unwrap_or_default();
            add_block(event, &delta);
            if delta.kind.0 != "signature_delta" {
                event.carries = Carries::Tokens;
            }
        }
        "content_block_stop" => {}
        "message_delta" => {
            add_ending(event, wire.delta.unwrap_or_default().stop_reason, wire.usage)
        }
        "message_stop" => event.is_last = true,
        "message" => {
            for block in wire.content.iter().flatten() {
                add_block(event, block);
            }
            add_ending(event, wire.stop_reason, wire.usage);
        }
        "error" if wire.error.is_some() => event.error = wire.error,
        _ => event.is_suspect = true,
    }
    Ok(())
}

fn add_block<'a>(event: &mut Event<'a>, block: &Block<'a>) {
    event.seals_reasoning |= matches!(block.kind.0, "signature_delta" | "redacted_thinking");
    event.add(Channel::Reasoning, block.thinking);
    event.add(Channel::Content, block.text);
    event.add(Channel::Calls, block.name);
    // In a stream, a tool call starts with an empty input, and its arguments follow in pieces.
    if block.input.0 != "{}" {
        event.add(Channel::Calls, block.input);
    }
    event.add(Channel::Calls, block.partial_json);
}

fn add_ending<'a>(event: &mut Event<'a>, Text(reason): Text<'a>, usage: Option<Usage>) {
    if !reason.is_empty() {
        event.finish = Some(Finish { reason, is_normal: NORMAL_STOPS.contains(&reason) });
    }
    event.input_parts = usage.map(Usage::input);
    event.counts = usage.map(Usage::output);
}

impl Usage {
    fn input(self) -> InputParts {
        InputParts {
            uncached: self.input_tokens.0,
            read_from_cache: self.cache_read_input_tokens.0,
            written_to_cache: self.cache_creation_input_tokens.0,
        }
    }

    fn output(self) -> TokenCounts {
        TokenCounts {
            output: self.output_tokens.0,
            reasoning: self.output_tokens_details.unwrap_or_default().thinking_tokens.0,
            ..TokenCounts::default()
        }
    }
}
