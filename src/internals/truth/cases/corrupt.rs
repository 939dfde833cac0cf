//! A server that is fastest where its output is corrupt.

use crate::internals::truth::model::Model;
use crate::internals::truth::virtual_run::run;
use crate::internals::truth::writer::{Corruption, Fault, Writer};
use crate::sim::Settings;

/// A server whose output is corrupt above 12 streams. Its throughput keeps rising far beyond 12
/// streams.
fn corrupt_above_12() -> Model {
    let corruption = Some(Corruption { fault: Fault::Garbled, share: 0.3, above: 12 });
    Model {
        writer: Writer { corruption, ..Writer::default() },
        ..Model::plain(Settings::default(), 64, 48)
    }
}

#[test]
fn a_corrupt_level_is_not_a_sweet_spot_and_does_not_count_as_capacity() {
    let flags = "-c 4,8,16,32 --slo e2e.p50=1m --users 64 --check-outputs";
    let results = run(&corrupt_above_12(), "run", flags).results();
    let curve = &results["curves"][0];
    for answer in ["correct_up_to", "sweet_spot", "highest_within_slo"] {
        assert_eq!(curve[answer]["concurrency"], 8, "{answer}");
    }
    assert_eq!([&curve["capacity"]["users_per_server"], &curve["capacity"]["servers"]], [8, 8]);
}

#[test]
fn a_search_ends_below_the_corrupt_levels() {
    for flags in ["-c auto --check-outputs", "-c auto --slo e2e.p50=1m --check-outputs"] {
        let ran = run(&corrupt_above_12(), "run", flags);
        let curve = &ran.results()["curves"][0];
        let answer = if flags.contains("--slo") { "highest_within_slo" } else { "sweet_spot" };
        let streams = curve[answer]["concurrency"].as_u64();
        assert!(streams.is_some_and(|streams| (10..=12).contains(&streams)), "{}", ran.text());
    }
}
