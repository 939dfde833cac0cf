//! How fast a cell decodes: its tokens per step, and the time of a step.

use crate::answers::compare::matching::Repeats;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{Distribution, mean};

/// The mean number of tokens and the mean time of one decoding step.
#[derive(Clone, Copy)]
pub struct MeanStep {
    pub tokens: f64,
    pub ms: f64,
}

impl MeanStep {
    pub fn of(repeats: &Repeats) -> Option<Self> {
        Self::over(repeats, |cell| {
            let stream = &cell.figures.stream;
            stream.tokens_per_step.zip(stream.step_ms)
        })
    }

    pub fn in_category(repeats: &Repeats, name: &str) -> Option<Self> {
        Self::over(repeats, |cell| {
            let group = cell.categories.get(name)?;
            group.tokens_per_step.zip(group.step_ms)
        })
    }

    /// Averages over the valid repeats. `steps` returns a cell's tokens per step and its step times.
    fn over(
        repeats: &Repeats,
        steps: impl Fn(&CellResult) -> Option<(Distribution, Distribution)>,
    ) -> Option<Self> {
        let known = || repeats.valid_cells().filter_map(&steps);
        let tokens = mean(known().map(|(tokens, _)| tokens.mean))?;
        let ms = mean(known().map(|(_, times)| times.mean))?;
        (tokens > 0.0 && ms > 0.0).then_some(Self { tokens, ms })
    }
}
