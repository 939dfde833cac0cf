//! The health of GPUs, and which GPUs are the server's.

use super::exporter::held_for;
use super::{FEW_READINGS, SAMPLED, on_gpus, stand_in};
use crate::mock::Mock;
use crate::support::{Place, Run, Sim, figure};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The codes of a cell's warnings about GPUs.
fn gpu_warnings(cell: &Value) -> Vec<&str> {
    let codes = cell["warnings"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap());
    codes.filter(|code| code.starts_with("gpu") || *code == "throttled").collect()
}

/// Checks one state of the stand-in driver: the exit code of `--require-healthy`, the warnings, and a phrase of the
/// output.
#[track_caller]
fn check(machine: &str, fault: &str, exit: i32, warnings: &[&str], phrase: &str) {
    let machine = format!("{machine} STAND_IN_FAULT={fault}");
    let (cell, _, output) =
        on_gpus(&machine, FEW_READINGS, &format!("{SAMPLED} --require-healthy"));
    assert_eq!(gpu_warnings(&cell), warnings, "{fault}");
    output.exits(exit).says(phrase);
}

#[test]
#[ignore = "needs real time"]
fn a_healthy_node_passes_without_a_warning_even_at_its_power_limit() {
    for fault in ["none", "at-power-limit"] {
        check("b300", fault, 0, &[], "PASS. No fault was found on 8 GPUs.");
        check("gb10", fault, 0, &[], "Not checked, because there was no reading: ECC errors");
    }
}

#[test]
fn a_busy_clock_is_compared_with_the_rated_clock_and_with_the_other_gpus() {
    let slow = &["gpu_slow"];
    check("b300", "slow", 1, slow, "GPU 3 ran at 900 MHz under load, but is rated for 2,032 MHz");
    check("b300", "locked", 1, slow, "GPUs 1, 2, 3, 4, 5, 6 and 7 have the same kind of fault");
    check("gb10", "locked", 1, slow, "GPU 0 ran at 799 MHz");
    check("b300", "slower-than-others", 1, slow, "while the other GPUs ran at 2,000 MHz");
    check("b300", "low-power-limit", 1, slow, "GPU 3 is limited to 700 W");
}

#[test]
#[ignore = "needs real time"]
fn a_new_error_or_a_failed_remap_fails_the_node() {
    let unhealthy = &["gpu_unhealthy"];
    check("b300", "xid-79", 1, unhealthy, "GPU 3 reported Xid 79");
    check("b300", "xid-94", 1, unhealthy, "GPU 3 reported Xid 94");
    check("b300", "ecc", 1, unhealthy, "new uncorrectable ECC error");
    check("b300", "remap", 1, unhealthy, "GPU 3 could not remap");
    check("b300", "hot", 1, unhealthy, "GPU 3 reached 92 °C");
    check("b300", "pcie", 1, unhealthy, "PCIe replays per minute");
    check("b300", "nvlink", 1, unhealthy, "new NVLink error");
}

#[test]
fn an_old_error_or_an_xid_of_the_application_does_not_fail_the_node() {
    check("b300", "old-ecc", 0, &["gpu_notice"], "had 2 uncorrectable ECC errors before this run");
    check("b300", "xid-31", 0, &["gpu_notice"], "does not mean a hardware fault");
}

#[test]
#[ignore = "needs real time"]
fn a_missing_reading_is_never_a_pass() {
    check("b300", "no-ecc-reading", 3, &[], "NOT CHECKED. No fault was found on 8 GPUs.");
    check("b300", "no-nvlink-reading", 3, &[], "there was no reading: NVLink errors");
    check("b300", "mig", 3, &[], "MIG mode does not report its utilisation");
    check("b300", "mismatch", 3, &["gpus_unread"], "different versions");
}

#[test]
fn a_gpu_that_was_lost_before_the_run_is_reported() {
    check("b300", "lost-before", 1, &["gpu_lost"], "GPU 3 is missing");
    check("b300 STAND_IN_BUSY=0", "lost-before", 1, &["gpu_lost"], "GPU 3 is missing");
}

#[test]
fn a_run_without_gpu_readings_is_silent_unless_health_is_required() {
    let url = Mock::healthy().url;
    assert!(gpu_warnings(Run::against(&url, "-n 1 --gpus none", 0).cell()).is_empty());
    let run = Run::against(&url, "-n 1 --gpus none --require-healthy", 3);
    assert_eq!(run.results["node"]["checks"][2]["status"], "not_checked");
    assert!(run.results["node"]["passed"].is_null());
}

#[test]
fn check_shows_each_gpu_and_its_faults() {
    let sim = Sim::start("");
    let check = |fault: &str, flags: &str| {
        let machine = stand_in(&format!("b300 STAND_IN_FAULT={fault}"));
        Place::new().spawn_after(&machine, &format!("check --url {} {flags}", sim.url)).wait()
    };
    check("remap", "").exits(0).says("1650025000007").says("GPU 3 could not remap");
    check("mismatch", "").exits(0).says("different versions");
    let gpus = check("none", "--json").json()["gpu"]["devices"].take();
    assert_eq!([&gpus[7]["rated_clock_mhz"], &gpus[7]["power_limit_w"]], [2032.0, 1100.0]);
}

/// Runs with an exporter that shows two B300s with the default fields. `later` replaces values of GPU 1 after the
/// first page.
fn with_exporter(later: &'static [(&str, u32)], code: i32) -> Run {
    const HEALTHY: [(&str, u32); 8] = [
        ("GPU_UTIL", 97),
        ("FB_USED", 200_000),
        ("POWER_USAGE", 900),
        ("SM_CLOCK", 1900),
        ("GPU_TEMP", 70),
        ("XID_ERRORS", 0),
        ("ROW_REMAP_FAILURE", 0),
        ("PCIE_REPLAY_COUNTER", 0),
    ];
    let is_first = AtomicBool::new(true);
    let exporter = Mock::scripted(move |_, response| {
        let later = if is_first.swap(false, SeqCst) { &[] } else { later };
        let line = |gpu, name, value| {
            format!(
                "DCGM_FI_DEV_{name}{{gpu=\"{gpu}\",modelName=\"NVIDIA B300 SXM6 AC\"}} {value}\n"
            )
        };
        let mut page = String::new();
        for (name, value) in HEALTHY {
            let changed = later.iter().find(|(changed, _)| *changed == name);
            page += &(line(0, name, value) + &line(1, name, changed.map_or(value, |it| it.1)));
        }
        response.page(200, page);
    });
    let server = held_for(FEW_READINGS, &exporter);
    Run::against(
        &server.url,
        &format!("{SAMPLED} --require-healthy --dcgm-url {}", exporter.url),
        code,
    )
}

#[test]
fn an_exporter_shows_faults_but_its_default_fields_cannot_pass_a_gpu() {
    let healthy = with_exporter(&[], 3);
    assert!(gpu_warnings(healthy.cell()).is_empty());
    let health = &healthy.cell()["gpu"]["devices"][0]["health"];
    assert_eq!(
        [&health["throttling"], &health["ecc"], &health["clock"]],
        [&json!(null), &json!(null), &json!(true)]
    );
    healthy.output.says("throttling");

    let faulty = with_exporter(&[("SM_CLOCK", 900), ("GPU_TEMP", 91), ("XID_ERRORS", 79)], 1);
    assert_eq!(gpu_warnings(faulty.cell()), ["gpu_unhealthy", "gpu_unhealthy", "gpu_slow"]);
    assert_eq!(faulty.results["node"]["gpus"][0]["health"]["xid"], true);
}

/// The GPUs that one server is costed as. The server says that it has these sizes, as SGLang does.
fn costed_gpus(machine: &str, sizes: Value, flags: &str) -> (f64, Value) {
    let server = Mock::scripted(move |request, response| match request.path.as_str() {
        "/v1/models" => {
            response.page(200, json!({ "data": [{ "id": "m", "owned_by": "sglang" }] }).to_string())
        }
        "/server_info" | "/get_server_info" => response.page(200, sizes.to_string()),
        _ => response.usual(),
    });
    let place = Place::new();
    let arguments = format!(
        "run --url {} -n 40 --output-tokens 4 --slo e2e.p50=100s --gpu-price 1 --json {flags}",
        server.url
    );
    let results = place.spawn_after(&stand_in(machine), &arguments).wait().exits(0).json();
    (figure(&results, "curves.0.capacity.gpus_per_server"), results["cells"][0].clone())
}

#[test]
#[ignore = "needs real time"]
fn a_server_has_the_gpus_that_it_states_before_labels_and_telemetry() {
    let tp2 = || json!({ "tp_size": 2 });
    let labels = "--label tp=8 --label dp=8";
    let dp_attention = json!({ "tp_size": 8, "dp_size": 8, "enable_dp_attention": true });
    for (machine, sizes, flags, gpus) in [
        ("b300 STAND_IN_BUSY=01234567", tp2(), "", 2.0),
        ("gb10", tp2(), "", 2.0),
        ("b300", dp_attention, labels, 8.0),
        ("b300", tp2(), "--gpus-per-server 4", 4.0),
    ] {
        let (costed, cell) = costed_gpus(machine, sizes, flags);
        assert_eq!((costed, gpu_warnings(&cell)), (gpus, vec!["gpu_count"]), "{machine}");
    }
    let (costed, cell) = costed_gpus("b300 STAND_IN_BUSY=45", tp2(), "");
    assert_eq!((costed, gpu_warnings(&cell)), (2.0, vec![]));
}

#[test]
#[ignore = "needs real time"]
fn an_inherited_list_of_visible_devices_selects_the_gpus() {
    let place = Place::new();
    place.write("plan.toml", r#"server.command = ["{{inferload}}", "sim", "--port", "{{port}}"]"#);
    let machine = "b300 STAND_IN_BUSY=01234567 CUDA_VISIBLE_DEVICES=1,3";
    let started = place.spawn_after(&stand_in(machine), "run plan.toml -n 1 --json").wait().json();
    let (by_url, ..) = on_gpus(machine, 0, "-n 1");
    for cell in [&started["cells"][0], &by_url] {
        assert_eq!(["count", "devices.1.index"].map(|name| figure(&cell["gpu"], name)), [2.0, 3.0]);
    }
}

#[test]
fn a_retry_does_not_remove_the_evidence_of_a_gpu_error() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let server = Mock::start({
        let is_broken = is_broken.clone();
        move |request, response| {
            if request.is_measured() && is_broken.load(SeqCst) {
                response.page(500, "CUDA error")
            } else {
                response.complete(0)
            }
        }
    });
    let place = Place::new();
    let run = |fault: &str, flags: &str| {
        let arguments = format!("run --url {} -n 2 --require-healthy -o out {flags}", server.url);
        place.spawn_after(&stand_in(&format!("b300 STAND_IN_FAULT={fault}")), &arguments).wait()
    };
    run("xid-94", "").exits(1).says("Xid 94");
    is_broken.store(false, SeqCst);
    run("none", "--resume --retry-failed").exits(1).says("Xid 94");
}

#[test]
fn a_hardware_error_of_a_gpu_that_the_server_does_not_use_fails_the_node() {
    let on_gpu_0 = "b300 STAND_IN_BUSY=0";
    check(on_gpu_0, "xid-79", 1, &["gpu_unhealthy"], "GPU 3 reported Xid 79");
    check(on_gpu_0, "remap", 1, &["gpu_unhealthy"], "GPU 3 could not remap");
    // An idle GPU may have a low clock.
    check(on_gpu_0, "slow", 0, &[], "No fault was found on 1 of the host's 8 GPUs.");
    let machine = "b300 STAND_IN_FAULT=xid-79";
    let (cell, ..) = on_gpus(machine, FEW_READINGS, &format!("{SAMPLED} --gpus 0"));
    assert!(gpu_warnings(&cell).is_empty());
}
