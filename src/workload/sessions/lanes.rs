//! What having sessions means for a workload as a whole: its facts, its length and its lanes.

use super::Source;
use crate::model::cell::fingerprint;
use crate::model::load::Warmup;
use crate::workload::Workload;

impl Workload<'_> {
    pub(in crate::workload) fn with_sessions(mut self) -> Self {
        let mut unsendable = std::mem::take(&mut self.facts.unsendable_rows);
        self.sessions = Source::new(&self, &mut unsendable);
        self.facts.unsendable_rows = unsendable;
        let Some(sessions) = &self.sessions else { return self };
        if let Source::MadeUp(shape) = sessions {
            self.facts.common_tokens = Some(shape.system);
            self.facts.compacts_at = Some(shape.context);
            if self.cell.work.agents().is_some_and(|agents| agents.preset) {
                self.facts.fingerprint = fingerprint(&(&self.facts.fingerprint, shape.context));
            }
        }
        let load = &mut self.cell.load;
        if sessions.is_empty() {
            load.requests = Some(0);
        } else if load.warmup == Some(Warmup::Requests(0)) && !load.has_length() {
            load.requests = load.closed_slots().map(|lanes| sessions.one_round(lanes));
        }
        self
    }

    /// Why its agents' lengths cannot be sent.
    pub fn objection(&self) -> Option<String> {
        let Some(Source::MadeUp(shape)) = &self.sessions else { return None };
        shape.objection()
    }

    /// How many of its sessions go on at once, if each has a lane. A mix has jobs of other kinds too.
    pub fn lanes(&self) -> Option<u32> {
        self.cell.lanes().filter(|_| self.class.is_none())
    }

    pub fn has_sessions(&self) -> bool {
        self.sessions.is_some() || self.classes.iter().any(Self::has_sessions)
    }

    /// How many of its first sessions are taken up in their middle.
    pub fn staggered_lanes(&self) -> u32 {
        let load = &self.cell.load;
        let lanes = self.lanes().filter(|_| load.warmup != Some(Warmup::Requests(0)));
        lanes.map_or(0, |lanes| load.requests.unwrap_or(u64::MAX).min(lanes.into()) as u32)
    }
}
