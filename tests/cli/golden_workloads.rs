//! Compares the bytes that every kind of workload sends with a saved copy.

use crate::golden::assert_saved;
use crate::mock::{Mock, Request, Response};
use crate::support::Place;
use itertools::Itertools;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A body with more bytes than this is saved as its length and its hash.
const LONGEST_SAVED_BODY: usize = 900;

/// `@` stands for the folder of fixtures. Nothing here depends on the order in which replies end.
const WORKLOADS: [&str; 26] = [
    "-n 2 -c 2 --warmup 2 --input-tokens 40..60 --output-tokens 2..5 --seed 7",
    "-n 2 --warmup 0 --input-tokens 40 --output-tokens 2 --turns 3 --think-time 1ms",
    "-n 2 --warmup 0 --input-tokens 40 --output-tokens 2 --turns 2 --depth 20",
    "-n 2 --warmup 0 --input-tokens 60 --output-tokens 2 --shared-prefix 40 --prefix-groups 2",
    "-n 2 --warmup 0 --input-tokens 40 --output-tokens 2 --images 1 --image-size 32x32 --turns 2",
    "-n 2 --rate 500 --warmup 1 --input-tokens 40 --output-tokens 2 --cache warm",
    "-n 1 --warmup 0 --input-tokens 40 --output-tokens 2 --turns 2 --api messages --no-stream",
    "-n 1 --warmup 0 --input-tokens 40 --output-tokens 2 --turns 2 --api responses --no-stream",
    "-n 2 --warmup 0 --input-tokens 20 --api embeddings --batch 2",
    "-n 2 --warmup 0 --input-tokens 20 --api rerank --batch 2",
    "-n 2 --warmup 0 --dataset builtin --api embeddings --batch 2",
    "-n 2 --warmup 0 --dataset builtin --depth 20 --request-seeds",
    "--warmup 0 --dataset @/files/aiperf-turns.jsonl --in-order --turns 2",
    "--trace @/files/bailian.jsonl --speed max",
    "--trace @/golden/workloads/azure.csv",
    "-n 2 --warmup 0 --dataset agent --compact-at 512 --turns 12 --speed max --request-seeds",
    "-n 3 -c 2 --dataset agent --compact-at 512 --turns 4 --speed max --prefix-groups 2 --shared-prefix 60",
    "-n 2 --rate 500 --warmup 0 --dataset agent --compact-at 512 --turns 3 --speed max",
    "-n 2 --warmup 0 --input-tokens 50 --output-tokens 2 --turns 2..4 --think-time 1ms..2ms --history synthetic",
    "-n 1 --warmup 0 --input-tokens 50 --output-tokens 2 --turns 3 --turn-tokens 45..60 --history synthetic",
    "--warmup 0 --trace @/golden/workloads/weka.json --speed max",
    "-n 1 --trace @/golden/workloads/weka.json --speed max",
    "--warmup 0 --trace @/golden/workloads/tracelab.jsonl --speed max",
    "--warmup 0 --trace @/files/mlperf-agentic.jsonl --speed max",
    "--warmup 0 --trace @/files/mlperf-agentic.jsonl --speed max --api completions --output-tokens 2",
    "@/golden/workloads/mix.toml",
];

/// Answers a request of any API. The reply reports the number of words as the number of tokens.
fn reply(request: &Request, response: &mut Response) {
    let tokens = String::from_utf8_lossy(&request.bytes).matches(' ').count() + 4;
    let usage = json!({ "input_tokens": tokens, "output_tokens": 2 });
    let results = |list: &Value| -> Value {
        let result = |index| json!({ "index": index, "embedding": [0.5], "relevance_score": 0.5 });
        (0..list.as_array().unwrap().len()).map(result).collect()
    };
    let page = match request.path.as_str() {
        "/v1/messages" => json!({
            "type": "message", "role": "assistant", "stop_reason": "max_tokens", "usage": usage,
            "content": [{ "type": "text", "text": "two words" }],
        }),
        "/v1/responses" => json!({
            "object": "response", "status": "completed", "usage": usage,
            "output": [{ "type": "message", "content": [{ "type": "output_text", "text": "two words" }] }],
        }),
        "/v1/embeddings" => {
            json!({ "data": results(&request.body["input"]), "usage": { "total_tokens": tokens } })
        }
        "/v1/rerank" => {
            json!({ "results": results(&request.body["documents"]), "usage": { "total_tokens": tokens } })
        }
        _ => return response.usual(),
    };
    response.page(200, page);
}

fn sent_by(flags: &str, owner: &'static str) -> String {
    let mock = Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [{ "id": "m", "owned_by": owner }] })),
        _ => reply(request, response),
    });
    let run = format!("run --url {} --salt s --session-header x-session {flags}", mock.url);
    Place::new().inferload(&run.replace('@', FIXTURES)).exits(0);
    let line = |request: &Request| {
        let body = match request.bytes.len() {
            ..=LONGEST_SAVED_BODY => String::from_utf8(request.bytes.clone()).unwrap(),
            length => format!("{length} bytes, hash {:016x}", xxh3_64(&request.bytes)),
        };
        format!("{} {} {body}\n", request.id().unwrap(), request.headers["x-session"])
    };
    format!("# {flags}\n{}", mock.load().iter().map(line).sorted().join(""))
}

#[test]
fn every_workload_sends_the_saved_bytes_to_a_server_with_cache_salts() {
    let sent = WORKLOADS.map(|flags| sent_by(flags, "vllm"));
    assert_saved("requests/workloads-salted.txt", &sent.concat());
}

#[test]
fn every_workload_sends_the_saved_bytes_to_an_unknown_server() {
    let sent = WORKLOADS.map(|flags| sent_by(flags, "someone"));
    assert_saved("requests/workloads-tagged.txt", &sent.concat());
}
