//! Finding out what a server is, and that it works, before any load is sent to it.

pub mod check;
mod diagnosis;
pub mod discovery;
pub mod ruler;
