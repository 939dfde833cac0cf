//! A DCGM exporter shows all its host's GPUs, and may go away.

use crate::mock::Mock;
use crate::support::{Place, Run, figure, warns};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Utilisation, MiB in use, and watts.
type Gpu = [u32; 3];

const BUSY: Gpu = [96, 70_000, 600];
const EMPTY: Gpu = [0, 0, 70];
const LOADED_BUT_IDLE: Gpu = [0, 70_000, 100];

const SAMPLED: &str = "-d 1s --input-tokens 64 --output-tokens 4 --sample-every 100ms";

fn page(gpus: &[Gpu]) -> String {
    let mut page = String::new();
    for (index, gpu) in gpus.iter().enumerate() {
        for (name, value) in ["GPU_UTIL", "FB_USED", "POWER_USAGE"].iter().zip(gpu) {
            page += &format!("DCGM_FI_DEV_{name}{{gpu=\"{index}\"}} {value}\n");
        }
    }
    page
}

fn on_host(gpus: &[Gpu], flags: &str) -> Run {
    // The first page is from before the server loaded its model.
    let is_first = AtomicBool::new(true);
    let pages = [page(gpus), page(&vec![EMPTY; gpus.len()])];
    let exporter = Mock::scripted(move |_, response| {
        response.page(200, &pages[usize::from(is_first.swap(false, SeqCst))])
    });
    let server = Mock::start(|_, response| response.complete(5));
    let arguments = format!("--url {} --dcgm-url {} {SAMPLED} {flags}", server.url, exporter.url);
    Run::at(Place::new(), &arguments, 0)
}

#[test]
fn empty_gpus_are_left_out_unless_they_are_asked_for() {
    let gpus = [EMPTY, EMPTY, BUSY, BUSY, EMPTY, EMPTY, EMPTY, EMPTY];
    let names = ["gpu.count", "gpu.utilization.mean", "gpu.power_w"];
    let run = on_host(&gpus, "");
    assert_eq!(names.map(|name| run.figure(name)), [2.0, 96.0, 1200.0]);
    let series = format!("out/cells/{}/series.jsonl", run.cell()["id"].as_str().unwrap());
    assert!(run.place.read(&series).contains("\"power_w\":1200.0") && !run.warns("gpus_idle"));
    let all = on_host(&gpus, "--gpus all");
    assert_eq!(names.map(|name| all.figure(name)), [8.0, 24.0, 1620.0]);
}

#[test]
fn an_idle_gpu_that_holds_a_model_is_included_and_pointed_out() {
    let run = on_host(&[BUSY, LOADED_BUT_IDLE, EMPTY], "");
    assert!(run.figure("gpu.count") == 2.0 && run.warns("gpus_idle"));
    run.output.says("1 of 2 that did no work (index 1)").says("--gpus");
}

/// Three scenarios, whose replies have 1, 2 and 3 tokens. The exporter is down whenever the
/// server's latest request was one that `is_down` picks.
fn with_outage(is_down: fn(&crate::mock::Request) -> Option<bool>) -> Run {
    let flag = Arc::new(AtomicBool::new(false));
    let down = flag.clone();
    let exporter = Mock::scripted(move |_, response| {
        if down.load(SeqCst) { response.page(503, "") } else { response.page(200, page(&[BUSY])) }
    });
    let has_had_load = AtomicBool::new(false);
    let server = Mock::scripted(move |request, response| {
        if has_had_load.fetch_or(request.id().is_some(), SeqCst)
            && let Some(is_down) = is_down(request)
        {
            flag.store(is_down, SeqCst);
        }
        if request.id().is_some() { response.complete(5) } else { response.usual() }
    });
    let place = Place::new();
    let scenarios = [1, 2, 3].map(|tokens| format!("[[scenario]]\noutput-tokens = {tokens}\n"));
    place.write("plan.toml", scenarios.concat());
    let urls = format!("--url {} --dcgm-url {}", server.url, exporter.url);
    Run::at(place, &format!("plan.toml {urls} -d 1s --input-tokens 64 --sample-every 100ms"), 0)
}

#[test]
fn an_exporter_that_is_down_between_scenarios_is_read_again_once_it_is_back() {
    let run = with_outage(|request| Some(request.id().is_none()));
    for cell in &run.cells()[1..] {
        assert!(figure(cell, "gpu.power_w") == 600.0 && warns(cell, "gpus_unread"));
    }
    assert!(!run.warns("gpus_unread"));
    run.output.says("503");
}

#[test]
fn a_cell_without_its_exporter_has_a_warning_in_place_of_gpu_figures() {
    let run = with_outage(|request| {
        request.id()?;
        Some(request.body["max_tokens"] == 2)
    });
    let [first, second, third] = run.cells() else { panic!("{:#}", run.results) };
    assert!(second["gpu"]["power_w"].is_null() || figure(second, "gpu.missed_share") > 0.5);
    assert!(warns(second, "gpus_unread") && !warns(second, "gpu_lost"));
    assert_eq!([first, third].map(|cell| figure(cell, "gpu.power_w")), [600.0; 2]);
}
