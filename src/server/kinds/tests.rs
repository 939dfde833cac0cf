//! Each kind against pages and logs of its own.

use super::*;

fn values<const N: usize>(page: &str, names: [&str; N]) -> [f64; N] {
    let reading = read_metrics(page, Some("m")).unwrap();
    names.map(|name| reading.0[name])
}

#[test]
fn real_pages_give_the_common_names() {
    let vllm = include_str!("../../../tests/fixtures/captures/vllm-spec-ngram-metrics.raw");
    let names = [
        "output_total",
        "draft_steps_total",
        "drafted_total",
        "accepted_total",
        "position_total/3",
        "kv_tokens",
        "kv_gib",
    ];
    assert_eq!(values(vllm, names), [196.0, 30.0, 120.0, 117.0, 27.0, 23_296.0, 1.0]);
    let llama = include_str!("../../../tests/fixtures/captures/llama-metrics.raw");
    assert_eq!(
        values(llama, ["input_total", "output_total", "decode_s_total", "waiting"]),
        [324.0, 2560.0, 215.869, 0.0]
    );
    assert_eq!(read_metrics("go_goroutines 7", None), None);
}

#[test]
fn engines_add_up_but_old_names_ranks_and_other_models_do_not() {
    let vllm = r#"vllm:gpu_cache_usage_perc{engine="0"} 0.25
            vllm:gpu_cache_usage_perc{engine="1"} 0.75
            vllm:prefix_cache_hits_total{model_name="m"} 5
            vllm:prefix_cache_hits_total{model_name="other"} 70
            vllm:gpu_prefix_cache_hits_total{model_name="m"} 5"#;
    assert_eq!(values(vllm, ["kv_usage", "cache_hits_total"]), [0.5, 5.0]);
    let sglang = r#"sglang:num_running_reqs{tp_rank="0",priority=""} 8
            sglang:num_running_reqs{tp_rank="0",priority="1"} 8
            sglang:num_running_reqs{tp_rank="1",priority=""} 8
            sglang_cached_tokens_total{cache_source="device"} 3
            sglang_cached_tokens_total{cache_source="host"} 4"#;
    assert_eq!(values(sglang, ["running", "cached_total", "tier_total/host"]), [8.0, 7.0, 4.0]);
}

#[test]
fn sizes_are_read_from_each_engines_log() {
    let vllm =
        "INFO Model loading took 15.5 GiB memory\nINFO Available KV cache memory: 230.25 GiB";
    assert_eq!(read_sizes(vllm), Sizes { weights_gib: Some(15.5), kv_gib: Some(230.25) });
    let llama = "CUDA0 model buffer size =  512.00 MiB\nCPU model buffer size = 512.00 MiB\n";
    assert_eq!(read_sizes(llama), Sizes { weights_gib: Some(1.0), kv_gib: None });
}

#[test]
fn a_folder_that_saved_only_a_kinds_key_gets_its_words() {
    let released =
        ["vllm", "vllm_rust", "llama_cpp", "sglang", "tensor_rt_llm", "ollama", "unknown"];
    for key in released {
        let server: Identity = serde_json::from_value(json!({ "kind": key })).unwrap();
        assert_eq!(server.kind.key, key);
        assert_eq!(server.kind, of(&server).saved());
    }
}
