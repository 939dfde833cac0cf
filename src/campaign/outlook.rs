//! How long the run has still to go.

use super::ledger::Ledger;
use crate::answers::forecast::Forecast;
use crate::model::cell::Cell;
use crate::model::time::Nanos;
use crate::plan::{Plan, Scenario};
use crate::progress::TimeLeft;
use crate::stats::policy::MOST_LEVELS;
use crate::sys::clock;
use std::collections::HashMap;

/// Looking ahead goes through every cell, so it is done again only after this many times as long as
/// it took.
const REST: u64 = 100;

#[derive(Default)]
pub struct Outlook {
    /// The seconds of each cell that has not begun, by its id, and their sum.
    to_come: HashMap<String, f64>,
    total: f64,
    renew_at: Nanos,
}

impl Outlook {
    /// For a cell of the first server that is about to begin. None if that is unknown.
    pub fn at_start_of(
        &mut self,
        cell: &Cell,
        scenario: &Scenario,
        plan: &Plan,
        ledger: &Ledger,
    ) -> Option<TimeLeft> {
        if scenario.search.is_some() {
            return of_search(cell, scenario, ledger);
        }
        if clock::now() >= self.renew_at {
            let start = clock::now();
            self.to_come = cells_to_come(plan, ledger).unwrap_or_default();
            self.total = self.to_come.values().sum();
            self.renew_at = clock::now() + REST * (clock::now() - start);
        }
        let this_cell = self.to_come.remove(&cell.id())?;
        self.total -= this_cell;
        Some(TimeLeft { this_cell, later_cells: self.total.max(0.0) })
    }
}

/// A search takes about half of its most levels, and those still to come are at about this load.
fn of_search(cell: &Cell, scenario: &Scenario, ledger: &Ledger) -> Option<TimeLeft> {
    let own = || {
        ledger.ended().filter(|ended| {
            ended.settings.work == cell.work && ended.settings.labels == cell.labels
        })
    };
    let this_cell = Forecast::new(own()).seconds(cell, &scenario.goals)?;
    // On a noisy server, a level takes far longer than the least that it could.
    let taken: f64 = own().filter_map(|ended| ended.client.wall_s).sum();
    let this_cell = this_cell.max(taken / own().count() as f64);
    let usual = MOST_LEVELS / 2 * scenario.repeats as usize;
    let later = usual.saturating_sub(own().count()).max(1);
    Some(TimeLeft { this_cell, later_cells: later as f64 * this_cell })
}

fn cells_to_come(plan: &Plan, ledger: &Ledger) -> Option<HashMap<String, f64>> {
    let forecast = Forecast::new(ledger.ended());
    let mut to_come = HashMap::new();
    for scenario in plan.selected() {
        if scenario.search.is_some() {
            return None;
        }
        for cell in scenario.cells_for(&scenario.targets[0]) {
            let id = cell.id();
            if ledger.find(&id).is_none() {
                to_come.insert(id, forecast.seconds(&cell, &scenario.goals)?);
            }
        }
    }
    Some(to_come)
}
