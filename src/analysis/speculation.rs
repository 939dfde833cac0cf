//! Speculative decoding, by the same definitions on every engine.

use super::distribution::ratio;
use super::engine::EngineReport;
use crate::model::record::Drafts;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Speculation {
    /// `requests`, for the statistics that came with each measured request; or `counters`.
    pub source: &'static str,
    /// Accepted ÷ drafted.
    pub acceptance_rate: Option<f64>,
    /// 1 + accepted ÷ the steps that had a draft.
    pub acceptance_length: Option<f64>,
    /// The share of those steps in which the token at each position was accepted.
    pub acceptance_by_position: Vec<f64>,
    pub drafted_tokens: Option<f64>,
    pub accepted_tokens: f64,
    pub draft_steps: Option<f64>,
}

impl Speculation {
    fn new(
        source: &'static str,
        drafted: Option<f64>,
        accepted: f64,
        steps: Option<f64>,
        by_position: impl Iterator<Item = f64>,
    ) -> Self {
        Self {
            source,
            acceptance_rate: drafted.and_then(|drafted| ratio(accepted, drafted)),
            acceptance_length: steps
                .and_then(|steps| ratio(accepted, steps))
                .map(|extra| 1.0 + extra),
            acceptance_by_position: by_position
                .filter_map(|accepted| ratio(accepted, steps?))
                .collect(),
            drafted_tokens: drafted,
            accepted_tokens: accepted,
            draft_steps: steps,
        }
    }

    pub fn from_counters(engine: &EngineReport) -> Option<Self> {
        let rise = |name: &str| engine.rises.get(name).copied();
        let steps = rise("draft_steps_total");
        // SGLang counts only steps. Each gives a token of its own, and so does each prefill.
        let implied = || Some((rise("output_total")? - steps? - rise("queued_total")?).max(0.0));
        let accepted = rise("accepted_total")
            .or_else(implied)
            .filter(|_| steps.or(rise("drafted_total")) > Some(0.0))?;
        let by_position = (0..).map_while(|position| rise(&format!("position_total/{position}")));
        Some(Self::new("counters", rise("drafted_total"), accepted, steps, by_position))
    }
}

/// The sum of requests' own statistics.
#[derive(Default)]
pub struct DraftTally {
    drafted: u64,
    accepted: u64,
    histogram: Vec<u64>,
    /// Some request drafted without saying in how many steps.
    steps_unknown: bool,
}

impl DraftTally {
    pub fn add(&mut self, drafts: &Drafts) {
        self.drafted += u64::from(drafts.drafted);
        self.accepted += u64::from(drafts.accepted);
        self.steps_unknown |= drafts.drafted > 0 && drafts.histogram.is_empty();
        self.histogram.resize(self.histogram.len().max(drafts.histogram.len()), 0);
        self.histogram
            .iter_mut()
            .zip(&drafts.histogram)
            .for_each(|(sum, &steps)| *sum += u64::from(steps));
    }

    pub fn speculation(&self) -> Option<Speculation> {
        let from = |accepted: usize| self.histogram[accepted..].iter().sum::<u64>() as f64;
        let steps = (!self.steps_unknown).then(|| from(0));
        (self.drafted > 0).then(|| {
            Speculation::new(
                "requests",
                Some(self.drafted as f64),
                self.accepted as f64,
                steps,
                (1..self.histogram.len()).map(from),
            )
        })
    }
}
