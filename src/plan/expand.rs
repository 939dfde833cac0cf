//! Expanding settings into cells. It checks that the flags are compatible, and then builds every combination
//! of their lists.

use super::agents::{self, Origin};
use super::apis;
use super::settings::Settings;
use super::sources::{Source, file_name};
use super::target::Target;
use crate::error::{require, usage};
use crate::input::mapping::{Mapping, Role};
use crate::model::cell::Cell;
use crate::model::counted::Counted;
use crate::model::images::{Images, Size};
use crate::model::length::{LARGEST_REQUEST, Length};
use crate::model::load::{Load, Pacing, Warmup};
use crate::model::work::{ApiName, Cache, Filler, Generation, Prompts, Work};
use crate::secret::Secrets;
use crate::stats::policy::TOLERANCE;
use anyhow::Result;
use itertools::{Itertools, iproduct};

/// The most cells in a run. The limit is needed because lists multiply, and every cell is held in memory.
pub const MAX_CELLS: usize = 100_000;

/// The default output length for a synthetic prompt.
const DEFAULT_OUTPUT_TOKENS: u32 = 128;
/// The default output length with `--sim`. It is short, so that a first try finishes in seconds.
const DEFAULT_SIMULATED_OUTPUT_TOKENS: u32 = 32;

/// The default length of a text for embeddings or rerank. Many embedding models accept only twice this
/// length.
const DEFAULT_TEXT_TOKENS: u32 = 128;

/// An upper bound on the bytes per token of synthetic text.
const BYTES_PER_SYNTHETIC_TOKEN: u64 = 8;

/// Checks the settings, and returns every workload that they describe. `agents` is None unless the workloads
/// are agent sessions.
pub fn works(
    settings: &Settings,
    agents: Option<Origin>,
    sources: &[Source],
    target: &Target,
    secrets: &Secrets,
) -> Result<Vec<Work>> {
    apis::check(settings, agents, target)?;
    check_pacing(settings, agents)?;
    check_length(settings)?;
    check_prompt_source(settings)?;
    match agents {
        Some(origin) => origin.check(settings, target)?,
        None => agents::refuse_agent_flags(settings).and_then(|()| check_replay(settings))?,
    }
    check_prompt_flags(settings)?;
    require!(
        count(settings, sources) <= MAX_CELLS,
        "the combinations of the lists give more than {MAX_CELLS} cells; shorten them"
    );
    let works = combine(settings, agents, sources, target, secrets);
    works.iter().try_for_each(check_prefix)?;
    works.iter().try_for_each(check_size)?;
    Ok(works)
}

/// Combines each workload with each load. The load varies fastest, so that the cells of one curve are
/// adjacent.
pub fn cells(settings: &Settings, works: Vec<Work>, target: &Target) -> Vec<Cell> {
    let replays = works.iter().any(|work| matches!(work.prompts, Prompts::Trace { .. }));
    let cells = iproduct!(works, loads(settings, replays)).map(|(work, load)| Cell {
        load: work.load_for_sessions(load),
        work,
        timeout: target.timeout,
        stall_timeout: target.stall_timeout,
        watchdog: settings.load.watchdog,
        ..Cell::default()
    });
    cells.unique_by(Cell::id).collect()
}

/// The number of combinations, calculated without building them.
fn count(settings: &Settings, sources: &[Source]) -> usize {
    let Settings { load, work, generation, .. } = settings;
    let list_lengths = [
        settings.target.model.len(),
        sources.len(),
        generation.thinking.len(),
        settings.cache.depth.len(),
        work.batch.len(),
        work.images.len(),
        work.image_size.len(),
        work.input_tokens.len(),
        work.output_tokens.len(),
        load.concurrency.len(),
        load.rate.len(),
        load.speed.len(),
    ];
    list_lengths.iter().fold(1, |count, &length| count.saturating_mul(length.max(1)))
}

fn check_pacing(settings: &Settings, agents: Option<Origin>) -> Result<()> {
    let Settings { load, files, .. } = settings;
    require!(
        load.arrival.is_none() || !load.rate.is_empty(),
        "--arrival applies only to a request rate; give --rate too"
    );
    require!(
        load.speed.is_empty()
            || agents.is_some()
            || (!files.trace.is_empty() && load.rate.is_empty()),
        "--speed scales the times of a trace, or the pauses of agents; give --trace without \
         --rate, or give --dataset agent or --history synthetic"
    );
    Ok(())
}

/// Whether the flags or a file limit a cell's number of requests or its duration.
fn has_length(settings: &Settings, replays: bool) -> bool {
    let Settings { load, work, .. } = settings;
    load.requests.is_some() || load.duration.is_some() || work.in_order || replays
}

fn check_length(settings: &Settings) -> Result<()> {
    let load = &settings.load;
    let Some(min_requests) = load.min_requests else { return Ok(()) };
    require!(
        load.requests.is_none_or(|max_requests| max_requests >= min_requests)
            || load.within.is_none(),
        "--min-requests {min_requests} is more than --requests allows; lower it, or remove \
         --requests"
    );
    Ok(())
}

/// Checks that the prompts have only one source: a data set, a trace, or the flags for synthetic prompts.
fn check_prompt_source(settings: &Settings) -> Result<()> {
    let Settings { work, files, cache, .. } = settings;
    let has_dataset = !files.dataset.is_empty();
    let has_trace = !files.trace.is_empty();
    if !has_dataset && !has_trace {
        return Ok(());
    }
    require!(
        !(has_dataset && has_trace),
        "--dataset and --trace cannot be used together; remove one of them"
    );
    let source = if has_dataset { "--dataset" } else { "--trace" };
    // The last two flags are allowed with a trace, because a trace may need synthetic prompts for its
    // lengths.
    for (flag, conflicts) in [
        ("--input-tokens", !work.input_tokens.is_empty()),
        ("--shared-prefix", cache.shared_prefix.is_some()),
        ("--corpus", has_dataset && !files.corpus.is_empty()),
        ("--token-ids", has_dataset && work.token_ids),
    ] {
        require!(
            !conflicts,
            "{flag} applies to synthetic prompts, but the prompts of {source} are sent \
             unchanged; remove one of the two flags"
        );
    }
    Ok(())
}

fn check_replay(settings: &Settings) -> Result<()> {
    let Settings { load, work, files, cache, .. } = settings;
    if files.trace.is_empty() {
        return Ok(());
    }
    let warms_up = load.warmup.is_some_and(|warmup| warmup != Warmup::Requests(0));
    require!(
        !warms_up && load.ramp.is_none() && cache.cache != Cache::Warm,
        "a trace is replayed as it was recorded; remove --warmup, --ramp and --cache warm"
    );
    require!(
        load.within.is_none(),
        "a trace is replayed to its end, or for --requests or --duration; remove --within"
    );
    require!(
        work.output_tokens.is_empty() && work.turns.is_none(),
        "a trace has its own lengths; remove --output-tokens and --turns"
    );
    require!(cache.depth.is_empty(), "a trace has its own contexts; remove --depth");
    Ok(())
}

/// Checks the flags that only modify another flag.
fn check_prompt_flags(settings: &Settings) -> Result<()> {
    let Settings { work, files, cache, target, .. } = settings;
    require!(
        target.adapters.is_empty() || target.model.len() < 2,
        "--adapters sets the model of every request, so several --model values would repeat one \
         measurement; give one --model"
    );
    require!(
        !files.dataset.is_empty() || !work.in_order,
        "--in-order is for a file of prompts; give --dataset"
    );
    check_field(settings)?;
    require!(
        !files.dataset.is_empty() || files.image_dir.is_empty(),
        "--image-dir is for the images that a data set names; give --dataset"
    );
    require!(
        files.dataset.len() < 2 || work.field.len() < 2,
        "--field applies to every --dataset; give --field once, as a comma-separated list, or \
         write a plan with a scenario for each file"
    );
    require!(
        cache.prefix_groups.is_none() || cache.shared_prefix.is_some(),
        "--prefix-groups needs --shared-prefix"
    );
    require!(
        cache.depth.is_empty() || cache.cache != Cache::Warm,
        "--cache warm caches whole prompts, so --depth would have no prefill to measure; remove \
         one of the two flags"
    );
    require!(
        cache.depth.is_empty() || cache.shared_prefix.is_none(),
        "--depth and --shared-prefix both set how much of a prompt is cached; remove one of them"
    );
    Ok(())
}

fn check_field(settings: &Settings) -> Result<()> {
    let Settings { work, files, .. } = settings;
    require!(
        work.field.is_empty() || !files.dataset.is_empty() || !files.trace.is_empty(),
        "--field names the fields of a file; give --dataset or --trace"
    );
    let mapping =
        Mapping::parse(&work.field.join(",")).map_err(|problem| usage!("--field: {problem}"))?;
    for role in [Role::Time, Role::InputTokens, Role::Blocks] {
        require!(
            !files.trace.is_empty() || !mapping.has(&role),
            "--field: the role {} is for --trace; give the file to that flag, or remove the role",
            role.name()
        );
    }
    Ok(())
}

fn check_prefix(work: &Work) -> Result<()> {
    let prefix = work.shared_prefix().or(work.agents().and_then(|shape| shape.system_prompt));
    let Some((prefix, length)) = prefix.zip(work.first_tokens()) else { return Ok(()) };
    let shortest = length.least();
    require!(
        prefix.of(shortest) <= shortest,
        "--shared-prefix is longer than the whole prompt, which can have {shortest} tokens; \
         raise --input-tokens"
    );
    Ok(())
}

fn check_size(work: &Work) -> Result<()> {
    let Some(length) = work.input_tokens() else { return Ok(()) };
    let (flag, texts) = match work.batch {
        Some(texts) => ("--batch", texts),
        None => ("--turns", work.most_turns()),
    };
    let most_tokens = LARGEST_REQUEST / BYTES_PER_SYNTHETIC_TOKEN;
    require!(
        u64::from(texts) * u64::from(work.turn_tokens.as_ref().unwrap_or(length).most())
            <= most_tokens,
        "{flag} {texts} with --input-tokens {length} gives a request of over {} million tokens; \
         lower one of the two values",
        most_tokens / 1_000_000
    );
    Ok(())
}

/// Each value of a list. An empty list gives a single None, which stands for the default.
fn values_or_default<T: Clone>(values: &[T]) -> Vec<Option<T>> {
    if values.is_empty() { vec![None] } else { values.iter().cloned().map(Some).collect() }
}

/// Every load to measure. `replays` is whether a trace gives the time of each request.
fn loads(settings: &Settings, replays: bool) -> Vec<Load> {
    let flags = &settings.load;
    let has_length = has_length(settings, replays);
    // Passing the default value explicitly must give the same cell as omitting it.
    let is_default = flags.within == Some(TOLERANCE) && !has_length;
    let within = if is_default { None } else { flags.within };
    // An explicit request count or duration overrides a plan's `min_requests`, unless `--within` is also
    // given.
    let min_requests = if within.is_none() && has_length { None } else { flags.min_requests };
    let mut loads = Vec::new();
    for (concurrency, rate, speed) in iproduct!(
        values_or_default(&flags.concurrency),
        values_or_default(&flags.rate),
        values_or_default(&flags.speed)
    ) {
        // A search begins at 1.
        let max_in_flight = concurrency.map(|streams| streams.or(1));
        let speed = speed.unwrap_or(1.0);
        let pacing = match rate {
            Some(rate) => Pacing::Open {
                rate: rate.or(1.0),
                arrival: flags.arrival.unwrap_or_default(),
                most: max_in_flight,
            },
            None if replays && speed.is_finite() => Pacing::Replayed { speed, most: max_in_flight },
            None => Pacing::Closed { slots: max_in_flight.unwrap_or(1) },
        };
        loads.push(Load {
            pacing,
            ramp: flags.ramp.unwrap_or_default(),
            warmup: if replays { Some(Warmup::Requests(0)) } else { flags.warmup },
            requests: flags.requests,
            duration: flags.duration,
            drain: flags.drain,
            within,
            min_requests,
        });
    }
    loads
}

fn combine(
    settings: &Settings,
    agents: Option<Origin>,
    sources: &[Source],
    target: &Target,
    secrets: &Secrets,
) -> Vec<Work> {
    let Settings { work, generation, .. } = settings;
    let extra_body = target.public_extra_body(secrets);
    let makes_tokens = target.api.pooling.is_none();
    let combinations = iproduct!(
        values_or_default(&settings.target.model),
        sources,
        values_or_default(&generation.thinking),
        values_or_default(&settings.cache.depth),
        values_or_default(&work.batch),
        images(settings),
        values_or_default(&work.input_tokens),
        values_or_default(&work.output_tokens),
        // For agents, `--speed` scales the pauses in the workload. For other traces, it is part of the load.
        values_or_default(if agents.is_some() { &settings.load.speed } else { &[] })
    );
    let mut works = Vec::new();
    for (model, source, thinking, depth, batch, images, input_tokens, output_tokens, speed) in
        combinations
    {
        let input_tokens =
            input_tokens.or((!makes_tokens).then(|| Length::fixed(DEFAULT_TEXT_TOKENS)));
        let mut prompts = prompts(settings, source, input_tokens.clone());
        // A file has no default batch size, because its rows may have their own lists of texts.
        let default_batch =
            (!makes_tokens && source.name.is_none()).then(|| target.api.usual_batch());
        let default_output = match prompts {
            _ if agents == Some(Origin::Preset) || !makes_tokens => None,
            Prompts::Synthetic { .. } if settings.target.sim => {
                Some(DEFAULT_SIMULATED_OUTPUT_TOKENS)
            }
            Prompts::Synthetic { .. } => Some(DEFAULT_OUTPUT_TOKENS),
            _ => None,
        };
        if let Some(origin) = agents {
            prompts = origin.sessions(prompts, settings, input_tokens, speed);
        }
        works.push(Work {
            model,
            api: ApiName(target.api.name.to_owned()),
            counted: if makes_tokens { Counted::Output } else { Counted::Input },
            stream: target.stream,
            prompts,
            batch: batch.or(default_batch),
            images,
            cancel: settings.load.cancel.filter(|&share| share > 0.0),
            depth: depth.unwrap_or(0),
            output_tokens: output_tokens.or(default_output.map(Length::fixed)),
            ignore_eos: generation.ignore_eos.unwrap_or(makes_tokens && source.name.is_none()),
            turns: work.turns.filter(|_| agents.is_none()),
            turn_tokens: work.turn_tokens.clone().filter(|_| agents.is_none()),
            adapters: settings.target.adapters.iter().unique().cloned().collect(),
            think_time: work.think_time.filter(|_| agents.is_none()).unwrap_or_default(),
            cache: settings.cache.cache,
            generation: Generation {
                temperature: generation.temperature.unwrap_or(0.0),
                top_p: generation.top_p,
                top_k: generation.top_k,
                thinking,
            },
            request_seeds: generation.request_seeds,
            seed: work.seed,
            event_counts: generation.event_counts,
            extra_body: extra_body.clone(),
        });
    }
    works
}

/// Every combination of image count and image size. None stands for no images, at any size.
fn images(settings: &Settings) -> Vec<Option<Images>> {
    let work = &settings.work;
    let default_count = u32::from(!work.image_size.is_empty());
    let all = iproduct!(values_or_default(&work.images), values_or_default(&work.image_size)).map(
        |(count, size)| {
            let count = count.unwrap_or(default_count);
            (count > 0).then(|| Images { count, size: size.unwrap_or(Size::DEFAULT) })
        },
    );
    all.unique().collect()
}

fn prompts(settings: &Settings, source: &Source, input_tokens: Option<Length>) -> Prompts {
    let Settings { work, cache, .. } = settings;
    let field = (!work.field.is_empty()).then(|| work.field.iter().unique().join(","));
    if let Some(name) = source.name.clone() {
        return Prompts::Dataset { name, field, in_order: work.in_order };
    }
    let filler =
        Filler { corpus: source.files.corpus.as_deref().map(file_name), token_ids: work.token_ids };
    match &source.files.trace {
        Some(path) => Prompts::Trace { name: file_name(path), field, filler },
        None => Prompts::Synthetic {
            input_tokens: input_tokens.unwrap_or(Length::fixed(Prompts::DEFAULT_TOKENS)),
            shared_prefix: cache.shared_prefix,
            prefix_groups: cache.prefix_groups,
            filler,
        },
    }
}
