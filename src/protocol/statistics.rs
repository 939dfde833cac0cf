//! The figures that servers put in a stream about the request itself.

use super::event::Timings;
use crate::model::record::{Drafts, ServerFigures};
use serde_json::Value;

/// No drafter proposes this many tokens in a step.
const LONGEST_DRAFT: usize = 256;

#[derive(Default)]
pub struct Statistics {
    figures: ServerFigures,
    /// llama.cpp's latest.
    timings: Option<Timings>,
    histogram: Vec<u32>,
    /// Timings came with the first token, so every step's draft can be told apart.
    follows_steps: bool,
}

impl Statistics {
    pub fn take_timings(&mut self, timings: Timings) {
        let drafts = |timings: Timings| {
            (timings.draft_n.unwrap_or(0), timings.draft_n_accepted.unwrap_or(0))
        };
        let (before, now) = (self.timings.replace(timings).map(drafts), drafts(timings));
        self.follows_steps |= now.0 == 0;
        if let Some(before) = before.filter(|before| now.0 > before.0) {
            let accepted = LONGEST_DRAFT.min(now.1.saturating_sub(before.1) as usize);
            let drafted = LONGEST_DRAFT.min((now.0 - before.0) as usize);
            self.histogram.resize(self.histogram.len().max(drafted.max(accepted) + 1), 0);
            self.histogram[accepted] += 1;
        }
    }

    /// vLLM's `metrics` or SGLang's `sglext`. They come once, at the end, and are experimental,
    /// so whatever is not understood is passed over.
    pub fn take_extension(&mut self, json: &str) {
        let fields: Value = serde_json::from_str(json).unwrap_or_default();
        let figures = &mut self.figures;
        figures.queue_ms = fields["queue_time_ms"].as_f64().or(figures.queue_ms);
        figures.prefill_ms = fields["time_to_first_token_ms"].as_f64().or(figures.prefill_ms);
        figures.decode_ms = fields["generation_time_ms"].as_f64().or(figures.decode_ms);
        let drafts = |object: &Value, [drafted, accepted, histogram]: [&str; 3]| {
            let count = |value: &Value| u32::try_from(value.as_u64()?).ok();
            let histogram = object[histogram]
                .as_array()
                .into_iter()
                .flatten()
                .take(LONGEST_DRAFT)
                .map_while(count)
                .collect();
            Some(Drafts {
                drafted: count(&object[drafted])?,
                accepted: count(&object[accepted])?,
                histogram,
            })
        };
        let vllm = drafts(
            &fields["speculative_decoding"],
            ["num_draft_tokens", "num_accepted_draft_tokens", "acceptance_histogram"],
        );
        let sglang = drafts(
            &fields["spec_tokens_details"],
            [
                "spec_num_proposed_drafts",
                "spec_num_correct_drafts",
                "spec_correct_drafts_histogram",
            ],
        );
        figures.drafts = vllm.or(sglang).or(figures.drafts.take());
    }

    pub fn figures(&self) -> ServerFigures {
        let Some(timings) = self.timings else { return self.figures.clone() };
        let accepted = timings.draft_n_accepted.unwrap_or(0);
        let histogram = if self.follows_steps { self.histogram.clone() } else { Vec::new() };
        ServerFigures {
            queue_ms: None,
            prefill_ms: timings.prompt_ms,
            decode_ms: timings.predicted_ms,
            steps: timings
                .predicted_n
                .and_then(|tokens| u32::try_from(tokens).ok())
                .map(|tokens| tokens.saturating_sub(1).saturating_sub(accepted)),
            drafts: timings.draft_n.map(|drafted| Drafts { drafted, accepted, histogram }),
        }
    }
}
