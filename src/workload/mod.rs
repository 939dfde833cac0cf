//! What to send: session *i* as a function of the seed, the salt and *i*.
//!
//! A workload is a list of weighted classes, each with a source. `docs/architecture.md` says how to add a source.

mod agents;
mod batches;
pub mod cache;
pub mod calibration;
pub mod cancellation;
pub mod class;
mod context;
pub mod fit;
pub mod generator;
pub mod image_generator;
mod mix;
pub mod models;
pub mod probes;
pub mod probing;
pub mod prose;
mod replay;
mod rows;
pub mod script;
pub mod session;
mod synthetic;
mod writer;

use crate::input::Inputs;
use crate::model::cell::Cell;
use crate::model::load::{Load, Pacing, Warmup};
use crate::model::record::Phase;
use crate::model::shard::Shard;
use crate::model::time::Nanos;
use crate::model::workload::{WorkloadFacts, prompts_fingerprint};
use crate::protocol::spec::RequestSpec;
use crate::protocol::template::Template;
use crate::schedule::Stagger;
use anyhow::Result;
use class::{Class, Sessions};
use generator::{Scripts, cell_salt, request_id};
use itertools::Itertools;
use probing::Probing;
use std::sync::Arc;

pub struct Workload<'a> {
    /// The cell. Its number of requests may have been adjusted to the input file.
    pub cell: Cell,
    pub facts: WorkloadFacts,
    /// The send time of each request of a trace. None unless the trace's times are replayed.
    pub times: Option<Arc<[Nanos]>>,
    pub classes: Vec<Class<'a>>,
    /// The requests of an output check. None unless the workload is the load for such a check.
    probing: Option<Probing>,
}

impl<'a> Workload<'a> {
    /// `classes` has one class for each of the parts of the cell's work.
    pub fn new(cell: &Cell, inputs: &Inputs, mut classes: Vec<Class<'a>>, run_salt: &str) -> Self {
        let first = &classes[0];
        let times = first.times.clone();
        let mut facts = first.generator.facts.clone();
        let is_a_mix = !cell.work.classes().is_empty();
        let cell = if is_a_mix { cell.clone() } else { first.generator.cell.clone() };
        if is_a_mix {
            let class_facts = || classes.iter().map(|class| &class.generator.facts);
            facts.fingerprint = prompts_fingerprint(&cell.work, &inputs.fingerprints());
            facts.salt = cell_salt(run_salt, &cell);
            facts.class_salts = class_facts().map(|facts| facts.salt.clone()).collect();
            facts.shares_prefixes = class_facts().any(|facts| facts.shares_prefixes);
            facts.has_row_pauses = class_facts().any(|facts| facts.has_row_pauses);
            facts.synthetic = class_facts().any(|facts| facts.synthetic);
            for (class, settings) in classes.iter_mut().zip(cell.work.classes()) {
                class.generator.class = Some(settings.name.clone());
                class.generator.stagger = Stagger::new(&cell);
            }
        }
        Self { cell, facts, times, classes, probing: None }
    }

    /// The template of the first class's first model.
    pub fn template(&self) -> &Arc<Template> {
        &self.classes[0].generator.models[0].template
    }

    /// The names of the models that the workload requests.
    pub fn models(&self) -> Vec<String> {
        let models = self.classes.iter().flat_map(|class| &class.generator.models);
        models.map(|model| model.template.model.clone()).unique().collect()
    }

    pub fn id(&self, phase: Phase, index: u64) -> String {
        request_id(&self.facts.salt, phase, index)
    }

    /// Uses the saved salts, so that the workload sends the same bytes as the cell that saved these facts.
    pub fn take_salts_from(&mut self, saved: &WorkloadFacts) {
        for (index, class) in self.classes.iter_mut().enumerate() {
            let salt = saved.class_salts.get(index).unwrap_or(&saved.salt);
            class.generator.facts.salt.clone_from(salt);
        }
    }

    /// Changes the lengths of a closed loop's first requests.
    pub fn restagger(&mut self, change: impl Fn(Stagger, &Cell) -> Stagger) {
        for class in &mut self.classes {
            class.generator.stagger = change(class.generator.stagger, &self.cell);
        }
    }

    /// The sessions that this shard owns among a phase's first `count` sessions, in order.
    pub fn sessions(&self, phase: Phase, count: Option<u64>, shard: Shard) -> Result<Sessions<'_>> {
        if let Some(probing) = self.probing.as_ref().filter(|_| phase == Phase::Measure) {
            // The background load must not end, so a trace restarts when it ends.
            let background =
                std::iter::repeat_with(|| self.scripts(Phase::Measure, || 0..)).flatten_ok();
            return Ok(probing.sessions(
                self.template(),
                &self.facts.salt,
                background.map(Result::flatten),
            ));
        }
        let load = &self.cell.load;
        let owned_indices =
            move || (0..count.unwrap_or(u64::MAX)).filter(move |&index| shard.owns(load, index));
        mix::interleave(&self.cell.work, owned_indices, |class, indices| {
            self.classes[class].sessions(phase, indices)
        })
    }

    /// The scripts at increasing indices. `indices` is called again for each class.
    pub fn scripts<'s, I: Iterator<Item = u64> + 's>(
        &'s self,
        phase: Phase,
        indices: impl Fn() -> I,
    ) -> Result<Scripts<'s>> {
        mix::interleave(&self.cell.work, indices, |class, indices| {
            self.classes[class].scripts(phase, indices)
        })
    }

    /// The first requests of the first class, with nothing in them that differs between runs.
    pub fn untagged_specs(&self, count: u64) -> Result<Vec<RequestSpec>> {
        self.classes[0]
            .untagged()?
            .scripts(Phase::Measure, 0..count)?
            .map_ok(|script| script.spec)
            .collect()
    }

    /// Turns the workload into an endless closed loop, with the output check's questions among its requests.
    pub fn with_probing(mut self, probing: Probing) -> Self {
        let pacing = Pacing::Closed { slots: probing.load.streams };
        self.cell.load = Load { pacing, warmup: Some(Warmup::Requests(0)), ..Load::default() };
        self.cell.watchdog = None;
        Self { probing: Some(probing), times: None, ..self }
    }

    /// Whether the requests may contain the user's own text.
    pub fn is_private(&self) -> bool {
        self.classes.iter().any(|class| class.generator.inputs.is_private)
    }

    pub fn has_images(&self) -> bool {
        self.classes.iter().any(Class::has_images)
    }
}
