//! OpenAI's completions: a prompt of text or token ids, with no chat template.

use super::definition::{Api, Logprobs};
use super::openai;
use crate::protocol::common::Common;
use crate::protocol::spec::{Prompt, RequestSpec};
use serde_json::{Value, json};

pub static API: Api = Api {
    name: "completions",
    path: "/completions",
    headers: &[],
    message_format: None,
    pooling: None,
    takes_seeds: true,
    reserved: openai::RESERVED,
    fields: openai::FIELDS,
    prompt,
    settings,
    logprobs: Some(Logprobs {
        request_fields: |tokens| json!({ "logprobs": tokens }),
        read: openai::logprobs::read,
    }),
    last_event: None,
    decode: openai::decode,
};

fn prompt(_: &Common, spec: &RequestSpec) -> Value {
    match &spec.prompt {
        Prompt::Text(text) => json!({ "prompt": text }),
        Prompt::Ids(ids) => json!({ "prompt": ids }),
        Prompt::Messages(_) | Prompt::Batch(_) => unreachable!("these are for other APIs"),
    }
}

fn settings(common: &Common, spec: &RequestSpec) -> Value {
    let mut body = openai::extensions(common, spec);
    // The completions API stops at 16 tokens unless the request says that there is no limit.
    if spec.options.limit.is_none() {
        body["max_tokens"] = Value::Null;
    }
    openai::add_generation(&mut body, common, spec);
    body
}
