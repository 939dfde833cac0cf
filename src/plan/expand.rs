//! Settings to cells: every combination of the lists, once the flags are known to go together.

use super::cell::{Cache, Cell, Load, Work};
use super::settings::Settings;
use super::sources::{Source, file_name};
use super::target::Target;
use super::units::{Length, Warmup};
use crate::analysis::distinct;
use crate::error::{require, usage};
use crate::protocol::Api;
use crate::secret::Secrets;
use anyhow::Result;

pub const MOST_CELLS: usize = 100_000;

/// The load changes fastest, so that a curve stays together.
pub fn cells(
    settings: &Settings,
    sources: &[Source],
    target: &Target,
    secrets: &Secrets,
) -> Result<Vec<Cell>> {
    check(settings, target)?;
    let (load, work, generation) = (&settings.load, &settings.work, &settings.generation);
    let base = Cell {
        load: base_load(settings),
        work: base_work(settings, target, secrets),
        timeout: target.timeout,
        stall_timeout: target.stall_timeout,
        watchdog: load.watchdog,
        ..Cell::default()
    };
    let mut cells = vec![base];
    multiply(&mut cells, &settings.target.model, |cell, model| cell.work.model = Some(model))?;
    let datasets: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
    multiply(&mut cells, &datasets, |cell, name| cell.work.dataset = name)?;
    multiply(&mut cells, &generation.thinking, |cell, thinking| {
        cell.work.thinking = Some(thinking)
    })?;
    multiply(&mut cells, &work.input_tokens, |cell, length| cell.work.input_tokens = Some(length))?;
    multiply(&mut cells, &work.output_tokens, |cell, length| {
        cell.work.output_tokens = Some(length)
    })?;
    multiply(&mut cells, &load.concurrency, |cell, streams| {
        cell.load.concurrency = Some(streams.or(1))
    })?;
    multiply(&mut cells, &load.rate, |cell, rate| cell.load.rate = Some(rate.or(1.0)))?;
    multiply(&mut cells, &load.speed, |cell, speed| {
        cell.load.speed = Some(speed).filter(|speed| speed.is_finite());
        cell.load.concurrency = cell.load.concurrency.or(speed.is_infinite().then_some(1));
    })?;
    let mut seen = std::collections::HashSet::new();
    cells.retain(|cell| seen.insert(cell.id()));
    for work in cells.iter().map(|cell| &cell.work) {
        let shortest = work.input_tokens.as_ref().map_or(0, Length::least);
        require!(
            work.shared_prefix.is_none_or(|prefix| prefix.of(shortest) <= shortest),
            "--shared-prefix is part of the prompt, and longer than {shortest} tokens; raise \
             --input-tokens"
        );
    }
    Ok(cells)
}

fn check(settings: &Settings, target: &Target) -> Result<()> {
    let Settings { load, work, files, cache, generation, .. } = settings;
    require!(
        load.arrival.is_none() || !load.rate.is_empty(),
        "--arrival shapes an open loop; give --rate as well"
    );
    require!(
        load.speed.is_empty() || (!files.trace.is_empty() && load.rate.is_empty()),
        "--speed scales the times of a trace; give --trace, and no --rate"
    );
    let source = [("--dataset", &files.dataset), ("--trace", &files.trace)]
        .into_iter()
        .find(|(_, paths)| !paths.is_empty());
    require!(
        files.dataset.is_empty() || files.trace.is_empty(),
        "--dataset and --trace both say what to send; drop one"
    );
    for (flag, given, fits_a_trace) in [
        ("--input-tokens", !work.input_tokens.is_empty(), false),
        ("--shared-prefix", cache.shared_prefix.is_some(), false),
        ("--corpus", !files.corpus.is_empty(), true),
        ("--token-ids", work.token_ids, true),
    ] {
        if let Some((source, _)) =
            source.filter(|_| given && (!fits_a_trace || files.trace.is_empty()))
        {
            return Err(usage!(
                "{flag} shapes synthetic prompts, and those of {source} are sent as they are; \
                 drop one of the two"
            ));
        }
    }
    if !files.trace.is_empty() {
        let warms_up =
            load.warmup.is_some_and(|warmup| warmup != Warmup::Requests(0)) || load.ramp.is_some();
        require!(
            !warms_up && cache.cache != Cache::Warm,
            "a trace is replayed as it was recorded; drop --warmup, --ramp and --cache warm"
        );
        require!(
            work.output_tokens.is_empty() && work.turns.is_none(),
            "a trace has its own lengths; drop --output-tokens and --turns"
        );
    }
    require!(
        !files.dataset.is_empty() || (!work.in_order && work.field.is_empty()),
        "--field and --in-order are for a file of prompts; give --dataset"
    );
    require!(
        files.dataset.len() < 2 || work.field.len() < 2,
        "--field applies to every --dataset, and cannot be paired with one; give one comma list for all, \
         or write a plan with a scenario for each file"
    );
    require!(
        cache.prefix_groups.is_none() || cache.shared_prefix.is_some(),
        "--prefix-groups needs --shared-prefix"
    );
    require!(
        !work.token_ids || target.api == Api::Completions,
        "--token-ids needs --api completions"
    );
    require!(
        target.api == Api::Chat || (work.turns.unwrap_or(1) == 1 && generation.thinking.is_empty()),
        "--turns and --thinking work through the chat template; use --api chat"
    );
    Ok(())
}

fn base_load(settings: &Settings) -> Load {
    let (load, replays) = (&settings.load, !settings.files.trace.is_empty());
    Load {
        concurrency: (load.rate.is_empty() && !replays).then_some(1),
        rate: None,
        speed: (replays && load.rate.is_empty()).then_some(1.0),
        arrival: load.arrival.unwrap_or_default(),
        ramp: load.ramp.unwrap_or_default(),
        warmup: load.warmup.or(replays.then_some(Warmup::Requests(0))),
        requests: load.requests,
        duration: load.duration,
        drain: load.drain,
    }
}

fn base_work(settings: &Settings, target: &Target, secrets: &Secrets) -> Work {
    let Settings { work, files, cache, generation, .. } = settings;
    let fields = distinct(work.field.iter().map(String::as_str));
    let synthetic = files.dataset.is_empty() && files.trace.is_empty();
    Work {
        model: None,
        api: target.api,
        stream: target.stream,
        input_tokens: synthetic.then(|| Length::fixed(512)),
        output_tokens: synthetic.then(|| Length::fixed(if settings.target.sim { 32 } else { 128 })),
        dataset: None,
        trace: files.trace.first().map(|path| file_name(path)),
        corpus: files.corpus.first().map(|path| file_name(path)),
        field: (!fields.is_empty()).then(|| fields.join(",")),
        in_order: work.in_order,
        token_ids: work.token_ids,
        turns: work.turns,
        think_time: work.think_time.unwrap_or_default(),
        cache: cache.cache,
        shared_prefix: cache.shared_prefix,
        prefix_groups: cache.prefix_groups,
        temperature: generation.temperature,
        top_p: generation.top_p,
        top_k: generation.top_k,
        request_seeds: generation.request_seeds,
        ignore_eos: generation.ignore_eos.unwrap_or(files.dataset.is_empty()),
        thinking: None,
        seed: work.seed,
        event_counts: generation.event_counts,
        extra_body: target.public_extra_body(secrets),
    }
}

/// Replaces each cell with one per value. An empty list leaves the default.
fn multiply<T: Clone>(
    cells: &mut Vec<Cell>,
    values: &[T],
    set: impl Fn(&mut Cell, T),
) -> Result<()> {
    require!(
        cells.len() * values.len() <= MOST_CELLS,
        "the lists multiply to more than {MOST_CELLS} cells; shorten them"
    );
    if !values.is_empty() {
        let with = |cell: &Cell, value: &T| {
            let mut cell = cell.clone();
            set(&mut cell, value.clone());
            cell
        };
        *cells =
            cells.iter().flat_map(|cell| values.iter().map(|value| with(cell, value))).collect();
    }
    Ok(())
}
