//! Lengths that are drawn from a range or a mix. What they are in the long run is known, so a
//! sample that happens to lack the long ones need not pass for the workload.

use super::flow::Flow;
use crate::model::length::Length;
use crate::model::work::{Cache, Work};

/// The share of replies that must have had the length asked, for the mix to describe them.
const OBEYED: f64 = 0.95;

#[derive(Clone, Copy)]
pub struct Mix {
    pub mean: f64,
    pub most: f64,
}

/// Each is None if the lengths are all one, or come from somewhere else.
#[derive(Clone, Copy, Default)]
pub struct Mixes {
    pub prompts: Option<Mix>,
    pub replies: Option<Mix>,
}

impl Mixes {
    pub fn asked(work: &Work) -> Self {
        if work.trace().is_some() {
            return Self::default();
        }
        let is_synthetic = work.dataset().is_none();
        let is_one_text = work.batch <= Some(1) && work.images.is_none();
        // A later turn carries the earlier ones, and a warm cache repeats a few prompts.
        let prompts_are_drawn =
            is_synthetic && is_one_text && work.turns <= Some(1) && work.cache != Cache::Warm;
        let replies_are_forced = (is_synthetic || work.ignore_eos) && work.cancel.is_none();
        Self {
            prompts: if prompts_are_drawn { Mix::of(work.input_tokens()) } else { None },
            replies: if replies_are_forced { Mix::of(work.output_tokens.as_ref()) } else { None },
        }
    }

    /// Those that the server kept to.
    pub fn of(flow: &Flow) -> Self {
        let whole = flow.finished().filter(|passage| passage.tokens == passage.limit).count();
        let was_obeyed = whole as f64 >= OBEYED * flow.finished().count() as f64;
        Self { replies: if was_obeyed { flow.asked.replies } else { None }, ..flow.asked }
    }
}

impl Mix {
    /// None for a length that does not vary.
    fn of(length: Option<&Length>) -> Option<Self> {
        let varied = length.filter(|length| !length.is_fixed())?;
        Some(Self { mean: varied.mean(), most: varied.most().into() })
    }

    /// How many times as long as any of these a length may be; at least 1.
    pub fn beyond(self, seen: impl Iterator<Item = f32>) -> f64 {
        (self.most / f64::from(seen.fold(1.0, f32::max))).max(1.0)
    }
}
