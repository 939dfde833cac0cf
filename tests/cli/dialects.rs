//! The replies of other servers and gateways.

use crate::mock::{Mock, Response, sleep, stream};
use crate::support::{Run, Sim};
use serde_json::{Value, json};

const SAVED: &str = "--dataset builtin -n 2 --save-output";

/// A server that answers every completion request with this stream, including the trial request. A gap
/// gives each event its own timestamp.
fn replaying(name: &str, gap_ms: u64) -> Mock {
    let stream = stream(name);
    Mock::scripted(move |request, response| {
        if request.path.ends_with("completions") {
            response.replay(&stream, gap_ms)
        } else {
            response.usual()
        }
    })
}

fn served(name: &str, flags: &str) -> Run {
    Run::against(&replaying(name, 0).url, flags, 0)
}

fn last_record(run: &Run) -> Value {
    run.records().pop().unwrap()
}

/// Sends four requests, of which `script` answers the last. Checks that only the last request fails,
/// and returns its error message.
fn failure(flags: &str, script: impl Fn(&mut Response) + Send + Sync + 'static) -> String {
    let mock = Mock::start(move |request, response| {
        if request.index() == Some(3) { script(response) } else { response.complete(0) }
    });
    let run = Run::against(&mock.url, flags, 0);
    assert_eq!((run.figure("requests.ok"), run.figure("requests.failed")), (3.0, 1.0));
    last_record(&run)["error"]["message"].as_str().unwrap().to_owned()
}

fn failure_of(flags: &str, stream: String) -> String {
    failure(flags, move |response| response.replay(&stream, 0))
}

#[test]
fn an_error_in_an_sse_comment_fails_the_request_with_its_message() {
    let whole = stream("error-in-comment");
    for stream in [whole.replace("data: [DONE]\n\n", ""), whole] {
        assert_eq!(failure_of("-n 4", stream), "worker 3 stopped answering");
    }
}

#[test]
fn an_error_in_base_resp_fails_streamed_or_not() {
    assert_eq!(failure_of("-n 4", stream("error-in-base-resp")), "too many requests this minute");
    let whole = json!({
        "choices": [{ "message": { "content": "Tides" }, "finish_reason": "stop" }],
        "base_resp": { "status_code": 1027, "status_msg": "output withheld" },
    });
    assert_eq!(
        failure("-n 4 --no-stream", move |response| response.page(200, &whole)),
        "output withheld"
    );
}

#[test]
fn a_reply_with_no_output_and_no_count_fails() {
    assert!(failure_of("-n 4", stream("empty-reply")).contains("no output"));
}

#[test]
fn a_null_event_changes_nothing() {
    let record = last_record(&served("null-event", SAVED));
    assert_eq!((&record["status"], &record["output_tokens"]), (&"ok".into(), &5.into()));
}

#[test]
fn a_message_beside_the_delta_changes_nothing() {
    let record = last_record(&served("message-and-delta", SAVED));
    assert_eq!(record["output"]["content"], "Tides follow the moon.");
    assert_eq!(record["output_tokens"], 4);
}

#[test]
fn text_beside_the_delta_counts_once() {
    let record = last_record(&served("text-and-delta", SAVED));
    assert_eq!(record["output"]["content"], "Tides follow the moon.");
}

#[test]
fn content_in_parts_is_text_and_reasoning() {
    let record = last_record(&Run::against(&replaying("content-parts", 5).url, SAVED, 0));
    assert_eq!(record["output"]["reasoning"], "They ask about tides.");
    assert_eq!(record["output"]["content"], "Tides follow the moon.");
    assert_eq!(record["answer_us"], record["events_us"][4]);
}

#[test]
fn usage_in_the_choice_is_exact() {
    let run = served("usage-in-choice", SAVED);
    assert_eq!((run.figure("total_input_tokens"), run.figure("total_output_tokens")), (80.0, 10.0));
    assert!(!run.warns("tokens_estimated"));
}

#[test]
fn cached_tokens_beside_the_totals_are_found() {
    assert_eq!(last_record(&served("cached-beside-totals", SAVED))["cached_tokens"], 32);
}

#[test]
fn many_tokens_in_an_event_are_not_called_speculation() {
    let mock = replaying("many-tokens-an-event", 5);
    let run = Run::against(&mock.url, &format!("{SAVED} --ignore-eos --output-tokens 44"), 0);
    assert!(run.figure("total_output_tokens") == 88.0 && !run.warns("synthetic_speculation"));
}

fn token_event(text: &str) -> String {
    let choice = json!({ "index": 0, "delta": { "content": text }, "finish_reason": null });
    format!("data: {}\n\n", json!({ "id": "x".repeat(110), "choices": [choice] }))
}

fn ending(usage: Value) -> String {
    let choice = json!({ "delta": {}, "finish_reason": "length" });
    format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice], "usage": usage }))
}

/// A server that generates a token every 10 ms, behind a buffering proxy. The proxy forwards only full
/// blocks, and the remainder at the end.
fn behind_buffer(block_bytes: usize) -> Mock {
    Mock::start(move |request, response| {
        let tokens = request.body["max_tokens"].as_u64().unwrap();
        let mut held = String::new();
        for _ in 0..tokens {
            sleep(10);
            held += &token_event(" word");
            let full = held.len() - held.len() % block_bytes;
            if full > 0 {
                response.chunk(held.drain(..full).as_str());
            }
        }
        let usage =
            json!({ "prompt_tokens": request.prompt_tokens(), "completion_tokens": tokens });
        response.chunk(&(held + &ending(usage)));
        response.end();
    })
}

#[test]
#[ignore = "needs real time"]
fn a_stream_passed_on_in_blocks_is_buffered() {
    for (block_bytes, tokens) in [(4096, 40), (4096, 6), (1024, 100), (512, 12)] {
        let flags = format!("-c 8 -n 8 --output-tokens {tokens}");
        let run = Run::against(&behind_buffer(block_bytes).url, &flags, 0);
        // The client does not count a reply as buffered if the test machine itself stalled.
        assert!(run.figure("replies.buffered") >= 4.0, "{block_bytes} bytes, {tokens} tokens");
        assert!(run.warns("buffered"));
    }
}

#[test]
fn llama_cpps_bursts_of_drafts_are_not_buffering() {
    let sim = Sim::start("--dialect llama.cpp --draft-tokens 8 --acceptance 1 --step 30ms");
    let run = Run::against(&sim.url, "-c 8 -n 8 --output-tokens 100", 0);
    assert!(!run.warns("buffered") && run.figure("tokens_per_step.mean") == 9.0);
}

/// A run against a server that sends these texts 10 ms apart, and then this usage.
fn paced(flags: &str, texts: Vec<&'static str>, usage: Value) -> Run {
    let mock = Mock::start(move |_, response| {
        for text in &texts {
            sleep(10);
            response.chunk(&token_event(text));
        }
        response.chunk(&ending(usage.clone()));
        response.end();
    });
    Run::against(&mock.url, flags, 0)
}

/// Checks that each of the mock's events counts as one step of one token, even on a busy machine.
#[track_caller]
fn assert_a_token_a_step(run: &Run) {
    assert_eq!(run.figure("tokens_per_step.mean"), 1.0);
    let gap = run.figure("itl_ms.mean");
    for name in ["tpot_ms.mean", "step_ms.mean"] {
        assert!((run.figure(name) / gap - 1.0).abs() < 0.01, "{name} is not {gap}");
    }
    assert!(!run.warns("synthetic_speculation"));
}

#[test]
fn reasoning_that_was_never_streamed_does_not_count_in_the_token_timings() {
    for (completion, total) in [(100, 110), (20, 110)] {
        let usage = json!({
            "prompt_tokens": 10,
            "completion_tokens": completion,
            "total_tokens": total,
            "completion_tokens_details": { "reasoning_tokens": 80 },
        });
        let run = paced("-c 4 -n 4 --output-tokens 100", vec![" word"; 20], usage);
        assert_a_token_a_step(&run);
        assert_eq!(last_record(&run)["output_tokens"], completion);
    }
}

#[test]
fn tokens_that_split_a_character_count_as_separate_steps_or_give_no_step_time() {
    let usage = json!({ "prompt_tokens": 10, "completion_tokens": 30 });
    assert_a_token_a_step(&paced("-c 4 -n 4", ["", "", "한"].repeat(10), usage.clone()));
    let run = paced("-c 4 -n 4", vec!["한"; 10], usage);
    assert!(run.cell()["tokens_per_step"].is_null() && run.cell()["step_ms"].is_null());
    assert!(run.cell()["missing"]["step_ms"].as_str().unwrap().contains("parts of one character"));
}
