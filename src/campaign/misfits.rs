//! Saying, before any load, what will not fit a server.

use super::visit::Visit;
use crate::input::Inputs;
use crate::model::cell::{Cell, fingerprint};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::work::Work;
use crate::progress::Progress;
use crate::server::ruler::ServerRuler;
use crate::server::session::Session;
use crate::server::{check, kinds};
use crate::workload::calibration::Ruler;
use anyhow::Result;

impl Visit<'_> {
    pub fn announce_misfits(&self, session: &mut Session, cells: &[Cell]) -> Result<()> {
        let progress = self.run.progress;
        let salt = self.scenario.salt_or(&self.run.salt);
        for same_work in group_by(cells, |cell| fingerprint(&cell.work)) {
            let cell = same_work[0];
            match session.prepare(cell, self.inputs.of(&cell.work), salt, progress)? {
                Err((CellStatus::Skipped, reason)) if same_work.len() < cells.len() => {
                    progress.notice(&format!("Skipping cells: {reason}"))
                }
                Ok(workload) => {
                    for (reason, rows) in &workload.facts.unsendable_rows {
                        progress.notice(&format!(
                            "Leaving out {rows} rows of the trace, each because {reason}."
                        ));
                    }
                }
                Err(_) => {}
            }
        }
        for alike in group_by(cells, |cell| (&cell.work.model, cell.work.dataset())) {
            let work = &alike[0].work;
            let overlong = session.overlong_rows(work, self.inputs.of(work), progress);
            let (Some(first), Some(file)) = (overlong.first(), work.dataset()) else { continue };
            let rows = overlong.len();
            let whose = work.model.as_deref().unwrap_or("the server");
            progress.notice(&format!(
                "{file}: At least {rows} rows, such as {first}, are longer than {whose}'s context, \
                 and will fail."
            ));
        }
        Ok(())
    }
}

impl Session<'_> {
    /// The ids of rows that are too long for the server, as far as tokenizing the longest shows.
    fn overlong_rows(
        &mut self,
        work: &Work,
        inputs: &Inputs,
        progress: &dyn Progress,
    ) -> Vec<String> {
        const MOST_TOKENIZED: usize = 50;
        let (target, check) = (self.target, self.check(&work.model, progress).clone());
        let (Some(dataset), Some(context)) = (&inputs.dataset, check.identity.context) else {
            return Vec::new();
        };
        let template = check::template(&check, target, |_| false);
        let ruler = ServerRuler {
            client: &self.client,
            target,
            kind: kinds::of(&check.identity),
            template: &template,
            tokenizer: inputs.tokenizer.as_deref(),
        };
        // A token takes at least a byte.
        let mut long: Vec<usize> =
            (0..dataset.len()).filter(|&place| dataset.bytes_of(place) as u64 > context).collect();
        let text_of = |place| -> String {
            dataset.row(place).map(|row| row.texts().collect()).unwrap_or_default()
        };
        long.sort_by_cached_key(|&place| std::cmp::Reverse(text_of(place).len()));
        let is_too_long = |&place: &usize| {
            let text = text_of(place);
            text.len() as u64 > context
                && ruler.tokenize(&text).is_some_and(|(ids, _)| ids.len() as u64 >= context)
        };
        let too_long = long.into_iter().take(MOST_TOKENIZED).filter(is_too_long);
        too_long.filter_map(|place| Some(dataset.row(place).ok()?.id)).collect()
    }
}
