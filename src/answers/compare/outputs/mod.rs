//! Whether two set-ups say the same things.
//!
//! Greedy replies diverge even on one server, wherever two tokens are so nearly tied that the order of
//! a sum decides. So what tells is not how often they diverge, but how near a tie it was.

use super::measured::Measured;
use crate::analysis::divergence::{self, Aligned, Margin, same_start};
use crate::model::outputs::{Said, SavedPrompt};
use crate::stats::quantile;
use serde::Serialize;
use std::collections::HashMap;

/// Tokens this close in log-probability are tied. Logits in 16 bits move in steps of an eighth.
pub const TIE: f64 = 0.5;

/// If more of a set-up's references than this share were not greedy, none is to be trusted.
const MOST_NOT_GREEDY: f64 = 0.25;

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

#[derive(Clone, Debug, Serialize)]
pub struct Outputs {
    pub verdict: Sameness,
    /// Why it is unknown.
    pub reason: Option<Unknown>,
    /// Pairs of replies to one prompt. Each is counted in one of the next four.
    pub replies: usize,
    pub identical: usize,
    pub ties: usize,
    pub beyond_a_tie: usize,
    /// No log-probabilities show how near a tie it was.
    pub unjudged: usize,
    /// Prompts that only one of the two answered, and so are not among `replies`.
    pub failed: usize,
    pub median_margin: Option<f64>,
    /// If the verdict is unknown it is only an example, and has no margin.
    pub worst: Option<Divergence>,
    /// The first load at which the output check found either set-up corrupt. They then differ, whatever
    /// these few replies show.
    pub corrupt_at: Option<String>,
    /// Whether either set-up was run with `--check-outputs`.
    #[serde(skip)]
    pub was_asked: bool,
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
    /// The token that was taken is not among those that the server listed.
    pub is_lower_bound: bool,
    /// The other set-up's.
    pub load: String,
    pub prompt_end: String,
    /// The end of what both said, and the start of what each said next.
    pub shared: String,
    pub baseline: String,
    pub other: String,
}

/// One set-up's cell, and the references of its workload.
struct Witness<'a> {
    measured: &'a Measured,
    references: HashMap<&'a str, Aligned<'a>>,
    /// Why it has none.
    trouble: Unknown,
}

/// What pairs of replies have shown so far.
#[derive(Default)]
struct Evidence {
    replies: usize,
    identical: usize,
    unjudged: Vec<Divergence>,
    /// Each has a margin.
    divergences: Vec<Divergence>,
    /// Pairs whose prompt was counted differently, or whose common text was cut into other tokens.
    counted_apart: usize,
    requested: usize,
    failed_on_one: usize,
    trouble: Option<Unknown>,
    failure: Option<String>,
    corrupt_at: Option<String>,
}

impl Outputs {
    /// Sets each of `cells`, which are of the other run, against the baseline's cell that has its
    /// prompts and the nearest load.
    pub fn new<'a>(
        baseline: &[Measured],
        other: &'a [Measured],
        cells: impl IntoIterator<Item = &'a Measured>,
    ) -> Self {
        let mut evidence = Evidence::default();
        for theirs in cells {
            if let Some(ours) = counterpart(theirs, baseline) {
                let corrupt = [ours, theirs].into_iter().find(|one| one.cell.has_corrupt_output());
                let load = corrupt.map(|one| one.cell.settings.load.describe());
                evidence.corrupt_at = evidence.corrupt_at.or(load);
                evidence.add(&Witness::new(ours, baseline), &Witness::new(theirs, other));
            }
        }
        let checked = [baseline, other].map(|run| run.iter().any(|cell| !cell.prompts.is_empty()));
        evidence.into_outputs(checked)
    }
}

fn counterpart<'a>(theirs: &Measured, baseline: &'a [Measured]) -> Option<&'a Measured> {
    let first = theirs.prompts.first()?;
    let has_the_prompts =
        |ours: &&Measured| ours.prompts.iter().any(|saved| saved.prompt == first.prompt);
    let distance = |ours: &&Measured| {
        let [ours, theirs] = [ours, theirs].map(|measured| &measured.cell.settings);
        let other_set_up = ours.labels != theirs.labels || ours.work.model != theirs.work.model;
        (other_set_up, (ours.load.level() / theirs.load.level()).ln().abs().to_bits())
    };
    baseline.iter().filter(has_the_prompts).min_by_key(distance)
}

impl<'a> Witness<'a> {
    fn new(measured: &'a Measured, run: &'a [Measured]) -> Self {
        let settings = &measured.cell.settings;
        let of_its_workload = run.iter().filter(|one| {
            one.cell.settings.work == settings.work && one.cell.settings.labels == settings.labels
        });
        let prompts = || of_its_workload.clone().flat_map(|one| &one.prompts);
        let aligned = |saved: &'a SavedPrompt| {
            Some((&*saved.prompt, Aligned::new(saved.reference.as_ref()?)?))
        };
        let mut references: HashMap<_, _> = prompts().filter_map(aligned).collect();
        let all = references.len() as f64;
        references.retain(|_, reference| reference.is_greedy());
        let trouble = if (references.len() as f64) < (1.0 - MOST_NOT_GREEDY) * all {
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
        Self { measured, references, trouble }
    }
}

impl Evidence {
    fn add(&mut self, ours: &Witness, theirs: &Witness) {
        self.trouble.get_or_insert_with(|| ours.trouble.clone());
        for saved in &theirs.measured.prompts {
            let partner = ours.measured.prompts.iter().find(|one| one.prompt == saved.prompt);
            let Some(partner) = partner else { continue };
            self.requested += 1;
            let Some((our_reply, their_reply)) = partner.reply.as_ref().zip(saved.reply.as_ref())
            else {
                let failed = if saved.reply.is_none() { saved } else { partner };
                // A prompt that neither takes, such as one that is too long, is no difference.
                if saved.reply.is_some() || partner.reply.is_some() {
                    self.failed_on_one += 1;
                    self.failure.clone_from(&failed.error);
                }
                self.failure = self.failure.take().or(failed.error.clone());
                continue;
            };
            let references = [ours, theirs].map(|one| one.references.get(&*saved.prompt));
            self.add_replies([our_reply, their_reply], references, saved, theirs);
        }
    }

    fn add_replies(
        &mut self,
        replies: [&Said; 2],
        references: [Option<&Aligned>; 2],
        saved: &SavedPrompt,
        theirs: &Witness,
    ) {
        self.replies += 1;
        self.counted_apart += usize::from(are_counted_apart(replies, references));
        let Some(place) = divergence::place(replies[0], replies[1]) else {
            self.identical += 1;
            return;
        };
        // The other's log-probabilities show a tie as well, where the baseline has none.
        let margin = references.into_iter().flatten().find_map(|one| one.margin(replies, place));
        let load = theirs.measured.cell.settings.load.describe();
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

    /// Whether each set-up was run with `--check-outputs`.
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
            was_asked: checked.contains(&true),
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
        } else if 2 * self.counted_apart > self.replies {
            Unknown::OtherTokenizer
        } else if !differs && self.unjudged.len() > self.divergences.len() {
            self.trouble.clone()?
        } else {
            return None;
        };
        Some(reason)
    }
}

fn are_counted_apart(replies: [&Said; 2], references: [Option<&Aligned>; 2]) -> bool {
    let counts = replies[0].input_tokens.zip(replies[1].input_tokens);
    let prompts_differ = counts.is_some_and(|(ours, theirs)| ours != theirs);
    let [Some(ours), Some(theirs)] = references else { return prompts_differ };
    let place = same_start(ours.text(), theirs.text());
    // They may part in the last token before the place, if one of the two is the start of the other.
    let cuts_differ = ours.ends_before(place).zip(theirs.ends_before(place)).any(|(a, b)| a != b);
    prompts_differ || cuts_differ
}

impl Divergence {
    fn new(replies: [&Said; 2], saved: &SavedPrompt, load: String) -> Self {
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
