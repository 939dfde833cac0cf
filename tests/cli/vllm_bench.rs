//! Command lines of `vllm bench serve`. The expected requests come from the source of vLLM 0.35.

use crate::mock::{Mock, Request};
use crate::support::{Output, Place};
use serde_json::{Value, json};

const RECIPES: &str = include_str!("../fixtures/recipes.txt");
const SHAREGPT: &str = r#"[
    {"id": "a", "conversations": [{"from": "human", "value": "Why are there tides?"}, {"from": "gpt", "value": "The moon."}]},
    {"id": "b", "conversations": [{"from": "human", "value": "Why is the sea salty?"}, {"from": "gpt", "value": "Rivers."}]}
]"#;
const CUSTOM: &str = "{\"prompt\": \"one\"}\n{\"prompt\": \"two\"}\n{\"prompt\": \"three\"}\n";

fn recipes() -> Vec<&'static str> {
    RECIPES.lines().filter_map(|line| line.strip_prefix("vllm bench serve ")).collect()
}

fn with_data_sets() -> Place {
    let place = Place::new();
    place.write("sharegpt.json", SHAREGPT);
    place.write("custom.jsonl", CUSTOM);
    place
}

fn dry_run(line: &str) -> Output {
    with_data_sets().inferload(&format!("run {line} --dry-run"))
}

fn cell(line: &str) -> Value {
    dry_run(&format!("{line} --json")).exits(0).json()["cells"][0].clone()
}

/// The values at these paths in the command line's only cell, separated by spaces.
fn settings(line: &str, paths: &str) -> String {
    let cell = cell(line);
    let value = |path| cell.pointer(path).unwrap().to_string().replace('"', "");
    paths.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

/// Runs the command line against a mock, in a folder with both data sets. Returns the folder and the
/// load's requests.
fn send(line: &str) -> (Place, Vec<Request>) {
    let place = with_data_sets();
    let mock = Mock::healthy();
    let port = mock.url.rsplit(':').next().unwrap();
    place.inferload(&format!("run {line} --port {port}")).exits(0);
    (place, mock.load())
}

fn limit(request: &Request) -> u64 {
    request.body["max_tokens"].as_u64().unwrap()
}

#[test]
fn each_recipe_gives_the_expected_load_or_is_refused_by_name() {
    let paths = "/work/model /work/api /work/input_tokens /work/output_tokens /work/ignore_eos \
                 /load/requests /load/warmup /load/rate /load/concurrency /work/shared_prefix";
    let expected = [
        "larch/Otter-8B chat 6000 800 true 16 0 10000.0 null null",
        "larch/Otter-8B chat 1500 400 true 120 0 null 120 null",
        "larch/Otter-70B-FP8 chat 6000 800 true 8 0 1.0 null null",
        "larch/Otter-MoE chat 4000 2000 true 500 0 50.0 null null",
        "larch/Otter-MoE completions 3072 512 true 96 0 null 12 null",
        "larch/Otter-32B chat 3072 256 true 600 0 15.0 null null",
        "larch/Otter-70B-FP4 chat 1024 1024 true 1280 0 null 256 null",
        "larch/Otter-4B chat 512 512 true 512 16 null 128 null",
        "otter chat 4096 512 true 120 0 null 24 null",
        "otter completions 2048 256 true 64 0 4.0 null null",
        "larch/Otter-8B chat null 200 false 200 0 null 200 null",
        "larch/Otter-8B chat 1600..2400 160..240 true 320 0 null 32 null",
        "larch/Otter-8B chat 2000 100 true 160 0 null 16 1500",
    ];
    let recipes = recipes();
    for (line, expected) in recipes.iter().zip(expected) {
        assert_eq!(settings(line, paths), expected, "{line}");
    }
    dry_run(recipes[13]).exits(2).says("--dataset-name hf is not supported");
    dry_run(recipes[14]).exits(2).says("--backend openai-audio is not supported");
}

#[test]
fn a_dry_run_names_the_server() {
    for (line, server) in [
        ("--num-prompts 1", "http://127.0.0.1:8000/v1"),
        ("--host ::1 --port 8210", "http://[::1]:8210/v1"),
        (
            "--port 1 --base-url http://127.0.0.1:2/a/ --endpoint /v2/completions",
            "127.0.0.1:2/a/v2:",
        ),
        ("--url 127.0.0.1:3 --dataset-name random", "http://127.0.0.1:3/v1"),
    ] {
        dry_run(line).exits(0).says(server);
    }
}

#[test]
fn vllm_command_lines_get_vllms_defaults_and_other_command_lines_get_ours() {
    let paths = "/work/input_tokens /work/output_tokens /load/requests /load/concurrency";
    for (line, expected) in [
        ("--dataset-name random", "1024 128 1000 1000"),
        ("--model m --max-concurrency 8", "1024 128 1000 8"),
        ("--sim --disable-tqdm -n 5 --input-tokens 64", "64 128 5 5"),
        ("--sim --max-concurrency 8", "512 32 null 8"),
        ("--base-url 127.0.0.1:1 --model m", "512 128 null 1"),
        ("--base-url 127.0.0.1:1 --max-concurrency 4,8", "512 128 null 4"),
    ] {
        assert_eq!(settings(line, paths), expected, "{line}");
    }
    assert_eq!(settings("--dataset-name random --no-stream", "/work/stream"), "true");
    assert_eq!(settings("--sim --num-prompts 2 --no-stream", "/work/stream"), "false");
    for line in ["", "--model m", "-c 4"] {
        dry_run(line).exits(2).says("give the server with --url");
    }
    dry_run("--sim --input 512").exits(2).says("unexpected argument '--input'");
}

#[test]
fn every_spelling_gives_the_same_cell() {
    let full = cell(
        r#"--random-input-len 64 --num-prompts 5 --max-concurrency 2 --temperature 0.5 --top-k -1
           --extra-body '{"a": {"b": 1000}, "c": ["x", "y"]}' --ignore-eos"#,
    );
    for line in [
        "--random_input_len=64 --num_prompts 5 --max_concurrency=2 --temperature=0.5 --top_k=-1 \
         --extra_body.a.b=1000 --extra-body.c+ x,y",
        "--random-i 64 --num-p 9 --num-p 5 --max-c 7 --max-c 2 --temp 0.5 --top-k -1 --ign \
         --extra.a.b 1k --extra.c+ x --extra.c+ y",
    ] {
        assert_eq!(cell(line), full, "{line}");
    }
    dry_run("--port 1 --random 5").exits(2).says("--random");
}

#[test]
fn a_flag_that_changes_no_request_is_accepted() {
    let idle = "--trust-remote-code --disable-tqdm --tokenizer larch/Otter-8B --tokenizer-mode hf \
                --hf-split train --sharegpt-output-len 9 --no-oversample --request-id-prefix x \
                --ramp-up-start-rps 1 --probe-request-rate 0 --save-detailed --plot-timeline \
                --label mine --header --metadata --percentile-metrics ttft --burstiness 2";
    assert_eq!(cell(&format!("--port 1 {idle}")), cell("--port 1"));
}

#[test]
fn a_flag_with_no_equivalent_is_refused_by_name() {
    for (line, name) in [
        ("--ramp-up-strategy linear", "--ramp-up-strategy is not"),
        ("--probe-request-rate 2", "--probe-request-rate is not"),
        ("--prof", "--profile is not"),
        ("--random-batch-size 4", "--random-batch-size: several"),
        ("--random-range-ratio 1", "'--random-range-ratio"),
        ("--port 1 --random-input-len 8.000", "'--random-input-len"),
        ("--endpoint /v1/embeddings", "--endpoint /v1/embeddings is not"),
        ("--backend vllm --endpoint /v1/chat/completions", "name different APIs"),
        ("--dataset-name random-mm", "random-mm is not"),
        ("--dataset-name random --dataset-path f", "--dataset-path cannot be used"),
        ("--dataset-name sharegpt --dataset-path f", "give one limit with --sharegpt-output-len"),
        ("--dataset-name custom --dataset-path f --backend vllm", "add --skip-chat-template"),
        ("--dataset-name custom --dataset-path f --no-oversample", "--no-oversample is not"),
        ("--random-prefix-len 9 --input-tokens 64", "both set this length"),
        ("--url localhost --port 9000", "both name the server"),
        ("plan.toml --port 1", "cannot be used with a plan"),
    ] {
        dry_run(line).exits(2).says(name);
    }
}

#[test]
fn the_requests_are_those_that_vllm_sends() {
    let (_, load) = send(
        r#"--backend vllm --model larch/Otter --served-model-name otter --num-prompts 6
           --num-warmups 2 --input-len 50 --output-len 3 --header x-a=1 x-b=2 --min-p 0.1
           --logprobs 2 --presence-penalty -0.5 --extra-body '{"min_p": 0.2}'"#,
    );
    assert_eq!(load.len(), 8);
    let measured: Vec<&Request> = load.iter().filter(|request| request.index().is_some()).collect();
    assert_eq!(measured.len(), 6);
    for request in measured {
        assert_eq!(request.path, "/v1/completions");
        assert_eq!([&request.headers["x-a"], &request.headers["x-b"]], ["1", "2"]);
        assert_eq!(request.prompt_tokens(), 50);
        let fields = ["model", "max_tokens", "ignore_eos", "min_p", "logprobs", "presence_penalty"];
        let sent: Value = fields.iter().map(|&name| request.body[name].clone()).collect();
        assert_eq!(sent, json!(["otter", 3, true, 0.2, 2, -0.5]));
    }
}

#[test]
fn a_range_is_drawn_on_top_of_a_shared_prefix() {
    let (_, load) = send(
        "--backend openai --num-prompts 100 --max-concurrency 4 --random-prefix-len 200 \
         --random-input-len 100 --random-output-len 4 --random-range-ratio 0.5",
    );
    let inputs = || load.iter().map(Request::prompt_tokens);
    assert!((250..265).contains(&inputs().min().unwrap()));
    assert!((336..=350).contains(&inputs().max().unwrap()));
    assert_eq!(load.iter().map(limit).min(), Some(2));
    assert_eq!(load.iter().map(limit).max(), Some(6));
    let start: String = load[0].prompt().chars().take(500).collect();
    assert!(load.iter().all(|request| request.prompt().starts_with(&start)));
}

#[test]
fn each_repeated_prefix_has_the_same_number_of_prompts() {
    let (_, load) = send(
        "--backend openai --dataset-name prefix_repetition --num-prompts 11 --output-len 2 \
         --prefix-repetition-num-prefixes 3 --prefix-repetition-suffix-len 44",
    );
    let starts: std::collections::HashSet<String> =
        load.iter().map(|request| request.prompt().chars().take(500).collect()).collect();
    assert_eq!((load.len(), starts.len()), (9, 3));
    assert!(load.iter().all(|request| request.prompt_tokens() == 300));
    assert!(load.iter().all(|request| request.body["ignore_eos"].is_null()));
}

#[test]
fn the_prompts_of_files_are_sent_with_their_data_sets_limit() {
    let (_, load) = send(
        "--dataset-name sharegpt --dataset-path sharegpt.json --sharegpt-output-len 7 \
         --num-prompts 5",
    );
    assert_eq!(load.iter().map(limit).collect::<Vec<_>>(), [7; 5]);
    assert!(load.iter().all(|request| request.prompt().ends_with('?')));
    let (_, load) = send(
        "--dataset-name custom --dataset-path custom.jsonl --skip-chat-template \
         --disable-shuffle --num-prompts 2 --max-concurrency 1",
    );
    assert!(load[0].prompt().ends_with("one") && load[1].prompt().ends_with("two"));
    assert_eq!((load.len(), load[0].path.as_str(), limit(&load[0])), (2, "/v1/completions", 256));
}

#[test]
fn a_difference_that_depends_on_the_file_is_announced() {
    let place = Place::new();
    place.write("custom.jsonl", r#"{"prompt": "one", "output_tokens": 3}"#);
    let line = "run --sim --dataset-name custom --dataset-path custom.jsonl --num-prompts 1";
    place.inferload(line).exits(0).says("keeps that value");
    assert!(
        !place
            .inferload(&format!("{line} --custom-output-len -1"))
            .exits(0)
            .has("keeps that value")
    );
}

#[test]
fn the_result_is_saved_where_the_command_line_says() {
    let line = "--model larch/Otter --served-model-name otter --num-prompts 2 --input-len 50 \
                --output-len 3 --result-dir bench";
    let (place, _) =
        send(&format!("{line} --save-result --result-filename r.json --metadata tp=2"));
    let saved = place.json("bench/r.json");
    let fields = ["model_id", "completed", "total_output_tokens", "max_concurrency", "tp"];
    let found: Value = fields.iter().map(|&name| saved[name].clone()).collect();
    assert_eq!(found, json!(["larch/Otter", 2, 6, null, "2"]));

    let mock = Mock::healthy();
    let again = format!("run {line} --base-url {}", mock.url);
    place.inferload(&format!("{again} --append-result --result-filename r.json")).exits(0);
    assert_eq!(place.read("bench/r.json").lines().count(), 2);
    place.inferload(&format!("{again} --save-result --label mine --request-rate 50")).exits(0);
    let is_named =
        |path: &std::path::Path| path.to_string_lossy().contains("bench/mine-50.0qps-Otter-");
    assert!(place.files().iter().any(|(path, _)| is_named(path)));

    let sent = mock.load().len();
    place
        .inferload(&format!("{again} --save-result --result-dir bench/r.json"))
        .exits(2)
        .says("give another --result-dir");
    assert_eq!(mock.load().len(), sent);
}

#[test]
fn a_plan_may_name_its_variables_as_vllm_names_flags() {
    let place = Place::new();
    place.write("plan.toml", "sim = true\nmodel = '{{backend}}'\nmatrix.backend = [\"a\", \"b\"]");
    place.inferload("run plan.toml --max-concurrency 2 --dry-run").exits(0).says("b-c2-in512");
}
