//! Sweet spots, limits and comparisons, against a simulator whose true answers are known.

use crate::support::{Place, Run, Sim, figure, warns};

/// A step takes 20 ms however many run, so throughput rises in proportion up to the slots.
const FLAT: &str = "--step 20ms --step-per-request 0 --prefill 0";
const SHORT: &str = "--input-tokens 32 --output-tokens 16";

fn run(url: &str, flags: &str) -> Run {
    Run::at(Place::new(), &format!("--url {url} {SHORT} {flags}"), 0)
}

#[test]
fn a_sweep_past_the_slots_names_the_cap_with_or_without_metrics() {
    for flags in ["", "--no-metrics"] {
        let run = run(&Sim::start(&format!("{FLAT} --slots 16 {flags}")).url, "-c 8,16,32 -d 2s");
        assert!(
            warns(&run.results["curves"][0], "server_cap")
                && figure(&run.results, "curves.0.slot_limit") == 16.0
        );
        run.output.says("runs only 16 requests at once").says("Raise --max-num-seqs");
    }
}

#[test]
fn auto_finds_the_highest_concurrency_within_an_slo() {
    // A request costs three steps of 50 ms, so E2E is 150 ms for each one in flight.
    let sim = Sim::start("--step 1us --step-per-request 50ms --prefill 0");
    let run = Run::at(
        Place::new(),
        &format!("--url {} -c auto --slo e2e.p50=525ms --output-tokens 4 -n 16", sim.url),
        0,
    );
    assert!(
        figure(&run.results, "curves.0.highest_within_slo.concurrency") == 3.0
            && run.cells().len() <= 12
    );
    run.output.says("Concurrency 3 is the highest load that meets the SLO");
}

#[test]
fn a_rate_above_capacity_is_not_sustained_and_misses_from_planned() {
    // Four slots of 0.3 s serve 13 requests a second.
    let run = run(
        &Sim::start(&format!("{FLAT} --slots 4")).url,
        "--rate 5,40 --arrival constant -c 4 -n 24 --warmup 0 --slo ttft.p90=500ms",
    );
    assert_eq!(
        [&run.cells()[0]["sustained"], &run.cells()[1]["sustained"], &run.cells()[1]["slo"]["met"]],
        [true, false, false]
    );
    assert_eq!(figure(&run.results, "curves.0.highest_within_slo.rate"), 5.0);
}

#[test]
fn failures_miss_the_slo() {
    let mock = crate::mock::Mock::start(|request, response| {
        if request.index() == Some(0) { response.page(500, "no") } else { response.complete(0) }
    });
    let run = Run::against(&mock.url, "--warmup 0 --output-tokens 4 -n 4 --slo e2e=60s", 0);
    assert!(run.figure("slo.attainment") == 0.75 && run.cell()["slo"]["met"] == false);
    assert_eq!(run.figure("slo.goodput_per_s"), run.figure("requests_per_s"));
}

#[test]
fn repeats_alternate_and_give_intervals() {
    let run = run(&Sim::start("").url, "-c 1,2 -n 4 --repeats 3");
    assert_eq!(
        run.cells().iter().map(|cell| figure(cell, "concurrency")).collect::<Vec<_>>(),
        [1.0, 2.0, 2.0, 1.0, 1.0, 2.0]
    );
    let level = &run.results["curves"][0]["levels"][0]["output_tokens_per_s"];
    assert!(figure(level, "low") < figure(level, "value") && run.output.has("±"));
}

#[test]
fn several_servers_run_at_once_and_add_up() {
    let sims = [Sim::start(FLAT), Sim::start(FLAT)];
    let run = run(&sims[0].url, &format!("--url {} -c 4 -d 2s --jobs 100000", sims[1].url));
    let starts: Vec<jiff::Timestamp> = run
        .cells()
        .iter()
        .map(|cell| cell["started_at"].as_str().unwrap().parse().unwrap())
        .collect();
    assert!(starts[0].duration_until(starts[1]).abs().as_secs_f64() < 1.5);
    let each: f64 = run.cells().iter().map(|cell| figure(cell, "output_tokens_per_s")).sum();
    assert!((figure(&run.results, "together.0.output_tokens_per_s") / each - 1.0).abs() < 0.3);
    run.output.says("Together, 2 servers").says("100,000 jobs would take");
}

#[test]
fn partial_sweeps_join_into_one_curve() {
    let place = Place::new();
    for (out, slots, levels) in [("a", 4, "2,4"), ("b", 8, "8,16")] {
        let sim = Sim::start(&format!("{FLAT} --dialect llama.cpp --slots {slots}"));
        place
            .inferload(&format!("run --url {} {SHORT} -c {levels} -d 3s -o {out}", sim.url))
            .exits(0);
    }
    place
        .inferload("report a b -o joined --sweet-spot 75%")
        .exits(0)
        .says("Sweet spot: 8")
        .says("differ in slots: 4, then 8");
    assert_eq!(place.json("joined/results.json")["curves"].as_array().unwrap().len(), 1);
}

#[test]
fn compare_finds_a_speedup_where_it_ends_and_a_regression() {
    let place = Place::new();
    // The second is three times as fast for one user, but serves only one at a time.
    for (out, flags, seed) in [
        ("plain", "", 0),
        ("fast", "--draft-tokens 2 --acceptance 1 --slots 1", 0),
        ("other", "", 1),
    ] {
        let sim = Sim::start(&format!("{FLAT} {flags}"));
        place
            .inferload(&format!(
                "run --url {} --dataset builtin --output-tokens 7 --seed {seed} -c 1,8 -n 48 -o \
                 {out}",
                sim.url
            ))
            .exits(0);
    }
    let output = place.inferload("compare plain fast");
    output
        .exits(0)
        .says("The speed-up ends at concurrency 8")
        .says("100% of replies are identical")
        .says("speculation (none → on)");
    let pair = &place.inferload("compare plain fast --json").json()["comparisons"][0]["cells"][0];
    assert!(
        (2.0..4.5).contains(&figure(pair, "ratios.per_user_tokens_per_s.ratio.value"))
            && !pair["categories"].as_object().unwrap().is_empty()
    );
    place
        .inferload("compare plain fast --threshold 10% --markdown")
        .exits(1)
        .says("| ratio |")
        .says("The gate failed");
    place.inferload("compare plain plain --threshold 1%").exits(0).says("within noise");
    place.inferload("compare plain other").exits(0).says("Unfair: The runs sent different prompts");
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
