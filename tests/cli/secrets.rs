//! Credentials reach no file or message.

use crate::mock::Mock;
use crate::support::{Output, Place, Run};
use serde_json::json;

/// Checks that this part of a secret is in no message, and in no file except the plan.
#[track_caller]
fn assert_hidden(part: &str, place: &Place, output: &Output) {
    assert!(!output.has(part), "{output:?}");
    for (path, text) in place.files() {
        assert!(path.ends_with("plan.toml") || !text.contains(part), "{path:?}: {text}");
    }
}

/// Checks that the secret stays hidden when a server rejects the trial request or the load with this
/// body.
fn assert_never_quoted(flags: &str, body: &'static str, part: &str) {
    let at_the_trial = Mock::scripted(move |_, response| response.page(401, body));
    let under_load = Mock::start(move |_, response| response.page(401, body));
    for mock in [at_the_trial, under_load] {
        let place = Place::new();
        let output = place.inferload(&format!("run --url {} -o out {flags}", mock.url));
        output.exits(1).says("has expired");
        assert_hidden(part, &place, &output);
    }
}

#[test]
fn a_key_is_hidden_in_the_escapes_of_json_urls_and_html() {
    for body in [
        r#"{"error": {"message": "sk-abcd\/efgh1234 has expired"}}"#,
        r#"{"error": "upstream said {\"key\": \"sk-abcd\\u002Fefgh1234\"} has expired"}"#,
        "/login?key=sk-abcd%2Fefgh1234 has expired",
        "<p>sk-abcd&#x2F;efgh1234 has expired</p>",
    ] {
        assert_never_quoted("-n 2 --api-key sk-abcd/efgh1234", body, "efgh1234");
    }
}

#[test]
fn each_cookie_is_a_secret_by_itself() {
    let flags = "-n 2 --header 'Cookie: sid=abcd1234efgh; csrf=wxyz1234efgh'";
    assert_never_quoted(flags, "session abcd1234efgh has expired", "1234efgh");
    assert_never_quoted(flags, "token wxyz1234efgh has expired", "1234efgh");
}

#[test]
fn inherited_credentials_are_hidden_in_a_servers_log() {
    let place = Place::new();
    // The first key crosses the length limit at which a long line is truncated.
    let script =
        r#"printf "%1048570s" ""; echo $HF_TOKEN; echo error: $HF_TOKEN $MY_PROXY in $PWD; exit 1"#;
    place.write(
        "plan.toml",
        format!("server.command = [\"sh\", \"-c\", '{script}', \"{{{{port}}}}\"]"),
    );
    let variables = "export HF_TOKEN=hf_abcd1234efgh MY_PROXY=http://me:wxyz1234efgh@proxy";
    let output = place.spawn_after(variables, "run plan.toml -o out").wait();
    output.exits(1).says("error: [hidden] http://[hidden]@proxy in /");
    assert_hidden("1234efgh", &place, &output);
}

#[test]
fn keys_anywhere_in_a_servers_commands_are_hidden() {
    let place = Place::new();
    place.write(
        "plan.toml",
        r#"[server]
        command = ["docker", "run", "--env=HF_TOKEN=a1234efgh", "--api-key", "b1234efgh", "c1234efgh", "--port", "{{port}}"]
        stop = ["sh", "-c", "halt --password e1234efgh now; ADMIN_TOKEN=d1234efgh exit"]"#,
    );
    let output = place.inferload("run plan.toml --dry-run --json");
    output.exits(0).says("halt --password [hidden] now");
    assert_hidden("1234efgh", &place, &output);
}

#[test]
fn keys_within_a_servers_settings_are_hidden() {
    let place = Place::new();
    place.write(
        "plan.toml",
        r#"[server]
        command = ["serve", "--loader", '{"s3_secret_access_key": "a1234efgh"}', "{{port}}"]
        [server.env]
        OTEL_EXPORTER_OTLP_HEADERS = "Authorization=Bearer b1234efgh"
        STORAGE_CONNECTION_STRING = "AccountName=me;AccountKey=c1234efgh==""#,
    );
    let output = place.inferload("run plan.toml --dry-run --json");
    output.exits(0).says("AccountName=me;AccountKey=[hidden]");
    assert_hidden("1234efgh", &place, &output);
}

#[test]
fn a_header_typed_without_quotes_is_not_printed() {
    let place = Place::new();
    let output = place.inferload("run --header x-api-key: sk-1234efgh --dry-run");
    output.exits(2).says("put quotes around it");
    assert_hidden("1234efgh", &place, &output);
}

#[test]
fn a_prompt_that_the_server_quotes_reaches_no_file() {
    for fails_the_trial_of_rows in [false, true] {
        let mock = Mock::scripted(move |request, response| {
            if request.prompt().contains("Okonkwo")
                && (fails_the_trial_of_rows || request.index() == Some(3))
            {
                response.page(
                    400,
                    json!({ "error": { "message": format!("cannot process {}", request.body) } }),
                );
            } else {
                response.usual();
            }
        });
        let place = Place::new();
        place.write(
            "rows.jsonl",
            json!({ "prompt": "Patient Okonkwo has diabetes. Write to her employer." }).to_string(),
        );
        let output =
            place.inferload(&format!("run --url {} --dataset rows.jsonl -n 4 -o out", mock.url));
        assert!(!output.says("cannot process").has("Okonkwo"));
        let mut files = place.files();
        files.retain(|(_, text)| text.contains("Okonkwo"));
        assert_eq!(
            Vec::from_iter(files.into_iter().map(|(path, _)| path)),
            [place.path("rows.jsonl")]
        );
    }
}

#[test]
fn a_key_that_comes_back_among_the_log_probabilities_is_not_saved() {
    let mock = Mock::scripted(|request, response| {
        if request.body["logprobs"] != true {
            return response.usual();
        }
        let echo = json!({ "token": request.headers["authorization"], "logprob": -3.0 });
        let logprobs = json!({ "content": [{ "token": "Tides", "top_logprobs": [echo] }] });
        let choice = json!({ "message": { "content": "Tides" }, "finish_reason": "length", "logprobs": logprobs });
        response.page(200, json!({ "choices": [choice] }));
    });
    let run = Run::against(
        &mock.url,
        "--api-key sk-1234efgh5678 -n 2 --output-tokens 4 --check-outputs",
        0,
    );
    let files = run.place.files();
    assert!(
        files.iter().any(|(path, text)| path.ends_with("outputs.jsonl") && text.contains("-3.0"))
    );
    assert!(!files.iter().any(|(_, text)| text.contains("1234efgh")));
}
