//! Whether two set-ups give the same replies.
//!
//! Greedy replies diverge even on one server. This happens wherever two tokens are so nearly tied that the
//! order of a floating-point sum decides. So the test is how close the tie was, and not how often replies
//! diverge.

use super::measured::Measured;
use crate::analysis::divergence::{self, Aligned, Margin, same_start};
use crate::model::outputs::{GreedyReply, SavedPrompt};
use crate::stats::quantile;
use serde::Serialize;
use std::collections::HashMap;

/// Two tokens are tied if their log-probabilities differ by at most this. 16-bit logits move in steps of 1/8.
pub const TIE: f64 = 0.5;

/// If more than this share of a set-up's references is not greedy, none of its references is used.
const MAX_NOT_GREEDY: f64 = 0.25;

/// How much of the text on each side of a divergence is shown.
const CHARACTERS_SHOWN: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sameness {
    Identical,
    TiesOnly,
    Differs,
    Unknown,
}

/// The result of comparing the replies of two set-ups to the same prompts.
#[derive(Clone, Debug, Serialize)]
pub struct Outputs {
    pub verdict: Sameness,
    /// Why the verdict is unknown. None for any other verdict.
    pub reason: Option<Unknown>,
    /// The number of prompts that both set-ups answered. Each is counted in one of the next four fields.
    pub replies: usize,
    pub identical: usize,
    pub ties: usize,
    pub beyond_a_tie: usize,
    /// The number of divergences for which no log-probabilities show how close the tie was.
    pub unjudged: usize,
    /// The number of prompts that only one set-up answered. They are not counted in `replies`.
    pub failed: usize,
    pub median_margin: Option<f64>,
    /// The divergence with the largest margin. If the verdict is unknown, it is only an example and has no
    /// margin.
    pub worst: Option<Divergence>,
    /// The first load at which the output check found corrupt output in either set-up. The verdict is then
    /// that the outputs differ, whatever these few replies show.
    pub corrupt_at: Option<String>,
    /// Whether either set-up was run with `--check-outputs`.
    #[serde(skip)]
    pub was_checked: bool,
}

/// Why the verdict is unknown.
#[derive(Clone, Debug, PartialEq)]
pub enum Unknown {
    NotChecked,
    OtherPrompts,
    PromptsFailed {
        failed: usize,
        total: usize,
        error: String,
    },
    OtherTokenizer,
    /// A penalty or a grammar chose the tokens.
    NotGreedy,
    LogprobsFailed(String),
    LogprobsMismatch,
    NoLogprobs,
}

#[derive(Clone, Debug, Serialize)]
pub struct Divergence {
    pub margin: Option<f64>,
    /// Whether `margin` is a lower bound, because the server did not list the chosen token as an alternative.
    pub is_lower_bound: bool,
    /// The load of the other set-up.
    pub load: String,
    pub prompt_end: String,
    /// The end of the text that both replies share. The next two fields show how each reply continues.
    pub shared: String,
    pub baseline: String,
    pub other: String,
}

/// One set-up's cell, with the reference replies of its workload.
struct CellReplies<'a> {
    measured: &'a Measured,
    references: HashMap<&'a str, Aligned<'a>>,
    /// The reason to report if the references are missing.
    why_no_references: Unknown,
}

/// The totals over the pairs of replies that have been compared so far.
#[derive(Default)]
struct Evidence {
    replies: usize,
    identical: usize,
    unjudged: Vec<Divergence>,
    /// The divergences whose margin is known.
    divergences: Vec<Divergence>,
    /// The number of pairs in which the two set-ups tokenized the prompt or the shared text differently.
    tokenized_differently: usize,
    requested: usize,
    failed_on_one: usize,
    why_no_references: Option<Unknown>,
    failure: Option<String>,
    corrupt_at: Option<String>,
}

impl Outputs {
    /// Compares each of `cells`, which belong to the other run, with one baseline cell. That cell has the
    /// same prompts and the nearest load.
    pub fn new<'a>(
        baseline: &[Measured],
        other: &'a [Measured],
        cells: impl IntoIterator<Item = &'a Measured>,
    ) -> Self {
        let mut evidence = Evidence::default();
        for other_cell in cells {
            if let Some(baseline_cell) = counterpart(other_cell, baseline) {
                let corrupt = [baseline_cell, other_cell]
                    .into_iter()
                    .find(|candidate| candidate.cell.has_corrupt_output());
                let load = corrupt.map(|candidate| candidate.cell.settings.load.describe());
                evidence.corrupt_at = evidence.corrupt_at.or(load);
                evidence.add(
                    &CellReplies::new(baseline_cell, baseline),
                    &CellReplies::new(other_cell, other),
                );
            }
        }
        let checked = [baseline, other].map(|run| run.iter().any(|cell| !cell.prompts.is_empty()));
        evidence.into_outputs(checked)
    }
}

fn counterpart<'a>(other: &Measured, baseline: &'a [Measured]) -> Option<&'a Measured> {
    let first = other.prompts.first()?;
    let has_the_prompts =
        |candidate: &&Measured| candidate.prompts.iter().any(|saved| saved.prompt == first.prompt);
    let distance = |candidate: &&Measured| {
        let [candidate, other] = [candidate, other].map(|measured| &measured.cell.settings);
        let other_set_up =
            candidate.labels != other.labels || candidate.work.model != other.work.model;
        (other_set_up, (candidate.load.level() / other.load.level()).ln().abs().to_bits())
    };
    baseline.iter().filter(has_the_prompts).min_by_key(distance)
}

impl<'a> CellReplies<'a> {
    fn new(measured: &'a Measured, run: &'a [Measured]) -> Self {
        let settings = &measured.cell.settings;
        let of_its_workload = run.iter().filter(|candidate| {
            candidate.cell.settings.work == settings.work
                && candidate.cell.settings.labels == settings.labels
        });
        let prompts = || of_its_workload.clone().flat_map(|candidate| &candidate.prompts);
        let aligned = |saved: &'a SavedPrompt| {
            Some((&*saved.prompt, Aligned::new(saved.reference.as_ref()?)?))
        };
        let mut references: HashMap<_, _> = prompts().filter_map(aligned).collect();
        let all = references.len() as f64;
        references.retain(|_, reference| reference.is_greedy());
        let why_no_references = if (references.len() as f64) < (1.0 - MAX_NOT_GREEDY) * all {
            references.clear();
            Unknown::NotGreedy
        } else {
            let error = prompts().find_map(|saved| saved.error.clone());
            let given = prompts().filter_map(|saved| saved.reference.as_ref());
            let given = given.filter(|reference| !reference.tokens.is_empty()).count();
            let usual =
                if given as f64 > all { Unknown::LogprobsMismatch } else { Unknown::NoLogprobs };
            error.map_or(usual, Unknown::LogprobsFailed)
        };
        Self { measured, references, why_no_references }
    }
}

impl Evidence {
    fn add(&mut self, baseline: &CellReplies, other: &CellReplies) {
        self.why_no_references.get_or_insert_with(|| baseline.why_no_references.clone());
        for saved in &other.measured.prompts {
            let partner = baseline.measured.prompts.iter().find(|it| it.prompt == saved.prompt);
            let Some(partner) = partner else { continue };
            self.requested += 1;
            let Some((baseline_reply, other_reply)) =
                partner.reply.as_ref().zip(saved.reply.as_ref())
            else {
                let failed = if saved.reply.is_none() { saved } else { partner };
                // A prompt that fails on both set-ups, for example because it is too long, is not a
                // difference.
                if saved.reply.is_some() || partner.reply.is_some() {
                    self.failed_on_one += 1;
                    self.failure.clone_from(&failed.error);
                }
                self.failure = self.failure.take().or(failed.error.clone());
                continue;
            };
            let references = [baseline, other].map(|side| side.references.get(&*saved.prompt));
            self.add_replies([baseline_reply, other_reply], references, saved, other);
        }
    }

    fn add_replies(
        &mut self,
        replies: [&GreedyReply; 2],
        references: [Option<&Aligned>; 2],
        saved: &SavedPrompt,
        other: &CellReplies,
    ) {
        self.replies += 1;
        self.tokenized_differently += usize::from(are_tokenized_differently(replies, references));
        let Some(offset) = divergence::offset(replies[0], replies[1]) else {
            self.identical += 1;
            return;
        };
        // If the baseline has no log-probabilities here, those of the other set-up can also show a tie.
        let margin = references
            .into_iter()
            .flatten()
            .find_map(|reference| reference.margin(replies, offset));
        let load = other.measured.cell.settings.load.describe();
        let divergence = Divergence::new(replies, saved, load);
        match margin {
            Some(Margin::AtLeast(..=TIE)) | None => self.unjudged.push(divergence),
            Some(margin) => self.divergences.push(Divergence {
                margin: Some(margin.value()),
                is_lower_bound: matches!(margin, Margin::AtLeast(_)),
                ..divergence
            }),
        }
    }

    /// `checked` says for each set-up whether it was run with `--check-outputs`.
    fn into_outputs(mut self, checked: [bool; 2]) -> Outputs {
        self.divergences
            .sort_by(|a, b| a.margin.unwrap_or(0.0).total_cmp(&b.margin.unwrap_or(0.0)));
        let reason = self.why_unknown(checked).filter(|_| self.corrupt_at.is_none());
        let margins: Vec<f64> =
            self.divergences.iter().filter_map(|divergence| divergence.margin).collect();
        let ties = margins.partition_point(|&margin| margin <= TIE);
        let verdict = if reason.is_some() {
            Sameness::Unknown
        } else if ties < margins.len() || self.corrupt_at.is_some() {
            Sameness::Differs
        } else if self.identical < self.replies {
            Sameness::TiesOnly
        } else {
            Sameness::Identical
        };
        let has_margins = reason.is_none() && !margins.is_empty();
        Outputs {
            verdict,
            reason,
            replies: self.replies,
            identical: self.identical,
            ties,
            beyond_a_tie: margins.len() - ties,
            unjudged: self.unjudged.len(),
            failed: self.failed_on_one,
            median_margin: has_margins.then(|| quantile::of_sorted(&margins, 0.5)),
            worst: if has_margins {
                self.divergences.pop()
            } else {
                let example = self.unjudged.into_iter().chain(self.divergences).next();
                example.map(|divergence| Divergence {
                    margin: None,
                    is_lower_bound: false,
                    ..divergence
                })
            },
            corrupt_at: self.corrupt_at,
            was_checked: checked.contains(&true),
        }
    }

    fn why_unknown(&self, checked: [bool; 2]) -> Option<Unknown> {
        let differs = self.divergences.last().is_some_and(|worst| worst.margin > Some(TIE));
        let reason = if checked.contains(&false) {
            Unknown::NotChecked
        } else if self.requested == 0 {
            Unknown::OtherPrompts
        } else if !differs && (self.failed_on_one > 0 || 2 * self.replies <= self.requested) {
            let failure = self.failure.as_deref().unwrap_or_default();
            let failed = self.requested - self.replies;
            return Some(Unknown::PromptsFailed {
                failed,
                total: self.requested,
                error: failure.to_owned(),
            });
        } else if self.identical == self.replies {
            return None;
        } else if 2 * self.tokenized_differently > self.replies {
            Unknown::OtherTokenizer
        } else if !differs && self.unjudged.len() > self.divergences.len() {
            self.why_no_references.clone()?
        } else {
            return None;
        };
        Some(reason)
    }
}

fn are_tokenized_differently(
    replies: [&GreedyReply; 2],
    references: [Option<&Aligned>; 2],
) -> bool {
    let counts = replies[0].input_tokens.zip(replies[1].input_tokens);
    let prompts_differ = counts.is_some_and(|(a, b)| a != b);
    let [Some(baseline), Some(other)] = references else { return prompts_differ };
    let offset = same_start(baseline.text(), other.text());
    // Only tokens that end before the divergence are compared. At the divergence, one token may be a prefix
    // of the other.
    let boundaries_differ =
        baseline.ends_before(offset).zip(other.ends_before(offset)).any(|(a, b)| a != b);
    prompts_differ || boundaries_differ
}

impl Divergence {
    fn new(replies: [&GreedyReply; 2], saved: &SavedPrompt, load: String) -> Self {
        let (shared, [baseline, other]) =
            divergence::around(replies.map(|reply| &*reply.text), CHARACTERS_SHOWN);
        Self {
            margin: None,
            is_lower_bound: false,
            load,
            prompt_end: saved.prompt_end.clone(),
            shared,
            baseline,
            other,
        }
    }
}

#[cfg(test)]
mod tests;
