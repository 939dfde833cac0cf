//! The bytes that a run writes grow only linearly with the run.

use crate::mock::Mock;
use crate::support::{Place, Run};

/// Runs the binary with these arguments, and returns how many bytes it wrote, to files and sockets.
fn bytes_written(place: &Place, arguments: &str) -> usize {
    // The shell's I/O count includes the children that the shell has waited for.
    let count = r#"{ "$0" "$@" >/dev/null; grep wchar /proc/$$/io; exit; }"#;
    let output = place.spawn_after(count, arguments).wait();
    output.stdout.trim().trim_start_matches("wchar: ").parse().unwrap()
}

fn folder_size(place: &Place) -> usize {
    place.files().iter().map(|(_, text)| text.len()).sum()
}

#[test]
#[ignore = "needs real time"]
fn all_writing_stays_within_a_few_times_the_folder() {
    let url = Mock::healthy().url;
    let sweep = "concurrency = [1, 2]\nrepeats = 30";
    let many_servers = "[[scenario]]\nconcurrency = [1, 2]\n".repeat(30);
    for cells in [sweep, &many_servers] {
        let place = Place::new();
        place.write("prompts.txt", "Hello\n");
        place.write("plan.toml", format!("requests = 2\ndataset = \"prompts.txt\"\n{cells}"));
        let written = bytes_written(&place, &format!("run plan.toml --url {url} -o out"));
        assert_eq!(super::statuses(&place.json("out/results.json")), ["ok"; 60]);
        let size = folder_size(&place);
        assert!(written < 3 * size, "{written} bytes for a folder of {size}");
    }
}

#[test]
fn a_large_report_grows_by_under_2_kb_per_cell() {
    let flags = "-n 40 --input-tokens 64 --output-tokens 2";
    let run = Run::at(Place::new(), &format!("--url {} {flags}", Mock::healthy().url), 0);
    let original = format!("out/cells/{}", run.cell()["id"].as_str().unwrap());
    let records = run.place.read(&format!("{original}/requests.jsonl"));
    let mut cell = run.place.json(&format!("{original}/cell.json"));
    let mut size_with = |levels: std::ops::RangeInclusive<u32>| {
        for level in levels {
            cell["settings"]["load"]["concurrency"] = level.into();
            std::fs::create_dir(run.place.path(&format!("out/cells/{level}"))).unwrap();
            run.place.write(&format!("out/cells/{level}/cell.json"), cell.to_string());
            run.place.write(&format!("out/cells/{level}/requests.jsonl"), &records);
        }
        run.place.inferload("report out").exits(0);
        run.place.read("out/report.html").len()
    };
    let smaller = size_with(2..=120);
    let larger = size_with(121..=220);
    assert!((100..2000).contains(&((larger - smaller) / 100)), "{smaller}, then {larger}");
}
