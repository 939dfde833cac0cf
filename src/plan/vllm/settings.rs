//! vLLM's flags for the number of requests, their rate and their ids. Unlike vLLM's other flags, these are
//! settings, so they are also plan keys.

use crate::model::load::Arrival;
use crate::model::numeral;
use crate::plan::slo::Slo;
use crate::plan::units;

/// A larger `--num-prompts` is probably a mistake, so it is refused.
const MAX_PROMPTS: i64 = 100_000_000;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "As in vllm bench serve")]
pub struct VllmSettings {
    /// Like --requests, with no warm-up. All requests start at once, unless you give a rate or a concurrency limit
    #[arg(long, hide_short_help = true, value_name = "N", conflicts_with = "requests", value_parser = clap::value_parser!(u32).range(1..=MAX_PROMPTS))]
    pub num_prompts: Option<u32>,

    /// Like --rate; inf means no rate limit
    #[arg(long, hide_short_help = true, value_name = "RATE", conflicts_with = "rate", value_parser = request_rate)]
    pub request_rate: Option<f64>,

    /// Like --arrival gamma:SHAPE
    #[arg(long, hide_short_help = true, value_name = "SHAPE", conflicts_with = "arrival", value_parser = burstiness)]
    pub burstiness: Option<Arrival>,

    /// Like --slo with p99 limits, written as ttft:200 tpot:50 e2el:3000
    #[arg(long, hide_short_help = true, value_name = "NAME:MS", num_args = 1.., conflicts_with = "slo", value_parser = Slo::parse_goodput)]
    pub goodput: Vec<Slo>,

    /// Text to put before each request's id in its x-request-id header
    #[arg(long, hide_short_help = true, value_name = "TEXT", value_parser = id_prefix)]
    pub request_id_prefix: Option<String>,
}

fn id_prefix(text: &str) -> Result<String, String> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        Ok(text.to_owned())
    } else {
        Err("use only ASCII letters, digits and punctuation".to_owned())
    }
}

fn is_infinite(text: &str) -> bool {
    text.parse() == Ok(f64::INFINITY)
}

pub(super) fn request_rate(text: &str) -> Result<f64, String> {
    if is_infinite(text) { Ok(f64::INFINITY) } else { units::rate(text) }
}

pub(super) fn burstiness(text: &str) -> Result<Arrival, String> {
    match numeral::positive(text) {
        Ok(1.0) => Ok(Arrival::Poisson),
        _ if is_infinite(text) => Ok(Arrival::Constant),
        _ => format!("gamma:{text}").parse(),
    }
}
