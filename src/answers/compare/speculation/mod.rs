//! The speed-up from speculative decoding, and how many tokens to draft.
//!
//! - An arm's *twin* is the same set-up without speculation. A *plain* run or step is one without speculation.
//! - The *baseline* is the first contender of the comparison. It may or may not be a twin.
//! - A *family* is the arms that have the same twin and drafter, and differ only in draft length.
//! - A *stall* is time in which a request's decoding waits for the prefill of other requests. The *clean* time
//!   of a step excludes stalls.

mod advice;
mod forecast;
mod mean_step;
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
        for family in twins::group_by_drafter(&twinned) {
            advice::add(&family, &mut studies);
        }
        studies
    }
}
