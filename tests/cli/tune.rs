//! `inferload tune`, with servers that a script starts. `tests/truth.rs` checks the quality of the search.

use crate::mock::wait_until;
use crate::server_command::write_script;
use crate::support::{BINARY, Place, Sim, figure};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::path::Path;

/// One level for each start. A request takes half a second or more, so that a busy client still sends the full load.
const LOAD: &str = "-c 16 -n 64 --input-tokens 16 --output-tokens 32 --gpus none";
/// Embeddings need no output check, so these starts are shorter.
const SHORT_LOAD: &str = "--api embeddings -c 8 -d 2s --input-tokens 16 --gpus none";
const SERVER: &str = "./serve --port {{port}} --api-key sk-hidden";

/// A folder with the script `serve`. The script records each start, and its flag `--mode` picks the server.
fn place() -> Place {
    let place = Place::new();
    let sim = format!("exec {BINARY} sim --port $2");
    let script = format!(
        "echo $$ >> starts
        case $6 in
        fast) {sim} --step 15ms;;
        queue*) [ -e fails ] && exit 3; {sim} --step 80ms --slots 1;;
        large) echo 'CUDA out of memory'; exit 1;;
        broken) echo 'error: no such mode'; exit 2;;
        *) {sim} --step 30ms;;
        esac"
    );
    write_script(&place, "serve", &script);
    place
}

fn starts(place: &Place) -> Vec<String> {
    place.read("starts").lines().map(str::to_owned).collect()
}

fn no_server_runs(place: &Place) -> bool {
    starts(place).iter().all(|id| !Path::new("/proc").join(id).exists())
}

fn of_each_trial(tuning: &Value, field: &str) -> Value {
    tuning["trials"].as_array().unwrap().iter().map(|trial| trial[field].clone()).collect()
}

#[test]
#[ignore = "needs real time"]
fn bad_candidates_are_rejected_and_the_best_is_proved_with_new_starts() {
    let place = place();
    let tries = "--try mode=broken,large,fast --max-starts 8";
    let output = place.inferload(&format!("tune {LOAD} {tries} -o out -- {SERVER}"));
    output.exits(0).says("./serve --port {{port}} --api-key '[hidden]' --mode fast");
    let tuning = place.json("out/results.json")["tuning"].take();
    assert_eq!(
        tuning["best_command"],
        json!(["./serve", "--port", "{{port}}", "--api-key", "[hidden]", "--mode", "fast"])
    );
    let rejected = of_each_trial(&tuning, "rejected");
    assert_eq!(
        json!(rejected.as_array().unwrap()[..4]),
        json!([null, "failed", "out_of_memory", null])
    );
    assert_eq!((figure(&tuning, "starts"), starts(&place).len()), (8.0, 8));

    // The gain is the ratio of the geometric means of the alternating starts.
    let proof = |index: usize| figure(&tuning, &format!("trials.{}.throughput", 4 + index));
    let gain = (proof(1) * proof(3) / (proof(0) * proof(2))).sqrt();
    assert!(
        (figure(&tuning, "gain.value") / gain - 1.0).abs() < 1e-9
            && figure(&tuning, "gain.low") > 1.0
    );

    assert!(no_server_runs(&place));
    assert!(place.files().iter().all(|(_, text)| !text.contains("sk-hidden")));
    assert!(place.read("out/report.html").contains("--mode fast"));
    assert_eq!(place.inferload("report out --json").exits(0).json()["tuning"], tuning);
    // The loads were not chosen for another SLO.
    assert!(place.inferload("report out --slo e2e=1s --json").json()["tuning"].is_null());
}

#[test]
#[ignore = "needs real time"]
fn the_command_is_kept_if_no_candidate_works() {
    let place = place();

    let output = place.inferload(&format!(
        "tune {LOAD} --try mode=broken,large --max-starts 6 -o out -- {SERVER} --mode fast"
    ));
    output
        .exits(0)
        .says("Every other command was rejected")
        .says("No start was left for --mode large")
        .says("no such mode");
    let results = place.json("out/results.json");
    assert_eq!(results["cells"][0]["output_check"]["verdict"], "ok");
    let tuning = &results["tuning"];
    assert_eq!(tuning["best_command"][6], "fast");
    assert_eq!(
        [&tuning["gain"], &tuning["starts"]],
        [&json!({ "value": 1.0, "low": 1.0, "high": 1.0 }), &json!(2)]
    );
}

#[test]
#[ignore = "needs real time"]
fn a_command_that_fails_or_misses_the_slo_is_not_a_success() {
    let place = place();
    let tune = |flags: &str| {
        place.inferload(&format!(
            "tune {SHORT_LOAD} --try mode=broken {flags} -- {SERVER} --mode queue"
        ))
    };
    tune("--slo e2e=1ms").exits(1).says("No command met the SLO");
    place.write("fails", "");
    tune("-o out").exits(1).says("exit code 3");
    std::fs::remove_file(place.path("fails")).unwrap();
    tune("-o out --resume").exits(0);
}

#[test]
#[ignore = "needs real time"]
fn a_stopped_run_leaves_no_server_and_resumes_after_its_finished_starts() {
    for signal in [Signal::INT, Signal::KILL] {
        let place = place();
        let command = |flags: &str| {
            format!(
                "tune {SHORT_LOAD} --try mode=broken,queue-2,large -o out {flags} -- {SERVER} --mode queue"
            )
        };
        let process = place.spawn(&command(""));
        assert!(wait_until(|| starts(&place).len() >= 3));
        process.signal(signal);
        let output = process.wait();
        assert!(wait_until(|| no_server_runs(&place)));
        if signal == Signal::INT {
            output.says("-o out --resume -- ./serve");
        }
        let unfinished = place.inferload("report out --json").json()["tuning"].take();
        assert_eq!(
            [&unfinished["outcome"], &unfinished["gain"]],
            [&json!("inconclusive"), &json!(null)]
        );

        let before = starts(&place).len();
        place.inferload(&command("--resume --slo e2e=9s")).exits(2).says("another command");
        let tuning = place.inferload(&command("--resume --json")).exits(0).json()["tuning"].take();
        assert_eq!(tuning["trials"][0], unfinished["trials"][0]);
        assert_eq!(tuning["untried"], json!([]));
        assert_eq!(
            (starts(&place).len() - before) as f64,
            figure(&tuning, "starts") - figure(&unfinished, "starts")
        );
    }
}

#[test]
fn a_dry_run_lists_only_the_settings_that_apply() {
    let names = |arguments: &str| {
        let listed =
            Place::new().inferload(&format!("tune --dry-run --json {arguments}")).exits(0).json();
        Vec::from_iter(
            listed["settings"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()),
        )
        .join(" ")
    };
    assert_eq!(names("-- vllm serve m"), "--max-num-seqs --max-num-batched-tokens");
    assert_eq!(
        names(
            r#"--try kv-cache-dtype=fp8 --try max-num-seqs=8 -- vllm serve m -sc {"num_speculative_tokens":3}"#
        ),
        "--kv-cache-dtype --max-num-seqs --max-num-batched-tokens -sc.num_speculative_tokens"
    );
    assert_eq!(
        names("-- llama-server -no-kvu -md d.gguf -ub 64"),
        "-ub --spec-draft-n-max --flash-attn"
    );
    assert_eq!(
        names("-- docker run -p 1:30000 lmsysorg/sglang python3 -m sglang.launch_server"),
        "--max-running-requests --chunked-prefill-size --cuda-graph-max-bs-decode"
    );
}

#[test]
fn a_run_that_cannot_be_tuned_is_refused_with_a_remedy() {
    for (arguments, remedy) in [
        ("", "after --"),
        ("-- ./serve --port 1", "--try NAME=A,B"),
        ("--url a -- sh -c 'vllm serve m'", "inside a shell's script"),
        ("--rate 5 -- vllm serve m", "--rate auto"),
        ("--input-tokens 1k,2k -- vllm serve m", "one workload"),
        ("--try max-num-seqs -- vllm serve m", "NAME=A,B"),
        ("--try a=1 --try a=2 -- vllm serve m", "twice"),
        ("--try port=1,2 -- vllm serve m", "cannot be tuned"),
        ("--try HF_ENDPOINT=https://me:hunter2@example.invalid -- vllm serve m", "holds a secret"),
        ("--search-time 1m -- vllm serve m", "--max-starts"),
        ("--max-starts 5 -- vllm serve m", "6..=1000"),
        ("--slo ttft=1s --users 5 -- vllm serve m", "inferload run"),
    ] {
        Place::new().inferload(&format!("tune {arguments}")).exits(2).says(remedy);
    }
}

#[test]
#[ignore = "needs real time"]
fn no_start_is_spent_while_another_server_has_the_port() {
    let (place, other) = (place(), Sim::start(""));
    let tune = format!("tune {LOAD} --url {} --try mode=fast -- ./serve -hft hf_hidden", other.url);
    place.inferload(&tune).exits(2).says("still listening");
    assert!(starts(&place).is_empty());
    assert!(
        !place.inferload(&tune.replacen("tune", "tune --dry-run", 1)).exits(0).has("hf_hidden")
    );
}
