//! The settings of agent sessions. `docs/agents.md` describes them.

use super::between::{Pauses, Turns};
use super::length::{Length, Portion};
use super::span::Span;
use super::time::Nanos;
use serde::{Deserialize, Serialize};

/// The name by which `--dataset` knows the preset.
pub const PRESET: &str = "agent";

/// Made-up sessions. What is None is as in the preset; without that, only a system prompt can be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Agents {
    pub preset: bool,
    /// With the system prompt.
    pub first_tokens: Option<Length>,
    pub system_prompt: Option<Portion>,
    /// How many different ones there are.
    pub system_prompts: Option<u32>,
    pub turns: Option<Turns>,
    /// What a later turn adds, besides the reply before it.
    pub turn_tokens: Option<Length>,
    pub pauses: Option<Pauses>,
    /// The context that they use, if less than the server's.
    pub context: Option<u32>,
    #[serde(skip_serializing_if = "History::is_synthetic")]
    pub history: History,
}

/// Which replies the later requests of a session carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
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

/// What becomes of a session's pauses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pace {
    /// A longer one is cut to this...
    pub longest_pause: Option<Span>,
    /// ...and then each is multiplied by this, which is 1 ÷ `--speed`.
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

    /// As `--speed` takes it.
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
