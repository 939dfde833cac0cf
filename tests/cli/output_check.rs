//! `--check-outputs` in one run, against a model that copies text and an engine that corrupts the copy
//! under load.

use crate::mock::{Mock, Request, Response, sleep};
use crate::support::{Place, Run, figure};
use serde_json::json;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const LOAD: &str = "--input-tokens 64 --output-tokens 48 -n 16";

/// The text that a probe asks the model to copy. None if the request is not a probe.
fn text_to_copy(request: &Request) -> Option<&str> {
    request.body["messages"][1]["content"].as_str().filter(|text| text.starts_with("Record"))
}

/// Answers with a copy of the probe's text, one word per token. `change` can edit the words first.
fn answer(request: &Request, response: &mut Response, change: impl FnOnce(&mut Vec<String>)) {
    let Some(limit) = request.body["max_tokens"].as_u64().map(|limit| limit as usize) else {
        return response.usual();
    };
    let mut words: Vec<String> = match text_to_copy(request) {
        Some(text_to_copy) => {
            text_to_copy.split_inclusive(' ').take(limit).map(str::to_owned).collect()
        }
        None => (0..limit).map(|index| format!("word{index} ")).collect(),
    };
    change(&mut words);
    let reason = if words.len() == limit { "length" } else { "stop" };
    if request.body["stream"] != true {
        let choice = json!({ "message": { "content": words.concat() }, "finish_reason": reason });
        return response.page(200, json!({ "choices": [choice] }));
    }
    words.iter().for_each(|word| _ = response.token(word));
    response.finish_for(reason);
}

/// An engine that applies `damage` to a reply if more than `above` requests were in flight.
fn engine(
    above: usize,
    damage: impl Fn(&Request, &mut Vec<String>) + Send + Sync + 'static,
) -> Mock {
    let in_flight = AtomicUsize::new(0);
    Mock::scripted(move |request, response| {
        answer(request, response, |words| {
            let at_first = in_flight.fetch_add(1, SeqCst) + 1;
            // Wait until the other requests have arrived, even on a busy machine.
            sleep(if words.len() > 1 && above < usize::MAX { 50 } else { 0 });
            if in_flight.fetch_sub(1, SeqCst).max(at_first) > above {
                damage(request, words);
            }
        });
    })
}

fn verdicts(run: &Run) -> Vec<&str> {
    run.cells().iter().map(|cell| cell["output_check"]["verdict"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs real time"]
fn a_healthy_engine_is_correct_at_every_level_in_both_languages() {
    let mock = engine(usize::MAX, |_, _| {});
    let run = Run::against(&mock.url, &format!("{LOAD} -c 1,8 --check-outputs"), 0);
    assert_eq!(verdicts(&run), ["ok", "ok"]);
    run.output
        .says("The output is correct up to concurrency 8")
        .says("Checking the output at concurrency 8: 0 of");
    let requests = mock.seen.requests.lock().unwrap();
    let in_korean = requests
        .iter()
        .filter_map(text_to_copy)
        .filter(|text_to_copy| !text_to_copy.is_ascii())
        .count();
    assert!(in_korean >= 45 && requests.iter().filter_map(text_to_copy).count() >= in_korean + 45);
}

#[test]
#[ignore = "needs real time"]
fn garbage_at_a_high_load_is_detected_and_that_level_does_not_pass() {
    let mock = engine(32, |_, words| {
        words
            .iter_mut()
            .enumerate()
            .for_each(|(index, word)| *word = format!("x{}q ", index * 7919));
    });
    let flags =
        "--input-tokens 64 --output-tokens 48 -n 128 -c 16,64 --slo e2e.p50=1m  --check-outputs";
    let run = Run::against(&mock.url, flags, 0);
    assert_eq!(verdicts(&run), ["ok", "corrupt"]);
    assert_eq!(figure(&run.results, "curves.0.correct_up_to.concurrency"), 16.0);
    assert_eq!(run.results["curves"][0]["levels"][1]["passes"], false);
    run.output.says("corrupt at concurrency 64").says("correct up to concurrency 16");
    run.output.says(r#"it has "x0q x7919q"#).says(r#"The correct reply has "Record"#);

    let healthy = engine(usize::MAX, |_, _| {});
    run.place.inferload(&format!("run --url {} {flags} -o healthy", healthy.url)).exits(0);
    let gate = run.place.inferload("compare healthy out --threshold 90%");
    assert!(
        !gate.exits(1).says("At concurrency 64, the output is corrupt").has("identical output")
    );
}

#[test]
#[ignore = "needs real time"]
fn each_kind_of_damage_is_named() {
    type Damage = Box<dyn Fn(&Request, &mut Vec<String>) + Send + Sync>;
    let latest = Mutex::new(Vec::new());
    let cases: [(&str, Damage); 4] = [
        ("empty", Box::new(|_, words| words.iter_mut().for_each(String::clear))),
        ("ends_early", Box::new(|_, words| words.truncate(4))),
        (
            "loop",
            Box::new(|_, words| words.iter_mut().skip(10).for_each(|word| *word = "again ".into())),
        ),
        (
            "other_request",
            Box::new(move |_, words| {
                let other = std::mem::replace(&mut *latest.lock().unwrap(), words.clone());
                words.iter_mut().zip(other).for_each(|(own, other)| *own = other);
            }),
        ),
    ];
    for (name, damage) in cases {
        let mock = engine(2, move |request, words| {
            if text_to_copy(request).is_some() {
                damage(request, words)
            }
        });
        let run = Run::against(&mock.url, &format!("{LOAD} -c 8 --check-outputs"), 0);
        assert_eq!(run.cell()["output_check"]["example"]["damage"], name);
    }
}

#[test]
fn a_private_prompt_that_leaks_into_a_probes_reply_stays_out_of_the_report() {
    let mock = engine(2, |_, words| {
        words.iter_mut().skip(3).for_each(|word| *word = "Okonkwo has diabetes ".into())
    });
    let place = Place::new();
    place.write("rows.jsonl", r#"{"prompt": "Okonkwo has diabetes"}"#);
    let run = Run::at(
        place,
        &format!(
            "--url {} --dataset rows.jsonl --output-tokens 48 -n 8 -c 8 --check-outputs",
            mock.url
        ),
        0,
    );
    assert_eq!(verdicts(&run), ["corrupt"]);
    assert!(
        ["report.html", "results.md", "results.json"]
            .iter()
            .all(|name| !run.place.read(&format!("out/{name}")).contains("Okonkwo"))
    );
}

#[test]
#[ignore = "needs real time"]
fn probes_that_failed_are_sent_again_when_the_run_is_resumed() {
    let is_down = Arc::new(AtomicBool::new(true));
    let fails = is_down.clone();
    let mock = Mock::scripted(move |request, response| {
        if text_to_copy(request).is_some() && fails.load(SeqCst) {
            response.page(500, "the worker died");
        } else {
            answer(request, response, |_| {});
        }
    });
    let flags = format!("--url {} {LOAD} -c 4 --check-outputs", mock.url);
    let run = Run::at(Place::new(), &flags, 0);
    assert_eq!(verdicts(&run), ["unknown"]);
    run.output.says("the worker died");
    let measured = mock.load().len();
    is_down.store(false, SeqCst);
    assert_eq!(
        verdicts(&Run::at(run.place, &format!("{flags} --resume --retry-failed"), 0)),
        ["ok"]
    );
    assert_eq!(mock.load().len(), measured);
}

#[test]
#[ignore = "needs real time"]
fn a_check_is_not_added_to_a_run_from_another_server_on_the_same_port() {
    let is_replaced = Arc::new(AtomicBool::new(false));
    let differs = is_replaced.clone();
    let mock = Mock::scripted(move |request, response| {
        answer(request, response, |words| {
            if differs.load(SeqCst) && text_to_copy(request).is_none() {
                words.reverse()
            }
        });
    });
    let flags = format!("--url {} {LOAD} -c 4", mock.url);
    let run = Run::at(Place::new(), &flags, 0);
    let resume = format!("run -o out {flags} --resume --check-outputs");
    is_replaced.store(true, SeqCst);
    run.place.inferload(&resume).exits(2).says("gives different replies");
    is_replaced.store(false, SeqCst);
    run.place.inferload(&resume).exits(0).says("The output is correct");
}

#[test]
fn the_time_estimate_includes_the_check() {
    let run = Run::against(&engine(usize::MAX, |_, _| {}).url, &format!("{LOAD} -c 1"), 0);
    let seconds = |flag| {
        let line = format!("run --sim {LOAD} -c 1 --dry-run --like out --json {flag}");
        figure(&run.place.inferload(&line).exits(0).json(), "seconds")
    };
    assert!(seconds("--check-outputs") > seconds(""));
}

#[test]
#[ignore = "needs real time"]
fn an_unfinished_check_is_not_finished_by_another_server() {
    let is_replaced = Arc::new(AtomicBool::new(false));
    let differs = is_replaced.clone();
    let mock = Mock::scripted(move |request, response| {
        match (text_to_copy(request), differs.load(SeqCst)) {
            (Some(_), false) => response.page(500, "the worker died"),
            (None, true) => answer(request, response, |words| words.reverse()),
            _ => answer(request, response, |_| {}),
        }
    });
    let flags = format!("--url {} {LOAD} -c 4 --check-outputs", mock.url);
    let run = Run::at(Place::new(), &flags, 0);
    is_replaced.store(true, SeqCst);
    let resumed = Run::at(run.place, &format!("{flags} --resume"), 0);
    assert_eq!(verdicts(&resumed), ["unknown"]);
    resumed.output.says("gives different replies");
}

#[test]
fn a_server_that_stays_broken_after_the_load_is_corrupt() {
    let is_broken = AtomicBool::new(false);
    let mock = Mock::scripted(move |request, response| {
        // The reference requests are not streamed, so a streamed probe belongs to the check's own load.
        is_broken
            .fetch_or(text_to_copy(request).is_some() && request.body["stream"] == true, SeqCst);
        answer(request, response, |words| {
            if is_broken.load(SeqCst) {
                words.iter_mut().zip(0..).for_each(|(word, index)| *word = format!("x{index}q "));
            }
        });
    });
    assert_eq!(
        verdicts(&Run::against(&mock.url, &format!("{LOAD} -c 4 --check-outputs"), 0)),
        ["corrupt"]
    );
}

#[test]
#[ignore = "needs real time"]
fn an_empty_reply_without_usage_is_corrupt_and_one_odd_word_in_most_copies_does_not_pass() {
    let empty = engine(2, |request, words| words.retain(|_| text_to_copy(request).is_none()));
    let flags = format!("{LOAD} -c 8 --check-outputs");
    assert_eq!(
        Run::against(&empty.url, &flags, 0).cell()["output_check"]["example"]["damage"],
        "empty"
    );

    for (word, verdict) in [("漢Ж ", "corrupt"), ("odd ", "unknown")] {
        let mock = engine(1, move |_, words| {
            words.iter_mut().skip(5).take(1).for_each(|it| it.push_str(word))
        });
        assert_eq!(verdicts(&Run::against(&mock.url, &flags, 0)), [verdict]);
    }
}

#[test]
fn a_reply_that_repeats_a_private_prompt_stays_out_of_a_comparison() {
    let place = Place::new();
    place.write("rows.jsonl", r#"{"prompt": "Okonkwo has diabetes"}"#);
    for name in ["before", "after"] {
        let mock = Mock::scripted(move |request, response| {
            answer(request, response, |words| {
                if text_to_copy(request).is_none() {
                    words[0] = format!("Okonkwo {name} ")
                }
            });
        });
        let flags = "--dataset rows.jsonl --output-tokens 48 -n 4 --check-outputs";
        place.inferload(&format!("run --url {} {flags} -o {name}", mock.url)).exits(0);
    }
    assert!(
        !place
            .inferload("compare before after -o both")
            .exits(0)
            .says("only the JSON output shows")
            .has("Okonkwo")
    );
    assert!(!place.read("both/report.html").contains("Okonkwo"));
}
