//! Warnings about a server whose speed changes over time.

use crate::analysis::pauses::is_too_short_for;
use crate::model::results::cell::CellResult;
use crate::model::results::estimates::Drift;
use crate::model::results::warning::{ThroughputChange, Warning};
use crate::stats::change::Shape;

pub fn server_changed(cell: &CellResult) -> Option<Warning> {
    if let Some(drift) =
        cell.own_estimates.drift.as_ref().filter(|it| it.change.shape != Shape::Trend)
    {
        return Some(Warning::ChangedDuringLevel(throughput_change(drift, cell)));
    }
    let checks = cell.speed_checks.as_ref().filter(|checks| checks.speeds.len() > 1)?;
    Some(Warning::ChangedDuringRun {
        later_speeds: checks.speeds[1..].to_vec(),
        is_at_last_speed: checks.is_current,
    })
}

pub fn drift(cell: &CellResult) -> Option<Warning> {
    let drift = cell.own_estimates.drift.as_ref().filter(|it| it.change.shape == Shape::Trend)?;
    Some(Warning::Drift(throughput_change(drift, cell)))
}

fn throughput_change(Drift { change, during, .. }: &Drift, cell: &CellResult) -> ThroughputChange {
    ThroughputChange {
        from: change.from.exp(),
        to: change.to.exp(),
        counted: cell.settings.work.counted,
        during: during.clone(),
    }
}

pub fn pauses(cell: &CellResult) -> Option<Warning> {
    let pauses = cell.pauses?;
    Some(Warning::Pauses {
        pauses,
        is_level_too_short: is_too_short_for(pauses, &cell.own_estimates),
    })
}
