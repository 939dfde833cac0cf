//! Acceptance of drafts, from requests' own statistics or from the engine's counters.

use crate::model::record::Drafts;
use crate::model::results::distribution::ratio;
use crate::model::results::engine::EngineReport;
use crate::model::results::speculation::Speculation;
use crate::model::sample::Quantity;

/// The sum of requests' own statistics.
#[derive(Default)]
pub struct DraftTally {
    drafted: u64,
    accepted: u64,
    /// Entry *n* is the number of draft steps in which exactly *n* tokens were accepted.
    histogram: Vec<u64>,
    /// Whether any request had drafts but did not report its number of draft steps.
    steps_unknown: bool,
}

impl DraftTally {
    pub fn add(&mut self, drafts: &Drafts) {
        self.drafted += u64::from(drafts.drafted);
        self.accepted += u64::from(drafts.accepted);
        self.steps_unknown |= drafts.drafted > 0 && drafts.histogram.is_empty();
        self.histogram.resize(self.histogram.len().max(drafts.histogram.len()), 0);
        for (sum, &steps) in self.histogram.iter_mut().zip(&drafts.histogram) {
            *sum += u64::from(steps);
        }
    }

    /// None if nothing was drafted.
    pub fn speculation(&self) -> Option<Speculation> {
        if self.drafted == 0 {
            return None;
        }
        let steps_with_at_least =
            |accepted: usize| self.histogram[accepted..].iter().sum::<u64>() as f64;
        let steps = if self.steps_unknown { None } else { Some(steps_with_at_least(0)) };
        let by_position = (1..self.histogram.len()).map(steps_with_at_least);
        let drafted = Some(self.drafted as f64);
        Some(of_totals("requests", drafted, self.accepted as f64, steps, by_position))
    }
}

/// None if the counters show no drafts.
pub fn from_counters(engine: &EngineReport) -> Option<Speculation> {
    let rise = |name| engine.rises.get(name);
    let steps = rise(Quantity::DRAFT_STEPS);
    let drafted = rise(Quantity::DRAFTED);
    let has_drafted = steps.or(drafted).is_some_and(|count| count > 0.0);
    if !has_drafted {
        return None;
    }
    let accepted = match rise(Quantity::ACCEPTED) {
        Some(accepted) => accepted,
        // SGLang counts only steps. Each step and each prefill produces one token that is not a draft.
        // `QUEUED` counts the requests that passed through the queue, so it is the number of prefills.
        None => (rise(Quantity::OUTPUT)? - steps? - rise(Quantity::QUEUED)?).max(0.0),
    };
    let by_position =
        (0..).map_while(|position| engine.rises.part(Quantity::ACCEPTED_BY_POSITION, position));
    Some(of_totals("counters", drafted, accepted, steps, by_position))
}

/// `by_position` has the tokens that were accepted at each position of a draft.
fn of_totals(
    source: &'static str,
    drafted: Option<f64>,
    accepted: f64,
    steps: Option<f64>,
    by_position: impl Iterator<Item = f64>,
) -> Speculation {
    Speculation {
        source,
        acceptance_rate: drafted.and_then(|drafted| ratio(accepted, drafted)),
        acceptance_length: steps.and_then(|steps| ratio(accepted, steps)).map(|extra| 1.0 + extra),
        acceptance_by_position: by_position
            .filter_map(|accepted| ratio(accepted, steps?))
            .collect(),
        drafted_tokens: drafted,
        accepted_tokens: accepted,
        draft_steps: steps,
    }
}
