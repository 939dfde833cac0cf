//! Images in requests: synthetic images, and image files that rows name.

use crate::mock::{Mock, Request};
use crate::support::{Place, Run, Sim, figure};
use data_encoding::BASE64;
use itertools::Itertools;

/// One white pixel.
const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==";

fn urls(requests: &[Request]) -> Vec<String> {
    let parts =
        requests.iter().flat_map(|it| it.body["messages"][0]["content"].as_array()).flatten();
    parts.filter_map(|part| Some(part["image_url"]["url"].as_str()?.to_owned())).collect()
}

fn sent(flags: &str) -> Vec<String> {
    let mock = Mock::healthy();
    Run::against(&mock.url, &format!("--image-size 48x32 --output-tokens 2 {flags}"), 0);
    urls(&mock.load())
}

#[test]
fn synthetic_images_are_unique_and_the_seed_and_the_salt_determine_them() {
    let flags = "--images 2,3 -n 20 --repeats 2 --warmup 2";
    let first = sent(&format!("{flags} --salt a"));
    assert_eq!(first.len(), (2 + 3) * 22 * 2);
    assert_eq!(first, sent(&format!("{flags} --salt a")));
    let others = [sent(&format!("{flags} --salt b")), sent(&format!("{flags} --salt a --seed 1"))];
    assert!(first.iter().chain(others.iter().flatten()).all_unique());
}

#[test]
fn a_warm_cache_sends_the_same_images_again() {
    assert_eq!(sent("--cache warm -n 24").iter().unique().count(), 8);
}

#[test]
#[ignore = "needs real time"]
fn the_report_gives_the_cost_of_one_image() {
    let sim = Sim::start("--prefill 1ms");
    for api in ["chat", "messages", "responses"] {
        let flags =
            "--images 0,2 --image-size 320x320 --input-tokens 32 --output-tokens 2 -n 2 --warmup 0";
        let run = Run::against(&sim.url, &format!("--api {api} {flags}"), 0);
        run.output
            .says("Each 320x320 image")
            .says("adds 100 input tokens")
            .says("to the median TTFT");
        let cell = &run.cells()[1];
        assert_eq!(figure(cell, "total_input_tokens"), 2.0 * (32.0 + 200.0));
        assert!(figure(cell, "workload.each_image.ttft_ms_high") > 50.0);
        assert!(!crate::support::warns(cell, "input_length"));
    }
}

#[test]
#[ignore = "needs real time"]
fn later_turns_do_not_dilute_the_cost_of_one_image() {
    let flags = "--images 0,1 --image-size 64x64 --turns 3 -n 2 --output-tokens 2";
    let run = Run::against(&Sim::start("").url, flags, 0);
    assert!(!run.output.says("Each 64x64 image").has("to the median TTFT"));
}

#[test]
fn images_that_overflow_the_context_skip_the_cell() {
    let sim = Sim::start("--context 700");
    let run = Run::against(&sim.url, "--images 1 --image-size 320x320 -n 1", 1);
    run.output.says("the images take 100 tokens");
}

#[test]
fn a_server_that_drops_images_gets_a_warning() {
    let mock = Mock::scripted(|request, response| {
        if request.path != "/v1/chat/completions" {
            return response.usual();
        }
        let choices = [serde_json::json!({ "delta": { "content": "a" }, "finish_reason": "stop" })];
        response.event(serde_json::json!({ "choices": choices, "usage": { "prompt_tokens": 9, "completion_tokens": 1 } }));
        response.end();
    });
    Run::against(&mock.url, "--image-size 32x32 --dataset builtin -n 1", 0)
        .output
        .says("may be dropping them");
}

fn place_with(rows: &str) -> Place {
    let place = Place::new();
    std::fs::create_dir_all(place.path("set/pictures")).unwrap();
    place.write("set/pictures/a b.PNG", BASE64.decode(PNG.as_bytes()).unwrap());
    place.write("set/notes.png", "not for the server");
    place.write("set/rows.jsonl", rows);
    place
}

#[test]
fn rows_may_name_files_from_their_own_folder() {
    let rows = r#"{"question":"Q","image":"pictures/a b.PNG"}
        {"conversations":[{"from":"human","value":"<image>Q"},{"from":"gpt","value":"A"}],"image":"pictures/a b.PNG"}
        {"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"pictures/a b.PNG"}}]}]}
        {"messages":[{"role":"user","content":[{"type":"image","image":"pictures/a b.PNG"},{"type":"text","text":"Q"}]}]}
        {"images":["pictures/a b.PNG"],"messages":[{"role":"user","content":[{"type":"image"},{"type":"text","text":"Q"}]}]}"#;
    let mock = Mock::healthy();
    Run::at(
        place_with(rows),
        &format!("--url {} --dataset set/rows.jsonl --in-order", mock.url),
        0,
    );
    assert_eq!(urls(&mock.measured()), vec![format!("data:image/png;base64,{PNG}"); 5]);
    let bodies = mock.measured().iter().map(|request| request.body.to_string()).join("");
    assert!(!bodies.contains("<image>") && !bodies.contains("\"image\""));
}

#[test]
fn a_file_that_is_missing_or_not_an_image_is_refused_with_its_line_number() {
    for (name, words) in [("gone.jpg", "gone.jpg cannot be read"), ("notes.png", "is not a JPEG")] {
        let place =
            place_with(&format!("{{\"text\":\"Q\"}}\n{{\"text\":\"Q\",\"image\":\"{name}\"}}"));
        place.inferload("run --sim --dataset set/rows.jsonl").exits(2).says("line 2").says(words);
    }
}

#[test]
fn an_image_outside_the_data_sets_folder_is_read_only_from_a_folder_that_is_named() {
    for name in ["../private/scan.png", "{whole}", "link.png"] {
        let place = place_with("");
        let scan = place.path("private/scan.png");
        std::fs::create_dir(place.path("private")).unwrap();
        std::fs::copy(place.path("set/pictures/a b.PNG"), &scan).unwrap();
        std::os::unix::fs::symlink(&scan, place.path("set/link.png")).unwrap();
        let name = name.replace("{whole}", scan.to_str().unwrap());
        place.write("set/rows.jsonl", format!(r#"{{"text":"Q","image":"{name}"}}"#));
        let mock = Mock::healthy();
        let run = format!("run --url {} --dataset set/rows.jsonl -n 1", mock.url);
        for flags in ["", "--export copy.jsonl", "--image-dir set/pictures"] {
            place.inferload(&format!("{run} {flags}")).exits(2).says("line 1").says("--image-dir");
        }
        assert!(urls(&mock.seen.requests.lock().unwrap()).is_empty());
        place.inferload(&format!("{run} --image-dir private")).exits(0);
        assert_eq!(urls(&mock.measured()), [format!("data:image/png;base64,{PNG}")]);
    }
}

#[test]
fn a_request_of_gigabytes_is_refused_before_it_is_built() {
    let place = place_with(
        &serde_json::json!({ "text": "Q", "images": vec!["pictures/a b.PNG"; 40] }).to_string(),
    );
    let image =
        std::fs::File::options().write(true).open(place.path("set/pictures/a b.PNG")).unwrap();
    image.set_len(60 << 20).unwrap();
    for (flags, remedy) in [
        ("--dataset set/rows.jsonl", "over 128 MiB"),
        ("--api embeddings --batch 16384 --input-tokens 1m", "lower one of the two"),
    ] {
        let client = place.spawn_after("ulimit -d 2000000", &format!("run --sim -n 1 {flags}"));
        client.wait().exits(2).says(remedy);
    }
}
