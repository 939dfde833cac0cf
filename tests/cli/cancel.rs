//! `--cancel`.

use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run, Sim};

const LOAD: &str = "--cancel 20% -c 4 -n 40 --input-tokens 32 --output-tokens 60";

#[test]
#[ignore = "needs real time"]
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
#[ignore = "needs real time"]
fn a_server_that_ignores_cancellations_gets_a_warning() {
    for dialect in ["vllm", "llama.cpp"] {
        let sim = Sim::start(&format!("--ignore-hang-ups --dialect {dialect}"));
        let run = Run::against(&sim.url, LOAD, 0);
        assert_eq!(run.cell()["cancellation"]["freed"], false);

        assert!(run.warns("not_freed") && !run.warns("other_traffic"));
    }
}

#[test]
fn a_server_without_metrics_gets_no_verdict_on_cancellations() {
    let mock = Mock::start(|_, response| response.complete(2));
    let run = Run::against(&mock.url, "--cancel 50% -n 4 --output-tokens 40", 0);
    assert!(run.cell()["cancellation"]["freed"].is_null());
    run.output.says("is inconclusive").says("--enable-metrics");
}

#[test]
fn an_error_before_the_cancellation_is_still_a_failure() {
    let mock = Mock::start(|_, response| response.page(500, "broken"));
    let run = Run::against(&mock.url, "--cancel 50% -n 20 --warmup 0", 1);
    assert!(run.figure("requests.failed") >= 15.0);
}

#[test]
fn tokens_already_in_flight_do_not_count_as_an_ignored_cancellation() {
    let run =
        Run::against(&Sim::start("--prefill 20us").url, "--cancel 25% -n 40 --output-tokens 2", 0);
    assert_ne!(run.cell()["cancellation"]["freed"], false);
}

#[test]
#[ignore = "needs real time"]
fn tokens_of_another_client_do_not_count_as_an_ignored_cancellation() {
    let (sim, place) = (Sim::start("--step 10ms"), Place::new());
    let cancelling = place.spawn(&format!("run --url {} {LOAD} -o out", sim.url));
    wait_until(|| place.files().iter().any(|(path, _)| path.ends_with("requests.jsonl")));
    // The other client gets about as many tokens as the cancelled replies had left.
    Run::against(&sim.url, "-c 6 -n 6 --warmup 0 --input-tokens 32 --output-tokens 56", 0);
    cancelling.wait().exits(0);
    assert_ne!(place.json("out/results.json")["cells"][0]["cancellation"]["freed"], false);
}
