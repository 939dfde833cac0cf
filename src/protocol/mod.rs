//! The OpenAI-compatible wire protocol. Nothing here reads a clock or touches a socket.

pub mod body;
pub mod dialect;
pub mod event;
mod fault;
mod fill;
pub mod message;
mod pattern;
mod pieces;
pub mod reply;
pub mod sse;
mod statistics;
mod text;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    Chat,
    Completions,
}

impl Api {
    /// The endpoint's path below `/v1`.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Completions => "/completions",
        }
    }
}
