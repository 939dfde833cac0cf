//! The Messages and Responses APIs. Each API supports every workload, and gets requests in the format
//! of its own reference.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, Sim, figure};
use serde_json::{Value, json};

const APIS: [&str; 2] = ["messages", "responses"];
const ROWS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/golden/rows.jsonl");

/// The simulator's reply depends only on the prompt's tokens, so the reply shows any mistake in a
/// prompt.
#[test]
#[ignore = "needs real time"]
fn every_workload_gives_the_tokens_that_chat_gives() {
    let workloads = [
        "--input-tokens 100 --output-tokens 140 --shared-prefix 64",
        "--input-tokens 40 --output-tokens 3 --turns 3",
        "--input-tokens 40 --output-tokens 3 --no-stream",
        "--dataset builtin --cache warm",
    ];
    for dialect in ["vllm", "llama.cpp"] {
        for workload in workloads {
            let totals = |api: &str| {
                let sim = Sim::start(&format!("--dialect {dialect} --step 200us"));
                let run = Run::against(&sim.url, &format!("--api {api} -n 3 {workload}"), 0);
                assert!(!run.warns("tokens_estimated") && !run.warns("short_output"), "{api}");
                let is_cached = run.figure("cache_hit_rate") > 0.4;
                (
                    ["requests.ok", "total_input_tokens", "total_output_tokens"]
                        .map(|name| run.figure(name)),
                    is_cached,
                )
            };
            let chat = totals("chat");
            for api in APIS {
                assert_eq!(totals(api), chat, "{api} on {dialect}: {workload}");
            }
        }
    }
}

/// Runs with the API in the URL, against a server whose model has this owner. Returns the load's
/// requests.
fn sent(api: &'static str, owner: &'static str, flags: &str) -> Vec<Request> {
    let mock = Mock::scripted(move |request, response| {
        match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [{ "id": "m", "owned_by": owner, "max_model_len": 2000 }] })),
        "/v1/messages" => response.page(200, json!({ "type": "message", "content": [{ "text": "Yes." }], "stop_reason": "end_turn" })),
        "/v1/responses" => response.page(200, json!({ "object": "response", "status": "completed", "output": [{ "content": [{ "text": "Yes." }] }] })),
_ => response.page(404, ""),
    }
    });
    Run::against(&format!("{}/v1/{api}", mock.url), flags, 0);
    mock.load()
}

/// The fields of the request body that have these names. Spaces separate the names.
fn members(request: &Request, names: &str) -> Value {
    let present = names.split(' ').filter_map(|name| Some((name, request.body.get(name)?.clone())));
    present.collect()
}

#[test]
fn rows_in_chats_format_are_sent_as_messages() {
    let rows = sent("messages", "vllm", &format!("--dataset {ROWS} --in-order --warmup 0"));
    assert_eq!(rows[0].headers["anthropic-version"], "2023-06-01");
    assert_eq!(
        members(&rows[0], "messages max_tokens stream_options"),
        json!({ "messages": [{ "role": "user", "content": "Name a river." }], "max_tokens": 1000 })
    );
    assert_eq!(
        members(&rows[1], "system max_tokens temperature"),
        json!({ "system": "Be brief.", "max_tokens": 3, "temperature": 1 })
    );
    assert_eq!(
        members(&rows[2], "max_tokens min_tokens max_completion_tokens ignore_eos"),
        json!({ "max_tokens": 5, "min_tokens": 5 })
    );
    assert_eq!(
        rows[3].body["messages"][0]["content"],
        json!([
            { "type": "text", "text": "What is this?", "cache_control": { "type": "ephemeral" } },
            { "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA" } },
        ])
    );
    let call = |id, city| json!({ "type": "tool_use", "id": id, "name": "weather", "input": { "city": city } });
    let result = |id, text| json!({ "type": "tool_result", "tool_use_id": id, "content": text });
    let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
    assert_eq!(
        members(&rows[4], "system messages tools tool_choice parallel_tool_calls"),
        json!({
            "system": "Use tools.",
            "messages": [
                { "role": "user", "content": "Is it raining in Oslo and Bergen?" },
                { "role": "assistant", "content": [call("a", "Oslo"), call("b", "Bergen")] },
                { "role": "user", "content": [result("a", "dry"), result("b", "wet")] },
            ],
            "tools": [{ "name": "weather", "description": "The weather now.", "input_schema": schema, "strict": true }],
            "tool_choice": { "type": "tool", "name": "weather", "disable_parallel_tool_use": true },
        })
    );
    let format = json!({ "type": "json_schema", "schema": { "type": "object" } });
    assert_eq!(
        members(&rows[5], "output_config response_format reasoning_effort"),
        json!({ "output_config": { "format": format, "effort": "low" } })
    );
    assert_eq!(members(&rows[5], "stop stop_sequences"), json!({ "stop_sequences": ["}}", "]]"] }));
    assert_eq!(rows[8].body["messages"][1], json!({ "role": "assistant", "content": "Yes." }));
}

#[test]
fn each_kind_of_server_gets_its_own_way_to_force_think_and_cache_under_messages() {
    let flags =
        "--dataset builtin -n 1 --output-tokens 7 --ignore-eos --thinking off --cache natural";
    let names = "min_tokens ignore_eos extra_params chat_template_kwargs thinking cache_control";
    let switch = json!({ "enable_thinking": false });
    for (owner, expected) in [
        ("vllm", json!({ "min_tokens": 7, "chat_template_kwargs": switch })),
        (
            "llamacpp",
            json!({ "extra_params": { "ignore_eos": true }, "chat_template_kwargs": switch }),
        ),
        ("sglang", json!({ "thinking": { "type": "disabled" } })),
        (
            "anthropic",
            json!({ "thinking": { "type": "disabled" }, "cache_control": { "type": "ephemeral" } }),
        ),
    ] {
        assert_eq!(
            members(sent("messages", owner, flags).last().unwrap(), names),
            expected,
            "{owner}"
        );
    }
    let cold = sent("messages", "anthropic", "--dataset builtin -n 1");
    assert_eq!(members(&cold[0], names), json!({}));
}

/// The requests that these rows become.
fn sent_from(rows: &[Value], api: &'static str, owner: &'static str, flags: &str) -> Vec<Request> {
    let place = Place::new();
    place.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    let file = place.path("rows.jsonl");
    sent(api, owner, &format!("--dataset {} --in-order --warmup 0 {flags}", file.display()))
}

#[test]
fn values_that_the_messages_api_rejects_are_replaced_by_their_nearest_equivalents() {
    let said = |role, text| json!({ "role": role, "content": text });
    let rows = [
        json!({ "prompt": "a", "reasoning_effort": "none" }),
        json!({ "prompt": "a", "reasoning_effort": "minimal" }),
        json!({ "messages": [said("user", "a"), said("assistant", "\n"), said("user", "b")] }),
    ];
    let names = "output_config thinking chat_template_kwargs";
    let to_anthropic = sent_from(&rows, "messages", "anthropic", "");
    assert_eq!(members(&to_anthropic[0], names), json!({ "thinking": { "type": "disabled" } }));
    assert_eq!(members(&to_anthropic[1], names), json!({ "output_config": { "effort": "low" } }));
    assert_eq!(to_anthropic[2].body["messages"][1], said("assistant", "."));
    assert_eq!(
        members(&sent_from(&rows, "messages", "vllm", "")[0], names),
        json!({ "chat_template_kwargs": { "enable_thinking": false } })
    );
}

#[test]
fn a_shared_prefix_is_marked_for_anthropics_cache() {
    let mark = json!({ "type": "ephemeral" });
    let messages =
        json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "a" }]);
    let rows = [json!({ "messages": messages })];
    let system = |flags| sent_from(&rows, "messages", "anthropic", flags)[0].body["system"].clone();
    assert_eq!(system("--cache natural")[0]["cache_control"], mark);
    assert!(system("--cache cold").is_string());

    let flags = "--input-tokens 200 --output-tokens 2 --shared-prefix 50% -n 2 --warmup 0";
    let requests = sent("messages", "anthropic", flags);
    let [.., one, other] = &requests[..] else { panic!("two requests were asked for") };
    let block = |request: &Request, at: usize| request.body["messages"][0]["content"][at].clone();
    assert_eq!(block(one, 0), block(other, 0));
    assert_eq!(block(one, 0)["cache_control"], mark);
    assert_ne!(block(one, 1), block(other, 1));
    let bytes = |at| block(one, at)["text"].as_str().unwrap().len() as f64;
    assert!((0.4..0.6).contains(&(bytes(0) / (bytes(0) + bytes(1)))));
}

#[test]
fn a_format_that_the_server_would_ignore_skips_the_cell() {
    let sim = Sim::start("--dialect llama.cpp --step 200us");
    let body =
        json!({ "prompt": "a", "max_tokens": 2, "response_format": { "type": "json_object" } });
    let row = json!({ "timestamp": 0, "body": body });
    for (api, source) in [("messages", "--dataset"), ("responses", "--trace")] {
        let place = Place::new();
        place.write("rows.jsonl", format!("{row}\n"));
        let command = format!("run --url {} {source} rows.jsonl -n 1", sim.url);
        place.inferload(&command).exits(0);
        let output = place.inferload(&format!("{command} --api {api}"));
        output.exits(1).says("llama.cpp ignores the rows' response_format");
    }
}

#[test]
fn responses_keeps_the_text_of_an_assistant_turn_with_a_tool_call_and_keeps_an_empty_turn() {
    let call =
        json!({ "id": "a", "type": "function", "function": { "name": "f", "arguments": "{}" } });
    let rows = [json!({ "messages": [
        { "role": "user", "content": "a" },
        { "role": "assistant", "content": "" },
        { "role": "user", "content": "b" },
        { "role": "assistant", "content": "Let me see.", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "a", "content": "c" },
    ] })];
    let requests = sent_from(&rows, "responses", "vllm", "");
    let input = &requests[0].body["input"];
    let said = |text| json!({ "type": "message", "role": "assistant", "content": text });
    assert_eq!(input[1], said(""));
    assert_eq!(input[3], said("Let me see."));
    assert_eq!(input[4]["type"], "function_call");
}

#[test]
fn a_schema_keeps_its_description_under_responses() {
    let schema = json!({ "name": "n", "description": "A city.", "schema": { "type": "object" } });
    let format = json!({ "type": "json_schema", "json_schema": schema });
    let rows = [json!({ "prompt": "a", "response_format": format })];
    let requests = sent_from(&rows, "responses", "vllm", "");
    assert_eq!(requests[0].body["text"]["format"]["description"], "A city.");
}

#[test]
fn rows_in_chats_format_are_sent_as_responses() {
    let rows = sent("responses", "vllm", &format!("--dataset {ROWS} --in-order --warmup 0"));
    let said = |role, content| json!({ "type": "message", "role": role, "content": content });
    assert_eq!(
        members(&rows[0], "input store max_output_tokens stream_options"),
        json!({ "input": [said("user", "Name a river.")], "store": false })
    );
    assert_eq!(
        members(&rows[1], "instructions max_output_tokens max_tokens temperature"),
        json!({ "instructions": "Be brief.", "max_output_tokens": 3, "temperature": 1 })
    );
    assert_eq!(
        members(&rows[2], "max_output_tokens min_tokens max_completion_tokens ignore_eos"),
        json!({ "max_output_tokens": 5, "ignore_eos": true })
    );
    assert_eq!(
        rows[3].body["input"][0]["content"],
        json!([
            { "type": "input_text", "text": "What is this?" },
            { "type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low" },
        ])
    );
    let call = |id, city| json!({ "type": "function_call", "call_id": id, "name": "weather", "arguments": format!("{{\"city\": \"{city}\"}}") });
    let result =
        |id, text| json!({ "type": "function_call_output", "call_id": id, "output": text });
    let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
    assert_eq!(
        members(&rows[4], "input tools tool_choice parallel_tool_calls"),
        json!({
            "input": [
                said("developer", "Use tools."),
                said("user", "Is it raining in Oslo and Bergen?"),
                call("a", "Oslo"),
                call("b", "Bergen"),
                result("a", "dry"),
                result("b", "wet"),
            ],
            "tools": [{ "type": "function", "name": "weather", "description": "The weather now.", "parameters": schema, "strict": true }],
            "tool_choice": { "type": "function", "name": "weather" },
            "parallel_tool_calls": false,
        })
    );
    let format = json!({ "type": "json_schema", "name": "city", "schema": { "type": "object" } });
    assert_eq!(
        members(&rows[5], "text reasoning response_format reasoning_effort stop seed"),
        json!({ "text": { "format": format }, "reasoning": { "effort": "low" }, "stop": ["}}", "]]"], "seed": 7 })
    );
    assert_eq!(rows[8].body["input"][1], said("assistant", "Yes."));
}

#[test]
fn thinking_is_switched_by_the_template_or_else_by_the_effort_under_responses() {
    for (owner, expected) in [
        ("vllm", json!({ "chat_template_kwargs": { "enable_thinking": false } })),
        ("openai", json!({ "reasoning": { "effort": "none" } })),
    ] {
        let requests = sent("responses", owner, "--dataset builtin -n 1 --thinking off");
        assert_eq!(members(&requests[0], "chat_template_kwargs reasoning"), expected, "{owner}");
    }
}

#[test]
fn a_row_that_only_chat_can_send_is_refused_with_its_line_number() {
    let audio =
        json!([{ "role": "user", "content": [{ "type": "input_audio", "input_audio": {} }] }]);
    let call = json!({ "id": "a", "function": { "name": "f", "arguments": "[1]" } });
    let calls = json!([{ "role": "user", "content": "a" }, { "role": "assistant", "tool_calls": [call] }, { "role": "user", "content": "b" }]);
    let mut reasoned = calls.clone();
    reasoned[1] = json!({ "role": "assistant", "content": "a", "reasoning_content": "hm" });
    for (row, thing) in [
        (json!({ "messages": audio }), "a part of type \"input_audio\""),
        (json!({ "messages": calls }), "a tool call without"),
        (json!({ "prompt": "a", "guided_json": { "type": "object" } }), "a value for guided_json"),
        (json!({ "prompt": "a", "min_tokens": 2 }), "min_tokens without ignore_eos"),
        (json!({ "messages": reasoned }), "a message's reasoning_content"),
    ] {
        let place = Place::new();
        place.write("rows.jsonl", format!("{{\"prompt\": \"a\", \"tools\": []}}\n{row}\n"));
        place.inferload("run --sim --dataset rows.jsonl -n 2 --output-tokens 2").exits(0);
        for api in APIS {
            let output = place.inferload(&format!("run --sim --dataset rows.jsonl --api {api}"));
            output.exits(2).says("line 2").says(thing).says("--api chat");
        }
    }
    Place::new().inferload("run --sim --api messages --request-seeds").exits(2).says("no seeds");
}

#[test]
fn an_export_replays_as_the_same_requests() {
    let sim = Sim::start("--step 200us");
    for api in APIS {
        let flags = format!(
            "--api {api} -n 2 --turns 2 --input-tokens 40 --output-tokens 150 --thinking off"
        );
        let place = Place::new();
        let replay = format!("--dataset rows.jsonl --in-order -c 1 --api {api} --thinking off");
        place
            .inferload(&format!("run --url {} {flags} --export rows.jsonl", sim.url))
            .exits(0)
            .says(&replay);
        assert!(!place.read("rows.jsonl").contains("thinking"));
        let replayed = Run::at(place, &format!("--url {} {replay}", sim.url), 0);
        let original = Run::against(&sim.url, &flags, 0);
        for name in ["total_input_tokens", "total_output_tokens"] {
            assert_eq!(replayed.figure(name), figure(original.cell(), name), "{api}");
        }
    }
}
