//! Format 1 of the results folder: the flat form in which settings are saved, and the defaults and earlier
//! spellings that are applied when a file is loaded. No other code knows which release wrote a folder.
//!
//! A cell's id is a hash of its saved settings. So their fields must keep their order, and a new field
//! must be left out while it has its default.

use super::agents::{Agents, Pace};
use super::between::{Pauses, Turns};
use super::cell::{Cell, Labels};
use super::counted::Counted;
use super::folder::CellFile;
use super::images::{Images, Size};
use super::length::{Length, Portion};
use super::load::{Arrival, Load, Pacing, Warmup};
use super::record::{Phase, Record};
use super::server::HttpVersion;
use super::span::Span;
use super::work::{ApiName, Cache, Class, Filler, Generation, Prompts, Work};
use super::workload::prompts_fingerprint;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The current value of a cell's `revision`. It increases when a saved field changes its meaning within
/// format 1.
pub const REVISION: u32 = 1;

/// The first release put up to this many streams on an HTTP/2 connection, and did not save the number.
const FIRST_STREAMS_PER_CONNECTION: u32 = 100;

/// Reads a `cell.json`.
pub fn cell_file(mut json: Value) -> serde_json::Result<CellFile> {
    if let Some(stop_target) = json.get("rigour").and_then(Value::as_str) {
        json["purpose"] = match stop_target {
            "scouting" => "explore",
            "full" => "listed",
            _ => "confirm",
        }
        .into();
    }
    let mut file = CellFile::deserialize(json)?;
    if file.http == HttpVersion::Two {
        file.streams_per_connection.get_or_insert(FIRST_STREAMS_PER_CONNECTION);
    }
    let is_the_preset = |work: &Work| work.agents().is_some_and(|agents| agents.preset);
    if !file.settings.work.parts().any(is_the_preset) {
        file.workload.compacts_at = None;
    }
    if file.revision == 0 && !file.workload.fingerprint.is_empty() {
        migrate_fingerprint(&mut file);
    }
    Ok(file)
}

/// Updates a fingerprint from an earlier release, which hashed more settings into some fingerprints. If the
/// workload reads files, such a fingerprint cannot be recomputed, so it is cleared to mean "unknown".
fn migrate_fingerprint(file: &mut CellFile) {
    let work = &file.settings.work;
    let hashed_more = |part: &Work| {
        part.depth > 0 || part.batch.is_some() || part.images.is_some() || part.pace().is_some()
    };
    if !work.reads_files() {
        file.workload.fingerprint = prompts_fingerprint(work, &Value::Null);
    } else if work.parts().any(hashed_more) {
        file.workload.fingerprint.clear();
    }
}

/// Reads a line of the `requests.jsonl` of a cell with these settings.
pub fn record(line: &[u8], cell: &Cell) -> serde_json::Result<Record> {
    /// An earlier release saved a cool-down request as a warm-up request with this flag.
    #[derive(Deserialize)]
    struct EarlierPhase {
        #[serde(default)]
        cooldown: bool,
    }

    let mut record: Record = serde_json::from_slice(line)?;
    if record.phase == Phase::Warmup && serde_json::from_slice::<EarlierPhase>(line)?.cooldown {
        record.phase = Phase::Cooldown;
    }
    // The first release did not save a conversation's planned number of turns.
    if record.turn.is_some() && record.requested.slot_state.is_none() {
        record.requested.turns.get_or_insert(cell.work.most_turns());
    }
    Ok(record)
}

/// Implements serde for each type through its saved form.
macro_rules! saved_as {
    ($($name:ty => $saved:ty),*) => {$(
        written_as!($name => $saved, |value| value.clone().into());

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$saved>::deserialize(deserializer).map(Self::from)
            }
        }
    )*};
}

saved_as!(Cell => SavedCell, Load => SavedLoad, Work => SavedWork);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SavedCell {
    labels: Labels,
    load: Load,
    work: Work,
    timeout: Span,
    stall_timeout: Span,
    watchdog: Option<Span>,
    repeat: u32,
}

impl From<Cell> for SavedCell {
    fn from(cell: Cell) -> Self {
        let Cell { labels, load, work, timeout, stall_timeout, watchdog, repeat } = cell;
        Self { labels, load, work, timeout, stall_timeout, watchdog, repeat }
    }
}

impl From<SavedCell> for Cell {
    fn from(saved: SavedCell) -> Self {
        let SavedCell { labels, load, work, timeout, stall_timeout, watchdog, repeat } = saved;
        // Both kinds of closed loop are saved as a concurrency.
        Self {
            labels,
            load: work.load_for_sessions(load),
            work,
            timeout,
            stall_timeout,
            watchdog,
            repeat,
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SavedLoad {
    concurrency: Option<u32>,
    rate: Option<f64>,
    speed: Option<f64>,
    arrival: Arrival,
    ramp: Span,
    warmup: Option<Warmup>,
    requests: Option<u64>,
    duration: Option<Span>,
    drain: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_requests: Option<u64>,
}

impl From<Load> for SavedLoad {
    fn from(load: Load) -> Self {
        Self {
            concurrency: load.concurrency(),
            rate: load.rate(),
            speed: load.speed(),
            arrival: load.arrival().unwrap_or_default(),
            ramp: load.ramp,
            warmup: load.warmup,
            requests: load.requests,
            duration: load.duration,
            drain: load.drain,
            within: load.within,
            min_requests: load.min_requests,
        }
    }
}

impl From<SavedLoad> for Load {
    fn from(saved: SavedLoad) -> Self {
        let most = saved.concurrency;
        let pacing = match (saved.rate, saved.speed) {
            (Some(rate), _) => Pacing::Open { rate, arrival: saved.arrival, most },
            (None, Some(speed)) => Pacing::Replayed { speed, most },
            (None, None) => Pacing::Closed { slots: most.unwrap_or(1) },
        };
        Self {
            pacing,
            ramp: saved.ramp,
            warmup: saved.warmup,
            requests: saved.requests,
            duration: saved.duration,
            drain: saved.drain,
            within: saved.within,
            min_requests: saved.min_requests,
        }
    }
}

/// A number, or a range as text.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum SavedTurns {
    Fixed(u32),
    Range(Turns),
}

impl From<Turns> for SavedTurns {
    fn from(turns: Turns) -> Self {
        if turns.is_fixed() { Self::Fixed(turns.most) } else { Self::Range(turns) }
    }
}

impl From<SavedTurns> for Turns {
    fn from(saved: SavedTurns) -> Self {
        match saved {
            SavedTurns::Fixed(turns) => Self::fixed(turns),
            SavedTurns::Range(turns) => turns,
        }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SavedWork {
    model: Option<String>,
    api: ApiName,
    stream: bool,
    input_tokens: Option<Length>,
    output_tokens: Option<Length>,
    dataset: Option<String>,
    trace: Option<String>,
    corpus: Option<String>,
    field: Option<String>,
    in_order: bool,
    token_ids: bool,
    turns: Option<SavedTurns>,
    think_time: Pauses,
    cache: Cache,
    shared_prefix: Option<Portion>,
    prefix_groups: Option<u32>,
    temperature: f64,
    top_p: Option<f64>,
    top_k: Option<u32>,
    request_seeds: bool,
    ignore_eos: bool,
    thinking: Option<bool>,
    seed: u64,
    event_counts: Option<bool>,
    extra_body: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agents: Option<Agents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pace: Option<Pace>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mix: Vec<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    counted: Option<Counted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    images: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    image_size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cancel: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn_tokens: Option<Length>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    adapters: Vec<String>,
}

impl From<Work> for SavedWork {
    fn from(work: Work) -> Self {
        let filler = work.filler().cloned().unwrap_or_default();
        Self {
            input_tokens: work.input_tokens().cloned(),
            dataset: work.dataset().map(str::to_owned),
            trace: work.trace().map(str::to_owned),
            corpus: filler.corpus,
            field: work.field().map(str::to_owned),
            in_order: work.is_in_order(),
            token_ids: filler.token_ids,
            shared_prefix: work.shared_prefix(),
            prefix_groups: work.prefix_groups(),
            agents: work.agents().cloned(),
            pace: work.pace(),
            mix: work.classes().to_vec(),
            model: work.model,
            api: work.api,
            stream: work.stream,
            output_tokens: work.output_tokens,
            turns: work.turns.map(SavedTurns::from),
            turn_tokens: work.turn_tokens,
            adapters: work.adapters,
            think_time: work.think_time,
            cache: work.cache,
            temperature: work.generation.temperature,
            top_p: work.generation.top_p,
            top_k: work.generation.top_k,
            thinking: work.generation.thinking,
            request_seeds: work.request_seeds,
            ignore_eos: work.ignore_eos,
            seed: work.seed,
            event_counts: work.event_counts,
            extra_body: work.extra_body,
            depth: (work.depth > 0).then_some(work.depth),
            counted: (work.counted != Counted::default()).then_some(work.counted),
            batch: work.batch,
            images: work.images.map(|images| images.count),
            image_size: work.images.map(|images| images.size),
            cancel: work.cancel,
        }
    }
}

impl From<SavedWork> for Work {
    fn from(saved: SavedWork) -> Self {
        let filler = Filler { corpus: saved.corpus, token_ids: saved.token_ids };
        let prompts = if !saved.mix.is_empty() {
            Prompts::Mix(saved.mix)
        } else if let Some(name) = saved.dataset {
            Prompts::Dataset { name, field: saved.field, in_order: saved.in_order }
        } else if let Some(name) = saved.trace {
            match saved.pace {
                Some(pace) => Prompts::AgentTrace { name, pace, filler },
                None => Prompts::Trace { name, field: saved.field, filler },
            }
        } else if let Some(shape) = saved.agents {
            Prompts::Agents { shape, pace: saved.pace.unwrap_or_default(), filler }
        } else {
            Prompts::Synthetic {
                input_tokens: saved.input_tokens.unwrap_or(Length::fixed(Prompts::DEFAULT_TOKENS)),
                shared_prefix: saved.shared_prefix,
                prefix_groups: saved.prefix_groups,
                filler,
            }
        };
        Self {
            model: saved.model,
            api: saved.api,
            stream: saved.stream,
            prompts,
            counted: saved.counted.unwrap_or_default(),
            batch: saved.batch,
            images: saved.images.zip(saved.image_size).map(|(count, size)| Images { count, size }),
            cancel: saved.cancel,
            depth: saved.depth.unwrap_or(0),
            output_tokens: saved.output_tokens,
            ignore_eos: saved.ignore_eos,
            turns: saved.turns.map(Turns::from),
            turn_tokens: saved.turn_tokens,
            adapters: saved.adapters,
            think_time: saved.think_time,
            cache: saved.cache,
            generation: Generation {
                temperature: saved.temperature,
                top_p: saved.top_p,
                top_k: saved.top_k,
                thinking: saved.thinking,
            },
            request_seeds: saved.request_seeds,
            seed: saved.seed,
            event_counts: saved.event_counts,
            extra_body: saved.extra_body,
        }
    }
}
