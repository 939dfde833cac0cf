//! Sweet spots, limits and comparisons, on servers whose true answers are known.

use crate::mock::{Mock, wait_until};
use crate::recorded::{Server, Shows, assert_is, record, report};
use crate::support::{Place, Run, Sim, figure, warns};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Each busy slot gives 50 tokens per second, so throughput is proportional to the busy slots.
const FLAT: Server = Server::with_step(20);

#[test]
fn a_sweep_past_the_slots_names_the_cap_with_or_without_metrics() {
    for shows in [Shows::Metrics, Shows::Nothing] {
        let run = report(&[Server { slots: 16, shows, ..FLAT }], "-c 8,16,32 -d 30s", "");
        let curve = &run.results["curves"][0];
        assert!(warns(curve, "server_cap"));
        assert_eq!(curve["slot_limit"], 16);
        for (cell, rate) in run.cells().iter().zip([400.0, 800.0, 800.0]) {
            assert_is(figure(cell, "steady.output_tokens_per_s"), rate);
        }
        run.output.says("--max-num-seqs");
        assert_eq!(run.output.has("KV cache"), shows == Shows::Nothing);
    }
}

#[test]
#[ignore = "needs real time"]
fn auto_finds_the_highest_concurrency_within_an_slo() {
    // A request takes three steps of 50 ms per request in flight, so E2E is 150 ms times the
    // concurrency.
    let sim = Sim::start("--step 1us --step-per-request 50ms --prefill 0");
    let run = Run::against(&sim.url, "-c auto --slo e2e.p50=525ms --output-tokens 4 -n 16", 0);
    assert_eq!(figure(&run.results, "curves.0.highest_within_slo.concurrency"), 3.0);
    assert!(run.cells().len() <= 12);
}

#[test]
fn a_rate_above_capacity_is_not_sustained_and_misses_the_slo_from_the_planned_time() {
    // Four slots at 320 ms per request serve 12.5 requests per second.
    let flags = "--rate 5,40 --arrival constant -c 4 -n 24 --output-tokens 16";
    let run = report(&[Server { slots: 4, ..FLAT }], flags, "--slo ttft.p90=500ms");
    let [low, high] = run.cells() else { panic!("{:#}", run.results) };
    assert_eq!([&low["sustained"], &high["sustained"], &high["slo"]["met"]], [true, false, false]);
    assert_eq!(figure(&run.results, "curves.0.highest_within_slo.rate"), 5.0);
    // Each group of four requests waits in the client 220 ms longer than the previous group. So only
    // two groups meet the SLO.
    assert_is(figure(high, "ttft_ms.max"), 20.0);
    assert_is(figure(high, "ttft_planned_ms.max"), 6.0 * 220.0 + 20.0);
    assert_is(figure(high, "slo.attainment"), 8.0 / 24.0);
}

#[test]
fn failures_miss_the_slo() {
    let mock = Mock::start(|request, response| {
        if request.index() == Some(0) { response.page(500, "no") } else { response.complete(0) }
    });
    let run = Run::against(&mock.url, "-n 4 --slo e2e=60s", 0);
    assert!(run.figure("slo.attainment") == 0.75 && run.cell()["slo"]["met"] == false);
    assert_eq!(run.figure("slo.goodput_per_s"), run.figure("requests_per_s"));
}

#[test]
fn repeats_run_the_levels_in_alternating_order() {
    let run = Run::against(&Mock::healthy().url, "-c 1,2 -n 4 --repeats 3", 0);
    let levels: Vec<f64> = run.cells().iter().map(|cell| figure(cell, "concurrency")).collect();
    assert_eq!(levels, [1.0, 2.0, 2.0, 1.0, 1.0, 2.0]);
}

#[test]
fn repeats_give_confidence_intervals() {
    // The rates are 50, 40 and 40. Their logarithms have a standard error of a third of ln(50/40).
    let run = report(&[20, 25, 25].map(Server::with_step), "-n 20 --repeats 3", "");
    let level = &run.results["curves"][0]["levels"][0]["output_tokens_per_s"];
    // With two degrees of freedom, the quantile of Student's t has a closed form.
    let students_t = 0.95 * f64::sqrt(2.0 / (1.0 - 0.95 * 0.95));
    let (mean, factor) = (f64::cbrt(50.0 * 40.0 * 40.0), 1.25f64.powf(students_t / 3.0));
    assert_is(figure(level, "value"), mean);
    assert_is(figure(level, "low"), mean / factor);
    assert_is(figure(level, "high"), mean * factor);
    run.output.says("±");
}

#[test]
fn several_servers_run_at_once() {
    // Neither server answers until both servers have a request.
    let have_load = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    let mocks = [0, 1].map(|own| {
        let have_load = have_load.clone();
        Mock::start(move |_, response| {
            have_load[own].store(true, SeqCst);
            if wait_until(|| have_load[1 - own].load(SeqCst)) {
                response.complete(0)
            } else {
                response.page(500, "the other server was idle")
            }
        })
    });
    let flags = format!("--url {} -c 4 -n 4 --jobs 100000", mocks[1].url);
    let run = Run::against(&mocks[0].url, &flags, 0);
    assert_eq!(run.results["together"][0]["cells"].as_array().unwrap().len(), 2);
    for cell in run.cells() {
        let records = run.place.records_in("out", cell);
        assert_eq!(records.iter().filter(|record| record["status"] == "ok").count(), 4 + 4);
        let saved =
            run.place.json(&format!("out/cells/{}/cell.json", cell["id"].as_str().unwrap()));
        assert_eq!(saved["goals"]["jobs"], 100_000);
    }
}

#[test]
fn the_throughput_of_several_servers_adds_up() {
    let flags = format!("--url {} -c 4 -d 10s --output-tokens 16", Mock::healthy().url);
    let run = report(&[FLAT, Server::with_step(40)], &flags, "--jobs 100000");
    assert_is(figure(&run.results, "together.0.output_tokens_per_s"), 200.0 + 100.0);
    // 1,600,000 tokens at 300 tokens per second take 89 minutes.
    run.output.says("89 min on 2 servers");
}

#[test]
fn partial_sweeps_join_into_one_curve() {
    let place = Place::new();
    for (out, slots, levels) in [("a", 4, "2,4"), ("b", 8, "8,16")] {
        let server = Server { slots, shows: Shows::Slots, ..FLAT };
        record(&place, out, &[server], &format!("-c {levels} -d 30s"));
    }
    place
        .inferload("report a b -o joined --sweet-spot 75%")
        .exits(0)
        .says("differ in slots: 4, then 8");
    let curves = place.json("joined/results.json")["curves"].take();
    assert_eq!(
        (curves.as_array().unwrap().len(), figure(&curves, "0.sweet_spot.concurrency")),
        (1, 8.0)
    );
}

#[test]
fn compare_finds_a_speedup_where_it_ends_and_a_regression() {
    let place = Place::new();
    // The second server is three times as fast for one user, but serves only one request at a time.
    for (out, server) in [("plain", FLAT), ("fast", Server { drafts: 2, slots: 1, ..FLAT })] {
        record(&place, out, &[server], "-c 1,8 -n 48 --output-tokens 7");
    }
    let output = place.inferload("compare plain fast");
    output.exits(0).says("reports speculation (on)");
    assert_eq!(
        place.inferload("compare plain fast --json").json()["comparisons"][0]["speedup_ends_at"],
        8
    );
    let pairs = &place.inferload("compare plain fast --json").json()["comparisons"][0]["cells"];
    assert_is(figure(pairs, "0.ratios.per_user_tokens_per_s.ratio.value"), 3.0);
    // A reply takes three steps instead of seven.
    assert_is(figure(pairs, "0.ratios.output_tokens_per_s.ratio.value"), 7.0 / 3.0);
    assert_is(figure(pairs, "1.ratios.output_tokens_per_s.ratio.value"), 7.0 / 3.0 / 8.0);
    place
        .inferload("compare plain fast --threshold 10% --markdown")
        .exits(1)
        .says("| ratio |")
        .says("The gate failed");
    place.inferload("compare plain plain --threshold 1%").exits(0).says("The gate passed");
}

#[test]
fn compare_pairs_the_replies_to_equal_prompts() {
    let place = Place::new();
    for (out, flags, seed) in
        [("plain", "", 0), ("fast", "--draft-tokens 2 --acceptance 1", 0), ("other", "", 1)]
    {
        let sim = Sim::start(&format!("--step 1ms {flags}"));
        let flags = format!("--dataset builtin --output-tokens 7 --seed {seed} -c 8 -n 48");
        place.inferload(&format!("run --url {} {flags} -o {out}", sim.url)).exits(0);
    }
    let output = place.inferload("compare plain fast");
    output.exits(0).says("reports speculation (on)");
    let pair = &place.inferload("compare plain fast --json").json()["comparisons"][0]["cells"][0];
    assert_eq!(pair["identical_outputs"], 1.0);
    assert!(!pair["categories"].as_object().unwrap().is_empty());
    place.inferload("compare plain other").exits(0).says("The runs sent different prompts");
}

#[test]
fn each_arm_of_a_plan_is_compared_with_the_first_arm() {
    let place = Place::new();
    place.write("plan.toml", "scenario = [{ name = 'slow' }, { name = 'fast' }]");
    record(&place, "out", &[200, 10].map(Server::with_step), "plan.toml -n 2");
    let found = &place.inferload("compare out --json").exits(0).json()["comparisons"][0];
    assert_eq!([&found["baseline"], &found["other"]], ["slow", "fast"]);
    assert_is(figure(found, "cells.0.ratios.tpot_ms.ratio.value"), 10.0 / 200.0);
}

#[test]
fn vllms_flags_keep_their_meanings_and_its_json_is_written() {
    let sim = Sim::start("");
    let common = format!(
        "--base-url {} --num-prompts 6 --random-input-len 40 --random-output-len 3 --ignore-eos",
        sim.url
    );
    let all_at_once = Run::at(
        Place::new(),
        &format!("{common} --request-rate inf --goodput ttft:60000 e2el:60000 --vllm-json"),
        0,
    );
    let saved = all_at_once
        .place
        .json(&format!("out/cells/{}/vllm.json", all_at_once.cell()["id"].as_str().unwrap()));
    assert_eq!(
        ["max_concurrency", "completed", "total_input_tokens", "total_output_tokens"]
            .map(|name| figure(&saved, name)),
        [6.0, 6.0, 240.0, 18.0]
    );
    assert!(
        saved["request_rate"] == "inf"
            && saved["request_goodput"] == saved["request_throughput"]
            && figure(&saved, "median_ttft_ms") > 0.0
    );
    let paced = Run::at(
        Place::new(),
        &format!("{common} --request-rate 200 --burstiness 0.5 --max-concurrency 2"),
        0,
    );
    assert!(
        paced.figure("rate") == 200.0
            && paced.figure("concurrency") == 2.0
            && paced.cell()["settings"]["load"]["arrival"] == "gamma:0.5"
    );
}
