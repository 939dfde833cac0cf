//! OpenAI's completions: a prompt of text or token ids, with no chat template.

use super::definition::{Api, Logprobs};
use super::openai;
use crate::protocol::ask::{Ask, Prompt};
use crate::protocol::common::Common;
use serde_json::{Value, json};

pub static API: Api = Api {
    name: "completions",
    path: "/completions",
    headers: &[],
    talk: None,
    pooling: None,
    takes_seeds: true,
    reserved: openai::RESERVED,
    fields: openai::FIELDS,
    prompt,
    settings,
    logprobs: Some(Logprobs {
        ask: |tokens| json!({ "logprobs": tokens }),
        read: openai::logprobs::read,
    }),
    last_event: None,
    decode: openai::decode,
};

fn prompt(_: &Common, ask: &Ask) -> Value {
    match &ask.prompt {
        Prompt::Text(text) => json!({ "prompt": text }),
        Prompt::Ids(ids) => json!({ "prompt": ids }),
        Prompt::Messages(_) | Prompt::Batch(_) => unreachable!("these are for other APIs"),
    }
}

fn settings(common: &Common, ask: &Ask) -> Value {
    let mut body = openai::extensions(common, ask);
    // Completions stop at 16 tokens unless told that there is no limit.
    if ask.options.limit.is_none() {
        body["max_tokens"] = Value::Null;
    }
    openai::add_generation(&mut body, common, ask);
    body
}
