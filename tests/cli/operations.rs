//! No work is lost when something around a run goes wrong.

mod cost;
mod cpus;
mod flags;
mod resume;

use crate::mock::{Mock, Request, Response, sleep, wait_until};
use crate::support::{Place, Run};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const SHORT: &str = "-n 2 --input-tokens 64 --output-tokens 4";

fn statuses(results: &Value) -> Vec<&str> {
    let cells = results["cells"].as_array().unwrap();
    cells.iter().map(|cell| cell["status"].as_str().unwrap()).collect()
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    for (shell, signal, code, status) in [
        ("trap '' HUP", Signal::HUP, 0, "ok"),
        ("trap '' INT", Signal::INT, 0, "ok"),
        ("trap '' INT", Signal::TERM, 130, "interrupted"),
    ] {
        let was_signalled = Arc::new(AtomicBool::new(false));
        let may_answer = was_signalled.clone();
        let mock = Mock::start(move |_, response| {
            wait_until(|| may_answer.load(SeqCst));
            if status == "ok" { response.complete(0) } else { response.fall_silent() }
        });
        let place = Place::new();
        let client = place.spawn_after(shell, &format!("run --url {} -o out {SHORT}", mock.url));
        assert!(wait_until(|| !mock.load().is_empty()));
        client.signal(signal);
        was_signalled.store(true, SeqCst);
        client.wait().exits(code);
        assert_eq!(statuses(&place.json("out/results.json")), [status]);
    }
}

/// `timeout -s INT` signals the process, and then its group.
#[test]
fn a_duplicated_signal_is_not_a_second_ctrl_c() {
    let mock = Mock::start(|_, response| response.fall_silent());
    let place = Place::new();
    let client = place.spawn(&format!("run --url {} -o out {SHORT}", mock.url));
    assert!(wait_until(|| !mock.load().is_empty()));
    client.signal(Signal::INT);
    // Two signals that are pending together would be delivered as one.
    sleep(1);
    client.signal(Signal::INT);
    client.wait().exits(130);
    assert_eq!(statuses(&place.json("out/results.json")), ["interrupted"]);
}

#[test]
#[ignore = "needs real time"]
fn a_blocked_standard_error_blocks_neither_the_load_nor_the_plan() {
    let place = Place::new();
    let fill_a_pipe = "mkfifo pipe && exec 2<>pipe && head -c 65536 /dev/zero >&2";
    let arguments = format!("run --url {} -o out -c 1,2,3 {SHORT}", Mock::healthy().url);
    let client = place.spawn_after(fill_a_pipe, &arguments);
    assert!(wait_until(|| place.path("out/report.html").exists()));
    client.wait().exits(0).says("Report:");
    assert_eq!(statuses(&place.json("out/results.json")), ["ok"; 3]);
}

fn too_many_requests(response: &mut Response, retry_after: &str) {
    let reply =
        format!("HTTP/1.1 429 X\r\nretry-after: {retry_after}\r\ncontent-length: 4\r\n\r\nslow");
    response.socket.write_all(reply.as_bytes()).unwrap();
}

fn is_chat_outside_load(request: &Request) -> bool {
    request.id().is_none() && request.path == "/v1/chat/completions"
}

#[test]
#[ignore = "needs real time"]
fn a_429_outside_the_load_is_retried_after_the_requested_delay() {
    // The first request is the trial, and the fifth request measures prompt lengths.
    for limited in [0, 4] {
        let times = Arc::new(Mutex::new(Vec::new()));
        let arrivals = times.clone();
        let mock = Mock::scripted(move |request, response| {
            if is_chat_outside_load(request) {
                let mut arrivals = arrivals.lock().unwrap();
                arrivals.push(Instant::now());
                if arrivals.len() == limited + 1 {
                    return too_many_requests(response, "1");
                }
            }
            response.usual();
        });
        let run = Run::against(&mock.url, &format!("-c 1,2,4 {SHORT}"), 0);
        assert_eq!(statuses(&run.results), ["ok"; 3]);
        let times = times.lock().unwrap();
        assert!(times[limited + 1] - times[limited] >= Duration::from_secs(1));
    }
}

#[test]
fn a_429_under_load_is_a_failure_and_a_persistent_429_ends_the_check() {
    let mock = Mock::start(|request, response| match request.index() {
        Some(1) => too_many_requests(response, "0"),
        _ => response.usual(),
    });
    let run = Run::against(&mock.url, "-n 4", 0);
    assert_eq!((run.figure("requests.failed"), mock.measured().len()), (1.0, 4));
    for retry_after in ["0", "86400"] {
        let mock = Mock::scripted(move |_, response| too_many_requests(response, retry_after));
        Run::against(&mock.url, "-n 4", 1).output.says("HTTP 429: slow");
    }
}

#[test]
#[ignore = "needs real time"]
fn one_error_on_any_request_outside_the_load_is_retried() {
    let troubles: [fn(&mut Response); 2] =
        [|response| response.page(502, "Bad Gateway"), |response| response.close_connection()];
    for trouble in troubles {
        let seen = Mutex::new(std::collections::HashSet::new());
        let mock = Mock::scripted(move |request, response| {
            if request.id().is_none() && seen.lock().unwrap().insert(request.path.clone()) {
                trouble(response)
            } else if request.path == "/metrics" {
                response.page(200, "vllm:num_preemptions_total 0")
            } else {
                response.usual()
            }
        });
        let run = Run::against(&mock.url, SHORT, 0);
        assert_eq!(run.cell()["server"]["model"], "mock");
        assert_eq!(run.figure("server.metrics.preemptions"), 0.0);
    }
}

/// A server whose `/tokenize` answers 500 to the calls with these numbers, counted from 0.
fn tokenizing_fails(calls: std::ops::Range<usize>) -> Mock {
    let count = AtomicUsize::new(0);
    Mock::scripted(move |request, response| {
        if request.path != "/tokenize" {
            response.usual()
        } else if calls.contains(&count.fetch_add(1, SeqCst)) {
            response.page(500, json!({ "error": "tokenizer pool is restarting" }))
        } else {
            response.page(200, json!({ "tokens": vec![7; request.prompt_tokens()] }))
        }
    })
}

#[test]
#[ignore = "needs real time"]
fn tokenizing_is_retried_and_then_falls_back_to_usage() {
    for (calls, method) in [(3..4, "server"), (3..usize::MAX, "usage")] {
        let mock = tokenizing_fails(calls);
        let run = Run::against(&mock.url, &format!("-c 1,2,4 {SHORT}"), 0);
        assert_eq!(statuses(&run.results), ["ok"; 3]);
        assert_eq!(run.cell()["workload"]["lengths_by"], method);
        assert!(mock.load().iter().all(|request| request.prompt_tokens() == 64));
    }
    let mock = tokenizing_fails(3..usize::MAX);
    Run::against(&mock.url, "-n 1 --api completions --token-ids", 1)
        .output
        .says("tokenizer pool is restarting");
}

#[test]
#[ignore = "needs real time"]
fn an_outage_while_measuring_lengths_is_not_kept_for_later_cells() {
    let count = AtomicUsize::new(0);
    let mock = Mock::scripted(move |request, response| {
        // The outage starts after the trial, and lasts longer than the retries of one request.
        if is_chat_outside_load(request) && (1..7).contains(&count.fetch_add(1, SeqCst)) {
            response.page(500, "engine is restarting")
        } else {
            response.usual()
        }
    });
    let run = Run::against(&mock.url, &format!("-c 1,2,4 {SHORT}"), 1);
    assert_eq!(statuses(&run.results), ["failed", "ok", "ok"]);
    run.output.says("engine is restarting");
}

#[test]
#[ignore = "needs real time"]
fn running_out_of_files_is_attributed_to_the_client() {
    // The client runs out of files during the measured requests, or before the first measured request.
    for warm_up in ["--warmup 0", ""] {
        let mock = Mock::start(|_, response| response.fall_silent());
        let arguments = format!("run --url {} -o out --rate 100 -n 300 {warm_up}", mock.url);
        let place = Place::new();
        let output = place.spawn_after("ulimit -n 200", &arguments).wait();
        output.says("the client has reached its own limit of 200 open files").says("ulimit -n");
        let cell = &place.json("out/results.json")["cells"][0];
        assert!(crate::support::warns(cell, "client_bound"), "{cell}");
        assert_eq!(cell["sustained"], Value::Null);
    }
}
