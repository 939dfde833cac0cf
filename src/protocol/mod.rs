//! The wire format: converts request specs to request bodies, and a response's bytes to a reply. Nothing here
//! reads a clock or uses a socket.

pub mod api;
pub mod common;
mod counts;
mod encoding;
pub mod event;
mod fault;
mod fill;
pub mod history;
pub mod message;
mod pattern;
pub mod prometheus;
pub mod reply;
mod requirements;
pub mod spec;
pub mod splice;
pub mod sse;
mod statistics;
pub mod template;
mod text;
pub mod validation;
mod vector_filter;
