use super::*;
use crate::protocol::{api, requirements};
use ReplyValidity::{Invalid, Truncated, Valid};
use proptest::prelude::*;
use serde_json::json;
use std::sync::Arc;

/// The validity of a whole chat reply with this message, to a request with these settings.
fn judge(settings: &Value, message: Value, finish_reason: &str, tokens: u32) -> ReplyValidity {
    let document = json!({
        "choices": [{ "message": message, "finish_reason": finish_reason }],
        "usage": { "prompt_tokens": 9, "completion_tokens": tokens },
    });
    let mut reply = Reply::new(&api::chat::API, None);
    reply.status = 200;
    reply.feed(document.to_string().as_bytes(), 0);
    reply.end(None).unwrap();
    let requirements = Some(Arc::new(requirements::of(settings)));
    Validator::default()
        .judge(&reply, &Requested { output_tokens: Some(64), requirements, ..Requested::default() })
}

fn judge_text(settings: &Value, content: &str, finish_reason: &str) -> ReplyValidity {
    judge(settings, json!({ "content": content }), finish_reason, 20)
}

fn schema() -> Value {
    json!({ "type": "object", "properties": { "days": { "type": "integer" } }, "required": ["days"] })
}

#[test]
fn a_forced_length_excuses_only_what_it_can_cause() {
    let (natural, forced) = (json!({}), json!({ "ignore_eos": true }));
    let rambles = format!("The end.{}", " the".repeat(50));
    for (content, finish_reason, if_natural, if_forced) in [
        ("Tides follow the moon.", "stop", Valid, Valid),
        (" \n", "stop", Invalid(Defect::Empty), Invalid(Defect::Empty)),
        ("", "length", Invalid(Defect::Empty), Valid),
        (&"!".repeat(12), "length", Invalid(Defect::Loop), Invalid(Defect::Loop)),
        ("11111111", "stop", Valid, Invalid(Defect::Loop)),
        ("<think>\n\n</think>", "stop", Invalid(Defect::Empty), Invalid(Defect::Empty)),
        (&rambles, "length", Invalid(Defect::Loop), Valid),
    ] {
        assert_eq!(judge_text(&natural, content, finish_reason), if_natural, "{content}");
        assert_eq!(judge_text(&forced, content, finish_reason), if_forced, "{content}");
    }
    assert_eq!(judge_text(&json!({ "stop": ["\n"] }), "", "stop"), Valid);
}

#[test]
fn a_count_far_above_the_limit_is_valid_only_if_the_text_supports_it() {
    let long = include_str!("../../workload/phrases.txt");
    assert_eq!(
        judge(&json!({}), json!({ "content": "Tides." }), "stop", 6000),
        Invalid(Defect::TokenCount)
    );
    assert_eq!(judge(&json!({}), json!({ "content": long }), "stop", long.len() as u32 / 4), Valid);
}

#[test]
fn json_must_parse_and_match_its_schema_under_each_spelling() {
    for settings in [
        json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema() } } }),
        json!({ "text": { "format": { "type": "json_schema", "schema": schema() } } }),
        json!({ "output_config": { "format": { "type": "json_schema", "schema": schema() } } }),
        json!({ "structured_outputs": { "json": schema() } }),
    ] {
        for (content, finish_reason, expected) in [
            (r#" {"days": 3} "#, "stop", Valid),
            (r#"<think>Three.</think>{"days": 3}"#, "stop", Valid),
            (r#"{"days": 3, "note": "</think>"}"#, "stop", Valid),
            (r#"{"days": "3"}"#, "stop", Invalid(Defect::Schema)),
            (r#"{"days": 3} and more"#, "stop", Invalid(Defect::NotJson)),
            (r#"{"days": "#, "stop", Invalid(Defect::NotJson)),
            (r#"{"days": "#, "length", Truncated),
            ("<think>Let me see", "length", Truncated),
            (r#"{"days"} "#, "length", Invalid(Defect::NotJson)),
        ] {
            assert_eq!(
                judge_text(&settings, content, finish_reason),
                expected,
                "{content} for {settings}"
            );
        }
    }
}

#[test]
fn a_json_object_is_an_object_and_may_repeat_itself() {
    let settings = json!({ "response_format": { "type": "json_object" } });
    assert_eq!(judge_text(&settings, "42", "stop"), Invalid(Defect::Schema));
    let nested = r#"{"a":"#.repeat(100) + "0" + &" }".repeat(100);
    assert_eq!(judge_text(&settings, &nested, "stop"), Valid);
}

#[test]
fn a_schema_that_cannot_be_used_leaves_only_the_parsing() {
    for schema in
        [json!({ "$ref": "file:///nowhere.json" }), json!({ "$ref": "#" }), json!({ "type": 7 })]
    {
        let settings = json!({ "json_schema": schema });
        assert_eq!(judge_text(&settings, "[1]", "stop"), Valid);
        assert_eq!(judge_text(&settings, "one", "stop"), Invalid(Defect::NotJson));
    }
}

#[test]
fn a_required_call_must_name_a_tool_and_match_its_parameters() {
    let tools = json!([
        { "type": "function", "function": { "name": "tide", "parameters": schema() } },
        { "type": "function", "function": { "name": "tide_now" } },
    ]);
    let calling = |choice: Value, calls: &[(&str, &str)], finish_reason| {
        let call = |(name, arguments): &(&str, &str)| json!({ "function": { "name": name, "arguments": arguments } });
        let message =
            json!({ "content": "Well.", "tool_calls": Vec::from_iter(calls.iter().map(call)) });
        judge(&json!({ "tools": tools, "tool_choice": choice }), message, finish_reason, 20)
    };
    let malformed = Invalid(Defect::MalformedCall);
    for (calls, finish_reason, expected) in [
        (&[("tide_now", ""), ("tide", r#"{"days":3}"#)][..], "tool_calls", Valid),
        (&[], "stop", Invalid(Defect::MissingCall)),
        (&[], "length", Truncated),
        (&[("tide", r#"{"days":"#)], "length", Truncated),
        (&[("tide", r#"{"days":"#)], "tool_calls", malformed),
        (&[("tide", "{}")], "tool_calls", malformed),
        (&[("tide_now", "soon")], "tool_calls", malformed),
        (&[("wind", "{}")], "tool_calls", malformed),
    ] {
        assert_eq!(calling("required".into(), calls, finish_reason), expected, "{calls:?}");
        assert_eq!(calling("auto".into(), calls, finish_reason), Valid);
    }
    let named = json!({ "type": "function", "function": { "name": "tide" } });
    assert_eq!(calling(named, &[("tide_now", "{}")], "tool_calls"), malformed);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn json_that_the_limit_cuts_anywhere_is_truncated_and_not_invalid(
        text in ".{0,12}",
        number in any::<f64>(),
        share in 0.0..1.0,
    ) {
        let whole = json!({ "a": [text, number, true, null] }).to_string();
        let cut = &whole[..whole.floor_char_boundary((whole.len() as f64 * share) as usize).max(1)];
        let settings = json!({ "response_format": { "type": "json_object" } });
        prop_assert_eq!(judge_text(&settings, cut, "length"), Truncated);
        prop_assert_eq!(judge_text(&settings, &whole, "stop"), Valid);
    }
}
