//! Plan files: the servers that they start, resuming them, and the report that they deliver.

use crate::mock::wait_until;
use crate::support::{Place, Run, figure};
use rustix::process::Signal;
use serde_json::Value;

const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");
const SHORT: &str = "requests = 2\noutput-tokens = 2\n";
const SIM: &str = r#"["{{inferload}}", "sim", "--port", "{{port}}"]"#;

fn with_plan(text: &str) -> Place {
    let place = Place::new();
    place.write("plan.toml", text);
    place
}

fn statuses(results: &Value) -> Vec<&str> {
    results["cells"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cell| cell["status"].as_str().unwrap())
        .collect()
}

#[test]
fn every_shipped_plan_parses_and_pass_one_has_its_cells() {
    let place = Place::new();
    for plan in std::fs::read_dir(WORKLOADS).unwrap() {
        place.inferload(&format!("run '{}' --dry-run", plan.unwrap().path().display())).exits(0);
    }
    let pass_one = format!("run '{WORKLOADS}/b300-pass1.toml' --dry-run");
    place.inferload(&pass_one).says("324 cells, 28 server starts");
    place
        .inferload(&format!("{pass_one} --only llama-70b,precision=FP8 -c 1 --var models=/m"))
        .says("9 cells, 3 server starts")
        .says("/m/Llama-3.1-70B-Instruct-FP8");
}

fn shipped(name: &str) -> Value {
    Place::new().inferload(&format!("run '{WORKLOADS}/{name}' --dry-run --json")).exits(0).json()
}

/// The commands of a shipped plan's servers, each on one line.
fn commands(name: &str) -> Vec<String> {
    let line = |server: &Value| {
        let words = server["command"].as_array().unwrap().iter().filter_map(Value::as_str);
        words.collect::<Vec<_>>().join(" ")
    };
    shipped(name)["servers"].as_array().unwrap().iter().map(line).collect()
}

/// `scripts/check_plans.py` checks the plans with vLLM itself. This test keeps that script's findings
/// checked without vLLM.
#[test]
fn the_shipped_plans_give_each_model_what_it_needs() {
    for plan in std::fs::read_dir(WORKLOADS).unwrap() {
        for command in commands(plan.unwrap().file_name().to_str().unwrap()) {
            for (sign, need) in [
                ("yarn", r#""max_position_embeddings": 131072"#),
                ("DeepSeek-R1", "--reasoning-parser deepseek_r1"),
            ] {
                assert!(!command.contains(sign) || command.contains(need), "{command}");
            }
        }
    }
}

#[test]
fn gpt_oss_is_served_from_its_one_official_checkpoint() {
    for plan in ["b300-pass1", "b300-pass2", "b300-baseline", "suite-a-single"] {
        let commands = commands(&format!("{plan}.toml")).join("\n");
        assert!(commands.contains("/gpt-oss-120b ") && !commands.contains("gpt-oss-120b-FP4"));
    }
}

#[test]
fn gpt_oss_is_forced_to_its_length_only_under_completions() {
    for plan in ["b300-pass1", "b300-pass2", "b300-baseline", "suite-a-single"] {
        let plan = shipped(&format!("{plan}.toml"));
        let cells = plan["cells"].as_array().unwrap().iter();
        let of_gpt_oss =
            Vec::from_iter(cells.filter(|cell| cell["labels"]["scenario"] == "gpt-oss-120b"));
        assert!(
            !of_gpt_oss.is_empty()
                && of_gpt_oss.iter().all(|cell| cell["work"]["api"] == "completions")
        );
    }
}

#[test]
fn plans_turn_on_the_output_check_and_say_what_they_need() {
    for (plan, words) in [
        ("validate-node", "check-outputs = true"),
        ("speculation", "check-outputs = true"),
        ("spark-dflash", "check-outputs = true"),
        ("kv-offload", "/dev/shm"),
    ] {
        let path = format!("{}/workloads/{plan}.toml", env!("CARGO_MANIFEST_DIR"));
        assert!(std::fs::read_to_string(path).unwrap().contains(words), "{plan}");
    }
}

#[test]
fn the_shipped_plans_sample_while_thinking() {
    for plan in ["reasoning.toml", "spark-dflash.toml"] {
        assert_eq!(shipped(plan)["cells"][0]["work"]["temperature"], 0.6);
    }
}

#[test]
fn dflash_has_an_arm_that_differs_in_speculation_alone() {
    let commands = commands("spark-dflash.toml");
    let (shared, _) = commands.last().unwrap().split_once(" --speculative-config").unwrap();
    assert!(shared.contains("--kv-cache-dtype") && commands.iter().any(|other| other == shared));
}

#[test]
fn the_external_kv_store_is_given_the_salt() {
    assert!(commands("kv-offload.toml")[2].contains("LMCacheMPConnector"));
}

#[test]
fn thousands_separators_are_refused_in_both_flags_and_plans() {
    for (key, value) in [
        ("input-tokens", "512.000"),
        ("output-tokens", "8.000"),
        ("shared-prefix", "1.000"),
        ("requests", "1.000"),
        ("warmup", "1.000"),
        ("concurrency", "1.024"),
        ("input-tokens", "\"2,048\""),
        ("concurrency", "\"1,024\""),
    ] {
        let place = with_plan(&format!("sim = true\n{key} = {value}"));
        place.inferload("run plan.toml --dry-run").exits(2).says("line 2").says(key);
        let flag = format!("--{key} {}", value.trim_matches('"'));
        place.inferload(&format!("run --sim {flag} --dry-run")).exits(2).says(key);
    }
}

#[test]
fn a_mistake_in_a_plan_is_named_by_line() {
    for (text, expected) in [
        (
            "sim = true\n\n[[scenario]]\nconcurency = 4",
            "plan.toml, line 4: concurency is unknown here; the nearest name is concurrency",
        ),
        ("sim = true\nconcurrency = [1, 0]", "line 2: invalid value '0'"),
        ("sim = true\nurl = [", "line 2: this is not valid TOML"),
        ("[server]\ncommand = [\"x\", \"{{prot}}\"]", "line 2: the variable prot has no value"),
        ("[server]\ncommand = \"vllm serve\"", "line 2: the command does not run in a shell"),
        ("# sim = true", "the plan is empty"),
        ("```toml\nsim = true\n```", "remove the Markdown fence"),
        ("sim\u{a0}= true", "non-breaking"),
        ("url = “localhost”", "curly quotes"),
        ("dataset = \"C:\\data\\jobs.csv\"", "in single quotes"),
        ("sim = true\n[vars]\nconcurrency = 8", "line 3: concurrency is under vars"),
        ("sim = true\nmatrix.kv = [1, 2]", "line 2: matrix.kv is not used"),
        (
            "seed = '{{kv}}'\nsim = true\nmatrix.kv = [1, 2]\nbaseline = \"kv=3\"",
            "the baseline is kv=3",
        ),
        ("url = [\"a\", \"b\"]\nserver.command = [\"x\"]", "url lists several"),
        ("sim = true\nmatrix.size = [1, 2]\nexclude = [{ size = 3 }]", "line 3: 3 is unknown here"),
    ] {
        with_plan(text).inferload("run plan.toml").exits(2).says(expected);
    }
}

#[test]
fn failures_become_rows_and_the_campaign_continues() {
    let plan = format!(
        r#"{SHORT}
        [[scenario]]
        name = "oom"
        server.command = ["sh", "-c", "echo key $HF_TOKEN; echo CUDA out of memory; exit 1", "{{{{port}}}}"]
        server.env = {{ HF_TOKEN = "SECRET-1" }}
        [[scenario]]
        name = "absent"
        server.command = ["no-such-server", "{{{{port}}}}"]
        [[scenario]]
        name = "starved"
        server = {{ command = ["sleep", "{{{{port}}}}"], min-free-memory-gb = 1e9 }}
        [[scenario]]
        name = "</script>=1+1"
        input-tokens = [64, "4k"]
        label = {{ note = "=1+1" }}
        server = {{ command = {SIM}, args = ["--context", "1k"], stop = ["touch", "stopped"] }}"#
    );
    let run = Run::at(with_plan(&plan), "plan.toml", 1);
    assert_eq!(statuses(&run.results), ["oom", "failed", "oom", "ok", "skipped"]);
    run.output.says("CUDA out of memory").says("no-such-server");
    assert!(
        run.place.read("out/servers/1-oom/server.log").starts_with("key [hidden]")
            && run.place.path("stopped").exists()
    );
    assert!(
        run.place
            .files()
            .iter()
            .all(|(path, text)| path.ends_with("plan.toml") || !text.contains("SECRET"))
    );
    assert!(
        run.place.read("out/results.csv").contains(",'=1+1")
            && run.place.read("out/report.html").matches("</script>").count() == 1
    );
}

#[test]
#[ignore = "needs real time"]
fn a_server_that_crashes_or_hangs_is_started_again() {
    // The first server dies as soon as the first cell has a record.
    let script = "$0 sim --port $1 & [ -e once ] && wait; touch once; until grep -qs . \
                  out/cells/c1*/requests.jsonl; do sleep 0.05; done; echo fatal error 7; kill $!; \
                  exit 3";
    let plan = format!(
        "concurrency = [1, 2]\nduration = \"2s\"\nserver.command = [\"sh\", \"-c\", '{script}', \
         \"{{{{inferload}}}}\", \"{{{{port}}}}\"]"
    );
    let run = Run::at(with_plan(&plan), "plan.toml --output-tokens 2", 1);
    assert_eq!(statuses(&run.results), ["failed", "ok"]);
    assert!(run.output.has("fatal error 7") && run.place.path("out/servers/2/server.log").exists());
    Run::at(
        with_plan(&format!(
            "{SHORT}cell-timeout = \"200ms\"\nserver.command = {SIM}\nserver.args = \
             [\"--prefill\", \"20ms\"]"
        )),
        "plan.toml",
        1,
    )
    .output
    .says("--cell-timeout");
}

#[test]
#[ignore = "needs real time"]
fn no_server_outlives_a_signal_and_resume_finishes_the_run() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        // The second server is slow until the file `quick` exists. It is a grandchild of the
        // supervisor.
        let script = "[ $2 = b ] && [ ! -e quick ] && slow=20ms; $0 sim --port $1 --prefill \
                      ${slow:-0} & echo $! > $2.pid; wait";
        let plan = format!(
            "{SHORT}matrix.arm = [\"a\", \"b\"]\nserver.command = [\"sh\", \"-c\", '{script}', \
             \"{{{{inferload}}}}\", \"{{{{port}}}}\", \"{{{{arm}}}}\"]"
        );
        let place = with_plan(&plan);
        let client = place.spawn("run plan.toml -o out");
        assert!(wait_until(|| place
            .files()
            .iter()
            .filter(|(path, _)| path.ends_with("requests.jsonl"))
            .count()
            == 2));
        client.signal(signal);
        client.wait();
        assert!(wait_until(|| !std::path::Path::new("/proc")
            .join(place.read("b.pid").trim())
            .exists()));
        let first = place.json("out/results.json")["cells"][0]["started_at"].clone();
        let id = place.read("a.pid");
        place.write("quick", "");
        place
            .inferload("run plan.toml -o out --resume --output-tokens 3")
            .exits(2)
            .says("a setting has changed");
        let results = place.inferload("run plan.toml -o out --resume --json").exits(0).json();
        assert_eq!(
            (statuses(&results), &results["cells"][0]["started_at"], place.read("a.pid")),
            (vec!["ok", "ok"], &first, id)
        );
        assert_eq!(
            statuses(
                &place.inferload("run plan.toml -o out --resume -c 1,2 --json").exits(0).json()
            ),
            ["ok"; 4]
        );
    }
}

#[test]
fn failed_cells_are_tried_again_only_on_request() {
    let place = with_plan(&format!("{SHORT}server.command = [\"false\", \"{{{{port}}}}\"]"));
    place.inferload("run plan.toml -o out").exits(1);
    place.write("plan.toml", format!("{SHORT}server.command = {SIM}"));
    place.inferload("run plan.toml -o out --resume").exits(1);
    place.inferload("run plan.toml -o out --resume --retry-failed").exits(0);
}

const SMALL_DEMO: &str = "-n 8 -c 1,4 --output-tokens 4 --label 'note=</script><b>'";

fn demo(flags: &str) -> Run {
    Run::at(Place::new(), &format!("'{WORKLOADS}/demo.toml' {flags}"), 0)
}

#[test]
#[ignore = "needs real time"]
fn the_table_has_every_column_of_a_node_report() {
    let run = demo(SMALL_DEMO);
    let table = run.place.read("out/results.csv");
    let columns = "model model_revision precision quantization tensor_parallel pipeline_parallel \
         input_tokens output_tokens context_length concurrency TTFT_avg TTFT_p50 TTFT_p95 \
         TTFT_p99 ITL_avg ITL_p50 ITL_p95 ITL_p99 E2E_p50 E2E_p95 E2E_p99 input_tok_per_sec \
         output_tok_per_sec total_tok_per_sec request_per_sec GPU_util_avg GPU_util_p95 \
         HBM_used_GB HBM_util power_W prefill_tok_per_sec decode_tok_per_sec KV_cache_GB \
         KV_cache_hit OOM error_rate TP_scaling_efficiency";
    assert!(
        columns.split(' ').all(|column| table
            .lines()
            .next()
            .unwrap()
            .split(',')
            .any(|name| name == column))
            && table.lines().count() == 9
    );
    assert!(figure(run.cell(), "speedup") == 1.0 && run.results["ranking"][0]["rank"] == 1);
}

#[test]
fn the_arms_of_one_plan_are_compared_with_its_first() {
    let arm = |name: &str, step: &str| {
        format!("[[scenario]]\nname = \"{name}\"\nserver.args = [\"--step\", \"{step}\"]\n")
    };
    let defaults = format!("requests = 2\noutput-tokens = 4\nserver.command = {SIM}\n");
    let place =
        with_plan(&(defaults + &arm("slow", "2ms") + &arm("broken", "0") + &arm("fast", "1ms")));
    place.inferload("run plan.toml -o out").exits(1);
    place.inferload("compare out -o both").exits(1);
    assert!(place.read("both/report.html").contains("broken has no successful cell"));
    let found = &place.inferload("compare out --json").exits(1).says("not compared: broken").json()
        ["comparisons"][0];
    assert_eq!([&found["baseline"], &found["other"]], ["slow", "fast"]);
    assert_eq!(found["cells"].as_array().unwrap().len(), 1);
    place.inferload("run plan.toml --only fast -o one").exits(0);
    place.inferload("compare one").exits(2).says("has only one set-up");
}
