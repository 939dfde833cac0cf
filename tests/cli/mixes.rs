//! Several classes of job in one cell.

use crate::mock::{Mock, sleep};
use crate::support::{Place, Run, figure};

const PLAN: &str = r#"
output-tokens = 4
[[scenario]]
name = "both"
[[scenario.mix]]
name = "chat"
weight = 3
input-tokens = 100
[[scenario.mix]]
name = "documents"
input-tokens = 900
output-tokens = 6
"#;

fn with_plan(more: &str) -> Place {
    let place = Place::new();
    place.write("mix.toml", format!("{PLAN}{more}"));
    place
}

#[test]
fn each_class_has_its_weight_its_workload_and_its_figures() {
    let more = "[[scenario.mix]]\nname = \"own\"\ndataset = \"builtin\"\n\
                [[scenario.mix]]\nname = \"agents\"\nturns = 3\nturn-tokens = 50\n";
    let run =
        Run::at(with_plan(more), &format!("mix.toml --url {} -c 2 -n 24", Mock::healthy().url), 0);
    let of = |path: &str| figure(run.cell(), &format!("categories.{path}"));
    assert_eq!(
        ["chat", "documents", "agents"].map(|name| of(&format!("{name}.requests.ok"))),
        [12.0, 4.0, 12.0]
    );
    assert_eq!(
        [of("chat.total_input_tokens"), of("documents.total_input_tokens")],
        [1200.0, 3600.0]
    );
    assert_eq!([of("chat.total_output_tokens"), of("documents.total_output_tokens")], [48.0, 24.0]);
    assert!(of("own.requests.ok") >= 4.0);
    assert_eq!(run.cell()["categories"].as_object().unwrap().len(), 4);
}

#[test]
#[ignore = "needs real time"]
fn a_class_with_its_own_slo_is_judged_only_by_that_slo() {
    let mock = Mock::start(|request, response| {
        if request.prompt_tokens() > 500 {
            sleep(20);
        }
        response.usual()
    });
    let flags = format!("mix.toml --url {} -n 40 --slo ttft.p50=1m", mock.url);
    let run = Run::at(with_plan("slo = \"ttft.p50=10ms\"\n"), &flags, 0);
    let cell = run.cell();
    assert_eq!(
        (&cell["slo"]["met"], &cell["categories"]["documents"]["slo"]["met"]),
        (&false.into(), &false.into())
    );
    assert_eq!(run.figure("slo.attainment"), 0.75);
    run.place.inferload("report out --slo chat:ttft.p50=1m --require-slo").exits(0);
    let chat_is_free = run.place.inferload("report out --slo documents:ttft.p50=1ms --json").json();
    assert_eq!(figure(&chat_is_free["cells"][0], "slo.attainment"), 0.75);
    let for_nobody = "report out --slo chat:ttft=1s,documents:ttft=1s,ttft=1us";
    run.place.inferload(for_nobody).exits(2).says("would apply to no request");
    run.place.inferload("report out --slo cat:ttft.p50=1m").exits(2).says("there is no class cat");
}

#[test]
#[ignore = "needs real time"]
fn a_rare_class_whose_every_request_fails_misses_the_slo() {
    // The check before the load has to pass, so only measured requests fail.
    let mock = Mock::start(|request, response| {
        if request.index().is_some() && request.bytes.len() > 1000 {
            response.page(500, "no")
        } else {
            response.complete(0)
        }
    });
    let place = Place::new();
    let class = |name, weight, tokens| {
        format!("[[mix]]\nname = '{name}'\nweight = {weight}\ninput-tokens = {tokens}\n")
    };
    place.write("mix.toml", class("usual", 199, 64) + &class("rare", 1, 2000));
    let flags = "-n 600 -c 4 --output-tokens 2 --slo e2e.p90=1m --require-slo";
    let run = Run::at(place, &format!("mix.toml --url {} {flags}", mock.url), 1);
    assert!((1.0..6.0).contains(&run.figure("requests.failed")), "{}", run.output.stdout);
    assert_eq!(run.cell()["slo"]["met"], false);
}

#[test]
#[ignore = "needs real time"]
fn a_class_that_had_no_request_makes_the_slo_inconclusive() {
    let flags = format!("mix.toml --url {} -n 30 --require-slo", Mock::healthy().url);
    let run = Run::at(with_plan("weight = 0.001\nslo = \"ttft=1m\"\n"), &flags, 3);
    run.output.says("had no measured request");
}

#[test]
fn mistakes_in_a_mix_are_refused_with_their_location() {
    for (more, message) in [
        ("concurrency = 4", "line 13: concurrency cannot differ"),
        ("weight = 0", "line 13: write a weight"),
        ("depth = [0, 64]", "the class documents of the mix: a class cannot have a list"),
        ("[[scenario.mix]]\nname = \"chat\"", "an earlier class has the same name"),
        ("[[scenario.mix]]\nweight = 2", "needs a name"),
    ] {
        with_plan(more).inferload("run mix.toml --sim").exits(2).says(message);
    }
}

/// The file is a pipe, which can be read only once.
#[test]
fn classes_that_name_one_file_read_it_once() {
    let place = Place::new();
    let class = |name| format!("[[mix]]\nname = \"{name}\"\ndataset = \"rows.jsonl\"\n");
    place.write("plan.toml", class("a") + &class("b"));
    let pipe = r#"mkfifo rows.jsonl && { timeout 60 sh -c 'echo "{\"prompt\":\"Q\"}" >rows.jsonl' & } && set -- -s KILL 60 "$0" "$@" && exec timeout "$@""#;
    place.spawn_after(pipe, "run plan.toml --sim -n 4 --output-tokens 4 -o out").wait().exits(0);
}
