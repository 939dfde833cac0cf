//! Reasons to doubt a result, and why a cell was slow. Each message says what was seen, the likely
//! cause and what to change.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    RequestsFailed,
    WarmupFailed,
    CorruptOutput,
    OutputUnchecked,
    InvalidReplies,
    TruncatedReplies,
    ClientBound,
    LoadNotReached,
    Backlog,
    Censored,
    Buffered,
    TokensEstimated,
    ShortOutput,
    SilentTail,
    NoAnswer,
    ThinkingIgnored,
    Repetition,
    CacheHits,
    CacheMisses,
    InputLength,
    RowsUnsendable,
    OtherTraffic,
    NotFreed,
    CountersDiffer,
    Throttled,
    GpuLost,
    GpusUnread,
    GpusIdle,
    SentAgain,
    StampsShared,
    Drift,
    ServerChanged,
    Pauses,
    SyntheticSpeculation,
    FieldsLeftOut,
    NotSustained,
    /// About a cell, a curve or a gate.
    Inconclusive,
    FewSamples,
    Imprecise,
    OneShard,
    /// These two are about a curve, and the last about a comparison.
    ServerCap,
    StillRising,
    Unfair,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub code: Code,
    pub message: String,
}

impl Warning {
    /// Whether a curve's warning is itself the answer to a question, and is said in that place
    /// alone.
    pub fn is_an_answer(&self) -> bool {
        matches!(self.code, Code::StillRising | Code::Inconclusive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Client,
    KvCache,
    Throttled,
    Slots,
    /// A request's own, and that of those ahead of it.
    Prefill,
    /// Decoding that waits for other requests' prefill.
    Stall,
    Decode,
}

impl Cause {
    /// Whether it is a limit that was reached, and not just the largest part of a request's time.
    pub fn is_a_limit(self) -> bool {
        !matches!(self, Self::Prefill | Self::Stall | Self::Decode)
    }
}

/// Why a cell was slow.
#[derive(Clone, Debug, Serialize)]
pub struct Bottleneck {
    pub cause: Cause,
    pub message: String,
}
