//! Cells and levels that have too little data for an answer.

use super::{cell_values, curve_value, model, numbers, simulate, throughputs, warned};
use crate::analysis::tests::assert_near;
use crate::internals::truth::model::Model;
use crate::internals::truth::traffic::Traffic;
use crate::internals::truth::virtual_run::run;
use crate::model::span::Span;
use crate::model::time::SECOND;
use serde_json::Value;

#[test]
fn a_listed_level_is_measured_in_full_even_if_it_misses_the_slo() {
    let server = model("--step 10ms --step-per-request 500us", 20).with_length_spread(0.3);
    let ran = run(&server, "run", "-c 1,8,32,128 --slo tpot.p90=18ms");
    assert_eq!(cell_values(&ran, "/slo/met"), [true, true, false, false]);
    assert!(numbers(cell_values(&ran, "/precision")).iter().all(|&margin| margin <= 0.03));
    assert!(cell_values(&ran, "/requests/ok")[3].as_u64() >= Some(128));
}

#[test]
fn every_level_of_a_search_is_right_or_is_marked_as_explored() {
    let server = model("--slots 16 --step 20ms", 32);
    for seed in 0..3 {
        let ran = run(&Model { seed, ..server.clone() }, "run", "--rate auto");
        for cell in cell_values(&ran, "").iter().filter(|cell| cell["exploration"] != true) {
            // Sixteen slots at 0.62 s per request serve 25.8 requests per second.
            let truth = 32.0 * cell["rate"].as_f64().unwrap().min(25.8);
            assert_near(cell["headline"]["output_tokens_per_s"].as_f64().unwrap(), truth, 0.04);
        }
    }
}

#[test]
fn the_rate_of_sessions_includes_their_pauses_or_is_null() {
    let agents = Model { traffic: Traffic::Agents(Span(3 * SECOND)), ..model("--step 10ms", 21) };
    // A session has four replies of 0.2 s, and three pauses.
    let per_session = 84.0 / 9.8;
    let missed = run(&agents, "run", "-c 32 --slo e2e.p90=100ms");
    assert_near(throughputs(&missed)[0], 32.0 * per_session, 0.05);
    let conversations = Model { traffic: Traffic::Conversations(Span(3 * SECOND)), ..agents };
    let short = run(&conversations, "run", "-c 1 -d 2s --warmup 0");
    assert_eq!(cell_values(&short, "/headline/output_tokens_per_s"), [Value::Null]);
}

#[test]
fn one_request_gives_no_p99_and_no_number_of_servers() {
    let ran = simulate("--step 10ms", 20, "-c 1 -n 1 --slo ttft.p99=1s --users 100");
    assert_eq!(cell_values(&ran, "/slo/met"), [Value::Null]);
    assert_eq!(curve_value(&ran, "/capacity"), Value::Null);
}

#[test]
fn a_search_on_a_noisy_server_gives_no_answer_without_a_warning() {
    // The server's throughput is the same at every level. Its step time varies by 50% every few
    // seconds.
    let server = "--slots 1 --step 10ms --slowdown 0s=1,3s=1.5,7s=1 --slowdown-every 7s";
    let ran = simulate(server, 50, "-c auto");
    let is_warned =
        ["imprecise", "server_changed"].iter().any(|code| warned(&ran, code).contains(&true));
    let margins = cell_values(&ran, "/precision");
    let is_precise = margins[0].as_f64().is_some_and(|margin| margin <= 0.03);
    assert!(
        curve_value(&ran, "/sweet_spot").is_null() || is_warned || is_precise,
        "{}",
        ran.text()
    );
}

#[test]
fn default_runs_of_one_server_pass_the_default_gate() {
    let server = model("--step 8ms --step-per-request 100us --prefill 20us --jitter 10%", 32);
    let runs = Vec::from_iter((0..7).map(|number| run(&server, &number.to_string(), "-c 1,8,32")));
    for other in &runs[1..] {
        let (passes, sentence) = other.gate(&runs[0], 0.05);
        assert_eq!(passes, Some(true), "{sentence}");
    }
}
