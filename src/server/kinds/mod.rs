//! The kinds of server. Each is a file that says how to recognise it, what it takes, and how to read
//! its metrics and its log. Outside the simulator, nothing else asks which kind a server is.

mod dynamo;
mod llama_cpp;
mod ollama;
mod page;
mod sglang;
mod tensorrt_llm;
mod vllm;

use crate::model::failure::Failure;
use crate::model::field::{Field, Fields};
use crate::model::sample::EngineReading;
use crate::model::server::{Identity, Kind, Ranks, SettingNames};
use crate::model::time::Nanos;
use crate::protocol::api::Api;
use serde_json::{Value, json};

/// The first that fits is taken.
static ALL: &[&ServerKind] = &[
    &vllm::KIND,
    &vllm::RUST_FRONT_END,
    &llama_cpp::KIND,
    &sglang::KIND,
    &tensorrt_llm::KIND,
    &ollama::KIND,
    &dynamo::KIND,
];

pub struct ServerKind {
    /// As it is saved.
    key: &'static str,
    pub name: &'static str,
    settings: SettingNames<&'static str>,
    /// Given `owned_by` from `/v1/models`.
    is_it: fn(owner: &str, &dyn Pages) -> bool,
    /// Adds what its own pages tell, such as its version and its limits.
    pub describe: fn(&dyn Pages, &mut Identity),
    /// The optional fields worth trying. The check drops any that it turns out to reject.
    fields: &'static [Field],
    /// Those of them that it accepts and ignores, each with the APIs under which it does.
    ignored_fields: &'static [(Field, &'static [&'static str])],
    /// The body of a request to `/tokenize`, if it has that.
    pub tokenize: Option<fn(model: &str, text: &str) -> Value>,
    pub closes_after_stream: bool,
    /// How soon it stops work on a stream whose client has gone, if its source shows that it does.
    pub drops_a_stream_within: Option<Nanos>,
    /// The APIs under which it accepts a format for the reply, and does not keep to it.
    pub ignores_formats_under: &'static [&'static str],
    /// Where its metrics are, beside the API.
    pub metrics_path: fn(&Identity) -> String,
    /// Empty if the page has none of its metrics.
    read_metrics: fn(page: &str, model: Option<&str>) -> EngineReading,
    /// What its log says, in lower case, when memory has run out.
    out_of_memory: &'static [&'static str],
    /// From the start of its log.
    read_sizes: fn(log: &str) -> Sizes,
    /// Words in its errors that do not say what to change, each with a sentence that does.
    advice: &'static [(&'static str, &'static str)],
}

/// A server's pages, by their paths beside the API. One that cannot be had is empty.
pub trait Pages {
    fn text(&self, path: &str) -> String;

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap_or_default()
    }
}

/// For each GPU, in GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sizes {
    pub weights_gib: Option<f64>,
    pub kv_gib: Option<f64>,
    pub ranks: Option<Ranks>,
}

/// What is assumed of a server that is not recognised. Each kind says where it differs from this.
const UNKNOWN: ServerKind = ServerKind {
    key: Kind::UNKNOWN_KEY,
    name: Kind::UNKNOWN_NAME,
    settings: SettingNames::UNKNOWN,
    is_it: |_, _| false,
    describe: |_, _| {},
    fields: &[
        Field::IncludeUsage,
        Field::Temperature,
        Field::IgnoreEos,
        Field::ContinuousUsageStats,
        Field::CacheControl,
    ],
    ignored_fields: &[],
    tokenize: Some(
        |model, text| json!({ "model": model, "prompt": text, "add_special_tokens": false }),
    ),
    closes_after_stream: false,
    drops_a_stream_within: None,
    ignores_formats_under: &[],
    metrics_path: |_| "/metrics".to_owned(),
    read_metrics: |_, _| EngineReading::default(),
    out_of_memory: &[],
    read_sizes: |_| Sizes::default(),
    advice: &[],
};

/// What CUDA and PyTorch say under any server.
const OUT_OF_MEMORY: [&str; 2] = ["out of memory", "outofmemoryerror"];
/// A longer text is not a name or a version.
const LONGEST_TEXT: usize = 1000;

pub fn recognise(owner: &str, pages: &dyn Pages) -> &'static ServerKind {
    ALL.iter().copied().find(|kind| (kind.is_it)(owner, pages)).unwrap_or(&UNKNOWN)
}

pub fn of(server: &Identity) -> &'static ServerKind {
    ALL.iter().copied().find(|kind| kind.key == server.kind.key).unwrap_or(&UNKNOWN)
}

impl ServerKind {
    /// The optional fields that are worth trying under this API.
    pub fn fields_for(&self, api: &Api) -> Fields {
        let is_ignored = |field: &Field| {
            self.ignored_fields
                .iter()
                .any(|(ignored, apis)| ignored == field && apis.contains(&api.name))
        };
        let known = self.fields.iter().copied();
        known.filter(|field| api.fields.contains(field) && !is_ignored(field)).collect()
    }

    pub fn advice_on(&self, failure: &Failure) -> Option<&'static str> {
        let fitting = self.advice.iter().find(|(words, _)| failure.message.contains(words));
        fitting.map(|&(_, advice)| advice)
    }

    pub fn add_advice(&self, failure: &mut Failure) {
        if let Some(advice) = self.advice_on(failure) {
            failure.message = format!("{}. {advice}", failure.message.trim_end_matches('.'));
        }
    }

    pub fn saved(&self) -> Kind {
        Kind::new(self.key, self.name, self.settings)
    }
}

// A gateway hides a server's kind and may still pass on its metrics, and a log is read before the
// server can be asked what it is. So these three try every kind.

/// None if the page is not an inference engine's.
pub fn read_metrics(page: &str, model: Option<&str>) -> Option<EngineReading> {
    ALL.iter().find_map(|kind| {
        let mut reading = (kind.read_metrics)(page, model);
        reading.0.retain(|_, value| value.is_finite());
        (!reading.0.is_empty()).then_some(reading)
    })
}

pub fn read_sizes(log: &str) -> Sizes {
    let mut found = ALL.iter().map(|kind| (kind.read_sizes)(log));
    found.find(|sizes| *sizes != Sizes::default()).unwrap_or_default()
}

/// In lower case.
pub fn signs_of_no_memory() -> impl Iterator<Item = &'static str> {
    OUT_OF_MEMORY.into_iter().chain(ALL.iter().flat_map(|kind| kind.out_of_memory).copied())
}

/// A name or a version from one of a server's pages.
pub fn short_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| (1..LONGEST_TEXT).contains(&text.len())).map(str::to_owned)
}

/// The number that follows these words, in each line of a log that has one there.
fn numbers_after<'a>(log: &'a str, words: &'a str) -> impl Iterator<Item = f64> + 'a {
    log.lines().filter_map(move |line| number_after(line, words))
}

fn number_after(line: &str, words: &str) -> Option<f64> {
    let (_, rest) = line.split_once(words)?;
    rest.split_whitespace().next()?.trim_end_matches(',').parse().ok()
}

#[cfg(test)]
mod tests;
