//! Whether the server's prefix cache kept the contexts of sessions between their turns.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Reuse {
    /// The share of the input tokens that the server prefilled although an earlier prompt contained them.
    /// Misses that rounding to cache blocks explains are excluded.
    pub lost_share: f64,
    /// The size of a cache block, in tokens. None unless the cached token counts show the size.
    pub block_tokens: Option<u32>,
    /// Whether `lost_share` is large enough to matter.
    pub falls_short: bool,
    /// Why the cache missed. None unless `falls_short` is true and the cause is known.
    pub cause: Option<LossCause>,
    /// The mean number of tokens that a session has in the cache, excluding a system prompt that all sessions
    /// share.
    pub tokens_per_session: Option<f64>,
    #[serde(skip)]
    pub returns: Vec<Return>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    CacheSize,
    Routing,
}

/// A later request of an agent, which needs the agent's earlier context from the cache. An LRU cache keeps a
/// fixed number of the most recently used tokens, so each return gives a bound on that number.
#[derive(Clone, Copy)]
pub struct Return {
    /// The tokens that other agents used since this agent's previous request, plus the tokens that this
    /// request found in the cache.
    pub depth: f64,
    pub found_any: bool,
    pub lost_many_tokens: bool,
}

/// How many sessions fit in the prefix cache of a curve's server.
#[derive(Clone, Serialize, JsonSchema)]
pub struct CacheFit {
    pub sessions: u64,
    /// The number of tokens that the cache holds. The `_low` and `_high` fields are the bounds that the hits
    /// and misses allow.
    pub cache_tokens: f64,
    /// Whether `cache_tokens` is the size that the server reports, confirmed by the hits and misses.
    pub is_stated: bool,
    pub cache_tokens_low: f64,
    pub cache_tokens_high: Option<f64>,
    pub tokens_per_session: f64,
    /// The lowest level at which the cache evicted contexts. If None, the other figures are lower bounds.
    #[serde(rename = "gives_way_at")]
    pub evicts_at: Option<u32>,
}
