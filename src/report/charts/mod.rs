//! Charts as data: each with the finding that is its title, and every point that it has. The page only
//! draws them.

mod by_load;
mod chart;
pub mod comparison;
mod family;
mod scaling;
mod trade_off;

pub use chart::Chart;

use super::summary::Rows;
use crate::model::results::Results;
use family::Family;

pub struct Section {
    pub heading: &'static str,
    pub charts: Vec<Chart>,
}

/// In the order of the page. Some may be empty.
pub fn of_run(results: &Results, rows: &Rows) -> Vec<Section> {
    let families = Family::all(results, rows);
    let each = |heading, charts: fn(&Family) -> Vec<Option<Chart>>| Section {
        heading,
        charts: families.iter().flat_map(charts).flatten().collect(),
    };
    vec![
        each("Throughput against each user's speed", |it| vec![trade_off::chart(it)]),
        each("Throughput and latency against load", by_load::throughput_and_latencies),
        each("Where the time goes", |it| vec![by_load::time_spent(it), by_load::cache(it)]),
        each("Tensor parallelism and precision", |it| {
            vec![scaling::by_size(it), scaling::speedup(it)]
        }),
        Section { heading: "Long contexts", charts: scaling::by_length(rows) },
        each("Speculation", by_load::speculation),
        each("GPUs", by_load::gpus),
    ]
}
