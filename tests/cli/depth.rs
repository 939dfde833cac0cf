//! `--depth`: cached context before each prompt.

use crate::support::{Place, Run, Sim, figure, warns};

#[test]
fn each_prompt_follows_a_cached_context_of_the_requested_depth() {
    for dialect in ["vllm", "llama.cpp"] {
        let sim = Sim::start(&format!("--dialect {dialect} --step 1ms"));
        let run =
            Run::against(&sim.url, "--depth 0,2k --input-tokens 256 --output-tokens 4 -n 4", 0);
        for (cell, depth) in run.cells().iter().zip([0.0, 2048.0]) {
            for record in run.place.records_in("out", cell) {
                assert_eq!(figure(&record, "input_tokens"), depth + 256.0);
                let cached = record["cached_tokens"].as_f64().unwrap_or(0.0);
                assert!((cached - depth).abs() <= 32.0, "{cached} cached at a depth of {depth}");
            }
        }
        run.output.says("depth concurrency prefill (tokens/s) decode (tokens/s)");
        assert!(run.place.read("out/results.csv").lines().nth(2).unwrap().contains(",2048,4,0,"));
    }
}

#[test]
fn rows_share_only_the_context_even_when_they_repeat() {
    let sim = Sim::start("--step 1ms");
    let long = "word ".repeat(200);
    let place = Place::new();
    let with_system = format!(
        r#"{{"messages":[{{"role":"system","content":"{long}"}},{{"role":"user","content":"Hi"}}]}}"#
    );
    place.write("rows.jsonl", format!("{{\"prompt\":\"{long}\"}}\n{with_system}\n"));
    let run = Run::at(
        place,
        &format!("--url {} --dataset rows.jsonl --depth 1k --output-tokens 4 -n 6", sim.url),
        0,
    );
    for record in run.records() {
        assert!(figure(&record, "input_tokens") > 1024.0 + 200.0);
        assert!((figure(&record, "cached_tokens") - 1024.0).abs() <= 32.0, "{record}");
    }
    assert!(!run.warns("cache_misses") && !run.warns("input_length"));
}

#[test]
fn a_context_that_was_not_cached_gives_no_prefill_speed() {
    let sim = Sim::start("--dialect llama.cpp --step 1ms");
    let flags = r#"--depth 1k --output-tokens 4 -n 4 --extra-body '{"cache_prompt":false}'"#;
    let run = Run::against(&sim.url, flags, 0);
    assert!(warns(run.cell(), "cache_misses") && run.cell()["prefill_tokens_per_s"].is_null());
}

#[test]
fn a_depth_that_does_not_fit_is_skipped_and_the_others_run() {
    let sim = Sim::start("--context 4k --step 1ms");
    let output = Place::new()
        .inferload(&format!("run --url {} --depth 0,8k --output-tokens 4 -n 2 --json", sim.url));
    let cells = &output.says("Lower --depth").json()["cells"];
    assert_eq!([&cells[0]["status"], &cells[1]["status"]], ["ok", "skipped"]);
}

#[test]
fn a_matrix_may_have_a_variable_named_depth() {
    let place = Place::new();
    place.write("own.toml", "sim = true\nseed = '{{depth}}'\n[matrix]\ndepth = [1, 2]\n");
    place.inferload("run own.toml --dry-run").exits(0).says("2 cells");
    place.write("mistake.toml", "sim = true\n[matrix]\ndepth = [0, '8k']\n");
    place.inferload("run mistake.toml --dry-run").exits(2).says("depth is a setting");
}
