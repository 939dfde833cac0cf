//! Chat and completions.

use super::definition::{Format, State};
use crate::model::time::MILLISECOND;
use crate::sim::batch::Advance;
use crate::sim::prompt;
use crate::sim::settings::MODEL;
use serde_json::Value;

#[derive(PartialEq)]
pub enum Choices {
    Chat,
    Completions,
}

impl Format for Choices {
    fn prompt(&self, request: &Value) -> Option<Vec<u32>> {
        match (&request["messages"], &request["prompt"]) {
            (Value::Array(messages), _) => Some(prompt::of_messages(messages)),
            (_, Value::String(text)) => Some(prompt::tokenize(text)),
            (_, Value::Array(ids)) => ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect(),
            _ => None,
        }
    }

    fn limit(&self, request: &Value) -> Option<u64> {
        request["max_completion_tokens"].as_u64().or(request["max_tokens"].as_u64())
    }

    fn is_forced(&self, request: &Value, _: bool) -> bool {
        request["ignore_eos"] == true
    }

    fn opening(&self, state: &State) -> String {
        let role = r#"{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}"#;
        if *self == Self::Chat { self.event(state, role, "") } else { String::new() }
    }

    fn tokens(&self, state: &State, text: &str, count: u32) -> String {
        let counts = match (state.wants_running_counts, state.is_llama) {
            (false, _) => String::new(),
            (true, false) => usage(state),
            (true, true) => timings(state, count),
        };
        // llama.cpp sends the finish reason in a separate event.
        let finish =
            if state.is_finished() && !state.is_llama { finish_reason(state) } else { "null" };
        self.event(state, &self.choice(state, text, finish), &counts)
    }

    fn ending(&self, state: &State, _: &dyn Fn() -> String) -> String {
        let timings = timings(state, state.progress.produced);
        let totals = usage(state) + &timings;
        let finish = self.choice(state, "", finish_reason(state));
        let events = match (state.is_llama, self, state.wants_usage) {
            (true, Self::Completions, _) => self.event(state, &finish, &totals),
            (true, Self::Chat, false) => self.event(state, &finish, &timings),
            (true, Self::Chat, true) => {
                self.event(state, &finish, "") + &self.event(state, "", &totals)
            }
            (false, _, true) => self.event(state, "", &totals),
            (false, _, false) => String::new(),
        };
        events + "data: [DONE]\n\n"
    }

    fn whole(&self, state: &State, text: &str) -> String {
        let totals = usage(state) + &timings(state, state.progress.produced);
        self.object(state, &self.choice(state, text, finish_reason(state)), &totals)
    }
}

impl Choices {
    fn choice(&self, state: &State, text: &str, finish_reason: &str) -> String {
        let text = match (self, state.is_streamed) {
            (Self::Chat, true) => format!(r#""delta":{{"content":"{text}"}}"#),
            (Self::Chat, false) => {
                format!(r#""message":{{"role":"assistant","content":"{text}"}}"#)
            }
            (Self::Completions, _) => format!(r#""text":"{text}""#),
        };
        format!(r#"{{"index":0,{text},"logprobs":null,"finish_reason":{finish_reason}}}"#)
    }

    /// `rest` is empty, or starts with a comma.
    fn object(&self, state: &State, choice: &str, rest: &str) -> String {
        let State { seed, created, .. } = state;
        let object = match (self, state.is_streamed) {
            (Self::Chat, true) => "chat.completion.chunk",
            (Self::Chat, false) => "chat.completion",
            (Self::Completions, _) => "text_completion",
        };
        format!(
            r#"{{"id":"chatcmpl-{seed:016x}","object":"{object}","created":{created},"model":"{MODEL}","choices":[{choice}]{rest}}}"#
        )
    }

    fn event(&self, state: &State, choice: &str, rest: &str) -> String {
        format!("data: {}\n\n", self.object(state, choice, rest))
    }
}

fn finish_reason(state: &State) -> &'static str {
    if state.reaches_limit { r#""length""# } else { r#""stop""# }
}

fn usage(state: &State) -> String {
    let Advance { produced, cached, .. } = state.progress;
    let input = state.input_tokens;
    let total = input + produced;
    format!(
        r#","usage":{{"prompt_tokens":{input},"total_tokens":{total},"completion_tokens":{produced},"prompt_tokens_details":{{"cached_tokens":{cached}}}}}"#
    )
}

/// llama.cpp's `timings` member. It is empty for the vLLM dialect.
fn timings(state: &State, produced: u32) -> String {
    if !state.is_llama {
        return String::new();
    }
    let Advance { cached, drafted, accepted, prefill, decode, .. } = state.progress;
    let fresh = state.input_tokens - cached;
    let prefill = prefill as f64 / MILLISECOND as f64;
    let decode = decode as f64 / MILLISECOND as f64;
    let drafts = if drafted > 0 {
        format!(r#","draft_n":{drafted},"draft_n_accepted":{accepted}"#)
    } else {
        String::new()
    };
    let prompt = stage_timings("prompt", fresh, prefill);
    let predicted = stage_timings("predicted", produced, decode);
    format!(r#","timings":{{"cache_n":{cached},{prompt},{predicted}{drafts}}}"#)
}

fn stage_timings(stage: &str, tokens: u32, ms: f64) -> String {
    // A rate that is not finite is null, as llama.cpp writes it.
    let per_token = Value::from(ms / f64::from(tokens));
    let per_second = Value::from(1e3 * f64::from(tokens) / ms);
    format!(
        r#""{stage}_n":{tokens},"{stage}_ms":{ms},"{stage}_per_token_ms":{per_token},"{stage}_per_second":{per_second}"#
    )
}
