//! Measuring one cell, and saving its records and its outcome.

use super::referee::Referee;
use super::visit::Visit;
use super::{Run, resume};
use crate::engine::live::Live;
use crate::engine::{self, Ending, Observer};
use crate::model::cell::Cell;
use crate::model::failure::{Failure, FailureKind};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::record::{Phase, Record, Status};
use crate::model::sample::{EngineReading, Quantity, Sample};
use crate::model::shard::Shard;
use crate::model::time::{self, Nanos, timestamp};
use crate::progress::Progress;
use crate::protocol::api::Api;
use crate::server::kinds;
use crate::server::session::{Obstacle, Session, wants};
use crate::store::lines::LineWriter;
use crate::sys::clock;
use crate::telemetry::{self, Sampler};
use anyhow::Result;
use jiff::Timestamp;
use std::time::Duration;

/// Connections are opened this long before an agreed start. Servers close them after five seconds.
const LEAD: Duration = Duration::from_secs(3);

pub fn cell(
    visit: &Visit,
    session: &mut Session,
    cell: &Cell,
    position: usize,
) -> Result<CellFile> {
    let Visit { run, scenario, inputs, party, number, turn, had_failures, .. } = visit;
    let inputs = inputs.of(&cell.work);
    let progress = run.progress;
    let check = session.check(&cell.work.model, progress);
    let wanted = |fields: &crate::model::field::Fields| {
        fields.iter().copied().filter(|&field| wants(&cell.work, field)).collect()
    };
    let mut file = CellFile {
        id: cell.id(),
        position,
        settings: cell.clone(),
        server: check.identity.clone(),
        fields: wanted(&check.fields),
        left_out: wanted(&check.left_out),
        http: session.target.http,
        gpus: session.inventory().cloned(),
        gpu_error: session.gpu_error.clone(),
        labels: scenario.labels.clone(),
        goals: scenario.goals.clone(),
        launch: session.process.as_ref().map(|process| process.record()),
        setup: resume::setup(run.plan, scenario, session.target, inputs),
        shard: run.plan.shard,
        ..CellFile::default()
    };
    let shard = run.plan.shard.unwrap_or(Shard::WHOLE);
    let prepared = match change_of_server(visit, &file)? {
        Some(obstacle) => Err(obstacle),
        None => session.prepare(cell, inputs, scenario.salt_or(&run.salt), progress)?,
    };
    let prepared = match prepared {
        // The cache is the server's, so one shard warms it for all.
        Ok(workload) if shard.index == 0 => {
            session.prime(&workload, progress)?.map_or(Ok(workload), Err)
        }
        other => other,
    };
    let agreed = run.plan.timetable.map(|timetable| timetable.of(*turn));
    let prepared = prepared
        .and_then(|workload| Ok((workload, agreed.map(|start| wait_for(start, run)).transpose()?)));
    run.folder.clear_cell(&file.id)?;
    party.wait();
    let (endpoint, interrupt) = (&session.client.endpoint, &session.client.interrupt);
    let (workload, start) = match prepared {
        Ok(ready) => ready,
        Err((status, failure)) => {
            if !interrupt.is_raised() {
                (file.status, file.error) = (status, Some(failure));
            }
            return run.folder.write_cell(&file).map(|()| file);
        }
    };
    file.workload = workload.facts.clone();
    run.folder.write_cell(&file)?;
    let setup = engine::Setup {
        cell: &workload.cell,
        workload: &workload,
        endpoint,
        uri: endpoint.uri(&format!("{}{}", endpoint.address.path, Api::of(&cell.work).path))?,
        single_use: kinds::of(&file.server).closes_after_stream && cell.work.stream,
        client: &scenario.client,
        interrupt,
        shard,
        server: *number,
        servers: scenario.targets.len(),
        start,
    };
    let records = LineWriter::create(run.folder.requests_path(&file.id))?;
    let samples = LineWriter::create(run.folder.samples_path(&file.id))?;
    let server = file.server.clone();
    let period = scenario.telemetry.period.0;
    let scrape = || telemetry::scrape(&session.client, &server);
    let before = scrape();
    let mut recorder = Recorder {
        run,
        file: &mut file,
        records,
        samples,
        sampler: None,
        agreed,
        origin: 0,
        progress: (*number == 0).then_some(progress),
        balance: 0,
        output_tokens: 0,
        failure: None,
        referee: Referee::new(&workload.cell, &scenario.goals.slo, *had_failures),
        has_output: false,
    };
    before.iter().try_for_each(|reading| {
        recorder.samples.append(&Sample { engine: Some(reading.clone()), ..Sample::default() })
    })?;
    let (ending, account) = std::thread::scope(|scope| {
        // Only while measuring, or a server started from this thread would inherit the client's CPUs.
        let _pinned = super::pin(scenario)?;
        let engine = before.as_ref().map(|_| (endpoint.clone(), server.clone()));
        recorder.sampler = Some(Sampler::start(scope, engine, session.gpus.as_ref(), period));
        let outcome = engine::run(&setup, &mut recorder);
        recorder.sampler = None;
        outcome
    })?;
    recorder.records.flush()?;
    // What the streams held would otherwise still be resident while the analysis adds to it.
    mimalloc::collect(true);
    if let Some(after) = before.and_then(|before| settled(&before, recorder.output_tokens, scrape))
    {
        let at_us = time::micros(clock::now().saturating_sub(recorder.origin));
        recorder.samples.append(&Sample { at_us, engine: Some(after), ..Sample::default() })?;
        recorder.file.counters_whole = true;
    }
    recorder.samples.flush()?;
    (file.status, file.error) = match ending {
        Ending::Interrupted => (CellStatus::Interrupted, None),
        Ending::Failing(failure) => (CellStatus::Failed, Some(failure)),
        Ending::Completed if recorder.balance < 0 => (CellStatus::Failed, recorder.failure),
        // A shard may have had no request to send.
        Ending::Completed if !recorder.has_output && recorder.file.records > 0 => {
            (CellStatus::Failed, Some(recorder.failure.unwrap_or_else(no_output)))
        }
        Ending::Completed => (CellStatus::Ok, None),
    };
    file.error
        .iter_mut()
        .for_each(|failure| failure.message = run.plan.secrets.scrub(&failure.message));
    if let Some(process) = &mut session.process
        && (file.status == CellStatus::Failed
            || (file.status == CellStatus::Ok && process.has_ended()))
        && let Some(failure) = process.post_mortem()
    {
        (file.status, file.error) = (CellStatus::of_failure(&failure), Some(failure));
    }
    file.account = Some(account);
    run.folder.write_cell(&file)?;
    // An exporter that has come back has been sampled since then, and can now say what of.
    if file.gpu_error.is_some() && session.find_gpus(&scenario.telemetry).is_ok() {
        file.gpus = session.inventory().cloned();
        run.folder.write_cell(&file)?;
    }
    Ok(file)
}

/// A cell must be of the same server as the earlier ones of its curve. If it is not, the run is
/// refused; or, once there is work to lose, the cell fails.
fn change_of_server(visit: &Visit, file: &CellFile) -> Result<Option<Obstacle>> {
    let ledger = visit.run.ledger();
    let Some(change) = ledger.precedents.change(&file.settings, visit.target, &file.server) else {
        return Ok(None);
    };
    if !ledger.has_sent_load {
        return Err(resume::refusal(&change));
    }
    Ok(Some((CellStatus::Failed, Failure::new(FailureKind::Unsupported, change))))
}

fn no_output() -> Failure {
    let message = "no request had a token before the cell ended; if the server is only slow, give a \
                   longer --duration or --drain";
    Failure::new(FailureKind::Timeout, message)
}

/// Waits until it is time to connect, and returns the agreed start on the monotonic clock.
fn wait_for(start: Timestamp, run: &Run) -> Result<Nanos, Obstacle> {
    run.progress.status(&format!("Waiting to begin at {start:.0}"));
    loop {
        let (ahead, now) = (Timestamp::now().duration_until(start), clock::now());
        let span = ahead.unsigned_abs();
        if ahead.is_negative() || run.interrupt.is_raised() {
            return Err((CellStatus::Failed, engine::late(span.as_nanos() as Nanos)));
        }
        if span <= LEAD {
            return Ok(now + span.as_nanos() as Nanos);
        }
        std::thread::sleep((span - LEAD).min(Duration::from_millis(50)));
    }
}

/// The engine's figures after a cell. Counters can lag a reply's end by a step or so, and are
/// given a moment to reach what we received.
fn settled(
    before: &EngineReading,
    tokens: u64,
    scrape: impl Fn() -> Option<EngineReading>,
) -> Option<EngineReading> {
    let mut after = scrape()?;
    for pause_ms in [20, 100, 400] {
        let rise = after
            .get(Quantity::OUTPUT)
            .zip(before.get(Quantity::OUTPUT))
            .map(|(after, before)| after - before);
        if rise.is_none_or(|rise| rise >= tokens as f64) {
            break;
        }
        std::thread::sleep(Duration::from_millis(pause_ms));
        after = scrape()?;
    }
    Some(after)
}

struct Recorder<'a> {
    run: &'a Run<'a>,
    file: &'a mut CellFile,
    records: LineWriter,
    samples: LineWriter,
    sampler: Option<Sampler>,
    agreed: Option<Timestamp>,
    origin: Nanos,
    /// Of successful requests, warm-up included.
    output_tokens: u64,
    progress: Option<&'a dyn Progress>,
    /// Measured requests that succeeded, less those that failed.
    balance: i64,
    failure: Option<Failure>,
    referee: Option<Referee>,
    /// Whether any request had a token, or succeeded.
    has_output: bool,
}

impl Observer for Recorder<'_> {
    fn starting(&mut self) -> Result<()> {
        self.file.started_at = Some(timestamp(self.agreed.unwrap_or_else(Timestamp::now)));
        self.run.folder.write_cell(self.file)
    }

    fn record(&mut self, mut record: Record) -> Result<()> {
        let secrets = &self.run.plan.secrets;
        if let Some(failure) = &mut record.error {
            failure.message = secrets.scrub(&failure.message);
            self.failure = Some(failure.clone());
        }
        if let Some(output) = &mut record.output {
            [&mut output.content, &mut output.reasoning, &mut output.tool_calls]
                .into_iter()
                .for_each(|text| *text = secrets.scrub(text));
        }
        if record.phase == Phase::Measure {
            self.balance +=
                i64::from(record.status == Status::Ok) - i64::from(record.status == Status::Failed);
        }
        if record.status == Status::Ok {
            self.output_tokens += u64::from(record.output_tokens.unwrap_or(0));
        }
        self.has_output |= record.status == Status::Ok || !record.events_us.is_empty();
        if let Some(referee) = &mut self.referee {
            referee.add(&record);
        }
        self.file.records += 1;
        self.records.append(&record)
    }

    fn tick(&mut self, live: &Live) -> Result<()> {
        self.progress.inspect(|progress| progress.tick(live));
        self.origin = live.origin;
        self.sampler
            .iter()
            .flat_map(|sampler| sampler.take(live.origin))
            .try_for_each(|sample| self.samples.append(&sample))?;
        self.samples.flush()?;
        self.records.flush()
    }

    fn verdict_is_open(&mut self, elapsed: Nanos) -> bool {
        self.referee.as_mut().is_some_and(|referee| referee.verdict_is_open(elapsed))
    }
}
