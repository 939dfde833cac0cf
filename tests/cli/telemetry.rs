//! What is seen inside the server: its GPUs, its metrics and its speculation.

mod exporter;

use crate::mock::{Mock, sleep};
use crate::support::{Place, Run, Sim, figure, warns};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

/// Shell commands that put the stand-in for NVML in place, making up this machine.
fn stand_in(machine: &str) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/nvml.c");
    format!(
        "cc -shared -fPIC -o libnvidia-ml.so.1 '{source}' && export LD_LIBRARY_PATH=$PWD \
         STAND_IN_GPUS={machine}"
    )
}

/// A run of two seconds on such a machine.
fn on_gpus(machine: &str, flags: &str) -> (Value, Place, crate::support::Output) {
    let (place, sim, shell) = (Place::new(), Sim::start(""), stand_in(machine));
    let output = place
        .spawn_after(
            &shell,
            &format!(
                "run --url {} -o out -c 4 -d 2s --output-tokens 16 --sample-every 100ms {flags}",
                sim.url
            ),
        )
        .wait();
    let cell =
        serde_json::from_str::<Value>(&place.read("out/results.json")).unwrap_or_default()["cells"]
            [0]
        .clone();
    (cell, place, output)
}

#[test]
fn eight_gpus_are_reported_each_and_in_total() {
    let (cell, place, output) = on_gpus("b300", "--label site=lab");
    let totals = [
        "count",
        "utilization.p95",
        "memory_used_gb",
        "power_w",
        "devices.7.power_w.mean",
        "devices.0.temperature_c.max",
    ];
    assert_eq!(
        totals.map(|name| figure(&cell["gpu"], name)),
        [8.0, 90.0, 800.0, 3600.0, 800.0, 61.0]
    );
    let watts =
        figure(&cell, "gpu.joules_per_token") * figure(&cell, "gpu.tokens_per_s_per_gpu") * 8.0;
    assert!((watts / 3600.0 - 1.0).abs() < 0.2 && !warns(&cell, "throttled"), "{watts}");
    let run = place.json("out/run.json");
    assert_eq!(
        [
            &run["gpus"][0]["driver"],
            &run["gpus"][0]["cuda"],
            &run["gpus"][0]["devices"][0]["vbios"],
            &run["labels"]["site"]
        ],
        ["580.95.05", "13.1", "97.10.00", "lab"]
    );
    assert!(
        place
            .read(&format!("out/cells/{}/series.jsonl", cell["id"].as_str().unwrap()))
            .contains("\"power_w\":3600.0")
    );
    output.says("GPU GB watts J/token");
}

#[test]
fn gpus_are_those_named_or_else_those_in_use() {
    assert_eq!(figure(&on_gpus("b300", "--gpus 1,3").0, "gpu.power_w"), 600.0);
    assert_eq!(figure(&on_gpus("b300 STAND_IN_BUSY=5", "").0, "gpu.power_w"), 600.0);
    on_gpus("b300", "--gpus 8").2.exits(2).says("there is no GPU 8");
}

#[test]
fn a_started_server_has_only_its_own_gpus() {
    let (place, command) = (Place::new(), r#"["{{inferload}}", "sim", "--port", "{{port}}"]"#);
    place.write(
        "plan.toml",
        format!("[server]\ncommand = {command}\nenv.CUDA_VISIBLE_DEVICES = \"1,3\""),
    );
    let output = place
        .spawn_after(
            &stand_in("b300 STAND_IN_BUSY=5"),
            "run plan.toml -d 1s --output-tokens 4 --sample-every 100ms --json",
        )
        .wait();
    assert_eq!(figure(&output.exits(0).json(), "cells.0.gpu.power_w"), 600.0);
}

#[test]
fn a_gb10_reports_system_memory_and_misses_readings_one_by_one() {
    let (cell, _, output) = on_gpus("gb10", "");
    assert!(
        cell["gpu"]["memory_kind"] == "system"
            && figure(&cell, "gpu.memory_used_gb") < figure(&cell, "gpu.memory_total_gb")
    );
    assert!(
        cell["gpu"]["devices"][0]["memory_clock_mhz"].is_null()
            && figure(&cell, "gpu.devices.0.sm_clock_mhz.mean") == 2000.0
    );
    output.says("system GB");
}

#[test]
fn a_lost_or_hot_gpu_is_pointed_out() {
    let (cell, _, output) = on_gpus("lost", "--warmup 0");
    output.exits(0).says("GPU 3 stopped answering");
    assert!(cell["gpu"]["energy_j"].is_null() && figure(&cell, "gpu.devices.2.energy_j") > 0.0);
    on_gpus("hot", "").2.says("GPU 0 was throttled (hardware thermal)");
}

#[test]
fn a_dcgm_exporter_gives_the_same_figures_and_never_sees_the_key() {
    let start = Instant::now();
    let exporter = Mock::scripted(move |request, response| {
        let millijoules = start.elapsed().as_secs_f64() * 500e3;
        let values = [
            ("GPU_UTIL", 80.0),
            ("FB_USED", 1024.0),
            ("FB_FREE", 1024.0),
            ("POWER_USAGE", 500.0),
            ("GPU_TEMP", 9223372036854775794.0),
            ("TOTAL_ENERGY_CONSUMPTION", millijoules),
        ];
        let gpu = |gpu| {
            values
                .map(|(name, value)| {
                    format!(
                        "DCGM_FI_DEV_{name}{{gpu=\"{gpu}\",modelName=\"H100\",\
                         DCGM_FI_DRIVER_VERSION=\"570.1\"}} {value}\n"
                    )
                })
                .concat()
        };
        response.page(
            if request.path == "/metrics" && !request.headers.contains_key("authorization") {
                200
            } else {
                400
            },
            gpu(0) + &gpu(1),
        );
    });
    let run = Run::against(
        &Sim::start("").url,
        &format!(
            "--warmup 0 --output-tokens 4 -d 2s --sample-every 100ms --api-key key --dcgm-url {}",
            exporter.url
        ),
        0,
    );
    assert_eq!(
        ["gpu.power_w", "gpu.utilization.mean", "gpu.memory_used_gb"].map(|name| run.figure(name)),
        [1000.0, 80.0, 2.147483648]
    );
    assert!((run.figure("gpu.energy_j") / run.figure("duration_s") / 1000.0 - 1.0).abs() < 0.3);
    assert!(
        run.cell()["gpu"]["driver"] == "570.1"
            && run.cell()["gpu"]["devices"][0]["temperature_c"].is_null()
    );
    run.place
        .inferload(&format!("run --sim --dcgm-url {}", Mock::sound().url))
        .exits(2)
        .says("--dcgm-url");
}

#[test]
fn both_dialects_give_the_same_speculation_and_none_when_it_is_off() {
    let figures = ["vllm", "llama.cpp"].map(|dialect| {
        let run = Run::against(
            &Sim::start(&format!("--dialect {dialect} --draft-tokens 4")).url,
            "--warmup 0 -c 4 -n 20 --output-tokens 64",
            0,
        );
        assert!(
            run.warns("synthetic_speculation")
                && run.figure("server.metrics.output_tokens") == run.figure("total_output_tokens")
        );
        assert_eq!(
            run.cell()["speculation"]["source"],
            if dialect == "vllm" { "counters" } else { "requests" }
        );
        [
            "acceptance_rate",
            "acceptance_length",
            "acceptance_by_position.0",
            "acceptance_by_position.3",
        ]
        .map(|name| run.figure(&format!("speculation.{name}")))
    });
    assert!(figures[0] == figures[1] && (0.6..0.8).contains(&figures[0][2]), "{figures:?}");
    let off = Run::at(Place::new(), "--sim -n 4", 0);
    assert!(
        off.cell()["speculation"].is_null()
            && off.cell()["gpu"].is_null()
            && !off.output.has("accept")
    );
    let silent = Run::against(
        &Sim::start("--draft-tokens 4 --no-metrics").url,
        "--warmup 0 -n 4 --output-tokens 64",
        0,
    );
    assert!(
        silent.cell()["speculation"].is_null() && !silent.output.says("tok/step").has("accepted")
    );
}

#[test]
fn acceptance_is_given_by_category_from_each_requests_statistics() {
    let mock = Mock::start(|request, response| {
        let (accepted, histogram) =
            if request.prompt().contains("easy") { (4, [0, 0, 2]) } else { (1, [1, 1, 0]) };
        let drafts = json!({ "num_draft_tokens": 4, "num_accepted_draft_tokens": accepted, "acceptance_histogram": histogram });
        response.event(json!({ "choices": [], "metrics": { "queue_time_ms": 7.0, "speculative_decoding": drafts } }));
        response.complete(0);
    });
    let place = Place::new();
    place.write("file", "category,prompt\ncode,easy\nchat,hard\n");
    let run = Run::at(place, &format!("--url {} --dataset file -n 2", mock.url), 0);
    let names = [
        "categories.code.speculation.acceptance_length",
        "categories.chat.speculation.acceptance_rate",
        "speculation.acceptance_rate",
        "queue_ms.mean",
    ];
    assert_eq!(names.map(|name| run.figure(name)), [3.0, 0.25, 0.625, 7.0]);
    assert!(!run.warns("synthetic_speculation"));
}

/// A run against a server whose `/metrics` is this function of the scrape's number and our tokens.
fn with_metrics(page: fn(u64, u64) -> String) -> Run {
    let (scrapes, tokens) = (AtomicU64::new(0), AtomicU64::new(0));
    let mock = Mock::scripted(move |request, response| match request.id() {
        None if request.path == "/metrics" => {
            response.page(200, page(scrapes.fetch_add(1, SeqCst), tokens.load(SeqCst)))
        }
        None => response.usual(),
        Some(_) => {
            tokens.fetch_add(4, SeqCst);
            response.complete(50);
        }
    });
    Run::against(&mock.url, "--warmup 0 --output-tokens 4 -n 4 --sample-every 20ms", 0)
}

#[test]
fn counters_show_other_users_and_survive_resets_and_slow_scrapes() {
    with_metrics(|_, tokens| format!("vllm:generation_tokens_total {}", 3 * tokens))
        .output
        .says("Someone else is using it");
    let reset = with_metrics(|scrape, tokens| {
        format!("vllm:generation_tokens_total {}", if scrape == 0 { 1000 } else { tokens })
    });
    assert!(reset.warns("counters_differ") && reset.figure("server.metrics.output_tokens") == 16.0);
    let slow = with_metrics(|scrape, tokens| {
        sleep(if scrape == 1 { 30_000 } else { 0 });
        format!("llamacpp:tokens_predicted_total {tokens}")
    });
    assert!(
        slow.figure("server.metrics.output_tokens") == 16.0
            && !slow.warns("other_traffic")
            && !slow.warns("counters_differ")
    );
}

#[test]
fn slowness_is_explained_only_with_evidence() {
    let full = with_metrics(|scrape, _| {
        format!("vllm:kv_cache_usage_perc 0.99\nvllm:num_preemptions_total {scrape}")
    });
    full.output.says("The KV cache is full (up to 99% in use)");
    let run = Run::against(
        &Sim::start("--slots 4 --step 20ms").url,
        "--warmup 0 -c 2,12 -n 24 --output-tokens 10 --sample-every 50ms",
        0,
    );
    assert!(
        run.cell()["bottleneck"].is_null()
            && figure(&run.cells()[1], "server.metrics.waiting.max") >= 7.0
    );
    assert!(
        run.cells()[1]["bottleneck"]["message"]
            .as_str()
            .unwrap()
            .contains("runs only 4 at once (--max-num-seqs)")
    );
}

#[test]
fn the_watchdog_ends_a_cell_that_has_collapsed() {
    let mock = Mock::start(|request, response| {
        response.complete(if request.index() < Some(20) { 2 } else { 10_000 })
    });
    Run::against(&mock.url, "--warmup 0 --output-tokens 4 -d 60s --watchdog 1s", 1)
        .output
        .says("throughput collapsed");
}
