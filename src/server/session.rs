//! A server that has been checked, and what has been learnt of it.

use super::check::Subject;
use super::kinds::{self, ServerKind};
use super::ruler::ServerRuler;
use super::{brief, check, image_cost};
use crate::error::usage;
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::launch::Process;
use crate::model::cell::{Cell, fingerprint};
use crate::model::check::Check;
use crate::model::failure::{FailedTries, Failure, FailureKind};
use crate::model::field::Field;
use crate::model::folder::CellStatus;
use crate::model::gpu::Inventory;
use crate::model::images::{ImageCost, Images};
use crate::model::server::{HttpVersion, Identity};
use crate::model::work::{Filler, Work};
use crate::model::workload::LengthMethod;
use crate::plan::Telemetry;
use crate::plan::target::{Location, Target};
use crate::plan::units::Gpus;
use crate::progress::Progress;
use crate::protocol::template::Template;
use crate::secret::Secrets;
use crate::sim;
use crate::telemetry::metrics::{self, MetricsPages};
use crate::telemetry::source::GpuSource;
use crate::transport::{Address, Client, Endpoint};
use crate::workload::Workload;
use crate::workload::calibration::{calibrate, measure_framing};
use crate::workload::fit::Bounds;
use crate::workload::prose::Prose;
use anyhow::Result;
use std::collections::HashMap;
use std::sync::Arc;

/// Why a cell cannot be measured.
pub type Obstacle = (CellStatus, Failure);

pub struct Session<'a> {
    pub target: &'a Target,
    pub client: Client,
    /// After the client, so that connections close first: vLLM will not exit before they do.
    pub process: Option<Process>,
    pub gpus: Option<GpuSource>,
    /// Why the latest try to find them failed.
    pub gpu_error: Option<String>,
    /// The pages of `--metrics-url`.
    named_metrics: Vec<Arc<Endpoint>>,
    secrets: &'a Secrets,
    checks: Vec<(Subject, Check)>,
    proses: HashMap<ProseKey, Result<MeasuredProse, Failure>>,
    /// By the model and the images.
    image_costs: HashMap<(String, Images), ImageCost>,
}

type MeasuredProse = (Arc<Prose>, LengthMethod);

/// The settings that change how a prompt is counted.
#[derive(PartialEq, Eq, Hash)]
struct ProseKey {
    model: Option<String>,
    thinking: Option<bool>,
    filler: Option<Filler>,
    is_for_agents: bool,
}

/// Whether a cell has any use for an optional field.
pub fn wants(work: &Work, field: Field) -> bool {
    let is_from_a_file = work.dataset().or(work.trace()).is_some();
    match field {
        _ if !work.classes().is_empty() => {
            work.classes().iter().any(|class| wants(&class.work, field))
        }
        Field::ContinuousUsageStats => work.event_counts.unwrap_or(false),
        // It costs llama.cpp next to nothing, and is the only source of its acceptance length.
        Field::TimingsPerToken => work.event_counts.unwrap_or(true),
        Field::ReasoningEffort => work.generation.thinking.is_some(),
        // A file's rows may switch thinking off, too.
        Field::ChatTemplateKwargs => work.generation.thinking.is_some() || is_from_a_file,
        // Made-up images all differ, and need none.
        Field::ImageUuid => is_from_a_file,
        _ => true,
    }
}

/// Whether a later cell could fare better, because the fault was not found with the request.
fn may_pass(failure: &Failure) -> bool {
    match failure.http_status {
        Some(408 | 429) => true,
        Some(400..=499) => false,
        _ => failure.kind != FailureKind::Unsupported,
    }
}

impl<'a> Session<'a> {
    /// `process` is the server, for a target that is one to be started.
    pub fn new(
        target: &'a Target,
        process: Option<Process>,
        secrets: &'a Secrets,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        let address = match &target.location {
            Location::Url(address) => address.clone(),
            Location::Launch(_) => process
                .as_ref()
                .map(|process| process.address.clone())
                .ok_or_else(|| usage!("this needs a running server; give it with --url"))?,
            Location::Sim => Address::parse(&format!("{}/v1", sim::start_in_background()?))
                .map_err(anyhow::Error::msg)?,
        };
        let endpoint = Endpoint::new(address, target.http, &target.trust, &target.headers)?;
        let client = Client::new(endpoint, interrupt.clone())?;
        Ok(Self {
            target,
            client,
            process,
            gpus: None,
            gpu_error: None,
            named_metrics: Vec::new(),
            secrets,
            checks: Vec::new(),
            proses: HashMap::new(),
            image_costs: HashMap::new(),
        })
    }

    /// The check of these settings, which is made the first time that it is asked for.
    pub fn check(&mut self, subject: &Subject, progress: &dyn Progress) -> &Check {
        let known = self.checks.iter().position(|(checked, _)| checked == subject);
        let place = known.unwrap_or_else(|| {
            let check = self.new_check(subject, progress);
            self.checks.push((subject.clone(), check));
            self.checks.len() - 1
        });
        &self.checks[place].1
    }

    fn new_check(&mut self, subject: &Subject, progress: &dyn Progress) -> Check {
        let url = &self.client.endpoint.address;
        progress.status(&format!("Checking {url}"));
        let mut has_ended = || self.process.as_mut().is_some_and(Process::has_ended);
        let check = if has_ended() {
            Check::default()
        } else {
            check::run(&self.client, self.target, subject, self.secrets, || {
                progress.status(&format!("Waiting for {url}"));
                !has_ended()
            })
        };
        if check.ok || self.client.interrupt.is_raised() {
            return check;
        }
        // A server that we started and that has died explains more than the failed request does.
        match self.process.as_mut().and_then(Process::post_mortem) {
            Some(failure) => Check { error: Some(failure), likely_cause: None, ..check },
            None => check,
        }
    }

    /// Stops a server that was started, and waits for what it held to come free.
    pub fn close(self) {
        drop(self.client);
        let Some(process) = self.process else { return };
        drop(process);
        if let Some(gpus) = self.gpus {
            gpus.wait_until_free();
        }
    }

    /// The server's key is not an exporter's to see.
    fn exporter(&self, address: &Address) -> Result<Arc<Endpoint>> {
        Endpoint::new(
            address.clone(),
            HttpVersion::One,
            &self.target.trust,
            &http::HeaderMap::new(),
        )
    }

    /// Takes up the pages of `--metrics-url`. After an error the session can go on, and tries them for each cell.
    pub fn find_metrics(&mut self, telemetry: &Telemetry) -> Result<()> {
        self.named_metrics = telemetry
            .metrics
            .iter()
            .map(|address| self.exporter(address))
            .collect::<Result<_>>()?;
        self.named_metrics.iter().try_for_each(|page| metrics::check(page, &self.client.interrupt))
    }

    pub fn metrics_pages(&self, server: &Identity) -> MetricsPages {
        MetricsPages::new(&self.client, server, &self.named_metrics)
    }

    /// Finds the server's GPUs. It must have been reached first. After an error the session can
    /// go on without them.
    pub fn find_gpus(&mut self, telemetry: &Telemetry) -> Result<()> {
        let wanted = telemetry.gpus.as_ref();
        let found = match &telemetry.dcgm {
            _ if wanted == Some(&Gpus::None) => Ok(None),
            Some(address) => {
                let endpoint = self.exporter(address)?;
                self.gpus = Some(GpuSource::silent_dcgm(endpoint.clone()));
                GpuSource::dcgm(endpoint, wanted, &self.client.interrupt)
            }
            None => self.local_gpus(wanted),
        };
        self.gpu_error = found.as_ref().err().map(ToString::to_string);
        self.gpus = found?;
        Ok(())
    }

    fn local_gpus(&self, wanted: Option<&Gpus>) -> Result<Option<GpuSource>> {
        let visible = match &self.target.location {
            Location::Launch(launch) => launch.env.get("CUDA_VISIBLE_DEVICES").map(String::as_str),
            Location::Url(_) => None,
            Location::Sim => return Ok(None),
        };
        let Some(peer) = self.client.endpoint.peer() else { return Ok(None) };
        let family = self.process.as_ref().map(Process::ids).unwrap_or_default();
        GpuSource::local(peer, wanted, &family, visible)
    }

    /// The server's GPUs, if they have been found.
    pub fn inventory(&self) -> Option<&Inventory> {
        let inventory = &self.gpus.as_ref()?.inventory;
        self.gpu_error.is_none().then_some(inventory)
    }

    /// The template of a workload's requests, unless its check fails.
    pub fn template_for(
        &mut self,
        work: &Work,
        progress: &dyn Progress,
    ) -> Result<Template, Failure> {
        let target = self.target;
        let check = self.check(&Subject::of(work), progress);
        if let Some(failure) = &check.error {
            return Err(failure.clone());
        }
        Ok(Template {
            generation: work.generation,
            ..check::template(check, target, |field| wants(work, field))
        })
    }

    /// Makes a cell's workload for this server, or says why there can be none.
    pub fn prepare<'i>(
        &mut self,
        cell: &Cell,
        inputs: &'i Inputs,
        salt: &str,
        progress: &dyn Progress,
    ) -> Result<Result<Workload<'i>, Obstacle>> {
        let work = &cell.work;
        if !work.classes().is_empty() {
            return self.prepare_mix(cell, inputs, salt, progress);
        }
        let template = match self.template_for(work, progress) {
            Ok(template) => template,
            Err(failure) => return Ok(Err((CellStatus::of_failure(&failure), failure))),
        };
        let kind = kinds::of(&self.check(&Subject::of(work), progress).identity);
        let api = work.api.name();
        if inputs.has_formats() && kind.ignores_formats_under.contains(&api) {
            return Ok(Err(skipped(format!(
                "{} ignores the rows' response_format under --api {api}; remove that, or use \
                 --api chat.",
                kind.name
            ))));
        }
        let has_own_prompts = inputs.dataset.is_some()
            || inputs.trace.as_ref().is_some_and(|trace| trace.has_requests)
            || inputs.sessions.as_ref().is_some_and(|sessions| sessions.has_text());
        let mut prose = None;
        if work.depth > 0 && inputs.dataset.as_ref().is_some_and(|dataset| dataset.has_token_ids) {
            let reason = "--depth is text, and cannot go before rows of token ids; drop it.";
            return Ok(Err(skipped(reason.to_owned())));
        }
        if !has_own_prompts || work.depth > 0 {
            match self.prose(work, inputs, kind, &template, progress) {
                Ok(measured) => prose = Some(measured),
                Err(failure) => return Ok(Err(self.failed("measuring prompt lengths", failure))),
            }
        }
        let bounds = Bounds::new(prose.as_ref().map(|(prose, _)| &**prose), template.context);
        if let Some(reason) = bounds.objection(work) {
            return Ok(Err(skipped(reason)));
        }
        let mut workload = Workload::new(cell, inputs, template, prose, salt)?;
        if let Some(images) = work.images {
            let cost = match self.image_cost(&workload.template, images, progress) {
                Ok(cost) => cost,
                Err(failure) => return Ok(Err(self.failed("trying --images", failure))),
            };
            if let Some(reason) =
                cost.tokens_of(images).and_then(|it| bounds.against_images(work, it))
            {
                return Ok(Err(skipped(reason)));
            }
            workload.facts.each_image = Some(cost);
        }
        if let Some(reason) = workload.objection() {
            return Ok(Err(skipped(reason)));
        }
        if workload.cell.load.requests == Some(0) {
            let reasons = workload.facts.unsendable();
            return Ok(Err(skipped(format!("no row of the trace can be sent: {reasons}."))));
        }
        Ok(Ok(workload))
    }

    fn prepare_mix<'i>(
        &mut self,
        cell: &Cell,
        inputs: &'i Inputs,
        salt: &str,
        progress: &dyn Progress,
    ) -> Result<Result<Workload<'i>, Obstacle>> {
        let mut classes = Vec::new();
        for (class, inputs) in cell.work.classes().iter().zip(&inputs.classes) {
            let alone = Cell { work: class.work.clone(), ..cell.clone() };
            let salt = fingerprint(&(salt, cell, &class.name));
            match self.prepare(&alone, inputs, &salt, progress)? {
                Ok(workload) => classes.push(workload),
                Err((status, failure)) => {
                    let message = format!("in the class {}, {}", class.name, failure.message);
                    return Ok(Err((status, Failure { message, ..failure })));
                }
            }
        }
        Workload::of_mix(cell, inputs, classes, salt).map(Ok)
    }

    /// Text whose tokens have been counted as this server counts them. That is done once.
    fn prose(
        &mut self,
        work: &Work,
        inputs: &Inputs,
        kind: &'static ServerKind,
        template: &Template,
        progress: &dyn Progress,
    ) -> Result<MeasuredProse, Failure> {
        let key = ProseKey {
            model: work.model.clone(),
            thinking: work.generation.thinking,
            filler: work.filler().cloned(),
            is_for_agents: work.agents().is_some(),
        };
        if let Some(known) = self.proses.get(&key) {
            return known.clone();
        }
        progress.status("Measuring how the server counts tokens");
        let tokenizer = inputs.tokenizer.as_deref();
        let ruler =
            ServerRuler { client: &self.client, target: self.target, kind, template, tokenizer };
        let as_ids = work.filler().is_some_and(|filler| filler.token_ids);
        let outcome =
            calibrate(&ruler, inputs.corpus.as_deref(), as_ids).and_then(|(mut prose, method)| {
                if key.is_for_agents {
                    prose.framing = measure_framing(&ruler, &prose)?;
                }
                Ok((Arc::new(prose), method))
            });
        if !outcome.as_ref().is_err_and(may_pass) {
            self.proses.insert(key, outcome.clone());
        }
        outcome
    }

    fn image_cost(
        &mut self,
        template: &Template,
        images: Images,
        progress: &dyn Progress,
    ) -> Result<ImageCost, Failure> {
        let key = (template.model.clone(), images);
        if !self.image_costs.contains_key(&key) {
            progress.status("Measuring what an image adds");
            let cost = image_cost::measure(&self.client, self.target, template, images)?;
            self.image_costs.insert(key.clone(), cost);
        }
        Ok(self.image_costs[&key])
    }

    /// Puts into the server's cache what the workload means to find there. Returns the tries that failed
    /// before a later one succeeded.
    pub fn prime(
        &self,
        workload: &Workload,
        progress: &dyn Progress,
    ) -> Result<Result<FailedTries, Obstacle>> {
        self.client.take_retries();
        for part in workload.parts() {
            for ask in part.primers()? {
                progress.status("Warming the cache");
                if let Err(refusal) =
                    brief::send(&self.client, self.target, &part.template, ask?, 1)
                {
                    return Ok(Err(self.failed("warming the cache", refusal.failure)));
                }
            }
        }
        let mut failed = self.client.take_retries();
        if let Some(failure) = &mut failed.error {
            failure.message = self.secrets.scrub(&failure.message);
        }
        Ok(Ok(failed))
    }

    fn failed(&self, doing: &str, failure: Failure) -> Obstacle {
        let message = format!("{} (while {doing})", self.secrets.scrub(&failure.message));
        (CellStatus::Failed, Failure { message, ..failure })
    }
}

fn skipped(reason: String) -> Obstacle {
    (CellStatus::Skipped, Failure::new(FailureKind::Unsupported, reason))
}
