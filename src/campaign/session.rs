//! A checked server, and measuring one cell on it.

use super::Progress;
use crate::engine::live::Live;
use crate::engine::{self, Ending, Observer};
use crate::interrupt::Interrupt;
use crate::plan::Plan;
use crate::plan::cell::Cell;
use crate::plan::target::{Location, Target};
use crate::protocol::dialect::Field;
use crate::record::{Failure, FailureKind, Phase, Record, Status};
use crate::secret::Secrets;
use crate::server::check::Check;
use crate::sim;
use crate::store::Folder;
use crate::store::format::{CellFile, CellStatus, timestamp};
use crate::store::lines::LineWriter;
use crate::transport::{Address, Client, Endpoint};
use crate::workload::Workload;
use anyhow::Result;

pub struct Session<'a> {
    target: &'a Target,
    client: Client,
    pub check: Check,
}

impl<'a> Session<'a> {
    /// Opens no connection yet, so its errors are all the user's to mend before anything starts.
    pub fn new(target: &'a Target, interrupt: &Interrupt) -> Result<Self> {
        let address = match &target.location {
            Location::Url(address) => address.clone(),
            Location::Sim => Address::parse(&format!("{}/v1", sim::start_in_background()?))
                .map_err(anyhow::Error::msg)?,
        };
        let endpoint = Endpoint::new(address, target.http, &target.trust, &target.headers)?;
        Ok(Self {
            target,
            client: Client::new(endpoint, interrupt.clone())?,
            check: Check::default(),
        })
    }

    pub fn run_check(&mut self, secrets: &Secrets, progress: &mut dyn Progress) {
        let url = self.client.endpoint.address.to_string();
        progress.status(&format!("Checking {url}"));
        self.check = Check::run(&self.client, self.target, secrets, || {
            progress.status(&format!("Waiting for {url}"));
            true
        });
    }

    /// Why the cell cannot be measured here, if it cannot.
    pub fn obstacle(&self, cell: &Cell) -> Option<(CellStatus, Failure)> {
        if let Some(failure) = &self.check.error {
            return Some((CellStatus::Failed, failure.clone()));
        }
        let most = |length: &Option<crate::plan::units::Length>| {
            length.as_ref().map_or(0, |length| u64::from(length.most()))
        };
        let (input, output) = (most(&cell.work.input_tokens), most(&cell.work.output_tokens));
        let context = self.check.identity.context.filter(|&context| input + output > context)?;
        let message = format!(
            "{input} tokens in and {output} out do not fit the server's context of {context}. Lower --input-tokens or \
             --output-tokens, or start the server with a longer context."
        );
        Some((CellStatus::Skipped, Failure::new(FailureKind::TooLarge, message)))
    }

    /// Measures the cell, saving its records and its outcome.
    pub fn measure(
        &self,
        cell: &Cell,
        position: usize,
        run: &Run,
        progress: &mut dyn Progress,
    ) -> Result<CellFile> {
        let counts_events =
            |field| matches!(field, Field::ContinuousUsageStats | Field::TimingsPerToken);
        let template = self
            .check
            .template(self.target, |field| cell.work.event_counts || !counts_events(field));
        let mut file = CellFile {
            id: cell.id(),
            position,
            settings: cell.clone(),
            server: self.check.identity.clone(),
            fields: template.fields.clone(),
            left_out: self
                .check
                .left_out
                .iter()
                .copied()
                .filter(|&field| cell.work.event_counts || !counts_events(field))
                .collect(),
            http: self.target.http,
            ..CellFile::default()
        };
        if let Some((status, failure)) = self.obstacle(cell) {
            (file.status, file.error) = (status, Some(failure));
            return run.folder.write_cell(&file).map(|()| file);
        }
        run.folder.write_cell(&file)?;
        let endpoint = &self.client.endpoint;
        let setup = engine::Setup {
            cell,
            workload: &Workload::new(cell, template, &run.salt),
            endpoint,
            uri: endpoint.uri(&format!("{}{}", endpoint.address.path, self.target.api.path()))?,
            single_use: self.check.identity.kind.closes_after_stream() && self.target.stream,
            client: &run.plan.client,
            interrupt: &self.client.interrupt,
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
}

/// What all the cells of a run share.
pub struct Run<'a> {
    pub plan: &'a Plan,
    pub folder: Folder,
    pub salt: String,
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
        if let Some(failure) = &mut record.error {
            failure.message = self.run.plan.secrets.scrub(&failure.message);
            self.failure = Some(failure.clone());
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
