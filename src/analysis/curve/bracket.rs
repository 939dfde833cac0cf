//! Where a curve's levels go from passing to being too much.

use super::level::Level;
use crate::analysis::verdict::{Doubt, Verdict};

/// A limit is known if what passes and what does not are within this factor: two steps of a search,
/// with a level between them that is too close to call.
const KNOWN_WITHIN: f64 = 1.25;

/// Places among the levels, which are in order of load.
#[derive(Clone, Copy, Default)]
pub struct Bracket {
    /// The highest that passes, below any that is too much.
    pub passes: Option<usize>,
    /// The lowest that is too much.
    pub too_much: Option<usize>,
    /// The one that keeps the limit from being known, and why.
    pub obstacle: Option<(usize, Doubt)>,
}

impl Bracket {
    pub fn new(levels: &[Level]) -> Self {
        let too_much = levels.iter().position(|level| level.passes == Verdict::No);
        let end = too_much.unwrap_or(levels.len());
        let passes = levels[..end].iter().rposition(|level| level.passes == Verdict::Yes);
        if let Some(above) = (end..levels.len()).find(|&place| levels[place].passes == Verdict::Yes)
        {
            return Self { passes, too_much, obstacle: Some((above, Doubt::Disagreement)) };
        }
        let is_narrow = passes
            .zip(too_much)
            .is_some_and(|(low, high)| levels[high].load <= KNOWN_WITHIN * levels[low].load);
        let next = passes.map_or(0, |place| place + 1);
        let doubt = levels.get(next).and_then(|level| level.passes.doubt());
        let obstacle = if is_narrow { None } else { doubt.map(|doubt| (next, doubt)) };
        Self { passes, too_much, obstacle }
    }
}
