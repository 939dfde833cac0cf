//! What each kind of server has to define, and the defaults for an unknown kind.

use crate::model::failure::Failure;
use crate::model::field::{Field, Fields};
use crate::model::sample::EngineReading;
use crate::model::server::{Identity, Kind, Ranks, SettingNames};
use crate::model::time::Nanos;
use crate::protocol::api::Api;
use serde_json::{Value, json};

pub struct ServerKind {
    /// As it is saved.
    pub key: &'static str,
    pub name: &'static str,
    pub settings: SettingNames<&'static str>,
    /// Given `owned_by` from `/v1/models`.
    pub is_it: fn(owner: &str, &dyn Pages) -> bool,
    /// Adds what its own pages tell, such as its version and its limits.
    pub describe: fn(&dyn Pages, &mut Identity),
    /// The optional fields worth trying. The check drops any that it turns out to reject.
    pub fields: &'static [Field],
    /// Those of them that it accepts and ignores, each with the APIs under which it does.
    pub ignored_fields: &'static [(Field, &'static [&'static str])],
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
    pub read_metrics: fn(page: &str, model: Option<&str>) -> EngineReading,
    /// What its log says, in lower case, when memory has run out.
    pub out_of_memory: &'static [&'static str],
    /// From the start of its log.
    pub read_sizes: fn(log: &str) -> Sizes,
    /// Words in its errors that do not say what to change, each with a sentence that does.
    pub advice: &'static [(&'static str, &'static str)],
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
pub(super) const UNKNOWN: ServerKind = ServerKind {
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

/// A longer text is not a name or a version.
const LONGEST_TEXT: usize = 1000;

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

/// A name or a version from one of a server's pages.
pub fn short_text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| (1..LONGEST_TEXT).contains(&text.len())).map(str::to_owned)
}

/// The number that follows these words, in each line of a log that has one there.
pub(super) fn numbers_after<'a>(log: &'a str, words: &'a str) -> impl Iterator<Item = f64> + 'a {
    log.lines().filter_map(move |line| number_after(line, words))
}

pub(super) fn number_after(line: &str, words: &str) -> Option<f64> {
    let (_, rest) = line.split_once(words)?;
    rest.split_whitespace().next()?.trim_end_matches(',').parse().ok()
}
