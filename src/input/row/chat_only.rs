//! Finding the parts of a row that only the chat API can send. The Messages and Responses APIs would drop
//! those parts, and so measure a different workload.
//!
//! [`super::typed`] moves the members that it understands out of a row's JSON, and each API translates them.
//! This module therefore searches the members that remain, in `rest`.

use super::request::{Row, RowPrompt};
use super::typed::{message, options};
use crate::protocol::spec::{Call, Content, Message, Options, Part, Role, has_an_effect};
use serde_json::Map;

/// Settings that affect the reply, and that other APIs spell differently or do not have.
const CHAT_ONLY_SETTINGS: [&str; 13] = [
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

const CHAT_ONLY_MESSAGE_KEYS: [&str; 6] =
    ["content", "function_call", "tools", "reasoning", "reasoning_content", "refusal"];

/// A short description of the first thing in a row that only the chat API can send. None if there is no such
/// thing.
pub fn find(row: &Row) -> Option<String> {
    let opening = if let RowPrompt::Messages(opening) = &row.prompt { &opening[..] } else { &[] };
    let followup_messages = row.followups.iter().flat_map(|turn| &turn.messages);
    let in_messages =
        opening.iter().chain(followup_messages).find_map(|json| in_message(&message(json.clone())));
    in_messages.or_else(|| row.all_fields().find_map(|fields| in_options(&options(fields.clone()))))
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
    if !message.calls.iter().all(arguments_are_valid) || has_an_effect(&message.rest["tool_calls"])
    {
        return Some(
            "a tool call without an id, a name and a JSON object as text for its arguments"
                .to_owned(),
        );
    }
    let untranslated =
        CHAT_ONLY_MESSAGE_KEYS.into_iter().find(|&name| has_an_effect(&message.rest[name]));
    untranslated.map(|name| format!("a value for a message's {name}"))
}

fn in_options(options: &Options) -> Option<String> {
    if options.min_tokens > Some(0) && options.ignore_eos != Some(true) {
        return Some("min_tokens without ignore_eos".to_owned());
    }
    let untranslated = CHAT_ONLY_SETTINGS
        .into_iter()
        .find(|&name| options.rest.get(name).is_some_and(has_an_effect));
    untranslated.map(|name| format!("a value for {name}"))
}
