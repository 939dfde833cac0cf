//! The result of `inferload tune`.

use super::point::Point;
use super::verdict::Reason;
use crate::model::tuning::{Change, Stage, Start};
use crate::stats::estimate::Estimate;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct Tuning {
    pub outcome: Outcome,
    /// The user's own command, unless the outcome is `Faster`.
    pub best_command: Vec<String>,
    /// The throughput of the best candidate as a multiple of the throughput of the user's command, from the starts
    /// of the proof. It is exactly 1 if no candidate was worth a proof. None if there is no ratio.
    pub gain: Option<Estimate>,
    /// The number of starts that have finished.
    pub starts: usize,
    /// The changes that the search kept, in order.
    pub changes: Vec<KeptChange>,
    /// The values of `--try` that got no start.
    pub untried: Vec<Change>,
    pub trials: Vec<Trial>,
    /// The geometric mean of the throughputs of the user's command in the proof.
    #[serde(skip)]
    pub original_throughput: Option<f64>,
    /// The same for the best candidate.
    #[serde(skip)]
    pub candidate_throughput: Option<f64>,
    /// The index in `trials` of the latest start of `best_command` that has a throughput.
    #[serde(skip)]
    pub featured: Option<usize>,
    #[serde(skip)]
    pub has_slo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Faster,
    /// No candidate was faster in the search.
    NoCandidate,
    /// The interval of the gain is not above 1.
    Unproven,
    /// The best candidate failed in one of the proof's starts.
    Unreliable,
    /// No command met the SLO at any load.
    SloMissed,
    /// The user's own command failed.
    Failed,
    Inconclusive(Reason),
}

#[derive(Serialize, JsonSchema)]
pub struct KeptChange {
    /// Usually one setting. A raised limit may come with it.
    pub settings: Vec<Change>,
    /// The throughput with this change as a multiple of the throughput before it, from one start of each. None if
    /// the SLO was missed before the change.
    pub gain: Option<f64>,
}

/// One start of the server, and what it measured.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Trial {
    #[serde(flatten)]
    pub start: Start,
    /// How the command differs from the last command that the search had kept. It is empty in the proof.
    #[serde(skip)]
    pub new_changes: Vec<Change>,
    /// The highest throughput that was measured within the SLO. The search stops measuring a candidate as soon as
    /// the candidate cannot win, so a slower candidate may reach more.
    pub throughput: Option<f64>,
    /// The load that gave `throughput`.
    #[serde(flatten)]
    pub point: Point,
    pub rejected: Option<Rejection>,
    /// Whether the search continued from this command.
    pub was_kept: bool,
    /// Whether the SLO was missed beyond noise at every load.
    #[serde(skip)]
    pub clearly_misses: bool,
    /// The context length that the server reported.
    #[serde(skip)]
    pub context: Option<u64>,
    /// The margin of error of `throughput` within this start, as a logarithm.
    #[serde(skip)]
    pub margin: f64,
    /// The throughput, reduced by the share by which the SLO was missed. It also ranks commands that miss the SLO.
    #[serde(skip)]
    pub score: Option<f64>,
    /// The index in `Results::cells` of the cell that gave `throughput`, or else `score`.
    #[serde(skip)]
    pub cell: Option<usize>,
    /// Why a higher throughput may have been missed.
    #[serde(skip)]
    pub obstacle: Option<Reason>,
}

impl Trial {
    /// Whether the command was rejected, or met the SLO at no load.
    pub fn has_failed(&self) -> bool {
        self.rejected.is_some() || self.throughput.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rejection {
    /// The server did not start, stopped under load, or failed the requests of every load.
    Failed,
    /// The server failed requests at some load. With the user's command, it did not.
    FailsRequests,
    /// The workload does not fit the server, for example because the context is too short.
    Skipped,
    OutOfMemory,
    CorruptOutput,
    /// The output check passed for the user's command, and gave no verdict for this command.
    UncheckedOutput,
    ShorterContext,
}

impl Tuning {
    /// The indexes in `Results::cells` of the best cells of the first start and of the proof.
    pub fn decisive_cells(&self) -> Vec<usize> {
        let is_decisive =
            |trial: &&Trial| trial.start.changes.is_empty() || trial.start.stage == Stage::Proof;
        self.trials.iter().filter(is_decisive).filter_map(|trial| trial.cell).collect()
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum SavedOutcome {
    Faster,
    Keep,
    SloMissed,
    Failed,
    Inconclusive,
}

written_as!(Outcome => SavedOutcome, |outcome| match outcome {
    Self::Faster => SavedOutcome::Faster,
    Self::NoCandidate | Self::Unproven | Self::Unreliable => SavedOutcome::Keep,
    Self::SloMissed => SavedOutcome::SloMissed,
    Self::Failed => SavedOutcome::Failed,
    Self::Inconclusive(_) => SavedOutcome::Inconclusive,
});
