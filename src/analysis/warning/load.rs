//! Warnings about the load that was offered, and whether the server kept up with it.

use crate::analysis::result::CellResult;

pub fn load_not_reached(cell: &CellResult) -> Option<String> {
    let (slots, sent) = (cell.settings.load.closed_slots()?, cell.figures.requests.total());
    (cell.peak_in_flight? < slots.into() && (1..slots.into()).contains(&sent)).then(|| {
        format!(
            "Only {sent} requests were sent, so concurrency {slots} was never reached. Raise \
             --requests, or leave it out."
        )
    })
}

pub fn backlog(cell: &CellResult) -> Option<String> {
    let limit = cell.concurrency.filter(|_| cell.settings.load.is_open())?;
    let (sent, planned) = cell.figures.e2e_ms.zip(cell.figures.e2e_planned_ms)?;
    let lag = cell.client.send_lag_ms.map_or(0.0, |lag| lag.mean);
    (planned.mean - lag > 1.1 * sent.mean).then(|| {
        format!(
            "Arrivals waited in the client behind --concurrency {limit}: the slowest took {:.2} s \
             from when it was sent, and {:.2} s from when it was planned. Raise the limit or \
             lower --rate.",
            sent.max / 1e3,
            planned.max / 1e3
        )
    })
}

pub fn not_sustained(cell: &CellResult) -> Option<String> {
    let message = "The backlog kept growing, so this load is more than the server can do, and its \
                   latencies depend on how long it ran. Lower it, or use --rate auto.";
    (cell.sustained == Some(false)).then(|| message.to_owned())
}

pub fn censored(cell: &CellResult) -> Option<String> {
    let (cut_off, unsent) = (cell.figures.requests.cut_off, cell.figures.requests.unsent);
    let never_left = if unsent > 0 { format!(" and {unsent} never left") } else { String::new() };
    (cut_off + unsent > 0).then(|| {
        format!(
            "{cut_off} requests were cut off{never_left}. The slowest are among them, so \
             latencies look better than they are. Let requests finish, with a longer --drain or a \
             lower load."
        )
    })
}
