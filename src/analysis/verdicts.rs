//! A cell's margin of error and verdicts, given everything that the run has observed about the server.
//!
//! A change of speed widens the cell's intervals. So do pauses that the cell was too short to observe. The
//! verdicts are then decided from the wider intervals.

use super::pauses::is_too_short_for;
use super::{stop_target, warning};
use crate::model::cell::{Cell, fingerprint};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use crate::model::results::estimates::Estimates;
use crate::model::results::slo::{ClassSlo, ObjectiveReport};
use crate::model::results::verdict::{Reason, Validity, Verdict};
use crate::model::stability::Pauses;
use crate::stats::estimate::{Estimate, Mean, Risk};
use crate::stats::policy::CORRUPT_SHARE;
use itertools::Itertools;

/// Applies the pauses that were observed in any cell of a server to all the cells of that server.
pub fn share_pauses<'a>(cells: impl IntoIterator<Item = &'a mut CellResult>) {
    let server = |cell: &&mut CellResult| (cell.source, cell.settings.labels.clone());
    for of_server in group_by(cells, server) {
        let pauses = pauses_of(of_server.iter().map(|cell| &**cell));
        for cell in of_server.into_iter().filter(|_| pauses.count > 0) {
            cell.pauses = Some(pauses);
            conclude(cell);
        }
    }
}

/// Marks every level above a corrupt level as corrupt. Under a higher load the server also runs the smaller
/// batch sizes, and a check can miss rare corruption.
pub fn extend_corruption<'a>(cells: impl IntoIterator<Item = &'a mut CellResult>) {
    let curve = |cell: &&mut CellResult| {
        let Cell { labels, work, load, .. } = &cell.settings;
        (cell.source, fingerprint(&(labels, work, load.is_open())))
    };
    for mut of_curve in group_by(cells, curve) {
        mark_levels_with_more_empty_replies(&mut of_curve);
        let corrupt = of_curve.iter().filter(|cell| cell.verdicts.validity == Validity::Corrupt);
        let lowest = corrupt.map(|cell| cell.settings.load.level()).fold(f64::INFINITY, f64::min);
        for cell in of_curve.into_iter().filter(|cell| cell.settings.load.level() >= lowest) {
            cell.verdicts.validity = Validity::Corrupt;
            conclude(cell);
        }
    }
}

/// At a forced length, one empty reply proves nothing, because it may consist of end-of-text tokens. But that does
/// not depend on the load. So a level is corrupt if it has clearly more empty replies than the lowest level has.
fn mark_levels_with_more_empty_replies(curve: &mut [&mut CellResult]) {
    // The share of replies that have no answer, and its variance. Reasoning also leaves replies without an answer.
    let empty_share = |cell: &CellResult| {
        let replies = cell.figures.requests.ok as f64;
        let share =
            ratio(cell.figures.replies.no_answer as f64, replies).filter(|_| !cell.reasons())?;
        // One more reply of each kind keeps the variance above zero when the share is 0 or 1.
        let cautious_share = (share * replies + 1.0) / (replies + 2.0);
        Some((share, cautious_share * (1.0 - cautious_share) / replies))
    };
    let by_load =
        curve.iter().sorted_by(|a, b| a.settings.load.level().total_cmp(&b.settings.load.level()));
    let Some((lowest_load, (lowest_share, lowest_variance))) =
        by_load.into_iter().find_map(|cell| Some((cell.settings.load.level(), empty_share(cell)?)))
    else {
        return;
    };
    for cell in curve.iter_mut().filter(|cell| cell.settings.load.level() > lowest_load) {
        let Some((share, variance)) = empty_share(cell) else { continue };
        let margin = Risk::OF_A_LOOK.z_score() * (variance + lowest_variance).sqrt();
        if share - lowest_share - margin > CORRUPT_SHARE {
            cell.verdicts.validity = Validity::Corrupt;
        }
    }
}

/// The pauses in these cells of one server, and in the speed checks between them.
fn pauses_of<'a>(cells: impl Iterator<Item = &'a CellResult> + Clone) -> Pauses {
    let checks = cells.clone().filter_map(|cell| Some(cell.speed_checks.as_ref()?.pauses));
    let outside = checks.max_by(|a, b| a.watched_s.total_cmp(&b.watched_s)).unwrap_or_default();
    cells.map(|cell| cell.own_estimates.pauses).fold(outside, Pauses::plus)
}

/// A cell's estimates, allowing for its server's pauses, and for a change of speed whose logarithm is `change`.
pub fn widened(measured: &Estimates, pauses: Pauses, change: f64) -> Estimates {
    let change =
        change + measured.drift.as_ref().map_or(0.0, |it| (it.change.to - it.change.from).abs());
    let is_short = is_too_short_for(pauses, measured);
    let mut estimates = measured.clone();
    if !is_short && change == 0.0 {
        return estimates;
    }
    let unmet_share = if is_short { most_bias_by_pauses(pauses, measured) } else { 0.0 };
    estimates.bias = change + unmet_share;
    for mean in [&mut estimates.throughput, &mut estimates.tpot, &mut estimates.ttft] {
        *mean = mean.map(|mean: Mean| mean.widened(change + unmet_share));
    }

    let reason = if change > 0.0 { Reason::Changed } else { Reason::Pauses };
    // Near its capacity, a server's queue grows out of all proportion to a loss of speed.
    if let Some(sustained) = &mut estimates.sustained
        && (change > 0.0 || sustained.verdict == Verdict::Yes || measured.pauses.count > 0)
    {
        sustained.verdict = Verdict::Unknown(reason);
    }
    let sustained = estimates.sustained.map_or(Verdict::Yes, |sustained| sustained.verdict);
    if let Some(slo) = &mut estimates.slo {
        let [observed_pause, possible_pause] =
            if is_short { [measured.pauses.longest_s, pauses.longest_s] } else { [0.0; 2] };
        for report in &mut slo.objectives {
            widen_limit(report, change, observed_pause, possible_pause, reason);
            report.met = if sustained == Verdict::Unknown(Reason::Changed) {
                sustained
            } else {
                report.met.and(sustained)
            };
        }
        slo.met = slo.objectives.iter().fold(Verdict::Yes, |all, report| all.and(report.met));
    }
    estimates
}

/// The largest bias that pauses can cause, as a logarithm. A short cell's steady window may contain none of
/// the cell's own pauses, or all of them.
fn most_bias_by_pauses(pauses: Pauses, measured: &Estimates) -> f64 {
    let window = measured.steady.as_ref().map_or(0.0, |steady| steady.duration_s);
    let most_in_window = ratio(measured.pauses.total_s, window).unwrap_or(0.0);
    let in_the_long_run = -(-pauses.share()).ln_1p();
    in_the_long_run.max(most_in_window - in_the_long_run)
}

/// Widens the interval of one SLO limit. The requests at the percentile may have had a pause of
/// `observed_pause` seconds by chance, or may have a pause of `possible_pause` seconds in the long run.
fn widen_limit(
    report: &mut ObjectiveReport,
    change: f64,
    observed_pause: f64,
    possible_pause: f64,
    reason: Reason,
) {
    let Some(share) = report.share_of_limit else { return };
    let Some((low, high)) = share.interval() else { return };
    let low = low / change.exp() - observed_pause * report.share_per_paused_second;
    let high = high * change.exp() + possible_pause * report.share_per_paused_second;
    report.share_of_limit = Some(Estimate::between(low.max(0.0), share.value, high));
    let was_decided_by_interval = Verdict::at_most(Some(share), 1.0, reason) == report.met;
    if was_decided_by_interval {
        report.met = Verdict::at_most(report.share_of_limit, 1.0, reason);
    }
}

/// Computes the cell's margin of error, verdicts and verdict warnings, as far as the cell's validity allows.
pub fn conclude(cell: &mut CellResult) {
    if cell.has_corrupt_output() {
        cell.verdicts.validity = Validity::Corrupt;
    }
    if cell.verdicts.validity == Validity::Corrupt {
        // Why wrong replies were slow is of no interest.
        cell.bottleneck = None;
    }
    let stale = cell.speed_checks.as_ref().filter(|checks| !checks.is_current);
    let change = stale.map_or(0.0, |checks| checks.range());
    cell.estimates = widened(&cell.own_estimates, cell.pauses.unwrap_or_default(), change);
    cell.margin_of_error = cell.estimates.margin();
    cell.exploration = cell.purpose == Some(Purpose::Explore)
        && cell.status == CellStatus::Ok
        && cell.verdicts.validity != Validity::Corrupt
        && !stop_target::is_measured_in_full(cell);
    cell.verdicts.sustained = cell.estimates.sustained.map(|sustained| sustained.verdict);
    cell.verdicts.slo = cell.estimates.slo.clone();
    match cell.verdicts.validity {
        Validity::Excluded(reason) => overrule(cell, Verdict::Unknown(reason)),
        Validity::Corrupt => overrule(cell, Verdict::No),
        Validity::Refused if cell.status != CellStatus::Ok => overrule(cell, Verdict::No),
        // In a closed loop, too many failures fail the load, whatever the latencies of the other requests.
        Validity::Refused if cell.verdicts.sustained.is_none() => {
            if let Some(slo) = &mut cell.verdicts.slo {
                slo.amend(|met| if met.why_inconclusive().is_some() { Verdict::No } else { met });
            }
        }
        Validity::Refused | Validity::Valid => {}
    }
    for (name, group) in &mut cell.categories {
        let reports = cell.verdicts.slo.iter().flat_map(|slo| &slo.objectives);
        let in_category = reports.filter(|report| report.objective.category.as_ref() == Some(name));
        group.slo = ClassSlo::new(in_category.cloned().collect());
    }
    warning::renew_for_verdicts(cell);
}

fn overrule(cell: &mut CellResult, verdict: Verdict) {
    if let Some(sustained) = &mut cell.verdicts.sustained {
        *sustained = verdict;
    }
    if let Some(slo) = &mut cell.verdicts.slo {
        slo.amend(|_| verdict);
    }
}
