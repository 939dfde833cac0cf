//! Embeddings and rerank.

use crate::mock::{Mock, Request, Response};
use crate::support::{Place, Run, Sim, figure};
use serde_json::{Value, json};

fn texts(request: &Request) -> Vec<String> {
    let list = request.body.get("input").unwrap_or(&request.body["documents"]);
    serde_json::from_value(list.clone()).unwrap()
}

/// A valid reply. It counts one token per word or full stop, and two more tokens per text.
fn healthy_reply(request: &Request) -> Value {
    let query = request.body["query"].as_str().unwrap_or_default();
    let words = |text: &str| text.split_whitespace().count() + text.matches('.').count();
    let tokens: usize = texts(request).iter().map(|text| 2 + words(query) + words(text)).sum();
    let result =
        |index| json!({ "index": index, "embedding": [0.5, -1e-3], "relevance_score": -2.5 });
    let results: Value = (0..texts(request).len()).map(result).collect();
    let list = if query.is_empty() { "data" } else { "results" };
    json!({ list: results, "usage": { "total_tokens": tokens } })
}

/// A server that applies `change` to its reply to each request of the load.
fn server(change: impl Fn(&mut Value) + Send + Sync + 'static) -> Mock {
    Mock::scripted(move |request: &Request, response: &mut Response| {
        if !["/v1/embeddings", "/v1/rerank"].contains(&request.path.as_str()) {
            return response.usual();
        }
        let mut reply = healthy_reply(request);
        if request.id().is_some() {
            change(&mut reply);
        }
        response.page(200, reply);
    })
}

#[test]
fn a_sweep_of_batches_counts_inputs_and_their_tokens() {
    let sim = Sim::start("");
    for api in ["embeddings", "rerank"] {
        let run = Run::against(
            &sim.url,
            &format!("--api {api} --batch 1,8 --input-tokens 64 -c 2 -n 20"),
            0,
        );
        for (cell, batch) in run.cells().iter().zip([1.0, 8.0]) {
            assert_eq!(figure(cell, "total_inputs"), 20.0 * batch);
            assert_eq!(figure(cell, "total_input_tokens"), 20.0 * batch * 64.0);
            let requests_per_s = figure(cell, "headline.requests_per_s");
            assert!((figure(cell, "headline.inputs_per_s") / requests_per_s - batch).abs() < 1e-6);
            assert!(
                (figure(cell, "headline.input_tokens_per_s") / requests_per_s - 64.0 * batch).abs()
                    < 1e-3
            );
            for absent in ["/ttft_ms", "/tpot_ms"] {
                assert_eq!(cell.pointer(absent), Some(&Value::Null), "{absent}");
            }
            assert!(!cell.to_string().contains("output_tokens_per_s"));
        }
        run.output.says("inputs/s input tokens/s");
        assert!(!["TTFT", "TPOT", "per user", "no answer"].iter().any(|word| run.output.has(word)));
    }
}

#[test]
#[ignore = "needs real time"]
fn the_slo_capacity_and_compare_work_on_embeddings() {
    let sim = Sim::start("--step 20ms");
    let flags = "--api embeddings -c 1,4 -n 24 --slo e2e.p50=5s --users 10 --gpus-per-server 1 --gpu-price 2";
    let run = Run::against(&sim.url, flags, 0);
    run.output.says("per million input tokens");
    let capacity = &run.results["curves"][0]["capacity"];
    assert_eq!(figure(capacity, "servers"), (10.0 / figure(capacity, "users_per_server")).ceil());
    let by_hand = 2.0 / (figure(capacity, "input_tokens_per_s") * 3600.0) * 1e6;
    assert!((figure(capacity, "cost_per_million_input_tokens") / by_hand - 1.0).abs() < 1e-9);
    assert!(capacity["cost_per_million_output_tokens"].is_null());

    let slower = Sim::start("--step 80ms");
    run.place
        .inferload(&format!("run --url {} --api embeddings -c 4 -n 24 -o slow", slower.url))
        .exits(0);
    let compared = run.place.inferload("compare out slow --json").exits(0).json();
    assert!(figure(&compared, "comparisons.0.cells.0.ratios.input_tokens_per_s.ratio.value") < 0.8);

    run.place.inferload("run --sim -c 4 -n 8 -o chat").exits(0);
    run.place.inferload("compare out chat").exits(2).says("the same kind of --api");
}

#[test]
fn a_reply_without_one_good_result_for_each_text_is_a_failure() {
    type Change = fn(&mut Value);
    let cases: [(&str, Change, &str); 9] = [
        (
            "embeddings",
            |reply| drop(reply["data"].as_array_mut().unwrap().pop()),
            "2 vectors for 3 texts",
        ),
        ("embeddings", |reply| reply["data"][1]["index"] = json!(0), "each text one vector"),
        ("embeddings", |reply| reply["data"][1]["embedding"] = json!([0.5, null]), "not a number"),
        (
            "embeddings",
            |reply| reply["data"][1]["embedding"] = json!([0.5]),
            "not all of one length",
        ),
        (
            "embeddings",
            |reply| *reply = json!({ "error": { "message": "no memory" } }),
            "no memory",
        ),
        ("embeddings", |reply| reply["data"][1]["embedding"] = json!("no memory"), "not a number"),
        ("rerank", |reply| reply["results"] = json!([]), "0 scores for 3 texts"),
        ("rerank", |reply| reply["results"][2]["relevance_score"] = json!(null), "not a number"),
        ("rerank", |reply| *reply = json!("<html>"), "not a list of scores"),
    ];
    for (api, change, words) in cases {
        let run =
            Run::against(&server(change).url, &format!("--api {api} --batch 3 -n 2 --warmup 0"), 1);
        run.output.says(words);
        assert_eq!(run.figure("requests.ok"), 0.0);
    }
}

#[test]
fn a_bare_list_of_scores_with_no_counts_is_a_success_with_a_warning() {
    let mock = server(|reply| *reply = reply["results"].take());
    let run = Run::against(&mock.url, "--api rerank --batch 4 --input-tokens 50 -n 3", 0);
    assert_eq!(run.figure("total_input_tokens"), 600.0);
    assert!(run.warns("tokens_estimated"));
}

#[test]
fn a_reply_larger_than_any_event_is_checked() {
    let mock = Mock::scripted(|request, response| {
        let Some(texts) = request.body["input"].as_array() else { return response.usual() };
        let mebibyte_of_ones = "AACAPwAAgD8AAIA/".repeat(1 << 16);
        let vector = |index| format!(r#"{{"index":{index},"embedding":"{mebibyte_of_ones}"}}"#);
        response.page(
            200,
            format!(r#"{{"data":[{}]}}"#, Vec::from_iter((0..texts.len()).map(vector)).join(",")),
        );
    });
    let run = Run::against(&mock.url, "--api embeddings --batch 40 -n 1 --warmup 0", 0);
    assert_eq!(run.figure("requests.ok"), 1.0);
}

#[test]
fn rows_are_grouped_into_batches_or_sent_with_their_own_lists() {
    let sent = |rows: &str, flags: &str| {
        let (mock, place) = (server(|_| ()), Place::new());
        place.write("rows.jsonl", rows);
        let flags =
            format!("--url {} --dataset rows.jsonl --in-order --cache warm {flags}", mock.url);
        Run::at(place, &flags, 0);
        let whole =
            |request: &Request| format!("{}: {}", request.body["query"], texts(request).join(" "));
        mock.measured().iter().map(whole).collect::<Vec<_>>()
    };
    let plain =
        "{\"text\":\"A\",\"max_tokens\":9}\n{\"text\":\"B\"}\n{\"text\":\"C\"}\n{\"text\":\"D\"}\n";
    assert_eq!(sent(plain, "--api embeddings --batch 2"), ["null: A B", "null: C D"]);
    assert_eq!(sent(plain, "--api rerank --batch 3"), ["\"A\": B C D"]);
    assert_eq!(
        sent(r#"{"body":{"model":"m","input":["A","B"]}}"#, "--api embeddings"),
        ["null: A B"]
    );
    for row in [
        r#"{"query":"Q","documents":["A",{"text":"B"},"C"]}"#,
        r#"{"query":"Q","positive":["A"],"negative":["B","C"]}"#,
        r#"{"query":"Q","positive_passages":[{"text":"A"}],"negative_passages":["B",{"page_content":"C"}]}"#,
        r#"{"query":"Q","passages":{"is_selected":[0,1,0],"passage_text":["A","B","C"]}}"#,
    ] {
        assert_eq!(sent(row, "--api rerank"), ["\"Q\": A B C"]);
        assert_eq!(sent(row, "--api rerank --batch 2"), ["\"Q\": A B"]);
    }
    assert_eq!(sent(r#"{"q":"Q","found":["A"]}"#, "--api rerank --field q,found"), ["\"Q\": A"]);
}

#[test]
fn a_list_that_would_be_misread_is_refused() {
    for (file, rows, words) in [
        ("rows.csv", "query,documents\nQ,\"['A', 'B']\"\n", "in Python's notation"),
        ("rows.jsonl", r#"{"query":"Q","documents":["A",null]}"#, "has a null"),
    ] {
        let place = Place::new();
        place.write(file, rows);
        place.inferload(&format!("run --sim --api rerank --dataset {file}")).exits(2).says(words);
    }
}

#[test]
fn an_export_is_replayed_as_it_was() {
    let place = Place::new();
    place
        .inferload("run --sim --api rerank --batch 3 --input-tokens 40 -n 4 --export rows.jsonl")
        .exits(0);
    let run = Run::at(place, "--sim --api rerank --dataset rows.jsonl --in-order", 0);
    assert_eq!(run.figure("total_input_tokens"), 4.0 * 3.0 * 40.0);
}

#[test]
fn a_flag_that_makes_no_sense_for_the_api_is_refused_by_name() {
    let mock = Mock::healthy();
    let of_generation = "--output-tokens 8|--turns 2|--temperature 0|--top-p 0.9|--top-k 4|--thinking on|\
        --ignore-eos|--images 1|--image-size 64x64|--cancel 10%|--depth 1k|--shared-prefix 16|\
        --token-ids|--request-seeds|--check-outputs|--save-output|--event-counts|--dataset agent|\
        --slo ttft=1s|--slo per-user=30|--think-time 1s|--no-stream|--stall-timeout 5s";
    let cases = ["embeddings", "rerank"]
        .into_iter()
        .flat_map(|api| of_generation.split('|').map(move |it| (api, it)));
    let others = [
        ("chat", "--batch 4"),
        ("completions", "--images 1"),
        ("chat", "--cancel 10% --no-stream"),
    ];
    for (api, flag) in cases.chain(others) {
        let output = Place::new().inferload(&format!("run --url {} --api {api} {flag}", mock.url));
        output.exits(2).says(flag.split(' ').next().unwrap());
    }
    assert!(mock.seen.requests.lock().unwrap().is_empty());
}

#[test]
#[ignore = "needs real time"]
fn a_vector_that_no_model_would_give_is_a_failure() {
    let nan_in_base64 = r#""AACAPwAAwH8=""#;
    for vector in ["[0,0]", "[0.5,0.5,0.5]", "7", r#""error""#, "[,,--,e]", nan_in_base64] {
        let mock = Mock::scripted(move |request, response| match request.index() {
            Some(3) => {
                response.page(200, format!(r#"{{"data":[{{"index":0,"embedding":{vector}}}]}}"#))
            }
            _ if request.body.is_object() => response.page(200, healthy_reply(request)),
            _ => response.usual(),
        });
        let run = Run::against(&mock.url, "--api embeddings -n 4", 0);
        assert_eq!(
            (run.figure("requests.ok"), run.figure("requests.failed")),
            (3.0, 1.0),
            "{vector}"
        );
    }
}

#[test]
fn a_count_of_characters_is_not_mistaken_for_tokens() {
    let mock = Mock::scripted(|request, response| {
        if !request.body.is_object() {
            return response.usual();
        }
        let mut reply = healthy_reply(request);
        reply["usage"] = json!({ "prompt_tokens": texts(request).concat().len() });
        response.page(200, reply);
    });
    let place = Place::new();
    place.write("rows.jsonl", json!({ "text": "Tides follow the moon. ".repeat(10) }).to_string());
    let run = Run::at(
        place,
        &format!("--url {} --api embeddings --dataset rows.jsonl -n 1", mock.url),
        0,
    );
    assert!(run.figure("total_input_tokens") < 80.0);
    run.output.says("--tokenizer");
}

/// Voyage refuses `encoding_format: float`, which is every server's default.
#[test]
fn the_default_encoding_is_left_out() {
    let mock = server(|_| {});
    Run::against(&mock.url, "--api embeddings -n 1", 0);
    assert_eq!(mock.measured()[0].body.get("encoding_format"), None);
}

#[test]
fn teis_rerank_is_sent_texts_at_a_path_outside_v1() {
    let mock = Mock::scripted(|request, response| {
        match (request.path.as_str(), request.body["texts"].as_array()) {
            ("/rerank", None) => response.page(422, "missing field `texts`"),
            ("/rerank", Some(texts)) => {
                response.page(
                    200,
                    (0..texts.len())
                        .map(|index| json!({ "index": index, "score": 0.5 }))
                        .collect::<Value>(),
                );
            }
            _ => response.usual(),
        }
    });
    assert_eq!(
        Run::against(&mock.url, "--api rerank --batch 3 -n 2", 0).figure("total_inputs"),
        6.0
    );
}

#[test]
fn sglang_gets_no_cache_salt_with_embeddings_as_it_ignores_it() {
    let mock = Mock::scripted(|request, response| match request.path.as_str() {
        "/v1/models" => {
            response.page(200, json!({ "data": [{ "id": "m", "owned_by": "sglang" }] }))
        }
        "/v1/embeddings" => response.page(200, healthy_reply(request)),
        _ => response.usual(),
    });
    Run::against(&mock.url, "--api embeddings --dataset builtin -n 2", 0);
    assert_eq!(mock.measured()[0].body.get("cache_salt"), None);
}
