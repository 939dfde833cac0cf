//! Verifies that the server at a URL is the server that a finished run measured, before an output check is
//! added to that run. Different servers that use the same port in turn may report the same identity.

use crate::campaign::resume;
use crate::campaign::visit::Visit;

use crate::model::cell::Cell;
use crate::model::folder::CellStatus;
use crate::model::record::{Phase, Status};
use crate::model::results::cell::CellResult;
use crate::plan::target::Location;
use crate::server::brief;
use crate::server::checked::CheckedServer;
use anyhow::Result;
use std::collections::BTreeMap;

/// This many of the run's requests are sent again. Only half must get the same reply, because near-ties
/// change some replies.
const REQUESTS: usize = 4;

/// Returns a reason if this may not be the server of a finished cell. If the cell's run had no
/// `--check-outputs`, the reason is returned as an error, so that the folder stays unchanged.
pub fn why_different<'a>(
    visit: &Visit<'a>,
    checked_server: &mut CheckedServer<'a>,
    cell: &CellResult,
    resumed: &[String],
) -> Result<Option<String>> {
    let (run, work) = (visit.run, &cell.settings.work);
    let Location::Url(address) = &visit.target.location else { return Ok(None) };
    let was_planned = cell.output_check.is_some();
    // Sampled replies never repeat. With this test, a run that samples could never be finished.
    if was_planned && work.generation.temperature > 0.0 {
        return Ok(None);
    }
    // Near-ties change the fewest replies at the lowest load.
    let is_of_its_curve = |other: &&CellResult| {
        let Cell { labels, .. } = &other.settings;
        resumed.contains(&other.id)
            && other.status == CellStatus::Ok
            && other.settings.work == *work
            && *labels == cell.settings.labels
    };
    let by_load = |a: &&CellResult, b: &&CellResult| {
        a.settings.load.level().total_cmp(&b.settings.load.level())
    };
    let cell =
        run.run_state().ended().filter(is_of_its_curve).min_by(by_load).unwrap_or(cell).clone();
    visit.show_status("Checking that this is the same server as in the finished cells");
    let mut earlier = BTreeMap::new();
    run.folder.records(&cell.id, &cell.settings, |record| {
        let is_first_turn =
            record.phase == Phase::Measure && record.turn <= Some(1) && record.sub_agent.is_none();
        if is_first_turn && record.status == Status::Ok {
            earlier.insert(record.requested.session_number.unwrap_or(record.index), record);
        }
        if earlier.len() > REQUESTS {
            earlier.pop_last();
        }
        Ok(())
    })?;
    let mut same_replies = 0;
    if let Ok(mut workload) =
        checked_server.prepare(&cell.settings, visit.inputs.of(work), &run.salt, run.progress)?
    {
        workload.take_salts_from(&cell.workload);
        let scripts = workload.scripts(Phase::Measure, || earlier.keys().copied())?;
        for (script, record) in scripts.zip(earlier.values()) {
            let script = script?;
            let limit =
                record.requested.output_tokens.unwrap_or(record.output_tokens.unwrap_or(0) + 1);
            let answer = brief::send(
                &checked_server.client,
                visit.target,
                &script.template,
                script.spec,
                limit,
            );
            same_replies += usize::from(
                answer.is_ok_and(|answer| Some(answer.reply.hash()) == record.output_hash),
            );
        }
    }
    if (same_replies > 0 && 2 * same_replies >= earlier.len()) || run.interrupt.is_raised() {
        return Ok(None);
    }
    let reason = format!(
        "{address} gives different replies than in the finished cells. It may be another \
         server, or the run was not greedy"
    );
    if was_planned {
        Ok(Some(reason))
    } else {
        Err(resume::refusal(&format!("--check-outputs cannot be added, because {reason}")))
    }
}
