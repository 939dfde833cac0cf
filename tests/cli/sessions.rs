//! Conversations and agents are the same kind of session, and every feature works with both.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, Sim};
use itertools::Itertools;
use serde_json::Value;

const SHORT: &str = "--input-tokens 60 --output-tokens 3 --warmup 0";

/// What the mock replies to a request for three tokens.
const REAL_REPLY: &str = " word0 word1 word2";

/// Runs against a mock that supports cache salts, so that prompts have no tags. Returns the load's
/// requests.
fn sent(flags: &str) -> Vec<Request> {
    let mock = Mock::scripted(|request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, r#"{"data": [{"id": "m", "owned_by": "vllm"}]}"#),
        _ => response.usual(),
    });
    Run::against(&mock.url, flags, 0);
    mock.load()
}

fn messages(request: &Request) -> &Vec<Value> {
    request.body["messages"].as_array().unwrap()
}

fn replies(request: &Request) -> Vec<&str> {
    let replies = messages(request).iter().filter(|message| message["role"] == "assistant");
    replies.map(|message| message["content"].as_str().unwrap()).collect()
}

#[test]
fn a_range_changes_only_the_quantity_that_it_names() {
    let prompts = |flags: &str| -> Vec<Vec<Value>> {
        sent(&format!("{SHORT} -n 8 {flags}"))
            .iter()
            .map(|request| messages(request).clone())
            .collect()
    };
    let fixed = prompts("--turns 3 --think-time 2ms");
    assert_eq!(fixed.len(), 24);
    assert_eq!(prompts("--turns 3 --think-time 2ms..3ms"), fixed);

    let ranged = prompts("--turns 1..3 --think-time 2ms");
    assert!((9..24).contains(&ranged.len()), "{}", ranged.len());
    assert!(ranged.iter().all(|prompt| fixed.contains(prompt)));
}

#[test]
fn history_is_real_by_default_and_synthetic_for_the_preset() {
    let agent = "--dataset agent --compact-at 4k --speed max --output-tokens 3 --warmup 0";
    for (flags, is_real) in [
        (format!("{SHORT} --turn-tokens 50..70"), true),
        (format!("{SHORT} --history synthetic"), false),
        (agent.to_owned(), false),
        (format!("{agent} --history real"), true),
    ] {
        let load = sent(&format!("{flags} --turns 3 -n 1"));
        assert_eq!(replies(&load[2]).len(), 2, "{flags}");
        assert_eq!(replies(&load[2]) == [REAL_REPLY; 2], is_real, "{flags}");
        assert!(messages(&load[2]).starts_with(messages(&load[1])), "{flags}");
    }
}

#[test]
fn a_later_turn_of_a_conversation_adds_the_requested_tokens() {
    let flags = "--input-tokens 200 --turn-tokens 80 --output-tokens 10 --turns 3 -n 1 --warmup 0";
    let run = Run::against(&Sim::start("").url, flags, 0);
    let inputs = run
        .measured()
        .iter()
        .map(|record| record["input_tokens"].as_u64().unwrap())
        .sorted()
        .collect_vec();
    assert_eq!(inputs, [200, 290, 380]);
}

#[test]
fn an_agent_with_a_real_history_starts_mid_session_and_compacts() {
    let flags = "--dataset agent --history real --compact-at 1k --turns 30 --output-tokens 3 --speed max -c 2 -n 2";
    let load = sent(flags);
    let last_replies = load.iter().filter_map(|request| replies(request).pop()).collect_vec();
    assert!(last_replies.contains(&REAL_REPLY) && !last_replies.iter().all_equal());
    assert!(load.iter().all(|request| request.prompt_tokens() < 1024));
}

#[test]
#[ignore = "needs real time"]
fn a_conversation_continues_after_a_cancelled_reply() {
    let sim = Sim::start("");
    for sessions in ["--history real", "--history synthetic"] {
        let flags = format!(
            "--input-tokens 40 --output-tokens 40 --turns 2 --cancel 25% -c 4 -n 20 --warmup 0 {sessions}"
        );
        let run = Run::against(&sim.url, &flags, 0);
        assert_eq!(
            [run.figure("requests.ok"), run.figure("requests.cancelled")],
            [30.0, 10.0],
            "{sessions}"
        );
    }
}

#[test]
fn an_agents_images_are_in_every_turn() {
    let load = sent(
        "--dataset agent --compact-at 4k --speed max --turns 2 -n 1 --warmup 0 --images 2 --image-size 32x32",
    );
    let images = |request: &Request| request.body.to_string().matches("data:image/jpeg").count();
    assert_eq!(load.iter().map(images).collect_vec(), [2, 2]);
}

#[test]
#[ignore = "needs real time"]
fn the_output_of_agents_and_of_a_mix_is_checked() {
    let sim = Sim::start("--step 1ms");
    let place = Place::new();
    place.write(
        "mix.toml",
        "mix = [{ name = 'a', turns = 2 }, { name = 'b', dataset = 'builtin' }]",
    );
    let agents = "--dataset agent --compact-at 2k --turns 3 --speed max";
    for (workload, out) in [(agents, "agents"), ("mix.toml", "mix")] {
        let run = format!(
            "run {workload} --url {} -c 2 -n 4 --output-tokens 8 --check-outputs -o {out} --json",
            sim.url
        );
        let results = place.inferload(&run).exits(0).json();
        let check = &results["cells"][0]["output_check"];
        assert!(check["probes"].as_u64() > Some(0) && check["corrupt"] == 0, "{check:#}");
        let id = results["cells"][0]["id"].as_str().unwrap();
        assert!(place.read(&format!("{out}/cells/{id}/outputs.jsonl")).contains("\"reply\""));
    }
}
