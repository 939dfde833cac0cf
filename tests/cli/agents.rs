//! Synthetic and replayed agent sessions, and the findings about the prefix cache.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, Sim, figure};
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Mutex;

const QUICK: &str = "--step 100us --step-per-request 0 --prefill 0";
const SHAPE: &str = "--input-tokens 600 --shared-prefix 200 --turn-tokens 300 --output-tokens 4 --history synthetic";

fn by_session<'a>(requests: &'a [Request], header: &str) -> Vec<Vec<&'a Request>> {
    requests.iter().into_group_map_by(|it| &it.headers[header]).into_values().collect()
}

fn messages(request: &Request) -> &[Value] {
    request.body["messages"].as_array().unwrap()
}

/// One request of a Weka trace. A block has 64 tokens, and the reply takes one second.
fn request(t: u64, blocks: &[u64]) -> Value {
    let tokens = 64 * blocks.len() + 20;
    json!({ "t": t, "type": "n", "in": tokens, "out": 4, "hash_ids": blocks, "api_time": 1 })
}

/// A folder with a Weka trace. Of the trace's 1,592 input tokens, 704 are in blocks that were sent
/// before.
fn with_weka_trace() -> Place {
    let sub_agent = |own: u64| {
        let requests = [request(0, &[20, own]), request(2, &[20, own, own + 1])];
        json!({ "type": "subagent", "t": 4 + own / 10, "duration_ms": 3000, "requests": requests })
    };
    let requests = [request(0, &[1, 2, 3, 4]), sub_agent(30), request(5000, &[1, 2, 3, 4, 5, 6])];
    let requests =
        [&requests[..], &[request(5002, &[1, 2, 7, 8]), request(5004, &[1, 2, 7, 9])]].concat();
    let place = Place::new();
    place.write(
        "weka.json",
        json!({ "id": "w", "block_size": 64, "requests": requests }).to_string(),
    );
    place
}

#[test]
fn a_session_grows_from_a_shared_system_prompt_and_keeps_its_id() {
    let mock = Mock::healthy();
    let flags = "--turns 2..5 --think-time 0s..5ms -c 3 -n 9 --warmup 0 --session-header X-Who";
    let run = Run::against(&mock.url, &format!("{SHAPE} {flags}"), 0);
    let load = mock.load();
    let sessions = by_session(&load, "x-who");
    assert_eq!(sessions.len(), 9);
    assert_eq!(sessions.iter().map(Vec::len).minmax().into_option(), Some((2, 5)));
    assert!(load.iter().map(|request| &messages(request)[0]).all_equal());
    assert!(sessions.iter().map(|turns| messages(turns[0])[1].to_string()).all_unique());
    for (turn, next) in sessions.iter().flat_map(|turns| turns.iter().tuple_windows()) {
        assert!(messages(next).starts_with(messages(turn)));
        assert_eq!(next.prompt_tokens(), turn.prompt_tokens() + 4 + 300);
    }
    let records = run.records();
    assert_eq!(records.len(), load.len());
    for record in records {
        let sent = load.iter().find(|request| request.id() == record["id"].as_str()).unwrap();
        assert_eq!(record["session"], sent.headers["x-who"]);
    }
}

#[test]
fn a_cell_starts_at_staggered_depths_with_warm_caches_and_compacts() {
    let sim = Sim::start(&format!("{QUICK} --context 5k"));
    let run =
        Run::against(&sim.url, &format!("{SHAPE} --compact-at 4k --turns 10..20 -c 8 -n 8"), 0);
    let (measured, warm_up): (Vec<_>, Vec<_>) =
        run.records().into_iter().partition(|it| it["phase"] == "measure");
    let primers =
        warm_up.iter().filter(|it| it["id"].as_str().unwrap().ends_with('p')).collect_vec();
    assert_eq!(primers.len(), 8);
    assert!(primers.iter().map(|it| it["input_tokens"].as_u64()).unique().count() >= 6);
    let last_primed = primers.iter().map(|it| it["ended_us"].as_u64()).max().unwrap();
    assert!(measured.iter().all(|it| it["sent_us"].as_u64() >= last_primed));
    assert!(measured.iter().any(|it| it["turn"].as_u64() > Some(1) && it["input_tokens"] == 600));
    assert!(run.figure("ideal_cache_hit_rate") - run.figure("cache_hit_rate") < 0.01);
    assert!(
        run.figure("requests.failed") == 0.0
            && !run.warns("cache_misses")
            && !run.warns("input_length")
    );
}

#[test]
#[ignore = "needs real time"]
fn the_preset_fits_a_small_context_and_runs_to_a_margin_of_error() {
    let sim = Sim::start(&format!("{QUICK} --context 2k"));
    let run = Run::against(&sim.url, "--dataset agent --speed max -c 4 --within 20%", 0);
    assert_eq!(run.figure("workload.compacts_at"), 2028.0);
    assert!(run.figure("requests.failed") == 0.0 && run.figure("ideal_cache_hit_rate") > 0.6);
    assert_eq!(run.cell()["headline"]["basis"], "steady");
}

#[test]
fn a_replay_keeps_the_lengths_and_shared_prefixes_of_its_trace_in_every_api_and_starts_cold() {
    let sim = Sim::start(QUICK);
    for api in ["chat", "completions", "messages", "responses"] {
        let flags =
            format!("--url {} --api {api} --trace weka.json --speed max --warmup 0 -n 2", sim.url);
        let run = Run::at(with_weka_trace(), &flags, 0);
        let inputs = run.records().iter().map(|it| figure(it, "input_tokens") as u64).collect_vec();
        assert_eq!(inputs, [276, 148, 212, 404, 276, 276].repeat(2), "{api}");
        assert!((run.figure("ideal_cache_hit_rate") - 704.0 / 1592.0).abs() < 1e-9);
        // Each of the four cache hits ends at a 16-token block boundary, before the template's last
        // tokens.
        let missed_tokens = (704.0 / 1592.0 - run.figure("cache_hit_rate")) * 1592.0;
        assert!((-1.0..=65.0).contains(&missed_tokens), "{api}: {missed_tokens}");
    }
}

#[test]
fn pauses_are_capped_and_scaled_and_count_from_the_end_of_the_sub_agents() {
    let mock = Mock::healthy();
    let flags =
        "--trace weka.json --longest-pause 30s --speed 100 --warmup 0 --session-header X-Who";
    let run = Run::at(with_weka_trace(), &format!("--url {} {flags}", mock.url), 0);
    run.output.says("Pauses cut to 30s by --longest-pause: 1.");
    let records = run.records();
    let pauses_ms = records.iter().tuple_windows().map(|(before, next)| {
        let released =
            figure(before, "ended_us") + before["reads"]["end_wait_us"].as_f64().unwrap_or(0.0);
        ((figure(next, "ready_us") - released) / 1e3).round()
    });
    assert_eq!(pauses_ms.collect_vec(), [30.0, 10.0, 300.0, 10.0, 10.0]);
    assert!(records.iter().map(|record| &record["session"]).all_equal());
    assert_eq!(
        by_session(&mock.load(), "x-who").iter().map(Vec::len).sorted().collect_vec(),
        [2, 4]
    );
}

#[test]
fn requests_that_do_not_fit_are_counted_and_the_others_sent() {
    let sim = Sim::start(&format!("{QUICK} --context 300"));
    let run = Run::at(
        with_weka_trace(),
        &format!("--url {} --trace weka.json --speed max -c 2 -n 4", sim.url),
        0,
    );
    run.output.says("1 because it does not fit the server's context");
    assert_eq!(
        run.records().iter().map(|record| record["session"].to_string()).unique().count(),
        4
    );
    assert_eq!(run.figure("requests.failed"), 0.0);
}

#[test]
fn recorded_text_is_sent_with_its_tools_and_its_own_replies() {
    let calls =
        json!([{ "id": "c", "type": "function", "function": { "name": "ls", "arguments": "{}" } }]);
    let tools = json!([{ "type": "function", "function": { "name": "ls" } }]);
    let rows = [
        json!({ "conversation_id": "a", "turn": 1, "role": "user", "content": "Look.", "tools": tools }),
        json!({ "conversation_id": "a", "turn": 2, "role": "assistant", "tool_calls": calls }),
        json!({ "conversation_id": "a", "turn": 3, "role": "tool", "tool_results": [{ "tool_call_id": "c", "content": "x.rs" }] }),
    ];
    let mock = Mock::healthy();
    for api in ["chat", "completions"] {
        let place = Place::new();
        place.write("talk.jsonl", rows.iter().join("\n"));
        Run::at(
            place,
            &format!("--url {} --api {api} --trace talk.jsonl --warmup 0 -n 2", mock.url),
            0,
        );
    }
    let load = mock.load();
    assert_eq!((&load[1].body["tools"], &messages(&load[1])[1]["tool_calls"]), (&tools, &calls));
    assert!(messages(&load[1]).starts_with(messages(&load[0])));
    assert_ne!(messages(&load[0]), messages(&load[2]));
    assert!(load[5].prompt().starts_with(&load[4].prompt()) && load[5].prompt().contains("ls({})"));
}

#[test]
#[ignore = "needs real time"]
fn cache_size_is_named_as_the_cause_only_when_the_cache_is_too_small() {
    let sim = Sim::start(&format!("{QUICK} --kv-tokens 20k --no-metrics"));
    let flags =
        "--input-tokens 2000 --turn-tokens 16 --output-tokens 4 --turns 12..16 --history synthetic";
    let run = Run::against(&sim.url, &format!("{flags} --think-time 0s..200ms -c 4,16 -n 24"), 0);
    assert_eq!(run.cells()[0]["prefix_cache"]["falls_short"], false);
    assert_eq!(run.cells()[1]["prefix_cache"]["cause"], "cache_size");
}

#[test]
fn routing_is_named_as_the_cause_when_a_router_scatters_sessions() {
    // Each session alternates between two servers. Each server caches the last prompt that it received.
    let seen: Mutex<HashMap<String, Vec<usize>>> = Mutex::default();
    let mock = Mock::start(move |request, response| {
        let mut seen = seen.lock().unwrap();
        let prompts = seen.entry(request.headers["x-who"].clone()).or_default();
        let cached = prompts.iter().rev().nth(1).map_or(0, |tokens| tokens / 16 * 16);
        prompts.push(request.prompt_tokens());
        response.tokens(4, 0);
        let usage = json!({
            "prompt_tokens": request.prompt_tokens(), "completion_tokens": 4,
            "prompt_tokens_details": { "cached_tokens": cached },
        });
        response.event(
            json!({ "choices": [{ "delta": {}, "finish_reason": "length" }], "usage": usage }),
        );
        response.end();
    });
    let flags = "--turns 8..12 -c 4 -n 4 --warmup 0 --session-header X-Who";
    let run = Run::against(&mock.url, &format!("{SHAPE} {flags}"), 0);
    assert_eq!(run.cell()["prefix_cache"]["cause"], "routing");
    assert_eq!(run.results["curves"][0]["cache_fit"], Value::Null);
}

#[test]
fn flags_that_do_not_go_with_sessions_are_refused_by_name() {
    let place = with_weka_trace();
    for (flags, message) in [
        ("--turn-tokens 100", "give --turns"),
        ("--turns 9..3", "smaller end"),
        ("--dataset agent --depth 1k", "--depth cannot be used"),
        ("--dataset agent --api completions", "use --api chat"),
        ("--dataset builtin --history synthetic", "do not give them"),
        ("--trace weka.json --history real", "depend on its recorded replies"),
        ("--turns 2..3 --compact-at 4k", "--history synthetic"),
        ("--trace weka.json --rate 2", "remove --rate"),
        ("--trace weka.json --output-tokens 9", "remove --output-tokens"),
        ("--longest-pause 1s", "give --dataset agent"),
        ("--session-header content-length", "already has a value"),
    ] {
        place.inferload(&format!("run --sim {flags}")).exits(2).says(message);
    }
}
