//! What the requests of a cell ask for.

use super::agents::{self, Agents, Pace};
use super::between::{Pauses, Turns};
use super::counted::Counted;
use super::images::Images;
use super::length::{Length, Portion};
use super::load::{Load, Pacing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The workload settings of a cell: what its requests ask for. `Load` says when they are sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub model: Option<String>,
    /// The LoRA adapters that sessions request round-robin, in place of `model`.
    pub adapters: Vec<String>,
    pub api: ApiName,
    pub counted: Counted,
    pub stream: bool,
    pub prompts: Prompts,
    /// The number of texts in an embeddings or rerank request. If None, the lists in an input file are sent
    /// unchanged.
    pub batch: Option<u32>,
    pub images: Option<Images>,
    /// The share of the requests that the client cancels.
    pub cancel: Option<f64>,
    /// The tokens of cached context before each prompt.
    pub depth: u32,
    pub output_tokens: Option<Length>,
    pub ignore_eos: bool,
    pub turns: Option<Turns>,
    /// The tokens that each later turn adds. If None, a later turn is as long as the first turn.
    pub turn_tokens: Option<Length>,
    pub think_time: Pauses,
    pub cache: Cache,
    pub generation: Generation,
    pub request_seeds: bool,
    pub seed: u64,
    pub event_counts: Option<bool>,
    /// The extra body fields, with secrets hidden. The target holds the real values that are sent.
    pub extra_body: Map<String, Value>,
}

/// Where the prompts come from. A file is identified by its name and not its path, so moving the file does
/// not change the cell. Data sets with the same name keep their folder names.
#[derive(Clone, Debug, PartialEq)]
pub enum Prompts {
    Synthetic {
        input_tokens: Length,
        shared_prefix: Option<Portion>,
        prefix_groups: Option<u32>,
        filler: Filler,
    },
    Dataset {
        name: String,
        field: Option<String>,
        in_order: bool,
    },
    /// `filler` is for the rows that give only lengths.
    Trace {
        name: String,
        field: Option<String>,
        filler: Filler,
    },
    Agents {
        shape: Agents,
        pace: Pace,
        filler: Filler,
    },
    AgentTrace {
        name: String,
        pace: Pace,
        filler: Filler,
    },
    Mix(Vec<Class>),
}

/// One kind of job in a mix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    pub work: Work,
    /// The names of the class's own headers. The header values are secret, and are not saved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
}

impl Prompts {
    pub const DEFAULT_TOKENS: u32 = 512;

    pub fn synthetic(input_tokens: Length) -> Self {
        let filler = Filler::default();
        Self::Synthetic { input_tokens, shared_prefix: None, prefix_groups: None, filler }
    }
}

impl Default for Prompts {
    fn default() -> Self {
        Self::synthetic(Length::fixed(Self::DEFAULT_TOKENS))
    }
}

/// The content of a prompt that is generated to a given length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filler {
    pub corpus: Option<String>,
    pub token_ids: bool,
}

/// The sampling settings for requests that do not have their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation {
    pub temperature: f64,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub thinking: Option<bool>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// No request hits the cache
    #[default]
    Cold,
    /// Requests hit the cache where the rows of a file share a prefix, such as a system prompt
    Natural,
    /// Each whole prompt is cached, because it is sent once before the measurement
    Warm,
}

/// The name of an API, as a value of `--api`. Only the code that measures needs more than the name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiName(pub String);

impl ApiName {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Default for ApiName {
    fn default() -> Self {
        Self("chat".to_owned())
    }
}

impl Work {
    pub fn makes_tokens(&self) -> bool {
        self.counted == Counted::Output
    }

    pub fn input_tokens(&self) -> Option<&Length> {
        match &self.prompts {
            Prompts::Synthetic { input_tokens, .. } => Some(input_tokens),
            _ => None,
        }
    }

    /// The length of a synthetic prompt, or the length of the first prompt of an agent session.
    pub fn first_tokens(&self) -> Option<&Length> {
        self.input_tokens().or(self.agents().and_then(|shape| shape.first_tokens.as_ref()))
    }

    pub fn agents(&self) -> Option<&Agents> {
        if let Prompts::Agents { shape, .. } = &self.prompts { Some(shape) } else { None }
    }

    /// None unless the jobs are agent sessions, either synthetic or recorded.
    pub fn pace(&self) -> Option<Pace> {
        match self.prompts {
            Prompts::Agents { pace, .. } | Prompts::AgentTrace { pace, .. } => Some(pace),
            _ => None,
        }
    }

    /// Returns `load`, with a closed loop changed to `Pacing::Sessions` if the jobs are agent sessions.
    pub fn load_for_sessions(&self, load: Load) -> Load {
        match load.pacing {
            Pacing::Closed { slots } if self.pace().is_some() => {
                Load { pacing: Pacing::Sessions { slots }, ..load }
            }
            _ => load,
        }
    }

    /// Whether the settings make sessions pause between requests. The rows of an input file can also add
    /// pauses.
    pub fn has_pauses(&self) -> bool {
        self.parts().any(|work| work.pace().is_some() || work.think_time.most.0 > 0)
    }

    /// Whether sessions can have too many turns for a report to show each turn.
    pub fn has_long_sessions(&self) -> bool {
        self.parts().any(|work| work.pace().is_some())
    }

    /// Whether later turns are generated to a given length. That length must allow for the chat template's
    /// tokens.
    pub fn has_turns_of_given_length(&self) -> bool {
        self.agents().is_some() || self.turn_tokens.is_some()
    }

    pub fn most_turns(&self) -> u32 {
        self.turns.map_or(1, |turns| turns.most)
    }

    pub fn mean_turns(&self) -> f64 {
        self.turns.map_or(1.0, |turns| f64::from(turns.least + turns.most) / 2.0)
    }

    pub fn reads_files(&self) -> bool {
        let has_a_corpus =
            |work: &Self| work.filler().is_some_and(|filler| filler.corpus.is_some());
        self.parts().any(|work| work.dataset().or(work.trace()).is_some() || has_a_corpus(work))
    }

    /// The model of the first class, or of the workload if it is not a mix. This model is used to identify
    /// the cell's server.
    pub fn first_model(&self) -> Option<&str> {
        self.parts().next()?.model.as_deref()
    }

    /// The work of each class of a mix, or this work alone if it is not a mix.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        let of_classes = self.classes().iter().map(|class| &class.work);
        of_classes.chain(self.classes().is_empty().then_some(self))
    }

    /// The classes of a mix. Empty if the work is not a mix.
    pub fn classes(&self) -> &[Class] {
        if let Prompts::Mix(classes) = &self.prompts { classes } else { &[] }
    }

    /// The file or the preset that the prompts come from.
    pub fn source(&self) -> Option<&str> {
        let preset = self.agents().is_some_and(|shape| shape.preset).then_some(agents::PRESET);
        self.dataset().or(self.trace()).or(preset)
    }

    pub fn shared_prefix(&self) -> Option<Portion> {
        match self.prompts {
            Prompts::Synthetic { shared_prefix, .. } => shared_prefix,
            _ => None,
        }
    }

    /// The prefix of every prompt that should be in the cache.
    pub fn cached_start(&self) -> Option<Portion> {
        if self.depth > 0 { Some(Portion::Tokens(self.depth)) } else { self.shared_prefix() }
    }

    pub fn prefix_groups(&self) -> Option<u32> {
        match self.prompts {
            Prompts::Synthetic { prefix_groups, .. } => prefix_groups,
            _ => None,
        }
    }

    pub fn filler(&self) -> Option<&Filler> {
        match &self.prompts {
            Prompts::Synthetic { filler, .. }
            | Prompts::Trace { filler, .. }
            | Prompts::Agents { filler, .. }
            | Prompts::AgentTrace { filler, .. } => Some(filler),
            Prompts::Dataset { .. } | Prompts::Mix(_) => None,
        }
    }

    pub fn dataset(&self) -> Option<&str> {
        if let Prompts::Dataset { name, .. } = &self.prompts { Some(name) } else { None }
    }

    /// The text of `--field`.
    pub fn field(&self) -> Option<&str> {
        match &self.prompts {
            Prompts::Dataset { field, .. } | Prompts::Trace { field, .. } => field.as_deref(),
            _ => None,
        }
    }

    pub fn is_in_order(&self) -> bool {
        matches!(self.prompts, Prompts::Dataset { in_order: true, .. })
    }

    /// Whether the work is a file that is sent once, from start to end.
    pub fn has_own_length(&self) -> bool {
        self.is_in_order() || (self.trace().is_some() && self.pace().is_none())
    }

    pub fn trace(&self) -> Option<&str> {
        match &self.prompts {
            Prompts::Trace { name, .. } | Prompts::AgentTrace { name, .. } => Some(name),
            _ => None,
        }
    }
}

#[cfg(any(test, feature = "internals"))]
impl Work {
    pub fn of_dataset(field: Option<&str>) -> Self {
        let field = field.map(str::to_owned);
        Self {
            prompts: Prompts::Dataset { name: String::new(), field, in_order: false },
            ..Self::default()
        }
    }
}
