//! The `/metrics` pages of vLLM, SGLang and llama.cpp, under one set of names.

use super::prometheus::{self, Series};
use crate::model::sample::EngineReading;
use std::collections::BTreeMap;

/// Our name, then the engines' names without their prefixes. The first that a page has is used.
const NAMES: &[(&str, &[&str])] = &[
    ("running", &["num_requests_running", "num_running_reqs", "requests_processing"]),
    ("waiting", &["num_requests_waiting", "num_queue_reqs", "requests_deferred"]),
    (
        "kv_usage",
        &["kv_cache_usage_perc", "gpu_cache_usage_perc", "token_usage", "kv_cache_usage_ratio"],
    ),
    ("kv_tokens", &["max_total_num_tokens"]),
    ("kv_gib", &["kv_cache_memory_usage_gb"]),
    ("input_total", &["prompt_tokens_total"]),
    ("output_total", &["generation_tokens_total", "tokens_predicted_total"]),
    ("cached_total", &["prompt_tokens_cached_total", "cached_tokens_total"]),
    ("cache_hits_total", &["prefix_cache_hits_total", "gpu_prefix_cache_hits_total"]),
    ("cache_queries_total", &["prefix_cache_queries_total", "gpu_prefix_cache_queries_total"]),
    ("preemptions_total", &["num_preemptions_total", "num_retracted_requests_total"]),
    ("queue_s_total", &["request_queue_time_seconds_sum", "queue_time_seconds_sum"]),
    ("queued_total", &["request_queue_time_seconds_count", "queue_time_seconds_count"]),
    ("prefill_s_total", &["request_prefill_time_seconds_sum", "prompt_seconds_total"]),
    ("decode_s_total", &["request_decode_time_seconds_sum", "tokens_predicted_seconds_total"]),
    ("draft_steps_total", &["spec_decode_num_drafts_total", "spec_verify_calls_total"]),
    ("drafted_total", &["spec_decode_num_draft_tokens_total"]),
    ("accepted_total", &["spec_decode_num_accepted_tokens_total"]),
];

/// Our name, the engine's, and the label whose values stay apart.
const PARTED: &[(&str, &str, &str)] = &[
    ("tier_total", "prompt_tokens_cached_by_source_total", "source"),
    ("tier_total", "cached_tokens_total", "cache_source"),
    ("position_total", "spec_decode_num_accepted_tokens_per_pos_total", "position"),
];

const GIB: f64 = (1u64 << 30) as f64;

/// None if the page is not an inference engine's.
pub fn read(page: &str, model: Option<&str>) -> Option<EngineReading> {
    let all: Vec<Series> = prometheus::parse(page).filter_map(without_prefix).collect();
    let has_model = model.is_some() && all.iter().any(|series| series.label("model_name") == model);
    let counts = |series: &&Series| {
        // Every rank of one SGLang scheduler reports the same figures.
        ["tp_rank", "pp_rank", "moe_ep_rank"]
            .iter()
            .all(|rank| series.label(rank).is_none_or(|rank| rank == "0"))
            && (!has_model || series.label("model_name").is_none_or(|name| Some(name) == model))
    };
    let named = |name: &str| {
        let mut found: Vec<&Series> =
            all.iter().filter(|series| series.name == name).filter(counts).collect();
        if found.iter().any(|series| series.label("priority") == Some("")) {
            found.retain(|series| series.label("priority") == Some(""));
        }
        found
    };
    let mut reading = BTreeMap::<String, f64>::new();
    let mut add = |name: String, value: f64| *reading.entry(name).or_default() += value;
    for (ours, theirs) in NAMES {
        let found = theirs
            .iter()
            .map(|name| named(name))
            .find(|found| !found.is_empty())
            .unwrap_or_default();
        let engines = if *ours == "kv_usage" { found.len() as f64 } else { 1.0 };
        found.iter().for_each(|series| add((*ours).to_owned(), series.value / engines));
    }
    for (ours, theirs, label) in PARTED {
        named(theirs).iter().for_each(|series| {
            add(format!("{ours}/{}", series.label(label).unwrap_or("device")), series.value)
        });
    }
    if named(PARTED[0].1).is_empty() {
        named("external_prefix_cache_hits_total")
            .iter()
            .for_each(|series| add("tier_total/external".into(), series.value));
    }
    for series in named("per_stage_req_latency_seconds_sum")
        .iter()
        .filter(|series| series.label("stage") == Some("prefill_forward"))
    {
        add("prefill_s_total".into(), series.value);
    }
    for config in named("cache_config_info") {
        let number =
            |label| config.label(label)?.parse::<f64>().ok().filter(|number| number.is_finite());
        let tokens = number("kv_cache_size_tokens").or(number("num_gpu_blocks")
            .zip(number("block_size"))
            .map(|(blocks, size)| blocks * size));
        tokens.into_iter().for_each(|tokens| add("kv_tokens".into(), tokens));
        number("kv_cache_memory_bytes")
            .into_iter()
            .for_each(|bytes| add("kv_gib".into(), bytes / GIB));
    }
    // Only llama.cpp leaves cached tokens out of its count of the input.
    if let Some(cached) =
        named("prompt_tokens_cached_total").first().filter(|_| page.contains("llamacpp:"))
    {
        add("input_total".into(), cached.value);
    }
    reading.retain(|_, value| value.is_finite());
    (!reading.is_empty()).then_some(EngineReading(reading))
}

fn without_prefix(mut series: Series) -> Option<Series> {
    series.name = ["vllm:", "sglang:", "sglang_", "llamacpp:"]
        .iter()
        .find_map(|prefix| series.name.strip_prefix(prefix))?;
    Some(series).filter(|series| !series.name.ends_with("_bucket"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values<const N: usize>(page: &str, names: [&str; N]) -> [f64; N] {
        let reading = read(page, Some("m")).unwrap();
        names.map(|name| reading.0[name])
    }

    #[test]
    fn real_pages_give_the_common_names() {
        let vllm = include_str!("../../tests/fixtures/captures/vllm-spec-ngram-metrics.raw");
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
        let llama = include_str!("../../tests/fixtures/captures/llama-metrics.raw");
        assert_eq!(
            values(llama, ["input_total", "output_total", "decode_s_total", "waiting"]),
            [324.0, 2560.0, 215.869, 0.0]
        );
        assert_eq!(read("go_goroutines 7", None), None);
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
}
