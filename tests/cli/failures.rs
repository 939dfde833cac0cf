//! A failure never counts as a success, and a success never counts as a failure.

use crate::mock::{Mock, Response, sleep};
use crate::support::Run;
use serde_json::{Value, json};

const FOUR: &str = "-c 2 -n 4";

/// Sends four requests. After the first token, `script` answers the second request. Returns the run and
/// the record of that request.
fn run_with_one_scripted(flags: &str, script: fn(&mut Response)) -> (Run, Value) {
    let mock = Mock::start(move |request, response| {
        response.token("First");
        if request.index() == Some(1) { script(response) } else { response.finish() }
    });
    let run = Run::against(&mock.url, flags, 0);
    let record = run.measured().remove(1);
    (run, record)
}

#[test]
fn an_error_event_is_a_failure_with_its_message() {
    let (run, record) = run_with_one_scripted(FOUR, |response| {
        response.event(json!({ "error": { "message": "engine \u{1b}[2Jdied" } }));
        response.event("[DONE]");
        response.end();
    });
    assert_eq!(
        record["error"],
        json!({ "kind": "error_event", "http_status": 200, "message": "engine \u{1b}[2Jdied" })
    );
    assert_eq!((run.figure("ttft_ms.count"), run.figure("total_output_tokens")), (3.0, 3.0));
    assert!(
        !run.output
            .says("1 of 4 requests failed")
            .says(r"engine \u{1b}[2Jdied")
            .stdout
            .contains('\u{1b}')
    );
}

#[test]
fn a_body_that_just_ends_is_truncated() {
    for script in
        [(|response| response.end()) as fn(&mut Response), |response| response.close_connection()]
    {
        assert_eq!(run_with_one_scripted(FOUR, script).1["error"]["kind"], "truncated");
    }
}

#[test]
fn either_a_finish_reason_or_done_completes_a_reply() {
    let (_, record) = run_with_one_scripted(FOUR, |response| {
        response.event(json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }] }));
        response.close_connection();
    });
    assert_eq!(record["status"], "ok");
    let (run, record) = run_with_one_scripted(FOUR, |response| assert!(response.event("[DONE]")));
    assert_eq!((&record["status"], &record["output_tokens"]), (&"ok".into(), &1.into()));
    assert!(run.warns("tokens_estimated"));
}

#[test]
#[ignore = "needs real time"]
fn silence_and_pings_fail_at_the_stall_limit() {
    fn pings(response: &mut Response) {
        while response.chunk(": ping\n\n") {
            sleep(20);
        }
    }
    for script in [pings as fn(&mut Response), |response: &mut Response| response.fall_silent()] {
        let (run, record) = run_with_one_scripted(&format!("{FOUR} --stall-timeout 1s"), script);
        assert_eq!((&record["error"]["kind"], run.figure("requests.ok")), (&"stall".into(), 3.0));
    }
}

#[test]
#[ignore = "needs real time"]
fn waiting_for_the_first_token_is_not_a_stall_but_can_time_out() {
    let mock = Mock::start(|request, response| {
        match request.index() {
            Some(0) => return response.fall_silent(),
            Some(_) => sleep(1000),
            None => {}
        }
        response.complete(0);
    });
    let run = Run::against(&mock.url, "-c 3 -n 3 --stall-timeout 700ms --timeout 3s", 0);
    assert_eq!(
        (&run.measured()[0]["error"]["kind"], run.figure("requests.ok")),
        (&"timeout".into(), 2.0)
    );
}

#[test]
fn an_endless_event_fails_only_its_request() {
    let (run, record) = run_with_one_scripted(FOUR, |response| {
        assert!(!(0..100).all(|_| response.chunk(&"x".repeat(1 << 20))))
    });
    assert_eq!((&record["error"]["kind"], run.figure("requests.ok")), (&"too_large".into(), 3.0));
}

#[test]
fn a_cell_stops_early_when_most_requests_fail() {
    // If the client has not stopped by request 1,000, it waits there until the cell's time limit.
    let mock = Mock::start(|request, response| match request.index() {
        None | Some(0..10) => response.complete(0),
        Some(10..1000) => response.page(500, r#"{"error":"engine dead"}"#),
        Some(_) => response.fall_silent(),
    });
    let run = Run::against(&mock.url, "-c 2 -n 100000 --cell-timeout 20s", 1);
    assert_eq!((&run.cell()["status"], run.figure("requests.ok")), (&"failed".into(), 10.0));
    assert!(!run.output.says("HTTP 500: engine dead").has("--cell-timeout"));
}

#[test]
fn a_short_reply_counts_the_tokens_that_arrived() {
    let mock = Mock::start(|_, response| {
        response.tokens(24, 0);
        response.finish();
    });
    let run = Run::against(&mock.url, "-n 2 --output-tokens 512", 0);
    assert!(run.warns("short_output") && run.figure("total_output_tokens") == 48.0);
}

#[test]
fn a_non_streaming_reply_with_null_content_has_tokens_but_no_answer() {
    let mock = Mock::scripted(|request, response| {
        assert!(request.body["stream_options"].is_null());
        let choice = json!({ "message": { "content": null }, "finish_reason": "length" });
        response.page(200, json!({ "choices": [choice], "usage": { "prompt_tokens": request.prompt_tokens(), "completion_tokens": 4 } }));
    });
    let run = Run::against(&mock.url, "-n 2 --no-stream --model m", 0);
    assert!(
        run.warns("no_answer") && run.cell()["ttft_ms"].is_null() && run.figure("e2e_ms.p50") > 0.0
    );
    assert_eq!(run.figure("total_output_tokens"), 8.0);
}
