//! Distinguishes errors from the other things that a server sends with status 200.
//!
//! Ordinary events never reach this module, so it does not need to be fast.

use super::message;
use serde_json::Value;

/// The objects that may hold an error's fields, as JSON pointers.
const ERROR_CONTAINERS: [&str; 5] = ["", "/choices/0", "/x_groq", "/Response", "/0"];

/// Fields whose value says what kind of thing an event is.
const LABELS: [&str; 4] = ["object", "type", "status", "event"];

/// Fields that report an error by themselves, in an event that is not part of a completion.
const OUTCOMES: [&str; 4] = ["code", "status_code", "statusCode", "detail"];

/// An error, or a possible error, that a server sent with status 200.
#[derive(Debug, PartialEq)]
pub enum Complaint {
    Error(String),
    /// A message that counts as an error only if the reply then fails to finish.
    Remark(String),
}

/// Finds an error or a remark in the JSON at the start of `bytes`.
pub fn find(bytes: &[u8]) -> Option<Complaint> {
    let json: Value = serde_json::Deserializer::from_slice(bytes).into_iter().next()?.ok()?;
    let error_text = || message::of_error(json.to_string().as_bytes());
    let has_choice = json["choices"][0].is_object();
    let has_output = is_non_empty(&json["choices"][0]["delta"]["content"])
        || is_non_empty(&json["choices"][0]["message"]["content"])
        || is_non_empty(&json["choices"][0]["text"]);
    let finished = is_non_empty(&json["choices"][0]["finish_reason"]);
    if is_error(&json) || (!has_output && !finished && reports_failure(&json)) {
        return Some(Complaint::Error(error_text()));
    }
    // An exception with no message becomes an empty `error`.
    let has_message = message::within(&json).is_some() || !json["error"].is_null();
    (has_message && !has_choice).then(|| Complaint::Remark(error_text()))
}

/// The cause that an event gives for ending a reply abnormally. None if the event gives no cause.
pub fn cause_of_finish(event: &str, reason: &str) -> Option<String> {
    let json: Value = serde_json::from_str(event).ok()?;
    let choice = &json["choices"][0];
    let mut error_text = message::within(&json);
    if names_an_error(reason.as_bytes()) {
        let texts = [&choice["delta"]["content"], &choice["message"]["content"], &choice["text"]];
        error_text = error_text
            .or(texts.into_iter().find(|text| is_non_empty(text)).and_then(Value::as_str));
    }
    Some(message::of_error(error_text?.as_bytes()))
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
    value.is_empty()
        || indicates_error(&serde_json::from_str(value).unwrap_or_else(|_| value.into()))
}

/// Whether an error asks the client to retry later. Anthropic sends such errors instead of HTTP 429 or 529.
pub fn asks_to_wait(error: &[u8]) -> bool {
    ["overloaded", "rate_limit"]
        .iter()
        .any(|word| memchr::memmem::find(error, word.as_bytes()).is_some())
}

/// Whether a name means an error, as `stream_error` and `ThrottlingException` do.
pub fn names_an_error(name: &[u8]) -> bool {
    ["error", "errcode", "exception", "failed", "failure"]
        .iter()
        .any(|word| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())))
}

fn is_error(json: &Value) -> bool {
    let mut fields =
        ERROR_CONTAINERS.iter().filter_map(|pointer| json.pointer(pointer)?.as_object()).flatten();
    let has_error_field =
        fields.any(|(name, value)| names_an_error(name.as_bytes()) && indicates_error(value));
    let mut labels = LABELS.iter().filter_map(|label| json[label].as_str());
    has_error_field
        || labels.any(|label| names_an_error(label.as_bytes()))
        || indicates_error(&json["base_resp"]["status_code"])
}

fn reports_failure(json: &Value) -> bool {
    OUTCOMES.iter().any(|name| indicates_error(&json[name]))
        || json["status"].as_u64() >= Some(400)
        || json["success"] == false
}

fn is_non_empty(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// Whether an error field's value reports an error. Many servers send their error fields in every event,
/// empty or set to a success code.
fn indicates_error(value: &Value) -> bool {
    const SUCCESS_VALUES: [&str; 7] = ["", "0", "200", "ok", "success", "none", "null"];
    match value {
        Value::Null => false,
        Value::Bool(is_set) => *is_set,
        Value::Number(code) => !matches!(code.as_f64(), Some(0.0 | 200.0)),
        Value::String(text) => !SUCCESS_VALUES.iter().any(|word| text.eq_ignore_ascii_case(word)),
        Value::Array(items) => items.iter().any(indicates_error),
        Value::Object(fields) => fields.values().any(indicates_error),
    }
}
