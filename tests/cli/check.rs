//! The checks before any load: the flags, the server's dialect, and one real request.

use crate::mock::Mock;
use crate::support::{Place, Run, Sim};
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
#[ignore = "needs real time"]
fn a_refusal_stops_the_run_and_is_shown_and_saved() {
    for (status, body, words, cause) in [
        (400, r#"{"detail": "no chat template"}"#, "no chat template", "--api completions"),
        (401, r#"{"error":"Unauthorized"}"#, "Unauthorized", "--api-key"),
        (404, "Not Found", "Not Found", "Check the path"),
        (502, "<html><h1>Bad Gateway</h1></html>", "Bad Gateway", "A proxy answered"),
    ] {
        let mock = Mock::scripted(move |request, response| {
            if request.body.is_null() { response.usual() } else { response.page(status, body) }
        });
        let run = Run::against(&mock.url, "-c 1,2", 1);
        assert!(
            !run.output.says(&format!("HTTP {status}")).says(words).says(cause).has("tok/s")
                && mock.load().is_empty()
        );
        assert_eq!(run.place.json("out/servers/1/check.json")["body"], body);
        assert!(
            run.cells()
                .iter()
                .all(|cell| cell["status"] == "failed" && cell["output_tokens_per_s"].is_null())
        );
        run.place.inferload(&format!("check --url {}", mock.url)).exits(1).says(words);
    }
}

#[test]
fn a_strict_server_gets_only_the_fields_it_accepts() {
    let mock = Mock::scripted(|request, response| {
        let known = |key: &String| {
            ["model", "messages", "max_tokens", "stream", "stream_options", "temperature"]
                .contains(&key.as_str())
        };
        match request.body.as_object() {
            _ if request.path != "/v1/chat/completions" => response.page(404, ""),
            Some(fields) if fields.keys().all(known) => response.complete(0),
            _ => response.page(400, "Extra inputs are not permitted"),
        }
    });
    let run = Run::against(&mock.url, "-n 2 --model gemma4:e4b", 0);
    run.output.says("2/0").says("omit them: ignore_eos");
    assert!(mock.load().iter().all(|request| request.body["model"] == "gemma4:e4b"
        && request.body["stream_options"]["include_usage"] == true));
}

#[test]
fn check_names_the_server_and_its_limits() {
    let sim = Sim::start("--dialect llama.cpp --slots 4 --context 2k");
    let place = Place::new();
    place
        .inferload(&format!("check --url {}/v1/", sim.url))
        .exits(0)
        .says("llama.cpp · sim · 4 slots · context 2,048");
    assert_eq!(place.inferload(&format!("check --url {} --json", sim.url)).json()["slots"], 4);
    let run = Run::against(&sim.url, "-n 1 --input-tokens 64,2k --output-tokens 4", 0);
    assert_eq!(
        run.cells().iter().map(|cell| cell["status"].clone()).collect::<Vec<_>>(),
        ["ok", "skipped"]
    );
    run.output.says("do not fit the server's context of 2,048");
}

#[test]
#[ignore = "needs real time"]
fn a_loading_server_is_waited_for_only_on_request() {
    let asked = AtomicUsize::new(0);
    let mock = Mock::scripted(move |request, response| {
        if request.path != "/metrics" && asked.fetch_add(1, SeqCst) < 8 {
            response.page(503, json!({ "error": { "message": "Loading model" } }))
        } else {
            response.usual()
        }
    });
    Place::new()
        .inferload(&format!("check --url {}", mock.url))
        .exits(1)
        .says("Loading model")
        .says("--wait");
    Place::new().inferload(&format!("check --url {} --wait 60s", mock.url)).exits(0);
}

#[test]
#[ignore = "needs real time"]
fn a_server_that_finishes_loading_during_the_check_is_still_identified() {
    let trials = AtomicUsize::new(0);
    let mock = Mock::scripted(move |request, response| {
        let trials_before = trials.fetch_add(usize::from(!request.body.is_null()), SeqCst);
        if trials_before == 0 { response.page(503, "Loading model") } else { response.usual() }
    });
    let output = Place::new().inferload(&format!("check --url {} --json", mock.url));
    assert_eq!(output.exits(0).json()["model"], "mock");
}

#[test]
fn bad_flags_are_named_and_leave_nothing_behind() {
    let mock = Mock::healthy();
    let place = Place::new();
    for (flags, named) in [
        ("-c 0", "--concurrency"),
        ("--rate inf", "--rate"),
        ("-d soon", "--duration"),
        ("--input-tokens 2k..1k", "--input-tokens"),
        ("--arrival constant", "--rate"),
        ("--extra-body [1]", "--extra-body"),
        (r#"--extra-body {"n":2}"#, "--concurrency"),
        ("--header oops", "--header"),
        ("--cpus 1000", "--cpus"),
        ("--url ftp://host", "--url"),
    ] {
        place.inferload(&format!("run --url {} {flags}", mock.url)).exits(2).says(named);
    }
    place.inferload("run").exits(2).says("--url");
    assert!(place.files().is_empty() && mock.seen.connections.load(SeqCst) == 0);
}
