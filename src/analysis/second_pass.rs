//! Counting a cell's records into its figures: the second pass over them.

use super::client::ClientTally;
use super::first_pass::FirstPass;
use super::flow::Flow;
use super::opening::Opening;
use super::series::Binning;
use super::served::Served;
use super::tally::{Groups, Tally};
use super::window::Window;
use super::{engine, gpu};
use crate::model::folder::CellFile;
use crate::model::load::Load;
use crate::model::record::{Phase, Record};
use crate::model::results::cell::{CellResult, Jobs, ServerReport};
use crate::model::results::curve::Point;
use crate::model::results::detail::{Bar, Detail};
use crate::model::results::figures::Steady;
use crate::model::results::gpu::GpuReport;
use crate::model::sample::Sample;

/// The timeline has a bar for each measured request with an index below this.
const TIMELINE_REQUESTS: u64 = 100;

pub struct SecondPass<'a> {
    file: &'a CellFile,
    first_pass: &'a FirstPass,
    flow: &'a Flow,
    /// These three count warm-up requests too.
    series: Binning,
    steady_window: Option<Window>,
    /// Only the figures of GPUs need it, so it stays empty without them.
    measured_window: Window,
    opening: Opening,
    tally: Tally,
    client: ClientTally,
    categories: Groups<String>,
    turns: Groups<u32>,
    timeline: Vec<Bar>,
}

impl<'a> SecondPass<'a> {
    pub fn new(file: &'a CellFile, first_pass: &'a FirstPass, flow: &'a Flow) -> Self {
        let load = &file.settings.load;
        Self {
            file,
            first_pass,
            flow,
            series: Binning::new(first_pass.end),
            steady_window: Window::steady(flow, load),
            measured_window: Window::over(&first_pass.measured(), flow, load),
            opening: Opening::new(flow, load),
            tally: Tally::new(&file.workload).at_depth(file.settings.work.depth),
            client: ClientTally::default(),
            categories: Groups::new(),
            turns: Groups::new(),
            timeline: Vec::new(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        let tokens = self.first_pass.tokens_of(record);
        self.series.add(record, tokens);
        self.opening.add(record, tokens);
        if let Some(window) = &mut self.steady_window {
            window.add(record, tokens);
        }
        if self.file.gpus.is_some() {
            self.measured_window.add(record, tokens);
        }
        if record.lends_its_first_token(&self.file.settings.load) {
            self.tally.add_first_token(record);
        }
        if record.phase != Phase::Measure {
            return;
        }
        self.tally.add(record, tokens);
        self.client.add(record);
        if record.index < TIMELINE_REQUESTS {
            self.timeline.extend(record.bar());
        }
        if let Some(category) = &record.category {
            self.categories.add(category, record, &self.file.workload);
        }
        if let Some(turn) = &record.turn {
            self.turns.add(turn, record, &self.file.workload);
        }
    }

    /// The cell with its figures, and as yet no warnings or verdicts.
    pub fn finish(mut self, samples: &[Sample]) -> CellResult {
        let file = self.file;
        let load = &file.settings.load;
        self.timeline.sort_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
        CellResult {
            id: file.id.clone(),
            started_at: file.started_at.clone(),
            status: file.status,
            error: file.error.clone(),
            simulated: file.server.simulated,
            labels: file.labels.clone().into_iter().chain(file.settings.labels.clone()).collect(),
            point: Point { concurrency: load.concurrency(), rate: load.rate() },
            settings: file.settings.clone(),
            shard: file.shard,
            peak_in_flight: file.account.as_ref().map(|account| account.peak_in_flight),
            workload: file.workload.clone(),
            goals: file.goals.clone(),
            rigour: file.rigour,
            opening_tokens: self.opening.tokens_per_prompt(),
            jobs: jobs(self.flow, load),
            steady: self.steady(),
            server: self.server(samples),
            gpu: self.gpu(samples),
            client: self.client.report(file),
            figures: self.tally.figures(),
            categories: self.categories.figures(),
            turns: self.turns.figures(),
            detail: Detail { series: self.series.finish(samples), timeline: self.timeline },
            ..CellResult::default()
        }
    }

    fn steady(&self) -> Option<Steady> {
        let window = self.steady_window.as_ref()?;
        window.rates(&Served::of_sample(&self.flow.without_cooldown(), &self.file.settings.load)?)
    }

    fn server(&self, samples: &[Sample]) -> ServerReport {
        let file = self.file;
        let measured = self.first_pass.measured();
        ServerReport {
            identity: file.server.clone(),
            fields: file.fields.clone(),
            left_out: file.left_out.clone(),
            slot_limit: None,
            most_streams: 0,
            launch: file.launch.clone(),
            metrics: engine::report(file, samples, &measured, self.first_pass.totals),
        }
    }

    /// None if no GPU was in view, or the cell never began.
    fn gpu(&self, samples: &[Sample]) -> Option<GpuReport> {
        self.file.started_at.as_ref()?;
        let gpus = self.file.gpus.as_ref()?;
        let tokens = self.measured_window.output_tokens();
        Some(gpu::report(gpus, samples, &self.first_pass.measured(), tokens))
    }
}

fn jobs(flow: &Flow, load: &Load) -> Jobs {
    Jobs {
        sent: flow.later_openers().count() as u64,
        turns: flow.turns_per_job(),
        pausing_s: flow.pausing_per_job(),
        hung_share: flow.hung_share(),
        reply_length_doubt: flow.reply_length_doubt(load).unwrap_or(0.0),
    }
}
