//! Anthropic's Messages.

use super::definition::{Format, State, typed_event};
use crate::sim::prompt;
use crate::sim::settings::MODEL;
use serde_json::{Value, json};

pub struct Messages;

impl Format for Messages {
    fn prompt(&self, request: &Value) -> Option<Vec<u32>> {
        let system = request.get("system").map(|text| json!({ "role": "system", "content": text }));
        Some(prompt::of_messages(system.iter().chain(request["messages"].as_array()?)))
    }

    fn limit(&self, request: &Value) -> Option<u64> {
        request["max_tokens"].as_u64()
    }

    fn is_forced(&self, request: &Value, is_llama: bool) -> bool {
        if is_llama {
            request["extra_params"]["ignore_eos"] == true
        } else {
            request["min_tokens"] == request["max_tokens"]
        }
    }

    fn opening(&self, state: &State) -> String {
        let message = format!(
            r#","message":{{"type":"message",{},"content":[],{}}}"#,
            head(state),
            usage(state, 0)
        );
        typed_event("message_start", &message)
            + &typed_event(
                "content_block_start",
                r#","index":0,"content_block":{"type":"text","text":""}"#,
            )
    }

    fn tokens(&self, _: &State, text: &str, _: u32) -> String {
        typed_event(
            "content_block_delta",
            &format!(r#","index":0,"delta":{{"type":"text_delta","text":"{text}"}}"#),
        )
    }

    fn ending(&self, state: &State, _: &dyn Fn() -> String) -> String {
        let produced = state.progress.produced;
        let usage = if state.is_llama {
            format!(r#""usage":{{"output_tokens":{produced}}}"#)
        } else {
            usage(state, produced)
        };
        [
            typed_event("content_block_stop", r#","index":0"#),
            typed_event(
                "message_delta",
                &format!(r#","delta":{{{}}},{usage}"#, stop_reason(state)),
            ),
            typed_event("message_stop", ""),
        ]
        .concat()
    }

    fn whole(&self, state: &State, text: &str) -> String {
        let usage = usage(state, state.progress.produced);
        format!(
            r#"{{"type":"message",{},"content":[{{"type":"text","text":"{text}"}}],{},{usage}}}"#,
            head(state),
            stop_reason(state)
        )
    }
}

fn head(state: &State) -> String {
    format!(r#""id":"msg_{:016x}","role":"assistant","model":"{MODEL}""#, state.seed)
}

fn stop_reason(state: &State) -> &'static str {
    if state.reaches_limit {
        r#""stop_reason":"max_tokens""#
    } else {
        r#""stop_reason":"end_turn""#
    }
}

fn usage(state: &State, output: u32) -> String {
    let cached = state.progress.cached;
    let fresh = state.input_tokens - cached;
    format!(
        r#""usage":{{"input_tokens":{fresh},"cache_read_input_tokens":{cached},"output_tokens":{output}}}"#
    )
}
