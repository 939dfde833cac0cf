//! Telemetry from the server: its GPUs, its metrics and its speculation.

mod exporter;
mod health;

use crate::mock::{Mock, wait_for_more, wait_until};
use crate::recorded::{Server, Shows, report};
use crate::support::{Output, Place, Run, Sim, figure, warns};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

/// Flags for one request, which the server holds for as many readings as a test needs. The readings are
/// 25 ms apart.
const SAMPLED: &str = "-n 1 --sample-every 100ms";

/// Enough readings for a mean.
const FEW_READINGS: usize = 4;
/// Enough readings that one late reading hardly changes the rate of an energy counter.
const MANY_READINGS: usize = 40;

/// Shell commands that install a fake NVML library, which simulates this machine.
pub fn stand_in(machine: &str) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/nvml.c");
    format!(
        "cc -shared -fPIC -o libnvidia-ml.so.1 '{source}' && export LD_LIBRARY_PATH=$PWD \
         STAND_IN_GPUS={machine}"
    )
}

/// The number of GPU readings that a run has saved in this folder so far.
fn gpu_readings(out: &std::path::Path) -> usize {
    let cells = std::fs::read_dir(out.join("cells")).unwrap();
    let samples = cells.map(|cell| cell.unwrap().path().join("samples.jsonl"));
    samples.map(|path| std::fs::read_to_string(path).unwrap().matches("gpus").count()).sum()
}

/// Runs on a simulated machine. Each measured request lasts for this many GPU readings.
fn on_gpus(machine: &str, readings: usize, flags: &str) -> (Value, Place, Output) {
    let place = Place::new();
    let out = place.path("out");
    let mock = Mock::start(move |request, response| {
        if request.is_measured() {
            // The next saved readings may have been taken before the request.
            wait_for_more(1, || gpu_readings(&out));
            wait_for_more(readings, || gpu_readings(&out));
        }
        response.complete(0);
    });
    let arguments = format!("run --url {} -o out {flags}", mock.url);
    let output = place.spawn_after(&stand_in(machine), &arguments).wait();
    let results: Value = serde_json::from_str(&place.read("out/results.json")).unwrap_or_default();
    (results["cells"][0].clone(), place, output)
}

#[test]
fn eight_gpus_are_reported_each_and_in_total() {
    let (cell, place, output) =
        on_gpus("b300", MANY_READINGS, &format!("{SAMPLED} --label site=lab"));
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
    output.says("GPU use");
}

#[test]
fn gpus_are_those_named_or_else_those_in_use() {
    let (named, ..) = on_gpus("b300", FEW_READINGS, &format!("{SAMPLED} --gpus 1,3"));
    assert_eq!(figure(&named, "gpu.power_w"), 600.0);
    let (in_use, ..) = on_gpus("b300 STAND_IN_BUSY=5", FEW_READINGS, SAMPLED);
    assert_eq!(figure(&in_use, "gpu.power_w"), 600.0);
    on_gpus("b300", 0, "--gpus 8").2.exits(2).says("there is no GPU 8");
}

#[test]
#[ignore = "needs real time"]
fn a_started_server_has_only_its_own_gpus() {
    let place = Place::new();
    let command = r#"["{{inferload}}", "sim", "--port", "{{port}}"]"#;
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
fn a_gb10_reports_system_memory_and_omits_only_its_unsupported_readings() {
    let (cell, _, output) = on_gpus("gb10", FEW_READINGS, SAMPLED);
    assert!(
        cell["gpu"]["memory_kind"] == "system"
            && figure(&cell, "gpu.memory_used_gb") < figure(&cell, "gpu.memory_total_gb")
    );
    assert!(
        cell["gpu"]["devices"][0]["memory_clock_mhz"].is_null()
            && figure(&cell, "gpu.devices.0.sm_clock_mhz.mean") == 2400.0
    );
    output.exits(0);
}

#[test]
fn a_lost_or_hot_gpu_gets_a_warning() {
    // The fake NVML loses its GPU after about nine readings. A warm-up could use up those readings.
    let (cell, _, output) =
        on_gpus("b300 STAND_IN_FAULT=lost", 20, &format!("{SAMPLED} --warmup 0"));
    output.exits(0).says("GPU 3 stopped responding");
    assert!(cell["gpu"]["energy_j"].is_null() && figure(&cell, "gpu.devices.2.energy_j") > 0.0);
    on_gpus("b300 STAND_IN_FAULT=throttled", FEW_READINGS, SAMPLED)
        .2
        .says("GPU 0 was throttled (hardware thermal)");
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
    let server = exporter::held_for(MANY_READINGS, &exporter);
    let flags = format!("{SAMPLED} --api-key key --dcgm-url {}", exporter.url);
    let run = Run::against(&server.url, &flags, 0);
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
        .inferload(&format!("run --sim --dcgm-url {}", Mock::healthy().url))
        .exits(2)
        .says("--dcgm-url");
}

#[test]
#[ignore = "needs real time"]
fn both_dialects_give_the_same_speculation_and_none_when_it_is_off() {
    let figures = ["vllm", "llama.cpp"].map(|dialect| {
        let run = Run::against(
            &Sim::start(&format!("--dialect {dialect} --draft-tokens 4")).url,
            // The server's counters would include a warm-up, and the per-request statistics would not.
            "-c 4 -n 20 --warmup 0 --output-tokens 64",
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
        "-n 4 --output-tokens 64",
        0,
    );
    assert!(silent.reports("tokens/event").cell()["speculation"].is_null());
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

/// Flags for five requests of 128 tokens, including the warm-up.
const SCRAPED: &str = "-n 4 --sample-every 20ms";

/// A server whose `/metrics` is `page(scrape number, tokens sent)`. If `page` returns None, the scrape
/// gets no answer. The first measured request lasts until one scrape is unanswered or complete.
fn with_metrics(page: fn(usize, usize) -> Option<String>) -> Mock {
    let scrapes = AtomicUsize::new(0);
    let tokens = AtomicUsize::new(0);
    let is_stuck = AtomicBool::new(false);
    let is_identified = AtomicBool::new(false);
    Mock::scripted(move |request, response| {
        is_identified.fetch_or(request.body.is_object(), SeqCst);
        if request.path == "/metrics" && is_identified.load(SeqCst) {
            let number = scrapes.fetch_add(1, SeqCst);
            if let Some(page) = page(number, tokens.load(SeqCst)) {
                return response.page(200, page);
            }
            is_stuck.store(true, SeqCst);
            return response.fall_silent();
        }
        if request.index() == Some(0) {
            let before = scrapes.load(SeqCst);
            wait_until(|| is_stuck.load(SeqCst) || scrapes.load(SeqCst) >= before + 2);
        }
        if request.id().is_some() {
            tokens.fetch_add(128, SeqCst);
        }
        response.usual();
    })
}

#[test]
fn counters_show_other_users_and_survive_resets_and_slow_scrapes() {
    let shared =
        with_metrics(|_, tokens| Some(format!("vllm:generation_tokens_total {}", 3 * tokens)));
    assert!(Run::against(&shared.url, SCRAPED, 0).warns("other_traffic"));

    let reset = with_metrics(|scrape, tokens| {
        Some(format!("vllm:generation_tokens_total {}", if scrape == 0 { 1000 } else { tokens }))
    });
    let run = Run::against(&reset.url, SCRAPED, 0);
    assert!(run.warns("counters_differ"));
    assert_eq!(run.figure("server.metrics.output_tokens"), 640.0);

    let slow = with_metrics(|scrape, tokens| {
        if scrape == 1 { None } else { Some(format!("llamacpp:tokens_predicted_total {tokens}")) }
    });
    let run = Run::against(&slow.url, SCRAPED, 0);
    assert_eq!(run.figure("server.metrics.output_tokens"), 640.0);
    assert!(!run.warns("other_traffic") && !run.warns("counters_differ"));
}

#[test]
#[ignore = "needs real time"]
fn the_cache_and_the_queue_are_read_while_a_cell_runs() {
    let full = with_metrics(|scrape, _| {
        Some(format!("vllm:kv_cache_usage_perc 0.99\nvllm:num_preemptions_total {scrape}"))
    });
    let run = Run::against(&full.url, SCRAPED, 0);
    assert_eq!(run.figure("server.metrics.kv_usage.max"), 0.99);
    assert!(run.figure("server.metrics.preemptions") > 0.0);

    let sim = Sim::start("--slots 4 --step 20ms");
    let run = Run::against(&sim.url, "-c 12 -n 24 --output-tokens 10 --sample-every 50ms", 0);
    assert_eq!(run.figure("server.metrics.running.max"), 4.0);
    assert!(run.figure("server.metrics.waiting.max") >= 7.0);
}

#[test]
fn slowness_is_explained_only_with_evidence() {
    let server = Server { slots: 4, ..Server::with_step(20) };
    let full = report(&[Server { shows: Shows::FullCache, ..server }], "-n 4", "");
    assert_eq!(full.cell()["bottleneck"]["cause"], "kv_cache");
    let run = report(&[server], "-c 2,12 -n 24", "");
    let [below, above] = run.cells() else { panic!("{:#}", run.results) };
    assert!(below["bottleneck"].is_null());
    assert_eq!(figure(above, "server.metrics.waiting.max"), 8.0);
    let message = above["bottleneck"]["message"].as_str().unwrap();
    assert!(message.contains("only 4 requests") && message.contains("--max-num-seqs"), "{message}");
}

#[test]
fn the_watchdog_ends_a_cell_that_has_collapsed() {
    let mock = Mock::start(|request, response| {
        if request.index() < Some(20) { response.complete(0) } else { response.fall_silent() }
    });
    Run::against(&mock.url, "-d 60s --watchdog 1s", 1).output.says("throughput collapsed");
}
