//! Making a cell's workload for a checked server, and warming the server's cache for it.

use super::check::{self, Subject};
use super::checked::{CheckedServer, MeasuredProse, ProseKey, wants};
use super::token_counter::ServerTokenCounter;
use super::{brief, image_cost};
use crate::input::Inputs;
use crate::kinds::{self, ServerKind};
use crate::model::cell::{Cell, fingerprint};
use crate::model::failure::{FailedTries, Failure, FailureKind};
use crate::model::folder::CellStatus;
use crate::model::images::{ImageCost, Images};
use crate::model::work::Work;
use crate::progress::Progress;
use crate::protocol::template::Template;
use crate::workload::calibration::{calibrate, measure_framing};
use crate::workload::class::Class;
use crate::workload::generator::Model;
use crate::workload::{Workload, models};
use anyhow::Result;
use itertools::izip;
use std::sync::Arc;

/// Why a cell cannot be measured.
pub type Obstacle = (CellStatus, Failure);

/// Whether the failure may be temporary, because the request itself was not at fault.
fn may_be_temporary(failure: &Failure) -> bool {
    match failure.http_status {
        Some(408 | 429) => true,
        Some(400..=499) => false,
        _ => failure.kind != FailureKind::Unsupported,
    }
}

impl CheckedServer<'_> {
    /// The template for a workload's requests, or the failure of its check.
    pub fn template_for(
        &mut self,
        work: &Work,
        subject: &Subject,
        progress: &dyn Progress,
    ) -> Result<Template, Failure> {
        let target = self.target;
        let check = self.check(subject, progress);
        match &check.error {
            Some(failure) => Err(failure.clone()),
            None => Ok(check::template(check, target, subject, |field| wants(work, field))),
        }
    }

    /// Builds a cell's workload for this server, or returns the obstacle that prevents that.
    pub fn prepare<'i>(
        &mut self,
        cell: &Cell,
        inputs: &'i Inputs,
        salt: &str,
        progress: &dyn Progress,
    ) -> Result<Result<Workload<'i>, Obstacle>> {
        let mut classes = Vec::new();
        let subjects = Subject::all(&cell.work, self.target);
        for (index, work, inputs, subject) in
            izip!(0.., cell.work.parts(), inputs.parts(), subjects)
        {
            let name = cell.work.classes().get(index).map(|class| &class.name);
            let salt =
                name.map_or_else(|| salt.to_owned(), |name| fingerprint(&(salt, cell, name)));
            let class_cell = Cell { work: work.clone(), ..cell.clone() };
            let class = match self.models(work, &cell.work, inputs, &subject, progress) {
                Ok((models, notice)) => {
                    let class = Class::new(&class_cell, inputs, models, &salt)?.with_notice(notice);
                    class.why_unsendable().map_or(Ok(class), |reason| Err(skipped(reason)))
                }
                Err(obstacle) => Err(obstacle),
            };
            match (class, name) {
                (Ok(class), _) => classes.push(class),
                (Err(obstacle), Some(name)) => {
                    return Ok(Err(within(&format!("in the class {name}"), obstacle)));
                }
                (Err(obstacle), None) => return Ok(Err(obstacle)),
            }
        }
        Ok(Ok(Workload::new(cell, inputs, classes, salt)))
    }

    /// The models that one class uses, and any notice for the user about that choice.
    fn models(
        &mut self,
        work: &Work,
        cell: &Work,
        inputs: &Inputs,
        subject: &Subject,
        progress: &dyn Progress,
    ) -> Result<(Vec<Model>, Option<String>), Obstacle> {
        let default_model = self.template_for(work, subject, progress).map_err(refused)?.model;
        let listed = &self.check(subject, progress).identity.all_models;
        let choice = models::choose(work, cell, &inputs.models(), listed, &default_model);
        let mut models = Vec::new();
        for name in choice.names {
            models.push(if name == default_model {
                self.model(work, inputs, subject, progress)?
            } else {
                let subject = Subject { model: Some(name.clone()), ..subject.clone() };
                let model = self.model(work, inputs, &subject, progress);
                model.map_err(|obstacle| within(&format!("for the model {name}"), obstacle))?
            });
        }
        Ok((models, choice.notice))
    }

    fn model(
        &mut self,
        work: &Work,
        inputs: &Inputs,
        subject: &Subject,
        progress: &dyn Progress,
    ) -> Result<Model, Obstacle> {
        let template = self.template_for(work, subject, progress).map_err(refused)?;
        let kind = kinds::of(&self.check(subject, progress).identity);
        let api = work.api.name();
        if inputs.has_formats() && kind.ignores_formats_under.contains(&api) {
            return Err(skipped(format!(
                "{} ignores the rows' response_format under --api {api}; remove that, or use --api chat.",
                kind.name
            )));
        }
        if work.depth > 0 && inputs.dataset().is_some_and(|dataset| dataset.has_token_ids) {
            return Err(skipped(
                "--depth adds text, so it cannot be used with rows of token ids; remove it."
                    .to_owned(),
            ));
        }
        let needs_prose = inputs.needs_synthetic_text() || work.depth > 0;
        let prose =
            needs_prose.then(|| self.prose(work, inputs, kind, &template, progress)).transpose();
        let prose = prose.map_err(|failure| self.failed("measuring prompt lengths", failure))?;
        let image_cost =
            work.images.map(|images| self.image_cost(&template, images, progress)).transpose();
        let image_cost = image_cost.map_err(|failure| self.failed("trying --images", failure))?;
        Ok(Model { template: Arc::new(template), prose, image_cost })
    }

    /// Returns text whose tokens have been counted as this server counts them. The result is cached.
    fn prose(
        &mut self,
        work: &Work,
        inputs: &Inputs,
        kind: &'static ServerKind,
        template: &Template,
        progress: &dyn Progress,
    ) -> Result<MeasuredProse, Failure> {
        let key = ProseKey {
            model: template.model.clone(),
            thinking: work.generation.thinking,
            filler: work.filler().cloned(),
            has_framing: work.has_turns_of_given_length(),
        };
        if let Some(known) = self.measured.proses.get(&key) {
            return known.clone();
        }
        progress.status("Measuring how the server counts tokens");
        let tokenizer = inputs.tokenizer.as_deref();
        let token_counter = ServerTokenCounter {
            client: &self.client,
            target: self.target,
            kind,
            template,
            tokenizer,
        };
        let as_ids = work.filler().is_some_and(|filler| filler.token_ids);
        let outcome = calibrate(&token_counter, inputs.corpus.as_deref(), as_ids).and_then(
            |(mut prose, method)| {
                if key.has_framing {
                    prose.framing = measure_framing(&token_counter, &prose)?;
                }
                Ok((Arc::new(prose), method))
            },
        );
        if !outcome.as_ref().is_err_and(may_be_temporary) {
            self.measured.proses.insert(key, outcome.clone());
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
        if !self.measured.image_costs.contains_key(&key) {
            progress.status("Measuring what an image adds");
            let cost = image_cost::measure(&self.client, self.target, template, images)?;
            self.measured.image_costs.insert(key.clone(), cost);
        }
        Ok(self.measured.image_costs[&key])
    }

    /// Primes the server's cache with the prompts that the workload expects to hit. Returns the attempts that
    /// failed before a retry succeeded.
    pub fn prime(
        &self,
        workload: &Workload,
        progress: &dyn Progress,
    ) -> Result<Result<FailedTries, Obstacle>> {
        self.client.take_retries();
        for class in &workload.classes {
            for script in class.primers()? {
                let script = script?;
                progress.status("Warming the cache");
                if let Err(refusal) =
                    brief::send(&self.client, self.target, &script.template, script.spec, 1)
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

fn refused(failure: Failure) -> Obstacle {
    (CellStatus::of_failure(&failure), failure)
}

/// Prefixes the obstacle's message with `location`.
fn within(location: &str, (status, failure): Obstacle) -> Obstacle {
    (status, Failure { message: format!("{location}, {}", failure.message), ..failure })
}
