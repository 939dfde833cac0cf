//! The behaviour of particular servers and models, as their source code or their makers describe it.

mod engines;

use crate::mock::{Mock, Request, Response, sleep, stream};
use crate::recorded::assert_is;
use crate::support::{Place, Run, figure};
use serde_json::json;

/// A server whose model has this owner. `script` answers every request except the model list.
fn owned_by(
    owner: &'static str,
    script: impl Fn(&Request, &mut Response) + Send + Sync + 'static,
) -> Mock {
    Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => response.page(200, json!({ "data": [{ "id": "m", "owned_by": owner }] })),
        _ => script(request, response),
    })
}

#[test]
fn ollama_gets_its_own_field_to_turn_thinking_off() {
    let mock = owned_by("library", |request, response| match request.path.as_str() {
        "/api/version" => response.page(200, json!({ "version": "0.20.0" })),
        _ => response.usual(),
    });
    Run::against(&mock.url, "-n 2 --thinking off", 0);
    let body = &mock.measured()[0].body;
    assert_eq!(body["reasoning_effort"], "none");
    assert!(body.get("chat_template_kwargs").is_none(), "{body}");
}

#[test]
fn reasoning_with_thinking_off_gets_a_warning() {
    let mock = Mock::start(|_, response| {
        for _ in 0..8 {
            response.event(json!({ "choices": [{ "delta": { "reasoning": " hm" } }] }));
        }
        sleep(5);
        response.complete(0);
    });
    let warns = |flags| Run::against(&mock.url, flags, 0).warns("thinking_ignored");
    assert!(warns("-n 2 --output-tokens 16 --thinking off"));
    assert!(!warns("-n 2 --output-tokens 16 --thinking on"));
    assert!(!warns("-n 2 --output-tokens 16"));
}

/// DeepSeek-R1's template ends with the opening tag, so a reply has only the closing tag.
#[test]
fn a_truncated_reply_without_tags_has_no_answer_if_other_replies_have_only_a_closing_tag() {
    let run = |one_closes_the_tag: bool| {
        let mock = Mock::start(move |request, response| {
            response.tokens(4, 0);
            if one_closes_the_tag && request.index() == Some(3) {
                response.token("</think>");
            }
            response.tokens(4, 0);
            response.finish();
        });
        Run::against(&mock.url, "-n 4", 0)
    };
    assert_eq!(run(false).figure("replies.no_answer"), 0.0);
    let reasoning = run(true);
    assert_eq!(reasoning.figure("replies.no_answer"), 3.0);

    let comparison = reasoning.place.inferload("compare out out --json").json();
    let compared =
        figure(&comparison["comparisons"][0]["cells"][0], "ratios.time_to_answer_ms.baseline");
    assert_is(compared, reasoning.figure("time_to_answer_ms.p50"));
}

#[test]
fn a_model_that_refuses_tiny_limits_is_still_checked_and_calibrated() {
    let mock = Mock::scripted(|request, response| match request.body["max_tokens"].as_u64() {
        Some(..100) => {
            let message = "Could not finish the message. Please try again with higher max_tokens.";
            response.page(400, json!({ "error": { "message": message } }));
        }
        _ => response.usual(),
    });
    let run = Run::against(&mock.url, "-n 2 --input-tokens 100 --output-tokens 128", 0);
    assert_eq!(run.figure("requests.ok"), 2.0);
    assert_eq!(run.cell()["workload"]["lengths_by"], "usage");
}

#[test]
fn a_repeated_image_is_new_to_vllm_unless_the_cache_is_meant_to_be_warm() {
    let uuids = |cache: &str| {
        let mock = owned_by("vllm", |_, response| response.usual());
        let place = Place::new();
        let image =
            json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA" } });
        let row = json!({ "messages": [{ "role": "user", "content": [image] }] });
        place.write("rows.jsonl", row.to_string());
        Run::at(place, &format!("--url {} --dataset rows.jsonl -n 2 --cache {cache}", mock.url), 0);
        let uuid = |request: &Request| request.body["messages"][0]["content"][0]["uuid"].clone();
        mock.measured().iter().map(uuid).collect::<Vec<_>>()
    };
    let cold = uuids("cold");
    assert!(cold[0].is_string() && cold[0] != cold[1], "{cold:?}");
    let warm = uuids("warm");
    assert_eq!(warm[0], warm[1]);
}

#[test]
fn a_kv_cache_that_a_checkpoint_made_fp8_is_recorded_and_named_as_a_difference() {
    let place = Place::new();
    for kind in ["auto", "fp8_e4m3"] {
        let mock = owned_by("vllm", move |request, response| match request.path.as_str() {
            "/metrics" => {
                response.page(200, format!("vllm:cache_config_info{{cache_dtype=\"{kind}\"}} 1"));
            }
            _ => response.usual(),
        });
        place.inferload(&format!("run --url {} -n 4 -o {kind}", mock.url)).exits(0);
        let results = place.json(&format!("{kind}/results.json"));
        assert_eq!(results["cells"][0]["server"]["metrics"]["kv_cache_dtype"], kind);
    }
    place.inferload("compare auto fp8_e4m3").says("kv_cache_dtype");
}

#[test]
fn an_overflow_of_llama_cpps_shared_context_names_the_flags_that_fix_it() {
    let mock = owned_by("llamacpp", |request, response| match request.index() {
        Some(3) => {
            let error = json!({ "code": 500, "message": "Context size has been exceeded." });
            response.page(500, json!({ "error": error }));
        }
        _ => response.usual(),
    });
    Run::against(&mock.url, "-n 4", 0).output.says("share one context. Set -np");
}

/// Anthropic refuses any temperature but 1 while the model thinks.
#[test]
fn the_trial_has_the_cells_own_settings() {
    let mock = Mock::scripted(|request, response| {
        let thinks =
            request.body["thinking"]["type"].as_str().is_some_and(|kind| kind != "disabled");
        match request.path.as_str() {
            "/v1/messages"
                if thinks
                    && request
                        .body
                        .get("temperature")
                        .is_some_and(|it| it.as_f64() != Some(1.0)) =>
            {
                let message = "`temperature` may only be set to 1 when thinking is enabled";
                response.page(400, json!({ "error": { "message": message } }));
            }
            "/v1/messages" => response
                .replay(&(stream("no-message-stop") + "data: {\"type\":\"message_stop\"}\n\n"), 0),
            _ => response.usual(),
        }
    });
    let run = Run::against(
        &mock.url,
        "--api messages --thinking on --dataset builtin --output-tokens 2k -n 2",
        0,
    );
    assert_eq!(run.figure("requests.ok"), 2.0);
}
