//! OpenAI's embeddings: a vector for each text.

use super::definition::{Api, Pooling};
use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::{add_salt, add_untyped};
use crate::protocol::counts::Usage;
use crate::protocol::event::Event;
use crate::protocol::spec::RequestSpec;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::Error;
use serde_json::{Value, json};

pub static API: Api = Api {
    name: "embeddings",
    path: "/embeddings",
    headers: &[],
    message_format: None,
    pooling: Some(Pooling { result: "vector", has_query: false, usual_batch: 1 }),
    takes_seeds: false,
    reserved: &[("input", "--dataset")],
    fields: &[Field::CacheSalt],
    prompt: |_, spec| json!({ "input": spec.prompt.batch().texts }),
    settings,
    logprobs: None,
    last_event: None,
    decode,
};

fn settings(_: &Common, spec: &RequestSpec) -> Value {
    let mut body = json!({});
    add_salt(&mut body, &spec.salt);
    add_untyped(&mut body, &spec.options);
    body
}

#[derive(Deserialize)]
struct Document {
    data: Vec<Vector>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Vector {
    /// The index of the vector's text. Some gateways omit the index and keep the vectors in order.
    index: Option<u32>,
    /// The vector's number of dimensions, which [`crate::protocol::vector_filter`] writes in place of its
    /// values. None if the vector is not valid.
    embedding: Option<[u32; 1]>,
}

fn decode<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let document: Document = serde_json::from_str(json)?;
    let lengths = || document.data.iter().map(|vector| vector.embedding);
    if lengths().any(|length| length.is_none()) {
        return Err(Error::custom(
            "a vector is empty, is all zeros, or has a value that is not a number",
        ));
    }
    if !lengths().all_equal() {
        return Err(Error::custom("the vectors are not all of one length"));
    }
    event.dimensions = lengths().next().flatten().map(|[dimensions]| dimensions);
    event.results = document
        .data
        .iter()
        .zip(0..)
        .map(|(vector, position)| vector.index.unwrap_or(position))
        .collect();
    event.counts = document.usage.map(Usage::counts);
    Ok(())
}
