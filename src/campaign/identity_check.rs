//! Checks that a cell is measured on the same server as the earlier cells of its curve.

use crate::model::cell::{Cell, Labels};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::server::Identity;
use crate::plan::target::{Location, Target};
use std::collections::HashMap;

/// The identity of the server for each group of successful cells so far.
#[derive(Default)]
pub struct IdentityCheck {
    servers: HashMap<ServerKey, Identity>,
}

/// Cells with the same key must be measured on the same server.
#[derive(PartialEq, Eq, Hash)]
struct ServerKey {
    labels: Labels,
    /// The model that the cell requested.
    model: Option<String>,
}

impl ServerKey {
    fn of(cell: &Cell) -> Self {
        Self { labels: cell.labels.clone(), model: cell.work.first_model().map(str::to_owned) }
    }
}

impl IdentityCheck {
    pub fn of(cells: &[CellFile]) -> Self {
        let mut identity_check = Self::default();
        for cell in cells {
            identity_check.add(cell);
        }
        identity_check
    }

    pub fn add(&mut self, cell: &CellFile) {
        if cell.status == CellStatus::Ok {
            self.servers
                .entry(ServerKey::of(&cell.settings))
                .or_insert_with(|| cell.server.clone());
        }
    }

    pub fn has_one_for(&self, cell: &Cell) -> bool {
        self.servers.contains_key(&ServerKey::of(cell))
    }

    /// Describes how the server differs from the server of the earlier cells. None if no difference is
    /// visible.
    pub fn change(&self, cell: &Cell, target: &Target, now: &Identity) -> Option<String> {
        let before = self.servers.get(&ServerKey::of(cell))?;
        let mut changes = Vec::new();
        for ((name, before), (_, now)) in facts(before, target).into_iter().zip(facts(now, target))
        {
            if let (Some(before), Some(now)) = (before, now)
                && before != now
            {
                changes.push(format!("its {name} was {before} and is now {now}"));
            }
        }
        if changes.is_empty() {
            return None;
        }
        Some(format!(
            "{} is not the same server as in the earlier cells: {}",
            now.url,
            changes.join("; ")
        ))
    }
}

/// What must not change about a server: each fact's name, and its value where that is known.
fn facts(server: &Identity, target: &Target) -> Vec<(&'static str, Option<String>)> {
    let lists_models = !server.models.is_empty();
    let mut facts = vec![
        ("model", server.served_model().cloned()),
        ("kind", lists_models.then(|| server.kind.name().to_owned())),
        ("version", server.version.clone()),
        (
            "speculative decoding",
            server.speculates.map(|on| if on { "on" } else { "off" }.to_owned()),
        ),
    ];
    // A server that a plan starts may derive these values from the free memory, so they can change between
    // starts.
    if matches!(target.location, Location::Url(_)) {
        facts.push(("context", server.context.map(|context| context.to_string())));
        facts.push(("number of slots", server.slots.map(|slots| slots.to_string())));
    }
    facts
}
