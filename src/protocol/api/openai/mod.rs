//! The code that chat and completions share: their settings, and replies that hold `choices`. Most servers
//! and gateways support these two APIs, each with small differences.

mod choice;
mod chunk;
pub mod logprobs;
mod pieces;
mod settings;

pub use chunk::decode;
pub use settings::{FIELDS, RESERVED, add_generation, extensions};
