//! Starting and stopping a server, and finding out what it is and that it works.

pub mod check;
mod diagnosis;
pub mod discovery;
mod log;
pub mod process;
pub mod ruler;
pub mod supervisor;
