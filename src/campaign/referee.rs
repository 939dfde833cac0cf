//! Watching a cell of no given length, so that it goes on until its verdicts can be told.

use crate::analysis::findings::{CAUTION, Findings};
use crate::analysis::flow::Flow;
use crate::analysis::sustained;
use crate::model::cell::Cell;
use crate::model::goals::Objective;
use crate::model::load::Load;
use crate::model::record::{Phase, Record, Status};
use crate::model::results::verdict::Verdict;
use crate::model::time::{self, Nanos, seconds_of_micros};
use std::collections::BTreeMap;

/// Stricter than the analysis, so that the requests still in flight do not reopen the verdict.
const STOPPING_CAUTION: f64 = 1.3 * CAUTION;
/// It looks again when the requests have grown by this factor, which keeps the cost linear.
const GROWTH: f64 = 1.1;
/// Where more than this share of the requests queue, a queue with a limit may overflow now and then.
const BUSY: f64 = 0.05;
/// It takes this many requests to see whether it does so for one in a hundred.
const REQUESTS_TO_OVERFLOW: u64 = 500;

pub struct Referee {
    load: Load,
    objectives: Vec<Objective>,
    /// The server failed requests in an earlier cell, so it may do so however short its queue.
    had_failures: bool,
    flow: Flow,
    /// The first so many measured requests have all ended, and the last of them was planned then.
    complete: u64,
    complete_until: f64,
    /// When each later one that has ended was planned.
    ahead: BTreeMap<u64, f64>,
    /// How many were complete when it last looked, and whether a verdict was open then.
    judged: u64,
    is_open: bool,
    /// When the latest successful request ended. Times here are seconds from the cell's start.
    last_success: f64,
}

impl Referee {
    /// None if the cell has a length, or no verdict to wait for.
    pub fn new(cell: &Cell, objectives: &[Objective], had_failures: bool) -> Option<Self> {
        let load = &cell.load;
        let has_verdict = load.is_open() || !objectives.is_empty();
        if !has_verdict || load.has_length() {
            return None;
        }
        Some(Self {
            load: load.clone(),
            objectives: objectives.to_vec(),
            had_failures,
            flow: Flow::new(&cell.work),
            complete: 0,
            complete_until: 0.0,
            ahead: BTreeMap::new(),
            judged: 0,
            is_open: true,
            last_success: 0.0,
        })
    }

    pub fn add(&mut self, record: &Record) {
        self.flow.add(record);
        if record.status == Status::Ok {
            self.last_success = seconds_of_micros(record.ended_us);
        }
        if record.phase == Phase::Measure && record.turn <= Some(1) {
            self.ahead.insert(record.index, seconds_of_micros(record.planned_us));
        }
        while let Some(planned) = self.ahead.remove(&self.complete) {
            self.complete += 1;
            self.complete_until = self.complete_until.max(planned);
        }
    }

    pub fn verdict_is_open(&mut self, elapsed: Nanos) -> bool {
        if self.complete as f64 > GROWTH * self.judged as f64 {
            self.judged = self.complete;
            self.is_open = self.needs_more_requests();
        }
        // A server that has answered nothing for half the cell will not settle it.
        self.is_open && self.last_success > time::seconds(elapsed) / 2.0
    }

    fn needs_more_requests(&self) -> bool {
        // Short requests end first, so later ones are left out until all before them have ended.
        let mut flow = self.flow.clone();
        flow.passages.retain(|passage| passage.planned <= self.complete_until);
        flow.sort();
        let findings = Findings::new(&flow, &self.load, &self.objectives, None, STOPPING_CAUTION);
        let may_overflow = findings.sustained == Some(Verdict::Yes)
            && self.complete < REQUESTS_TO_OVERFLOW
            && (self.had_failures || sustained::queued_share(&flow) > BUSY);
        findings.are_open() || may_overflow
    }
}
