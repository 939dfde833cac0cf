//! Why a cell was slow.

use super::warning::SlotLimit;
use schemars::JsonSchema;
use serde::Serialize;

/// Each `share` is a share of a request's time. Each `*_setting` is the server's own name for that setting.
#[derive(Clone, Debug, PartialEq)]
pub enum Bottleneck {
    Client {
        was_paused: bool,
    },
    /// If `preemptions` is 0, requests waited for free space in the KV cache.
    KvCacheFull {
        peak_usage: Option<f64>,
        preemptions: u64,
    },
    /// Requests queued although the server had free slots, and the server does not report its KV cache usage.
    KvCacheProbablyFull {
        running: u64,
        slots: u64,
        capacity_tokens: Option<u64>,
    },
    Throttled,
    Slots(SlotLimit),
    /// `slots_setting` is set if a queue behind the server's slot limit would look the same as slow prefill.
    Prefill {
        share: f64,
        chunk_setting: String,
        slots_setting: Option<String>,
    },
    /// `chunk_to_try` is a limit on the tokens per step that would shorten the stalls.
    Stall {
        share: f64,
        chunk_setting: String,
        chunk_to_try: u64,
    },
    Decode {
        share: f64,
        speculates: bool,
    },
}

/// A bottleneck's name in `results.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Client,
    KvCache,
    Throttled,
    Slots,
    /// The request's own prefill, and the prefill of the requests ahead of it.
    Prefill,
    /// Decoding that waits for other requests' prefill.
    Stall,
    Decode,
}

impl Cause {
    /// Whether the cause is a limit that was reached, and not just the largest part of a request's time.
    pub fn is_a_limit(self) -> bool {
        !matches!(self, Self::Prefill | Self::Stall | Self::Decode)
    }
}

impl Bottleneck {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Client { .. } => Cause::Client,
            Self::KvCacheFull { .. } | Self::KvCacheProbablyFull { .. } => Cause::KvCache,
            Self::Throttled => Cause::Throttled,
            Self::Slots(_) => Cause::Slots,
            Self::Prefill { .. } => Cause::Prefill,
            Self::Stall { .. } => Cause::Stall,
            Self::Decode { .. } => Cause::Decode,
        }
    }
}
