//! What a row may hold that only chat can send. Messages or Responses would drop it, and measure
//! other work.
//!
//! [`super::typed`] moves out of a row's JSON what it understands, and each API translates that.
//! So what is looked for here is what has been left behind, in `rest`.

use super::request::{Row, RowPrompt};
use super::typed::{message, options};
use crate::protocol::spec::{Call, Content, Message, Options, Part, Role, says_something};
use serde_json::Map;

/// Settings that shape a reply, and that other APIs spell otherwise or lack.
const LOST_IF_UNREAD: [&str; 13] = [
    "tools",
    "tool_choice",
    "functions",
    "function_call",
    "response_format",
    "structured_outputs",
    "guided_json",
    "json_schema",
    "grammar",
    "logit_bias",
    "stop",
    "continue_final_message",
    "add_generation_prompt",
];

const LOST_FROM_A_MESSAGE: [&str; 6] =
    ["content", "function_call", "tools", "reasoning", "reasoning_content", "refusal"];

/// The first thing in a row that only chat can send, in a few words.
pub fn find(row: &Row) -> Option<String> {
    let opening = if let RowPrompt::Messages(opening) = &row.prompt { &opening[..] } else { &[] };
    let later = row.followups.iter().flat_map(|turn| &turn.messages);
    let found = opening.iter().chain(later).find_map(|json| in_message(&message(json.clone())));
    found.or_else(|| row.all_fields().find_map(|fields| in_options(&options(fields.clone()))))
}

fn in_message(message: &Message) -> Option<String> {
    if message.role == Role::Other {
        return Some(format!("a message from {}", message.rest["role"]));
    }
    if message.role == Role::Tool && message.call_id.is_none() {
        return Some("a tool's message with no tool_call_id".to_owned());
    }
    if let Content::Parts(parts) = &message.content {
        for part in parts {
            if let Part::Other(json) = part {
                return Some(format!("a part of type {}", json["type"]));
            }
        }
    }
    let arguments_are_valid = |call: &Call| {
        call.arguments.is_empty() || serde_json::from_str::<Map<_, _>>(&call.arguments).is_ok()
    };
    if !message.calls.iter().all(arguments_are_valid) || says_something(&message.rest["tool_calls"])
    {
        return Some(
            "a tool call without an id, a name and a JSON object as text for its arguments"
                .to_owned(),
        );
    }
    let unread = LOST_FROM_A_MESSAGE.into_iter().find(|&name| says_something(&message.rest[name]));
    unread.map(|name| format!("a value for a message's {name}"))
}

fn in_options(options: &Options) -> Option<String> {
    if options.least > Some(0) && options.ignore_eos != Some(true) {
        return Some("min_tokens without ignore_eos".to_owned());
    }
    let unread =
        LOST_IF_UNREAD.into_iter().find(|&name| options.rest.get(name).is_some_and(says_something));
    unread.map(|name| format!("a value for {name}"))
}
