//! How much work the server had done by any time, in requests' worth.

use super::flow::{Flow, Typical};
use super::mix::{Mix, Mixes};
use crate::model::load::Load;
use std::ops::Range;

/// A reply that took less than this many seconds is counted all at once.
const INSTANT: f64 = 1e-3;

/// Requests a second, counted in two ways. A request costs prefill and decoding, in shares that are
/// not known, so the rate at which whole ones were served lies between the two.
#[derive(Clone, Copy)]
pub struct Pace {
    pub prompts: f64,
    pub replies: f64,
}

/// A running total that changes at this time.
#[derive(Clone, Copy, Default)]
struct Corner {
    at: f64,
    prompts: f64,
    replies: f64,
    replies_per_s: f64,
}

impl Corner {
    fn moved_to(self, at: f64) -> Self {
        Self { at, replies: self.replies + self.replies_per_s * (at - self.at), ..self }
    }
}

pub struct Served {
    /// In order of time.
    corners: Vec<Corner>,
    pub reply_length: Typical,
    pub prompt_length: Option<Typical>,
    /// Of the requests; the others count here by what they got before the client hung up.
    pub uncancelled_share: f64,
    drafting_error: f64,
}

impl Served {
    /// A request's worth is the mean of these requests.
    pub fn of_sample(flow: &Flow, load: &Load) -> Option<Self> {
        Some(Self::new(flow, flow.prompt_length(load), flow.reply_length(load)?))
    }

    /// A request's worth is the mean of the workload, where that is known.
    pub fn of_workload(flow: &Flow, load: &Load) -> Option<Self> {
        let mixes = Mixes::of(flow);
        let exact = |mix: Mix| Typical { mean: mix.mean, error: 0.0 };
        let prompt_length = flow.prompt_length(load).map(|own| mixes.prompts.map_or(own, exact));
        let reply_length = mixes.replies.map_or(flow.reply_length(load)?, exact);
        Some(Self::new(flow, prompt_length, reply_length))
    }

    /// A prompt counts at its first token, and a reply evenly from then to its last.
    fn new(flow: &Flow, prompt_length: Option<Typical>, reply_length: Typical) -> Self {
        let mut changes = Vec::new();
        for passage in flow.passages.iter().filter(|passage| passage.was_dealt_with()) {
            let prompts = match prompt_length {
                Some(usual) if passage.input > 0.0 => f64::from(passage.input) / usual.mean,
                _ => 1.0,
            };
            let replies = f64::from(passage.tokens) / reply_length.mean;
            let first = Corner { at: passage.first, prompts, ..Corner::default() };
            let decoding = passage.last - passage.first;
            if decoding < INSTANT {
                changes.push(Corner { replies, ..first });
            } else {
                let replies_per_s = replies / decoding;
                changes.push(Corner { replies_per_s, ..first });
                let last = Corner { at: passage.last, ..Corner::default() };
                changes.push(Corner { replies_per_s: -replies_per_s, ..last });
            }
        }
        let corners = running_totals(changes);
        Self {
            corners,
            reply_length,
            prompt_length,
            uncancelled_share: flow.uncancelled_share(),
            drafting_error: flow.drafting_error(),
        }
    }

    fn total_at(&self, at: f64) -> Corner {
        let passed = self.corners.partition_point(|corner| corner.at <= at);
        self.corners[..passed].last().copied().unwrap_or_default().moved_to(at)
    }

    pub fn pace(&self, during: &Range<f64>) -> Pace {
        let before = self.total_at(during.start);
        let after = self.total_at(during.end);
        let seconds = during.end - during.start;
        Pace {
            prompts: (after.prompts - before.prompts) / seconds,
            replies: (after.replies - before.replies) / seconds,
        }
    }

    /// How far each pace may be off only because these requests are a sample of the workload.
    pub fn sampling_error(&self) -> Pace {
        Pace {
            prompts: self.prompt_length.map_or(0.0, |length| length.error),
            replies: self.reply_length.error.hypot(self.drafting_error),
        }
    }
}

/// Puts changes in order of time, and replaces each with the total up to and including it.
fn running_totals(mut corners: Vec<Corner>) -> Vec<Corner> {
    corners.sort_by(|a, b| a.at.total_cmp(&b.at));
    let mut total = Corner::default();
    for corner in &mut corners {
        total = total.moved_to(corner.at);
        total.prompts += corner.prompts;
        total.replies += corner.replies;
        total.replies_per_s += corner.replies_per_s;
        *corner = total;
    }
    corners
}
