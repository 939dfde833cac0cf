//! The client's own pauses and errors.

use crate::mock::{Mock, sleep, wait_until};
use crate::support::{Place, Process, Run, Sim, warns};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Runs against a server that sends a token every 20 ms. Calls `disturb` after the server has sent
/// `tokens` tokens. Returns the cell.
fn disturbed(flags: &str, tokens: u64, disturb: impl FnOnce(&Process)) -> Value {
    let sent = Arc::new(AtomicU64::new(0));
    let counter = sent.clone();
    let mock = Mock::start(move |request, response| {
        for _ in 0..request.body["max_tokens"].as_u64().unwrap() {
            response.tokens(1, 20);
            counter.fetch_add(1, SeqCst);
        }
        response.finish();
    });
    let place = Place::new();
    let client = place.spawn(&format!("run --url {} -o out {flags}", mock.url));
    assert!(wait_until(|| sent.load(SeqCst) >= tokens));
    disturb(&client);
    client.wait().exits(0);
    place.json("out/results.json")["cells"][0].take()
}

fn pause(client: &Process, ms: u64) {
    client.signal(Signal::STOP);
    sleep(ms);
    client.signal(Signal::CONT);
}

fn message<'a>(cell: &'a Value, code: &str) -> &'a str {
    let warnings = cell["warnings"].as_array().unwrap();
    let warning = warnings.iter().find(|warning| warning["code"] == code);
    warning.unwrap_or_else(|| panic!("no {code} in {warnings:?}"))["message"].as_str().unwrap()
}

#[test]
#[ignore = "needs real time"]
fn a_pause_of_the_client_counts_against_no_limit() {
    let limits =
        ["--stall-timeout 2s", "--timeout 4500ms", "--cell-timeout 4500ms", "--watchdog 1s"];
    std::thread::scope(|scope| {
        for limit in limits {
            scope.spawn(move || {
                // The replies last longer than the pause, so the limit is checked while they are in
                // flight. The warm-up is off, because the pause would fall inside it.
                let flags = format!("-c 4 -n 4 --warmup 0 --output-tokens 300 {limit}");
                let cell = disturbed(&flags, 4 * 60, |client| pause(client, 4000));
                assert_eq!(cell["status"], "ok", "{limit}");
                assert_eq!(cell["requests"]["ok"], 4, "{limit}");
                assert!(warns(&cell, "client_bound") && !warns(&cell, "buffered"), "{limit}");
            });
        }
    });
}

#[test]
#[ignore = "needs real time"]
fn a_pause_of_the_client_is_reported_with_its_length() {
    let cell = disturbed("-c 4 -d 3s --output-tokens 32", 200, |client| pause(client, 1000));
    let pauses = cell["client"]["pauses_s"].as_array().unwrap();
    let longest = pauses.iter().filter_map(Value::as_f64).fold(0.0, f64::max);
    assert!((0.9..2.0).contains(&longest), "{pauses:?}");
    assert!(message(&cell, "client_bound").contains(&format!("for {longest:.1} s")));
    assert!(!warns(&cell, "buffered"));
}

#[test]
#[ignore = "needs real time"]
fn tokens_read_too_late_to_be_timed_are_reported() {
    // The client is paused for under 5% of the time, but often enough to affect p99. The warm-up is
    // off, because the pauses would fall inside it.
    let cell = disturbed("-c 32 -n 32 --warmup 0 --output-tokens 250", 32 * 20, |client| {
        for _ in 0..3 {
            pause(client, 70);
            sleep(300);
        }
    });
    assert!(message(&cell, "client_bound").contains("were read late"));
}

#[test]
fn a_body_that_ends_late_after_done_counts_as_the_servers_delay() {
    let mock = Mock::start(|request, response| {
        response.tokens(2, 50);
        let usage = json!({ "prompt_tokens": request.prompt_tokens(), "completion_tokens": 2 });
        response.event(json!({ "choices": [{ "finish_reason": "length" }], "usage": usage }));
        response.event("[DONE]");
        sleep(100);
        response.end();
    });
    let run = Run::against(&mock.url, "-c 4 -n 20 --output-tokens 2", 0);
    assert!(run.figure("client.send_lag_ms.p50") < 50.0);
    assert!(run.figure("client.end_wait_ms.p50") > 50.0);
    assert!(message(run.cell(), "buffered").contains("kept each reply open"));
    assert_eq!(run.figure("replies.buffered"), 0.0);
}

#[test]
#[ignore = "needs real time"]
fn think_time_is_not_a_throughput_collapse() {
    let sim = Sim::start("--step 10ms");
    // All four users think at the same time, for longer than the watchdog's limit.
    let flags = "-c 4 -n 4 --turns 2 --think-time 1500ms --output-tokens 32 --watchdog 1s";
    let run = Run::against(&sim.url, flags, 0);
    assert_eq!(run.cell()["status"], "ok");
    assert_eq!(run.figure("requests.ok"), 8.0);
}
