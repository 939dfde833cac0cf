//! A cell: one load point on one workload.
//!
//! A cell's id is a hash of these structures as saved, so a field added to them must be left out
//! when it has its default, or cells of earlier releases would no longer match.

use super::units::{Arrival, Length, Portion, Span, Warmup};
use crate::protocol::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

/// Tells apart the cells of servers that are measured at once.
pub const SERVER_LABEL: &str = "url";

pub const SCENARIO_LABEL: &str = "scenario";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cell {
    pub labels: Labels,
    pub load: Load,
    pub work: Work,
    pub timeout: Span,
    pub stall_timeout: Span,
    pub watchdog: Option<Span>,
    pub repeat: u32,
}

/// When requests are sent. With no rate or speed the loop is closed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    /// Arrivals are a trace's, this many times faster.
    pub speed: Option<f64>,
    pub arrival: Arrival,
    pub ramp: Span,
    pub warmup: Option<Warmup>,
    pub requests: Option<u64>,
    pub duration: Option<Span>,
    pub drain: Option<Span>,
}

/// What is sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub model: Option<String>,
    pub api: Api,
    pub stream: bool,
    pub input_tokens: Option<Length>,
    pub output_tokens: Option<Length>,
    /// This and the next two are the names of files. Data sets of one name keep their folders.
    pub dataset: Option<String>,
    pub trace: Option<String>,
    pub corpus: Option<String>,
    pub field: Option<String>,
    pub in_order: bool,
    pub token_ids: bool,
    pub turns: Option<u32>,
    pub think_time: Span,
    pub cache: Cache,
    pub shared_prefix: Option<Portion>,
    pub prefix_groups: Option<u32>,
    pub temperature: f64,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub request_seeds: bool,
    pub ignore_eos: bool,
    pub thinking: Option<bool>,
    pub seed: u64,
    pub event_counts: Option<bool>,
    /// With its secrets hidden; the target has the fields as they are sent.
    pub extra_body: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// Nothing
    #[default]
    Cold,
    /// What the rows of a file really have in common, such as a system prompt
    Natural,
    /// Their whole prompt, which is sent once beforehand
    Warm,
}

impl Work {
    /// The generation settings, as fields of a request.
    pub fn generation(&self) -> Map<String, Value> {
        let thinking = self.thinking.map(|on| serde_json::json!({ "enable_thinking": on }));
        let fields = [
            ("temperature", Some(self.temperature.into())),
            ("top_p", self.top_p.map(Value::from)),
            ("top_k", self.top_k.map(Value::from)),
            ("chat_template_kwargs", thinking),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

/// A short, stable hash of anything that is saved.
pub fn fingerprint(value: &impl Serialize) -> String {
    let saved = serde_json::to_vec(value).expect("settings always serialise");
    format!("{:010x}", xxh3_64(&saved) >> 24)
}

impl Cell {
    /// Readable, safe as a folder name, and ending in a hash of every setting.
    pub fn id(&self) -> String {
        let mut parts: Vec<String> = self.labels.values().cloned().collect();
        parts.extend(self.load.concurrency.map(|streams| format!("c{streams}")));
        parts.extend(self.load.rate.map(|rate| format!("r{rate}")));
        parts.extend(self.load.speed.map(|speed| format!("x{speed}")));
        parts.extend(self.work.input_tokens.iter().map(|length| format!("in{length}")));
        parts.extend(self.work.output_tokens.iter().map(|length| format!("out{length}")));
        format!("{}-{}", slug(&parts.join("-")), fingerprint(self))
    }
}

/// The text as part of a file name.
pub fn slug(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' || c == '.' { c } else { '_' };
    let slug: String = text.chars().map(safe).take(100).collect();
    Some(slug.replace("..", "to").trim_start_matches(['.', '-']).to_owned())
        .filter(|slug| !slug.is_empty())
        .unwrap_or_else(|| "_".into())
}

impl Load {
    /// Whether requests arrive on a timetable, rather than when a slot is free.
    pub fn is_open(&self) -> bool {
        self.rate.is_some() || self.speed.is_some()
    }

    /// Whether the user, or a file, says when to stop.
    pub fn has_length(&self) -> bool {
        self.requests.is_some() || self.duration.is_some()
    }

    pub fn closed_slots(&self) -> Option<u32> {
        self.concurrency.filter(|_| !self.is_open())
    }

    /// The load as one number, by which the levels of a curve are ordered.
    pub fn level(&self) -> f64 {
        self.rate.or(self.speed).or(self.concurrency.map(f64::from)).unwrap_or(0.0)
    }

    /// The load in a few words, such as `concurrency 8` or `5/s`.
    pub fn describe(&self) -> String {
        let pace = self
            .rate
            .map(|rate| format!("{rate}/s"))
            .or(self.speed.map(|speed| format!("speed {speed}")));
        match (pace, self.concurrency) {
            (Some(pace), Some(most)) => format!("{pace}, at most {most}"),
            (Some(pace), None) => pace,
            (None, streams) => format!("concurrency {}", streams.unwrap_or(1)),
        }
    }
}
