//! Measuring one cell, and saving its records and its outcome.

use super::session::{Session, wants};
use super::{Progress, Run};
use crate::engine::live::Live;
use crate::engine::{self, Ending, Observer};
use crate::plan::cell::Cell;
use crate::record::{Failure, Phase, Record, Status};
use crate::store::format::{CellFile, CellStatus, timestamp};
use crate::store::lines::LineWriter;
use anyhow::Result;

pub fn cell(
    session: &mut Session,
    cell: &Cell,
    position: usize,
    run: &Run,
    progress: &mut dyn Progress,
) -> Result<CellFile> {
    let check = session.check(&cell.work.model, progress);
    let wanted = |fields: &crate::protocol::dialect::Fields| {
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
        ..CellFile::default()
    };
    let prepared = match session.prepare(cell, &run.inputs, &run.salt, progress)? {
        Ok(workload) => session.prime(&workload, progress)?.map_or(Ok(workload), Err),
        obstacle => obstacle,
    };
    let (endpoint, interrupt) = (&session.client.endpoint, &session.client.interrupt);
    let workload = match prepared {
        Ok(workload) => workload,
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
        uri: endpoint.uri(&format!("{}{}", endpoint.address.path, cell.work.api.path()))?,
        single_use: file.server.kind.closes_after_stream() && cell.work.stream,
        client: &run.plan.client,
        interrupt,
    };
    let records = LineWriter::create(run.folder.requests_path(&file.id))?;
    let mut recorder =
        Recorder { run, file: &mut file, records, progress, balance: 0, failure: None };
    let (ending, account) = engine::run(&setup, &mut recorder)?;
    recorder.records.flush()?;
    (file.status, file.error) = match ending {
        Ending::Interrupted => (CellStatus::Interrupted, None),
        Ending::Failing(failure) => (CellStatus::Failed, Some(failure)),
        Ending::Completed if recorder.balance < 0 => (CellStatus::Failed, recorder.failure),
        Ending::Completed => (CellStatus::Ok, None),
    };
    file.error
        .iter_mut()
        .for_each(|failure| failure.message = run.plan.secrets.scrub(&failure.message));
    file.account = Some(account);
    run.folder.write_cell(&file).map(|()| file)
}

struct Recorder<'a, 'b> {
    run: &'a Run<'a>,
    file: &'a mut CellFile,
    records: LineWriter,
    progress: &'a mut (dyn Progress + 'b),
    /// Measured requests that succeeded, less those that failed.
    balance: i64,
    failure: Option<Failure>,
}

impl Observer for Recorder<'_, '_> {
    fn started(&mut self) -> Result<()> {
        self.file.started_at = Some(timestamp());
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
        self.records.append(&record)
    }

    fn tick(&mut self, live: &Live) -> Result<()> {
        self.progress.tick(live);
        self.records.flush()
    }
}
