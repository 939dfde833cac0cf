//! What engines report about themselves, on their own endpoints or on their workers' endpoints.

use super::owned_by;
use crate::mock::{Mock, stream};
use crate::recorded::{Server, Shows, record};
use crate::support::{Place, Run};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

#[test]
fn dynamo_states_its_context_and_its_slots_under_any_api() {
    let metrics = r#"dynamo_frontend_model_context_length{model="m"} 4096
        dynamo_frontend_model_max_num_seqs{model="m"} 256"#;
    for (api, model, context) in [
        ("chat", json!({ "id": "m", "owned_by": "nvidia", "context_window": 8192 }), 8192),
        ("chat", json!({ "id": "m", "owned_by": "nvidia", "context_window": 0 }), 4096),
        ("messages", json!({ "id": "m" }), 4096),
    ] {
        let mock = Mock::scripted(move |request, response| match request.path.as_str() {
            "/v1/models" => response.page(200, json!({ "data": [model] })),
            "/metrics" => response.page(200, metrics),
            "/v1/messages" => response.replay(&stream("no-message-stop"), 0),
            _ => response.usual(),
        });
        let run = Run::against(&mock.url, &format!("--api {api} --dataset builtin -n 1"), 0);
        let server = &run.cell()["server"];
        assert_eq!([&server["context"], &server["slots"]], [context, 256], "{server}");
        run.output.says("Dynamo");
    }
}

#[test]
fn a_whole_prompt_that_is_cached_when_cold_may_have_come_from_a_prefill_worker() {
    let mock = Mock::start(|_, response| response.replay(&stream("all-cached-when-cold"), 0));
    let run = Run::against(&mock.url, "--input-tokens 2000 --output-tokens 5 -n 2", 0);
    assert_eq!(run.cell().get("prefill_tokens_per_s"), Some(&json!(null)));
    run.output.says("disaggregated serving");
}

#[test]
fn the_workers_metrics_add_up_and_kv_transfers_are_not_cache_hits() {
    let requests = Arc::new(AtomicU64::new(0));
    let sent = requests.clone();
    let router = Mock::start(move |_, response| {
        sent.fetch_add(1, SeqCst);
        response.replay(&stream("all-cached-when-cold"), 0);
    });
    let workers = [(); 2].map(|()| {
        let requests = requests.clone();
        Mock::scripted(move |_, response| {
            let tokens = 1000 * requests.load(SeqCst);
            let page = format!(
                r#"vllm:prompt_tokens_total {tokens}
                vllm:prompt_tokens_cached_total {tokens}
                vllm:prompt_tokens_by_source_total{{source="external_kv_transfer"}} {tokens}"#
            );
            response.page(200, page);
        })
    });
    let pages = workers.each_ref().map(|worker| format!("--metrics-url {}", worker.url)).join(" ");
    let run = Run::against(
        &router.url,
        &format!("--input-tokens 2000 --output-tokens 5 -n 2 --warmup 0 {pages}"),
        0,
    );
    assert_eq!(run.figure("server.metrics.transferred_tokens"), 4000.0);
    assert_eq!(run.figure("cache_hit_rate"), 0.0);
    assert!(!run.output.has("too low"));

    let no_metrics = format!("run --url {0} -n 1 --metrics-url {0}", router.url);
    Place::new().inferload(&no_metrics).exits(2).says("check its host, port and path");
}

#[test]
fn tensorrt_llms_drafts_are_read_by_position() {
    let requests = AtomicU64::new(0);
    let mock = owned_by("tensorrt_llm", move |request, response| {
        let requests = requests.fetch_add(request.id().is_some().into(), SeqCst);
        if request.path != "/prometheus/metrics" {
            return response.usual();
        }
        let series =
            [("drafted", 0, 10), ("drafted", 1, 10), ("accepted", 0, 8), ("accepted", 1, 2)];
        let line = |(name, position, each)| {
            format!(
                "trtllm_spec_decode_{name}_tokens_total{{token_position=\"{position}\"}} {}\n",
                each * requests
            )
        };
        response.page(200, series.map(line).concat());
    });
    let run = Run::against(&mock.url, "-n 4 --output-tokens 20", 0);
    assert_eq!(run.figure("speculation.acceptance_rate"), 0.5);
    assert_eq!(run.cell()["speculation"]["acceptance_by_position"], json!([0.8, 0.2]));
}

#[test]
fn sglangs_replicas_and_its_flags_for_drafts_follow_its_settings() {
    let mock = owned_by("sglang", |request, response| match request.path.as_str() {
        "/server_info" | "/get_server_info" => {
            let info = json!({ "tp_size": 8, "dp_size": 1, "attn_dp_size": 8, "speculative_algorithm": "EAGLE3" });
            response.page(200, info);
        }
        _ => response.usual(),
    });
    let run = Run::against(&mock.url, "-n 1", 0);
    let check = run.place.json("out/servers/1/check.json").to_string();
    assert!(
        check.contains(r#""gpus":8,"replicas":8"#)
            && check.contains("--speculative-num-steps {drafts}"),
        "{check}"
    );
}

#[test]
fn a_server_that_runs_fewer_requests_than_it_allows_may_have_a_full_cache() {
    let place = Place::new();
    let server = Server { slots: 14, shows: Shows::Nothing, ..Server::with_step(20) };
    record(&place, "out", &[server], "-c 32 -n 256 --output-tokens 16");
    let (path, saved) =
        place.files().into_iter().find(|(path, _)| path.ends_with("cell.json")).unwrap();
    let mut saved: serde_json::Value = serde_json::from_str(&saved).unwrap();
    saved["server"]["slots"] = 256.into();
    std::fs::write(path, saved.to_string()).unwrap();
    let cell = place.inferload("report out --json").exits(0).json()["cells"][0].take();
    assert_eq!(
        (&cell["bottleneck"]["cause"], &cell["server"]["slot_limit"]),
        (&json!("kv_cache"), &json!(null))
    );
}

#[test]
fn llama_cpps_prefill_step_is_named_by_both_its_flags() {
    let mock = owned_by("llamacpp", |_, response| response.usual());
    let check = Run::against(&mock.url, "-n 1", 0).place.read("out/servers/1/check.json");
    assert!(check.contains("--ubatch-size") && check.contains("--batch-size"), "{check}");
}
