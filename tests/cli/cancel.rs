//! `--cancel`.

use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run, Sim};

const LOAD: &str = "--cancel 20% -c 4 -n 40 --input-tokens 32 --output-tokens 60";

#[test]
fn cancelled_requests_are_neither_failures_nor_successes() {
    let sim = Sim::start("--latency 60ms --step 10ms");
    for http in ["1.1", "2"] {
        let run = Run::against(&sim.url, &format!("{LOAD} --http {http} --slo e2e.p90=1m"), 0);
        assert_eq!([run.figure("requests.cancelled"), run.figure("requests.ok")], [8.0, 32.0]);
        assert_eq!([run.figure("requests.failed"), run.figure("e2e_ms.count")], [0.0, 32.0]);
        assert_eq!(run.figure("slo.attainment"), 1.0);
        assert_eq!(run.figure("total_output_tokens"), 32.0 * 60.0);
        assert!(run.figure("cancellation.before_first_token") >= 1.0);
        assert!(run.figure("cancellation.after_first_token") >= 4.0);
        assert_eq!(run.measured().iter().filter(|it| it["status"] == "cancelled").count(), 8);
        assert_eq!(run.cell()["cancellation"]["freed"], true);
        run.output.says("The server stops generating for cancelled requests");
        assert!(!["other_traffic", "censored", "not_freed"].iter().any(|code| run.warns(code)));
    }
}

#[test]
fn a_server_that_ignores_hang_ups_is_told_of() {
    for dialect in ["vllm", "llama.cpp"] {
        let sim = Sim::start(&format!("--ignore-hang-ups --dialect {dialect}"));
        let run = Run::against(&sim.url, LOAD, 0);
        assert_eq!(run.cell()["cancellation"]["freed"], false);

        assert!(run.warns("not_freed") && !run.warns("other_traffic"));
    }
}

#[test]
fn a_server_that_shows_nothing_gets_no_verdict() {
    let mock = Mock::start(|_, response| response.complete(2));
    let run = Run::against(&mock.url, "--cancel 50% -n 4 --output-tokens 40", 0);
    assert!(run.cell()["cancellation"]["freed"].is_null());
    run.output.says("is inconclusive").says("--enable-metrics");
}

#[test]
fn an_error_before_the_hang_up_is_still_a_failure() {
    let mock = Mock::start(|_, response| response.page(500, "broken"));
    let run = Run::against(&mock.url, "--cancel 50% -n 20 --warmup 0", 1);
    assert!(run.figure("requests.failed") >= 15.0);
}

#[test]
fn tokens_that_were_under_way_are_not_held_against_the_server() {
    let run =
        Run::against(&Sim::start("--prefill 20us").url, "--cancel 25% -n 40 --output-tokens 2", 0);
    assert_ne!(run.cell()["cancellation"]["freed"], false);
}

#[test]
fn nor_are_those_of_another_client() {
    let (sim, place) = (Sim::start("--step 10ms"), Place::new());
    let cancelling = place.spawn(&format!("run --url {} {LOAD} -o out", sim.url));
    wait_until(|| place.files().iter().any(|(path, _)| path.ends_with("requests.jsonl")));
    // About as many tokens as the cancelled replies have to come.
    Run::against(&sim.url, "-c 6 -n 6 --warmup 0 --input-tokens 32 --output-tokens 56", 0);
    cancelling.wait().exits(0);
    assert_ne!(place.json("out/results.json")["cells"][0]["cancellation"]["freed"], false);
}
