//! What is said of a run that has too many curves to describe each.

use super::failures::in_words;
use crate::model::cell::PRECISION_LABEL;
use crate::model::group::group_by;
use crate::model::length::Length;
use crate::model::metric::{SPEEDUP, TP_EFFICIENCY};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::distribution::median;
use crate::model::results::warning::Warning;
use crate::model::text::{count, counted, number, percent};
use itertools::Itertools;

pub fn what_was_tested(cells: &[CellResult]) -> String {
    let by_status = group_by(cells, |cell| cell.status.name());
    let counts =
        by_status.iter().map(|same| format!("{} {}", same.len(), in_words(same[0].status)));
    let models = cells.iter().filter_map(CellResult::model).unique().count() as u64;
    let set_ups = cells.iter().map(|cell| &cell.labels).unique().count() as u64;
    let ends = |of: fn(&CellResult) -> Option<u32>| {
        let (least, most) = cells.iter().filter_map(of).minmax().into_option()?;
        Some([least, most].map(|it| count(it.into())).iter().dedup().join(" to "))
    };
    let extents = [
        ends(|cell| Some(cell.settings.work.first_tokens()?.most()))
            .map(|it| format!(", with prompts of {it} tokens")),
        ends(|cell| cell.point.concurrency).map(|it| format!(", at concurrency {it}")),
    ];
    format!(
        "{} in {} had {}{}: {}.",
        counted(models, "model"),
        counted(set_ups.max(models), "configuration"),
        counted(cells.len() as u64, "cell"),
        extents.iter().flatten().join(""),
        counts.format(", ")
    )
}

/// What the speed-ups and the efficiencies come to. None if there are neither.
pub fn typical_scaling(cells: &[CellResult]) -> Option<String> {
    let (label, baseline) = &cells.first()?.goals.baseline;
    let mut parts = Vec::new();
    for alike in group_by(cells, |cell| cell.labels.get(label)) {
        let name = alike[0].labels.get(label).filter(|it| !it.eq_ignore_ascii_case(baseline));
        let speedup = median(alike.iter().filter_map(|cell| SPEEDUP.value(cell)));
        parts.extend(name.zip(speedup).map(|(name, it)| {
            format!("{name} gives {} times the throughput of {baseline}", number(it))
        }));
    }
    let doublings = median(efficiencies_of_a_doubling(cells).into_iter());
    parts.extend(
        doublings.map(|it| {
            format!("each doubling of TP leaves a GPU {} of its throughput", percent(it))
        }),
    );
    (!parts.is_empty()).then(|| format!("In the median cell, {}.", parts.join("; ")))
}

/// An efficiency is against the smallest size that its configuration worked at.
fn efficiencies_of_a_doubling(cells: &[CellResult]) -> Vec<f64> {
    let known = cells
        .iter()
        .filter_map(|cell| Some((cell, cell.tensor_parallel()?, TP_EFFICIENCY.value(cell)?)));
    let mut all = Vec::new();
    for sizes in group_by(known, |(cell, ..)| {
        (
            cell.model(),
            cell.labels.get(PRECISION_LABEL),
            cell.settings.work.first_tokens().map(Length::most),
        )
    }) {
        let smallest = sizes.iter().map(|(_, size, _)| *size).fold(f64::INFINITY, f64::min);
        let larger = sizes.iter().filter(|(_, size, _)| *size > smallest);
        all.extend(larger.map(|(_, size, share)| share.powf((size / smallest).log2().recip())));
    }
    all
}

/// The first warning of each kind, with its curve's name and how many others have one like it.
pub fn warnings(curves: &[Curve], names: &[String]) -> Vec<String> {
    let all = curves.iter().zip(names).flat_map(|(curve, name)| {
        curve.warnings.iter().unique_by(|it| it.code).map(move |warning| (name, warning))
    });
    let sentence = |same: &Vec<(&String, &Warning)>| {
        let (name, Warning { message, .. }) = same[0];
        match same.len() as u64 - 1 {
            0 => format!("Warning ({name}): {message}"),
            more => format!("Warning ({name}, and {} like it): {message}", counted(more, "curve")),
        }
    };
    group_by(all, |(_, warning)| warning.code).iter().map(sentence).collect()
}
