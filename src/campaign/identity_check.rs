//! Holding a cell to the server that the earlier cells of its curve were measured on.

use crate::model::cell::{Cell, Labels};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::server::Identity;
use crate::plan::target::{Location, Target};
use std::collections::HashMap;

/// What the check found for the successful cells so far.
#[derive(Default)]
pub struct IdentityCheck {
    servers: HashMap<Kin, Identity>,
}

/// What cells have in common if they must be of one server.
#[derive(PartialEq, Eq, Hash)]
struct Kin {
    labels: Labels,
    /// The one that was asked for.
    model: Option<String>,
}

impl Kin {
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
            self.servers.entry(Kin::of(&cell.settings)).or_insert_with(|| cell.server.clone());
        }
    }

    pub fn has_one_for(&self, cell: &Cell) -> bool {
        self.servers.contains_key(&Kin::of(cell))
    }

    /// Says how the server differs from that of the cell's forerunners, if it is seen to.
    pub fn change(&self, cell: &Cell, target: &Target, now: &Identity) -> Option<String> {
        let before = self.servers.get(&Kin::of(cell))?;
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
    // A server that is started by the same command may size these by the memory that is free.
    if matches!(target.location, Location::Url(_)) {
        facts.push(("context", server.context.map(|context| context.to_string())));
        facts.push(("number of slots", server.slots.map(|slots| slots.to_string())));
    }
    facts
}
