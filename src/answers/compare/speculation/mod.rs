//! The speed-up from speculative decoding, and how many tokens to draft.

mod advice;
mod forecast;
mod pace;
mod parts;
mod twins;

pub use advice::{Advice, NoAdvice, Setting, Studies};
pub use parts::{End, Level, Parts, Study};
pub use twins::MIN_STEP_RATIO;

use super::contender::Contender;

impl Studies {
    /// The first contender is the baseline.
    pub fn new(contenders: &[Contender]) -> Self {
        let baseline = &contenders[0];
        let mut studies = Self::default();
        let mut twinned = Vec::new();
        for arm in contenders.iter().filter(|arm| twins::speculates(arm)) {
            let twins = twins::without_speculation(arm, contenders);
            studies.arms.extend(Study::new(arm, &twins, baseline));
            match twins.first().copied() {
                Some(twin) => twinned.push((arm, twin)),
                None => {
                    studies.no_draft_advice.push(NoAdvice::NoPlainRun { arm: arm.name.clone() })
                }
            }
        }
        for family in twins::families(&twinned) {
            advice::add(&family, &mut studies);
        }
        studies
    }
}
