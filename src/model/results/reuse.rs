//! What became of the contexts that sessions left in the server's prefix cache.

use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct Reuse {
    /// The share of the input that was prefilled although an earlier prompt had it, beyond what a
    /// cache's blocks explain.
    pub lost_share: f64,
    /// The size of those, where the counts show it.
    pub block_tokens: Option<u32>,
    /// Whether what was lost is enough to matter.
    pub falls_short: bool,
    /// Null unless it falls short, for a reason that can be told.
    pub cause: Option<LossCause>,
    /// What a session has in the cache on average, besides a system prompt that all share.
    pub tokens_per_session: Option<f64>,
    #[serde(skip)]
    pub returns: Vec<Return>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    CacheSize,
    Routing,
}

/// An agent that came back for its context. A cache that drops what was used longest ago keeps the
/// newest so many tokens, so each return says something of how many those are.
#[derive(Clone, Copy)]
pub struct Return {
    /// The tokens that others had used since, and its own that it found.
    pub depth: f64,
    pub found_any: bool,
    pub lost_much: bool,
}

/// How many sessions a curve's server has room for.
#[derive(Clone, Serialize)]
pub struct CacheFit {
    pub sessions: u64,
    /// What the cache holds, and the least and the most that the hits and misses allow.
    pub cache_tokens: f64,
    /// Whether that is the server's own figure, which they bear out.
    pub is_stated: bool,
    pub cache_tokens_low: f64,
    pub cache_tokens_high: Option<f64>,
    pub tokens_per_session: f64,
    /// The lowest level at which the cache fell short. With none, the figures are lower bounds.
    #[serde(rename = "gives_way_at")]
    pub evicts_at: Option<u32>,
}
