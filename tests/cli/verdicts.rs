//! Verdicts that are right, or say that they cannot be told, with the flags that users give.

use crate::mock::{Mock, sleep, wait_until};
use crate::support::{Place, Run, Sim, figure, warns};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// With these a request's time is its steps alone, so the simulator's capacity is exact.
const EXACT: &str = "--step-per-request 0s --prefill 0s";

fn run(url: &str, flags: &str, code: i32) -> Run {
    Run::at(Place::new(), &format!("--url {url} --input-tokens 64 {flags}"), code)
}

fn curve(run: &Run) -> &Value {
    &run.results["curves"][0]
}

#[track_caller]
fn assert_near(value: f64, expected: f64, share: f64) {
    assert!((value / expected - 1.0).abs() <= share, "{value} is not within {share} of {expected}");
}

#[test]
fn arrivals_that_were_cut_off_do_not_make_a_rate_sustained() {
    let sim = Sim::start(&format!("--slots 4 --step 10ms {EXACT}"));
    let run =
        run(&sim.url, "--rate 10,60 --arrival constant --output-tokens 21 -d 2s --drain 1s", 0);
    assert_eq!([&run.cells()[0]["sustained"], &run.cells()[1]["sustained"]], [true, false]);
    run.output.says("10/s is the highest load that is sustained; 60/s is too much");
}

#[test]
fn an_open_loop_of_two_requests_has_no_steady_rate_and_no_verdict() {
    let run = Run::at(Place::new(), "--sim --rate 1 -n 2 --arrival constant --warmup 0", 0);
    assert!(run.cell()["steady"].is_null() && run.cell()["sustained"].is_null());
    assert!(run.warns("inconclusive") && !run.output.has("gives 0 tokens/s"));
}

#[test]
fn a_curve_that_is_still_rising_has_one_statement_and_no_sweet_spot_in_it() {
    let sim = Sim::start(&format!("--step 20ms {EXACT}"));
    let run = run(&sim.url, "-c 1,8 --output-tokens 8 -d 1s", 0);
    assert!(warns(curve(&run), "still_rising") && curve(&run)["sweet_spot"]["concurrency"] == 8);
    run.output.says("The sweet spot was not reached").says("at least 8");
    for text in [
        run.output.stdout.clone(),
        run.place.read("out/results.md"),
        run.place.read("out/report.html"),
    ] {
        assert!(!text.contains("Sweet spot:") && !text.contains("← sweet spot"), "{text}");
        assert_eq!(text.matches("sweet spot was not reached").count(), 1);
    }
}

#[test]
fn an_interrupted_level_is_not_too_much() {
    let mock = Mock::start(|_, response| response.complete(10));
    let place = Place::new();
    let flags = "-c 1,2,4 -d 1s --output-tokens 8 --slo ttft=10s -o out";
    let process = place.spawn(&format!("run --url {} {flags}", mock.url));
    let cell_of = |request: &crate::mock::Request| request.id().unwrap()[..10].to_owned();
    assert!(wait_until(|| {
        let load = mock.load();
        load.first().map(cell_of) != load.last().map(cell_of)
    }));
    process.signal(Signal::INT);
    let output = process.wait();
    output.exits(130).says("concurrency 2 was interrupted");
    assert!(!output.has("too much") && !output.has("Sweet spot:"));
    let curve = &place.json("out/results.json")["curves"][0];
    assert!(curve["sweet_spot"].is_null() && warns(curve, "inconclusive"));
}

#[test]
fn a_server_that_dies_has_an_unknown_limit() {
    let served = AtomicUsize::new(0);
    // The first cell is a warm-up request and ten more.
    let mock = Mock::scripted(move |request, response| {
        if served.fetch_add(request.id().is_some().into(), SeqCst) < 16 {
            response.usual();
        } else {
            response.hang_up();
        }
    });
    let run = run(&mock.url, "-c 1,2,4 -n 10 --output-tokens 8 --slo ttft=10s", 1);
    run.output.says("concurrency 2 ended with the server dead or hung, so its limit is unknown");
    assert!(!run.output.has("too much") && !run.output.has("Sweet spot:"));
    assert!(curve(&run)["highest_within_slo"].is_null());
}

#[test]
fn a_server_that_hangs_meets_no_slo() {
    for tokens_before_hanging in [0, 3] {
        let served = AtomicUsize::new(0);
        let mock = Mock::start(move |_, response| {
            if served.fetch_add(1, SeqCst) < 20 {
                return response.complete(10);
            }
            response.tokens(tokens_before_hanging, 10);
            sleep(30_000);
        });
        let run = run(&mock.url, "-c 4 -d 2s --drain 2s --output-tokens 9 --slo tpot=1s", 0);
        assert!(run.cell()["slo"]["met"].is_null() && run.warns("inconclusive"));
        assert!(run.figure("slo.attainment") < 0.9 && run.figure("slo.unjudged") == 4.0);
        assert!(!run.output.has("meets the SLO (") && !run.output.has("the server gives"));
    }
}

#[test]
fn a_cell_in_which_nothing_finished_has_no_verdict_and_with_no_token_has_failed() {
    let flags = "-c 4 --output-tokens 500 -d 500ms --drain 500ms --warmup 0 --slo ttft=10s";
    let slow = run(&Sim::start("--step 100ms").url, flags, 0);
    assert!(slow.cell()["slo"]["met"].is_null() && slow.warns("inconclusive"));
    let silent = run(&Mock::start(|_, _| sleep(30_000)).url, flags, 1);
    assert!(silent.cell()["status"] == "failed" && silent.cell()["slo"]["met"].is_null());
    silent.output.says("no request had a token");
}

#[test]
fn goodput_never_exceeds_throughput() {
    let flags = "-c 16 --output-tokens 50 -d 1500ms --drain 0s --warmup 0 --slo ttft=10s";
    let run = run(&Sim::start("--step 20ms").url, flags, 0);
    assert!(run.figure("requests.cut_off") > 0.0);
    assert_eq!(run.figure("slo.goodput_per_s"), run.figure("requests_per_s"));
}

#[test]
fn prefill_in_passes_is_no_slot_limit() {
    let arrivals = AtomicUsize::new(0);
    let mock = Mock::start(move |_, response| {
        sleep(if arrivals.fetch_add(1, SeqCst) < 24 { 300 } else { 600 });
        response.complete(10);
    });
    let run = run(&mock.url, "-c 32 -n 32 --warmup 0 --output-tokens 100", 0);
    assert!(run.cell()["server"]["slot_limit"].is_null() && !run.output.has("runs only"));
}

#[test]
fn a_job_is_a_conversation() {
    let sim = Sim::start(&format!("--step 10ms {EXACT}"));
    let run = run(&sim.url, "-c 8 --turns 4 --output-tokens 16 -n 32 --jobs 1000", 0);
    let seconds = 4000.0 / run.figure("steady.requests_per_s");
    assert_near(seconds, 4000.0 * 0.16 / 8.0, 0.5);
    run.output.says("conversations a minute");
    run.output.says(&format!("1,000 jobs would take {seconds:.0} s"));
}

#[test]
fn cells_shorter_than_a_conversation_show_no_collapse() {
    let sim = Sim::start("--step 10ms --step-per-request 500us");
    let run = run(&sim.url, "-c 4,16,32 --turns 8 --output-tokens 32 -d 1s", 0);
    assert!(curve(&run)["sweet_spot"].is_null() && warns(curve(&run), "inconclusive"));
    run.output.says("The sweet spot cannot be told");
}

#[test]
fn a_join_takes_the_later_servers_figures_where_the_limit_was_raised() {
    join_after_raising_the_limit(16, "4, then at least 8");
    // These replies are too short to show a limit, but not that many more of them ran at once.
    join_after_raising_the_limit(6, "at least 4, then at least");
}

fn join_after_raising_the_limit(tokens: u32, limits: &str) {
    let place = Place::new();
    for (out, slots, levels) in [("first", 4, "2,4,8"), ("second", 64, "8")] {
        let sim = Sim::start(&format!("--slots {slots} --step 20ms {EXACT}"));
        let flags =
            format!("-c {levels} -d 1s --input-tokens 32 --output-tokens {tokens} -o {out}");
        place.inferload(&format!("run --url {} {flags}", sim.url)).exits(0);
    }
    let output = place.inferload("report first second --jobs 50000 -o all");
    output.exits(0).says(&format!("differ in the limit on running requests: {limits}"));
    let level = &place.json("all/results.json")["curves"][0]["levels"][2];
    let later = &place.json("second/results.json")["cells"][0];
    assert_eq!(level["output_tokens_per_s"]["value"], later["steady"]["output_tokens_per_s"]);
}

/// A server of this model whose tokens take so many milliseconds in each successive cell.
fn paced(model: &'static str, gaps_ms: &'static [u64]) -> Mock {
    let cells = std::sync::Mutex::new(Vec::<String>::new());
    Mock::scripted(move |request, response| {
        let Some(id) = request.id() else {
            return match request.path.as_str() {
                "/v1/models" => response.page(200, json!({ "data": [{ "id": model }] })),
                _ => response.usual(),
            };
        };
        let mut cells = cells.lock().unwrap();
        if cells.last().is_none_or(|latest| !id.starts_with(latest)) {
            cells.push(id[..10].to_owned());
        }
        let gap = gaps_ms[(cells.len() - 1) % gaps_ms.len()];
        drop(cells);
        response.complete(gap);
    })
}

fn measure(place: &Place, mock: &Mock, flags: &str) {
    let short = "--input-tokens 64 --output-tokens 4";
    place.inferload(&format!("run --url {} {short} {flags}", mock.url)).exits(0);
}

#[test]
fn noisy_repeats_do_not_let_a_regression_through_the_gate() {
    let place = Place::new();
    measure(&place, &paced("m", &[20, 26]), "-n 6 --repeats 2 -o a");
    measure(&place, &paced("m", &[29, 37]), "-n 6 --repeats 2 -o b");
    let output = place.inferload("compare a b --threshold 5%");
    output.exits(3).says("The gate is inconclusive").says("would settle it (--repeats");
    assert!(!output.has("the same within noise"));
    let json = place.inferload("compare a b --threshold 5% --json").json();
    assert!(json["passed"].is_null() && figure(&json, "repeats_needed") > 2.0);
    assert!(warns(&json["comparisons"][0], "inconclusive"));
}

#[test]
fn every_load_setting_that_differs_is_named_as_unfair() {
    let place = Place::new();
    let mock = Mock::sound();
    measure(&place, &mock, "--rate 100 --arrival constant -n 20 -o a");
    measure(&place, &mock, "--rate 100 --arrival gamma:0.2 -n 16 --warmup 0 -o b");
    let output = place.inferload("compare a b");
    output.exits(0).says("Unfair: The load was sent in another way");
    output
        .says("arrival (constant → gamma:0.2)")
        .says("requests (20 → 16)")
        .says("warmup (the default → 0)");
    assert!(!output.has("No recorded setting differs"));
}

#[test]
fn of_two_repeats_the_slower_is_shown() {
    let place = Place::new();
    measure(&place, &paced("m", &[10, 40]), "-n 4 --repeats 2 -o out");
    let slower = figure(&place.json("out/results.json"), "cells.1.steady.output_tokens_per_s");
    place.inferload("report out").says(&format!("the server gives {slower:.1} tokens/s"));
}

#[test]
fn other_models_have_no_speedup_unless_a_label_says_that_they_are_one() {
    let place = Place::new();
    for (label, has_speedup) in [("", false), ("--label model=one", true)] {
        let [a, b] = ["a", "b"].map(|name| format!("{name}{has_speedup}"));
        measure(
            &place,
            &paced("big-70b", &[20]),
            &format!("-n 4 --label precision=BF16 {label} -o {a}"),
        );
        measure(
            &place,
            &paced("small-8b", &[5]),
            &format!("-n 4 --label precision=FP8 {label} -o {b}"),
        );
        let cells = &place.inferload(&format!("report {a} {b} --json")).json()["cells"];
        assert_eq!(cells[1]["speedup"].is_number(), has_speedup);
    }
    place.inferload("report afalse bfalse").says("big-70b").says("small-8b");
}

#[test]
fn engine_and_precision_are_ranked_together() {
    let mocks = [paced("m", &[16, 8]), paced("m", &[24, 48])];
    let scenario = |(name, mock): (&str, &Mock)| {
        format!(
            "[[scenario]]\nname = '{name}'\nurl = '{}'\nmatrix.precision = ['BF16', 'FP8']\n",
            mock.url
        )
    };
    let place = Place::new();
    place.write(
        "plan.toml",
        ["vllm", "sglang"].into_iter().zip(&mocks).map(scenario).collect::<String>(),
    );
    let run = Run::at(place, "plan.toml -n 4 --input-tokens 64 --output-tokens 4", 0);
    run.output.says("Best throughput for m: vllm FP8 (100%), vllm BF16");
}

/// Every tenth request waits this long before its first token.
fn with_stragglers(wait_ms: u64) -> Mock {
    Mock::start(move |request, response| {
        let is_straggler = request.index().is_some_and(|index| index % 10 == 5);
        sleep(if is_straggler { wait_ms } else { 100 });
        response.complete(10);
    })
}

#[test]
fn requests_that_hang_fail_the_gate_and_a_new_tail_holds_it() {
    let place = Place::new();
    let flags = "--rate 10 --arrival constant -n 40 --warmup 0 --drain 0s";
    for (out, wait_ms) in [("a", 100), ("hung", 60_000), ("slow", 2000)] {
        measure(&place, &with_stragglers(wait_ms), &format!("{flags} -o {out}"));
    }
    place.inferload("compare a hung --threshold 5%").exits(1).says("% of requests hung");
    assert!(place.json("hung/results.json")["cells"][0]["sustained"].is_null());
    place.inferload("compare a slow --threshold 50%").exits(3).says("the p99 of ttft_ms went from");
}

#[test]
fn a_join_takes_the_later_servers_figures_where_its_speed_changed() {
    let place = Place::new();
    for (out, gap_ms) in [("a", &[60]), ("b", &[15])] {
        measure(&place, &paced("m", gap_ms), &format!("-c 2 -n 12 -o {out}"));
    }
    place.inferload("report a b -o both").exits(0).says("TPOT at the same number of streams");
    assert_eq!(
        place.json("both/results.json")["curves"][0]["levels"][0]["output_tokens_per_s"]["value"],
        place.json("b/results.json")["cells"][0]["headline"]["output_tokens_per_s"]
    );
}
