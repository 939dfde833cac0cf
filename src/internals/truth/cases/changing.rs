//! Tests on servers whose speed changes over time.

use super::{cell_values, covers, curve_value, model, numbers, simulate, throughputs, warned};
use crate::analysis::tests::assert_near;
use crate::internals::truth::virtual_run::run;

#[test]
fn levels_that_ran_during_a_slow_start_are_measured_again() {
    let ran = simulate("--step 10ms --slowdown 6s=1.4,6s=1", 101, "-c 1,2,4,8");
    // A reply of 101 tokens takes 100 steps.
    for (found, streams) in throughputs(&ran).into_iter().zip([1.0, 2.0, 4.0, 8.0]) {
        assert_near(found, 101.0 * streams, 0.015);
    }
}

#[test]
fn a_baseline_with_a_slow_start_does_not_let_a_slower_server_pass() {
    let cold = model("--step 10ms --slowdown 20s=1.3,20s=1", 50);
    let baseline = run(&cold, "baseline", "-c 4");
    let warm = model("--step 10ms", 50);
    assert_eq!(run(&warm.slowed(1.25), "other", "-c 4").gate(&baseline, 0.05).0, Some(false));
    assert_eq!(baseline.gate(&run(&warm, "warm", "-c 4"), 0.05).0, Some(true));
}

#[test]
fn a_search_on_a_server_that_slows_down_says_so_and_keeps_no_earlier_level() {
    let ran = simulate("--slots 56 --step 10ms --slowdown 12s=1,12s=1.35", 100, "-c auto");
    assert!(warned(&ran, "server_changed").contains(&true), "{}", ran.text());
    let found = curve_value(&ran, "/sweet_spot/concurrency").as_u64();
    assert!((Some(52)..=Some(60)).contains(&found), "{}", ran.text());
    assert!(throughputs(&ran).iter().all(|&found| found < 1.03 * 5600.0 / 1.35));
}

#[test]
fn a_pause_that_one_level_saw_counts_against_the_tail_of_every_level() {
    // One request in twenty meets a pause, which adds 48 ms to the TPOT of that request.
    let ran = simulate(
        "--step 19ms --pause 1.5s --pause-every 10.5s",
        32,
        "-c 8,16 --slo tpot.p99=35ms --users 500",
    );
    assert_eq!(cell_values(&ran, "/slo/met"), [false, false]);
    assert_eq!(warned(&ran, "pauses"), [true, true]);
    assert!(cell_values(&ran, "/stall_share").iter().all(|share| share.as_f64() < Some(0.02)));
}

#[test]
fn a_server_with_two_speeds_gets_a_margin_that_covers_their_mean() {
    let ran = simulate("--step 10ms --slowdown 20s=1,20s=1.5 --slowdown-every 40s", 100, "-c 4");
    assert_eq!(warned(&ran, "server_changed"), [true]);
    assert!(covers(&ran, (400.0 + 400.0 / 1.5) / 2.0), "{}", ran.text());
}

#[test]
fn a_trend_within_a_long_cell_is_reported() {
    let drifts = |server| warned(&simulate(server, 100, "-c 2 -d 90s"), "drift");
    assert_eq!(drifts("--step 13ms --slowdown 0s=1,90s=1.27"), [true]);
    assert_eq!(drifts("--step 13ms --jitter 20%"), [false]);
}

#[test]
fn a_slowdown_within_a_level_is_not_excluded_as_a_warm_up() {
    let ran =
        simulate("--step 10ms --slowdown 9s=1,9s=1.3,14s=1.3,14s=1", 20, "-c 1 --min-requests 150");
    // Without the slowdown, 20 tokens take 19 steps.
    assert!(throughputs(&ran)[0] < 0.99 * 2000.0 / 19.0, "{}", ran.text());
}

#[test]
fn a_slowdown_that_ends_with_its_level_is_reported_for_every_level() {
    // The first level ends after about 27 s.
    let server = "--step 10ms --slowdown 12s=1,12s=1.3,28s=1.3,28s=1";
    let ran = simulate(server, 20, "-c 1,8 --min-requests 100");
    assert_eq!(warned(&ran, "server_changed"), [true, true], "{}", ran.text());
    assert!(numbers(cell_values(&ran, "/precision"))[1] > 0.2, "{}", ran.text());
}

#[test]
fn a_server_that_recovers_is_not_measured_again_at_its_best() {
    let ran = simulate("--step 10ms --slowdown 8s=1,8s=1.4,16s=1.4,16s=1", 100, "-c 8");
    assert!(covers(&ran, 800.0 / 1.2) && warned(&ran, "server_changed")[0], "{}", ran.text());
}
