//! Which processes descend from which, as `/proc` shows it.

use crate::telemetry::host;
use itertools::Itertools;

/// The children of `root`, then their children, and so on.
pub fn descendants(root: u32) -> Vec<u32> {
    let mut children_of =
        host::process_ids().filter_map(|id| Some((parent(id)?, id))).into_group_map();
    let mut descendant_ids = children_of.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(id) = descendant_ids.get(next) {
        let children = children_of.remove(id).unwrap_or_default();
        descendant_ids.extend(children);
        next += 1;
    }
    descendant_ids
}

/// The file reads `id (name) state parent …`, and the name may hold spaces and brackets.
fn parent(id: u32) -> Option<u32> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(1)?.parse().ok()
}
