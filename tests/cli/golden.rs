//! Compares complete outputs and complete requests with saved copies. After an intended change, update
//! the copies with `UPDATE_EXPECT=1 cargo test golden`. The diff then shows the effect of the change.

use crate::mock::Mock;
use crate::support::Place;
use expect_test::expect_file;
use serde_json::{Value, json};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/golden");

#[track_caller]
pub fn assert_saved(name: &str, text: &str) {
    expect_file![format!("{GOLDEN}/{name}")].assert_eq(text);
}

/// Rounds floats to nine significant digits, because maths libraries differ in the last digits.
fn rounded(json: &str) -> String {
    fn round(value: &mut Value) {
        match value {
            Value::Number(number) if number.is_f64() => {
                *value = format!("{:.8e}", number.as_f64().unwrap()).parse().unwrap();
            }
            Value::Array(items) => items.iter_mut().for_each(round),
            Value::Object(members) => members.values_mut().for_each(round),
            _ => {}
        }
    }
    let mut value = serde_json::from_str(json).unwrap();
    round(&mut value);
    format!("{value:#}\n")
}

#[test]
fn report_gives_the_saved_outputs() {
    for (folder, flags) in [("arms", "--jobs 1000"), ("rates", "--slo ttft.p90=40ms")] {
        let place = Place::holding(&format!("{GOLDEN}/folders"));
        let output = place.inferload(&format!("report {folder} {flags}"));
        assert_saved(&format!("outputs/{folder}.txt"), &output.exits(0).stdout);
        let results = place.read(&format!("{folder}/results.json"));
        assert_saved(&format!("outputs/{folder}.json"), &rounded(&results));
        for kind in ["csv", "md"] {
            let written = place.read(&format!("{folder}/results.{kind}"));
            assert_saved(&format!("outputs/{folder}.{kind}"), &written);
        }
    }
}

#[test]
fn compare_gives_the_saved_outputs() {
    let place = Place::holding(&format!("{GOLDEN}/folders"));
    assert_saved("outputs/compare.txt", &place.inferload("compare arms -o out").exits(0).stdout);
    let gated = place.inferload("compare arms -o out --threshold 5% --json");
    assert_saved("outputs/compare.json", &rounded(&gated.stdout));
}

/// ROWS stands for a data set with a row of each shape.
const WORKLOADS: [&str; 6] = [
    "-n 1 --input-tokens 48 --output-tokens 3 --thinking off --top-k 5 --request-seeds",
    "-n 1 --input-tokens 48 --output-tokens 3 --turns 2 --shared-prefix 50% --warmup 0",
    "-n 1 --input-tokens 16 --output-tokens 3 --api completions --no-stream --warmup 0",
    "--dataset ROWS --in-order --warmup 0",
    "--dataset ROWS --in-order --warmup 0 --output-tokens 1 --ignore-eos --cache natural",
    r#"--dataset ROWS -n 2 --cache warm --warmup 0 --extra-body '{"temperature": null, "x": 1}'"#,
];

fn with_rows(flags: &str) -> String {
    flags.replace("ROWS", &format!("{GOLDEN}/rows.jsonl"))
}

/// A healthy server whose model has this owner. The owner identifies the kind of server.
fn server_of(owner: &'static str) -> Mock {
    Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [{ "id": "m", "owned_by": owner }] })),
        "/api/version" => response.page(200, json!({ "version": "1" })),
        _ => response.usual(),
    })
}

#[test]
fn each_kind_of_server_is_sent_the_saved_bytes() {
    for owner in ["vllm", "llamacpp", "sglang", "library"] {
        let mut sent = String::new();
        for flags in WORKLOADS {
            let mock = server_of(owner);
            let run = format!("run --url {} --salt s {}", mock.url, with_rows(flags));
            Place::new().inferload(&run).exits(0);
            sent += &format!("# {flags}\n");
            for request in mock.load() {
                sent += &format!("{}\n", str::from_utf8(&request.bytes).unwrap());
            }
        }
        assert_saved(&format!("requests/{owner}.txt"), &sent);
    }
}

#[test]
fn an_export_has_the_saved_bytes() {
    let mock = server_of("vllm");
    let mut written = String::new();
    for flags in WORKLOADS {
        let place = Place::new();
        let run = format!("run --url {} --salt s --export out {}", mock.url, with_rows(flags));
        place.inferload(&run).exits(0);
        written += &format!("# {flags}\n{}", place.read("out"));
    }
    assert_saved("requests/export.txt", &written);
}
