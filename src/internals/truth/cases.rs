//! Single servers whose right answers follow from arithmetic.

mod changing;
mod comparisons;
mod corrupt;
mod little_data;
mod nonlinear;
mod reasons;

use super::model::Model;
use super::questions::warns;
use super::virtual_run::{Ran, run};
use crate::answers::finding::Fact;
use crate::model::results::verdict::Reason;
use crate::model::results::warning::Warning;
use crate::sim::Settings;
use crate::stats::policy::LEAST_MARGIN;
use clap::{CommandFactory, FromArgMatches};
use serde_json::Value;

/// A simulator with these flags, whose requests cost their steps alone, and replies of this length.
fn ask(simulator: &str, output_tokens: u32, flags: &str) -> Ran {
    run(&model(simulator, output_tokens), "run", flags)
}

fn model(simulator: &str, output_tokens: u32) -> Model {
    let line = format!("sim --step-per-request 0s --prefill 0s --latency 100us {simulator}");
    let command = Settings::command().args_override_self(true);
    let engine = Settings::from_arg_matches(&command.get_matches_from(line.split_whitespace()));
    Model::plain(engine.unwrap(), 512, output_tokens)
}

fn of_cells(ran: &Ran, path: &str) -> Vec<Value> {
    let results = ran.results();
    let cells = results["cells"].as_array().unwrap().iter();
    cells.map(|cell| cell.pointer(path).cloned().unwrap_or_default()).collect()
}

fn numbers(values: Vec<Value>) -> Vec<f64> {
    values.iter().map(|value| value.as_f64().unwrap()).collect()
}

fn of_curve(ran: &Ran, path: &str) -> Value {
    ran.results()["curves"][0].pointer(path).cloned().unwrap_or_default()
}

/// For each cell, whether it has a warning with this code.
fn warned(ran: &Ran, code: &str) -> Vec<bool> {
    of_cells(ran, "").iter().map(|cell| warns(cell, code)).collect()
}

fn throughputs(ran: &Ran) -> Vec<f64> {
    numbers(of_cells(ran, "/headline/output_tokens_per_s"))
}

/// Whether the margin of error of a run's first cell covers this throughput.
fn covers(ran: &Ran, truth: f64) -> bool {
    (throughputs(ran)[0] / truth - 1.0).abs() <= numbers(of_cells(ran, "/precision"))[0]
}

#[test]
fn a_slight_overload_of_long_requests_is_not_sustained() {
    // Sixteen slots of 2 s serve 8 a second.
    let ran = ask("--slots 16 --step 50ms", 41, "--rate 6,9 --arrival constant");
    assert_eq!(of_cells(&ran, "/sustained"), [true, false]);
}

#[test]
fn a_backlog_from_the_warm_up_does_not_hide_an_overload() {
    let ran = ask("--slots 4 --step 10ms", 21, "--rate 30 --arrival constant --warmup 10s -d 6s");
    assert_eq!(of_cells(&ran, "/sustained"), [false]);
}

#[test]
fn a_thin_sample_of_arrivals_does_not_pass_for_the_rate() {
    // This seed's first hundred gaps are over a quarter longer than their mean.
    let ran = ask("--slots 2 --step 20ms", 21, "--rate 4,5.8");
    assert_eq!(of_cells(&ran, "/sustained"), [true, false]);
    // A cell ends only where it has offered its rate.
    let sent = |ran: &Ran| of_cells(ran, "/sent_per_s")[0].as_f64().unwrap();
    assert!((sent(&ran) / 4.0 - 1.0).abs() <= LEAST_MARGIN);
    assert!((sent(&ask("--slots 2 --step 20ms", 21, "--rate 5.8 -n 100")) - 5.8).abs() < 0.01);
}

#[test]
fn neither_waiting_nor_a_shortened_request_counts_as_progress() {
    let overloaded = ask("--slots 4 --step 10ms", 21, "--rate 25 --arrival constant");
    // A request sent as a step begins waits for it, and then takes 49 of its own.
    let warmed_up = ask("--step 20ms", 50, "-c 32");
    for (ran, truth) in [(overloaded, 20.0), (warmed_up, 32.0)] {
        let rate = of_cells(&ran, "/steady/requests_per_s")[0].as_f64().unwrap();
        assert!((rate / truth - 1.0).abs() < 0.01, "{rate} for {truth}");
    }
}

#[test]
fn levels_that_the_measured_requests_cannot_fill_leave_no_sweet_spot() {
    for warm_up in ["", "--warmup 0"] {
        let ran = ask("--step 20ms", 32, &format!("-c 8,32,128,256 -n 40 {warm_up}"));
        assert!(ran.results()["curves"][0]["sweet_spot"].is_null());
        let is_open = |fact: &Fact| {
            matches!(
                fact,
                Fact::SweetSpotOpen(Warning::Inconclusive {
                    reason: Reason::Unfilled | Reason::TooShort,
                    ..
                })
            )
        };
        assert!(ran.finds(is_open), "{}", ran.text());
        assert!(warns(&ran.results()["cells"][2], "load_not_reached"));
    }
}

#[test]
fn a_search_finds_the_most_that_a_server_takes_without_refusing() {
    let ran = ask("--slots 24 --queue-limit 0 --step 10ms", 32, "-c auto");
    let found = ran.results()["curves"][0]["sweet_spot"]["concurrency"].as_u64();
    assert!((Some(22)..=Some(24)).contains(&found), "{}", ran.text());
}

#[test]
fn short_replies_and_a_distant_server_give_no_false_slot_limit() {
    let servers = ["", "--prefill 20us", "--prefill 20us --prefill-chunk 2048", "--latency 80ms"];
    for server in servers {
        for tokens in [1, 2, 3, 5, 8, 12, 20] {
            let ran = ask(&format!("--slots 16 --step 20ms {server}"), tokens, "-c 2,8,16,20,64");
            let limits = of_cells(&ran, "/server/slot_limit");
            let (within, over) = limits.split_at(3);
            let is_right = within.iter().all(Value::is_null)
                && over.iter().all(|limit| limit.is_null() || limit == 16);
            assert!(is_right, "{limits:?} with {tokens} tokens and {server}");
            assert!(tokens < 20 || over[1] == 16, "{limits:?} with {server}");
        }
    }
}

#[test]
fn whole_replies_that_queue_give_the_servers_own_rate() {
    // Eight slots of 0.48 s serve 417 tokens a second.
    for length in ["", "-n 100", "-d 3s", "-d 10s --drain 0s", "-d 10s --drain 0s --warmup 0"] {
        let ran = ask("--slots 8 --step 20ms", 25, &format!("--no-stream -c 16,64 {length}"));
        let rates = of_cells(&ran, "/steady/output_tokens_per_s");
        assert!(rates[0].is_number(), "{length}");
        for rate in rates.iter().filter_map(Value::as_f64) {
            assert!((rate / 417.0 - 1.0).abs() < 0.03, "{rate} with {length}");
        }
    }
}

#[test]
fn whole_replies_that_the_drain_speeds_up_do_not_raise_the_rate() {
    // Each request adds 2 ms to a step of 10 ms, so 32 streams get a token each in about 73 ms.
    let server = "--slots 64 --step 10ms --step-per-request 2ms";
    for length in ["", "-n 100", "-d 10s", "-d 15s --warmup 0", "--output-tokens 32..96"] {
        let ran = ask(server, 64, &format!("--no-stream -c 32 {length}"));
        let rate = of_cells(&ran, "/steady/output_tokens_per_s")[0].as_f64().unwrap();
        assert!((rate / (32.0 / 0.073) - 1.0).abs() < 0.03, "{rate} with {length}");
    }
}

#[test]
fn a_sample_that_lacks_a_mixs_long_replies_does_not_pass_for_it() {
    // Replies have 35.2 tokens on average, so eight slots serve 11.7 a second.
    let with_mix = |seed, flags: &str| {
        let model = Model { seed, ..model("--slots 8 --step 20ms", 0) };
        run(&model, "run", &format!("--output-tokens 16:19+400:1 {flags}"))
    };
    for seed in 0..12 {
        assert_ne!(of_cells(&with_mix(seed, "--rate 14 -n 40"), "/sustained"), [true], "{seed}");
        assert_ne!(of_cells(&with_mix(seed, "-c 4 -n 20 --slo e2e=2s"), "/slo/met"), [true]);
        assert_eq!(of_cells(&with_mix(seed, "--rate 4"), "/sustained"), [true], "{seed}");
    }
    let lacking = (0..12).map(|seed| with_mix(seed, "-c 4 -n 20 --jobs 1000"));
    let lacking = lacking.filter(|ran| of_cells(ran, "/total_output_tokens") == [20 * 16]);
    let are_ranges = Vec::from_iter(lacking.map(|ran| {
        ran.finds(|fact| matches!(fact, Fact::BatchTime(batch) if batch.margin.is_some()))
    }));
    assert!(!are_ranges.is_empty() && !are_ranges.contains(&false));
}

#[test]
fn the_gate_sees_a_slower_server_in_whole_replies() {
    let server = model("--slots 8 --step 20ms", 25);
    let flags = "--no-stream --rate 2 -d 30s";
    let baseline = run(&server, "baseline", flags);
    for (slowdown, passes) in [(1.0, true), (1.2, false)] {
        let other = run(&server.slowed(slowdown), "other", flags);
        assert_eq!(other.gate(&baseline, 0.05).0, Some(passes));
    }
}

#[test]
fn a_default_sweep_is_quick_and_right_where_steps_grow_with_the_context() {
    let server = "--step 10ms --prefill 20us --prefill-chunk 256 --step-per-context 1ms";
    let figures = |flags: &str| {
        let ran = ask(server, 256, &format!("-c 4,8,16 {flags}"));
        let paths =
            ["/headline/output_tokens_per_s", "/tpot_ms/p50", "/ttft_ms/p50", "/e2e_ms/p50"];
        let figures = paths.iter().flat_map(|path| of_cells(&ran, path));
        (figures.map(|figure| figure.as_f64().unwrap()).collect::<Vec<_>>(), ran.seconds)
    };
    let (quick, quick_seconds) = figures("");
    let (long, long_seconds) = figures("-n 160");
    for (quick, long) in quick.iter().zip(long) {
        assert!((quick / long - 1.0).abs() < 0.02, "{quick} for {long}");
    }
    assert!(quick_seconds < long_seconds / 10.0, "{quick_seconds} s against {long_seconds}");
}

#[test]
fn the_rates_of_a_cell_with_a_cool_down_are_the_servers_and_not_its_few_requests_share() {
    // A request sent as a step begins waits for it, and then takes 49 of its own.
    let ran = ask("--step 20ms", 50, "-c 64");
    assert!(of_cells(&ran, "/requests/ok")[0].as_u64() < Some(16));
    for path in ["/output_tokens_per_s", "/headline/output_tokens_per_s"] {
        assert!((of_cells(&ran, path)[0].as_f64().unwrap() / 3200.0 - 1.0).abs() < 0.01, "{path}");
    }
    assert_eq!(of_cells(&ran, "/ttft_ms/count"), [64]);
    assert_eq!(of_cells(&ran, "/warnings"), [Value::Array(Vec::new())]);
}

#[test]
fn a_tighter_precision_takes_longer_and_a_length_still_ends_the_cell() {
    let server = model("--step 10ms --prefill 100us", 50).spread(0.6);
    let reach = |flags: &str| {
        let ran = run(&server, "run", &format!("-c 8 {flags}"));
        let warns = warns(&ran.results()["cells"][0], "imprecise");
        let figure = |path| of_cells(&ran, path)[0].as_f64().unwrap();
        (figure("/precision"), figure("/measured_s"), warns)
    };
    let (loose, loose_seconds, _) = reach("--within 10%");
    let (tight, tight_seconds, warns) = reach("--within 2%");
    assert!(loose <= 0.1 && tight <= 0.02 && !warns && tight_seconds > 4.0 * loose_seconds);
    let (capped, seconds, warns) = reach("--within 1% -d 10s");
    assert!(capped > 0.01 && seconds < 16.0 && warns);
    let ran = run(&server, "run", "-c 8 --within 50% --min-requests 100");
    assert_eq!(of_cells(&ran, "/requests/ok"), [100]);
}

#[test]
fn a_search_for_the_rate_goes_from_one_overload_to_near_the_limit() {
    // Sixteen slots of 0.5 s serve 32 a second.
    let ran = ask("--slots 16 --step 20ms", 26, "--rate auto --arrival constant");
    let found = ran.results()["curves"][0]["highest_within_slo"]["rate"].as_f64().unwrap();
    assert!((29.0..=32.0).contains(&found), "{found}");
    assert!(of_cells(&ran, "/rate").len() <= 8, "{}", ran.text());
    assert!(ran.seconds < 150.0, "{}", ran.seconds);
}
