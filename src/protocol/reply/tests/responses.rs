//! Replies of OpenAI's Responses.

use super::*;
use serde_json::{Value, json};

fn event(kind: &str, mut fields: Value) -> Value {
    fields["type"] = format!("response.{kind}").into();
    fields
}

fn piece(kind: &str, text: &str) -> Value {
    event(&format!("{kind}.delta"), json!({ "delta": text, "logprobs": [] }))
}

fn ending(kind: &str, response: Value) -> Value {
    event(kind, json!({ "response": response }))
}

#[test]
fn only_deltas_and_the_names_of_calls_are_tokens() {
    let message =
        json!({ "type": "message", "content": [{ "type": "output_text", "text": "Yes" }] });
    let usage = json!({
        "input_tokens": 100,
        "input_tokens_details": { "cached_tokens": 80, "cache_write_tokens": 20 },
        "output_tokens": 6,
        "output_tokens_details": { "reasoning_tokens": 2 },
    });
    let (reply, outcome) = typed(
        "responses",
        &[
            ending("created", json!({ "status": "in_progress", "error": null })),
            piece("reasoning_text", "s"),
            piece("reasoning_summary_text", "o"),
            event("output_item.added", json!({ "item": { "type": "message", "content": [] } })),
            piece("output_text", "Yes"),
            event("output_text.done", json!({ "text": "Yes" })),
            event("output_item.done", json!({ "item": message })),
            event("code_interpreter_call_code.done", json!({ "code": "1 + 1" })),
            event(
                "output_item.added",
                json!({ "item": { "type": "function_call", "name": "f", "arguments": "" } }),
            ),
            piece("function_call_arguments", "{}"),
            ending(
                "completed",
                json!({ "status": "completed", "output": [message], "usage": usage }),
            ),
        ],
    );
    assert_eq!(outcome, Ok(()));
    assert_eq!(times(&reply), [2, 3, 5, 9, 10]);
    assert_eq!([&reply.reasoning, &reply.content, &reply.calls], ["so", "Yes", "f{}"]);
    assert_eq!(counts(&reply), [100, 80, 6].map(Some));
    assert_eq!((reply.reasoning_tokens, reply.answer_at()), (Some(2), Some(5)));
}

#[test]
fn success_is_a_response_that_completed_or_reached_its_limit() {
    let failure = |last: &[Value]| {
        let events = [&[piece("output_text", "a")], last].concat();
        typed("responses", &events).1.err().map(|failure| (failure.kind, failure.message))
    };
    let incomplete =
        |reason| json!({ "status": "incomplete", "incomplete_details": { "reason": reason } });
    assert_eq!(failure(&[ending("completed", json!({}))]), None);
    assert_eq!(failure(&[ending("incomplete", incomplete("max_output_tokens"))]), None);
    for last in [
        ending("incomplete", incomplete("content_filter")),
        ending("incomplete", json!({ "status": "completed" })),
        ending("completed", json!({ "status": "cancelled" })),
    ] {
        assert_eq!(failure(&[last]).unwrap().0, FailureKind::Aborted);
    }
    assert_eq!(
        failure(&[event("output_text.done", json!({ "text": "a" }))]).unwrap().0,
        FailureKind::Truncated
    );

    let again = [ending("created", json!({})), ending("completed", json!({}))];
    assert_eq!(failure(&again).unwrap().0, FailureKind::Malformed);

    let error = json!({ "code": "server_error", "message": "it broke" });
    for last in [
        ending(
            "failed",
            json!({ "instructions": "Be brief.", "status": "failed", "error": error }),
        ),
        json!({ "type": "error", "code": "server_error", "message": "it broke" }),
        json!({ "error": error }),
    ] {
        let events = [last, ending("completed", json!({}))];
        assert_eq!(failure(&events), Some((FailureKind::ErrorEvent, "it broke".to_owned())));
    }
}

#[test]
fn a_whole_response_has_its_items_or_its_error() {
    let whole = |body: Value| read_as("responses", [(7, body.to_string().as_bytes())]);
    let output = json!([
        { "type": "reasoning", "summary": [], "content": [{ "type": "reasoning_text", "text": "so" }] },
        { "type": "message", "content": [{ "type": "refusal", "refusal": "No" }] },
        { "type": "function_call", "name": "f", "arguments": "{}" },
    ]);
    let (reply, outcome) =
        whole(json!({ "object": "response", "status": "completed", "output": output }));
    assert_eq!(outcome, Ok(()));
    assert_eq!([&reply.reasoning, &reply.content, &reply.calls], ["so", "No", "f{}"]);
    let failed =
        json!({ "object": "response", "status": "failed", "error": { "message": "it broke" } });
    assert_eq!(whole(failed).1.unwrap_err().message, "it broke");
    assert!(
        whole(json!({ "object": "response", "status": "queued", "output": output })).1.is_err()
    );
}

#[test]
fn real_servers_replies_give_their_own_counts() {
    for (name, cached, events) in [
        ("llama-responses-stream", 35, 5),
        ("llama-responses-whole", 35, 0),
        ("vllm-responses-stream", 0, 5),
        ("vllm-responses-whole", 0, 0),
    ] {
        let (reply, outcome) =
            read_as("responses", capture(name).chunks(7).map(|bytes| (1, bytes)));
        assert_eq!(outcome, Ok(()), "{name}");
        assert_eq!(counts(&reply), [36, cached, 5].map(Some), "{name}");
        assert_eq!(reply.events.len(), events, "{name}");
        assert_eq!(reply.content.matches("I'm sorry for ").count(), 1, "{name}");
    }
}
