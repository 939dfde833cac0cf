//! Warnings about the connections between the client and the server.

use crate::model::failure::{Failure, OWN_LIMIT};
use crate::model::results::cell::CellResult;

pub fn own_limit(cell: &CellResult) -> Option<String> {
    let is_own = |failure: &Failure| failure.message.starts_with(OWN_LIMIT);
    let which = match cell.figures.errors.iter().find(|group| is_own(&group.example)) {
        Some(group) => format!("{} requests", group.count),
        // A cell that ended during its warm-up has no measured request to show it.
        None if cell.error.as_ref().is_some_and(is_own) => "Some requests".to_owned(),
        None => return None,
    };
    Some(format!(
        "{which} never left this machine, so these figures describe the client and not the server."
    ))
}

pub fn sent_again(cell: &CellResult) -> Option<String> {
    let count = cell.client.doubtful_retries?;
    if count == 0 {
        return None;
    }
    Some(format!(
        "{count} requests were sent again, because a connection was reset as they arrived. A \
         server that is closing it does that, and so does one that reads a request and \
         drops it: they may be failures. Look for resets in its log, or its proxy's."
    ))
}
