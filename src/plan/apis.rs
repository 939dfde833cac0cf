//! Checks for the flags that work with only some APIs, or with only some workloads of an API.

use super::agents::Origin;
use super::settings::Settings;
use super::target::Target;
use crate::error::require;
use crate::model::field::Field;
use crate::model::images::Size;
use crate::protocol::api::Api;
use anyhow::Result;

/// The most pixels in all the images of one request. Images of this total size take about 100 MB to send.
const MAX_PIXELS: u64 = 1 << 28;

pub fn check(settings: &Settings, agents: Option<Origin>, target: &Target) -> Result<()> {
    let Settings { work, generation, .. } = settings;
    let api = target.api;
    if api.pooling.is_some() {
        return refuse_generation_flags(settings, agents, api);
    }
    require!(
        work.batch.is_empty(),
        "--batch is for --api embeddings and rerank; for several requests at once, raise --concurrency"
    );
    require!(
        !generation.request_seeds || api.takes_seeds,
        "--request-seeds: --api {} has no seeds; remove the flag, or use --api chat",
        api.name
    );
    require!(
        generation.event_counts != Some(true)
            || (api.fields.contains(&Field::ContinuousUsageStats) && target.stream),
        "--event-counts needs a stream under --api chat or completions; remove the flag"
    );
    if api.has_conversations() {
        require!(!work.token_ids, "--token-ids needs --api completions");
    } else {
        require!(
            work.turns.is_none_or(|turns| turns.most == 1) && generation.thinking.is_empty(),
            "--turns and --thinking need the chat template; use --api chat"
        );
    }
    require!(
        settings.load.cancel.is_none() || target.stream,
        "--cancel needs streamed replies; remove --no-stream"
    );
    check_images(settings, api)
}

fn refuse_generation_flags(settings: &Settings, agents: Option<Origin>, api: &Api) -> Result<()> {
    let Settings { load, work, files, cache, generation, client, .. } = settings;
    for (flag, is_given) in [
        ("--dataset agent", agents == Some(Origin::Preset)),
        ("--trace", !files.trace.is_empty()),
        ("--output-tokens", !work.output_tokens.is_empty()),
        ("--turns", work.turns.is_some()),
        ("--turn-tokens", work.turn_tokens.is_some()),
        ("--history", work.history.is_some()),
        ("--think-time", work.think_time.is_some()),
        ("--compact-at", work.compact_at.is_some()),
        ("--token-ids", work.token_ids),
        ("--images", !work.images.is_empty()),
        ("--image-size", !work.image_size.is_empty()),
        ("--cancel", load.cancel.is_some()),
        ("--shared-prefix", cache.shared_prefix.is_some()),
        ("--prefix-groups", cache.prefix_groups.is_some()),
        ("--depth", !cache.depth.is_empty()),
        ("--temperature", generation.temperature.is_some()),
        ("--top-p", generation.top_p.is_some()),
        ("--top-k", generation.top_k.is_some()),
        ("--request-seeds", generation.request_seeds),
        ("--ignore-eos", generation.ignore_eos.is_some()),
        ("--thinking", !generation.thinking.is_empty()),
        ("--event-counts", generation.event_counts.is_some()),
        ("--no-stream", settings.target.no_stream),
        ("--stall-timeout", settings.target.stall_timeout.is_some()),
        ("--save-output", client.save_output),
        ("--check-outputs", client.check_outputs),
    ] {
        require!(
            !is_given,
            "{flag} cannot be used with --api {}, which takes plain texts and generates no \
             tokens; remove it",
            api.name
        );
    }
    Ok(())
}

fn check_images(settings: &Settings, api: &Api) -> Result<()> {
    let Settings { work, files, .. } = settings;
    let flag = match (&work.images[..], &work.image_size[..]) {
        ([], []) => return Ok(()),
        ([], _) => "--image-size",
        _ => "--images",
    };
    require!(api.has_conversations(), "{flag}: --api {} takes no images; use --api chat", api.name);
    require!(
        files.trace.is_empty(),
        "{flag} would change the lengths that the trace records; remove it"
    );
    let largest = work.image_size.iter().map(|size| size.pixels()).max();
    let max_images = work.images.iter().copied().max().unwrap_or(1);
    require!(
        u64::from(max_images) * largest.unwrap_or(Size::DEFAULT.pixels()) <= MAX_PIXELS,
        "--images {max_images} at that --image-size is over {} million pixels per request; lower \
         --images or --image-size",
        MAX_PIXELS / 1_000_000
    );
    Ok(())
}
