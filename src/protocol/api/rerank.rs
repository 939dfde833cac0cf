//! Rerank, in Cohere's and Jina's format: a score for each document against one query.

use super::definition::{Api, Pooling};
use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::{add_salt, add_untyped};
use crate::protocol::counts::{TokenCounts, Usage};
use crate::protocol::event::Event;
use crate::protocol::spec::RequestSpec;
use serde::Deserialize;
use serde::de::Error;
use serde_json::{Value, json};

/// The query for a text that has none, as in the server check. Every tokenizer makes one token of it.
const MINIMAL_QUERY: &str = "a";

pub static API: Api = Api {
    name: "rerank",
    path: "/rerank",
    headers: &[],
    message_format: None,
    pooling: Some(Pooling { result: "score", has_query: true, usual_batch: 16 }),
    takes_seeds: false,
    reserved: &[
        ("query", "--dataset"),
        ("documents", "--dataset"),
        ("texts", "--dataset"),
        ("top_n", "--batch"),
    ],
    fields: &[Field::CacheSalt],
    prompt,
    settings,
    logprobs: None,
    last_event: None,
    decode,
};

fn prompt(common: &Common, spec: &RequestSpec) -> Value {
    let batch = spec.prompt.batch();
    let name = if common.has(Field::Texts) { Field::Texts.name() } else { "documents" };
    json!({ "query": batch.query.as_deref().unwrap_or(MINIMAL_QUERY), name: batch.texts })
}

fn settings(_: &Common, spec: &RequestSpec) -> Value {
    let mut body = json!({ "return_documents": false });
    add_salt(&mut body, &spec.salt);
    add_untyped(&mut body, &spec.options);
    body
}

#[derive(Deserialize)]
struct Document {
    /// Voyage calls this list `data`.
    #[serde(alias = "data")]
    results: Vec<Score>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Score {
    index: u32,
    /// None if the score is missing. Servers write null for NaN.
    #[serde(alias = "score")]
    relevance_score: Option<f64>,
    /// SGLang's token counts for this document.
    meta_info: Option<Usage>,
}

fn decode<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let document = if json.trim_start().starts_with('[') {
        Document { results: serde_json::from_str(json)?, usage: None }
    } else {
        serde_json::from_str(json)?
    };
    if document.results.iter().any(|score| score.relevance_score.is_none()) {
        return Err(Error::custom("a score is missing, or is not a number"));
    }
    let per_document = document.results.iter().map(|score| score.meta_info?.counts().input);
    let input = per_document.reduce(|sum, more| sum?.checked_add(more?)).flatten();
    event.counts =
        Some(document.usage.map_or(TokenCounts { input, ..TokenCounts::default() }, Usage::counts));
    event.results = document.results.iter().map(|score| score.index).collect();
    Ok(())
}
