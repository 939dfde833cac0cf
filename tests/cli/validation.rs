//! Replies that the server completes, but that are not usable.

use crate::mock::{Mock, Response, sleep};
use crate::support::{Place, Run, figure};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn say(response: &mut Response, text: &str, finish_reason: &str) {
    text.split_inclusive(' ').for_each(|token| _ = response.token(token));
    response.finish_for(finish_reason);
}

#[test]
fn one_repeated_token_is_invalid_even_in_a_short_or_forced_reply() {
    for flags in
        ["--output-tokens 128", "--dataset builtin --output-tokens 128", "--output-tokens 12"]
    {
        let mock = Mock::start(|request, response| {
            (0..request.body["max_tokens"].as_u64().unwrap()).for_each(|_| _ = response.token("!"));
            response.finish();
        });
        let run = Run::against(&mock.url, &format!("{flags} -n 4"), 0);
        assert_eq!(run.figure("invalid_replies.loop"), 4.0, "{flags}");
        assert_eq!(run.measured()[0]["invalid"], "loop");
        run.output.says("corrupt");
    }
}

#[test]
fn a_token_count_far_above_the_limit_is_rejected() {
    let mock = Mock::start(|_, response| {
        response.tokens(6, 2);
        let usage = json!({ "prompt_tokens": 40, "completion_tokens": 6000 });
        response.event(
            json!({ "choices": [{ "delta": {}, "finish_reason": "length" }], "usage": usage }),
        );
        response.end();
    });
    let run = Run::against(&mock.url, "--output-tokens 6 -n 2", 0);
    assert_eq!(
        (run.figure("total_output_tokens"), run.figure("invalid_replies.token_count")),
        (12.0, 2.0)
    );
}

#[test]
fn forced_replies_are_corrupt_if_they_become_empty_at_a_higher_load() {
    let corrupt_levels = |first_empty_request: usize| {
        let requests = AtomicUsize::new(0);
        let mock = Mock::start(move |request, response| {
            let is_empty =
                request.index().is_some() && requests.fetch_add(1, SeqCst) >= first_empty_request;
            for word in ["Tides ", "follow ", "the ", "moon."] {
                response.token(if is_empty { "" } else { word });
            }
            response.finish();
        });
        let run = Run::against(&mock.url, "-c 1,4 -n 30 --warmup 0 --output-tokens 4", 0);
        [0, 1].map(|level| run.results["curves"][0]["levels"][level]["corrupt"] == true)
    };
    assert_eq!(corrupt_levels(30), [false, true]);
    // A model that ends every reply at once gives empty forced replies at any load.
    assert_eq!(corrupt_levels(0), [false, false]);
}

#[test]
fn empty_replies_fail_the_slo() {
    let mock = Mock::start(|request, response| {
        if request.index().is_some_and(|index| index % 3 == 0) {
            response.token("");
            response.finish_for("stop");
        } else {
            say(response, "Tides follow the moon.", "stop");
        }
    });
    let run = Run::against(&mock.url, "--dataset builtin -n 30 --slo e2e.p90=1m --require-slo", 1);
    assert_eq!(run.figure("invalid_replies.empty"), 10.0);
    assert!((run.figure("slo.attainment") - 2.0 / 3.0).abs() < 1e-9);
}

/// Runs against a server that gives the measured requests these replies, in order.
fn answered_with(settings: Value, replies: &'static [(&str, &str)]) -> Run {
    let mock = Mock::start(move |request, response| {
        let (text, finish_reason) = replies[request.index().unwrap_or(0) as usize];
        say(response, text, finish_reason);
    });
    let flags = format!("--dataset builtin -n {} --extra-body '{settings}'", replies.len());
    Run::against(&mock.url, &flags, 0)
}

#[test]
fn json_must_parse_and_match_its_schema_and_truncation_is_counted_separately() {
    let schema = json!({ "type": "object", "required": ["days"] });
    let format = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } });
    let run = answered_with(
        format,
        &[
            (r#"{"days": 3}"#, "stop"),
            ("Three days.", "stop"),
            (r#"{"weeks": 3}"#, "stop"),
            (r#"{"days": "#, "length"),
        ],
    );
    assert_eq!(run.cell()["invalid_replies"], json!({ "not_json": 1, "schema": 1 }));
    assert_eq!((run.figure("replies.invalid"), run.figure("replies.truncated")), (2.0, 1.0));
    assert!(run.warns("invalid_replies") && run.warns("truncated_replies"));
}

#[test]
fn a_required_tool_call_must_be_there() {
    let tools = json!({ "tools": [{ "type": "function", "function": { "name": "tide" } }], "tool_choice": "required" });
    let run = answered_with(tools, &[("No need.", "stop"), ("Let me see", "length")]);
    assert_eq!(
        (run.figure("invalid_replies.missing_call"), run.figure("replies.truncated")),
        (1.0, 1.0)
    );
}

#[test]
fn a_level_with_many_invalid_replies_is_not_compared_and_fails_the_gate() {
    let place = Place::new();
    for (name, text, gap_ms) in [("healthy", "Tides follow the moon.", 20), ("fast", " ", 0)] {
        let mock = Mock::start(move |_, response| {
            sleep(gap_ms);
            say(response, text, "stop");
        });
        place
            .inferload(&format!("run --url {} --dataset builtin -n 8 -o {name}", mock.url))
            .exits(0);
    }
    assert_eq!(figure(&place.json("fast/results.json"), "cells.0.replies.invalid"), 8.0);
    let gate = place.inferload("compare healthy fast --threshold 5%");
    gate.exits(1).says("The output of fast is corrupt");
}
