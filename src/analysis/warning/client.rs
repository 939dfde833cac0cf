//! Warnings about the client itself, and its connections.

use crate::analysis::client::symptoms;
use crate::analysis::network;
use crate::model::failure::{Failure, OWN_LIMIT};
use crate::model::metric::TTFT;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::{ClientSymptom, Warning};

pub fn client_bound(cell: &CellResult) -> Option<Warning> {
    let symptoms = symptoms(cell);
    let generates_images = cell.settings.work.images.is_some();
    (!symptoms.is_empty()).then_some(Warning::ClientBound { symptoms, generates_images })
}

/// Whether the client sent less load than was requested.
pub fn reduced_the_load(cell: &CellResult) -> bool {
    symptoms(cell).iter().any(ClientSymptom::reduces_the_load)
}

/// Warns that streams share timestamps. The client cannot see how far apart the bytes of one read arrived.
pub fn stamps_shared(cell: &CellResult) -> Option<Warning> {
    (cell.client.stamps_shared && cell.peak_in_flight > Some(1)).then_some(Warning::StampsShared)
}

pub fn network_delay(cell: &CellResult) -> Option<Warning> {
    let round_trip_ms = cell.client.round_trip_ms.filter(|&ms| network::matters(ms, cell))?;
    let share = (round_trip_ms / network::first_wait_ms(cell)?).min(1.0);
    let is_streamed = cell.figures.of(&TTFT).is_some();
    Some(Warning::NetworkDelay { round_trip_ms, share, is_streamed })
}

pub fn own_limit(cell: &CellResult) -> Option<Warning> {
    let is_own = |failure: &Failure| failure.message.starts_with(OWN_LIMIT);
    let requests =
        cell.figures.errors.iter().find(|group| is_own(&group.example)).map(|group| group.count);
    // A cell that ended during its warm-up has no measured request to show the error.
    (requests.is_some() || cell.error.as_ref().is_some_and(is_own))
        .then_some(Warning::NeverLeftTheClient { requests })
}

pub fn sent_again(cell: &CellResult) -> Option<Warning> {
    let requests = cell.client.unsafe_retries.filter(|&count| count > 0)?;
    Some(Warning::SentAgain { requests })
}
