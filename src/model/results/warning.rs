//! The reasons to distrust a result. A warning holds only numbers and names; `report::wording` has its text.

use super::capacity::GpuCountSource;
use super::health::{GpuCheck, GpuFault, GpuNotice};
use super::memory_traffic::MemoryTraffic;
use super::reuse::LossCause;
use super::soak::{SoakChange, SoakShape};
use super::verdict::Reason;
use crate::model::counted::Counted;
use crate::model::failure::Failure;
use crate::model::field::Fields;
use crate::model::output_check::BadReply;
use crate::model::shard::Shard;
use crate::model::stability::Pauses;
use crate::model::validity::Defect;
use crate::stats::estimate::Estimate;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::Range;

/// A warning's name in `results.json`. The codes are in order of importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    RequestsFailed,
    CorruptOutput,
    InvalidReplies,
    ClientBound,
    NotSustained,
    OneShard,
    GpuLost,
    GpuUnhealthy,
    GpuSlow,
    Outlier,
    AboveHardwareLimit,
    ServerChanged,
    Drift,
    Pauses,
    OtherTraffic,
    Throttled,
    Buffered,
    Censored,
    NetworkDelay,
    Backlog,
    LoadNotReached,
    ServerCap,
    StillRising,
    Inconclusive,
    Unfair,
    OutputUnchecked,
    WarmupFailed,
    TruncatedReplies,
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
    NotFreed,
    CountersDiffer,
    GpuNotice,
    GpuCount,
    GpusUnread,
    GpusIdle,
    SentAgain,
    SyntheticSpeculation,
    Imprecise,
    StampsShared,
    FieldsLeftOut,
    FewSamples,
}

/// How many requests or replies a warning is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affected {
    pub count: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    RequestsFailed {
        requests: Affected,
        commonest_error: Failure,
        with_that_error: u64,
    },
    WarmupFailed {
        requests: u64,
        error: Failure,
    },
    CorruptOutput {
        probes: Affected,
        example: BadReply,
        cell_id: String,
    },
    /// `reason` is the text that the output check saved.
    OutputUnchecked {
        reason: String,
    },
    InvalidReplies {
        replies: Affected,
        defects: BTreeMap<Defect, u64>,
        was_checked: bool,
    },
    TruncatedReplies(Affected),
    ClientBound {
        symptoms: Vec<ClientSymptom>,
        generates_images: bool,
    },
    /// The client could not open a connection for these requests. `requests` is None if they were warm-up
    /// requests.
    NeverLeftTheClient {
        requests: Option<u64>,
    },
    LoadNotReached {
        sent: u64,
        job: Job,
        concurrency: u32,
    },
    /// `from_send_ms` is the longest E2E measured from the send. `from_plan_ms` is the longest E2E measured
    /// from the planned time.
    Backlog {
        concurrency: u32,
        from_send_ms: f64,
        from_plan_ms: f64,
    },
    /// `has_drain` is None if the cell was ended early, for a reason that has its own message.
    Censored {
        cut_off: u64,
        unsent: u64,
        has_drain: Option<bool>,
    },
    Buffered(Affected),
    BodyHeldOpen {
        wait_ms: f64,
    },
    TokensEstimated {
        replies: Affected,
        counted: Counted,
    },
    ShortOutput {
        replies: Affected,
        mean_tokens: u64,
    },
    SilentTail(Affected),
    /// `has_reasoning` is false if the replies had no text at all.
    NoAnswer {
        replies: Affected,
        has_reasoning: bool,
    },
    ThinkingIgnored(Affected),
    Repetition {
        replies: Affected,
        has_forced_length: bool,
    },
    /// `replies` is None if only the server's counters show the hits.
    CacheHits {
        replies: Option<Affected>,
        hit_rate: f64,
        are_whole_prompts: bool,
    },
    CacheNotReported,
    PrefixNotCached {
        expected: f64,
        hit_rate: f64,
    },
    CacheBelowIdeal {
        ideal: f64,
        hit_rate: f64,
        cause: Option<LossCause>,
        sends_session_ids: bool,
    },
    ShortBatches {
        batch: u32,
        mean_texts: f64,
    },
    ImagesIgnored,
    InputLength(Affected),
    /// The number of trace rows that were not sent, by the reason that the run saved.
    RowsUnsendable(BTreeMap<String, u64>),
    OtherTraffic {
        server_tokens: u64,
        client_tokens: u64,
    },
    NotFreed,
    CountersReset,
    CountersTooLow {
        server_tokens: u64,
        client_tokens: u64,
    },
    /// `fault` has the figures of the first GPU.
    GpuFault {
        gpus: Vec<u32>,
        fault: GpuFault,
    },
    GpuNotice {
        gpus: Vec<u32>,
        notice: GpuNotice,
    },
    /// The count that is used comes first.
    GpuCountsDiffer(Vec<(u32, GpuCountSource)>),
    /// The server's speed, as a share of the speed of the servers that ran beside it.
    Outlier(Estimate),
    AboveHardwareLimit(MemoryTraffic),
    Soak {
        change: SoakChange,
        counted: Counted,
    },
    GpusUnread {
        share_of_readings: f64,
    },
    GpusNotFound {
        error: String,
    },
    GpusIdle {
        idle: Vec<u32>,
        total: u64,
    },
    SentAgain {
        requests: u64,
    },
    StampsShared,
    /// `share` is the round trip's share of the median TTFT, or of the median E2E without streaming.
    NetworkDelay {
        round_trip_ms: f64,
        share: f64,
        is_streamed: bool,
    },
    Drift(ThroughputChange),
    ChangedDuringLevel(ThroughputChange),
    /// Each speed is a multiple of the first speed.
    ChangedDuringRun {
        later_speeds: Vec<f64>,
        is_at_last_speed: bool,
    },
    /// Each request was faster at the higher load, which only a change of the server explains.
    FasterUnderLoad {
        gain: f64,
        lower_load: String,
        higher_load: String,
    },
    Pauses {
        pauses: Pauses,
        is_level_too_short: bool,
    },
    SyntheticSpeculation {
        has_synthetic_prompts: bool,
    },
    FieldsLeftOut(Fields),
    NotSustained {
        has_too_many_failures: bool,
        is_of_a_search: bool,
    },
    SpeedUnchecked,
    /// For a question about a curve, `load` names the level that makes the answer inconclusive.
    Inconclusive {
        question: Question,
        load: Option<String>,
        reason: Reason,
    },
    FewSamples {
        requests: u64,
        supports_p95: bool,
        has_sessions: bool,
    },
    Imprecise {
        margin: f64,
        target: f64,
    },
    OneShard(Shard),
    ServerCap(SlotLimit),
    StillRising {
        load: String,
        is_of_a_search: bool,
        has_slo: bool,
    },
}

/// What `--concurrency` counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Request,
    Conversation,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    MeetsSlo,
    IsSustained,
    Performance,
    HighestWithinSlo,
    HighestSustained,
    SweetSpot,
}

/// Evidence that the client affected a measurement.
#[derive(Clone, Debug, PartialEq)]
pub enum ClientSymptom {
    Paused {
        seconds: Vec<f64>,
    },
    BusyThread {
        share_of_a_core: f64,
    },
    LateSends {
        mean_ms: f64,
        p95_ms: f64,
    },
    /// `merged_reads` is the share of reads with several events. It is None if that share is small or
    /// unknown, and the symptom is then the lack of per-stream kernel timestamps.
    LateReads {
        share_of_time: f64,
        merged_reads: Option<f64>,
    },
    LateTokens {
        share: f64,
        affects_ttft: bool,
        affects_itl: bool,
    },
    SlowUploads {
        p99_ms: f64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ThroughputChange {
    pub from: f64,
    pub to: f64,
    pub counted: Counted,
    /// The period in which the change happened, in seconds from the cell's start.
    pub during: Range<f64>,
}

/// A server's limit on running requests.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotLimit {
    pub slots: u64,
    /// The server's own name for the limit.
    pub setting: String,
    /// Whether the limit was inferred from the streams alone. A full KV cache would then look the same.
    pub may_be_kv_cache: bool,
}

impl ClientSymptom {
    /// Whether the load itself was not as requested. The other symptoms only distort some latencies.
    pub fn reduces_the_load(&self) -> bool {
        !matches!(self, Self::LateTokens { .. } | Self::SlowUploads { .. })
    }
}

impl Warning {
    /// Of several warnings of one kind, a summary shows the warning with the highest severity.
    pub fn severity(&self) -> f64 {
        match self {
            Self::RequestsFailed { requests: affected, .. }
            | Self::InvalidReplies { replies: affected, .. }
            | Self::CorruptOutput { probes: affected, .. } => {
                affected.count as f64 / affected.total.max(1) as f64
            }
            Self::ClientBound { symptoms, .. } => {
                f64::from(symptoms.iter().any(ClientSymptom::reduces_the_load))
            }
            Self::Outlier(speed) => -speed.value,
            _ => 0.0,
        }
    }

    pub fn code(&self) -> Code {
        match self {
            Self::RequestsFailed { .. } => Code::RequestsFailed,
            Self::CorruptOutput { .. } => Code::CorruptOutput,
            Self::InvalidReplies { .. } => Code::InvalidReplies,
            Self::ClientBound { .. } | Self::NeverLeftTheClient { .. } => Code::ClientBound,
            Self::NotSustained { .. } => Code::NotSustained,
            Self::OneShard { .. } => Code::OneShard,
            Self::GpuFault { fault, .. } => match fault.check() {
                GpuCheck::Responds => Code::GpuLost,
                GpuCheck::Throttling => Code::Throttled,
                GpuCheck::Clock | GpuCheck::PowerLimit => Code::GpuSlow,
                _ => Code::GpuUnhealthy,
            },
            Self::GpuNotice { .. } => Code::GpuNotice,
            Self::GpuCountsDiffer(_) => Code::GpuCount,
            Self::Outlier(_) => Code::Outlier,
            Self::AboveHardwareLimit(_) => Code::AboveHardwareLimit,
            Self::Soak { change, .. } if change.shape == SoakShape::Trend => Code::Drift,
            Self::Soak { .. } => Code::ServerChanged,
            Self::ChangedDuringLevel { .. }
            | Self::ChangedDuringRun { .. }
            | Self::FasterUnderLoad { .. } => Code::ServerChanged,
            Self::Drift { .. } => Code::Drift,
            Self::Pauses { .. } => Code::Pauses,
            Self::OtherTraffic { .. } => Code::OtherTraffic,

            Self::Buffered { .. } | Self::BodyHeldOpen { .. } => Code::Buffered,
            Self::Censored { .. } => Code::Censored,
            Self::Backlog { .. } => Code::Backlog,
            Self::LoadNotReached { .. } => Code::LoadNotReached,
            Self::ServerCap { .. } => Code::ServerCap,
            Self::StillRising { .. } => Code::StillRising,
            Self::SpeedUnchecked | Self::Inconclusive { .. } => Code::Inconclusive,
            Self::OutputUnchecked { .. } => Code::OutputUnchecked,
            Self::WarmupFailed { .. } => Code::WarmupFailed,
            Self::TruncatedReplies { .. } => Code::TruncatedReplies,
            Self::TokensEstimated { .. } => Code::TokensEstimated,
            Self::ShortOutput { .. } => Code::ShortOutput,
            Self::SilentTail { .. } => Code::SilentTail,
            Self::NoAnswer { .. } => Code::NoAnswer,
            Self::ThinkingIgnored { .. } => Code::ThinkingIgnored,
            Self::Repetition { .. } => Code::Repetition,
            Self::CacheHits { .. } => Code::CacheHits,
            Self::CacheNotReported
            | Self::PrefixNotCached { .. }
            | Self::CacheBelowIdeal { .. } => Code::CacheMisses,
            Self::ShortBatches { .. } | Self::ImagesIgnored | Self::InputLength { .. } => {
                Code::InputLength
            }
            Self::RowsUnsendable { .. } => Code::RowsUnsendable,
            Self::NotFreed => Code::NotFreed,
            Self::CountersReset | Self::CountersTooLow { .. } => Code::CountersDiffer,
            Self::GpusUnread { .. } | Self::GpusNotFound { .. } => Code::GpusUnread,
            Self::GpusIdle { .. } => Code::GpusIdle,
            Self::SentAgain { .. } => Code::SentAgain,
            Self::SyntheticSpeculation { .. } => Code::SyntheticSpeculation,
            Self::Imprecise { .. } => Code::Imprecise,
            Self::StampsShared => Code::StampsShared,
            Self::NetworkDelay { .. } => Code::NetworkDelay,
            Self::FieldsLeftOut { .. } => Code::FieldsLeftOut,
            Self::FewSamples { .. } => Code::FewSamples,
        }
    }

    /// Whether a curve's warning is also the answer to one of the curve's questions.
    pub fn is_an_answer(&self) -> bool {
        matches!(self, Self::StillRising { .. } | Self::Inconclusive { .. } | Self::ServerCap(_))
    }
}
