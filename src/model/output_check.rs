//! The output check of one level: the requests that the check sends, and its result.

use super::record::is_default;
use super::work::Work;
use crate::stats::policy::{
    BACKGROUND_EVERY, BRIEF_SHARE, CORRUPT_SHARE, LONGEST_PROBE, MIN_PROBING_SECONDS,
    SHORTEST_PROBE, THOROUGH_PROBES, VERDICT_PATIENCE_SECONDS,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputVerdict {
    Ok,
    Corrupt,
    #[default]
    Unknown,
}

/// How many probes a check sends. Corruption increases with the load, so a correct level implies that the
/// lower levels are correct. Only the highest correct level needs the full sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Depth {
    #[default]
    Brief,
    Thorough,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OutputCheck {
    pub verdict: OutputVerdict,
    /// Why the verdict is `Unknown`.
    pub reason: Option<String>,
    /// False if the check's requests failed or the check never ran. `--resume` repeats an incomplete check.
    pub is_complete: bool,
    pub depth: Depth,
    /// The number of requests in flight during the check.
    pub concurrency: u32,
    /// The output token limit of each probe.
    pub reply_tokens: u32,
    /// The number of probes that got a reply. A reply that is not counted in `corrupt`, `near_ties` or
    /// `unjudged` matches its reference.
    pub probes: u32,
    pub corrupt: u32,
    pub near_ties: u32,
    pub unjudged: u32,
    /// The probes that got an error.
    pub failed: u32,
    /// Whether the model copied the probes' passages at concurrency 1.
    #[serde(skip_serializing_if = "is_default")]
    pub model_copies: bool,
    pub duration_s: f64,
    pub example: Option<BadReply>,
}

impl OutputCheck {
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..Self::default() }
    }
}

/// Excerpts of a corrupt reply and its reference, around the point where they diverge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BadReply {
    pub damage: Damage,
    pub language: Language,
    /// The end of the text that the reference and the reply have in common. The next two fields show how each
    /// text continues.
    pub shared: String,
    pub reference: String,
    pub reply: String,
}

/// How a reply is corrupt. A later variant says more about the cause, so it is preferred as the example.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    EndsEarly,
    WrongText,
    Empty,
    Loop,
    /// The reply contains the code of another probe.
    OtherRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    English,
    Korean,
}

impl Language {
    pub const ALL: [Self; 2] = [Self::English, Self::Korean];
}

/// The closed loop that a check runs.
#[derive(Clone, Copy, Debug)]
pub struct CheckLoad {
    pub depth: Depth,
    pub streams: u32,
    pub probes: u32,
    /// The output token limit of each probe.
    pub reply_tokens: u32,
    /// The number of the workload's own prompts that are sent before the probes. `compare` uses their
    /// replies.
    pub prompts: u32,
    /// After this many seconds, the check ends as soon as `fewest_probes` probes have replies.
    pub seconds: f64,
    pub fewest_probes: u32,
}

/// One request of a check's closed loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    /// A request from the level's own workload. Its reply is not judged.
    Background,
    /// A request for one token. It occupies a slot, so that a question is sent only when the load is full.
    Placeholder,
    /// A short probe whose reply is not judged. It keeps the load full after the last question has been sent.
    Filler,
    /// A probe or a workload prompt, by its index. The probes have the first indices, and the prompts follow.
    Question(usize),
}

impl CheckLoad {
    /// `curve_seconds` is the time that the cells of the level's curve have taken to measure.
    pub fn new(work: &Work, streams: u32, depth: Depth, curve_seconds: f64) -> Self {
        let thorough = Self {
            depth,
            streams,
            probes: THOROUGH_PROBES,
            reply_tokens: Self::longest_reply(work),
            prompts: super::outputs::PROMPTS,
            seconds: curve_seconds.max(MIN_PROBING_SECONDS),
            fewest_probes: (streams / 2).clamp(Language::ALL.len() as u32, THOROUGH_PROBES),
        };
        match depth {
            Depth::Thorough => thorough,
            Depth::Brief => Self {
                probes: thorough.fewest_probes,
                reply_tokens: SHORTEST_PROBE
                    .max((f64::from(thorough.reply_tokens) * BRIEF_SHARE) as u32),
                prompts: (streams / 4).clamp(1, thorough.prompts),
                ..thorough
            },
        }
    }

    /// Raises the minimum number of probes, so that the check can detect a fault as rare as the fault in
    /// `corrupt_check`. The check waits for these probes even after `seconds`.
    pub fn looking_for(self, corrupt_check: &OutputCheck) -> Self {
        let share = f64::from(corrupt_check.corrupt) / f64::from(corrupt_check.probes);
        let needed = (f64::from(THOROUGH_PROBES) * CORRUPT_SHARE / share).ceil() as u32;
        Self { fewest_probes: needed.clamp(self.fewest_probes, self.probes), ..self }
    }

    /// Whether the loop must end, given the elapsed seconds and the number of answered questions.
    pub fn is_over(self, seconds: f64, answered: usize) -> bool {
        let has_enough = answered >= (self.prompts + self.fewest_probes) as usize;
        answered == self.questions()
            || (has_enough && seconds > self.seconds)
            || seconds > self.seconds + VERDICT_PATIENCE_SECONDS
    }

    /// The output token limit of a thorough check's probes, and of the references.
    pub fn longest_reply(work: &Work) -> u32 {
        let requested = work.output_tokens.as_ref().map_or(LONGEST_PROBE, |length| length.most());
        requested.clamp(SHORTEST_PROBE, LONGEST_PROBE)
    }

    pub fn questions(self) -> usize {
        (self.probes + self.prompts) as usize
    }

    /// The output token limit of a background request. With this limit, a background request lasts longer
    /// than the questions that run beside it, but does not occupy its slot for much longer.
    pub fn longest_background(self) -> u32 {
        2 * self.reply_tokens
    }

    /// The endless sequence of requests, in the order in which they take free slots.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let every = BACKGROUND_EVERY as usize;
        let free = self.streams as usize - self.streams as usize / every;
        let placeholders = free.min(self.questions());
        let mut entries = vec![Entry::Background; self.streams as usize - placeholders];
        entries.resize(self.streams as usize, Entry::Placeholder);
        for question in 0..self.questions() {
            // The first questions need no new background requests, because the initial requests are still
            // running.
            if question >= free && question % (every - 1) == 0 && self.streams as usize >= every {
                entries.push(Entry::Background);
            }
            entries.push(Entry::Question((self.probes as usize + question) % self.questions()));
        }
        // A whole batch of the level's long prompts would only delay the last probes.
        let after_the_probes = (0..)
            .map(move |index| if index % every == 0 { Entry::Background } else { Entry::Filler });
        entries.into_iter().chain(after_the_probes)
    }

    /// The approximate number of decoding steps for the probes, and for the prompts and their references.
    pub fn steps(self) -> [f64; 2] {
        let slots = f64::from(self.streams - self.streams / BACKGROUND_EVERY);
        let for_probes = f64::from(self.reply_tokens) * (f64::from(self.probes) / slots).max(1.0);
        let for_prompts = f64::from(self.prompts * super::outputs::MAX_TOKENS) / slots;
        [for_probes, if self.depth == Depth::Thorough { 2.0 * for_prompts } else { for_prompts }]
    }
}
