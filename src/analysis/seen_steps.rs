//! Sums over the decoding steps that the streams saw. A cell has millions of such views, so only their sums are
//! kept, for each kind of step.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Range};

/// A mean needs at least this many engine steps.
pub const MIN_STEPS: usize = 6;

/// The evidence of other requests' prefill during a step. A first token marks the end of a prefill.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PrefillEvidence {
    /// No request was waiting for its first token.
    None,
    /// A request was waiting for its first token, in a queue or in a prefill that takes several steps.
    Waiting,
    /// A request got its first token during the step.
    FirstToken,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepKind {
    /// The number of streams that were decoding, including the stream that saw the step.
    pub streams: u32,
    pub prefill: PrefillEvidence,
    pub is_measured: bool,
    /// Whether the step follows the stream's first token. A server may send the first token more promptly
    /// than later tokens.
    pub is_first: bool,
}

/// Sums over views. A view is one step as one stream saw it. `tokens` are the uncached tokens of the prompts
/// whose prefill ended in the step.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub views: f64,
    pub seconds: f64,
    pub tokens: f64,
    pub seconds_squared: f64,
    pub tokens_squared: f64,
    pub tokens_times_seconds: f64,
}

/// The views of one kind of step.
#[derive(Default)]
pub struct Views {
    pub sums: Sums,
    /// The periods of up to `MIN_STEPS` different engine steps.
    pub examples: Vec<Range<f64>>,
}

#[derive(Default)]
pub struct SeenSteps(BTreeMap<StepKind, Views>);

impl SeenSteps {
    pub fn add(&mut self, kind: StepKind, period: Range<f64>, prompt_tokens: f64) {
        let views = self.0.entry(kind).or_default();
        let seconds = period.end - period.start;
        views.sums = views.sums
            + Sums {
                views: 1.0,
                seconds,
                tokens: prompt_tokens,
                seconds_squared: seconds * seconds,
                tokens_squared: prompt_tokens * prompt_tokens,
                tokens_times_seconds: prompt_tokens * seconds,
            };
        note_example(&mut views.examples, period);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StepKind, &Views)> + Clone {
        self.0.iter()
    }

    pub fn sums(&self, is_wanted: impl Fn(&StepKind) -> bool) -> Sums {
        self.iter().filter(|(kind, _)| is_wanted(kind)).map(|(_, views)| views.sums).sum()
    }
}

/// Adds a step's period to the examples. Does nothing if the list is full, or already has this step.
pub fn note_example(examples: &mut Vec<Range<f64>>, period: Range<f64>) {
    let is_the_same_step = |known: &Range<f64>| {
        let shorter = (known.end - known.start).min(period.end - period.start);
        (known.end - period.end).abs() <= shorter / 2.0
    };
    if examples.len() < MIN_STEPS && !examples.iter().any(is_the_same_step) {
        examples.push(period);
    }
}

impl Sums {
    pub fn mean_seconds(&self) -> Option<f64> {
        (self.views > 0.0).then(|| self.seconds / self.views)
    }
}

impl Add for Sums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            views: self.views + other.views,
            seconds: self.seconds + other.seconds,
            tokens: self.tokens + other.tokens,
            seconds_squared: self.seconds_squared + other.seconds_squared,
            tokens_squared: self.tokens_squared + other.tokens_squared,
            tokens_times_seconds: self.tokens_times_seconds + other.tokens_times_seconds,
        }
    }
}

impl Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
