//! How the speeds of decoding and of prefill change with the depth of the context.

use super::answer::Answer;
use crate::model::dimension::{Aspect, Dimensions, OfLoad};
use crate::model::group::group_by;
use crate::model::metric::{DECODE_RATE, Metric, PREFILL_RATE};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::text::{count, number};
use itertools::Itertools;

pub struct AtDepth;

impl Answer for AtDepth {
    /// Only where nothing else differs but the load, of which it takes the lightest.
    fn overview(&self, results: &Results) -> Vec<String> {
        let lightest = results.curves.iter().map(|curve| curve.any_cell(&results.cells));
        let but_for_depth = |cell: &&CellResult| {
            let counts =
                |aspect: Aspect| aspect.is_label_or_work() || aspect == Aspect::Load(OfLoad::Level);
            Dimensions::of(cell, counts).without("depth")
        };
        let [cells] = &group_by(lightest, but_for_depth)[..] else { return Vec::new() };
        let sound = cells.iter().filter(|cell| cell.sound_headline().is_some());
        let ends = sound.minmax_by_key(|cell| cell.settings.work.depth).into_option();
        Vec::from_iter(ends.and_then(|(shallow, deep)| sentence(shallow, deep)))
    }
}

fn sentence(shallow: &CellResult, deep: &CellResult) -> Option<String> {
    let [from, to] = [shallow, deep].map(|cell| count(cell.settings.work.depth.into()));
    let change = |metric: &'static Metric, name: &str| {
        let (before, after) = metric.value(shallow).zip(metric.value(deep))?;
        let percent = ((after / before - 1.0) * 100.0).round() as i64;
        Some(format!(
            "{name} goes from {} to {} tokens/s ({percent:+}%)",
            number(before),
            number(after)
        ))
    };
    let changes =
        [change(&DECODE_RATE, "a request's decoding"), change(&PREFILL_RATE, "its prefill")];
    let changes = changes.into_iter().flatten().join(", and ");
    let load = shallow.settings.load.describe();
    (from != to && !changes.is_empty())
        .then(|| format!("From a depth of {from} to {to}, at {load}, {changes}."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::results::distribution::Distribution;

    #[test]
    fn the_change_in_each_speed_that_is_known_is_said() {
        let cell = |depth, tokens_per_s: f64| {
            let mut cell = CellResult::default();
            cell.settings.work.depth = depth;
            cell.figures.phases.decode_tokens_per_s = Distribution::of(&mut [tokens_per_s]);
            cell
        };
        let said = sentence(&cell(0, 50.0), &cell(32_768, 40.0)).unwrap();
        assert!(said.starts_with("From a depth of 0 to 32,768, at concurrency 1,"), "{said}");
        assert!(said.ends_with("decoding goes from 50.0 to 40.0 tokens/s (-20%)."), "{said}");
    }
}
