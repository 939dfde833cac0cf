//! Several models and tenants in one cell.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, figure};
use itertools::Itertools;
use serde_json::json;
use std::collections::HashMap;

const PLAN: &str = r#"
requests = 8
warmup = 0
input-tokens = 40
output-tokens = 2
header = { X-Site = "shared-site" }
extra-body = { priority = 1, user = "all" }

[[mix]]
name = "gold"
weight = 3
model = "adapter-a"
api-key = "key-of-gold-1234"
extra-body = { priority = 0 }
slo = "e2e.p50=60s"

[[mix]]
name = "bronze"
model = "adapter-b"
header = { Authorization = "Bearer key-of-bronze-1234", X-Tenant = "tenant-bronze" }
"#;

/// A server with a base model and two adapters. With `wants_a_key`, it rejects every request without a
/// key.
pub fn gateway(wants_a_key: bool) -> Mock {
    Mock::scripted(move |request, response| {
        if wants_a_key && !request.headers.contains_key("authorization") {
            response.page(401, "no key");
        } else if request.path == "/v1/models" {
            let models = ["base", "adapter-a", "adapter-b"]
                .map(|id| json!({ "id": id, "owned_by": "vllm" }));
            response.page(200, json!({ "data": models }));
        } else {
            response.usual();
        }
    })
}

pub fn models(load: &[Request]) -> Vec<&str> {
    load.iter().map(|request| request.body["model"].as_str().unwrap()).collect()
}

fn with_plan() -> Place {
    let place = Place::new();
    place.write("plan.toml", PLAN);
    place
}

#[test]
fn each_class_sends_its_own_model_headers_and_fields_and_no_header_value_is_saved() {
    let mock = gateway(true);
    let run = Run::at(with_plan(), &format!("plan.toml --url {}", mock.url), 0);
    let describe = |request: &Request| {
        let header = |name| request.headers.get(name).cloned().unwrap_or_default();
        let [model, priority, user] = ["model", "priority", "user"].map(|name| &request.body[name]);
        format!(
            "{model} {priority} {user} {} {} {}",
            header("x-site"),
            header("authorization"),
            header("x-tenant")
        )
    };
    let expected = HashMap::from([
        (r#""adapter-a" 0 "all" shared-site Bearer key-of-gold-1234 "#.to_owned(), 6),
        (
            r#""adapter-b" 1 "all" shared-site Bearer key-of-bronze-1234 tenant-bronze"#.to_owned(),
            2,
        ),
    ]);
    assert_eq!(mock.load().iter().map(describe).counts(), expected);

    assert_eq!(
        ["gold", "bronze"].map(|class| run.figure(&format!("categories.{class}.requests.ok"))),
        [6.0, 2.0]
    );
    assert_eq!(run.cell()["server"]["model"], "adapter-a + adapter-b");
    for (path, text) in run.place.files().iter().filter(|(path, _)| !path.ends_with("plan.toml")) {
        assert!(
            !["key-of-", "tenant-bronze"].iter().any(|secret| text.contains(secret)),
            "{path:?}"
        );
    }
}

#[test]
fn a_class_whose_model_is_refused_fails_the_cell_before_any_load() {
    let mock = Mock::scripted(|request, response| match request.body["model"].as_str() {
        Some("adapter-b") => response.page(404, "no such model"),
        _ => response.usual(),
    });
    let run = Run::at(with_plan(), &format!("plan.toml --url {}", mock.url), 1);
    assert!(run.cell()["error"]["message"].as_str().unwrap().starts_with("in the class bronze"));
    assert!(mock.load().is_empty());
}

#[test]
fn vllms_lora_modules_are_used_in_turn_and_have_separate_results() {
    let mock = gateway(false);
    let flags = "--model base --lora-modules adapter-a adapter-b --num-prompts 4 --max-concurrency 1 --random-input-len 40 --random-output-len 2";
    let run = Run::against(&mock.url, flags, 0);
    assert_eq!(models(&mock.load()), ["adapter-a", "adapter-b", "adapter-a", "adapter-b"]);
    assert_eq!(figure(&run.cell()["categories"]["adapter-b"], "requests.ok"), 2.0);
}
#[test]
fn an_exported_mix_replays_with_its_models_and_classes() {
    let (place, mock) = (with_plan(), gateway(false));
    place
        .inferload(&format!("run plan.toml --url {} --export mix.jsonl", mock.url))
        .exits(0)
        .says("headers of classes and rows are secret");
    assert!(!place.read("mix.jsonl").contains("key-of-"));
    let run =
        Run::at(place, &format!("--url {} --dataset mix.jsonl --in-order --warmup 0", mock.url), 0);
    let load = mock.load();
    assert_eq!(
        models(&load).into_iter().counts(),
        HashMap::from([("adapter-a", 6), ("adapter-b", 2)])
    );
    assert_eq!(load.iter().filter(|request| request.body["priority"] == 0).count(), 6);
    assert_eq!(run.figure("categories.gold.requests.ok"), 6.0);
}

#[test]
fn the_model_of_a_class_overrides_adapters_and_rows() {
    let (mock, place) = (gateway(false), Place::new());
    place.write("rows.csv", "prompt,model\nWhy?,adapter-a\nHow?,adapter-b");
    place.write("plan.toml", "mix = [{ name = 'a', model = 'base', dataset = 'rows.csv' }]");
    Run::at(
        place,
        &format!("plan.toml --url {} --adapters adapter-a,adapter-b -n 2 --warmup 0", mock.url),
        0,
    );
    assert_eq!(models(&mock.load()), ["base", "base"]);
}

#[test]
fn a_mix_with_models_and_keys_of_its_own_resumes() {
    let (mock, place) = (gateway(false), with_plan());
    let run = format!("run plan.toml --url {} -c 1,2 -o out --json", mock.url);
    let first = place.inferload(&run).exits(0).json();
    std::fs::remove_dir_all(
        place.path(&format!("out/cells/{}", first["cells"][1]["id"].as_str().unwrap())),
    )
    .unwrap();
    place.inferload(&format!("{run} --resume")).exits(0);
    assert_eq!(mock.load().len(), 24);
}

#[test]
#[ignore = "needs real time"]
fn an_output_check_names_the_one_model_that_it_probed() {
    Place::new()
        .inferload("run --sim --adapters a,b -n 4 --output-tokens 4 --check-outputs")
        .says("Only a was probed, not b.");
}
