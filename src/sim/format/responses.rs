//! OpenAI's Responses.

use super::definition::{Format, State, typed_event};
use crate::sim::prompt;
use crate::sim::settings::MODEL;
use serde_json::{Value, json};

pub struct Responses;

impl Format for Responses {
    fn prompt(&self, request: &Value) -> Option<Vec<u32>> {
        let system =
            request.get("instructions").map(|text| json!({ "role": "system", "content": text }));
        let items = match &request["input"] {
            Value::String(text) => &vec![json!({ "role": "user", "content": text })],
            input => input.as_array()?,
        };
        Some(prompt::of_messages(system.iter().chain(items)))
    }

    fn limit(&self, request: &Value) -> Option<u64> {
        request["max_output_tokens"].as_u64()
    }

    fn is_forced(&self, request: &Value, _: bool) -> bool {
        request["ignore_eos"] == true
    }

    fn opening(&self, state: &State) -> String {
        typed_event(
            "response.created",
            &format!(r#","response":{{{},"status":"in_progress"}}"#, head(state)),
        ) + &typed_event("response.output_item.added", r#","item":{"type":"message","content":[]}"#)
    }

    fn tokens(&self, state: &State, text: &str, count: u32) -> String {
        let number = if state.is_llama {
            String::new()
        } else {
            format!(r#","sequence_number":{}"#, count + 1)
        };
        typed_event("response.output_text.delta", &format!(r#","delta":"{text}"{number}"#))
    }

    fn ending(&self, state: &State, whole_text: &dyn Fn() -> String) -> String {
        let text = whole_text();
        let response = format!(r#","response":{}"#, self.whole(state, &text));
        typed_event("response.output_text.done", &format!(r#","text":"{text}""#))
            + &typed_event(&format!("response.{}", status(state)), &response)
    }

    fn whole(&self, state: &State, text: &str) -> String {
        let status = status(state);
        let details =
            if status == "incomplete" { r#"{"reason":"max_output_tokens"}"# } else { "null" };
        let output = format!(
            r#"[{{"type":"message","role":"assistant","content":[{{"type":"output_text","text":"{text}"}}]}}]"#
        );
        let usage = json!({
            "input_tokens": state.input_tokens,
            "input_tokens_details": { "cached_tokens": state.progress.cached },
            "output_tokens": state.output_tokens,
            "total_tokens": state.input_tokens + state.output_tokens,
        });
        format!(
            r#"{{{},"status":"{status}","incomplete_details":{details},"output":{output},"usage":{usage}}}"#,
            head(state)
        )
    }
}

fn head(state: &State) -> String {
    format!(r#""id":"resp_{:016x}","object":"response","model":"{MODEL}""#, state.seed)
}

/// llama.cpp does not say that a reply reached its limit.
fn status(state: &State) -> &'static str {
    if state.reaches_limit && !state.is_llama { "incomplete" } else { "completed" }
}
