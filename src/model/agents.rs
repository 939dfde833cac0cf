//! The settings of agent sessions. `docs/agents.md` describes them.

use super::between::{Pauses, Turns};
use super::length::{Length, Portion};
use super::span::Span;
use super::time::Nanos;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The value of `--dataset` that selects the preset.
pub const PRESET: &str = "agent";

/// The settings of synthetic agent sessions. A setting that is None takes the preset's value. Without the
/// preset, only the system prompt settings can be None.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Agents {
    pub preset: bool,
    /// The length of a session's first prompt, including the system prompt.
    pub first_tokens: Option<Length>,
    pub system_prompt: Option<Portion>,
    /// The number of different system prompts.
    pub system_prompts: Option<u32>,
    pub turns: Option<Turns>,
    /// The tokens that each later turn adds to the prompt, in addition to the previous reply.
    pub turn_tokens: Option<Length>,
    pub pauses: Option<Pauses>,
    /// The context length that the sessions use, in tokens, if it is less than the server's context length.
    pub context: Option<u32>,
    #[serde(skip_serializing_if = "History::is_synthetic")]
    pub history: History,
}

/// Which replies the later requests of a session carry.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum History {
    /// The server's own replies
    Real,
    /// Generated text of the same length, so that every server gets the same prompts
    #[default]
    Synthetic,
}

impl History {
    fn is_synthetic(&self) -> bool {
        *self == Self::Synthetic
    }
}

/// How the pauses of a session are shortened or stretched.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pace {
    /// A pause that is longer than this limit is shortened to the limit.
    pub longest_pause: Option<Span>,
    /// The factor that multiplies each pause after `longest_pause` is applied. The factor is 1 ÷ `--speed`.
    pub pause_scale: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { longest_pause: None, pause_scale: 1.0 }
    }
}

impl Pace {
    pub fn pause(self, recorded: Nanos) -> Nanos {
        let cut = self.longest_pause.map_or(recorded, |longest| recorded.min(longest.0));
        (cut as f64 * self.pause_scale).round() as Nanos
    }

    /// The speed, written as a value of `--speed`.
    pub fn speed(self) -> String {
        match self.pause_scale {
            0.0 => "max".to_owned(),
            // Six decimal places hide the error of dividing twice.
            scale => ((1e6 / scale).round() / 1e6).to_string(),
        }
    }

    pub fn is_changed(self) -> bool {
        self.pause_scale != 1.0
    }
}
