//! The results folder never loses finished work, and never contains a secret.

use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run, figure};
use rustix::process::Signal;

#[test]
fn a_signal_in_the_third_cell_leaves_the_first_two_cells_complete() {
    for (signal, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)]
    {
        let mock = Mock::start(|request, response| {
            if request.body["max_tokens"] == 3 && request.index() == Some(2) {
                response.fall_silent()
            } else {
                response.complete(0)
            }
        });
        let place = Place::new();
        let client =
            place.spawn(&format!("run --url {} -o out -n 3 --output-tokens 1,2,3,4,5", mock.url));
        let saved = || {
            place
                .files()
                .iter()
                .filter(|(path, _)| path.ends_with("requests.jsonl"))
                .map(|(_, text)| text.lines().count())
                .sum::<usize>()
        };
        // Each cell has a warm-up request and three more.
        assert!(wait_until(|| mock.load().len() == 12 && saved() == 11));
        client.signal(signal);
        let output = client.wait();
        assert_eq!((output.code, output.has("interrupted")), (code, code.is_some()));
        let results = place.inferload("report out --json").exits(0).json();
        let cells = results["cells"]
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| (cell["status"].as_str().unwrap(), figure(cell, "requests.ok")));
        assert_eq!(cells.collect::<Vec<_>>(), [("ok", 3.0), ("ok", 3.0), ("interrupted", 2.0)]);
    }
}

#[test]
fn report_rebuilds_the_same_results_from_the_records() {
    let run = Run::at(Place::new(), "--sim -c 1,4 -n 20 --output-tokens 5", 0);
    std::fs::remove_file(run.place.path("out/results.json")).unwrap();
    assert_eq!(run.place.inferload("report out").exits(0).stdout, run.output.stdout);
    assert_eq!(run.place.json("out/results.json"), run.results);
    assert_eq!(run.place.inferload("report out --out copy --json").exits(0).json(), run.results);
}

#[test]
fn a_damaged_or_foreign_folder_is_named() {
    let run = Run::against(&Mock::healthy().url, "-n 2", 0);
    let records = format!("out/cells/{}/requests.jsonl", run.cell()["id"].as_str().unwrap());
    run.place.write(&records, run.place.read(&records) + "{oops\n");
    run.place.inferload("report out").exits(2).says("requests.jsonl, line 4");
    run.place.write("out/run.json", r#"{"format": 99}"#);
    run.place.inferload("report out").exits(2).says("upgrade inferload");
    run.place.inferload("report nowhere").exits(2).says("nowhere has no run.json");
}

#[test]
fn an_unusable_folder_is_refused_before_any_load() {
    let mock = Mock::healthy();
    let run = Run::against(&mock.url, "-n 1", 0);
    let before = run.place.files();
    for (out, reason) in [("out", "already holds a run"), ("out/run.json/below", "cannot write to")]
    {
        run.place
            .inferload(&format!("run --url {} -o {out}", mock.url))
            .exits(2)
            .says(reason)
            .says("--out");
    }
    assert!(run.place.files() == before && mock.measured().len() == 1);
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_records_readable() {
    let place = Place::new();
    // A limit on file size fails a write part way through, as a full disk does.
    let arguments = format!(
        "run --url {} -o out -n 100000 --output-tokens 4 --input-tokens 64",
        Mock::healthy().url
    );
    place
        .spawn_after("ulimit -f 100", &arguments)
        .wait()
        .exits(1)
        .says("cannot write")
        .says("requests.jsonl");
    assert!(
        figure(&place.inferload("report out --json").exits(0).json(), "cells.0.requests.ok") > 10.0
    );
}

#[test]
fn secrets_reach_the_server_and_nothing_else() {
    let echo = |request: &crate::mock::Request| {
        format!("{} {:?} {}", request.path, request.headers, request.body["auth"])
    };
    let in_check = Mock::scripted(move |request, response| response.page(401, echo(request)));
    let in_load = Mock::start(move |request, response| response.page(500, echo(request)));
    for mock in [in_check, in_load] {
        let place = Place::new();
        let flags = r#"--header 'X-Team: Bearer SECRET-2' --extra-body {"auth":{"api_key":"SECRET-3"}} -n 2"#;
        let outputs = [
            place
                .spawn_after(
                    "export OPENAI_API_KEY=SECRET-1",
                    &format!("run --url {} {flags}", mock.url),
                )
                .wait(),
            place.inferload(&format!(
                "run --url me:SECRET%2D4@{}?key=SECRET-5 --api-key=SECRET-6 -n 2",
                mock.url
            )),
        ];
        assert!(
            mock.seen
                .requests
                .lock()
                .unwrap()
                .iter()
                .any(|request| request.headers["authorization"] == "Bearer SECRET-1")
        );
        assert!(outputs.iter().all(|output| !output.exits(1).says("[hidden]").has("SECRET")));
        for (path, text) in place.files() {
            assert!(
                !text.contains("SECRET") && !text.contains("bWU6U0VDUkVULTQ"),
                "{}: {text}",
                path.display()
            );
        }
    }
}

#[test]
fn a_folder_of_format_1_opens_completely_and_can_be_resumed() {
    let place = Place::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
    let results = place
        .spawn_after(&format!("cp -r '{fixture}' out"), "report out --json")
        .wait()
        .exits(0)
        .json();
    let names = [
        "requests.ok",
        "total_input_tokens",
        "total_output_tokens",
        "server.metrics.output_tokens",
    ];
    assert_eq!(names.map(|name| figure(&results["cells"][0], name)), [3.0, 96.0, 12.0, 16.0]);
    let resumed = place
        .inferload("run --sim -n 3 --input-tokens 32 --output-tokens 4 -o out --resume --json");
    assert_eq!(resumed.exits(0).json(), results);
}

/// The release that wrote this folder marked cool-down requests as warm-up, and saved `purpose` under
/// the name `rigour`.
#[test]
fn a_folder_with_the_old_cool_down_format_opens_completely_and_can_be_resumed() {
    let place = Place::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-cooldown");
    let copy = format!("cp -r '{fixture}' out");
    let results = place.spawn_after(&copy, "report out --json").wait().exits(0).json();
    let cell = &results["cells"][0];
    let names = ["requests.ok", "requests.cut_off", "total_output_tokens", "ttft_ms.p50"];
    assert_eq!(names.map(|name| figure(cell, name)), [10.0, 0.0, 80.0, 39.94]);
    assert_eq!(cell["purpose"], "listed");
    // Four streams get a token every 40 ms.
    assert!((99.0..100.0).contains(&figure(cell, "output_tokens_per_s")));
    let resume =
        "run --url localhost:8000 -c 4 --input-tokens 32 --output-tokens 8 -o out --resume";
    assert_eq!(place.inferload(&format!("{resume} --json")).exits(0).json(), results);
}

/// The latest release wrote this folder. It has one scenario for each source of requests.
#[test]
#[ignore = "needs real time"]
fn a_folder_with_every_source_opens_completely_resumes_and_pairs_with_a_new_run() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let place = Place::new();
    let copy = format!("cp -r '{fixtures}/format-1-workloads' old");
    let results = place.spawn_after(&copy, "report old --json").wait().exits(0).json();
    let cells = results["cells"].as_array().unwrap();
    let served: Vec<f64> = cells.iter().map(|cell| figure(cell, "requests.ok")).collect();
    assert_eq!(served, [2.0, 1.0, 2.0, 3.0, 2.0, 3.0, 2.0]);

    let run = format!("run {fixtures}/golden/workloads/every-source.toml --sample-every 0");
    assert_eq!(place.inferload(&format!("{run} -o old --resume --json")).exits(0).json(), results);

    place.inferload(&format!("{run} -o new")).exits(0);
    let comparison = place.inferload("compare old new -o both --json").exits(0).json();
    let pairs = comparison["comparisons"][0]["cells"].as_array().unwrap();
    let paired: Vec<bool> = pairs.iter().map(|pair| pair["paired"] == true).collect();
    assert_eq!(paired, [true; 7]);
}
