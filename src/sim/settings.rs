//! The simulator's flags.

use super::speed;
use crate::model::span::Span;
use crate::model::{length, numeral};
use clap::{Parser, value_parser};
use std::path::PathBuf;

/// In tokens: enough for a thousand streams with a million each.
const LARGEST_KV_CACHE: u32 = 1 << 30;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    Vllm,
    #[value(name = "llama.cpp", alias = "llama", alias = "llamacpp", alias = "llama-cpp")]
    LlamaCpp,
}

#[derive(Clone, Parser)]
pub struct Settings {
    /// The port on 127.0.0.1; 0 takes any free one
    #[arg(long, default_value_t = 8000)]
    pub port: u16,

    /// Whose wire format to speak
    #[arg(long, default_value = "vllm")]
    pub dialect: Dialect,

    /// Requests that run at once; the rest queue
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub slots: u32,

    /// Requests that may wait for a slot; more get HTTP 429 [default: any number]
    #[arg(long, value_name = "N")]
    pub queue_limit: Option<u32>,

    /// The most tokens in a request, prompt and reply together
    #[arg(long, value_name = "TOKENS", default_value = "2m", value_parser = length::tokens)]
    pub context: u32,

    /// The KV cache's size. When it is full, the newest request is preempted and later recomputed. Old prompts are kept up to this
    #[arg(long, value_name = "TOKENS", default_value = "4m")]
    #[arg(value_parser = |text: &str| length::tokens_up_to(text, LARGEST_KV_CACHE))]
    pub kv_tokens: u32,

    /// Serve no /metrics
    #[arg(long)]
    pub no_metrics: bool,

    /// Go on with requests whose clients have hung up
    #[arg(long)]
    pub ignore_hang_ups: bool,
    /// A fixed delay before each request joins the queue
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub latency: Span,

    /// Prefill time for each uncached prompt token. Prompts take turns, and decoding waits
    #[arg(long, value_name = "TIME", default_value = "3us")]
    pub prefill: Span,

    /// Prefill this many tokens within each decoding step instead, as vLLM does
    #[arg(long, value_name = "TOKENS", value_parser = length::tokens)]
    pub prefill_chunk: Option<u32>,

    /// The fixed part of a decoding step
    #[arg(long, value_name = "TIME", default_value = "3ms", value_parser = Span::positive)]
    pub step: Span,

    /// What each running request adds to a step
    #[arg(long, value_name = "TIME", default_value = "40us")]
    pub step_per_request: Span,

    /// What each 1,000 tokens of the running requests' contexts add to a step
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub step_per_context: Span,

    /// The power of the batch size by which a step grows; GPUs have about 0.7
    #[arg(long, value_name = "POWER", default_value_t = 1.0, value_parser = numeral::share)]
    pub batch_exponent: f64,

    /// A step with more tokens than this, drafts included, takes --jump times as long
    #[arg(long, value_name = "TOKENS", requires = "jump")]
    pub jump_above: Option<u32>,

    /// How many times as long a step above --jump-above takes
    #[arg(long, value_name = "FACTOR", value_parser = numeral::positive, requires = "jump_above")]
    pub jump: Option<f64>,

    #[command(flatten)]
    pub speed: speed::Speed,

    /// Engines with these settings each, which get the requests in turn
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub replicas: u32,

    /// How many times as long the last replica takes
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = numeral::positive)]
    pub slow_replica: f64,

    /// After a reply's first token, send its tokens in groups of this many, as vLLM's flag does
    #[arg(long, value_name = "TOKENS", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub stream_interval: u32,

    /// Multiply each natural reply length by a log-normal factor with this sigma; 1 gives a heavy tail
    #[arg(long, value_name = "SIGMA", value_parser = numeral::positive)]
    pub length_spread: Option<f64>,

    /// How far each step's time may be from its mean, either way
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = numeral::share)]
    pub jitter: f64,

    /// Tokens drafted in each step; 0 turns speculation off
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=64))]
    pub draft_tokens: u32,

    /// The chance that a drafted token is accepted, if those before it were
    #[arg(long, value_name = "SHARE", default_value_t = 0.7, value_parser = numeral::share)]
    pub acceptance: f64,

    /// The share of that chance that is kept from one position of a draft to the next
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = numeral::share)]
    pub acceptance_decay: f64,

    /// What drafting adds to a step, however many tokens are drafted
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub drafting: Span,

    /// What each token of a draft adds to that, as with a draft model that runs once for each
    #[arg(long, value_name = "TIME", default_value = "0s")]
    pub step_per_draft: Span,

    /// What a drafted token adds to the batch that is verified, as a share of a running request
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = numeral::share)]
    pub verifying: f64,

    /// Record in this file when each request was really received and each token written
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
