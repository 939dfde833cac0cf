//! The verdicts on one cell: whether its rate is sustained, and whether it meets the SLO.

use super::flow::Flow;
use super::{sample, slo, sustained, warning};
use crate::model::folder::CellStatus;
use crate::model::goals::Objective;
use crate::model::load::Load;
use crate::model::results::cell::CellResult;
use crate::model::results::slo::{ClassSlo, SloReport};
use crate::model::results::verdict::{Doubt, Standing, Verdict};

/// How many standard errors a verdict allows for.
pub const CAUTION: f64 = 1.5;

/// As the requests show them, whether or not the cell can bear an answer.
pub struct Findings {
    /// None in a closed loop.
    pub sustained: Option<Verdict>,
    pub slo: Option<SloReport>,
}

impl Findings {
    /// `seconds` is the cell's duration, and `caution` how many standard errors to allow for.
    pub fn new(
        flow: &Flow,
        load: &Load,
        objectives: &[Objective],
        seconds: Option<f64>,
        caution: f64,
    ) -> Self {
        let sustained = load.is_open().then(|| sustained::judge(flow, load, caution));
        let sustained = sustained.map(|verdict| sample::bears_sustained(flow, load, verdict));
        let mut slo = slo::report(objectives, flow, load, seconds, caution);
        if let (Some(slo), Some(sustained)) = (&mut slo, sustained) {
            // Under a load that the server cannot keep up with, any latency is only a matter of time.
            slo.amend(|met| met.and(sustained));
        }
        Self { sustained, slo }
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.sustained.into_iter().chain(self.slo.as_ref().map(|slo| slo.met))
    }
}

/// Takes on the findings, as far as the cell's standing allows.
pub fn conclude(cell: &mut CellResult, standing: Standing, findings: Findings) {
    cell.verdicts.standing = standing;
    cell.verdicts.sustained = findings.sustained;
    cell.verdicts.slo = findings.slo;
    match standing {
        Standing::Aside(doubt) => overrule(cell, Verdict::Unknown(doubt)),
        Standing::Refused if cell.status != CellStatus::Ok => overrule(cell, Verdict::No),
        // In a closed loop the failures make the load too much, whatever the others' latencies.
        Standing::Refused if cell.verdicts.sustained.is_none() => {
            if let Some(slo) = &mut cell.verdicts.slo {
                slo.amend(|met| if met.doubt().is_some() { Verdict::No } else { met });
            }
        }
        Standing::Refused | Standing::Sound => {}
    }
    for (name, group) in &mut cell.categories {
        let all = cell.verdicts.slo.iter().flat_map(|slo| &slo.objectives);
        let own = all.filter(|report| report.objective.category.as_ref() == Some(name));
        group.slo = ClassSlo::new(own.cloned().collect());
    }
    warning::renew_for_verdicts(cell);
}

/// Withdraws the verdicts of a cell that has turned out unable to bear an answer.
pub fn set_aside(cell: &mut CellResult, doubt: Doubt) {
    let findings = Findings { sustained: cell.verdicts.sustained, slo: cell.verdicts.slo.take() };
    conclude(cell, Standing::Aside(doubt), findings);
}

fn overrule(cell: &mut CellResult, verdict: Verdict) {
    if let Some(sustained) = &mut cell.verdicts.sustained {
        *sustained = verdict;
    }
    if let Some(slo) = &mut cell.verdicts.slo {
        slo.amend(|_| verdict);
    }
}
