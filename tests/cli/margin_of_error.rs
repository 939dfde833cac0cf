//! Cells that run until they reach a margin of error, and estimates of how long a run will take.

use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run, Sim, figure};
use rustix::process::Signal;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const STEADY: &str = "--slots 64 --step 10ms --step-per-request 0 --prefill 0";
const LENGTHS: &str = "--input-tokens 64 --output-tokens 40";

#[test]
#[ignore = "needs real time"]
fn a_cell_cancels_its_cool_down_and_the_next_cell_finds_the_server_idle() {
    let sim = Sim::start(STEADY);
    let run = Run::against(&sim.url, &format!("-c 16,2 {LENGTHS} --within 30% --warmup 16"), 0);
    let [wide, narrow] = run.cells() else { panic!() };
    let records = run.place.records_in("out", wide);
    let cut_off: Vec<_> = records.iter().filter(|record| record["status"] == "cut_off").collect();
    assert!(!cut_off.is_empty() && cut_off.iter().all(|record| record["phase"] == "cooldown"));
    for cell in [wide, narrow] {
        assert!(figure(cell, "precision") <= 0.3 && figure(cell, "requests.cut_off") == 0.0);
        let warnings = cell["warnings"].to_string();
        assert!(
            !warnings.contains("censored") && !warnings.contains("other_traffic"),
            "{warnings}"
        );
    }

    let first = run.place.json("out/results.json");
    let resume =
        format!("run --url {} -c 16,2 {LENGTHS} --within 30% --warmup 16 -o out --resume", sim.url);
    run.place.inferload(&resume).exits(0);
    assert_eq!(run.place.json("out/results.json"), first);
}

#[test]
#[ignore = "needs real time"]
fn a_level_that_a_search_measures_again_does_not_hit_its_own_prompts_in_the_cache() {
    let sim = Sim::start(STEADY);
    let flags = "--rate auto --search-limit 100 --slo ttft.p50=10s --input-tokens 512 --output-tokens 4 --warmup 1";
    let run = Run::against(&sim.url, flags, 0);
    let begun = run.output.stderr.lines().filter(|line| line.starts_with('[')).count();
    assert!(begun > run.cells().len(), "{}", run.output.stderr);
    for cell in run.cells() {
        for record in run.place.records_in("out", cell) {
            assert!(record["cached_tokens"].as_u64() < Some(100), "{record}");
        }
    }
}

#[test]
#[ignore = "needs real time"]
fn only_percentiles_that_the_sample_supports_are_shown_but_all_are_saved() {
    let sim = Sim::start(STEADY);
    let few = Run::against(&sim.url, &format!("-c 1 {LENGTHS} --within 50% -n 12 --warmup 1"), 0);
    assert!(few.figure("ttft_ms.p99") > 0.0);
    let table = few.place.read("out/results.md");
    assert!(table.contains("TTFT p50") && !table.contains("/p95"), "{table}");

    let flags = format!("-c 32 {LENGTHS} --within 50% --min-requests 100 --warmup 32");
    let many = Run::against(&sim.url, &flags, 0);
    assert!(many.figure("requests.ok") >= 100.0);
    assert!(many.place.read("out/results.md").contains("TTFT p50/p95"));
}

#[test]
fn a_dry_run_estimates_the_time_from_an_earlier_run() {
    let sim = Sim::start(STEADY);
    let earlier = Run::against(&sim.url, &format!("-c 4 -n 8 {LENGTHS}"), 0);
    let plan = format!("run --url {} -c 4 -n 400 {LENGTHS} --dry-run", sim.url);
    // Expect 100 turnovers, plus less than one for the warm-up and less than one for the last requests.
    earlier.place.inferload(&plan).exits(0).says("--like DIR");
    let timed = earlier.place.inferload(&format!("{plan} --like out --json")).exits(0).json();
    let turnovers = figure(&timed, "seconds") / (earlier.figure("e2e_ms.mean") / 1e3);
    assert!((101.0..102.0).contains(&turnovers), "{turnovers}");
    let seconds_with = |flags: &str| {
        let line = format!("{plan} {flags} --like out --json");
        figure(&earlier.place.inferload(&line).exits(0).json(), "seconds")
    };
    // Each turnover is now a conversation with a pause of a minute.
    assert!(seconds_with("--turns 2 --think-time 1m") > 6000.0);
    assert!(seconds_with("--input-tokens 64k") > 2.0 * figure(&timed, "seconds"));
    earlier.place.inferload(&format!("{plan} --like nowhere")).exits(2).says("nowhere");
}

#[test]
fn an_impossible_margin_of_error_is_refused_before_any_load() {
    for (flags, remedy) in [
        ("--within 0%", "--within"),
        ("--within 3% --min-requests 100 -n 50", "lower it, or remove --requests"),
        ("--min-requests 100 -d 1s", "add --within"),
    ] {
        Place::new().inferload(&format!("run --sim {flags}")).exits(2).says(remedy);
    }
}

#[test]
#[ignore = "needs real time"]
fn a_failure_in_a_speed_check_makes_a_level_long_enough_to_show_failures() {
    let sent = AtomicUsize::new(0);
    let mock = Mock::scripted(move |request, response| {
        let is_a_check = String::from_utf8_lossy(&request.bytes).contains("lighthouse");
        match request.index() {
            Some(index) if index % 30 == 29 => response.page(500, "no"),
            Some(_) => response.complete(20),
            None if is_a_check && sent.fetch_add(1, SeqCst) == 2 => response.page(500, "no"),
            None => response.usual(),
        }
    });
    let run = Run::against(&mock.url, "-c 4 --output-tokens 8 --within 50% --warmup 4", 0);
    assert!(run.figure("requests.failed") >= 3.0, "{}", run.output.stdout);
}

#[test]
#[ignore = "needs real time"]
fn a_run_that_is_interrupted_before_its_server_is_known_to_be_stable_says_so() {
    let sim = Sim::start(STEADY);
    let place = Place::new();
    let run = place.spawn(&format!("run --url {} -c 2 {LENGTHS} --within 50% -o out", sim.url));
    wait_until(|| {
        let cells = std::fs::read_dir(place.path("out/cells")).into_iter().flatten().flatten();
        let mut files =
            cells.filter_map(|cell| std::fs::read_to_string(cell.path().join("cell.json")).ok());
        files.any(|file| file.contains("is_current"))
    });
    run.signal(Signal::INT);
    run.wait().exits(130).says("repeat its command with -o FOLDER --resume");
}
