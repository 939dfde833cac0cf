//! The main chart of a campaign: a bar for the best configuration of each model and workload.

use super::chart::Chart;
use crate::answers::ranking::winners;
use crate::model::results::Results;
use crate::model::results::capacity::Placing;
use crate::report::summary::Rows;
use crate::report::wording::charts;
use itertools::Itertools;

pub fn chart(results: &Results, rows: &Rows) -> Option<Chart> {
    let winners = winners(results);
    let gpus = |winner: &Placing| {
        Some(results.curves[winner.curve].capacity.as_ref()?.sizing.gpus? as f64)
    };
    let has_users = winners.iter().any(|winner| gpus(winner).is_some());
    let is_per_gpu = winners.iter().any(|winner| winner.output_tokens_per_s_per_gpu.is_some());
    let value = |winner: &Placing| match () {
        _ if has_users => gpus(winner),
        _ if is_per_gpu => winner.output_tokens_per_s_per_gpu,
        _ => winner.output_tokens_per_s,
    };
    let rate = winners.first()?.counted.rate();
    let unit = match () {
        _ if has_users => "GPUs".to_owned(),
        _ if is_per_gpu => format!("{rate} per GPU"),
        _ => rate.to_owned(),
    };
    let bar = |winner: &&Placing| {
        let is_a_bound =
            has_users && results.curves[winner.curve].capacity.as_ref()?.at_best.is_none();
        Some((
            rows.curve_name(winner.curve) + if is_a_bound { " (at most)" } else { "" },
            value(winner)?,
            Some(rows.shown_for(winner.curve)),
        ))
    };
    let bars = winners.iter().filter_map(bar).collect_vec();
    (bars.len() > 1).then(|| {
        Chart::titled("", charts::winners(has_users), "").with_horizontal_bars(&unit, bars)
    })
}
