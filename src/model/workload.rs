//! What is saved about the requests that a cell sent.

use super::cell::fingerprint;
use super::images::ImageCost;
use super::work::Work;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// What is allowed for a chat template that was not measured. It may have a long system prompt.
const UNKNOWN_TEMPLATE_TOKENS: u32 = 96;
/// The first words of the tags that keep prompts apart can match too.
const TAG_TOKENS: u32 = 8;

/// What is saved about a cell's workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadFacts {
    /// See [`prompts_fingerprint`].
    pub fingerprint: String,
    /// The run's salt and the cell's settings together, so that no two cells share it.
    pub salt: String,
    /// In a mix, the salt of each class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class_salts: Vec<String>,
    pub lengths_by: Option<LengthMethod>,
    /// What the server adds to every synthetic prompt.
    pub template_tokens: Option<u32>,
    pub cache_control: CacheControl,
    /// Whether requests are meant to find prefixes of earlier ones in the cache.
    pub shares_prefixes: bool,
    /// Whether the prompts are made up by inferload.
    pub synthetic: bool,
    /// Whether a file's rows give pauses between their turns.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_row_pauses: bool,
    /// Rows of a trace that could not be sent, by reason.
    pub unsendable_rows: BTreeMap<String, u64>,
    /// The tokens of a system prompt that agents share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common_tokens: Option<u32>,
    /// The context that the preset of agents was fitted to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compacts_at: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_image: Option<ImageCost>,
    /// The models that the requests asked for, unless all asked for the cell's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    /// The headers that carried each session's id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub session_headers: Vec<String>,
}

/// A hash of the files, the seed and the lengths that prompts are made from. It leaves out the salt, so that
/// runs pair up. `files` lists the hashes of the data set, the trace and the corpus, and then such a list for
/// each class.
pub fn prompts_fingerprint(work: &Work, files: &Value) -> String {
    let own_files = [&files[0], &files[1], &files[2]];
    if !work.classes().is_empty() {
        let of_class = |(place, part)| prompts_fingerprint(part, &files[own_files.len() + place]);
        let of_classes = work.parts().enumerate().map(of_class).collect_vec();
        let weights = work.classes().iter().map(|class| class.weight).collect_vec();
        return fingerprint(&(of_classes, weights));
    }
    fingerprint(&(
        own_files,
        work.seed,
        work.input_tokens(),
        work.is_in_order(),
        work.turns.map(|turns| turns.most),
        work.shared_prefix(),
        work.prefix_groups(),
    ))
}

impl WorkloadFacts {
    /// How many rows of a trace could not be sent, and why, in words. Empty if all could.
    pub fn unsendable(&self) -> String {
        self.unsendable_rows
            .iter()
            .map(|(reason, rows)| format!("{rows} because {reason}"))
            .join("; ")
    }

    /// The cached tokens in a request that are no sign of trouble.
    pub fn explained_hits(&self) -> u32 {
        self.template_tokens.unwrap_or(UNKNOWN_TEMPLATE_TOKENS) + TAG_TOKENS
    }
}

/// How requests that must not share a prefix are kept apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheControl {
    CacheSalt,
    CachePrompt,
    /// A few tokens at the start of the text.
    Tag,
    /// They are not: the cache is meant to be warm.
    #[default]
    None,
}

/// How prompt lengths were arrived at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LengthMethod {
    Tokenizer,
    /// The server's `/tokenize`.
    Server,
    /// Requests for one token, and the prompt counts that came back.
    Usage,
    /// A token a word, for want of any count.
    Estimate,
}
