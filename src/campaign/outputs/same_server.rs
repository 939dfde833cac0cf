//! Making sure that the server at a URL is the one that a finished run measured, before an output check is
//! added to that run. Servers that take turns on one port may say the same of themselves.

use crate::campaign::resume;
use crate::campaign::visit::Visit;
use crate::model::folder::CellStatus;
use crate::model::record::{Phase, Record, Status};
use crate::model::work::Work;
use crate::plan::target::Location;
use crate::server::brief;
use crate::server::session::Session;
use crate::store::lines;
use anyhow::Result;
use std::collections::BTreeMap;

/// This many of the run's requests are sent again. Half must get the same reply, as near-ties change some.
const REQUESTS: u64 = 4;

/// Refuses the run unless the server repeats the replies of the workload's lowest finished level.
pub fn require<'a>(visit: &Visit<'a>, session: &mut Session<'a>, work: &Work) -> Result<()> {
    let run = visit.run;
    let labels = &visit.scenario.cells_for(visit.target)[0].labels;
    let lowest = {
        let ledger = run.ledger();
        let own = ledger
            .ended()
            .filter(|cell| cell.settings.work == *work && cell.settings.labels == *labels);
        let unchecked =
            own.filter(|cell| cell.status == CellStatus::Ok && cell.output_check.is_none());
        unchecked
            .min_by(|a, b| a.settings.load.level().total_cmp(&b.settings.load.level()))
            .cloned()
    };
    let (Some(cell), Location::Url(address)) = (lowest, &visit.target.location) else {
        return Ok(());
    };
    visit.show_status("Checking that this is the server of the finished cells");
    let mut earlier = BTreeMap::new();
    lines::read(&run.folder.requests_path(&cell.id), |record: Record| {
        let is_a_first =
            record.phase == Phase::Measure && record.index < REQUESTS && record.turn <= Some(1);
        if is_a_first && record.status == Status::Ok {
            earlier.insert(record.index, record);
        }
    })?;
    let mut same = 0;
    if let Ok(mut workload) =
        session.prepare(&cell.settings, visit.inputs.of(work), &run.salt, run.progress)?
    {
        workload.facts.salt.clone_from(&cell.workload.salt);
        for (script, record) in
            workload.scripts(Phase::Measure, earlier.keys().copied())?.zip(earlier.values())
        {
            let limit = record.asked.output_tokens.unwrap_or(record.output_tokens.unwrap_or(0) + 1);
            let answer =
                brief::send(&session.client, visit.target, &workload.template, script?.ask, limit);
            same += usize::from(
                answer.is_ok_and(|answer| Some(answer.reply.hash()) == record.output_hash),
            );
        }
    }
    if (same > 0 && 2 * same >= earlier.len()) || run.interrupt.is_raised() {
        return Ok(());
    }
    Err(resume::refusal(&format!(
        "--check-outputs cannot be added to the finished cells, because {address} does not repeat their \
         replies. It may be another server, or the run was not greedy"
    )))
}
