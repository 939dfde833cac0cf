//! Warnings about the connections between the client and the server.

use crate::analysis::result::CellResult;
use crate::transport::OWN_LIMIT;

pub fn own_limit(cell: &CellResult) -> Option<String> {
    let mut errors = cell.figures.errors.iter();
    let group = errors.find(|group| group.example.message.starts_with(OWN_LIMIT))?;
    Some(format!(
        "{} requests never left this machine, so these figures describe the client and not the \
         server.",
        group.count
    ))
}

pub fn sent_again(cell: &CellResult) -> Option<String> {
    let count = cell.client.doubtful_retries?;
    (count > 0).then(|| {
        format!(
            "{count} requests were sent again, because a connection was reset as they arrived. A \
             server that is closing it does that, and so does one that reads a request and \
             drops it: they may be failures. Look for resets in its log, or its proxy's."
        )
    })
}
