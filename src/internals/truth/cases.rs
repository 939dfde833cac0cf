//! Tests on single servers, where simple arithmetic gives the right answer.

mod changing;
mod comparisons;
mod corrupt;
mod little_data;
mod nonlinear;
mod reasons;

use super::model::Model;
use super::questions::warns;
use super::virtual_run::{RunOutcome, run};
use crate::answers::finding::Fact;
use crate::model::results::verdict::Reason;
use crate::model::results::warning::Warning;
use crate::sim::Settings;
use crate::stats::policy::MIN_MARGIN;
use clap::{CommandFactory, FromArgMatches};
use serde_json::Value;

/// Runs inferload with `flags` against the simulated server that [`model`] describes.
fn simulate(simulator: &str, output_tokens: u32, flags: &str) -> RunOutcome {
    run(&model(simulator, output_tokens), "run", flags)
}

/// A server with the `inferload sim` flags in `simulator`, and with replies of `output_tokens` tokens.
/// By default only the decode steps take time.
fn model(simulator: &str, output_tokens: u32) -> Model {
    let line = format!("sim --step-per-request 0s --prefill 0s --latency 100us {simulator}");
    let command = Settings::command().args_override_self(true);
    let engine = Settings::from_arg_matches(&command.get_matches_from(line.split_whitespace()));
    Model::plain(engine.unwrap(), 512, output_tokens)
}

fn cell_values(ran: &RunOutcome, path: &str) -> Vec<Value> {
    let results = ran.results();
    let cells = results["cells"].as_array().unwrap().iter();
    cells.map(|cell| cell.pointer(path).cloned().unwrap_or_default()).collect()
}

fn numbers(values: Vec<Value>) -> Vec<f64> {
    values.iter().map(|value| value.as_f64().unwrap()).collect()
}

fn curve_value(ran: &RunOutcome, path: &str) -> Value {
    ran.results()["curves"][0].pointer(path).cloned().unwrap_or_default()
}

/// Whether each cell has a warning with this code.
fn warned(ran: &RunOutcome, code: &str) -> Vec<bool> {
    cell_values(ran, "").iter().map(|cell| warns(cell, code)).collect()
}

fn throughputs(ran: &RunOutcome) -> Vec<f64> {
    numbers(cell_values(ran, "/headline/output_tokens_per_s"))
}

/// Whether the margin of error of the run's first cell covers the true throughput.
fn covers(ran: &RunOutcome, truth: f64) -> bool {
    (throughputs(ran)[0] / truth - 1.0).abs() <= numbers(cell_values(ran, "/precision"))[0]
}

#[test]
fn a_slight_overload_of_long_requests_is_not_sustained() {
    // Sixteen slots at 2 s per request serve 8 requests per second.
    let ran = simulate("--slots 16 --step 50ms", 41, "--rate 6,9 --arrival constant");
    assert_eq!(cell_values(&ran, "/sustained"), [true, false]);
}

#[test]
fn a_backlog_from_the_warm_up_does_not_hide_an_overload() {
    let ran =
        simulate("--slots 4 --step 10ms", 21, "--rate 30 --arrival constant --warmup 10s -d 6s");
    assert_eq!(cell_values(&ran, "/sustained"), [false]);
}

#[test]
fn a_small_sample_of_arrivals_does_not_count_as_the_requested_rate() {
    // With this seed, the first 100 gaps between arrivals are over 25% longer than the expected mean.
    let ran = simulate("--slots 2 --step 20ms", 21, "--rate 4,5.8");
    assert_eq!(cell_values(&ran, "/sustained"), [true, false]);
    // A cell ends only when it has sent requests at the requested rate.
    let sent = |ran: &RunOutcome| cell_values(ran, "/sent_per_s")[0].as_f64().unwrap();
    assert!((sent(&ran) / 4.0 - 1.0).abs() <= MIN_MARGIN);
    assert!((sent(&simulate("--slots 2 --step 20ms", 21, "--rate 5.8 -n 100")) - 5.8).abs() < 0.01);
}

#[test]
fn neither_waiting_nor_a_shortened_request_counts_as_progress() {
    let overloaded = simulate("--slots 4 --step 10ms", 21, "--rate 25 --arrival constant");
    // A request that is sent at the start of a step waits for that step, and then takes 49 more steps.
    let warmed_up = simulate("--step 20ms", 50, "-c 32");
    for (ran, truth) in [(overloaded, 20.0), (warmed_up, 32.0)] {
        let rate = cell_values(&ran, "/steady/requests_per_s")[0].as_f64().unwrap();
        assert!((rate / truth - 1.0).abs() < 0.01, "{rate} for {truth}");
    }
}

#[test]
fn levels_that_the_measured_requests_cannot_fill_leave_no_sweet_spot() {
    for warm_up in ["", "--warmup 0"] {
        let ran = simulate("--step 20ms", 32, &format!("-c 8,32,128,256 -n 40 {warm_up}"));
        assert!(ran.results()["curves"][0]["sweet_spot"].is_null());
        let is_open = |fact: &Fact| {
            matches!(
                fact,
                Fact::SweetSpotUnresolved(Warning::Inconclusive {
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
fn a_search_finds_the_highest_concurrency_that_a_server_does_not_reject() {
    let ran = simulate("--slots 24 --queue-limit 0 --step 10ms", 32, "-c auto");
    let found = ran.results()["curves"][0]["sweet_spot"]["concurrency"].as_u64();
    assert!((Some(22)..=Some(24)).contains(&found), "{}", ran.text());
}

#[test]
fn short_replies_and_a_distant_server_give_no_false_slot_limit() {
    let servers = ["", "--prefill 20us", "--prefill 20us --prefill-chunk 2048", "--latency 80ms"];
    for server in servers {
        for tokens in [1, 2, 3, 5, 8, 12, 20] {
            let ran =
                simulate(&format!("--slots 16 --step 20ms {server}"), tokens, "-c 2,8,16,20,64");
            let limits = cell_values(&ran, "/server/slot_limit");
            let (within, over) = limits.split_at(3);
            let is_right = within.iter().all(Value::is_null)
                && over.iter().all(|limit| limit.is_null() || limit == 16);
            assert!(is_right, "{limits:?} with {tokens} tokens and {server}");
            assert!(tokens < 20 || over[1] == 16, "{limits:?} with {server}");
        }
    }
}

#[test]
fn non_streaming_replies_that_queue_give_the_servers_true_throughput() {
    // Eight slots at 0.48 s per request serve 417 tokens per second.
    for length in ["", "-n 100", "-d 3s", "-d 10s --drain 0s", "-d 10s --drain 0s --warmup 0"] {
        let ran = simulate("--slots 8 --step 20ms", 25, &format!("--no-stream -c 16,64 {length}"));
        let rates = cell_values(&ran, "/steady/output_tokens_per_s");
        assert!(rates[0].is_number(), "{length}");
        for rate in rates.iter().filter_map(Value::as_f64) {
            assert!((rate / 417.0 - 1.0).abs() < 0.03, "{rate} with {length}");
        }
    }
}

#[test]
fn non_streaming_replies_that_speed_up_in_the_drain_do_not_raise_the_throughput() {
    // Each request adds 2 ms to a step of 10 ms, so each of 32 streams gets a token about every 73 ms.
    let server = "--slots 64 --step 10ms --step-per-request 2ms";
    for length in ["", "-n 100", "-d 10s", "-d 15s --warmup 0", "--output-tokens 32..96"] {
        let ran = simulate(server, 64, &format!("--no-stream -c 32 {length}"));
        let rate = cell_values(&ran, "/steady/output_tokens_per_s")[0].as_f64().unwrap();
        assert!((rate / (32.0 / 0.073) - 1.0).abs() < 0.03, "{rate} with {length}");
    }
}

#[test]
fn a_sample_without_the_long_replies_of_a_mix_does_not_represent_the_mix() {
    // Replies have 35.2 tokens on average, so eight slots serve 11.7 requests per second.
    let with_mix = |seed, flags: &str| {
        let model = Model { seed, ..model("--slots 8 --step 20ms", 0) };
        run(&model, "run", &format!("--output-tokens 16:19+400:1 {flags}"))
    };
    for seed in 0..12 {
        assert_ne!(cell_values(&with_mix(seed, "--rate 14 -n 40"), "/sustained"), [true], "{seed}");
        assert_ne!(cell_values(&with_mix(seed, "-c 4 -n 20 --slo e2e=2s"), "/slo/met"), [true]);
        assert_eq!(cell_values(&with_mix(seed, "--rate 4"), "/sustained"), [true], "{seed}");
    }
    let lacking = (0..12).map(|seed| with_mix(seed, "-c 4 -n 20 --jobs 1000"));
    let lacking = lacking.filter(|ran| cell_values(ran, "/total_output_tokens") == [20 * 16]);
    let are_ranges = Vec::from_iter(lacking.map(|ran| {
        ran.finds(|fact| matches!(fact, Fact::BatchTime(batch) if batch.margin.is_some()))
    }));
    assert!(!are_ranges.is_empty() && !are_ranges.contains(&false));
}

#[test]
fn the_gate_detects_a_slower_server_without_streaming() {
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
        let ran = simulate(server, 256, &format!("-c 4,8,16 {flags}"));
        let paths =
            ["/headline/output_tokens_per_s", "/tpot_ms/p50", "/ttft_ms/p50", "/e2e_ms/p50"];
        let figures = paths.iter().flat_map(|path| cell_values(&ran, path));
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
fn a_cell_with_a_cool_down_reports_the_throughput_of_all_streams() {
    // A request that is sent at the start of a step waits for that step, and then takes 49 more steps.
    let ran = simulate("--step 20ms", 50, "-c 64");
    assert!(cell_values(&ran, "/requests/ok")[0].as_u64() < Some(16));
    for path in ["/output_tokens_per_s", "/headline/output_tokens_per_s"] {
        assert!(
            (cell_values(&ran, path)[0].as_f64().unwrap() / 3200.0 - 1.0).abs() < 0.01,
            "{path}"
        );
    }
    assert_eq!(cell_values(&ran, "/ttft_ms/count"), [64]);
    assert_eq!(cell_values(&ran, "/warnings"), [Value::Array(Vec::new())]);
}

#[test]
fn a_smaller_margin_of_error_takes_longer_and_a_duration_still_ends_the_cell() {
    let server = model("--step 10ms --prefill 100us", 50).with_length_spread(0.6);
    let reach = |flags: &str| {
        let ran = run(&server, "run", &format!("-c 8 {flags}"));
        let warns = warns(&ran.results()["cells"][0], "imprecise");
        let figure = |path| cell_values(&ran, path)[0].as_f64().unwrap();
        (figure("/precision"), figure("/measured_s"), warns)
    };
    let (loose, loose_seconds, _) = reach("--within 10%");
    let (tight, tight_seconds, warns) = reach("--within 2%");
    assert!(loose <= 0.1 && tight <= 0.02 && !warns && tight_seconds > 4.0 * loose_seconds);
    let (capped, seconds, warns) = reach("--within 1% -d 10s");
    assert!(capped > 0.01 && seconds < 16.0 && warns);
    let ran = run(&server, "run", "-c 8 --within 50% --min-requests 100");
    assert_eq!(cell_values(&ran, "/requests/ok"), [100]);
}

#[test]
fn a_search_for_the_rate_goes_from_one_overload_to_near_the_limit() {
    // Sixteen slots at 0.5 s per request serve 32 requests per second.
    let ran = simulate("--slots 16 --step 20ms", 26, "--rate auto --arrival constant");
    let found = ran.results()["curves"][0]["highest_within_slo"]["rate"].as_f64().unwrap();
    assert!((29.0..=32.0).contains(&found), "{found}");
    assert!(cell_values(&ran, "/rate").len() <= 8, "{}", ran.text());
    assert!(ran.seconds < 150.0, "{}", ran.seconds);
}
