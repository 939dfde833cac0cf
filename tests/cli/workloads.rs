//! The requests that are sent: lengths, files, traces, conversations and the cache.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, Sim, figure, warns};
use serde_json::{Value, json};

const FOUR_ROWS: usize = 4;

fn with_file(url: &str, text: &str, flags: &str) -> Run {
    let place = Place::new();
    place.write("file", text);
    Run::at(place, &format!("--url {url} {flags}"), 0)
}

fn long_rows() -> String {
    (0..FOUR_ROWS).map(|row| format!("Row {row} {}\n", "and so on ".repeat(100))).collect()
}

fn in_order(mock: &Mock) -> Vec<Request> {
    let mut requests = mock.measured();
    requests.sort_by_key(Request::index);
    requests
}

#[test]
#[ignore = "needs real time"]
fn the_server_counts_exactly_the_requested_length() {
    let sim = Sim::start("");
    let mock = Mock::healthy();
    let place = Place::new();
    place.write(
        "corpus",
        "Seven extraordinarily patient herons waited, motionless. Why? Nobody knew. ".repeat(5),
    );
    let corpus = format!("--corpus {}", place.path("corpus").display());
    for (url, flags, method) in [
        (&mock.url, "", "usage"),
        (&sim.url, "", "server"),
        (&sim.url, "--api completions --token-ids", "server"),
        (&sim.url, &corpus, "server"),
    ] {
        let flags = format!("-n 8 --input-tokens 2048,40..200:1+3k:1 --output-tokens 4 {flags}");
        let run = Run::against(url, &flags, 0);
        assert_eq!(
            (run.figure("total_input_tokens"), &run.cell()["workload"]["lengths_by"]),
            (8.0 * 2048.0, &method.into())
        );
        assert!(
            run.place
                .records_in("out", &run.cells()[1])
                .iter()
                .all(|record| record["input_tokens"] == record["asked"]["input_tokens"])
        );
    }
    Run::against(&mock.url, "--input-tokens 16", 1).output.says("the minimum is 33");
}

#[test]
fn a_tokenizer_comes_from_a_path_the_cache_or_the_hub() {
    let model = json!({ "type": "WordLevel", "vocab": { "?": 0 }, "unk_token": "?" });
    let tokenizer =
        json!({ "version": "1.0", "pre_tokenizer": { "type": "Whitespace" }, "model": model })
            .to_string();
    let served = tokenizer.clone();
    let hub = Mock::scripted(move |request, response| {
        let allowed = request.path == "/org/served/resolve/main/tokenizer.json"
            && request.headers["authorization"] == "Bearer hf_x";
        response.page(if allowed { 200 } else { 404 }, &served);
    });
    let mock = Mock::healthy();
    let place = Place::new();
    for folder in
        ["local", "hf/hub/models--org--cached/refs", "hf/hub/models--org--cached/snapshots/abc"]
    {
        std::fs::create_dir_all(place.path(folder)).unwrap();
        place.write(&format!("{folder}/tokenizer.json"), &tokenizer);
    }
    place.write("hf/hub/models--org--cached/refs/main", "abc");
    let run = |name: &str, offline: u8| {
        let shell = format!(
            "export HF_HOME=hf HF_HUB_CACHE= XDG_CACHE_HOME=cache HF_TOKEN=hf_x NO_PROXY=127.0.0.1 HF_ENDPOINT=http://{} HF_HUB_OFFLINE={offline}",
            hub.url
        );
        place
            .spawn_after(
                &shell,
                &format!("run --url {} -n 1 --output-tokens 1 --json --tokenizer {name}", mock.url),
            )
            .wait()
    };
    run("org/served", 1).exits(2).says("HF_HUB_OFFLINE");
    run("org/absent", 0).exits(2).says("404");
    for (name, offline) in [
        ("local", 1),
        ("local/tokenizer.json", 1),
        ("org/cached", 1),
        ("org/served", 0),
        ("org/served", 1),
    ] {
        let cell = &run(name, offline).exits(0).json()["cells"][0];
        assert_eq!(
            (figure(cell, "total_input_tokens"), &cell["workload"]["lengths_by"]),
            (512.0, &"tokenizer".into())
        );
    }

    place.write("token", "hf_x");
    for (variables, name, code) in [
        ("HF_TOKEN_PATH=token", "org/served", 0),
        ("HUGGING_FACE_HUB_TOKEN=hf_x", "org/served", 0),
        ("HUGGINGFACE_HUB_CACHE=hf/hub", "org/cached", 0),
        ("HF_TOKEN=hf_x TRANSFORMERS_OFFLINE=1", "org/served", 2),
    ] {
        let usual = "HF_HOME=none HF_HUB_CACHE= HF_TOKEN= HF_HUB_OFFLINE= XDG_CACHE_HOME=cache NO_PROXY=127.0.0.1";
        let shell =
            format!("rm -rf cache && export {usual} HF_ENDPOINT=http://{} {variables}", hub.url);
        let arguments = format!("run --url {} -n 1 --output-tokens 1 --tokenizer {name}", mock.url);
        place.spawn_after(&shell, &arguments).wait().exits(code);
    }
}

#[test]
fn no_request_hits_the_cache_of_an_earlier_warm_up_cell_pass_or_run() {
    for (dialect, means) in [("vllm", "cache_salt"), ("llama.cpp", "cache_prompt")] {
        let sim = Sim::start(&format!("--dialect {dialect}"));
        for source in ["", "", "--dataset file", "--dataset file"] {
            let run = with_file(
                &sim.url,
                &long_rows(),
                &format!("-c 1,4 -n 8 --output-tokens 2 {source}"),
            );
            assert!(
                run.cells().iter().all(|cell| cell["cache_hit_rate"] == 0.0
                    && cell["workload"]["cache_control"] == means)
            );
            assert!(source.is_empty() || run.place.read("out/report.html").contains(means));
        }
    }
    let mock = Mock::healthy();
    with_file(&mock.url, &long_rows(), "--dataset file -c 1,2 -n 8").reports("short unique tag");
    let openings: std::collections::HashSet<String> =
        mock.load().iter().map(|request| request.prompt()[..12].to_owned()).collect();
    assert_eq!(openings.len(), 1 + 2 + 16);
}

#[test]
fn requested_cache_hits_happen_and_unexpected_hits_get_a_warning() {
    for dialect in ["vllm", "llama.cpp"] {
        let sim = Sim::start(&format!("--dialect {dialect}"));
        for (flags, expected) in
            [("--shared-prefix 75% --prefix-groups 3", 0.75), ("--cache warm", 1.0)]
        {
            let flags = format!("-c 2 -n 9 --input-tokens 1k --output-tokens 4 {flags}");
            let run = Run::against(&sim.url, &flags, 0);
            assert!(
                (run.figure("cache_hit_rate") - expected).abs() < 0.02 && !run.warns("cache_hits"),
                "{dialect} {flags}"
            );
        }
    }
    let sim = Sim::start("");
    for is_second in [false, true] {
        let run = Run::against(&sim.url, "-n 2 --output-tokens 4 --salt same", 0);
        assert_eq!(run.warns("cache_hits"), is_second);
    }
    let shared = (0..FOUR_ROWS)
        .map(|row| format!("{} {row}\n", "and so on ".repeat(100)))
        .collect::<String>();
    let rate =
        with_file(&sim.url, &shared, "--dataset file -n 8 --output-tokens 1 --cache natural")
            .figure("cache_hit_rate");
    // In each pass, three of the four rows hit 18 cached blocks (288 of their 310 tokens).
    assert_eq!(rate, 3.0 * 288.0 / (4.0 * 310.0));
}

#[test]
fn rows_are_sent_unchanged_and_records_join_back_to_them() {
    let image =
        json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AAAA" } });
    let row = |id: u64| {
        let messages = json!([{ "role": "user", "content": [{ "type": "text", "text": format!("row {id}") }, image] }]);
        json!({ "id": id, "category": (["even", "odd"][id as usize % 2]), "messages": messages, "max_tokens": id, "temperature": 0.5,
                "tools": [{ "type": "function" }], "response_format": { "type": "json_object" }, "answer": "private" })
    };
    let mock = Mock::scripted(|request, response| {
        if request.path == "/v1/models" {
            response.page(200, json!({ "data": [{ "id": "m", "owned_by": "vllm" }] }))
        } else {
            response.usual()
        }
    });
    let run = with_file(
        &mock.url,
        &(1..=50).map(|id| format!("{}\n", row(id))).collect::<String>(),
        "--dataset file -n 10 --output-tokens 99",
    );
    let ids: Vec<u64> = run
        .measured()
        .iter()
        .map(|record| record["row"].as_str().unwrap().parse().unwrap())
        .collect();
    for (request, &id) in in_order(&mock).iter().zip(&ids) {
        let mut sent = request.body.clone();
        let image = sent["messages"][0]["content"][1].as_object_mut().unwrap();
        assert!(image.remove("uuid").is_some(), "the uuid keeps vLLM's image cache cold");
        for field in ["messages", "max_tokens", "temperature", "tools", "response_format"] {
            assert_eq!(sent[field], row(id)[field]);
        }
        assert!(request.body["answer"].is_null() && request.body["ignore_eos"].is_null());
    }
    assert!(
        ids.iter().any(|&id| id > 20)
            && run.figure("categories.odd.requests.ok") + run.figure("categories.even.requests.ok")
                == 10.0
    );
}

#[test]
fn a_bad_row_stops_the_run_before_any_contact() {
    let mock = Mock::healthy();
    let place = Place::new();
    place.write("file", "{\"prompt\": \"fine\"}\n{\"prompt\": 3}\n");
    place
        .inferload(&format!("run --url {} --dataset file", mock.url))
        .exits(2)
        .says("--dataset file, line 2");
    assert!(mock.seen.requests.lock().unwrap().is_empty());
}

#[test]
fn only_equal_hash_ids_share_a_prefix() {
    let row = |(id, time): (u64, u64)| {
        format!(
            "{}\n",
            json!({ "timestamp": time, "input_length": 500, "output_length": 2, "hash_ids": [id] })
        )
    };
    let run = with_file(
        &Sim::start("").url,
        &[(1, 0), (4_294_967_297, 100), (1, 200)].map(row).concat(),
        "--trace file -c 1",
    );
    assert_eq!(
        run.records()
            .iter()
            .map(|record| (figure(record, "input_tokens"), figure(record, "cached_tokens")))
            .collect::<Vec<_>>(),
        [(500.0, 0.0), (500.0, 0.0), (500.0, 496.0)]
    );
}

#[test]
fn traces_keep_their_times_and_count_what_cannot_be_sent() {
    let azure = "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 \
                 18:15:46.6805900,50,2\r\n2023-11-16 18:15:47.0,2,2\r\n2023-11-16 \
                 18:15:47.1,9000,2\r\n2023-11-16 18:15:47.2,50,0\r\n2023-11-16 \
                 18:15:48.6805900+00:00,60,3";
    let burst = "Timestamp,Session ID,Model,Response tokens,Request \
                 tokens\n5,a,m,2,50\n5,a,m,2,2\n6,a,m,2,9000\n6,a,m,0,50\n7,b,m,3,60\n";
    for trace in [azure, burst] {
        let run = with_file(&Sim::start("--context 4k").url, trace, "--trace file --speed 10");
        let sent: Vec<_> = run
            .records()
            .iter()
            .map(|record| {
                ["planned_us", "input_tokens", "output_tokens"].map(|name| figure(record, name))
            })
            .collect();
        assert_eq!(sent, [[0.0, 50.0, 2.0], [200_000.0, 60.0, 3.0]]);
        assert_eq!(
            run.cell()["workload"]["unsendable_rows"]
                .as_object()
                .unwrap()
                .values()
                .collect::<Vec<_>>(),
            [1, 1, 1]
        );
    }
}

#[test]
fn a_conversation_carries_the_real_replies_after_its_think_time() {
    let mock = Mock::start(|request, response| {
        response.token(&format!(
            "reply to {} messages",
            request.body["messages"].as_array().unwrap().len()
        ));
        response.finish();
    });
    let run = with_file(
        &mock.url,
        r#"{"turns": ["a", "b", "c"]}"#,
        "--dataset file -n 1 --turns 3 --think-time 50ms",
    );
    assert!(mock.measured()[2].prompt().ends_with("a reply to 1 messages b reply to 3 messages c"));
    let records = run.measured();
    assert_eq!(
        (
            figure(&records[1], "planned_us") - figure(&records[0], "ended_us"),
            run.figure("turns.3.requests.ok")
        ),
        (50_000.0, 1.0)
    );
    let synthetic =
        Run::against(&Sim::start("--dialect llama.cpp").url, "-n 2 --turns 2 --output-tokens 4", 0);
    assert!(
        synthetic.figure("turns.1.cache_hit_rate") == 0.0
            && synthetic.figure("turns.2.cache_hit_rate") > 0.45
    );
}

#[test]
fn generation_settings_reach_the_server_and_the_results() {
    let mock = Mock::start(|request, response| {
        if request.body["chat_template_kwargs"]["enable_thinking"] == true {
            response.token("<think>");
            for word in
                "Let me think about this once more. ".repeat(9).split_inclusive(' ').take(60)
            {
                response.token(word);
            }
        } else {
            response.token("Yes");
        }
        response.finish();
    });
    let run = Run::against(
        &mock.url,
        "-n 2 --model a,b --thinking on,off --temperature 0.7 --top-p 0.9 --top-k 20 \
         --request-seeds --ignore-eos off --save-output",
        0,
    );
    let sent = mock.measured();
    let cells = run.cells();
    assert_eq!(
        [
            &sent[7].body["model"],
            &sent[0].body["temperature"],
            &sent[0].body["top_p"],
            &sent[0].body["top_k"]
        ],
        [&json!("b"), &json!(0.7), &json!(0.9), &json!(20)]
    );
    assert!(sent[0].body["seed"] != sent[1].body["seed"] && sent[0].body["ignore_eos"].is_null());
    assert!(
        warns(&cells[0], "no_answer")
            && warns(&cells[0], "repetition")
            && cells[0]["total_reasoning_tokens"] == 122
    );
    assert_eq!(
        (
            &cells[1]["settings"]["work"]["top_k"],
            &run.place.records_in("out", &cells[1])[0]["output"]["content"]
        ),
        (&json!(20), &json!("Yes"))
    );
}

#[test]
fn an_exported_workload_replays_the_same_requests_at_the_same_times() {
    let sim = Sim::start("");
    // After a warm-up, the times would count from another moment and be rounded differently.
    for (load, warm_up) in [("--rate 200", "--warmup 0"), ("-c 2", "")] {
        let flags = format!(
            "--url {} {load} {warm_up} -n 6   --input-tokens 32..99 --output-tokens 2..9 --turns 2",
            sim.url
        );
        let original = Run::at(Place::new(), &flags, 0);
        let place = Place::new();
        let exported = place.inferload(&format!("run {flags} --export file"));
        let replay = Run::at(
            place,
            &format!(
                "--url {} {warm_up} {}",
                sim.url,
                exported.exits(0).stdout.split_once("URL").unwrap().1
            ),
            0,
        );
        let essence = |run: &Run| {
            let time = |record: &Value| {
                if load.contains("rate") && record["turn"] == 1 {
                    record["planned_us"].as_u64()
                } else {
                    None
                }
            };
            run.measured()
                .iter()
                .map(|record| {
                    (time(record), record["input_tokens"].clone(), record["output_hash"].clone())
                })
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (essence(&replay), replay.figure("turns.1.cache_hit_rate")),
            (essence(&original), 0.0)
        );
    }
}

#[test]
fn a_parquet_file_that_makes_its_reader_panic_is_refused_by_name() {
    let place = Place::new();
    let mut damaged = *include_bytes!("../fixtures/prompts.parquet");
    damaged[176] = 5;
    place.write("bad.parquet", damaged);
    place.inferload("run --sim --dataset bad.parquet").exits(2).says("bad.parquet").says("damaged");
}
