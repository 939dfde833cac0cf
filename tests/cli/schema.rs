//! The JSON Schemas of `results.json` and of plans. `Place::json` validates the results of all other tests.

use crate::docs::{blocks, pages};
use crate::support::Place;
use jsonschema::Validator;
use serde_json::{Value, json};
use std::sync::LazyLock;

fn schema(kind: &str) -> Value {
    Place::new().inferload(&format!("schema {kind}")).exits(0).json()
}

/// The published schema allows unknown fields, because later releases may add fields. This copy refuses them,
/// so a field that the schema lacks fails a test.
static STRICT_RESULTS: LazyLock<Validator> = LazyLock::new(|| {
    let mut schema = schema("results");
    for definition in schema["$defs"].as_object_mut().unwrap().values_mut() {
        if definition["type"] == "object" {
            definition["unevaluatedProperties"] = false.into();
        }
    }
    schema["unevaluatedProperties"] = false.into();
    jsonschema::validator_for(&schema).unwrap()
});

#[track_caller]
fn assert_valid(validator: &Validator, value: &Value) {
    let errors = validator.iter_errors(value).map(|it| format!("{}: {it}", it.instance_path()));
    assert_eq!(errors.collect::<Vec<_>>(), [""; 0]);
}

#[track_caller]
pub fn assert_valid_results(results: &Value) {
    assert_valid(&STRICT_RESULTS, results);
}

#[test]
fn wrong_results_do_not_match_the_schema() {
    let results = crate::examples::sweep().results;
    let changes = [
        ("/format", json!(2)),
        ("/cells/0/status", json!("fine")),
        ("/cells/0/ttft_ms/p50", json!("12 ms")),
        ("/cells/0/requests", json!({ "ok": 1 })),
        ("/cells/0/sustained", json!("yes")),
        ("/curves/0/warnings", json!([{ "code": "unheard_of", "message": "" }])),
    ];
    let published = jsonschema::validator_for(&schema("results")).unwrap();
    assert_valid(&published, &results);
    for (path, value) in changes {
        let mut changed = results.clone();
        *changed.pointer_mut(path).unwrap() = value;
        assert!(!published.is_valid(&changed), "{path}");
    }
    let mut later = results;
    later["cells"][0]["added_later"] = 1.into();
    assert!(published.is_valid(&later) && !STRICT_RESULTS.is_valid(&later));
}

#[test]
fn the_fields_in_the_manual_are_in_the_schema() {
    let schema = schema("results");
    let (_, page) = pages().into_iter().find(|(name, _)| name == "results.md").unwrap();
    for (heading, definition) in [("cell", "CellResult"), ("curve", "Curve")] {
        let section = page.split(&format!("## The fields of a {heading}")).nth(1).unwrap();
        let table = section.split("\n\n").find(|block| block.starts_with('|')).unwrap();
        let first_column = table.lines().filter_map(|row| row.split('|').nth(1));
        let fields: Vec<&str> =
            first_column.flat_map(|names| names.split('`').skip(1).step_by(2)).collect();
        assert!(fields.len() > 5);
        for field in fields {
            let top_level = field.split('.').next().unwrap();
            assert!(schema["$defs"][definition]["properties"][top_level].is_object(), "{field}");
        }
    }
}

#[test]
fn the_figures_and_codes_in_the_manuals_tables_are_in_the_schema() {
    const PAGES: &str =
        "agents.md bottlenecks.md capacity.md limits.md metrics.md nodes.md tuning.md";
    let schema = schema("results").to_string();
    let mut checked = 0;
    for (name, page) in pages().iter().filter(|(name, _)| PAGES.split(' ').any(|it| it == name)) {
        let first_column = page.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
        let code = first_column.flat_map(|names| names.split('`').skip(1).step_by(2));
        let is_snake_case = |word: &&str| {
            word.contains('_') && word.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
        };
        for field in code.flat_map(|path| path.split('.')).filter(is_snake_case) {
            assert!(schema.contains(&format!("\"{field}\"")), "{name}: {field}");
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}

fn as_json(plan: &str) -> Value {
    toml::from_str(plan).unwrap()
}

#[test]
fn the_shipped_plans_and_the_manuals_plans_match_the_schema() {
    let validator = jsonschema::validator_for(&schema("plan")).unwrap();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/workloads")).unwrap() {
        assert_valid(&validator, &as_json(&std::fs::read_to_string(file.unwrap().path()).unwrap()));
    }
    for (_, page) in pages() {
        blocks(&page, "toml").for_each(|plan| assert_valid(&validator, &as_json(plan)));
    }
}

#[test]
fn the_schema_and_the_program_agree_about_a_plan() {
    let plans = [
        ("concurrency = [1, 8]\ninput-tokens = '2k'", true),
        ("http = 2\nthinking = false\ngpus = [0, 1]", true),
        ("api = '{{api}}'\n[vars]\napi = 'chat'", true),
        ("label = { rack = 4 }\nextra-body = { stop = ['.'] }", true),
        ("[[mix]]\nname = 'chat'\nweight = 3\nmodel = 'sim'", true),
        ("thinking = 'on,off'", true),
        ("concurency = 8", false),
        ("concurrency = []", false),
        ("api = 'soap'", false),
        ("no-stream = 'yes'", false),
        ("timeout = ['1s', '2s']", false),
        ("[server]\ncommand = 'vllm serve'", false),
        ("[server]\ncommand = ['vllm', '{{port}}']\nport = 8000", false),
        ("[[mix]]\nname = 'chat'\nconcurrency = 8", false),
        ("[[mix]]\nweight = 3", false),
        ("[matrix]\nbuild = [{ args = ['-x'] }]", false),
    ];
    let validator = jsonschema::validator_for(&schema("plan")).unwrap();
    let place = Place::new();
    for (plan, is_valid) in plans {
        place.write("plan.toml", plan);
        place.inferload("run plan.toml --sim --dry-run").exits(if is_valid { 0 } else { 2 });
        assert_eq!(validator.is_valid(&as_json(plan)), is_valid, "{plan}");
    }
}
