//! The network's round trip. `scripts/delayed_link.py` measures it over a link with a real delay.

use crate::recorded::{Server, record};
use crate::support::{Place, Run, Sim, warns};
use serde_json::Value;

#[test]
fn loopback_has_a_round_trip_and_no_warning() {
    let sim = Sim::start("--latency 200ms");
    for flags in ["--http 1.1", "--http 2"] {
        let run =
            Run::against(&sim.url, &format!("-c 2 -n 2 --warmup 0 --output-tokens 2 {flags}"), 0);
        // The server's 200 ms are not part of the round trip.
        assert!(run.figure("client.round_trip_ms") < 10.0 && !run.warns("network_delay"));
    }
}

/// Records a run with a TTFT of about 20 ms, as if its round trip had this length. Returns the cell.
fn at_distance(place: &Place, folder: &str, round_trip_us: u64) -> Value {
    record(place, folder, &[Server::with_step(20)], "-c 2 -n 40 --output-tokens 8");
    let id = place.json(&format!("{folder}/run.json"))["cells"][0]["id"].take();
    let file = format!("{folder}/cells/{}/cell.json", id.as_str().unwrap());
    let mut cell = place.json(&file);
    cell["account"]["workers"] =
        serde_json::json!([{ "connections": { "round_trip_us": round_trip_us } }]);
    place.write(&file, cell.to_string());
    place.inferload(&format!("report {folder}")).exits(0);
    place.json(&format!("{folder}/results.json"))["cells"][0].take()
}

#[test]
fn a_round_trip_that_is_a_large_part_of_ttft_is_reported() {
    let place = Place::new();
    assert!(!warns(&at_distance(&place, "near", 600), "network_delay"));
    let far = at_distance(&place, "far", 10_000);
    assert!(warns(&far, "network_delay") && far["client"]["round_trip_ms"] == 10.0);
    assert!(
        place.read("far/results.md").contains("round trip of 10.0 ms is 50% of the median TTFT")
    );
}

#[test]
fn runs_at_different_distances_are_an_unfair_comparison() {
    let place = Place::new();
    for (folder, round_trip_us) in [("near", 50), ("far", 10_000), ("also-far", 10_400)] {
        at_distance(&place, folder, round_trip_us);
    }
    place.inferload("compare near far -o a").says("round trips differ");
    assert!(!place.inferload("compare far also-far -o b").exits(0).has("round trips differ"));
}
