//! The figures that servers put in a stream about the request itself.

use super::event::Timings;
use super::pattern::Running;
use crate::model::record::{Drafts, ServerFigures};
use serde_json::Value;

/// No drafter proposes this many tokens in a step.
const LONGEST_DRAFT: usize = 256;

#[derive(Default)]
pub struct Statistics {
    figures: ServerFigures,
    /// The latest timings from llama.cpp.
    timings: Option<Timings>,
    /// The number of steps, indexed by how many draft tokens the step accepted.
    histogram: Vec<u32>,
    /// Whether timings arrived before any token was drafted, so that each step's draft can be counted
    /// separately.
    follows_steps: bool,
}

/// The field names under which a server reports a request's speculative decoding.
struct DraftNames {
    object: &'static str,
    drafted: &'static str,
    accepted: &'static str,
    histogram: &'static str,
}

const VLLM_DRAFTS: DraftNames = DraftNames {
    object: "speculative_decoding",
    drafted: "num_draft_tokens",
    accepted: "num_accepted_draft_tokens",
    histogram: "acceptance_histogram",
};

const SGLANG_DRAFTS: DraftNames = DraftNames {
    object: "spec_tokens_details",
    drafted: "spec_num_proposed_drafts",
    accepted: "spec_num_correct_drafts",
    histogram: "spec_correct_drafts_histogram",
};

impl DraftNames {
    fn read(&self, fields: &Value) -> Option<Drafts> {
        let object = &fields[self.object];
        let count = |value: &Value| u32::try_from(value.as_u64()?).ok();
        let bins = object[self.histogram].as_array().into_iter().flatten();
        Some(Drafts {
            drafted: count(&object[self.drafted])?,
            accepted: count(&object[self.accepted])?,
            histogram: bins.take(LONGEST_DRAFT).map_while(count).collect(),
        })
    }
}

impl Statistics {
    /// Takes llama.cpp's timings. The counts are running totals, so their increase since the last event
    /// belongs to one step.
    pub fn take_timings(&mut self, timings: Timings) {
        self.follows_steps |= timings.draft_n.unwrap_or(0) == 0;
        let Some(before) = self.timings.replace(timings) else { return };
        let drafted = rise(before.draft_n, timings.draft_n);
        let accepted = rise(before.draft_n_accepted, timings.draft_n_accepted);
        if drafted > 0 {
            let bins = self.histogram.len().max(drafted.max(accepted) + 1);
            self.histogram.resize(bins, 0);
            self.histogram[accepted] += 1;
        }
    }

    /// Takes the figures that changed. All other timings keep their latest values.
    pub fn take_running(&mut self, running: &Running) {
        self.take_timings(Timings {
            predicted_n: running.predicted.map(i64::from),
            predicted_ms: running.predicted_ms,
            draft_n: running.drafted,
            draft_n_accepted: running.accepted,
            ..self.timings.unwrap_or_default()
        });
    }

    /// Takes vLLM's `metrics` or SGLang's `sglext` object. The object arrives once, at the end. Its format is
    /// experimental, so anything that is not understood is ignored.
    pub fn take_extension(&mut self, json: &str) {
        let fields: Value = serde_json::from_str(json).unwrap_or_default();
        let figures = &mut self.figures;
        figures.queue_ms = fields["queue_time_ms"].as_f64().or(figures.queue_ms);
        figures.prefill_ms = fields["time_to_first_token_ms"].as_f64().or(figures.prefill_ms);
        figures.decode_ms = fields["generation_time_ms"].as_f64().or(figures.decode_ms);
        if let Some(drafts) = VLLM_DRAFTS.read(&fields).or(SGLANG_DRAFTS.read(&fields)) {
            figures.drafts = Some(drafts);
        }
    }

    pub fn figures(&self) -> ServerFigures {
        let Some(timings) = self.timings else { return self.figures.clone() };
        let accepted = timings.draft_n_accepted.unwrap_or(0);
        let histogram = if self.follows_steps { self.histogram.clone() } else { Vec::new() };
        let tokens = timings.predicted_n.and_then(|tokens| u32::try_from(tokens).ok());
        ServerFigures {
            queue_ms: None,
            prefill_ms: timings.prompt_ms,
            decode_ms: timings.predicted_ms,
            // The prefill produces the first token, and an accepted draft token needs no step of its own.
            steps: tokens.map(|tokens| tokens.saturating_sub(1).saturating_sub(accepted)),
            drafts: timings.draft_n.map(|drafted| Drafts { drafted, accepted, histogram }),
        }
    }
}

fn rise(before: Option<u32>, now: Option<u32>) -> usize {
    let tokens = now.unwrap_or(0).saturating_sub(before.unwrap_or(0));
    LONGEST_DRAFT.min(tokens as usize)
}
