//! The OpenAI-compatible wire protocol. Nothing here reads a clock or touches a socket.

pub mod body;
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
