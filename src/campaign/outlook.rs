//! How long the run has still to go.

use super::ledger::Ledger;
use crate::answers::forecast::Forecast;
use crate::model::cell::Cell;
use crate::model::time::Nanos;
use crate::plan::Plan;
use crate::progress::TimeLeft;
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
    /// For a cell of the first server that is about to begin. None if that cannot be told.
    pub fn at_start_of(&mut self, cell: &Cell, plan: &Plan, ledger: &Ledger) -> Option<TimeLeft> {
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
