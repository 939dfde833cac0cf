//! Embeddings and rerank, which read texts and make no tokens.

use super::batch::Request;
use super::driver::Engine;
use super::prompt;
use crate::model::time::Nanos;
use crate::random::Random;
use data_encoding::BASE64;
use http::StatusCode;
use itertools::Itertools;
use serde_json::{Value, json};
use std::sync::LazyLock;

const DIMENSIONS: usize = 384;
/// The number of special tokens around a text. A query adds a separator between itself and the text.
const SPECIAL_TOKENS_PER_TEXT: u32 = 2;
const SPECIAL_TOKENS_PER_QUERY: u32 = 1;

/// Every text gets the same vector, so that writing vectors costs almost nothing.
static VECTOR: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let mut random = Random::new(0, "vector", 0);
    (0..DIMENSIONS).map(|_| (random.normal() / (DIMENSIONS as f64).sqrt()) as f32).collect()
});
static AS_FLOATS: LazyLock<String> =
    LazyLock::new(|| json!(VECTOR.iter().copied().map(f64::from).collect_vec()).to_string());
static AS_BASE64: LazyLock<String> = LazyLock::new(|| {
    json!(BASE64.encode(&VECTOR.iter().flat_map(|value| value.to_le_bytes()).collect_vec()))
        .to_string()
});

#[derive(Clone, Copy)]
pub enum Task {
    Embed,
    Rerank,
}

pub fn at(path: &str) -> Option<Task> {
    match path {
        "/v1/embeddings" => Some(Task::Embed),
        "/v1/rerank" | "/rerank" => Some(Task::Rerank),
        _ => None,
    }
}

/// The reply's JSON. Each text is a request to the engine, as on real servers.
pub async fn answer(
    task: Task,
    body: &Value,
    received: Nanos,
    engine: &Engine,
) -> Result<String, (StatusCode, String)> {
    let settings = &engine.settings;
    let refusal = |message: &str| (StatusCode::BAD_REQUEST, message.to_owned());
    let lengths =
        lengths(task, body).ok_or_else(|| refusal("The body must be JSON with texts."))?;
    if let Some(longest) = lengths.iter().find(|&&tokens| tokens > settings.context) {
        let context = settings.context;
        return Err(refusal(&format!(
            "The maximum context length is {context} tokens, and a text has {longest}."
        )));
    }
    if engine.is_full() {
        return Err((StatusCode::TOO_MANY_REQUESTS, "The queue is full.".to_owned()));
    }
    let (owner, mut steps) = tokio::sync::mpsc::unbounded_channel();
    for (owner, &input_tokens) in std::iter::repeat_n(owner, lengths.len()).zip(&lengths) {
        let eligible = received + settings.latency.0;
        let blocks = Vec::new();
        engine.submit(Request {
            owner,
            eligible,
            input_tokens,
            output_tokens: 0,
            blocks,
            reads_cache: false,
            seed: 0,
        });
    }
    while steps.recv().await.is_some() {}
    let tokens: u32 = lengths.iter().sum();
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    let vector = if body["encoding_format"] == "base64" { &*AS_BASE64 } else { &*AS_FLOATS };
    let (list, each): (_, &dyn Fn(usize) -> String) = match task {
        Task::Embed => ("data", &|index| {
            format!(r#"{{"index":{index},"object":"embedding","embedding":{vector}}}"#)
        }),
        Task::Rerank => ("results", &|index| {
            format!(r#"{{"index":{index},"relevance_score":{}}}"#, 1.0 / (index + 1) as f64)
        }),
    };
    Ok(format!(r#"{{"{list}":[{}],"usage":{usage}}}"#, (0..lengths.len()).map(each).join(",")))
}

/// The number of tokens in each text, including the query if there is one.
fn lengths(task: Task, body: &Value) -> Option<Vec<u32>> {
    let tokens = |text: &Value| Some(prompt::tokenize(text.as_str()?).len() as u32);
    let (texts, around) = match task {
        Task::Embed => (&body["input"], SPECIAL_TOKENS_PER_TEXT),
        Task::Rerank => (
            &body["documents"],
            SPECIAL_TOKENS_PER_TEXT + SPECIAL_TOKENS_PER_QUERY + tokens(&body["query"])?,
        ),
    };
    let texts = texts.as_array().map_or(std::slice::from_ref(texts), Vec::as_slice);
    let lengths: Vec<u32> =
        texts.iter().map(|text| Some(around + tokens(text)?)).collect::<Option<_>>()?;
    (!lengths.is_empty()).then_some(lengths)
}
