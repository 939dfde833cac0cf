//! A cell: one load point on one workload.
//!
//! A cell's id is a hash of these structures as saved, so a field added to them must be left out
//! when it has its default, or cells of earlier releases would no longer match.

use super::units::{Arrival, Length, Span, Warmup};
use crate::protocol::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cell {
    pub labels: Labels,
    pub load: Load,
    pub work: Work,
    pub timeout: Span,
    pub stall_timeout: Span,
    pub repeat: u32,
}

/// When requests are sent. With no rate the loop is closed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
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
    pub seed: u64,
    pub event_counts: bool,
    /// With its secrets hidden; the target has the fields as they are sent.
    pub extra_body: Map<String, Value>,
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
    /// The load in a few words, such as `concurrency 8` or `5/s`.
    pub fn describe(&self) -> String {
        match (self.rate, self.concurrency) {
            (Some(rate), Some(most)) => format!("{rate}/s, at most {most}"),
            (Some(rate), None) => format!("{rate}/s"),
            (None, streams) => format!("concurrency {}", streams.unwrap_or(1)),
        }
    }
}
