//! A DCGM exporter shows all the GPUs of its host, and may become unavailable.

use super::{FEW_READINGS, SAMPLED};
use crate::mock::{Mock, Request, wait_for_more};
use crate::support::{Place, Run, figure, warns};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Utilisation, MiB in use, and watts.
type Gpu = [u32; 3];

const BUSY: Gpu = [96, 70_000, 600];
const EMPTY: Gpu = [0, 0, 70];
const LOADED_BUT_IDLE: Gpu = [0, 70_000, 100];

fn page(gpus: &[Gpu]) -> String {
    let mut page = String::new();
    for (index, gpu) in gpus.iter().enumerate() {
        for (name, value) in ["GPU_UTIL", "FB_USED", "POWER_USAGE"].iter().zip(gpu) {
            page += &format!("DCGM_FI_DEV_{name}{{gpu=\"{index}\"}} {value}\n");
        }
    }
    page
}

/// A server whose measured requests each last until the exporter has been read `readings` times.
pub fn held_for(readings: usize, exporter: &Mock) -> Mock {
    let asked = exporter.seen.clone();
    Mock::start(move |request, response| {
        if request.is_measured() {
            wait_for_more(readings, || asked.requests.lock().unwrap().len());
        }
        response.complete(0);
    })
}

fn on_host(gpus: &[Gpu], flags: &str) -> Run {
    // The first page is from before the server loaded its model.
    let is_first = AtomicBool::new(true);
    let pages = [page(gpus), page(&vec![EMPTY; gpus.len()])];
    let exporter = Mock::scripted(move |_, response| {
        response.page(200, &pages[usize::from(is_first.swap(false, SeqCst))])
    });
    let server = held_for(FEW_READINGS, &exporter);
    Run::against(&server.url, &format!("--dcgm-url {} {flags}", exporter.url), 0)
}

#[test]
fn empty_gpus_are_excluded_unless_they_are_requested() {
    let gpus = [EMPTY, EMPTY, BUSY, BUSY, EMPTY, EMPTY, EMPTY, EMPTY];
    let names = ["gpu.count", "gpu.utilization.mean", "gpu.power_w"];
    let run = on_host(&gpus, SAMPLED);
    assert_eq!(names.map(|name| run.figure(name)), [2.0, 96.0, 1200.0]);
    let series = format!("out/cells/{}/series.jsonl", run.cell()["id"].as_str().unwrap());
    assert!(run.place.read(&series).contains("\"power_w\":1200.0") && !run.warns("gpus_idle"));
    let all = on_host(&gpus, &format!("{SAMPLED} --gpus all"));
    assert_eq!(names.map(|name| all.figure(name)), [8.0, 24.0, 1620.0]);
}

#[test]
fn an_idle_gpu_that_holds_a_model_is_included_with_a_warning() {
    let run = on_host(&[BUSY, LOADED_BUT_IDLE, EMPTY], SAMPLED);
    assert!(run.figure("gpu.count") == 2.0 && run.warns("gpus_idle"));
    run.output.says("1 of 2 GPUs did no work (index 1)").says("--gpus");
}

/// Runs three scenarios, whose replies have 1, 2 and 3 tokens. After each request to the server,
/// `is_down` says whether the exporter is down. None keeps the exporter's state.
fn with_outage(flags: &str, is_down: fn(&Request) -> Option<bool>) -> Run {
    let flag = Arc::new(AtomicBool::new(false));
    let down = flag.clone();
    let exporter = Mock::scripted(move |_, response| {
        if down.load(SeqCst) { response.page(503, "") } else { response.page(200, page(&[BUSY])) }
    });
    let asked = exporter.seen.clone();
    let has_had_load = AtomicBool::new(false);
    let server = Mock::scripted(move |request, response| {
        if has_had_load.fetch_or(request.id().is_some(), SeqCst)
            && let Some(is_down) = is_down(request)
        {
            flag.store(is_down, SeqCst);
        }
        if request.is_measured() {
            // With 12 readings, a reading from before the exporter's change is under 10% of the total.
            wait_for_more(12, || asked.requests.lock().unwrap().len());
        }
        response.usual()
    });
    let place = Place::new();
    let scenarios = [1, 2, 3].map(|tokens| format!("[[scenario]]\noutput-tokens = {tokens}\n"));
    place.write("plan.toml", scenarios.concat());
    let urls = format!("--url {} --dcgm-url {}", server.url, exporter.url);
    Run::at(place, &format!("plan.toml {urls} {flags}"), 0)
}

#[test]
#[ignore = "needs real time"]
fn an_exporter_that_is_down_between_scenarios_is_read_again_once_it_is_back() {
    let run = with_outage(SAMPLED, |request| Some(request.id().is_none()));
    for cell in &run.cells()[1..] {
        assert!(figure(cell, "gpu.power_w") == 600.0 && warns(cell, "gpus_unread"));
    }
    assert!(!run.warns("gpus_unread"));
    run.reports("503");
}

#[test]
#[ignore = "needs real time"]
fn a_cell_without_its_exporter_has_a_warning_in_place_of_gpu_figures() {
    let run = with_outage(SAMPLED, |request| {
        request.id()?;
        Some(request.body["max_tokens"] == 2)
    });
    let [first, second, third] = run.cells() else { panic!("{:#}", run.results) };
    assert!(second["gpu"]["power_w"].is_null() || figure(second, "gpu.missed_share") > 0.5);
    assert!(warns(second, "gpus_unread") && !warns(second, "gpu_lost"));
    assert_eq!([first, third].map(|cell| figure(cell, "gpu.power_w")), [600.0; 2]);
}
