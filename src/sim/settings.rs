//! The simulator's flags.

use super::speed;
use crate::model::span::Span;
use crate::model::{length, numeral};
use clap::{Parser, value_parser};
use std::path::PathBuf;

/// The largest KV cache, in tokens. It is enough for a thousand streams with a million tokens each.
const LARGEST_KV_CACHE: u32 = 1 << 30;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    Vllm,
    #[value(name = "llama.cpp", alias = "llama", alias = "llamacpp", alias = "llama-cpp")]
    LlamaCpp,
}

#[derive(Clone, Parser)]
pub struct Settings {
    /// The port on 127.0.0.1; 0 takes any free port
    #[arg(long, default_value_t = 8000)]
    pub port: u16,

    /// The server whose wire format is simulated
    #[arg(long, default_value = "vllm")]
    pub dialect: Dialect,

    /// How many requests run at once. The other requests queue
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub slots: u32,

    /// How many requests may queue. Further requests get HTTP 429 [default: any number]
    #[arg(long, value_name = "N")]
    pub queue_limit: Option<u32>,

    /// The context length: the limit on prompt and reply together
    #[arg(long, value_name = "TOKENS", default_value = "2m", value_parser = length::tokens)]
    pub context: u32,

    /// The KV cache's size. When it is full, the newest request is preempted and later recomputed. The prefix cache has the same size
    #[arg(long, value_name = "TOKENS", default_value = "4m")]
    #[arg(value_parser = |text: &str| length::tokens_up_to(text, LARGEST_KV_CACHE))]
    pub kv_tokens: u32,

    /// Serve no /metrics
    #[arg(long)]
    pub no_metrics: bool,

    /// Keep generating for requests that the client has cancelled
    #[arg(long = "ignore-hang-ups")]
    pub ignore_cancellations: bool,
    /// A fixed delay before each request joins the queue
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub latency: Span,

    /// Prefill time for each uncached prompt token. One prompt is prefilled at a time, and decoding waits
    #[arg(long, value_name = "TIME", default_value = "3us")]
    pub prefill: Span,

    /// Use chunked prefill, as vLLM does, with this many prompt tokens in each step
    #[arg(long, value_name = "TOKENS", value_parser = length::tokens)]
    pub prefill_chunk: Option<u32>,

    /// The fixed part of a decoding step
    #[arg(long, value_name = "TIME", default_value = "3ms", value_parser = Span::positive)]
    pub step: Span,

    /// The time that each running request adds to a step
    #[arg(long, value_name = "TIME", default_value = "40us")]
    pub step_per_request: Span,

    /// The time that each 1,000 tokens of running context add to a step
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub step_per_context: Span,

    /// Step time grows with the batch size to this power. For GPUs it is about 0.7
    #[arg(long, value_name = "POWER", default_value_t = 1.0, value_parser = numeral::share)]
    pub batch_exponent: f64,

    /// A step with more tokens than this, drafts included, takes --jump times as long
    #[arg(long, value_name = "TOKENS", requires = "jump")]
    pub jump_above: Option<u32>,

    /// The slow-down factor for a step above --jump-above
    #[arg(long, value_name = "FACTOR", value_parser = numeral::positive, requires = "jump_above")]
    pub jump: Option<f64>,

    #[command(flatten)]
    pub speed: speed::Speed,

    /// The number of identical engines. They get the requests in turn
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub replicas: u32,

    /// The slow-down factor of the last replica
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = numeral::positive)]
    pub slow_replica: f64,

    /// After a reply's first token, send its tokens in groups of this many, as vLLM's flag does
    #[arg(long, value_name = "TOKENS", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub stream_interval: u32,

    /// Multiply each natural reply length by a log-normal factor with this sigma; 1 gives a heavy tail
    #[arg(long, value_name = "SIGMA", value_parser = numeral::positive)]
    pub length_spread: Option<f64>,

    /// The random variation of each step's time, as a share of its mean
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = numeral::share)]
    pub jitter: f64,

    /// Tokens drafted in each step; 0 turns speculation off
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=64))]
    pub draft_tokens: u32,

    /// The chance that a drafted token is accepted, if the earlier drafted tokens were accepted
    #[arg(long, value_name = "SHARE", default_value_t = 0.7, value_parser = numeral::share)]
    pub acceptance: f64,

    /// Multiply --acceptance by this share at each later position of a draft
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = numeral::share)]
    pub acceptance_decay: f64,

    /// The fixed time that drafting adds to a step
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub drafting: Span,

    /// The time that each drafted token adds to a step, as with a draft model
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub step_per_draft: Span,

    /// The cost of verifying one drafted token, as a share of the cost of one running request
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = numeral::share)]
    pub verifying: f64,

    /// Write the true time of each request and token to this file
    #[arg(long, value_name = "FILE")]
    pub truth: Option<PathBuf>,

    /// Serve TLS, with the certificate and private key in this PEM file
    #[arg(long, value_name = "FILE")]
    pub tls: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::parse_from(["sim", "--port", "0"])
    }
}

pub const MODEL: &str = "sim";
