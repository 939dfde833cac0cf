//! What is saved about the requests that a cell sent.

use super::cell::fingerprint;
use super::images::ImageCost;
use super::work::Work;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// The tokens that are assumed for a chat template that was not measured. A template may have a long system
/// prompt.
const UNKNOWN_TEMPLATE_TOKENS: u32 = 96;
/// The tokens that are allowed for the tags that make prompts unique. The first words of two tags can match.
const TAG_TOKENS: u32 = 8;

/// What is saved about a cell's workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkloadFacts {
    /// See [`prompts_fingerprint`].
    pub fingerprint: String,
    /// A salt derived from the run's salt and the cell's settings, so that no two cells have the same salt.
    pub salt: String,
    /// In a mix, the salt of each class.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class_salts: Vec<String>,
    pub lengths_by: Option<LengthMethod>,
    /// The tokens that the server's chat template adds to every synthetic prompt.
    pub template_tokens: Option<u32>,
    pub cache_control: CacheControl,
    /// Whether requests should find the prefixes of earlier requests in the cache.
    pub shares_prefixes: bool,
    /// Whether inferload generated the prompts.
    pub synthetic: bool,
    /// Whether a file's rows give pauses between their turns.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_row_pauses: bool,
    /// Rows of a trace that could not be sent, by reason.
    pub unsendable_rows: BTreeMap<String, u64>,
    /// The tokens of a system prompt that agents share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub common_tokens: Option<u32>,
    /// The context length that the agent preset was fitted to, in tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compacts_at: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_image: Option<ImageCost>,
    /// The models that the requests named. Empty if every request named the cell's own model.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<String>,
    /// The headers that carried each session's id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub session_headers: Vec<String>,
}

/// A hash of the files, the seed and the lengths that the prompts are built from. The salt is excluded, so
/// that the cells of two runs can be paired. `files` lists the hashes of the data set, the trace and the
/// corpus, followed by a list of the same form for each class.
pub fn prompts_fingerprint(work: &Work, files: &Value) -> String {
    let own_files = [&files[0], &files[1], &files[2]];
    if !work.classes().is_empty() {
        let of_class = |(index, part)| prompts_fingerprint(part, &files[own_files.len() + index]);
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
    /// A description of how many trace rows could not be sent, and why. Empty if every row could be sent.
    pub fn unsendable(&self) -> String {
        self.unsendable_rows
            .iter()
            .map(|(reason, rows)| format!("{rows} because {reason}"))
            .join("; ")
    }

    /// The number of cached tokens per request that the chat template and the tag explain.
    pub fn explained_hits(&self) -> u32 {
        self.template_tokens.unwrap_or(UNKNOWN_TEMPLATE_TOKENS) + TAG_TOKENS
    }
}

/// How requests are prevented from sharing a cached prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CacheControl {
    CacheSalt,
    CachePrompt,
    /// A few unique tokens are put at the start of the text.
    Tag,
    /// Sharing is not prevented, because the cache should be warm.
    #[default]
    None,
}

/// How the tokens of prompts were counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LengthMethod {
    Tokenizer,
    /// The server's `/tokenize`.
    Server,
    /// The prompt token counts in the replies to one-token requests.
    Usage,
    /// An estimate of one token per word, because no count was available.
    Estimate,
}
