//! With the flags that users give, each verdict is either right or inconclusive.

use crate::mock::Mock;
use crate::recorded::{Server, Shows, Trouble, assert_is, record, report};
use crate::support::{Place, Run, figure, warns};
use serde_json::Value;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Each busy slot gives 100 tokens per second.
const QUICK: Server = Server::with_step(10);

fn curve(run: &Run) -> &Value {
    &run.results["curves"][0]
}

#[test]
fn arrivals_that_were_cut_off_do_not_make_a_rate_sustained() {
    // Four slots at 200 ms per request serve 20 requests per second.
    let flags = "--rate 10,60 --arrival constant --output-tokens 20 -d 3s --drain 1s";
    let run = report(&[Server { slots: 4, ..QUICK }], flags, "");
    assert_eq!([&run.cells()[0]["sustained"], &run.cells()[1]["sustained"]], [true, false]);
    assert_eq!(run.cells()[1]["requests"]["cut_off"], 180);
    run.output.says("but not at 60 requests/s");
}

#[test]
fn a_level_whose_requests_queue_for_the_kv_cache_is_not_still_rising() {
    let full = Server { slots: 21, shows: Shows::FullCache, ..QUICK };
    let run = report(&[QUICK, QUICK, full], "-c 1,8,64 -d 10s --output-tokens 16", "");
    run.output.says("The KV cache is full");
    assert!(!warns(curve(&run), "still_rising"), "{}", run.output.stdout);
}

#[test]
fn an_open_loop_of_two_requests_has_no_steady_rate_and_no_verdict() {
    let run = report(&[QUICK], "--rate 1 -n 2 --arrival constant", "");
    assert!(run.cell()["steady"].is_null() && run.cell()["sustained"].is_null());
    assert!(run.warns("inconclusive") && !run.output.has(" 0 tokens/s"));
}

#[test]
fn a_curve_that_is_still_rising_says_so_and_names_no_sweet_spot() {
    let run = report(&[QUICK], "-c 1,8 -d 10s", "");
    assert!(warns(curve(&run), "still_rising") && curve(&run)["sweet_spot"].is_null());
    run.output.says("Throughput is still rising at concurrency 8");
    for text in [
        run.output.stdout.clone(),
        run.place.read("out/results.md"),
        run.place.read("out/report.html"),
    ] {
        assert!(!text.contains("The sweet spot is") && !text.contains("← sweet spot"), "{text}");
        assert!(text.contains("still rising"), "{text}");
    }
}

#[test]
fn an_interrupted_level_does_not_count_as_an_overload() {
    let interrupted = Server { trouble: Trouble::Interrupted { at_ms: 3000 }, ..QUICK };
    let run = report(&[QUICK, interrupted], "-c 1,2,4 -d 10s", "--slo ttft=10s");
    run.output.says("was interrupted");
    assert!(curve(&run)["levels"][1]["passes"].is_null());
    assert!(curve(&run)["sweet_spot"].is_null() && warns(curve(&run), "inconclusive"));
}

#[test]
fn a_server_that_dies_has_an_unknown_limit() {
    let dying = [3000, 0].map(|at_ms| Server { trouble: Trouble::Dies { at_ms }, ..QUICK });
    let run = report(&[QUICK, dying[0], dying[1]], "-c 1,2,4 -n 10", "--slo ttft=10s");
    run.output.says("server stopped responding");
    assert!(curve(&run)["levels"][1]["passes"].is_null());
    assert!(curve(&run)["highest_within_slo"].is_null());
}

#[test]
#[ignore = "needs real time"]
fn a_server_that_dies_fails_its_cell_and_those_after_it() {
    let served = AtomicUsize::new(0);
    // The first cell has one warm-up request and ten measured requests. The second cell begins with two
    // warm-up requests.
    let mock = Mock::scripted(move |request, response| {
        if served.fetch_add(request.id().is_some().into(), SeqCst) < 16 {
            response.usual();
        } else {
            response.close_connection();
        }
    });
    let run = Run::against(&mock.url, "-c 1,2,4 -n 10 --slo ttft=10s", 1);
    let statuses: Vec<&Value> = run.cells().iter().map(|cell| &cell["status"]).collect();
    assert_eq!(statuses, ["ok", "failed", "failed"]);
    assert_eq!(run.cells()[1]["error"]["kind"], "network");
    assert!(curve(&run)["levels"][1]["passes"].is_null());
    assert!(curve(&run)["highest_within_slo"].is_null());
}

#[test]
fn a_server_that_hangs_meets_no_slo() {
    for after_tokens in [0, 3] {
        let trouble = Trouble::Hangs { which: |index| index >= 16, after_tokens };
        let run =
            report(&[Server { trouble, ..QUICK }], "-c 4 -d 20s --drain 20s", "--slo tpot=1s");
        assert!(run.cell()["slo"]["met"].is_null() && run.warns("inconclusive"));
        assert_eq!(run.figure("slo.unjudged"), 4.0);
        assert_is(run.figure("slo.attainment"), 16.0 / 20.0);
        assert!(!run.output.has("The server meets the SLO") && !run.output.has("tokens/s at"));
    }
}

#[test]
fn a_cell_in_which_nothing_finished_has_no_verdict() {
    let run = report(&[QUICK], "-c 4 -d 500ms --drain 500ms", "--slo ttft=10s");
    assert_eq!(run.figure("requests.ok"), 0.0);
    assert!(run.cell()["slo"]["met"].is_null() && run.warns("inconclusive"));
}

#[test]
#[ignore = "needs real time"]
fn a_cell_with_no_token_has_failed() {
    let mock = Mock::start(|_, response| response.fall_silent());
    // A warm-up would never end, and so the duration would never begin.
    let run = Run::against(&mock.url, "-c 4 -d 500ms --drain 2s --warmup 0 --slo ttft=10s", 1);
    assert!(run.cell()["status"] == "failed" && run.cell()["slo"]["met"].is_null());
    run.output.says("no request received a token");
}

#[test]
fn goodput_never_exceeds_throughput() {
    // One of the 16 slots becomes free every 80 ms, so 25 requests are sent and the last 15 are cut
    // off.
    let run = report(&[QUICK], "-c 16 -d 2s --drain 0s", "--slo ttft=10s");
    assert_eq!(run.figure("requests.cut_off"), 15.0);
    assert_is(run.figure("requests_per_s"), 10.0 / 2.0);
    assert_eq!(run.figure("slo.goodput_per_s"), run.figure("requests_per_s"));
}

#[test]
fn prefill_in_several_passes_is_not_a_slot_limit() {
    // Without a warm-up, all 32 requests arrive at once. The last 8 requests are prefilled in a second
    // pass.
    let trouble = Trouble::Delays { which: |index| index >= 24, ms: 300 };
    let run = report(&[Server { trouble, ..QUICK }], "-c 32 -n 32 --warmup 0", "");
    assert!(run.cell()["server"]["slot_limit"].is_null() && !run.output.has("requests at once"));
}

#[test]
fn a_job_is_a_conversation() {
    // Eight slots serve 4,000 turns, and each turn takes 160 ms.
    let run = report(&[QUICK], "-c 8 --turns 4 --output-tokens 16 -n 32", "--jobs 1000");
    assert_is(run.figure("steady.requests_per_s"), 8.0 / 0.16);
    run.output.says("750 conversations per minute").says("about 80 s");
}

#[test]
fn cells_shorter_than_a_conversation_give_no_sweet_spot() {
    // The steps grow with the batch, and a conversation takes three seconds or more.
    let servers = [12, 18, 26].map(Server::with_step);
    let run = report(&servers, "-c 4,16,32 --turns 8 --output-tokens 32 -d 1s", "");
    assert!(curve(&run)["sweet_spot"].is_null() && warns(curve(&run), "inconclusive"));
}

#[test]
fn a_join_takes_the_later_servers_figures_where_the_limit_was_raised() {
    // The shorter replies cannot show a slot limit. They do show that many more requests ran at once.
    for (tokens, limits) in [(16, "4, then at least 8"), (6, "at least 4, then at least")] {
        let place = Place::new();
        for (out, slots, levels) in [("first", 4, "2,4,8"), ("second", 64, "8")] {
            let flags = format!("-c {levels} -d 1s --output-tokens {tokens}");
            record(&place, out, &[Server { slots, ..QUICK }], &flags);
        }
        let output = place.inferload("report first second --jobs 50000 -o all");
        output.exits(0).says(&format!("differ in the limit on running requests: {limits}"));
        let results = place.json("all/results.json");
        assert_is(figure(&results, "curves.0.levels.2.output_tokens_per_s.value"), 800.0);
    }
}

#[test]
fn noisy_repeats_do_not_let_a_regression_through_the_gate() {
    let place = Place::new();
    record(&place, "a", &[20, 26].map(Server::with_step), "-n 6 --repeats 2");
    record(&place, "b", &[29, 37].map(Server::with_step), "-n 6 --repeats 2");
    let output = place.inferload("compare a b --threshold 5%");
    output.exits(3).says("The gate is inconclusive").says("with --repeats");
    assert!(!output.has("is as fast as"));
    let json = place.inferload("compare a b --threshold 5% --json").json();
    assert!(json["passed"].is_null() && figure(&json, "repeats_needed") > 2.0);
    assert!(warns(&json["comparisons"][0], "inconclusive"));
}

#[test]
fn every_load_setting_that_differs_is_named_as_unfair() {
    let place = Place::new();
    let mock = Mock::healthy();
    for flags in ["--arrival constant -n 20 -o a", "--arrival gamma:0.2 -n 16 --warmup 0 -o b"] {
        place.inferload(&format!("run --url {} --rate 100 {flags}", mock.url)).exits(0);
    }
    let output = place.inferload("compare a b");
    output.exits(0).says("Unfair comparison");
    output
        .says("arrival (constant → gamma:0.2)")
        .says("requests (20 → 16)")
        .says("warmup (the default → 0)");
    assert!(!output.has("No recorded setting differs"));
}

#[test]
fn of_two_repeats_the_slower_is_shown() {
    for steps_ms in [[10, 40], [40, 10]] {
        let run = report(&steps_ms.map(Server::with_step), "-n 4 --repeats 2", "");
        run.output.says("Result: 25.0 tokens/s");
    }
}

#[test]
fn different_models_have_no_speedup_unless_a_label_says_that_they_are_the_same_model() {
    let big = Server { model: "big-70b", ..Server::with_step(20) };
    let small = Server { model: "small-8b", ..Server::with_step(5) };
    let joined = |label: &str| {
        let place = Place::new();
        record(&place, "a", &[big], &format!("-n 4 --label precision=BF16 {label}"));
        record(&place, "b", &[small], &format!("-n 4 --label precision=FP8 {label}"));
        let output = place.inferload("report a b -o out");
        Run { results: place.json("out/results.json"), place, output }
    };
    let apart = joined("");
    assert!(apart.cells()[1]["speedup"].is_null());
    apart.output.exits(0).says("big-70b").says("small-8b");
    assert_is(figure(&joined("--label model=one").results, "cells.1.speedup"), 4.0);
}

#[test]
fn engine_and_precision_are_ranked_together() {
    let place = Place::new();
    let scenario =
        |name| format!("[[scenario]]\nname = '{name}'\nmatrix.precision = ['BF16', 'FP8']\n");
    place.write(
        "plan.toml",
        "server.command = ['serve', '{{port}}', '{{precision}}']\n".to_owned()
            + &["vllm", "sglang"].map(scenario).concat(),
    );
    record(&place, "out", &[16, 8, 20, 40].map(Server::with_step), "plan.toml -n 4");
    place
        .inferload("report out")
        .exits(0)
        .says("vllm FP8 (125 tokens/s). Next best: vllm BF16 (62.5 tokens/s) and sglang BF16");
}

#[test]
fn requests_that_hang_fail_the_gate_and_a_new_tail_latency_makes_it_inconclusive() {
    let place = Place::new();
    let which = |index| index % 10 == 5;
    for (out, trouble) in [
        ("a", Trouble::None),
        ("hung", Trouble::Hangs { which, after_tokens: 0 }),
        ("dead", Trouble::Hangs { which: |index| index >= 10, after_tokens: 0 }),
        ("slow", Trouble::Delays { which, ms: 2000 }),
    ] {
        let flags = "--rate 10 --arrival constant -n 40 --output-tokens 4 --drain 0s";
        record(&place, out, &[Server { trouble, ..Server::with_step(50) }], flags);
    }
    place.inferload("compare a hung --threshold 5%").exits(1).says("% of requests hung");
    place.inferload("compare a dead --threshold 5%").exits(1).says("% of requests hung");
    assert!(place.inferload("report hung --json").json()["cells"][0]["sustained"].is_null());
    let output = place.inferload("compare a slow --threshold 50%");
    output.exits(3).says("TTFT p99 rose from 50.0 ms to 2.05 s");
}

#[test]
fn a_join_takes_the_later_servers_figures_where_its_speed_changed() {
    let place = Place::new();
    for (out, step_ms) in [("a", 40), ("b", 10)] {
        record(&place, out, &[Server::with_step(step_ms)], "-c 2 -n 12");
    }
    place.inferload("report a b -o both").exits(0).says("TPOT at the same number of streams");
    let results = place.json("both/results.json");
    assert_is(figure(&results, "curves.0.levels.0.output_tokens_per_s.value"), 200.0);
}
