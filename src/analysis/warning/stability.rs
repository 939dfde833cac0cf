//! Warnings about a server whose speed depends on the time.

use crate::analysis::pauses::is_too_short_for;
use crate::model::results::cell::CellResult;
use crate::model::results::estimates::Drift;
use crate::model::text::{counted, number, percent, times};
use crate::stats::change::Shape;
use itertools::Itertools;

pub fn server_changed(cell: &CellResult) -> Option<String> {
    if let Some(Drift { change, during, .. }) = &cell.own_estimates.drift
        && change.shape != Shape::Trend
    {
        return Some(format!(
            "The server changed during this level: throughput went from {} to {} {} between {} s and \
             {} s. The margin of error includes the change. Measure with a long --duration, and a --warmup that covers the change.",
            number(change.from.exp()),
            number(change.to.exp()),
            cell.settings.work.counted.rate(),
            number(during.start),
            number(during.end)
        ));
    }
    let checks = cell.speed_checks.as_ref().filter(|checks| checks.speeds.len() > 1)?;
    let speeds = checks.speeds[1..].iter().map(|&speed| percent(speed)).join(", then ");
    let effect = if checks.is_current {
        "These figures are of the last speed."
    } else {
        "The margin of error includes the change. Check the server's cooling and that nothing else uses its \
         machine, or accept a larger change with --within."
    };
    Some(format!(
        "The server changed during the run: its speed went from 100% to {speeds}. {effect}"
    ))
}

pub fn drift(cell: &CellResult) -> Option<String> {
    let Drift { change, during, .. } =
        cell.own_estimates.drift.as_ref().filter(|it| it.change.shape == Shape::Trend)?;
    let cause = if change.to < change.from { "heating up or filling up" } else { "warming up" };
    Some(format!(
        "Throughput drifted from {} to {} {} in {} s, so the server may still be {cause}. The margin of \
         error includes the drift. Measure for longer, or with a longer --warmup.",
        number(change.from.exp()),
        number(change.to.exp()),
        cell.settings.work.counted.rate(),
        number(during.end - during.start)
    ))
}

pub fn pauses(cell: &CellResult) -> Option<String> {
    let pauses = cell.pauses?;
    let effect = if is_too_short_for(pauses, &cell.own_estimates) {
        "This level was too short to measure the pauses. Its margin of error and its SLO verdict assume that \
         any request can meet a pause."
    } else {
        "The figures include the pauses."
    };
    Some(format!(
        "The server paused all streams {} in {} s of this run, for up to {}. {effect}",
        counted(pauses.count, "time"),
        number(pauses.watched_s),
        times(&[pauses.longest_s * 1e3])
    ))
}
