//! Data sets and traces, checked by the requests that reach the server. The files in `fixtures/files`
//! are model-written, in the formats of public data sets.

use crate::mock::{Mock, Request};
use crate::support::{Output, Place, Run, Sim, figure};
use serde_json::{Value, json};

const IN_ORDER: &str = "--dataset file --in-order";

fn fixture(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/files");
    std::fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

fn json_rows(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn place_with(text: &str) -> Place {
    let place = Place::new();
    place.write("file", text);
    place
}

/// A server that supports `cache_salt`, so that prompts are sent without a tag.
fn vllm() -> Mock {
    Mock::scripted(|request, response| {
        if request.path == "/v1/models" {
            response.page(200, json!({ "data": [{ "id": "m", "owned_by": "vllm" }] }))
        } else {
            response.usual()
        }
    })
}

/// Runs in a folder that has `file` with this text. Returns the measured requests and the run's output.
fn send(text: &str, flags: &str) -> (Vec<Request>, Output) {
    let mock = vllm();
    let arguments = format!("--url {} {flags}", mock.url);
    let run = Run::at(place_with(text), &arguments, 0);
    (mock.measured(), run.output)
}

fn prompts(text: &str, flags: &str) -> Vec<String> {
    send(text, flags).0.iter().map(Request::prompt).collect()
}

fn refusal(text: &str, flags: &str) -> Output {
    // Every request fails, so the run also ends if it is wrongly accepted.
    let mock = Mock::start(|_, response| response.page(500, "no load was expected"));
    let output = place_with(text).inferload(&format!("run --url {} {flags}", mock.url));
    output.exits(2);
    assert!(mock.seen.requests.lock().unwrap().is_empty());
    output
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn longbench_is_sent_with_its_context_and_a_line_says_so() {
    let file = fixture("longbench.jsonl");
    let join = |row: &Value| format!("{}\n\n{}", text(&row["context"]), text(&row["input"]));
    let expected: Vec<String> = json_rows(&file).iter().map(join).collect();
    let (requests, output) = send(&file, IN_ORDER);
    assert_eq!(requests.iter().map(Request::prompt).collect::<Vec<_>>(), expected);
    let median = (expected[0].len() + expected[1].len()) / 2;
    output.says(&format!("file: 2 prompts from context + input, median {median} characters."));
    assert_eq!(
        prompts(&file, &format!("{IN_ORDER} --field input"))[0],
        "Why was the launch laid up?"
    );
}

#[test]
fn dolly_is_sent_with_its_context_in_the_rows_that_have_a_context() {
    let file = fixture("dolly.jsonl");
    let context = &json_rows(&file)[0]["context"];
    let first = format!("{}\n\nWhy was the launch laid up?", text(context));
    assert_eq!(prompts(&file, IN_ORDER), [&first, "Suggest three names for a rowing boat."]);
}

#[test]
fn mmlu_is_sent_with_its_choices() {
    assert_eq!(
        prompts(&fixture("mmlu.jsonl"), IN_ORDER)[1],
        "Which statement is true of every square?\n\nA. Its diagonals are equal\nB. Its area is a \
         whole number\nC. It has one axis of symmetry\nD. Its angles add up to 180 degrees"
    );
}

fn limits_and_temperatures(requests: &[Request]) -> Value {
    let of = |request: &Request| json!([request.body["max_tokens"], request.body["temperature"]]);
    requests.iter().map(of).collect()
}

#[test]
fn aiperfs_rows_keep_their_limits_and_extra_fields() {
    let (requests, _) = send(&fixture("aiperf-single.jsonl"), IN_ORDER);
    assert_eq!(limits_and_temperatures(&requests), json!([[12, 0.0], [300, 0.8]]));
}

#[test]
fn aiperfs_turns_are_conversations() {
    let (requests, _) = send(&fixture("aiperf-turns.jsonl"), &format!("{IN_ORDER} --turns 2"));
    let last_messages: Vec<&str> = requests
        .iter()
        .map(|request| {
            text(&request.body["messages"].as_array().unwrap().last().unwrap()["content"])
        })
        .collect();
    assert_eq!(
        last_messages,
        ["What is a spring tide?", "And a neap tide?", "How is rope made?", "Why is it twisted?"]
    );
    let system = json!({ "role": "system", "content": "Answer as a harbour pilot would." });
    assert!(requests[..2].iter().all(|request| request.body["messages"][0] == system));
}

#[test]
fn the_settings_of_a_turn_apply_to_that_turn_and_survive_an_export() {
    let turns = json!([
        { "text": "a", "output_length": 3, "extra": { "temperature": 0.5 } },
        { "text": "b" },
        { "text": "c", "output_length": 5 },
    ]);
    let file = json!({ "turns": turns }).to_string();
    let flags = format!("{IN_ORDER} --turns 3 --output-tokens 9");
    let expected = json!([[3, 0.5], [9, 0.0], [5, 0.0]]);
    assert_eq!(limits_and_temperatures(&send(&file, &flags).0), expected);

    let mock = vllm();
    let place = place_with(&file);
    let export = format!("run --url {} {flags} --export out", mock.url);
    place.inferload(&export).exits(0);
    assert_eq!(limits_and_temperatures(&send(&place.read("out"), IN_ORDER).0), expected);
}

#[test]
fn bfcls_functions_are_sent_as_tools() {
    let (requests, _) = send(&fixture("bfcl.json"), IN_ORDER);
    let parameters = json!({
        "type": "object", "properties": { "port": { "type": "string" } }, "required": ["port"],
    });
    let function = json!({
        "name": "tide_height",
        "description": "The height of the tide at a port.",
        "parameters": parameters,
    });
    assert_eq!(requests[1].prompt(), "Tell me the water level at Tessen.");
    assert_eq!(requests[1].body["tools"], json!([{ "type": "function", "function": function }]));
}

#[test]
fn a_file_with_a_row_for_each_message_is_refused() {
    let file = fixture("mlperf-agentic.jsonl");
    let without_content = file.replace(r#""content": "I will look up the tide.", "#, "");
    for file in [file, without_content] {
        refusal(&file, "--dataset file").says("line 2").says("--field session=conversation_id");
    }
}

#[test]
fn a_line_of_plain_text_is_not_mistaken_for_a_header() {
    let file = fixture("plain-lines.txt");
    assert_eq!(prompts(&file, IN_ORDER), file.lines().collect::<Vec<_>>());
}

#[test]
fn unknown_long_text_in_a_late_row_stops_the_run_and_both_remedies_work() {
    let memo = "The ferry ran on a rope until the winter of the great ice, when the rope parted.";
    let file = format!("{{\"question\": \"a\"}}\n{}", json!({ "question": "b", "memo": memo }));
    refusal(&file, "--dataset file")
        .says("line 2: memo holds text")
        .says("send it with --field memo,question, or leave it out with --field question");
    assert_eq!(
        prompts(&file, &format!("{IN_ORDER} --field memo,question")),
        ["a", &format!("{memo}\n\nb")]
    );
    send(&file, &format!("{IN_ORDER} --field question")).1.says("Not sent: memo.");
    refusal(&file, "--dataset file --field meno,question").says("no row has a field named meno");
}

#[test]
fn followups_are_refused_for_completions() {
    let row = r#"{"prompt": "hi", "followups": [{"role": "user", "content": "more"}]}"#;
    refusal(row, "--dataset file --api completions -n 1").says("line 1: the row has followups");
}

fn planned_ms(run: &Run) -> Vec<f64> {
    run.records().iter().map(|record| figure(record, "planned_us") / 1000.0).collect()
}

#[test]
fn bailian_counts_seconds_and_blocks_of_16_tokens() {
    let sim = Sim::start("");
    let flags = format!("--url {} --trace file --speed 10 -c 1 --api completions", sim.url);
    let run = Run::at(place_with(&fixture("bailian.jsonl")), &flags, 0);
    assert_eq!(planned_ms(&run), [0.0, 125.0, 350.0]);
    assert_eq!(figure(&run.records()[1], "cached_tokens"), 32.0);
    run.output.says("with times read as seconds and blocks of 16 tokens");
}

#[test]
fn a_spreadsheets_serial_days_are_dates() {
    let mock = Mock::healthy();
    let flags = format!("--url {} --trace file --speed 10", mock.url);
    let run = Run::at(place_with(&fixture("excel-serial-times.csv")), &flags, 0);
    assert_eq!(planned_ms(&run), [0.0, 100.0, 250.0, 400.0]);
}

/// The peak memory of a run up to its first request, in bytes.
fn peak_memory(text: &str, flags: &str) -> usize {
    let (sender, arrivals) = std::sync::mpsc::channel();
    let mock = Mock::start(move |_, _| _ = sender.send(()));
    let place = place_with(text);
    let _process = place.spawn_after("echo $$ > pid", &format!("run --url {} {flags}", mock.url));
    arrivals.recv_timeout(std::time::Duration::from_secs(300)).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", place.read("pid").trim()));
    let status = status.unwrap();
    let kilobytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kilobytes.parse::<usize>().unwrap() * 1024
}

#[test]
fn short_rows_take_little_more_memory_than_their_file() {
    let row = |number| format!("{{\"prompt\": \"{number} {}\"}}\n", "and so on ".repeat(10));
    let file: String = (0..60_000).map(row).collect();
    let flags = "--dataset file -n 1";
    let added = peak_memory(&file, flags).saturating_sub(peak_memory(&row(0), flags));
    assert!(added < 4 * file.len(), "{added} bytes for a file of {}", file.len());
}

#[test]
fn parquet_in_a_named_pipe_is_refused_and_not_waited_for() {
    let parquet = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/prompts.parquet");
    let fill_a_pipe = format!("mkfifo pipe && (cat '{parquet}' >pipe &)");
    let place = Place::new();
    let output = place.spawn_after(&fill_a_pipe, "run --sim --dataset pipe").wait();
    output.exits(2).says("Parquet must be a whole file");
}
