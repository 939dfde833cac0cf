//! Flags that are given twice, and keys that differ from one scenario to the next.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run};
use serde_json::{Value, json};
use std::time::{SystemTime, UNIX_EPOCH};

const TWO_FILES: &str = "--dataset a.txt --dataset b.txt";

/// Each file has one prompt, which names a fruit.
fn with_files() -> Place {
    let place = Place::new();
    std::fs::create_dir(place.path("old")).unwrap();
    for (name, fruit) in [("a.txt", "apples"), ("b.txt", "pears"), ("old/a.txt", "plums")] {
        place.write(name, format!("Tell me about {fruit}\n"));
    }
    place
}

/// The last word of each prompt, without consecutive duplicates.
fn fruits(mock: &Mock) -> Vec<String> {
    let last_word = |request: &Request| request.prompt().rsplit(' ').next().unwrap().to_owned();
    let mut words: Vec<String> = mock.load().iter().map(last_word).collect();
    words.dedup();
    words
}

fn datasets(results: &Value) -> Vec<&str> {
    let cells = results["cells"].as_array().unwrap();
    cells.iter().map(|cell| cell["settings"]["work"]["dataset"].as_str().unwrap()).collect()
}

#[test]
fn each_data_set_has_a_curve_even_if_two_share_a_name() {
    let mock = Mock::healthy();
    let flags = format!("--url {} {TWO_FILES} --dataset old/a.txt -c 1,2 -n 2", mock.url);
    let run = Run::at(with_files(), &flags, 0);
    assert_eq!(fruits(&mock), ["apples", "pears", "plums"]);
    assert_eq!(
        datasets(&run.results),
        ["a.txt", "a.txt", "b.txt", "b.txt", "old/a.txt", "old/a.txt"]
    );
    assert_eq!(run.results["curves"].as_array().unwrap().len(), 3);
    assert!(run.output.stdout.contains("old/a.txt"), "{}", run.output.stdout);
    assert_eq!(run.place.inferload("report out --json").exits(0).json(), run.results);
    run.place.inferload(&format!("run {flags} --dry-run")).says("with old/a.txt").says("6 cells");
}

#[test]
fn every_data_set_is_checked_before_any_load() {
    let mock = Mock::healthy();
    let place = with_files();
    place.write("bad.jsonl", "{\"prompt\": \"fine\"}\n{\"prompt\": \n");
    for files in ["--dataset bad.jsonl --dataset a.txt", "--dataset a.txt --dataset bad.jsonl"] {
        place.inferload(&format!("run --url {} -n 1 {files}", mock.url)).exits(2).says("bad.jsonl");
    }
    assert!(mock.seen.requests.lock().unwrap().is_empty());
}

#[test]
fn a_resumed_run_takes_another_data_set_and_notices_a_changed_one() {
    let mock = Mock::healthy();
    let place = with_files();
    let run = |files: &str| {
        place.inferload(&format!("run --url {} -n 1 -o out --resume {files}", mock.url))
    };
    run("--dataset b.txt").exits(0);
    run(TWO_FILES).exits(0);
    run(TWO_FILES).exits(0);
    assert_eq!(fruits(&mock), ["pears", "apples"]);
    assert_eq!(datasets(&place.json("out/results.json")), ["b.txt", "a.txt"]);
    place.write("a.txt", "Tell me about figs\n");
    run(TWO_FILES).exits(2).says("have changed");
}

#[test]
fn a_plan_starts_its_server_once_for_all_its_data_sets() {
    let place = with_files();
    place.write(
        "plan.toml",
        r#"dataset = ["a.txt", "b.txt"]
           requests = 1
           output-tokens = 2
           server.command = ["{{inferload}}", "sim", "--port", "{{port}}"]"#,
    );
    let replaced = place.inferload("run plan.toml --dataset old/a.txt --dry-run");
    replaced.exits(0).says("1 cell,");
    let run = Run::at(place, "plan.toml", 0);
    assert_eq!(datasets(&run.results), ["a.txt", "b.txt"]);
    assert_eq!(std::fs::read_dir(run.place.path("out/servers")).unwrap().count(), 1);
}

#[test]
fn repeated_limits_fields_and_bodies_are_merged() {
    let mock = Mock::healthy();
    let place = Place::new();
    place.write("rows.jsonl", r#"{"memo": "It rained.", "ask": "Did it?"}"#);
    let flags = r#"-n 1 --dataset rows.jsonl --field memo --field ask
        --slo ttft=1s,e2e=90s --slo tpot=70s --slo ttft=80s
        --extra-body '{"a": 1, "b": {"c": 2}, "api_key": "SECRET-1"}'
        --extra-body '{"b": {"d": 3}, "api_key": "SECRET-2"}'"#;
    let run = Run::at(place, &format!("--url {} {flags}", mock.url), 0);
    let sent = &mock.load()[0];
    assert_eq!(sent.body["a"], 1);
    assert_eq!(sent.body["b"], json!({ "c": 2, "d": 3 }));
    assert_eq!(sent.body["api_key"], "SECRET-2");
    assert!(run.place.files().iter().all(|(_, text)| !text.contains("SECRET")));
    assert!(sent.prompt().find("It rained.").unwrap() < sent.prompt().find("Did it?").unwrap());
    let limits = run.cell()["slo"]["objectives"].as_array().unwrap();
    let metrics: Vec<&Value> = limits.iter().map(|limit| &limit["metric"]).collect();
    assert_eq!(metrics, ["e2e", "tpot", "ttft"]);
    assert_eq!(limits[2]["limit"], "80s");
}

#[test]
fn a_vllm_command_line_keeps_both_data_sets_and_both_extra_bodies() {
    let line = r#"run --sim --dry-run --json --dataset-name custom --num-prompts 1
        --dataset-path a.jsonl --dataset-path b.jsonl --extra-body '{"a": 1}' --extra-body.b 2"#;
    let place = Place::new();
    for name in ["a.jsonl", "b.jsonl"] {
        place.write(name, r#"{"prompt": "Why?"}"#);
    }
    let listed = place.inferload(line).exits(0).json();
    for (index, name) in ["a.jsonl", "b.jsonl"].into_iter().enumerate() {
        let work = &listed["cells"][index]["work"];
        assert_eq!(work["dataset"], name);
        assert_eq!(work["extra_body"], json!({ "a": 1, "b": 2 }));
    }
}

#[test]
fn a_second_value_that_cannot_be_used_is_refused() {
    let place = Place::new();
    let dry_run = |flags: &str| place.inferload(&format!("run --sim --dry-run {flags}"));
    let trace = "timestamp,input_length,output_length\n0,40,2".to_owned();
    let tokenizer =
        json!({ "model": { "type": "WordLevel", "vocab": { "?": 0 }, "unk_token": "?" } });
    for (flag, file) in [
        ("--trace", trace),
        ("--corpus", "The tide turns. ".repeat(20)),
        ("--tokenizer", tokenizer.to_string()),
        ("--ca-file", String::new()),
    ] {
        place.write("one", file);
        dry_run(&format!("{flag} one {flag} two")).exits(2).says(flag).says("one and two");
        dry_run(&format!("{flag} one {flag} one")).exits(0);
    }
    dry_run("--encoding utf-8 --encoding euc-kr").exits(2).says("UTF-8 and EUC-KR");
    dry_run("--dcgm-url 127.0.0.1:1 --dcgm-url 127.0.0.1:2").exits(2).says("--dcgm-url");
    dry_run("--dataset a --field x --dataset b --field y").exits(2).says("every --dataset");
    let scalar = dry_run("--seed 1 --seed 2 --json").exits(0).json();
    assert_eq!(scalar["cells"][0]["work"]["seed"], 2);
}

/// Writes a plan with three scenarios. The second scenario has no salt of its own.
fn salted_plan(place: &Place, mock: &Mock) {
    let plan = format!(
        r#"url = "{}"
           requests = 2
           concurrency = 2
           dataset = "a.txt"
           label = {{ site = "lab" }}
           scenario = [
             {{ name = "one", salt = "first", label = {{ rack = "7" }} }},
             {{ name = "two" }},
             {{ name = "three", salt = "{{{{last}}}}" }},
           ]
           vars.last = "fixed""#,
        mock.url
    );
    place.write("plan.toml", plan);
}

#[test]
fn each_scenario_keeps_its_own_salt() {
    let mock = Mock::healthy();
    let place = with_files();
    salted_plan(&place, &mock);
    for flags in ["-o a", "-o b --only one", "-o b --resume"] {
        place.inferload(&format!("run plan.toml {flags}")).exits(0);
    }
    let load = mock.measured();
    let prompts = |cell: &[Request]| {
        let mut prompts: Vec<String> = cell.iter().map(Request::prompt).collect();
        prompts.sort();
        prompts
    };
    let sent: Vec<Vec<String>> = load.chunks(2).map(prompts).collect();
    let same_again: Vec<bool> = (0..3).map(|cell| sent[cell] == sent[cell + 3]).collect();
    assert_eq!(same_again, [true, false, true]);
    let saved = place.json("a/run.json");
    let salts = json!({ "scenario=one": "first", "scenario=three": "fixed" });
    assert_eq!(saved["scenario_salts"], salts);
    assert_eq!(saved["labels"], json!({ "site": "lab" }));
}

#[test]
fn shards_that_differ_in_a_later_scenarios_salt_are_not_merged() {
    let mock = Mock::healthy();
    let place = with_files();
    salted_plan(&place, &mock);
    // A start time in the past fails the cells at once, but still creates the shards' folders.
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 60;
    for (index, salt) in ["x", "y"].into_iter().enumerate() {
        let shard = format!("--shard {index}/2 --start-at {start} --start-every 1s");
        place.inferload(&format!("run plan.toml -o out --var last={salt} {shard}")).exits(1);
    }
    place.inferload("report out").exits(2).says("they differ in --salt");
}

#[test]
fn export_and_the_baseline_also_apply_to_later_scenarios() {
    let place = with_files();
    let plan = r#"sim = true
        requests = 1
        scenario = [{ name = "one", dataset = "a.txt" }, { name = "two", dataset = "b.txt" }]"#;
    place.write("plan.toml", plan);
    place.inferload("run plan.toml --only two --export sent.jsonl").exits(0);
    assert!(place.read("sent.jsonl").contains("pears"));
    place.write("plan.toml", plan.replace(r#""b.txt""#, r#""b.txt", baseline = "kv=3""#));
    place.inferload("run plan.toml --dry-run").exits(2).says("the baseline is kv=3");
}

#[test]
fn runs_are_compared_data_set_by_data_set() {
    let mock = Mock::healthy();
    let place = with_files();
    for (out, files) in [("first", TWO_FILES), ("second", "--dataset b.txt --dataset a.txt")] {
        place.inferload(&format!("run --url {} -n 2 -o {out} {files}", mock.url)).exits(0);
    }
    let compared = place.inferload("compare first second --json").json();
    let pairs = compared["comparisons"][0]["cells"].as_array().unwrap();
    let names: Vec<&str> = pairs.iter().map(|pair| pair["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["a.txt, concurrency 1", "b.txt, concurrency 1"]);
    assert!(pairs.iter().all(|pair| pair["paired"] == true));
    assert!(place.read("first/results.csv").lines().nth(2).unwrap().ends_with(",b.txt"));
}
