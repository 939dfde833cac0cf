//! Small wrappers of system calls. All of the crate's `unsafe` lives here.
#![allow(unsafe_code)]

pub mod clock;
pub mod process;
pub mod stamp;
pub mod timer;

/// A single-threaded runtime, as every thread that does I/O has.
pub fn runtime() -> std::io::Result<tokio::runtime::LocalRuntime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build_local(Default::default())
}
