//! Finds the server's own message in an error body.

use crate::model::text::shorten;
use serde_json::Value;

const LONGEST_MESSAGE: usize = 1000;

/// Where servers put an error's message, as JSON pointers. The most informative location comes first.
const MESSAGE_POINTERS: [&str; 15] = [
    "/error/message",
    "/error/msg",
    "/error",
    "/choices/0/error/message",
    "/choices/0/error",
    "/x_groq/error",
    "/base_resp/status_msg",
    "/errors/0/message",
    "/0/error/message",
    "/error_message",
    "/error_msg",
    "/message",
    "/msg",
    "/detail",
    "",
];

/// The message in any of the error formats that servers use. If no format matches, returns the body itself.
pub fn of_error(body: &[u8]) -> String {
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let text = String::from_utf8_lossy(body);
    let words: Vec<&str> = within(&json).unwrap_or(&text).split_whitespace().collect();
    match shorten(&words.join(" "), LONGEST_MESSAGE) {
        message if message.is_empty() => "(no message)".to_owned(),
        message => message,
    }
}

pub(super) fn within(json: &Value) -> Option<&str> {
    let mut messages =
        MESSAGE_POINTERS.iter().filter_map(|pointer| json.pointer(pointer)?.as_str());
    messages.find(|message| !message.trim().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_shape_gives_its_message() {
        for body in [
            r#"{"error":{"message":"too long","code":400}}"#,
            r#"{"object":"error","message":"too long"}"#,
            r#"{"error":"too long"}"#,
            r#"{"detail":"too long"}"#,
            "too\n  long\n",
        ] {
            assert_eq!(of_error(body.as_bytes()), "too long");
        }
    }
}
