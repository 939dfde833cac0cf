//! The verdicts on one cell: whether its rate is sustained, and whether it meets the SLO.

use super::flow::Flow;
use super::result::CellResult;
use super::slo::SloReport;
use super::standing::Standing;
use super::verdict::{Doubt, Verdict};
use super::{sustained, warning};
use crate::model::folder::CellStatus;
use crate::model::goals::Objective;
use crate::model::load::Load;

/// How many standard errors a verdict allows for.
pub const CAUTION: f64 = 1.5;

/// As the requests show them, whether or not the cell can bear an answer.
pub struct Findings {
    /// None in a closed loop.
    pub sustained: Option<Verdict>,
    pub slo: Option<SloReport>,
}

impl Findings {
    pub fn new(
        flow: &Flow,
        load: &Load,
        objectives: &[Objective],
        seconds: Option<f64>,
        caution: f64,
    ) -> Self {
        let sustained = load.is_open().then(|| sustained::judge(flow, load, caution));
        let mut slo = SloReport::new(objectives, flow, load, seconds, caution);
        if let (Some(slo), Some(sustained)) = (&mut slo, sustained) {
            // Under a load that the server cannot keep up with, any latency is only a matter of time.
            slo.amend(|met| met.and(sustained));
        }
        Self { sustained, slo }
    }

    /// Whether more requests could tell what these cannot.
    pub fn are_open(&self) -> bool {
        let mut verdicts = self.sustained.into_iter().chain(self.slo.as_ref().map(|slo| slo.met));
        verdicts.any(|verdict| matches!(verdict.doubt(), Some(Doubt::TooShort | Doubt::TooClose)))
    }
}

impl CellResult {
    /// Takes on the findings, as far as the cell's standing allows.
    pub(super) fn conclude(&mut self, standing: Standing, findings: Findings) {
        self.standing = standing;
        self.sustained = findings.sustained;
        self.slo = findings.slo;
        match standing {
            Standing::Aside(doubt) => self.overrule(Verdict::Unknown(doubt)),
            Standing::Refused if self.status != CellStatus::Ok => self.overrule(Verdict::No),
            Standing::Refused | Standing::Sound => {}
        }
        warning::renew_for_verdicts(self);
    }

    pub(super) fn set_aside(&mut self, doubt: Doubt) {
        let findings = Findings { sustained: self.sustained, slo: self.slo.take() };
        self.conclude(Standing::Aside(doubt), findings);
    }

    fn overrule(&mut self, verdict: Verdict) {
        self.sustained = self.sustained.and(Some(verdict));
        if let Some(slo) = &mut self.slo {
            slo.amend(|_| verdict);
        }
    }

    /// Whether the load is one to run at: served, sustained, and within any SLO.
    pub fn passes(&self) -> Verdict {
        let served = match self.standing {
            Standing::Sound => Verdict::Yes,
            // An open loop's own verdict allows for failures that came by chance.
            Standing::Refused => self.sustained.unwrap_or(Verdict::No),
            Standing::Aside(doubt) => return Verdict::Unknown(doubt),
        };
        let slo = self.slo.as_ref().map(|slo| slo.met);
        self.sustained.into_iter().chain(slo).fold(served, Verdict::and)
    }
}
