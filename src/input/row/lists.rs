//! Rows that are a whole embeddings or rerank request: a list of texts, with a query for rerank.

use super::settings::{self, Settings};
use crate::input::account::{Account, RequestPart};
use crate::input::fields::Fields;
use crate::input::mapping::Role;
use crate::input::object::{Field, Object, decoded};
use crate::protocol::api::Pooling;
use crate::protocol::spec::Batch;
use serde_json::Value;

const QUERY: [&str; 5] = ["query", "question", "prompt", "queries", "anchor"];
/// The fields that hold a row's texts. All of them are used, because the MTEB and BGE data sets split their
/// texts into several fields by relevance.
const LISTS: [&str; 16] = [
    "input",
    "inputs",
    "texts",
    "sentences",
    "documents",
    "docs",
    "passages",
    "contexts",
    "candidates",
    "hits",
    "positive",
    "negative",
    "pos",
    "neg",
    "positivepassages",
    "negativepassages",
];
/// For rerank, each of these fields counts as a list with one document.
const LONE_DOCUMENT: [&str; 3] = ["document", "passage", "context"];
/// The members that hold the text of a document that is an object. In MS MARCO, such a member holds the whole
/// list.
const TEXT_MEMBERS: [&str; 5] = ["text", "content", "contents", "passage_text", "page_content"];

/// Removes the batch and its settings from a row. None for a row with a single text, which is read in the
/// same way as for other APIs.
pub fn take(
    row: &mut Fields,
    pooling: Pooling,
    account: &mut Account,
) -> Result<Option<(Batch, Settings)>, String> {
    let Some(mut body) = row.get(&Role::Body).and_then(|body| Object::of(&body.value)) else {
        let given = if row.is_given(&Role::Prompt) { row.paths(&Role::Prompt) } else { Vec::new() };
        let chosen: Vec<&str> = given.iter().map(|path| path.whole.as_str()).collect();
        let batch = take_batch(&mut row.rest, pooling, &chosen, account)?;
        return Ok(batch.map(|batch| (batch, Settings::new())));
    };
    let Some(batch) = take_batch(&mut body, pooling, &[], account)? else { return Ok(None) };
    if body.has("topn") {
        return Err("with top_n the reply would lack scores; remove it".into());
    }
    row.take(&Role::Body);
    Ok(Some((batch, settings::of_body(body.fields)?)))
}

/// `chosen` holds the plain names from `--field`. For rerank, the first name is the query's.
fn take_batch(
    object: &mut Object,
    pooling: Pooling,
    chosen: &[&str],
    account: &mut Account,
) -> Result<Option<Batch>, String> {
    let mut query_names: Vec<&str> = QUERY.into();
    let mut list_names: Vec<&str> = LISTS.into();
    if !chosen.is_empty() {
        list_names = chosen.into();
        query_names = list_names.drain(..usize::from(pooling.has_query)).collect();
    } else if pooling.has_query {
        list_names.extend(LONE_DOCUMENT);
    }
    let mut lists = object.fields.iter().filter(|field| field.is_named(&list_names));
    lists.try_for_each(refuse_flawed_list)?;
    let is_list =
        |field: &Field| field.is_named(&list_names) && texts(&field.value, pooling).is_some();
    if !object.fields.iter().any(is_list) {
        return Ok(None);
    }
    let mut batch = Batch { query: None, texts: Vec::new() };
    for field in object.fields.extract_if(.., |field| is_list(field)) {
        batch.texts.extend(texts(&field.value, pooling).into_iter().flatten());
        account.take(&[(RequestPart::After, field.name)]);
    }
    if batch.texts.is_empty() || batch.texts.iter().any(|text| text.trim().is_empty()) {
        return Err(
            "the row's list is empty, or has an empty text; fill it in or remove the row".into()
        );
    }
    if pooling.has_query {
        let query = object.take_as(&query_names, |field| Some(field.value.as_str()?.to_owned()));
        let (name, query) = query.ok_or(
            "the row has documents but no query; name both, as in --field query,documents",
        )?;
        account.take(&[(RequestPart::PromptField, name)]);
        batch.query = Some(query);
    }
    Ok(Some(batch))
}

/// Refuses a list in Python's notation, and a list that contains a null. Neither would be recognised as a
/// list of texts.
fn refuse_flawed_list(Field { name, value, .. }: &Field) -> Result<(), String> {
    match decoded(value) {
        Value::String(text) if text.starts_with("['") && text.ends_with(']') => Err(format!(
            "{name} is a list in Python's notation; save the table as JSONL or Parquet"
        )),
        Value::Array(items) if items.contains(&Value::Null) => {
            Err(format!("{name} has a null among its texts; fix or remove the row"))
        }
        _ => Ok(()),
    }
}

/// The texts in a value. None unless the value is a list of texts or, for rerank, a single text.
fn texts(value: &Value, pooling: Pooling) -> Option<Vec<String>> {
    let text_member =
        |item: &Value| TEXT_MEMBERS.iter().find_map(|name| item.get(name)).unwrap_or(item).clone();
    let text = |item: &Value| text_member(item).as_str().map(str::to_owned);
    match text_member(&decoded(value)) {
        Value::Array(items) => items.iter().map(text).collect(),
        _ if pooling.has_query => Some(vec![text(value)?]),
        _ => None,
    }
}
