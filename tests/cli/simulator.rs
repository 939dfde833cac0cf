//! The client against the simulator, which knows the true answers.

use crate::mock::wait_until;
use crate::support::{Place, Run, Sim, figure};
use serde_json::Value;

#[test]
fn a_simulated_run_says_so_and_fits_the_screen() {
    let run = Run::at(Place::new(), "--sim -c 1,8 -n 8", 0);
    assert!(
        run.output.says("Simulated vLLM").stdout.lines().all(|line| line.chars().count() <= 100)
    );
    assert!(
        run.cells()
            .iter()
            .all(|cell| cell["simulated"] == true && cell["total_output_tokens"] == 8 * 32)
    );
}

#[test]
#[ignore = "needs real time"]
fn both_dialects_agree_on_every_request_mode() {
    for dialect in ["vllm", "llama.cpp"] {
        let sim =
            Sim::start(&format!("--dialect {dialect} --draft-tokens 3 --acceptance 1 --step 10ms"));
        for flags in ["", "--api completions", "--event-counts", "--no-stream"] {
            let run = Run::against(&sim.url, &format!("-c 2 -n 4 --output-tokens 21 {flags}"), 0);
            assert_eq!(
                (run.figure("total_output_tokens"), run.figure("cache_hit_rate")),
                (84.0, 0.0),
                "{dialect} {flags}"
            );
            assert_eq!(
                run.measured()[0]["event_tokens"].is_array(),
                flags == "--event-counts" || (dialect == "llama.cpp" && flags != "--no-stream")
            );
            assert!(
                flags == "--no-stream" || run.figure("tokens_per_step.mean") == 4.0,
                "{dialect} {flags}"
            );
        }
    }
}

#[test]
fn the_clients_times_bracket_the_servers_own_record() {
    let sim = Sim::start("--truth truth.jsonl --latency 20ms --step 20ms");
    let run = Run::against(&sim.url, "-c 4 -n 12 --output-tokens 4", 0);
    assert_eq!(run.cell()["client"]["timestamp_source"], "kernel");
    for record in run.measured() {
        let line = || {
            sim.place
                .read("truth.jsonl")
                .lines()
                .find(|line| line.contains(&record["id"].to_string()))
                .map(str::to_owned)
        };
        assert!(wait_until(|| line().is_some()));
        let truth: Value = serde_json::from_str(&line().unwrap()).unwrap();
        // The client's interval starts before the server's interval and ends after it, except for
        // rounding.
        let errors: Vec<f64> = (0..4)
            .map(|event| {
                figure(&record, &format!("events_us.{event}"))
                    - figure(&truth, &format!("events_ns.{event}")) / 1e3
            })
            .collect();
        assert!(errors.iter().all(|error| (-10.0..500_000.0).contains(error)), "{errors:?}");
    }
}
