//! Tests on servers whose throughput is not a smooth function of their load.

use super::{cell_values, covers, curve_value, model, numbers, simulate, throughputs};
use crate::internals::truth::long_run::{LongRun, Offer};
use crate::internals::truth::model::Model;
use crate::internals::truth::questions::warns;
use crate::internals::truth::virtual_run::run;

/// This server's KV cache holds 21 requests of 512 input and 128 output tokens, at their mean length.
const SMALL_CACHE: &str = "--step 20ms --prefill 100us --kv-tokens 12100";

#[test]
fn a_rare_tail_latency_from_preemption_is_not_missed() {
    for seed in 0..2 {
        let server = Model { seed, ..model(SMALL_CACHE, 128) };
        for streams in [22, 23, 25] {
            let truth = LongRun::new(&server, Offer::Streams(streams), 1500);
            let limit = truth.percentile(|times| times.ttft, 99.0) / 1.25;
            let ran = run(&server, "run", &format!("-c {streams} --slo ttft.p99={limit:.3}s"));
            assert_ne!(cell_values(&ran, "/slo/met"), [true], "{}", ran.text());
        }
    }
}

#[test]
fn a_search_continues_past_a_dip_in_throughput() {
    // Sixteen streams give 1,143 tokens/s, 32 give 1,111, and 128 give 1,905.
    let server = "--slots 128 --step 10ms --step-per-request 250us --jump-above 24 --jump 1.6";
    let ran = simulate(server, 50, "-c auto");
    assert!(curve_value(&ran, "/sweet_spot/concurrency").as_u64() > Some(64), "{}", ran.text());
}

#[test]
fn throughput_is_near_the_truth_where_replies_have_a_heavy_tail() {
    let server = model("--step 10ms --step-per-context 2ms", 24);
    let server = Model { spread: 0.3, reply_spread: 1.2, ..server };
    let truth = LongRun::new(&server, Offer::Streams(16), 40_000).tokens_per_s;
    let runs =
        Vec::from_iter((0..20).map(|seed| run(&Model { seed, ..server.clone() }, "run", "-c 16")));
    let covered = runs.iter().filter(|ran| covers(ran, truth)).count();
    let worst =
        runs.iter().map(|ran| (throughputs(ran)[0] / truth - 1.0).abs()).fold(0.0, f64::max);
    assert!(covered >= 16 && worst < 0.04, "{covered} of 20, and one is off by {worst}");
}

#[test]
fn grouped_tokens_count_when_they_were_generated_and_are_not_a_stall() {
    let server = model("--step 12ms --prefill 10us --stream-interval 20", 100);
    let ran = run(&server, "run", "-c 16");
    assert!(covers(&ran, LongRun::new(&server, Offer::Streams(16), 2000).tokens_per_s));
    // Each of the 15 other streams stalls a reply of 1.2 s for 5 ms.
    assert!(cell_values(&ran, "/stall_share")[0].as_f64() < Some(0.1), "{}", ran.text());
}

#[test]
fn a_slot_limit_that_one_level_found_holds_for_the_curve() {
    let ran = simulate("--slots 10 --step 20ms --prefill 100us", 12, "-c 5,10,20,40");
    assert_eq!(numbers(vec![curve_value(&ran, "/slot_limit")]), [10.0]);
    assert!(warns(&curve_value(&ran, ""), "server_cap"), "{}", ran.text());
}
