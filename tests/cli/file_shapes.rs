//! Files that are easy to misread, checked by the requests that reach the server.

use crate::mock::Request;
use crate::support::{Output, Place, Run, Sim};
use crate::tenants::{gateway, models};
use serde_json::{Value, json};

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn with_file(name: &str, text: &str) -> Place {
    let place = Place::new();
    place.write(name, text);
    place
}

fn sent(name: &str, text: &str, flags: &str) -> (Vec<Request>, Run) {
    let mock = gateway(false);
    let run = Run::at(
        with_file(name, text),
        &format!("--url {} --dataset {name} --in-order --warmup 0 {flags}", mock.url),
        0,
    );
    (mock.load(), run)
}

fn prompts(name: &str, text: &str, flags: &str) -> Vec<String> {
    sent(name, text, flags).0.iter().map(Request::prompt).collect()
}

fn dry_run(name: &str, text: &str, flags: &str) -> Output {
    with_file(name, text).inferload(&format!("run --sim --dataset {name} --dry-run {flags}"))
}

#[test]
fn a_text_file_has_a_prompt_on_each_line_whatever_its_commas() {
    let text =
        "List the moons of Mars.\nQuery, then sort, a table\nQuestion, please\nText, again\n";
    for name in ["a.txt", "a"] {
        assert_eq!(prompts(name, text, ""), Vec::from_iter(text.lines()), "{name}");
    }
    assert_eq!(prompts("a.txt", "Query, then sort\nRead, then write\n", "").len(), 2);
    // A spreadsheet also uses the extension .txt for tab-separated text.
    assert_eq!(prompts("a.txt", "Row id\tPrompt\n1\tWhy?\n", ""), ["Why?"]);
}

#[test]
fn a_list_of_questions_with_references_is_a_conversation() {
    let row = json!({ "id": 1, "questions": ["Why?", "Shorter?"], "references": [null, null] });
    assert_eq!(
        prompts("a.jsonl", &lines(&[row]), "--turns 2 --output-tokens 1"),
        ["Why?", "Why?  word0 Shorter?"]
    );
}

#[test]
fn a_line_that_is_a_list_of_messages_is_one_request() {
    let said = |role, text| json!({ "role": role, "content": text });
    let rows = [
        json!([said("user", "a"), said("assistant", "b"), said("user", "c")]),
        json!([said("user", "d")]),
    ];
    assert_eq!(prompts("a.jsonl", &lines(&rows), ""), ["a b c", "d"]);
    assert_eq!(prompts("a.jsonl", &lines(&rows[..1]), ""), ["a b c"]);
}

#[test]
fn batch_files_for_responses_and_messages_run_and_a_file_for_embeddings_needs_its_api() {
    let sim = Sim::start("");
    let content = json!([{ "type": "input_text", "text": "Why?" }]);
    let responses = json!({ "url": "/v1/responses", "body": { "input": [{ "role": "user", "content": content }], "max_output_tokens": 20 } });
    let messages = json!({ "custom_id": "a", "params": { "max_tokens": 20, "messages": [{ "role": "user", "content": "Why?" }] } });
    for (row, api) in [(&responses, "responses"), (&responses, "chat"), (&messages, "messages")] {
        let flags = format!("--url {} --dataset a --in-order --api {api} --ignore-eos", sim.url);
        let run = Run::at(with_file("a", &row.to_string()), &flags, 0);
        assert_eq!(run.measured()[0]["asked"]["output_tokens"], 20);
    }
    let embeddings = json!({ "url": "/v1/embeddings", "body": { "input": "Why?" } }).to_string();
    dry_run("a", &embeddings, "")
        .exits(2)
        .says("line 1: the row is a request for /v1/embeddings; give --api embeddings");
    dry_run("a", &embeddings, "--api embeddings").exits(0);
}

#[test]
fn a_field_that_is_not_sent_is_listed_and_a_model_is_used_or_replaced_with_a_notice() {
    let row = json!({ "prompt": "Why?", "n": 2, "dimensions": 8, "top_n": 3, "extra_body": { "model": "adapter-a" } });
    let (load, run) =
        sent("a", &lines(&[row.clone(), json!({ "prompt": "How?", "model": "gpt" })]), "");
    assert_eq!(models(&load), ["adapter-a", "base"]);
    run.output
        .says("Not sent: n, dimensions, top_n.")
        .says("The server does not list gpt (1 row). These rows go to base.");
    dry_run(
        "a",
        &json!({ "prompt": "Why?", "temperature": 1, "dimensions": 8 }).to_string(),
        "--api embeddings",
    )
    .says("Not sent: dimensions, temperature.");
}

#[test]
fn a_turns_delay_is_kept_unless_think_time_overrides_it() {
    let text = json!({ "turns": [{ "text": "a" }, { "text": "b", "delay": 70 }] }).to_string();
    let place = with_file("a", &text);
    place.inferload("run --sim --dataset a --in-order --turns 2 --export exported").exits(0);
    let exported = place.read("exported");
    for (text, flags, pause_us) in [
        (&text, "", 70_000),
        (&text, "--think-time 30ms", 30_000),
        (&text, "--think-time 0s", 0),
        (&exported, "", 70_000),
    ] {
        let mut turns = sent("a", text, &format!("--turns 2 {flags}")).1.measured();
        turns.sort_by_key(|record| record["turn"].as_u64());
        let paused =
            turns[1]["planned_us"].as_u64().unwrap() - turns[0]["ended_us"].as_u64().unwrap();
        let held_open = turns[0]["reads"]["end_wait_us"].as_u64().unwrap_or(0);
        assert!(paused.abs_diff(pause_us.max(held_open)) <= 1, "{paused}");
    }
}

#[test]
fn a_dry_run_reads_the_files() {
    dry_run("a.jsonl", "{\"prompt\": \"a\"}\n{\"title\": \"b\"}", "")
        .exits(2)
        .says("line 2: no prompt was found");
}
