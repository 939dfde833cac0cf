//! The settings of a run, as typed.

use super::units::{self, Arrival, Cpus, Length, Span, Warmup};
use crate::protocol::Api;
use crate::transport::HttpVersion;
use clap::{Args, value_parser};
use std::path::PathBuf;

#[derive(Args, Clone)]
pub struct Settings {
    #[command(flatten)]
    pub target: TargetSettings,
    #[command(flatten)]
    pub load: LoadSettings,
    #[command(flatten)]
    pub work: WorkSettings,
    #[command(flatten)]
    pub client: ClientSettings,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Server")]
pub struct TargetSettings {
    /// The server, with or without http://, /v1 or a full endpoint path
    #[arg(long)]
    pub url: Option<String>,

    /// Measure the built-in simulated server instead
    #[arg(long, conflicts_with = "url")]
    pub sim: bool,

    /// The model to ask for [default: the server's first]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,

    /// The endpoint to use [default: chat, or the one that --url names]
    #[arg(long)]
    pub api: Option<Api>,

    /// Sent as a bearer token, and never saved
    #[arg(long, value_name = "KEY", env = "OPENAI_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,

    /// A header for every request; may be repeated. Values are never saved
    #[arg(long, value_name = "NAME: VALUE")]
    pub header: Vec<String>,

    /// Fields to add to every request; null removes one of ours
    #[arg(long, value_name = "JSON")]
    pub extra_body: Option<String>,

    /// Ask for whole replies instead of streams; there is then no TTFT or TPOT
    #[arg(long)]
    pub no_stream: bool,

    /// The HTTP version. 2 is by ALPN over TLS, and h2c otherwise
    #[arg(long, value_name = "VERSION", default_value = "1.1")]
    pub http: HttpVersion,

    /// Trust the certificate authorities in this file instead of the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// Accept any TLS certificate
    #[arg(long, conflicts_with = "ca_file")]
    pub insecure: bool,

    /// Wait this long for a server that is still loading
    #[arg(long, value_name = "TIME")]
    pub wait: Option<Span>,

    /// Fail a request that takes longer than this in all
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = Span::positive)]
    pub timeout: Span,

    /// Fail a request that goes this long between tokens
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = Span::positive)]
    pub stall_timeout: Span,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Load")]
pub struct LoadSettings {
    /// Requests in flight; with --rate, the most allowed [default: 1]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = units::concurrency)]
    pub concurrency: Vec<u32>,

    /// Requests a second, sent whether or not earlier ones have ended
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = units::rate)]
    pub rate: Vec<f64>,

    /// The gaps between arrivals: poisson, constant or gamma:SHAPE [default: poisson]
    #[arg(long, value_name = "KIND")]
    pub arrival: Option<Arrival>,

    /// Raise the load from zero over this time, as part of the warm-up
    #[arg(long, value_name = "TIME")]
    pub ramp: Option<Span>,

    /// Measure this many requests in each cell [default: enough for steady figures]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub requests: Option<u64>,

    /// Stop sending after this long; with --requests, whichever comes first
    #[arg(short, long, value_name = "TIME", value_parser = Span::positive)]
    pub duration: Option<Span>,

    /// Cut off requests still running this long after sending stops [default: let them finish]
    #[arg(long, value_name = "TIME")]
    pub drain: Option<Span>,

    /// Unmeasured requests, or time, before each cell [default: one per slot, or 2 s of arrivals]
    #[arg(long, value_name = "N|TIME")]
    pub warmup: Option<Warmup>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Prompts")]
pub struct WorkSettings {
    /// Prompt lengths: 512, 2k, a range 512..2k, or a mix 256:3+4k:1 [default: 512]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub input_tokens: Vec<Length>,

    /// Reply lengths, written likewise [default: 128, or 32 with --sim]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub output_tokens: Vec<Length>,

    /// Fixes the prompts, their lengths and the arrivals
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,

    /// Keeps requests from hitting the caches of earlier runs [default: fresh for each run]
    #[arg(long, value_name = "TEXT")]
    pub salt: Option<String>,

    /// Ask the server to count the tokens in every event, which costs it a little
    #[arg(long)]
    pub event_counts: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Client")]
pub struct ClientSettings {
    /// Worker threads [default: one per 256 streams, leaving a core free]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Keep the client on these CPUs, such as 0,2-5, with each worker pinned to one
    #[arg(long, value_name = "CPUS")]
    pub cpus: Option<Cpus>,
}
