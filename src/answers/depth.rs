//! How the speeds of decoding and of prefill change with the depth of the context.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::dimension::{Aspect, Dimensions, OfLoad};
use crate::model::group::group_by;
use crate::model::metric::{DECODE_RATE, Metric, PREFILL_RATE};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use itertools::Itertools;

pub struct AtDepth;

impl Answer for AtDepth {
    /// Compares the lowest level of each curve. There is a finding only if the curves differ in nothing but
    /// depth.
    fn of_run<'a>(&self, results: &'a Results) -> Vec<Fact<'a>> {
        let lowest_levels = results.curves.iter().map(|curve| curve.any_cell(&results.cells));
        let key_without_depth = |cell: &&CellResult| {
            let counts =
                |aspect: Aspect| aspect.is_label_or_work() || aspect == Aspect::Load(OfLoad::Level);
            Dimensions::of(cell, counts).without("depth")
        };
        let [cells] = &group_by(lowest_levels, key_without_depth)[..] else { return Vec::new() };
        let valid = cells.iter().filter(|cell| cell.valid_headline().is_some());
        let ends = valid.minmax_by_key(|cell| cell.settings.work.depth).into_option();
        Vec::from_iter(ends.and_then(|(shallow, deep)| change(shallow, deep)))
    }
}

fn change(shallow: &CellResult, deep: &CellResult) -> Option<Fact<'static>> {
    let depths = [shallow, deep].map(|cell| cell.settings.work.depth);
    let speeds = |metric: &'static Metric| Some([metric.value(shallow)?, metric.value(deep)?]);
    let (decode, prefill) = (speeds(&DECODE_RATE), speeds(&PREFILL_RATE));
    let load = shallow.settings.load.describe();
    (depths[0] != depths[1] && decode.or(prefill).is_some()).then_some(Fact::Depth {
        load,
        depths,
        decode,
        prefill,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::results::distribution::Distribution;

    #[test]
    fn the_finding_has_each_speed_that_is_known() {
        let cell = |depth, tokens_per_s: f64| {
            let mut cell = CellResult::default();
            cell.settings.work.depth = depth;
            cell.figures.phases.decode_tokens_per_s = Distribution::of(&mut [tokens_per_s]);
            cell
        };
        let found = change(&cell(0, 50.0), &cell(32_768, 40.0));
        assert!(matches!(
            found,
            Some(Fact::Depth {
                depths: [0, 32_768],
                decode: Some([50.0, 40.0]),
                prefill: None,
                ..
            })
        ));
    }
}
