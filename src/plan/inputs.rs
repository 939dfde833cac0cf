//! The input files of a run. Each file is read once, before any load is sent.

use super::Scenario;
use crate::error::require;
use crate::input::Inputs;
use crate::input::sources::FileSettings;
use crate::input::tokenizer::Tokenizer;
use crate::model::cell::Cell;
use crate::model::length::LARGEST_REQUEST;
use crate::model::work::Work;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;
use std::sync::Arc;

/// The files that have been read so far, so that later scenarios can reuse them.
#[derive(Default)]
pub struct InputCache {
    /// The inputs, keyed by the settings that affect how the files are read.
    inputs: HashMap<String, Arc<Inputs>>,
    tokenizers: HashMap<String, Arc<Tokenizer>>,
}

/// The inputs of a scenario's cells, by their data set.
#[derive(Default)]
pub struct ScenarioInputs(HashMap<Option<String>, Arc<Inputs>>);

impl ScenarioInputs {
    /// The inputs for a workload. `work` must belong to one of the scenario's cells.
    pub fn of(&self, work: &Work) -> &Inputs {
        &self.0[&work.dataset().map(str::to_owned)]
    }
}

impl InputCache {
    pub fn read(&mut self, scenario: &Scenario, notify: &dyn Fn(&str)) -> Result<ScenarioInputs> {
        // All the cells of a scenario read a file in the same way, so the first cell can represent them.
        let work = &scenario.cells[0].work;
        let mut by_dataset = HashMap::new();
        for source in &scenario.sources {
            by_dataset.insert(source.name.clone(), self.get(&source.files, work, notify)?);
        }
        let inputs = ScenarioInputs(by_dataset);
        check_think_time(scenario, &inputs)?;
        check_batches(scenario, &inputs)?;
        check_categories(scenario, &inputs)?;
        Ok(inputs)
    }

    fn get(
        &mut self,
        files: &FileSettings,
        work: &Work,
        notify: &dyn Fn(&str),
    ) -> Result<Arc<Inputs>> {
        if !files.classes.is_empty() {
            let classes = files.classes.iter().zip(work.classes());
            let classes = classes.map(|(files, class)| self.get(files, &class.work, notify));
            return Ok(Arc::new(Inputs {
                classes: classes.collect::<Result<_>>()?,
                ..Inputs::default()
            }));
        }
        let session_settings = work.pace().map(|pace| (pace.longest_pause, &work.output_tokens));
        let key = format!("{:?}", (files, work.field(), &work.api, work.turns, session_settings));
        if !self.inputs.contains_key(&key) {
            let inputs = self.load(files, work)?;
            for note in &inputs.notes {
                notify(note);
            }
            self.inputs.insert(key.clone(), Arc::new(inputs));
        }
        Ok(self.inputs[&key].clone())
    }

    /// A tokenizer is large and slow to load, so data sets share it.
    fn load(&mut self, files: &FileSettings, work: &Work) -> Result<Inputs> {
        if let Some(known) = files.tokenizer.as_ref().and_then(|name| self.tokenizers.get(name)) {
            let others = FileSettings { tokenizer: None, ..files.clone() };
            return Ok(Inputs { tokenizer: Some(known.clone()), ..Inputs::load(&others, work)? });
        }
        let inputs = Inputs::load(files, work)?;
        if let Some(name) = &files.tokenizer
            && let Some(tokenizer) = &inputs.tokenizer
        {
            self.tokenizers.insert(name.clone(), tokenizer.clone());
        }
        Ok(inputs)
    }
}

/// Refuses `--think-time` if no workload that uses it has a later turn.
fn check_think_time(scenario: &Scenario, inputs: &ScenarioInputs) -> Result<()> {
    let parts = scenario
        .cells
        .iter()
        .flat_map(|Cell { work, .. }| work.parts().zip(inputs.of(work).parts()));
    let pausing = parts.filter(|(work, _)| work.think_time.most.0 > 0).collect_vec();
    let has_later_turns = |(work, inputs): &(&Work, &Inputs)| {
        inputs.has_followups() || (work.most_turns() > 1 && inputs.dataset().is_none())
    };
    require!(
        pausing.is_empty() || pausing.iter().any(has_later_turns),
        "--think-time is the pause between turns, but these requests have only one turn; give \
         --turns, or a data set of conversations, or remove --think-time"
    );
    Ok(())
}

/// Refuses a `--batch` that would combine rows into too large a request.
fn check_batches(scenario: &Scenario, inputs: &ScenarioInputs) -> Result<()> {
    for work in scenario.cells.iter().map(|cell| &cell.work).dedup() {
        let rows = inputs.of(work).dataset().filter(|dataset| !dataset.has_lists);
        let Some((texts, rows)) = work.batch.zip(rows) else { continue };
        require!(
            u64::from(texts) * rows.mean_bytes() <= LARGEST_REQUEST,
            "--batch {texts} of these rows makes a request of over {} MiB; lower --batch",
            LARGEST_REQUEST >> 20
        );
    }
    Ok(())
}

/// Refuses an SLO limit for a category that no row has, because the limit would apply to no request.
fn check_categories(scenario: &Scenario, inputs: &ScenarioInputs) -> Result<()> {
    for work in scenario.cells.iter().map(|cell| &cell.work).dedup() {
        let Some(file) = work.dataset().or(work.trace()).filter(|_| work.adapters.is_empty())
        else {
            continue;
        };
        for category in
            scenario.goals.slo.iter().filter_map(|objective| objective.category.as_ref())
        {
            require!(
                inputs.of(work).categories().contains(category)
                    || inputs.of(work).models().contains_key(&Some(category.clone())),
                "--slo: no row of {file} has the category {category}; correct it, or choose the field with --field category=PATH"
            );
        }
    }
    Ok(())
}
