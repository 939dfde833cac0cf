//! Capacity and cost questions to `report`, about simulated servers on a simulated clock.

use crate::recorded::{Server, Trouble, assert_is, record, report};
use crate::support::{Place, figure};
use serde_json::{Value, json};

const SWEEP: &str = "-c 2,4,8,16 -n 160 --output-tokens 16";

/// Each stream gets 50 tokens per second. A ninth stream must wait.
const EIGHT_SLOTS: Server = Server { slots: 8, ..Server::with_step(20) };

const PLAN: &str = r#"
output-tokens = 16
label = { model = "m" }
server.command = ["serve", "{{port}}", "{{tp}}"]
[matrix]
tp = [1, 2, 4]
"#;

#[test]
fn report_answers_again_for_other_users_prices_and_limits() {
    let slo = "--slo ttft.p90=100ms,per-user.p90=30";
    let run = report(
        &[EIGHT_SLOTS],
        SWEEP,
        &format!("{slo} --users 500 --gpu-price 2 --gpus-per-server 4"),
    );
    let capacity = &run.results["curves"][0]["capacity"];
    let names = ["users_per_server", "servers", "gpus", "cost_per_hour"];
    assert_eq!(names.map(|name| figure(capacity, name)), [8.0, 63.0, 252.0, 504.0]);
    // 400 tokens per second are 1.44 million tokens per hour. The four GPUs cost 8 per hour.
    assert_is(figure(capacity, "cost_per_million_output_tokens"), 8.0 / 1.44);
    run.output.says("63 servers (252 GPUs)");

    let again = |flags: &str| run.place.inferload(&format!("report out {flags}"));
    let unpriced =
        again(&format!("{slo} --users 20 --json")).json()["curves"][0]["capacity"].take();
    assert_eq!((&unpriced["servers"], &unpriced["gpus"]), (&json!(3), &Value::Null));
    again("--slo per-user.p90=60 --users 20").says("even the lowest tested load fails");
    again("--users 20").exits(2).says("give --slo");
}

#[test]
fn the_slo_decides_the_exit_code_only_on_request() {
    let place = Place::new();
    record(&place, "out", &[EIGHT_SLOTS], SWEEP);
    for (flags, code) in [
        ("--slo per-user.p90=60", 0),
        ("--slo per-user.p90=60 --require-slo", 1),
        ("--slo per-user.p90=40 --require-slo", 0),
        ("--require-slo", 2),
    ] {
        place.inferload(&format!("report out {flags}")).exits(code);
    }
    record(&place, "short", &[EIGHT_SLOTS], "-c 8 -n 4 --output-tokens 16");
    place.inferload("report short --slo per-user.p90=40 --require-slo").exits(3);
    place.inferload("run --sim -n 1 --slo ttft.p99=1s --require-slo").exits(3);
    place.inferload("run --sim -c auto --slo ttft=1s --require-slo").exits(2).says("give the load");
}

#[test]
fn throughput_at_a_speed_lies_between_the_levels_and_never_beyond() {
    // Each user gets 100 tokens per second at concurrency 2, and 25 tokens per second at concurrency
    // 32.
    let servers = [Server::with_step(10), Server::with_step(40)];
    let run = report(&servers, "-c 2,32 -n 160 --output-tokens 16", "--gpus-per-server 2");
    let at_speeds = run.results["curves"][0]["at_speeds"].as_array().unwrap();
    let at = |speed: f64| at_speeds.iter().find(|it| it["per_user_tokens_per_s"] == speed);
    assert_is(figure(at(50.0).unwrap(), "output_tokens_per_s.value"), 400.0);
    assert_is(figure(at(50.0).unwrap(), "output_tokens_per_s_per_gpu.value"), 200.0);
    assert!(at(20.0).is_none() && at(150.0).is_none());
    run.reports("at each per-user speed");
}

#[test]
fn settings_are_ranked_per_gpu_within_the_slo_and_the_best_feed_a_second_plan() {
    let place = Place::new();
    place.write("plan.toml", PLAN);
    // TP1 is too slow. TP2 gives 200 tokens per second per GPU, and TP4 gives 125.
    record(&place, "first", &[50, 20, 16].map(Server::with_step), "plan.toml -c 8 -n 160");
    let slo = "--slo per-user.p90=30";
    place.inferload(&format!("report first {slo} --users 64")).exits(0).says("configuration, TP2");
    let ranking = place.json("first/results.json")["ranking"].take();
    let ranks: Vec<_> = ranking
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["configuration"], it["rank"]]))
        .collect();
    assert_eq!(json!(ranks), json!([["TP2", 1], ["TP4", 2], ["TP1", null]]));

    let second = |flags: &str| -> Vec<Value> {
        let listed = place
            .inferload(&format!("run plan.toml --sim --best-of first {flags} --dry-run --json"));
        listed.exits(0).json()["cells"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["labels"]["tp"].clone())
            .collect()
    };
    assert_eq!(second(slo), ["2", "4"]);
    assert_eq!(second("--top 2"), ["1", "2"]);
    place
        .inferload("run plan.toml --sim --best-of first --slo per-user=900")
        .exits(2)
        .says("ranks no configurations");
}

#[test]
fn the_best_of_an_interrupted_run_is_refused() {
    let place = Place::new();
    place.write("plan.toml", PLAN);
    let stopped = Server { trouble: Trouble::Interrupted { at_ms: 500 }, ..EIGHT_SLOTS };
    record(&place, "first", &[EIGHT_SLOTS, stopped], "plan.toml -c 8 -n 160");
    place.inferload("run plan.toml --sim --best-of first --dry-run").exits(2).says("--resume");
}

#[test]
fn equal_configurations_share_a_rank() {
    let place = Place::new();
    place.write("plan.toml", PLAN.replace("{tp}", "{kv}").replace("tp =", "kv ="));
    record(&place, "out", &[20, 20, 25].map(Server::with_step), "plan.toml -c 8 -n 160");
    place.inferload("report out").exits(0);
    let ranking = place.json("out/results.json")["ranking"].take();
    assert_eq!([0, 1, 2].map(|index| figure(&ranking[index], "rank")), [1.0, 1.0, 3.0]);
}

#[test]
fn where_no_configuration_meets_the_slo_none_is_the_cheapest() {
    let place = Place::new();
    place.write("plan.toml", PLAN);
    let dead = Server { trouble: Trouble::Dies { at_ms: 1 }, ..EIGHT_SLOTS };
    let servers = [dead, EIGHT_SLOTS, EIGHT_SLOTS];
    record(&place, "out", &servers, "plan.toml -c 8 -n 160");
    let output = place.inferload("report out --slo per-user.p90=900 --users 64");
    output.says("No configuration meets the SLO");
}

#[test]
fn a_matrix_axis_named_users_is_still_a_variable() {
    let place = Place::new();
    place.write("plan.toml", "concurrency = \"{{users}}\"\n[matrix]\nusers = [1, 2]\n");
    place.inferload("run plan.toml --sim --dry-run").exits(0).says("2 cells");
}
