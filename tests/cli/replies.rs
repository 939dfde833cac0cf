//! Unusual replies that must be counted correctly, and bad replies that must not pass.

use crate::mock::{Mock, stream};
use crate::support::{Run, figure};
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A server that answers each request of a cell with this stream.
fn replaying(stream: String) -> Mock {
    Mock::start(move |_, response| response.replay(&stream, 0))
}

/// The stream has five tokens in 50 ms, and finishes 450 ms later with a count of 50.
#[test]
#[ignore = "needs real time"]
fn tokens_that_are_generated_but_never_sent_count_in_the_latency() {
    let flags = "--ignore-eos --output-tokens 50 -n 2";
    let run = Run::against(&replaying(stream("silent-tail")).url, flags, 0);
    assert!(run.figure("e2e_ms.p50") >= 500.0 && run.warns("silent_tail"));
    for record in run.measured() {
        let events = record["events_us"].as_array().unwrap();
        assert!(events.len() == 6 && figure(&record, "events_us.5") >= 500e3, "{record}");
    }

    let only_late =
        stream("silent-tail").replace(r#""completion_tokens":50"#, r#""completion_tokens":5"#);
    let run = Run::against(&replaying(only_late).url, flags, 0);
    assert_eq!(run.measured()[0]["events_us"].as_array().unwrap().len(), 5);
    assert!(!run.warns("silent_tail"));
}

/// A server that answers every request of any API with this stream, including the trial request.
fn always(stream: String) -> Mock {
    Mock::scripted(move |request, response| {
        if request.body.is_object() { response.replay(&stream, 0) } else { response.usual() }
    })
}

const SAVED: &str = "--dataset builtin -n 2 --save-output";

#[test]
#[ignore = "needs real time"]
fn arguments_that_come_only_when_a_call_is_done_are_timed_and_saved_once() {
    let only_when_done = stream("arguments-when-done");
    let delta = json!({ "type": "response.function_call_arguments.delta", "delta": r#"{"port":"Ness","days":3}"# });
    let done = "event: response.function_call_arguments.done";
    let also_before = only_when_done.replace(done, &format!("data: {delta}\n\n{done}"));
    for stream in [only_when_done, also_before] {
        let run = Run::against(&always(stream).url, &format!("--api responses {SAVED}"), 0);
        assert!(run.figure("e2e_ms.p50") >= 260.0);
        assert_eq!(
            run.measured()[0]["output"]["tool_calls"],
            r#"tide_table{"port":"Ness","days":3}"#
        );
    }
}

#[test]
fn an_unnamed_error_event_fails_a_response_that_then_completes() {
    let healthy = stream("arguments-when-done").replace("200 ms", "0 ms");
    let error = json!({ "type": "response.error", "message": "the worker died" });
    let completed = "event: response.completed";
    let failing = healthy.replace(completed, &format!("data: {error}\n\n{completed}"));
    let mock = Mock::scripted(move |request, response| match request.index() {
        Some(3) => response.replay(&failing, 0),
        _ if request.body.is_object() => response.replay(&healthy, 0),
        _ => response.usual(),
    });
    let run = Run::against(&mock.url, "--api responses --dataset builtin -n 4", 0);
    assert_eq!(run.measured()[3]["error"]["message"], "the worker died");
}

#[test]
fn a_stop_reason_ends_a_message_without_its_last_event() {
    let run =
        Run::against(&always(stream("no-message-stop")).url, &format!("--api messages {SAVED}"), 0);
    assert_eq!(run.figure("requests.ok"), 2.0);
    assert_eq!(run.measured()[0]["output"]["content"], "Tides follow the moon.");
}

#[test]
fn empty_choices_as_an_object_and_a_comment_of_no_errors_are_harmless() {
    let healthy = stream("silent-tail").replace("450 ms", "0 ms");
    for stream in
        [healthy.replace(r#""choices":[]"#, r#""choices":{}"#), format!(": error=0\n\n{healthy}")]
    {
        let run = Run::against(&replaying(stream).url, "--output-tokens 50 -n 2", 0);
        assert_eq!((run.figure("requests.ok"), run.figure("total_output_tokens")), (2.0, 100.0));
    }
}

#[test]
fn a_trial_is_tried_again_if_its_stream_says_that_the_server_is_overloaded() {
    let tries = AtomicUsize::new(0);
    let error = json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } });
    let mock = Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/messages" if tries.fetch_add(1, SeqCst) == 0 => {
            response.replay(&format!("event: error\ndata: {error}\n\n"), 0)
        }
        "/v1/messages" => response
            .replay(&(stream("no-message-stop") + "data: {\"type\":\"message_stop\"}\n\n"), 0),
        _ => response.usual(),
    });
    assert_eq!(
        Run::against(&mock.url, &format!("--api messages {SAVED}"), 0).figure("requests.ok"),
        2.0
    );
}

#[test]
fn failures_in_the_warm_up_are_counted_and_quoted() {
    let failing = |first: usize| {
        let seen = AtomicUsize::new(0);
        Mock::start(move |request, response| {
            if !request.is_measured() && seen.fetch_add(1, SeqCst) < first {
                response.page(500, "CUDA out of memory");
            } else {
                response.complete(0);
            }
        })
    };
    let run = Run::against(&failing(7).url, "-c 4 -n 8 --warmup 16", 0);
    assert_eq!((run.figure("warmup_failures.count"), run.figure("requests.ok")), (7.0, 8.0));
    run.output.says("7 requests failed during the warm-up").says("CUDA out of memory");

    let run = Run::against(&failing(usize::MAX).url, "-c 4 -n 8 --warmup 60s", 1);
    assert!(run.figure("requests.failed") > 0.0 && !run.output.has("0/0"));
}

#[test]
fn a_failure_while_the_cache_is_warmed_is_counted_too() {
    // The prompts do not depend on the server's replies, so a first run shows which prompt warms the
    // cache.
    let flags = "-n 2 --input-tokens 200 --shared-prefix 100 --salt pepper";
    let healthy = Mock::healthy();
    Run::against(&healthy.url, flags, 0);
    let primer = healthy
        .seen
        .requests
        .lock()
        .unwrap()
        .iter()
        .rfind(|it| it.id().is_none() && it.body.is_object())
        .unwrap()
        .prompt();
    let tries = AtomicUsize::new(0);
    let mock = Mock::scripted(move |request, response| {
        if request.prompt() == primer && tries.fetch_add(1, SeqCst) == 0 {
            response.page(503, "CUDA out of memory");
        } else {
            response.usual();
        }
    });
    Run::against(&mock.url, flags, 0)
        .output
        .says("1 request failed during the warm-up")
        .says("CUDA out of memory");
}
