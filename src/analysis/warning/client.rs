//! Warnings about the client itself.

use crate::analysis::result::CellResult;

pub fn client_bound(cell: &CellResult) -> Option<String> {
    let evidence = cell.client.evidence_against(&cell.figures, cell.settings.load.is_open());
    (!evidence.is_empty()).then(|| {
        let remedy = "Give it cores of its own with --cpus, more --threads, or another machine";
        format!(
            "The client could not keep up, so these figures may describe it: {}. {remedy}.",
            evidence.join("; ")
        )
    })
}
