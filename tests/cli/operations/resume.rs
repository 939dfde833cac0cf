//! A run can be resumed however it ended, and the result is still a single run.

use super::{SHORT, statuses};
use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run, figure};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// A server that answers with `before` until the returned flag is set, and then with `after`.
fn changing(
    before: impl Fn(&crate::mock::Request, &mut crate::mock::Response) + Send + Sync + 'static,
    after: fn(&mut crate::mock::Response),
) -> (Mock, Arc<AtomicBool>) {
    let flag = Arc::new(AtomicBool::new(false));
    let has_changed = flag.clone();
    let mock = Mock::scripted(move |request, response| {
        if has_changed.load(SeqCst) { after(response) } else { before(request, response) }
    });
    (mock, flag)
}

/// A server that lists one model. The test can replace the model through the returned value.
fn serving(model: Value) -> (Mock, Arc<Mutex<Value>>) {
    let model = Arc::new(Mutex::new(model));
    let listed = model.clone();
    let mock = Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [*listed.lock().unwrap()] })),
        _ => response.usual(),
    });
    (mock, model)
}

#[test]
fn a_run_that_was_killed_while_waiting_for_its_server_is_resumed() {
    let (mock, is_up) =
        changing(|_, response| response.page(503, "Loading"), |response| response.usual());
    let place = Place::new();
    let command = format!("run --url {} --wait 1m -o out {SHORT}", mock.url);
    let client = place.spawn(&command);
    assert!(wait_until(|| mock.seen.connections.load(SeqCst) > 0));
    client.signal(Signal::KILL);
    client.wait();
    is_up.store(true, SeqCst);
    place.inferload(&format!("{command} --resume")).exits(0);
    // A slightly earlier kill leaves only an empty `cells` folder.
    place
        .spawn_after("rm -r out && mkdir -p out/cells", &format!("{command} --resume"))
        .wait()
        .exits(0);
}

#[test]
fn resume_does_not_overwrite_a_folder_that_has_results_but_no_run() {
    let run = Run::at(Place::new(), &format!("--sim {SHORT}"), 0);
    run.place.inferload("report out --out copy").exits(0);
    let before = run.place.files();
    assert!(!run.place.inferload("run --sim -o copy").exits(2).has("--resume"));
    run.place.inferload("run --sim -o copy --resume").exits(2).says("no run.json");
    assert!(run.place.files() == before);
}

#[test]
fn a_failed_write_says_how_to_resume_and_resuming_works() {
    let url = Mock::healthy().url;
    // A limit on file size fails writes as a full disk does. It fails the first write, or a write in
    // the second cell.
    for (blocks, requests_kept) in [(0, false), (100, true)] {
        let place = Place::new();
        place.write(
            "plan.toml",
            "input-tokens = 64\noutput-tokens = 4\n[[scenario]]\nrequests = 2\n[[scenario]]\nrequests = 400",
        );
        let command = format!("run plan.toml --url {url} -o out");
        let output = place.spawn_after(&format!("ulimit -f {blocks}"), &command).wait();
        output.exits(1).says("ulimit -f").says("--out out --resume");
        assert_eq!(place.path("out/results.csv").exists(), requests_kept);
        let results = place.inferload(&format!("{command} --resume --json")).exits(0).json();
        assert_eq!(statuses(&results), ["ok", "ok"]);
        assert_eq!(figure(&results, "cells.1.requests.ok"), 400.0);
    }
}

#[test]
fn a_full_disk_is_named_with_its_remedy() {
    let place = Place::new();
    let fill = "mkdir out && ln -s /dev/full out/run.json.partial";
    let command = format!("run --sim -o out {SHORT}");
    place.spawn_after(fill, &command).wait().exits(1).says("free some space").says("--resume");
    place.inferload(&format!("{command} --resume")).exits(0);
}

#[test]
fn another_server_behind_the_same_url_is_refused_before_any_load() {
    let first = json!({ "id": "model-a", "max_model_len": 4096 });
    for (flags, later, named) in [
        ("", json!({ "id": "model-b" }), "model was model-a and is now model-b"),
        ("--model model-a", json!({ "id": "model-b" }), "model was model-a and is now model-b"),
        ("", json!({ "id": "model-a", "max_model_len": 8192 }), "context was 4096 and is now 8192"),
    ] {
        let (mock, model) = serving(first.clone());
        let flags = format!("--url {} {SHORT} {flags}", mock.url);
        // A search begins at concurrency 1, so it has a cell to measure whatever the result of this
        // cell.
        let run = Run::at(Place::new(), &format!("{flags} -c 2"), 0);
        let files = run.place.files();
        let sent = mock.load().len();
        *model.lock().unwrap() = later;
        let resume =
            |levels| run.place.inferload(&format!("run {flags} -o out --resume -c {levels}"));
        resume("1,2").exits(2).says(named);
        assert!(run.place.files() == files);
        resume("auto").exits(2).says(named);
        assert_eq!(mock.load().len(), sent);
        *model.lock().unwrap() = first.clone();
        resume("1,2").exits(0);
    }
}

#[test]
fn a_server_that_returns_with_another_model_fails_the_remaining_cells() {
    let has_failed = AtomicBool::new(false);
    let mock = Mock::scripted(move |request, response| {
        if request.path == "/v1/models" && has_failed.load(SeqCst) {
            response.page(200, json!({ "data": [{ "id": "other" }] }))
        } else if request.id().is_some() && request.body["max_tokens"] == 2 {
            has_failed.store(true, SeqCst);
            response.page(500, "dead")
        } else {
            response.usual()
        }
    });
    let run = Run::against(&mock.url, "-n 2 --output-tokens 1,2,3", 1);
    assert_eq!(statuses(&run.results), ["ok", "failed", "failed"]);
    run.output.says("model was mock and is now other");
}

#[test]
#[ignore = "needs real time"]
fn a_restarted_cell_keeps_none_of_its_old_records() {
    let (mock, is_broken) = changing(
        |request, response| {
            if request.index() == Some(19) { response.fall_silent() } else { response.usual() }
        },
        |response| response.page(500, "dead"),
    );
    let place = Place::new();
    let command = format!("run --url {} -o out -n 50 --output-tokens 4 --json", mock.url);
    let client = place.spawn(&command);
    assert!(wait_until(|| mock.load().iter().any(|request| request.index() == Some(19))));
    client.signal(Signal::TERM);
    assert_eq!(figure(&client.wait().exits(130).json(), "cells.0.requests.ok"), 19.0);
    is_broken.store(true, SeqCst);
    let results = place.inferload(&format!("{command} --resume")).exits(1).json();
    assert_eq!(statuses(&results), ["failed"]);
    assert_eq!(figure(&results, "cells.0.requests.ok"), 0.0);
    assert!(results["cells"][0]["ttft_ms"].is_null());
}

#[test]
fn a_resumed_curve_is_judged_by_one_slo() {
    let mock = Mock::healthy();
    let flags = format!("--url {} {SHORT}", mock.url);
    let run = Run::at(Place::new(), &format!("{flags} -c 1 --slo e2e.p50=60s"), 0);
    let command = format!("run {flags} -o out --resume -c 1,2 --slo e2e.p50=1us --json");
    let results = run.place.inferload(&command).exits(0).json();
    assert_eq!(figure(&results, "cells.0.slo.attainment"), 0.0);
    assert_eq!(run.place.inferload("report out --json").json(), results);
}

#[test]
fn a_server_that_has_stopped_speculating_or_another_session_header_is_refused() {
    let speculates = Arc::new(AtomicBool::new(true));
    let is_on = speculates.clone();
    let mock = Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [{ "id": "m", "owned_by": "vllm" }] })),
        "/metrics" => {
            let drafts =
                if is_on.load(SeqCst) { "vllm:spec_decode_num_draft_tokens_total 0\n" } else { "" };
            response.page(200, format!("{drafts}vllm:generation_tokens_total 0\n"));
        }
        _ => response.usual(),
    });
    let flags = format!("--url {} {SHORT} --turns 2", mock.url);
    let run = Run::at(Place::new(), &format!("{flags} -c 1 --session-header x-a"), 0);
    let resume =
        |more: &str| run.place.inferload(&format!("run {flags} -c 1,2 -o out --resume {more}"));
    resume("--session-header x-b").exits(2).says("another --session-header");
    speculates.store(false, SeqCst);
    resume("--session-header x-a").exits(2).says("speculative decoding");
}

#[test]
fn the_command_that_is_printed_after_ctrl_c_finishes_the_run() {
    let (mock, answers) = changing(
        |request, response| {
            if request.is_measured() { response.fall_silent() } else { response.usual() }
        },
        |response| response.usual(),
    );
    let place = Place::new();
    let client = place.spawn(&format!("run --url {} {SHORT} --label 'site=the lab'", mock.url));
    assert!(wait_until(|| !mock.measured().is_empty()));
    client.signal(Signal::INT);
    let output = client.wait();
    let printed = output.exits(130).stderr.lines().last().unwrap().trim();
    answers.store(true, SeqCst);
    let results = place
        .inferload(&format!("{} --json", printed.strip_prefix("inferload ").unwrap()))
        .exits(0)
        .json();
    assert_eq!(statuses(&results), ["ok"]);
}
