//! One class of sessions: a source, and the generator that the source uses. A cell that is not a mix has one
//! class.

use super::agents::Agents;
use super::generator::{Generator, Model, Position, Scripts};
use super::rows::Rows;
use super::script::Script;
use super::session::Session;
use super::{batches, replay, synthetic};
use crate::input::dataset::Dataset;
use crate::input::trace::Trace;
use crate::input::{Data, Inputs};
use crate::model::cell::Cell;
use crate::model::record::Phase;
use crate::model::text::counted;
use crate::model::time::Nanos;
use crate::model::work::{Cache, Prompts};
use crate::model::workload::CacheControl;
use crate::schedule::Stagger;
use anyhow::{Result, bail};
use std::sync::Arc;

pub struct Class<'a> {
    pub generator: Generator<'a>,
    source: Source<'a>,
    /// The send time of each request of a trace. None unless the trace's times are replayed.
    pub times: Option<Arc<[Nanos]>>,
    /// A notice that says which models the rows are sent to.
    notice: Option<String>,
}

/// Where the sessions come from. Each variant is implemented in its own module.
enum Source<'a> {
    Synthetic,
    Dataset(Rows<'a>),
    /// Texts to embed or rank, synthetic or from a data set.
    Batches(Option<&'a Dataset>),
    Trace(&'a Trace),
    Agents(Agents<'a>),
}

pub type Sessions<'a> = Box<dyn Iterator<Item = Result<Session>> + 'a>;

impl<'a> Class<'a> {
    pub fn new(
        cell: &Cell,
        inputs: &'a Inputs,
        models: Vec<Model>,
        run_salt: &str,
    ) -> Result<Self> {
        Self::of(Generator::new(cell, inputs, models, run_salt))
    }

    fn of(mut generator: Generator<'a>) -> Result<Self> {
        let inputs = generator.inputs;
        let work = &generator.cell.work;
        let mut times = None;
        let source = match (&work.prompts, &inputs.data) {
            _ if !work.makes_tokens() => Source::Batches(inputs.dataset()),
            (Prompts::Synthetic { .. }, _) => Source::Synthetic,
            (Prompts::Agents { .. }, _) => Source::Agents(Agents::synthetic(&mut generator)?),
            (Prompts::Dataset { .. }, Data::Dataset(dataset)) => {
                Source::Dataset(Rows::new(&generator, dataset)?)
            }
            (Prompts::Trace { .. }, Data::Trace(trace)) => {
                times = replay::plan(&mut generator, trace)?;
                Source::Trace(trace)
            }
            (Prompts::AgentTrace { .. }, Data::Sessions(sessions)) => {
                Source::Agents(Agents::recorded(&mut generator, sessions))
            }
            (
                Prompts::Dataset { .. }
                | Prompts::Trace { .. }
                | Prompts::AgentTrace { .. }
                | Prompts::Mix(_),
                _,
            ) => bail!("the workload's files were not read"),
        };
        generator.stagger = Stagger::new(&generator.cell);
        Ok(Self { generator, source, times, notice: None })
    }

    pub fn with_notice(self, notice: Option<String>) -> Self {
        Self { notice, ..self }
    }

    /// The reason why the class's requests cannot be sent to this server. None if they can be sent.
    pub fn why_unsendable(&self) -> Option<String> {
        let Generator { cell, facts, models, .. } = &self.generator;
        if cell.load.requests == Some(0) {
            return Some(format!("no row of the trace can be sent: {}.", facts.unsendable()));
        }
        if let Source::Agents(agents) = &self.source {
            return agents.why_unsendable();
        }
        models.iter().find_map(|model| {
            model.bounds().why_unsendable(&cell.work, self.generator.image_tokens(model))
        })
    }

    /// Notices to show the user before any load is sent.
    pub fn notices(&self) -> Vec<String> {
        let left_out = self.generator.facts.unsendable_rows.iter();
        let mut notices: Vec<String> = left_out
            .map(|(reason, &rows)| {
                format!("Skipping {} of the trace. Reason: {reason}.", counted(rows, "row"))
            })
            .collect();
        if let Source::Agents(agents) = &self.source {
            notices.extend(agents.notice(&self.generator));
        }
        notices.extend(self.notice.clone());
        notices
    }

    /// The sessions at these indices, which must be increasing. The other sessions are never built.
    pub fn sessions<'s>(
        &'s self,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Sessions<'s>> {
        Ok(match &self.source {
            Source::Agents(agents) => Box::new(agents.sessions(&self.generator, phase, indices)),
            _ => Box::new(
                self.scripts(phase, indices)?.map(|script| script.map(Script::into_session)),
            ),
        })
    }

    /// The sessions at these indices as scripts, which are not yet encoded. For an agent, the script has only
    /// the first request.
    pub fn scripts<'s>(
        &'s self,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Scripts<'s>> {
        let generator = &self.generator;
        let at = move |index| Position { phase, index };
        Ok(match &self.source {
            Source::Synthetic => {
                Box::new(indices.map(move |index| synthetic::script(generator, at(index))))
            }
            Source::Dataset(rows) => rows.scripts(generator, phase, indices),
            Source::Batches(None) => {
                Box::new(indices.map(move |index| batches::synthetic(generator, at(index))))
            }
            Source::Batches(Some(dataset)) => batches::of_rows(generator, dataset, phase, indices),
            Source::Trace(trace) => replay::scripts(generator, trace, phase, indices),
            Source::Agents(agents) => Box::new(agents.first_requests(generator, phase, indices)),
        })
    }

    /// Requests that warm the cache with the prefixes that the workload expects to be cached.
    pub fn primers(&self) -> Result<Scripts<'_>> {
        let generator = &self.generator;
        if generator.cell.work.cache == Cache::Warm {
            return self.scripts(Phase::Measure, 0..generator.pool());
        }
        // Each model has a cache of its own.
        let of_model = move |model| -> Scripts {
            match &self.source {
                Source::Synthetic => Box::new(synthetic::primers(generator, model)),
                Source::Dataset(rows) => {
                    Box::new(rows.primer(generator, model).map(Ok).into_iter())
                }
                Source::Agents(agents) => Box::new(agents.primers(generator, model)),
                Source::Batches(_) | Source::Trace(_) => Box::new(std::iter::empty()),
            }
        };
        Ok(Box::new(generator.models.iter().flat_map(of_model)))
    }

    /// A copy of the class whose prompts have nothing that differs between runs.
    pub fn untagged(&self) -> Result<Self> {
        let mut generator = self.generator.clone();
        generator.cell.work.cache = Cache::Cold;
        generator.facts.cache_control = CacheControl::None;
        generator.facts.salt.clear();
        Self::of(generator)
    }

    /// Whether the class's requests contain images, which make them large.
    pub fn has_images(&self) -> bool {
        let Generator { cell, inputs, .. } = &self.generator;
        cell.work.images.is_some() || inputs.dataset().is_some_and(|dataset| dataset.has_images)
    }
}
