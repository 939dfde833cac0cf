//! What the requests of a cell ask for.

use super::agents::{self, Agents, Pace};
use super::between::Pauses;
use super::counted::Counted;
use super::images::{Images, Size};
use super::length::{Length, Portion};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SavedWork", into = "SavedWork")]
pub struct Work {
    pub model: Option<String>,
    pub api: ApiName,
    pub counted: Counted,
    pub stream: bool,
    pub prompts: Prompts,
    /// The texts in a request for embeddings or a rerank. None leaves a file's lists as they are.
    pub batch: Option<u32>,
    pub images: Option<Images>,
    /// The share of the requests that the client hangs up on.
    pub cancel: Option<f64>,
    /// The tokens of cached context before each prompt.
    pub depth: u32,
    pub output_tokens: Option<Length>,
    pub ignore_eos: bool,
    pub turns: Option<u32>,
    pub think_time: Pauses,
    pub cache: Cache,
    pub generation: Generation,
    pub request_seeds: bool,
    pub seed: u64,
    pub event_counts: Option<bool>,
    /// With its secrets hidden; the target has the fields as they are sent.
    pub extra_body: Map<String, Value>,
}

/// Where the prompts come from. Files go by their names, so that a cell is the same wherever they
/// lie; data sets of one name keep their folders.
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
        filler: Filler,
    },
    Agents {
        shape: Agents,
        pace: Pace,
        filler: Filler,
    },
    /// A trace of agents.
    Sessions {
        name: String,
        pace: Pace,
        filler: Filler,
    },
    Mix(Vec<Class>),
}

/// One kind of job in a mix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    pub work: Work,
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

/// What a prompt that is made to a length is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Filler {
    pub corpus: Option<String>,
    pub token_ids: bool,
}

/// How the server is to choose each token, for requests that do not say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation {
    pub temperature: f64,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub thinking: Option<bool>,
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

/// As `--api` takes it. Only the code that measures needs to know more of an API than this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    /// The same, or for agents the length of a session's first prompt.
    pub fn first_tokens(&self) -> Option<&Length> {
        self.input_tokens().or(self.agents().and_then(|shape| shape.first_tokens.as_ref()))
    }

    pub fn agents(&self) -> Option<&Agents> {
        if let Prompts::Agents { shape, .. } = &self.prompts { Some(shape) } else { None }
    }

    /// None unless its jobs are the sessions of agents, made up or recorded.
    pub fn pace(&self) -> Option<Pace> {
        match self.prompts {
            Prompts::Agents { pace, .. } | Prompts::Sessions { pace, .. } => Some(pace),
            _ => None,
        }
    }

    /// Empty unless it is a mix.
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

    /// The start of every prompt that is meant to be in the cache.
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
            | Prompts::Sessions { filler, .. } => Some(filler),
            Prompts::Dataset { .. } | Prompts::Mix(_) => None,
        }
    }

    pub fn dataset(&self) -> Option<&str> {
        if let Prompts::Dataset { name, .. } = &self.prompts { Some(name) } else { None }
    }

    /// The fields of the data set that make the prompt, if the user named them.
    pub fn field(&self) -> Option<&str> {
        if let Prompts::Dataset { field, .. } = &self.prompts { field.as_deref() } else { None }
    }

    pub fn is_in_order(&self) -> bool {
        matches!(self.prompts, Prompts::Dataset { in_order: true, .. })
    }

    /// Whether it is a file that is sent once, from its start to its end.
    pub fn has_own_length(&self) -> bool {
        self.is_in_order() || (self.trace().is_some() && self.pace().is_none())
    }

    pub fn trace(&self) -> Option<&str> {
        match &self.prompts {
            Prompts::Trace { name, .. } | Prompts::Sessions { name, .. } => Some(name),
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

/// The flat form on disk. Cell ids hash it, so its fields and their order must stay as they are,
/// and a new one must be left out while it has its default.
#[derive(Default, Serialize, Deserialize)]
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
    turns: Option<u32>,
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
            turns: work.turns,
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
                Some(pace) => Prompts::Sessions { name, pace, filler },
                None => Prompts::Trace { name, filler },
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
            turns: saved.turns,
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
