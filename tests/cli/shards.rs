//! One load from several processes, and merging what they wrote.

use crate::mock::{Mock, wait_until};
use crate::support::{Output, Place, Run, figure};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

/// The delays until the agreed start, in seconds. If the machine is too busy for one delay, the test
/// tries the next delay.
const START_DELAYS_S: [u64; 3] = [1, 4, 16];

fn in_seconds(seconds: u64) -> Timestamp {
    Timestamp::now() + Duration::from_secs(seconds)
}

/// Finished shards, with their results in the folder `out`.
struct Launch {
    server: Mock,
    place: Place,
    delay_s: u64,
    start: Timestamp,
    outputs: Vec<Output>,
}

fn place_with(files: &[(&str, String)]) -> Place {
    let place = Place::new();
    for (name, text) in files {
        std::fs::create_dir_all(place.path(name).parent().unwrap()).unwrap();
        place.write(name, text);
    }
    place
}

/// Runs one process for each item of `flags`, as the ranks of a two-process job with an agreed start.
/// In the flags, DELAY stands for the time until that start.
fn launch(files: &[(&str, String)], flags: &[&str]) -> Launch {
    for delay_s in START_DELAYS_S {
        let server = Mock::healthy();
        let place = place_with(files);
        let start = in_seconds(delay_s);
        let mut shards = Vec::new();
        for (rank, flags) in flags.iter().enumerate() {
            let flags = flags.replace("DELAY", &format!("{delay_s}s"));
            let arguments = format!("run --url {} -o out --start-at {start} {flags}", server.url);
            shards
                .push(place.spawn_after(&format!("export PMI_RANK={rank} PMI_SIZE=2"), &arguments));
        }
        let outputs: Vec<Output> = shards.into_iter().map(|shard| shard.wait()).collect();
        if !outputs.iter().any(|output| output.has("late for its start time")) {
            return Launch { server, place, delay_s, start, outputs };
        }
    }
    panic!("a shard was late for every start");
}

fn bodies(mock: &Mock) -> BTreeMap<String, Vec<u8>> {
    let load = mock.load();
    let bodies: BTreeMap<_, _> = load
        .iter()
        .map(|request| (request.id().unwrap().to_owned(), request.bytes.clone()))
        .collect();
    assert_eq!(bodies.len(), load.len(), "a request was sent twice");
    bodies
}

/// Checks that two shards with `--shard auto` send the same bytes as an unsharded run, and merge to the
/// same totals. Returns the merged records and the unsharded records.
fn same_as_unsharded(flags: &str, files: &[(&str, String)]) -> [Vec<Value>; 2] {
    let whole_server = Mock::healthy();
    let whole = Run::at(place_with(files), &format!("--url {} {flags}", whole_server.url), 0);
    let sharded = format!("--shard auto {flags}");
    let Launch { server, place, outputs, .. } = launch(files, &[&sharded, &sharded]);
    for shard in outputs {
        assert!(!shard.exits(0).says("inferload report out").has("tok/s"));
    }
    assert_eq!(bodies(&server), bodies(&whole_server));
    let merged = place.inferload("report out --json").exits(0).json();
    let cell = &merged["cells"][0];
    for field in ["id", "requests", "total_input_tokens", "total_output_tokens", "concurrency"] {
        assert_eq!(cell[field], whole.cell()[field], "{field}");
    }
    assert!(figure(cell, "peak_in_flight") <= cell["concurrency"].as_f64().unwrap_or(f64::MAX));
    // The merged folder is a run like any other.
    assert_eq!(place.inferload("report out --json").exits(0).json(), merged);
    [place.records_in("out", cell), whole.records()]
}

#[test]
fn a_closed_loop_is_split_with_its_warm_up() {
    let [merged, _] =
        same_as_unsharded("--salt s -c 5 -n 23 --input-tokens 64..200 --output-tokens 2..9", &[]);
    assert_eq!(merged.len(), 28);
}

#[test]
#[ignore = "needs real time"]
fn an_open_loop_keeps_one_schedule_and_conversations_stay_whole() {
    let rows = (0..7).map(|row| format!("{{\"turns\":[\"first {row}\",\"second\"]}}\n")).collect();
    let records =
        same_as_unsharded("--salt s --rate 100 -n 20 --dataset rows --turns 2", &[("rows", rows)]);
    let [merged, whole] = records.map(|records| {
        let first_turns = records.into_iter().filter(|record| record["turn"] == 1);
        first_turns.map(|record| record["planned_us"].clone()).collect::<Vec<_>>()
    });
    assert_eq!((merged.len(), merged), (40, whole));
}

#[test]
fn a_shard_may_have_nothing_to_send() {
    // With no warm-up the whole run is one request.
    let [merged, _] = same_as_unsharded("--salt s --rate 5 -n 1 --warmup 0", &[]);
    assert_eq!(merged.len(), 1);
}

#[test]
fn ctrl_c_just_before_the_start_sends_nothing() {
    let server = Mock::healthy();
    let place = Place::new();
    let shard = place.spawn(&format!(
        "run --url {} --rate 50 -n 8 -o out --shard 0/2 --start-at {}",
        server.url,
        in_seconds(4)
    ));
    // The shard creates this file when it opens its connections, three seconds before the start.
    assert!(wait_until(|| place.files().iter().any(|(path, _)| path.ends_with("samples.jsonl"))));
    shard.signal(rustix::process::Signal::INT);
    shard.wait().exits(130).says("interrupted");
    assert!(server.load().is_empty());
}

#[test]
fn a_trace_is_split_by_row() {
    let rows = (0..9).map(|row| format!("{row},{},3\n", 100 + row)).collect::<String>();
    let trace = format!("timestamp,input_length,output_length\n{rows}");
    assert_eq!(
        same_as_unsharded("--salt s --trace trace --speed 100", &[("trace", trace)])[0].len(),
        9
    );
}

#[test]
#[ignore = "needs real time"]
fn each_cell_of_a_sweep_has_its_agreed_start_and_is_merged_by_itself() {
    let Launch { place, delay_s, outputs, .. } =
        launch(&[], &["--shard auto -c 2,4 -n 4 --start-every DELAY"; 2]);
    for shard in outputs {
        shard.exits(0);
    }
    let merged =
        place.inferload("report out/shard-1-of-2 out/shard-0-of-2 -o all --json").exits(0).json();
    let start = |cell: usize| {
        merged["cells"][cell]["started_at"].as_str().unwrap().parse::<Timestamp>().unwrap()
    };
    assert_eq!(start(1), start(0) + Duration::from_secs(delay_s));

    // Simulate a shard that has not reached the second cell, and that later finishes the cell.
    let second = place
        .path(&format!("out/shard-1-of-2/cells/{}", merged["cells"][1]["id"].as_str().unwrap()));
    std::fs::rename(&second, place.path("aside")).unwrap();
    let partial = place.inferload("report out --json").exits(1).says("has not measured all").json();
    assert_eq!(partial["cells"][0], merged["cells"][0]);
    assert!(
        partial["cells"][1]["status"] == "interrupted" && partial["cells"][1]["ttft_ms"].is_null()
    );
    std::fs::rename(place.path("aside"), &second).unwrap();
    assert_eq!(place.inferload("report out --json").exits(0).json(), merged);
}

#[test]
fn a_late_shard_sends_nothing_and_fails_the_merged_cell() {
    let Launch { server, place, start, outputs, .. } = launch(&[], &["--shard 0/2 -c 2 -n 8"]);
    outputs[0].exits(0);
    let sent = server.load().len();
    let late = format!("run --url {} -o out --start-at {start} --shard 1/2 -c 2 -n 8", server.url);
    place.inferload(&late).exits(1).says("late for its start time");
    assert_eq!(server.load().len(), sent);
    for _ in 0..2 {
        place.inferload("report out").exits(1).says("in shard 1/2");
    }
    let cell = &place.json("out/results.json")["cells"][0];
    assert!(cell["error"]["kind"] == "late" && cell["output_tokens_per_s"].is_null(), "{cell:#}");
}

#[test]
fn a_missing_duplicated_or_truncated_shard_is_refused() {
    let place = launch(&[], &["--shard auto -c 2 -n 8"; 2]).place;
    place.inferload("report out/shard-0-of-2").exits(2).says("shard 1/2 is missing");
    place.inferload("report out out/shard-1-of-2").exits(2).says("are the same shard");
    place.inferload("compare out out").exits(2).says("merge them");
    let is_records = |path: &std::path::Path| path.ends_with("requests.jsonl");
    let (path, text) = place.files().into_iter().find(|file| is_records(&file.0)).unwrap();
    std::fs::write(path, &text[..text.len() - 9]).unwrap();
    place.inferload("report out").exits(2).says("has 4 records, but its shard wrote 5");
    assert!(!place.path("out/run.json").exists());
}

#[test]
#[ignore = "needs real time"]
fn shards_with_other_settings_or_files_are_refused() {
    let files =
        [("a/rows", r#"{"prompt":"a"}"#.to_owned()), ("b/rows", r#"{"prompt":"b"}"#.to_owned())];
    for (own, difference) in [
        (["--seed 1", "--seed 2"], "their settings"),
        (["--slo ttft=1s", "--slo ttft=2s"], "their settings"),
        (["--dataset a/rows", "--dataset b/rows"], "their input files"),
    ] {
        let [first, second] = own.map(|own| format!("--shard auto -c 2 -n 2 {own}"));
        launch(&files, &[&first, &second]).place.inferload("report out").exits(2).says(difference);
    }
}

#[test]
fn a_load_that_cannot_be_split_is_refused_before_any_is_sent() {
    let server = Mock::healthy();
    let place = Place::new();
    let start = in_seconds(60).as_second();
    for (flags, remedy) in [
        ("--shard 0/2 -c 4", "give --requests or --duration"),
        ("--shard 0/2 -n 9", "cannot be split among 2"),
        ("--shard 2/2 -n 9", "0/2 and 1/2"),
        ("--shard 0/2 -n 9 -c auto", "a list of levels"),
        ("--shard 0/2 -n 9 -c 2,4", "--start-every"),
        ("--shard 0/2 -d 1m -c 2,4 --start-every 30s", "too short"),
        ("--shard 0/2 -n 9 -c 2,4 --start-every 1m --cache warm", "each cell separately"),
    ] {
        place
            .inferload(&format!("run --url {} --start-at {start} {flags}", server.url))
            .exits(2)
            .says(remedy);
    }
    place.inferload("run --sim --shard 0/2").exits(2).says("--start-at");
    assert!(server.seen.requests.lock().unwrap().is_empty() && place.files().is_empty());
}
