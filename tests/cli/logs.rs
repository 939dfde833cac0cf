//! Replaying the log of a gateway.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, figure};
use crate::tenants::{gateway, models};
use serde_json::json;

/// A folder with a log in LiteLLM's format. The rows are in the order in which the requests ended. The
/// third request failed.
fn with_log() -> Place {
    let row = |start: f64, model: &str, team: &str, tokens: [u32; 2], text: &str| {
        json!({
            "id": format!("at-{start}"), "startTime": 1_790_000_000.0 + start, "model": model,
            "prompt_tokens": tokens[0], "completion_tokens": tokens[1], "user": "someone@example.com",
            "metadata": { "team": team },
            "request": { "messages": [{ "role": "user", "content": text }], "temperature": 0.5 },
        })
    };
    let rows = [
        row(0.5, "adapter-b", "team-search", [60, 3], "second"),
        row(0.0, "adapter-a", "team-chat", [50, 2], "first"),
        row(0.25, "broken", "team-chat", [0, 0], "failed"),
        row(1.0, "gpt", "team-chat", [70, 4], "third"),
    ];
    let place = Place::new();
    place.write("log.jsonl", rows.map(|row| format!("{row}\n")).concat());
    place
}

fn replay(mock: &Mock, flags: &str, code: i32) -> Run {
    Run::at(
        with_log(),
        &format!("--url {} --trace log.jsonl --speed 10 -c 1 {flags}", mock.url),
        code,
    )
}

fn limits(load: &[Request]) -> Vec<f64> {
    load.iter().map(|request| figure(&request.body, "max_tokens")).collect()
}

#[test]
fn a_log_replays_from_its_times_and_counts_with_its_models() {
    let mock = gateway(false);
    let run = replay(&mock, "", 0);
    let load = mock.load();
    assert_eq!(models(&load), ["adapter-a", "adapter-b", "base"]);
    assert_eq!(load.iter().map(Request::prompt_tokens).collect::<Vec<_>>(), [50, 60, 70]);
    assert_eq!(limits(&load), [2.0, 3.0, 4.0]);
    let planned: Vec<f64> =
        run.measured().iter().map(|record| figure(record, "planned_us")).collect();
    assert_eq!(planned, [0.0, 50_000.0, 100_000.0]);
    assert_eq!(run.figure("categories.adapter-b.requests.ok"), 1.0);
    run.output.says("--field messages=request.messages sends the real ones").says("Skipping 1 row");
}

#[test]
fn nested_fields_give_the_real_messages_the_tenant_and_the_session() {
    let mock = gateway(false);
    let fields =
        "messages=request.messages,category=metadata.team,header.X-Team=metadata.team,session=user";
    let run = replay(&mock, &format!("--field {fields} --session-header X-Session"), 0);
    let load = mock.load();
    assert_eq!(load.iter().map(Request::prompt).collect::<Vec<_>>(), ["first", "second", "third"]);
    assert_eq!(limits(&load), [2.0, 3.0, 4.0]);
    assert!(load.iter().all(|request| request.body["ignore_eos"] == true && request.body["temperature"] == 0.5));
    assert_eq!(
        load.iter().map(|request| &request.headers["x-team"]).collect::<Vec<_>>(),
        ["team-chat", "team-search", "team-chat"]
    );
    assert_eq!(load[0].headers["x-session"], load[2].headers["x-session"]);
    assert_eq!(run.figure("categories.team-chat.requests.ok"), 2.0);
    assert!(
        run.place
            .files()
            .iter()
            .all(|(path, text)| path.ends_with("log.jsonl") || !text.contains("someone@"))
    );
}

#[test]
fn a_header_from_a_row_may_be_in_any_language_but_not_have_a_line_break() {
    for (team, code) in [("지원", 0), ("a\nb", 2)] {
        let (mock, place) = (gateway(false), Place::new());
        place.write(
            "log.jsonl",
            json!({ "timestamp": 0, "input_length": 50, "output_length": 2, "team": team })
                .to_string(),
        );
        place
            .inferload(&format!(
                "run --url {} --trace log.jsonl --field header.X-Team=team",
                mock.url
            ))
            .exits(code);
        let sent: Vec<String> =
            mock.load().iter().map(|request| request.headers["x-team"].clone()).collect();
        assert_eq!(sent, if code == 0 { vec![team] } else { Vec::new() });
    }
}

#[test]
fn a_tenants_own_slo_judges_only_that_tenant() {
    let mock = Mock::start(|request, response| match request.body["max_tokens"].as_u64() {
        Some(3) => response.page(500, "overloaded"),
        _ => response.usual(),
    });
    let slo = "--slo team-search:e2e.p50=60s,e2e.p50=60s";
    let run = replay(&mock, &format!("--field category=metadata.team {slo}"), 0);
    let met = |category: &str| run.cell()["categories"][category]["slo"]["met"].clone();
    assert_eq!(met("team-search"), false);
    assert_ne!(met("team-chat"), false);
    with_log()
        .inferload(&format!("run --sim --trace log.jsonl {slo}"))
        .exits(2)
        .says("no row of log.jsonl has the category team-search");
}

#[test]
fn a_wrong_role_or_path_is_refused_before_any_load() {
    for (flags, message) in [
        ("--trace log.jsonl --field tenant=metadata.team", "tenant is not a role"),
        (
            "--trace log.jsonl --field category=metadata.tema",
            "no row has a field named metadata.tema",
        ),
        ("--trace log.jsonl --field header.Host=model", "cannot set the header"),
        ("--dataset log.jsonl --field time=startTime", "the role time is for --trace"),
    ] {
        with_log().inferload(&format!("run --sim {flags}")).exits(2).says(message);
    }
}

#[test]
fn a_logged_body_is_private_and_does_not_change_the_unit_of_time() {
    let (mock, place) = (gateway(false), Place::new());
    let row = |time| json!({ "t": time, "in": 50, "out": 2, "body": { "messages": [{ "role": "user", "content": "private" }] } });
    place.write("log.jsonl", format!("{}\n{}\n", row(0), row(2)));
    let flags = "--trace log.jsonl --field time=t,input-tokens=in,output-tokens=out --speed 100";
    let run = Run::at(place, &format!("--url {} {flags}", mock.url), 0);
    assert_eq!(figure(&run.measured()[1], "planned_us"), 20_000.0);
    assert_eq!(mock.load().iter().map(Request::prompt_tokens).collect::<Vec<_>>(), [50, 50]);
}

#[test]
fn a_row_that_failed_is_skipped_even_when_real_messages_are_sent() {
    let (mock, place) = (gateway(false), Place::new());
    let row = |tokens: Option<u32>| json!({ "startTime": 0, "prompt_tokens": 9, "completion_tokens": tokens, "question": "Why?" });
    place.write("log.jsonl", format!("{}\n{}\n", row(None), row(Some(3))));
    Run::at(place, &format!("--url {} --trace log.jsonl --field question", mock.url), 0);
    assert_eq!(limits(&mock.load()), [3.0]);
}

#[test]
fn an_slo_for_a_model_that_the_server_lacks_is_refused_before_any_load() {
    let mock = gateway(false);
    let run = |flags: &str| {
        with_log().inferload(&format!(
            "run --url {} --trace log.jsonl --speed 100 --slo gpt:e2e.p50=9s {flags}",
            mock.url
        ))
    };
    run("").exits(2).says("add --field category=model");
    assert!(mock.load().is_empty());
    run("--field category=model").exits(0);
}

#[test]
fn a_wrapped_export_replays_and_a_redacted_message_gets_a_synthetic_prompt() {
    let (mock, place) = (gateway(false), Place::new());
    let row = |time, text| json!({ "startTime": time, "prompt_tokens": 50, "completion_tokens": 2, "messages": [{ "role": "user", "content": text }] });
    place.write(
        "log.json",
        json!({ "data": [row(0, "real"), row(1, "redacted-by-litellm")], "page": 1 }).to_string(),
    );
    Run::at(
        place,
        &format!("--url {} --trace log.json --field messages=messages --speed max -c 1", mock.url),
        0,
    );
    let load = mock.load();
    assert_eq!((load[0].prompt().to_owned(), load[1].prompt_tokens()), ("real".to_owned(), 50));
}

#[test]
fn a_rows_category_is_kept_under_adapters() {
    let run =
        replay(&gateway(false), "--field category=metadata.team --adapters adapter-a,adapter-b", 0);
    assert_eq!(run.figure("categories.team-chat.requests.ok"), 2.0);
}
