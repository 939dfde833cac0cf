//! Comparisons, capacity and advice.

use super::{cell_values, curve_value, model, simulate};
use crate::analysis::tests::assert_near;
use crate::answers::compare::Contender;
use crate::answers::compare::lineup::Lineup;
use crate::answers::finding::Fact;
use crate::internals::truth::virtual_run::run;
use crate::report::{comparison, markdown};
use serde_json::{Value, json};

fn arm(name: &str, server: &str, flags: &str) -> Contender {
    run(&model(server, 100), name, flags).into_contender(name)
}

/// Returns the first comparison as JSON, and the whole printed report.
fn compare(arms: &[Contender]) -> (Value, String) {
    let lineup = Lineup::new(arms, None);
    let text = markdown::summary(&comparison::summary(&lineup));
    (json!(lineup.comparisons[0]), text)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[test]
fn a_level_at_which_only_one_side_failed_is_a_result() {
    let small = arm("small", "--step 10ms --slots 8 --queue-limit 4", "-c 1,8,64");
    let (found, text) = compare(&[small, arm("large", "--step 10ms", "-c 1,8,64")]);
    let failed = &found["failed"][0];
    assert_eq!((&failed["run"], &failed["concurrency"]), (&json!("small"), &json!(64)));
    assert!(text.contains("concurrency 64") && text.contains("429"), "{text}");
}

#[test]
fn swapping_the_runs_inverts_every_interval() {
    let arm = |name, step| {
        let server = model(&format!("--step {step} --prefill 50us --jitter 20%"), 40)
            .with_length_spread(0.3);
        run(&server, name, "-c 8").into_contender(name)
    };
    let (forward, _) = compare(&[arm("a", "10ms"), arm("b", "18ms")]);
    let (backward, _) = compare(&[arm("b", "18ms"), arm("a", "10ms")]);
    for figure in ["output_tokens_per_s", "ttft_ms", "tpot_ms", "e2e_ms"] {
        let end = |all: &Value, end| number(&all["cells"][0]["ratios"][figure]["ratio"][end]);
        for (forward_key, backward_key) in [("low", "high"), ("value", "value"), ("high", "low")] {
            let product = end(&forward, forward_key) * end(&backward, backward_key);
            assert!((product - 1.0).abs() < 1e-9, "{figure}: {product}");
        }
    }
}

#[test]
fn run_and_compare_report_the_same_ttft() {
    let server = model("--step 10ms --prefill 50us", 40).with_length_spread(0.6);
    let [first, second] = ["a", "b"].map(|name| run(&server, name, "-c 8 -n 200"));
    let median = number(&cell_values(&first, "/ttft_ms/p50")[0]);
    let (found, _) = compare(&[first.into_contender("a"), second.into_contender("b")]);
    assert!(
        (number(&found["cells"][0]["ratios"]["ttft_ms"]["baseline"]) / median - 1.0).abs() < 0.002
    );
}

#[test]
fn the_speculation_tables_use_the_speed_up_of_the_comparison() {
    let costs = "--step 10ms --step-per-request 200us --drafting 2ms --verifying 1 --prefill 100us";
    let arms = [("plain", 0), ("drafts", 4)]
        .map(|(name, drafts)| arm(name, &format!("{costs} --draft-tokens {drafts}"), "-c 1,8,64"));
    let lineup = Lineup::new(&arms, None);
    let [pairs, study] = [json!(lineup.comparisons[0].cells), json!(lineup.speculation.arms[0])];
    for index in 0..3 {
        let speedup = number(&study["levels"][index]["decode_speedup"]);
        let compared = number(&pairs[index]["ratios"]["per_user_tokens_per_s"]["ratio"]["value"]);
        assert_near(speedup, compared, 1e-9);
    }
    let ends_at = json!(lineup.comparisons[0].speedup_ends_at);
    assert_eq!(study["stops_paying"][0]["between"][1], ends_at);
}

#[test]
fn grouped_tokens_are_not_speculation() {
    let arms = [("one", 1), ("ten", 10)].map(|(name, tokens)| {
        arm(name, &format!("--step 10ms --stream-interval {tokens}"), "-c 1,4")
    });
    assert!(Lineup::new(&arms, None).speculation.arms.is_empty());
}

#[test]
fn the_range_of_a_predicted_speed_up_covers_a_jump_in_the_step_time() {
    // At 8 streams, 4 is the shortest draft length that puts more than 32 tokens in a step.
    let costs =
        "--step 10ms --drafting 1ms --verifying 1 --acceptance 0.7 --jump-above 32 --jump 1.8";
    let arm = |drafts: u32| {
        arm(&drafts.to_string(), &format!("{costs} --draft-tokens {drafts}"), "-c 1,8")
    };
    let lineup = Lineup::new(&[arm(0), arm(7)], None);
    let advice = json!(lineup.speculation.draft_advice[1]);
    let drafts = advice["drafts"].as_u64().unwrap() as u32;
    let (measured, _) = compare(&[arm(0), arm(drafts)]);
    let truth = number(&measured["cells"][1]["ratios"]["per_user_tokens_per_s"]["ratio"]["value"]);
    let [low, high] = [0, 1].map(|end| number(&advice["predicted_range"][end]));
    assert!((low / 1.03..high * 1.03).contains(&truth), "{truth}: {advice}");
}

#[test]
fn a_trade_off_keeps_every_limit_of_the_slo() {
    let server = "--step 10ms --step-per-request 1ms --prefill 100us";
    let ran = simulate(server, 50, "-c 1,4,16 --slo per-user.p50=60,ttft.p50=10ms");
    let points = curve_value(&ran, "/at_speeds");
    assert!(
        points.as_array().into_iter().flatten().all(|point| point["is_of_slo"] != true),
        "{points}"
    );
}

#[test]
fn the_number_of_servers_is_a_bound_that_comes_only_from_a_level_that_passed() {
    // TPOT is 18 ms and 42 ms at the two levels. 100 requests are too few to confirm a p99 so near its
    // limit.
    let flags = "-c 8,32 -n 100 --slo tpot.p99=44ms --users 1000 --gpus-per-server 4";
    let ran = simulate("--step 10ms --step-per-request 1ms", 50, flags);
    assert_eq!(cell_values(&ran, "/slo/met"), [json!(true), Value::Null]);
    assert_eq!(curve_value(&ran, "/capacity/users_per_server"), 8);
    assert!(ran.finds(|fact| matches!(fact, Fact::Purchase(it) if it.capacity.at_best.is_none() && it.capacity.sizing.servers == Some(125))), "{}", ran.text());
}

#[test]
fn failures_are_named_when_they_cause_the_slo_to_be_missed() {
    let ran = simulate("--step 10ms --slots 4 --queue-limit 0", 20, "--rate 15 --slo ttft.p90=1s");
    assert_eq!(cell_values(&ran, "/slo/met"), [false]);
    assert!(
        ran.finds(|fact| matches!(fact, Fact::SloMissed { failed_share: Some(_), .. })),
        "{}",
        ran.text()
    );
}

#[test]
fn fewer_streams_are_not_advised_where_they_would_only_queue() {
    let ran = simulate("--step 10ms --step-per-request 1ms", 50, "-c 1,16");
    assert!(!ran.finds(|fact| matches!(fact, Fact::QueuesAtSweetSpot { .. })), "{}", ran.text());
}
