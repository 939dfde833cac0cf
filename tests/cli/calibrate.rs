//! `inferload calibrate`. Its results depend on the machine, so these tests check only their structure.

use crate::support::{Place, figure};

#[test]
#[ignore = "needs real time"]
fn calibrate_measures_several_loads_and_leaves_no_files() {
    let place = Place::new();
    let output = place.spawn_after("export TMPDIR=$PWD", "calibrate --json").wait();
    let found = output.json();
    output.exits(found["ceiling"].is_null().into());
    let stages = found["stages"].as_array().unwrap();
    assert_eq!([0, 1].map(|stage| figure(&stages[stage], "concurrency")), [1.0, 32.0]);
    // An error that included the simulator's 10 ms step would mean that the subtraction is wrong.
    assert!(figure(&stages[0], "gap_error_ms.p50") < 5.0, "{found:#}");
    assert!(figure(&stages[0], "send_lag_ms.count") > 0.0);
    assert_eq!(place.files(), []);
}

#[test]
fn a_cpu_that_does_not_exist_is_refused() {
    Place::new().inferload("calibrate --cpus 1000").exits(2).says("--cpus");
}
