//! `--check-outputs`, against a model whose every choice is known.

use crate::mock::{Mock, Request, Response};
use crate::support::{Place, Run, figure};
use serde_json::{Value, json};

const LOAD: &str = "--dataset builtin -n 4 --output-tokens 4";

/// The model's likeliest tokens after "It is", with their log-probabilities.
const THIRD: [(&str, f64); 3] = [(" warm", -1.0), (" hot", -1.125), (" cold", -4.0)];

/// A server that replies with "It is", the token `third`, and a full stop.
fn saying(third: &'static str, gives_logprobs: bool) -> Mock {
    Mock::scripted(move |request, response| {
        if !request.path.contains("chat") {
            return response.usual();
        }
        let tokens = ["It", " is", third, "."];
        if request.body["stream"] == true {
            tokens.iter().for_each(|token| _ = response.token(token));
            response.finish();
        } else {
            whole(request, response, &tokens, gives_logprobs);
        }
    })
}

fn whole(request: &Request, response: &mut Response, tokens: &[&str], gives_logprobs: bool) {
    let entry = |(index, token): (usize, &&str)| {
        let likeliest = if index == 2 { THIRD.to_vec() } else { vec![(*token, -0.1), ("?", -9.0)] };
        let likeliest: Vec<Value> = likeliest
            .iter()
            .map(|(token, logprob)| json!({ "token": token, "logprob": logprob }))
            .collect();
        json!({ "token": token, "top_logprobs": likeliest })
    };
    let mut choice =
        json!({ "message": { "content": tokens.concat() }, "finish_reason": "length" });
    if gives_logprobs && request.body["logprobs"] == true {
        choice["logprobs"]["content"] = tokens.iter().enumerate().map(entry).collect();
    }
    let usage = json!({ "prompt_tokens": request.prompt_tokens(), "completion_tokens": 4 });
    response.page(200, json!({ "choices": [choice], "usage": usage }));
}

fn run(place: &Place, name: &str, mock: &Mock, flags: &str) {
    place.inferload(&format!("run --url {} {LOAD} {flags} -o {name}", mock.url)).exits(0);
}

fn outputs(place: &Place, folders: &str) -> Value {
    place.inferload(&format!("compare {folders} --json")).exits(0).json()["comparisons"][0]["outputs"].clone()
}

#[test]
fn a_near_tie_is_distinguished_from_a_change() {
    let place = Place::new();
    for (name, third) in
        [("base", " warm"), ("same", " warm"), ("tied", " hot"), ("other", " cold")]
    {
        // The timed requests use sampling, and each prompt has a tag that identifies its run.
        run(&place, name, &saying(third, true), "--check-outputs --temperature 0.6");
    }
    assert_eq!(outputs(&place, "base same")["verdict"], "identical");
    let tied = outputs(&place, "base tied");
    assert_eq!((&tied["verdict"], figure(&tied, "worst.margin")), (&json!("ties_only"), 0.125));
    let other = outputs(&place, "base other");
    assert_eq!((&other["verdict"], figure(&other, "worst.margin")), (&json!("differs"), 3.0));
    assert_eq!(figure(&other, "beyond_a_tie"), 24.0);

    let all = place.inferload("compare base same tied other --markdown");
    place
        .inferload("compare base other")
        .exits(0)
        .says(r#"after "It is", base wrote " warm." and other wrote " cold.""#);
    let table = all.exits(0).stdout.split("\n\n").nth(2).unwrap();
    let rows: Vec<Vec<&str>> =
        table.lines().map(|row| row.split('|').map(str::trim).collect()).collect();
    let column = rows[0].iter().position(|&title| title == "output").unwrap();
    let verdicts: Vec<&str> = rows[2..].iter().map(|row| row[column]).collect();
    assert_eq!(verdicts, ["", "identical", "equivalent", "differs"]);
}

#[test]
fn runs_at_different_loads_are_compared_only_by_their_output() {
    let place = Place::new();
    run(&place, "one", &saying(" warm", true), "--check-outputs -c 1");
    run(&place, "four", &saying(" hot", true), "--check-outputs -c 4");
    assert_eq!(outputs(&place, "one four")["verdict"], "ties_only");
}

#[test]
fn an_inconclusive_comparison_is_unknown_and_gives_the_reason() {
    let place = Place::new();
    run(&place, "mute", &saying(" warm", false), "--check-outputs");
    run(&place, "other", &saying(" cold", false), "--check-outputs");
    run(&place, "reseeded", &saying(" cold", true), "--check-outputs --thinking off");
    let server = saying(" cold", false);
    run(&place, "unchecked", &server, "");
    for (other, reason) in [
        ("other", "no log-probabilities"),
        ("reseeded", "different prompts"),
        ("unchecked", "Run both with --check-outputs"),
    ] {
        assert_eq!(outputs(&place, &format!("mute {other}"))["verdict"], "unknown");
        place.inferload(&format!("compare mute {other}")).exits(0).says(reason);
    }

    // Adding the check does not measure the finished cells again.
    let measured = server.load().len();
    run(&place, "unchecked", &server, "--check-outputs --resume");
    assert_eq!(server.load().len(), measured);
    assert_eq!(outputs(&place, "other unchecked")["verdict"], "identical");
}

#[test]
fn the_check_does_not_change_a_byte_of_the_timed_requests() {
    let sent = |flag: &str| {
        let mock = saying(" warm", true);
        Run::against(
            &mock.url,
            &format!("{LOAD} -c 1,2 --salt pepper --temperature 0.6 {flag}"),
            0,
        );
        let mut bodies: Vec<Vec<u8>> =
            mock.load().into_iter().map(|request| request.bytes).collect();
        bodies.sort();
        bodies
    };
    let plain = sent("");
    assert!(plain.len() >= 8);
    assert_eq!(sent("--check-outputs"), plain);
}
