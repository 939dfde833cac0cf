//! The files of a run, each read once and before any load.

use crate::input::Inputs;
use crate::input::tokenizer::Tokenizer;
use crate::model::work::Work;
use crate::plan::Scenario;
use crate::plan::settings::FileSettings;
use crate::progress::Progress;
use anyhow::Result;
use std::collections::HashMap;
use std::sync::Arc;

/// What has been read so far, for later scenarios to share.
#[derive(Default)]
pub struct Shelf {
    /// By the settings that change what the files yield.
    inputs: HashMap<String, Arc<Inputs>>,
    tokenizers: HashMap<String, Arc<Tokenizer>>,
}

/// The inputs of a scenario's cells, by their data set.
#[derive(Default)]
pub struct ScenarioInputs(HashMap<Option<String>, Arc<Inputs>>);

impl ScenarioInputs {
    /// The work must be that of one of the scenario's cells.
    pub fn of(&self, work: &Work) -> &Inputs {
        &self.0[&work.dataset().map(str::to_owned)]
    }
}

impl Shelf {
    pub fn read(&mut self, scenario: &Scenario, progress: &dyn Progress) -> Result<ScenarioInputs> {
        // A scenario's cells differ in nothing that bears on how a file is read.
        let work = &scenario.cells[0].work;
        let mut by_dataset = HashMap::new();
        for source in &scenario.sources {
            let of_sessions = work.pace().map(|pace| (pace.longest_pause, &work.output_tokens));
            let reading = (work.field(), &work.api, work.turns, of_sessions, work.classes());
            let key = format!("{:?}", (&source.files, reading));
            if !self.inputs.contains_key(&key) {
                let inputs = self.load(&source.files, work)?;
                for note in &inputs.notes {
                    progress.notice(note);
                }
                self.inputs.insert(key.clone(), Arc::new(inputs));
            }
            by_dataset.insert(source.name.clone(), self.inputs[&key].clone());
        }
        Ok(ScenarioInputs(by_dataset))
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
