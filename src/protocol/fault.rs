//! Telling an error from the other things that a server sends with a status of 200.
//!
//! No ordinary event comes here, so this may take its time.

use super::message;
use serde_json::Value;

/// What may hold an error's fields, as JSON pointers.
const HOLDERS: [&str; 5] = ["", "/choices/0", "/x_groq", "/Response", "/0"];

/// Fields whose value says what kind of thing an event is.
const LABELS: [&str; 4] = ["object", "type", "status", "event"];

/// Fields that report an error by themselves, in an event that is not part of a completion.
const OUTCOMES: [&str; 4] = ["code", "status_code", "statusCode", "detail"];

#[derive(Debug, PartialEq)]
pub enum Complaint {
    Error(String),
    /// Words that are an error's only if the reply then fails to finish.
    Remark(String),
}

/// The complaint in the JSON that `bytes` begins with.
pub fn find(bytes: &[u8]) -> Option<Complaint> {
    let json: Value = serde_json::Deserializer::from_slice(bytes).into_iter().next()?.ok()?;
    let words = || message::of_error(json.to_string().as_bytes());
    let has_choice = json["choices"][0].is_object();
    let has_output = says_something(&json["choices"][0]["delta"]["content"])
        || says_something(&json["choices"][0]["message"]["content"])
        || says_something(&json["choices"][0]["text"]);
    let finished = says_something(&json["choices"][0]["finish_reason"]);
    if is_error(&json) || (!has_output && !finished && reports_failure(&json)) {
        return Some(Complaint::Error(words()));
    }
    // An exception with no message becomes an empty `error`.
    let has_words = message::within(&json).is_some() || !json["error"].is_null();
    (has_words && !has_choice).then(|| Complaint::Remark(words()))
}

/// What an event that ends a reply abnormally gives as the cause.
pub fn cause_of_finish(event: &str, reason: &str) -> Option<String> {
    let json: Value = serde_json::from_str(event).ok()?;
    let choice = &json["choices"][0];
    let mut words = message::within(&json);
    if names_an_error(reason.as_bytes()) {
        let texts = [&choice["delta"]["content"], &choice["message"]["content"], &choice["text"]];
        words =
            words.or(texts.into_iter().find(|text| says_something(text)).and_then(Value::as_str));
    }
    Some(message::of_error(words?.as_bytes()))
}

/// Whether a comment in a stream reports an error, as `error: out of memory` does and `errors=0` does not.
pub fn is_in_comment(comment: &[u8]) -> bool {
    let start = comment.strip_prefix(b"{\"").unwrap_or(comment);
    if !start.get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"error")) {
        return false;
    }
    if let Ok(json) = serde_json::from_slice(comment) {
        return is_error(&json);
    }
    let text = String::from_utf8_lossy(comment);
    let Some((_, after_name)) = text.split_once([':', '=', ' ']) else { return true };
    let value = after_name.trim_start_matches([':', '=', ' ']).split([' ', ',', ';']).next();
    let value = value.unwrap_or_default();
    value.is_empty() || is_bad_news(&serde_json::from_str(value).unwrap_or_else(|_| value.into()))
}

/// Whether an error asks the client to try again later, as Anthropic's does in place of HTTP 429 or 529.
pub fn asks_to_wait(error: &[u8]) -> bool {
    ["overloaded", "rate_limit"]
        .iter()
        .any(|word| memchr::memmem::find(error, word.as_bytes()).is_some())
}

/// Whether a name, such as `stream_error` or `ThrottlingException`, is an error's.
pub fn names_an_error(name: &[u8]) -> bool {
    ["error", "errcode", "exception", "failed", "failure"]
        .iter()
        .any(|word| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())))
}

fn is_error(json: &Value) -> bool {
    let mut fields = HOLDERS.iter().filter_map(|place| json.pointer(place)?.as_object()).flatten();
    let has_error_field =
        fields.any(|(name, value)| names_an_error(name.as_bytes()) && is_bad_news(value));
    let mut labels = LABELS.iter().filter_map(|label| json[label].as_str());
    has_error_field
        || labels.any(|label| names_an_error(label.as_bytes()))
        || is_bad_news(&json["base_resp"]["status_code"])
}

fn reports_failure(json: &Value) -> bool {
    OUTCOMES.iter().any(|name| is_bad_news(&json[name]))
        || json["status"].as_u64() >= Some(400)
        || json["success"] == false
}

fn says_something(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// Many servers send their error fields in every event, empty or set to a code for success.
fn is_bad_news(value: &Value) -> bool {
    const ALL_IS_WELL: [&str; 7] = ["", "0", "200", "ok", "success", "none", "null"];
    match value {
        Value::Null => false,
        Value::Bool(is_set) => *is_set,
        Value::Number(code) => !matches!(code.as_f64(), Some(0.0 | 200.0)),
        Value::String(text) => !ALL_IS_WELL.iter().any(|word| text.eq_ignore_ascii_case(word)),
        Value::Array(items) => items.iter().any(is_bad_news),
        Value::Object(fields) => fields.values().any(is_bad_news),
    }
}
