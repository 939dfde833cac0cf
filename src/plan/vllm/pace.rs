//! Turning vLLM's settings for how much to send, and how fast, into inferload's.

use crate::model::load::Warmup;
use crate::plan::settings::{LoadSettings, Settings};
use crate::plan::units::{LoadValue, MAX_CONCURRENCY};

/// vLLM's default for `--num-prompts`.
pub const DEFAULT_PROMPTS: u32 = 1000;

/// Converts vLLM's load settings to the equivalent inferload settings.
pub fn translate(mut settings: Settings) -> Settings {
    let vllm = &settings.vllm;
    let load = &mut settings.load;
    if let Some(rate) = vllm.request_rate
        && rate.is_finite()
    {
        load.rate.push(LoadValue::At(rate));
    }
    if !load.rate.is_empty() {
        load.arrival = load.arrival.or(vllm.burstiness);
    }
    if vllm.num_prompts.is_some() || vllm.request_rate.is_some() {
        default_as_vllm_does(load, vllm.num_prompts);
    }
    settings.goals.slo.extend(vllm.goodput.iter().cloned());
    settings
}

/// Applies vLLM's defaults: a fixed number of requests and no warm-up. All the requests start at once, unless
/// a rate or a concurrency is given.
fn default_as_vllm_does(load: &mut LoadSettings, num_prompts: Option<u32>) {
    load.requests = load.requests.or(num_prompts.map(u64::from));
    if load.requests.is_none() && load.duration.is_none() {
        load.requests = Some(DEFAULT_PROMPTS.into());
    }
    load.warmup.get_or_insert(Warmup::Requests(0));
    if load.rate.is_empty() && load.concurrency.is_empty() {
        let requests = load.requests.unwrap_or(DEFAULT_PROMPTS.into());
        let at_once = requests.min(MAX_CONCURRENCY.into()) as u32;
        load.concurrency.push(LoadValue::At(at_once));
    }
}
