//! Replies of Anthropic's Messages.

use super::*;
use crate::model::record::Unseen;
use serde_json::{Value, json};

fn start(usage: Value) -> Value {
    json!({ "type": "message_start", "message": { "content": [], "usage": usage } })
}

fn block(block: Value) -> Value {
    json!({ "type": "content_block_start", "index": 0, "content_block": block })
}

fn piece(kind: &str, field: &str, text: &str) -> Value {
    json!({ "type": "content_block_delta", "index": 0, "delta": { "type": kind, field: text } })
}

fn text(text: &str) -> Value {
    piece("text_delta", "text", text)
}

fn ending(reason: impl Into<Value>, usage: Value) -> Value {
    json!({ "type": "message_delta", "delta": { "stop_reason": reason.into() }, "usage": usage })
}

fn stop() -> Value {
    json!({ "type": "message_stop" })
}

#[test]
fn only_thinking_text_and_calls_are_tokens() {
    let (reply, outcome) = typed(
        "messages",
        &[
            start(json!({ "input_tokens": 9, "output_tokens": 1 })),
            json!({ "type": "ping" }),
            block(json!({ "type": "thinking", "thinking": "" })),
            piece("thinking_delta", "thinking", "so"),
            piece("signature_delta", "signature", "abc"),
            json!({ "type": "content_block_stop", "index": 0 }),
            block(json!({ "type": "text", "text": "" })),
            text("Yes"),
            text("\n"),
            json!({ "type": "a_new_event", "text": "no" }),
            block(json!({ "type": "tool_use", "id": "a", "name": "f", "input": {} })),
            piece("input_json_delta", "partial_json", r#"{"x":1}"#),
            ending("tool_use", json!({ "output_tokens": 12 })),
            stop(),
        ],
    );
    assert_eq!(outcome, Ok(()));
    assert_eq!(times(&reply), [4, 8, 9, 11, 12]);
    assert_eq!([&reply.reasoning, &reply.content, &reply.calls], ["so", "Yes\n", r#"f{"x":1}"#]);
    assert_eq!(reply.answer_at(), Some(8));
    assert_eq!(counts(&reply), [Some(9), None, Some(12)]);
}

#[test]
fn the_prompt_is_the_sum_of_its_parts_and_a_later_count_replaces_an_earlier() {
    let parts = json!({ "input_tokens": 4, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 16 });
    for (first, last, cached) in [
        (parts.clone(), json!({}), Some(80)),
        (parts.clone(), parts.clone(), Some(80)),
        (json!({ "input_tokens": 100 }), parts.clone(), Some(80)),
        (parts.clone(), json!({ "input_tokens": 4 }), Some(80)),
        // Ollama sends an estimate first, and gateways fill in zeros.
        (json!({ "input_tokens": 73 }), json!({ "input_tokens": 100 }), None),
        (parts.clone(), json!({ "input_tokens": 0 }), Some(80)),
    ] {
        let mut usage = last.clone();
        usage["output_tokens"] = 1.into();
        let (reply, _) = typed(
            "messages",
            &[start(first.clone()), text("a"), ending("end_turn", usage), stop()],
        );
        assert_eq!(counts(&reply), [Some(100), cached, Some(1)], "{first} and then {last}");
    }
}

#[test]
fn unsent_thinking_is_excluded_if_counted_and_otherwise_hides_the_token_rate() {
    let reply = |thinking: &[Value], usage: Value| {
        let answer = [text("Yes"), text(" it"), text(" is"), ending("end_turn", usage), stop()];
        let (reply, outcome) = typed("messages", &[thinking, &answer].concat());
        assert_eq!(outcome, Ok(()));
        (reply.unstreamed_tokens(), reply.unseen())
    };
    let signature = piece("signature_delta", "signature", "abc");
    let omitted = [signature.clone()];
    let redacted = [block(json!({ "type": "redacted_thinking", "data": "abc" }))];
    let summary = [piece("thinking_delta", "thinking", "I agree."), signature];
    let counted =
        json!({ "output_tokens": 303, "output_tokens_details": { "thinking_tokens": 300 } });
    assert_eq!(reply(&omitted, counted.clone()), (300, None));
    assert_eq!(reply(&summary, counted), (0, Some(Unseen::Tokens)));
    for hidden in [&omitted[..], &redacted, &summary] {
        assert_eq!(reply(hidden, json!({ "output_tokens": 303 })), (0, Some(Unseen::Tokens)));
    }
    // vLLM and llama.cpp send all of the thinking, and also a signature.
    assert_eq!(reply(&summary, json!({ "output_tokens": 9 })), (0, None));
}

#[test]
fn a_gateways_counts_and_notices_are_accepted_but_a_second_start_fails() {
    let first = start(json!({ "input_tokens": 20.0, "cache_read_input_tokens": -1 }));
    let rest = [text("b"), ending("end_turn", json!({ "output_tokens": 2.0 })), stop()];
    let with =
        |event: Value| typed("messages", &[&[first.clone(), text("a"), event], &rest[..]].concat());
    let (reply, outcome) = with(json!({ "type": "notice", "message": "still here" }));
    assert_eq!((outcome, counts(&reply)), (Ok(()), [Some(20), None, Some(2)]));
    assert_eq!(
        with(first.clone()).1.unwrap_err().message,
        "the reply restarted in the middle of the stream"
    );
}

#[test]
fn success_requires_a_normal_stop_reason() {
    let failure = |rest: &[Value]| {
        let events = [&[start(json!({ "input_tokens": 9 })), text("a")], rest].concat();
        typed("messages", &events).1.err().map(|failure| (failure.kind, failure.message))
    };
    let ended = |reason: &str| ending(reason, json!({ "output_tokens": 1 }));
    for reason in ["end_turn", "max_tokens", "stop_sequence", "model_context_window_exceeded"] {
        assert_eq!(failure(&[ended(reason), stop()]), None, "{reason}");
    }
    assert_eq!(failure(&[ended("refusal"), stop()]).unwrap().0, FailureKind::Aborted);
    let truncated = |message: &str| Some((FailureKind::Truncated, message.to_owned()));
    assert_eq!(failure(&[ended("end_turn")]), None);
    assert_eq!(
        failure(&[]),
        truncated("the reply ended with no finish reason and no message_stop")
    );
    // This is how vLLM reports an abort.
    assert_eq!(
        failure(&[ending(Value::Null, json!({ "output_tokens": 1 })), stop()]),
        truncated("the reply had no finish reason")
    );

    let broke = Some((FailureKind::ErrorEvent, "it broke".to_owned()));
    let error =
        json!({ "type": "error", "error": { "type": "overloaded_error", "message": "it broke" } });
    assert_eq!(failure(std::slice::from_ref(&error)), broke);
    assert_eq!(failure(&[error, ended("end_turn"), stop()]), broke);
    assert_eq!(
        failure(&[json!({ "code": 500, "message": "it broke", "type": "server_error" })]),
        broke
    );
    assert_eq!(
        failure(&[json!({ "error": { "message": "it broke" } }), ended("end_turn"), stop()]),
        broke
    );
}

#[test]
fn a_whole_message_has_its_blocks_and_a_chat_completion_is_malformed() {
    let whole = |body: Value| read_as("messages", [(7, body.to_string().as_bytes())]);
    let (reply, outcome) = whole(json!({
        "type": "message",
        "content": [{ "type": "thinking", "thinking": "so" }, { "type": "tool_use", "name": "f", "input": { "x": 1 } }],
        "stop_reason": "tool_use",
        "usage": { "input_tokens": 3, "output_tokens": 9 },
    }));
    assert_eq!(outcome, Ok(()));
    assert_eq!([&reply.reasoning, &reply.calls], ["so", r#"f{"x":1}"#]);
    let chat = json!({ "choices": [{ "message": { "content": "a" }, "finish_reason": "stop" }] });
    assert_eq!(whole(chat).1.unwrap_err().kind, FailureKind::Malformed);
}

#[test]
fn real_servers_replies_give_their_own_counts() {
    for (name, cached, events) in [
        ("llama-messages-stream", 24, 5),
        ("llama-messages-whole", 35, 0),
        ("vllm-messages-stream", 0, 5),
        ("vllm-messages-whole", 0, 0),
    ] {
        let (reply, outcome) = read_as("messages", capture(name).chunks(7).map(|bytes| (1, bytes)));
        assert_eq!(outcome, Ok(()), "{name}");
        assert_eq!(counts(&reply), [36, cached, 5].map(Some), "{name}");
        assert_eq!(reply.events.len(), events, "{name}");
        assert!(reply.content.starts_with("I'm sorry for "), "{name}");
    }
}
