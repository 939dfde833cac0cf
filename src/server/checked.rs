//! A server that has been checked, and what is known about it.

use super::check::{self, Subject};
use crate::error::usage;
use crate::interrupt::Interrupt;
use crate::launch::Process;
use crate::launch::relatives::descendants;
use crate::model::check::Check;
use crate::model::failure::Failure;
use crate::model::field::Field;
use crate::model::gpu::Inventory;
use crate::model::images::{ImageCost, Images};
use crate::model::server::{HttpVersion, Identity};
use crate::model::work::{Filler, Work};
use crate::model::workload::LengthMethod;
use crate::plan::Telemetry;
use crate::plan::target::{Location, Target};
use crate::plan::units::Gpus;
use crate::progress::Progress;
use crate::secret::Secrets;
use crate::sim;
use crate::telemetry::host;
use crate::telemetry::metrics::{self, MetricsPages};
use crate::telemetry::source::{BrokenDriver, Clues, GpuSource};
use crate::transport::{Address, Client, Endpoint};
use crate::workload::prose::Prose;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

pub struct CheckedServer<'a> {
    pub target: &'a Target,
    pub client: Client,
    /// This field must come after `client`, so that connections close first. vLLM does not exit until they
    /// do.
    pub process: Option<Process>,
    pub gpus: Option<GpuSource>,
    /// Why the latest attempt to find the GPUs failed.
    pub gpu_error: Option<String>,
    /// The pages of `--metrics-url`.
    named_metrics: Vec<Arc<Endpoint>>,
    pub(super) secrets: &'a Secrets,
    checks: Vec<(Subject, Check)>,
    pub(super) measured: Measurements,
}

pub(super) type MeasuredProse = (Arc<Prose>, LengthMethod);

/// Cached measurements of the server's models, for later cells to reuse.
#[derive(Default)]
pub(super) struct Measurements {
    pub proses: HashMap<ProseKey, Result<MeasuredProse, Failure>>,
    /// The cost of an image, by model name and image settings.
    pub image_costs: HashMap<(String, Images), ImageCost>,
}

/// The settings that change how a prompt is counted.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ProseKey {
    pub model: String,
    pub thinking: Option<bool>,
    pub filler: Option<Filler>,
    pub has_framing: bool,
}

/// Whether a cell has any use for an optional field.
pub fn wants(work: &Work, field: Field) -> bool {
    let is_from_a_file = work.dataset().or(work.trace()).is_some();
    match field {
        _ if !work.classes().is_empty() => {
            work.classes().iter().any(|class| wants(&class.work, field))
        }
        Field::ContinuousUsageStats => work.event_counts.unwrap_or(false),
        // This costs llama.cpp almost nothing, and is the only source of its acceptance length.
        Field::TimingsPerToken => work.event_counts.unwrap_or(true),
        Field::ReasoningEffort => work.generation.thinking.is_some(),
        // A file's rows may switch thinking off, too.
        Field::ChatTemplateKwargs => work.generation.thinking.is_some() || is_from_a_file,
        // Synthetic images are all different, so they need no UUID.
        Field::ImageUuid => is_from_a_file,
        _ => true,
    }
}

impl<'a> CheckedServer<'a> {
    /// `process` is the server's process, if the plan launches the target.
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
            measured: Measurements::default(),
        })
    }

    /// Returns the check of these settings. The check runs on the first call, and is then cached.
    pub fn check(&mut self, subject: &Subject, progress: &dyn Progress) -> &Check {
        let known = self.checks.iter().position(|(checked, _)| checked == subject);
        let index = known.unwrap_or_else(|| {
            let check = self.new_check(subject, progress);
            self.checks.push((subject.clone(), check));
            self.checks.len() - 1
        });
        &self.checks[index].1
    }

    fn new_check(&mut self, subject: &Subject, progress: &dyn Progress) -> Check {
        // The port of a started server says nothing to the user, and differs between its copies.
        let name = match self.process {
            Some(_) => "the server".to_owned(),
            None => self.client.endpoint.address.to_string(),
        };
        progress.status(&format!("Checking {name}"));
        let mut has_ended = || self.process.as_mut().is_some_and(Process::has_ended);
        let check = if has_ended() {
            Check::default()
        } else {
            check::run(&self.client, self.target, subject, self.secrets, || {
                progress.status(&format!("Waiting for {name}"));
                !has_ended()
            })
        };
        if check.ok || self.client.interrupt.is_raised() {
            return check;
        }
        // If a server that we started has died, that explains more than the failed request does.
        match self.process.as_mut().and_then(Process::post_mortem) {
            Some(failure) => Check { error: Some(failure), likely_cause: None, ..check },
            None => check,
        }
    }

    /// Stops a server that we started, and waits until its GPUs are free.
    pub fn close(self) {
        drop(self.client);
        let Some(process) = self.process else { return };
        drop(process);
        if let Some(gpus) = self.gpus {
            gpus.wait_until_free();
        }
    }

    /// An endpoint without the server's headers, because an exporter must not see the API key.
    fn exporter(&self, address: &Address) -> Result<Arc<Endpoint>> {
        Endpoint::new(
            address.clone(),
            HttpVersion::One,
            &self.target.trust,
            &http::HeaderMap::new(),
        )
    }

    /// Registers and tests the pages of `--metrics-url`. After an error the server is still usable, and each
    /// cell tries the pages again.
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

    /// Finds the server's processes and its GPUs. A connection to the server must have been made first. After an
    /// error the server is still usable, without GPU data.
    pub fn find_gpus(&mut self, telemetry: &Telemetry) -> Result<()> {
        let launch = match &self.target.location {
            Location::Launch(launch) => Some(launch),
            _ => None,
        };
        let clues = Clues {
            processes: &|| self.process_ids(),
            visible: launch.and_then(|launch| launch.visible_devices()),
            is_a_copy: launch.is_some_and(|launch| launch.gpus_of_copy.is_some()),
        };
        let found = self.search_gpus(telemetry, Some(&clues));
        self.keep_gpus(found, telemetry)
    }

    /// Like `find_gpus`, but finds all the GPUs of the server's host.
    pub fn find_host_gpus(&mut self, telemetry: &Telemetry) -> Result<()> {
        let found = self.search_gpus(telemetry, None);
        self.keep_gpus(found, telemetry)
    }

    fn search_gpus(
        &self,
        telemetry: &Telemetry,
        clues: Option<&Clues>,
    ) -> Result<Option<GpuSource>> {
        let wanted = telemetry.gpus.as_ref();
        match (&telemetry.dcgm, self.peer()) {
            _ if wanted == Some(&Gpus::None) => Ok(None),
            (Some(address), _) => {
                GpuSource::dcgm(self.exporter(address)?, wanted, clues, &self.client.interrupt)
            }
            (None, Some(peer)) => GpuSource::local(peer, wanted, clues),
            (None, None) => Ok(None),
        }
    }

    fn keep_gpus(
        &mut self,
        gpu_source: Result<Option<GpuSource>>,
        telemetry: &Telemetry,
    ) -> Result<()> {
        if let Some(address) = telemetry.dcgm.as_ref().filter(|_| gpu_source.is_err()) {
            self.gpus = Some(GpuSource::silent_dcgm(self.exporter(address)?));
        }
        self.gpu_error = gpu_source.as_ref().err().map(ToString::to_string);
        match gpu_source {
            Ok(source) => self.gpus = source,
            // A broken driver is a finding about the node, and not a mistake in the flags.
            Err(error) if error.is::<BrokenDriver>() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The address that the client connects to. None for the built-in simulator, which has no GPUs or processes.
    fn peer(&self) -> Option<SocketAddr> {
        self.client.endpoint.peer().filter(|_| !matches!(self.target.location, Location::Sim))
    }

    /// The ids of the server's processes. The list is empty if they are not visible on this host.
    pub fn process_ids(&self) -> Vec<u32> {
        if let Some(process) = &self.process {
            return process.ids();
        }
        let port = self.peer().filter(|&peer| host::owns(peer)).map(|peer| peer.port());
        let listeners = port.map(host::listeners).unwrap_or_default();
        let family = listeners.into_iter().flat_map(|id| [vec![id], descendants(id)]);
        family.flatten().unique().collect()
    }

    /// The server's GPUs, if they have been found.
    pub fn inventory(&self) -> Option<&Inventory> {
        let inventory = &self.gpus.as_ref()?.inventory;
        self.gpu_error.is_none().then_some(inventory)
    }
}
