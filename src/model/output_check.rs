//! The output check of one level: what it sends, and what it found.

use super::work::Work;
use crate::stats::policy::{
    BACKGROUND_EVERY, BRIEF_SHARE, CORRUPT_SHARE, LEAST_PROBING_SECONDS, LONGEST_PROBE,
    SHORTEST_PROBE, THOROUGH_PROBES, VERDICT_PATIENCE_SECONDS,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputVerdict {
    Ok,
    Corrupt,
    #[default]
    Unknown,
}

/// How much a check sends. Corruption grows with the load, so the highest correct level vouches for the
/// levels below it, and only that level needs the full sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Depth {
    #[default]
    Brief,
    Thorough,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputCheck {
    pub verdict: OutputVerdict,
    /// Why it is unknown.
    pub reason: Option<String>,
    /// Otherwise its requests failed, or it was never made, and `--resume` makes it again.
    pub is_complete: bool,
    pub depth: Depth,
    /// The requests in flight, and the limit on each probe's reply.
    pub concurrency: u32,
    pub reply_tokens: u32,
    /// The probes that were answered. Those that the next three do not count equal their references.
    pub probes: u32,
    pub corrupt: u32,
    pub near_ties: u32,
    pub unjudged: u32,
    /// The probes that got an error.
    pub failed: u32,
    pub duration_s: f64,
    pub example: Option<BadReply>,
}

impl OutputCheck {
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..Self::default() }
    }
}

/// A corrupt reply beside its reference, around the place where they diverge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadReply {
    pub damage: Damage,
    pub language: Language,
    /// The end of the text that both have, and the start of what each has next.
    pub shared: String,
    pub reference: String,
    pub reply: String,
}

/// The later ones say more about their cause, and make the better examples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    EndsEarly,
    WrongText,
    Empty,
    Loop,
    /// It has the code of another probe.
    OtherRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The limit on each probe's reply.
    pub reply_tokens: u32,
    /// How many of the workload's own prompts go before the probes, for `compare`.
    pub prompts: u32,
    /// After this many seconds, it waits only for the fewest probes.
    pub seconds: f64,
    pub fewest_probes: u32,
}

/// One request of that loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    /// One of the level's own requests, whose reply is not read.
    Background,
    /// A request for one token. It holds a slot, so that a question arrives only once the load is full.
    Placeholder,
    /// A short probe whose reply is not read. It keeps the load full once the last question has been sent.
    Filler,
    /// A probe, or after those a prompt, by its place among them all.
    Question(usize),
}

impl CheckLoad {
    /// `curve_seconds` is how long the cells of its curve have taken.
    pub fn new(work: &Work, streams: u32, depth: Depth, curve_seconds: f64) -> Self {
        let thorough = Self {
            depth,
            streams,
            probes: THOROUGH_PROBES,
            reply_tokens: Self::longest_reply(work),
            prompts: super::outputs::PROMPTS,
            seconds: curve_seconds.max(LEAST_PROBING_SECONDS),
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

    /// With enough probes, however long they take, for a fault as rare as the one that this check found.
    pub fn looking_for(self, found: &OutputCheck) -> Self {
        let share = f64::from(found.corrupt) / f64::from(found.probes);
        let needed = (f64::from(THOROUGH_PROBES) * CORRUPT_SHARE / share).ceil() as u32;
        Self { fewest_probes: needed.clamp(self.fewest_probes, self.probes), ..self }
    }

    /// Whether the loop ends, after this time and with so many questions answered.
    pub fn is_over(self, seconds: f64, answered: usize) -> bool {
        let has_enough = answered >= (self.prompts + self.fewest_probes) as usize;
        answered == self.questions()
            || (has_enough && seconds > self.seconds)
            || seconds > self.seconds + VERDICT_PATIENCE_SECONDS
    }

    /// The limit on the replies of a thorough check, and of the references.
    pub fn longest_reply(work: &Work) -> u32 {
        let requested = work.output_tokens.as_ref().map_or(LONGEST_PROBE, |length| length.most());
        requested.clamp(SHORTEST_PROBE, LONGEST_PROBE)
    }

    pub fn questions(self) -> usize {
        (self.probes + self.prompts) as usize
    }

    /// The level's own requests outlast the questions beside them, and do not hold their slots for much longer.
    pub fn longest_background(self) -> u32 {
        2 * self.reply_tokens
    }

    /// The requests in the order in which they take free slots, without end.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let every = BACKGROUND_EVERY as usize;
        let free = self.streams as usize - self.streams as usize / every;
        let placeholders = free.min(self.questions());
        let mut entries = vec![Entry::Background; self.streams as usize - placeholders];
        entries.resize(self.streams as usize, Entry::Placeholder);
        for question in 0..self.questions() {
            // The first questions have the opening's own requests beside them.
            if question >= free && question % (every - 1) == 0 && self.streams as usize >= every {
                entries.push(Entry::Background);
            }
            entries.push(Entry::Question((self.probes as usize + question) % self.questions()));
        }
        // A whole batch of the level's long prompts would only hold up the last probes.
        let later = (0..)
            .map(move |place| if place % every == 0 { Entry::Background } else { Entry::Filler });
        entries.into_iter().chain(later)
    }

    /// Roughly how many decoding steps its probes take, and how many the prompts and the references take.
    pub fn steps(self) -> [f64; 2] {
        let slots = f64::from(self.streams - self.streams / BACKGROUND_EVERY);
        let for_probes = f64::from(self.reply_tokens) * (f64::from(self.probes) / slots).max(1.0);
        let for_prompts = f64::from(self.prompts * super::outputs::MOST_TOKENS) / slots;
        [for_probes, if self.depth == Depth::Thorough { 2.0 * for_prompts } else { for_prompts }]
    }
}
