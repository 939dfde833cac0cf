//! `compare` over several arms, and categories and turns in every output.

use crate::support::{Place, Run, Sim, figure};

const PLAN: &str = r#"
dataset = "builtin"
output-tokens = 24
concurrency = [1, 2]
requests = 14
server.command = ["{{inferload}}", "sim", "--port", "{{port}}", "--step", "2ms"]

[[scenario]]
name = "drafts"
label = { kind = "fast" }
server.args = ["--draft-tokens", 4]

[[scenario]]
name = "same"
label = { kind = "fast" }

[[scenario]]
name = "plain"
label = { kind = "reference" }
"#;

#[test]
#[ignore = "needs real time"]
fn the_baseline_is_chosen_by_name_or_label_and_all_arms_are_in_one_table() {
    let place = Place::new();
    place.write("plan.toml", PLAN);
    let place = Run::at(place, "plan.toml", 0).place;
    for baseline in ["plain", "kind=reference", "scenario=plain", "reference"] {
        let json =
            place.inferload(&format!("compare out --json --baseline {baseline}")).exits(0).json();
        let pair =
            |index: usize| ["baseline", "other"].map(|key| json["comparisons"][index][key].clone());
        assert_eq!([pair(0), pair(1)], [["plain", "drafts"], ["plain", "same"]]);
        assert!(json["draft_advice"].is_array());
    }
    place
        .inferload("compare out --baseline kind=fast")
        .exits(2)
        .says("matches several set-ups; choose from drafts, same");
    place.inferload("compare out --baseline slow").exits(2).says("choose from drafts, same, plain");

    let markdown = place.inferload("compare out --baseline plain --markdown -o both");
    let table: Vec<&str> = markdown.exits(0).stdout.split("\n\n").nth(2).unwrap().lines().collect();
    assert!(
        table[0].contains("| per user |")
            && table[0].contains("| TTFT p50 | acceptance | tokens/step |")
    );
    let arms: Vec<&str> =
        table[2..].iter().map(|row| row.split('|').nth(2).unwrap().trim()).collect();
    assert_eq!(arms, ["plain", "drafts", "same", "plain", "drafts", "same"]);
    assert!(place.read("both/report.html").contains("korean"));
}

#[test]
#[ignore = "needs real time"]
fn a_sweep_has_its_categories_and_turns_in_every_output() {
    let sim = Sim::start("--step 1ms");
    let place = Place::new();
    let row =
        |category: &str| format!(r#"{{"category":"{category}","turns":["Hello","And then?"]}}"#);
    place.write("rows.jsonl", [row("apples"), row("pears")].join("\n"));
    let load =
        format!("--url {} --dataset rows.jsonl --turns 2 --output-tokens 4 -c 1,2 -n 4", sim.url);
    let run = Run::at(place, &load, 0);
    run.output.says("(pears)");
    for file in ["results.md", "report.html"] {
        let text = run.place.read(&format!("out/{file}"));
        assert!(
            ["By category", "pears", "By turn"].iter().all(|words| text.contains(words)),
            "{file}"
        );
    }
    let groups = run.place.read("out/groups.csv");
    let starts: Vec<String> = groups
        .lines()
        .map(|row| row.splitn(6, ',').take(5).collect::<Vec<_>>().join(","))
        .collect();
    assert_eq!(
        starts[..5],
        [
            "concurrency,rate,category,turn,requests_ok",
            "1,,apples,,4",
            "1,,pears,,4",
            "1,,,1,4",
            "1,,,2,4"
        ]
    );
    assert_eq!(starts.len(), 9);

    run.place.inferload(&format!("run {load} -o again")).exits(0);
    run.place.inferload("compare out again -o both").exits(0);
    assert!(
        ["TTFT by turn", "pears"]
            .iter()
            .all(|text| run.place.read("both/report.html").contains(text))
    );
    let json = run.place.inferload("compare out again --json").json();
    assert!(figure(&json, "comparisons.0.cells.1.turns.2.ttft_ms.ratio.value") > 0.0);
}
