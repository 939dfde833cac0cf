//! Calibration: ordinary runs against a simulator in another process, checked against its record.

use crate::analysis::accuracy::{Calibration, Errors, Stage};
use crate::campaign::{self, Destination};
use crate::engine::live::Live;
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::launch::{Launch, PORT};
use crate::model::record::Record;
use crate::model::time::{Nanos, SECOND};
use crate::plan::Plan;
use crate::plan::file::{Arm, flags};
use crate::plan::settings::Settings;
use crate::plan::units::Cpus;
use crate::progress::Progress;
use crate::sim::truth::Line;
use crate::store::lines;
use crate::sys::clock;
use anyhow::{Context, Result, bail};
use clap::FromArgMatches;
use std::collections::HashMap;

const STAGE_TIME: &str = "2s";
/// No stage begins after this long, so that a slow host too has its answer within 30 s.
const LATEST_STAGE: Nanos = 24 * SECOND;

/// Streams, and the milliseconds between their tokens: loads like those of real servers.
const CONCURRENCIES: [(u32, f64); 4] = [(1, 10.0), (32, 10.0), (256, 10.0), (1024, 40.0)];
const OPEN_LOOP_RATE: u32 = 500;
/// Then the event rate doubles, until the client or the simulator gives out.
const CLIMB_STREAMS: u32 = 256;
const CLIMB_STEPS_MS: [f64; 5] = [5.0, 2.5, 1.25, 0.625, 0.3125];

/// The stages say for themselves what they are doing.
struct Quiet;

impl Progress for Quiet {
    fn status(&self, _: &str) {}
    fn notice(&self, _: &str) {}
    fn cell_begins(&self, _: &Cell, _: usize, _: Option<usize>) {}
    fn tick(&self, _: &Live) {}
}

/// Gives None if it was interrupted.
pub fn run(
    cpus: Option<&Cpus>,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<Option<Calibration>> {
    // A closed loop keeps its usual warm-up, or it would move in waves that no real run has.
    let closed = |streams: u32| (format!("-c {streams}"), streams);
    let loads = CONCURRENCIES
        .map(|(streams, step_ms)| (closed(streams), step_ms, false))
        .into_iter()
        .chain([((format!("--rate {OPEN_LOOP_RATE} --warmup 0"), 1024), 10.0, false)])
        .chain(CLIMB_STEPS_MS.map(|step_ms| (closed(CLIMB_STREAMS), step_ms, true)));
    let (deadline, mut stages) = (clock::now() + LATEST_STAGE, Vec::new());
    for ((load, slots), step_ms, climbs) in loads.take_while(|_| clock::now() < deadline) {
        progress.status(&format!("Calibrating: {load}, with a token every {step_ms} ms"));
        let measure = || stage(&load, slots, step_ms, cpus, interrupt);
        let stage = match measure() {
            // A real limit shows again, and a passing disturbance does not.
            Ok(first) if !first.doubts.is_empty() && clock::now() < deadline => measure(),
            first => first,
        };
        if interrupt.is_raised() {
            return Ok(None);
        }
        let stage = stage?;
        let gave_out = !stage.doubts.is_empty() || stage.step_ms > Some(1.5 * step_ms);
        stages.push(stage);
        if climbs && gave_out {
            break;
        }
    }
    Ok(Some(Calibration::new(stages)))
}

fn stage(
    load: &str,
    slots: u32,
    step_ms: f64,
    cpus: Option<&Cpus>,
    interrupt: &Interrupt,
) -> Result<Stage> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let (truth_path, out) = (scratch.path().join("truth.jsonl"), scratch.path().join("run"));
    let engine = format!(
        "sim --port {PORT} --slots {slots} --prefill 0 --step {step_ms}ms --step-per-request 0 --truth"
    );
    let command = [std::env::current_exe()?.display().to_string()]
        .into_iter()
        .chain(engine.split(' ').map(str::to_owned))
        .chain([truth_path.display().to_string()]);
    let launch = Launch {
        command: command.collect(),
        url: format!("127.0.0.1:{PORT}"),
        ..Launch::default()
    };
    // Replies short enough that most of them end within the stage.
    let tokens = (640.0 / step_ms).clamp(24.0, 512.0) as u32;
    let words = format!(
        "{load} -d {STAGE_TIME} --drain 0s --threads 1 --gpus none --wait 10s \
         --input-tokens 128 --output-tokens {tokens}"
    );
    let mut settings =
        Settings::from_arg_matches(&flags::command().try_get_matches_from(words.split(' '))?)?;
    settings.client.cpus = cpus.cloned();
    let plan =
        Plan::new(vec![Arm { labels: Default::default(), settings, launch: Some(launch) }], &[])?;
    let finished = campaign::run(&plan, Destination::New(Some(&out)), &[], interrupt, &Quiet)?;
    let cell = finished.results.cells.first().context("the simulator was not measured")?;
    if let (None, Some(failure)) = (&cell.started_at, &cell.error) {
        bail!("the simulator could not be measured: {failure}");
    }
    let (mut truth, mut errors) = (HashMap::new(), Errors::default());
    lines::read(&truth_path, |line: Line| drop(truth.insert(line.id, line.events_ns)))?;
    lines::read(&finished.folder.requests_path(&cell.id), |record: Record| {
        errors.add(&record, truth.get(&record.id).map_or(&[], Vec::as_slice));
    })?;
    Ok(errors.stage(cell))
}
