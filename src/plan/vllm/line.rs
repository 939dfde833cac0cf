//! Every flag of `vllm bench serve`. All the flags are needed to decide whether an abbreviated name is
//! ambiguous.

use crate::error::require;
use crate::model::length::MAX_TOKENS;
use crate::plan::settings::MAX_PREFIX_GROUPS;
use crate::plan::units::{self, MAX_CONCURRENCY};
use anyhow::Result;
use clap::{Arg, ArgAction, Args, Command, value_parser};
use serde_json::Value;
use std::path::PathBuf;

/// The flags that have the same meaning in inferload. They are passed on to inferload's parser, and are
/// listed here only so that their abbreviations resolve.
pub const PASSED_THROUGH: [&str; 9] = [
    "burstiness",
    "goodput",
    "ignore-eos",
    "insecure",
    "request-id-prefix",
    "request-rate",
    "seed",
    "temperature",
    "top-p",
];

/// Switches that are accepted and ignored. They change no request, or matter only with a feature that is
/// refused.
const IGNORED_SWITCHES: [&str; 7] = [
    "custom-ensure-client-side-data",
    "disable-tqdm",
    "enable-multimodal-chat",
    "no-reranker",
    "no-self-timed",
    "trust-remote-code",
    "use-beam-search",
];

/// Flags with a value that are accepted and ignored, for the same reasons as `IGNORED_SWITCHES`.
const IGNORED_OPTIONS: [&str; 29] = [
    "asr-max-audio-len-sec",
    "asr-min-audio-len-sec",
    "bfcl-categories",
    "blazedit-max-distance",
    "blazedit-min-distance",
    "hf-name",
    "hf-output-len",
    "hf-split",
    "hf-subset",
    "lora-assignment",
    "percentile-metrics",
    "ramp-up-end-rps",
    "ramp-up-start-rps",
    "random-mm-base-items-per-request",
    "random-mm-bucket-config",
    "random-mm-limit-mm-per-prompt",
    "random-mm-num-mm-items-range-ratio",
    "random-mm-video-encode-fps",
    "speed-bench-category",
    "speed-bench-dataset-subset",
    "speed-bench-output-len",
    "timed-trace-chunk-hash-size",
    "timed-trace-label-hash-ids",
    "timed-trace-label-input-length",
    "timed-trace-label-output-length",
    "timed-trace-label-timestamp",
    "timed-trace-sec-multiplier",
    "timeline-itl-thresholds",
    "tokenizer-mode",
];

/// The flags that must be translated. The aliases are names from earlier releases of vLLM.
#[derive(Args)]
pub struct Line {
    #[arg(long, alias = "endpoint-type")]
    pub backend: Option<String>,
    #[arg(long)]
    pub base_url: Option<String>,
    #[arg(long)]
    pub host: Option<String>,
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    #[arg(long)]
    pub endpoint: Option<String>,
    #[arg(long, num_args = 0..)]
    pub header: Vec<String>,
    #[arg(long, default_value_t = 0)]
    pub ready_check_timeout_sec: u32,

    #[arg(long)]
    pub model: Option<String>,
    #[arg(long)]
    pub served_model_name: Option<String>,
    #[arg(long, num_args = 1..)]
    pub lora_modules: Vec<String>,
    #[arg(long)]
    pub tokenizer: Option<PathBuf>,
    #[arg(long)]
    pub skip_tokenizer_init: bool,

    #[arg(long)]
    pub num_prompts: Option<i64>,
    #[arg(long)]
    pub num_warmups: Option<u32>,
    #[arg(long, value_parser = value_parser!(u32).range(1..=i64::from(MAX_CONCURRENCY)))]
    pub max_concurrency: Option<u32>,
    #[arg(long, default_value_t = 0.0)]
    probe_request_rate: f64,
    #[arg(long)]
    ramp_up_strategy: Option<String>,
    #[arg(long)]
    self_timed: bool,
    #[arg(long)]
    profile: bool,

    #[arg(long)]
    pub dataset_name: Option<String>,
    #[arg(long)]
    pub dataset_path: Vec<String>,
    #[arg(long)]
    pub disable_shuffle: bool,
    #[arg(long)]
    pub no_oversample: bool,
    #[arg(long)]
    pub no_stream: bool,
    #[arg(long, alias = "custom-skip-chat-template")]
    pub skip_chat_template: bool,
    #[arg(long, value_parser = object)]
    pub chat_template_kwargs: Option<Value>,
    #[arg(long, value_parser = length)]
    pub input_len: Option<u32>,
    #[arg(long, value_parser = limit)]
    pub output_len: Option<Limit>,
    #[arg(long, value_parser = length)]
    pub random_input_len: Option<u32>,
    #[arg(long, value_parser = limit)]
    pub random_output_len: Option<Limit>,
    #[arg(long, default_value = "0", value_parser = length)]
    pub random_prefix_len: u32,
    #[arg(long, default_value = "0", value_parser = range_ratio)]
    pub random_range_ratio: RangeRatio,
    #[arg(long, default_value_t = 1)]
    pub random_batch_size: u32,
    #[arg(long, value_parser = limit)]
    pub sharegpt_output_len: Option<Limit>,
    #[arg(long, value_parser = limit)]
    pub custom_output_len: Option<Limit>,
    #[arg(long, value_parser = limit)]
    pub spec_bench_output_len: Option<Limit>,
    #[arg(long)]
    pub spec_bench_category: Option<String>,
    #[arg(long, default_value = "256", value_parser = length)]
    pub prefix_repetition_prefix_len: u32,
    #[arg(long, default_value = "256", value_parser = length)]
    pub prefix_repetition_suffix_len: u32,
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=MAX_PREFIX_GROUPS))]
    pub prefix_repetition_num_prefixes: u32,
    #[arg(long, value_parser = limit)]
    pub prefix_repetition_output_len: Option<Limit>,

    #[arg(long)]
    pub top_k: Option<i32>,
    #[arg(long, value_parser = number)]
    pub min_p: Option<f64>,
    #[arg(long, value_parser = number)]
    pub frequency_penalty: Option<f64>,
    #[arg(long, value_parser = number)]
    pub presence_penalty: Option<f64>,
    #[arg(long, value_parser = number)]
    pub repetition_penalty: Option<f64>,
    #[arg(long)]
    pub logprobs: Option<u32>,
    // This is parsed later, because clap's errors quote the value, which may hold an API key.
    #[arg(long)]
    pub extra_body: Vec<String>,

    #[arg(long)]
    pub save_result: bool,
    #[arg(long)]
    pub append_result: bool,
    #[arg(long)]
    pub save_detailed: bool,
    #[arg(long)]
    pub result_dir: Option<PathBuf>,
    #[arg(long)]
    pub result_filename: Option<PathBuf>,
    #[arg(long)]
    pub label: Option<String>,
    #[arg(long, num_args = 0.., value_parser = |text: &str| units::pair(text).map(|_| text.to_owned()))]
    pub metadata: Vec<String>,
    #[arg(long, value_delimiter = ',', value_parser = number)]
    pub metric_percentiles: Vec<f64>,
    #[arg(long)]
    pub plot_timeline: bool,
    #[arg(long)]
    pub plot_dataset_stats: bool,
}

/// The most tokens in a reply.
#[derive(Clone, Copy)]
pub enum Limit {
    Tokens(u32),
    /// Each row of the file has its own limit.
    OfRow,
}

/// How far the lengths may vary from the given lengths, as a fraction of those lengths.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
pub struct RangeRatio {
    pub input: f64,
    pub output: f64,
}

pub fn parser() -> Command {
    let named = |name: &'static str| Arg::new(name).long(name);
    let command = Command::new("vllm bench serve")
        .no_binary_name(true)
        .disable_help_flag(true)
        .args_override_self(true)
        .args(PASSED_THROUGH.map(named))
        .args(IGNORED_SWITCHES.map(|name| named(name).action(ArgAction::SetTrue)))
        .args(IGNORED_OPTIONS.map(named));
    Line::augment_args(command)
}

impl Line {
    /// Refuses the flags that ask for a kind of load that inferload does not make.
    pub fn refuse_other_loads(&self) -> Result<()> {
        require!(
            self.ramp_up_strategy.is_none(),
            "--ramp-up-strategy is not supported, since a cell has one rate; remove it, and \
             give a list of rates, as in --rate 1,2,4"
        );
        require!(
            self.probe_request_rate == 0.0,
            "--probe-request-rate is not supported; remove it, and send the probes from a \
             second run"
        );
        require!(!self.self_timed, "--self-timed is not supported; replay a trace with --trace");
        require!(
            !self.profile,
            "--profile is not supported; remove it, and call the server's /start_profile and \
             /stop_profile around the run"
        );
        Ok(())
    }
}

fn length(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(tokens @ ..=MAX_TOKENS) => Ok(tokens),
        _ => Err(format!(
            "write a whole number of tokens up to {MAX_TOKENS}, with no thousands separator"
        )),
    }
}

fn limit(text: &str) -> Result<Limit, String> {
    if text == "-1" { Ok(Limit::OfRow) } else { length(text).map(Limit::Tokens) }
}

fn number(text: &str) -> Result<f64, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => Err("write a number".into()),
    }
}

fn object(text: &str) -> Result<Value, String> {
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Err("write a JSON object in single quotes".into()),
    }
}

fn range_ratio(text: &str) -> Result<RangeRatio, String> {
    let ratio = match number(text) {
        Ok(both) => Some(RangeRatio { input: both, output: both }),
        Err(_) => serde_json::from_str(text).ok(),
    };
    let allowed = 0.0..1.0;
    match ratio {
        Some(ratio) if allowed.contains(&ratio.input) && allowed.contains(&ratio.output) => {
            Ok(ratio)
        }
        _ => Err(
            r#"write a share below 1, where 0 fixes the lengths, or '{"input": 0.3, "output": 0}'"#
                .into(),
        ),
    }
}
