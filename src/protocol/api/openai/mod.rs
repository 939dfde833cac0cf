//! What chat and completions have in common: their settings, and replies that hold `choices`. Most
//! servers and gateways speak these, each in its own way.

mod choice;
mod chunk;
pub mod logprobs;
mod pieces;
mod settings;

pub use chunk::decode;
pub use settings::{FIELDS, RESERVED, add_generation, extensions};
