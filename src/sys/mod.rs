//! Small wrappers of system calls. All of the crate's `unsafe` lives here.
#![allow(unsafe_code)]

pub mod cache;
pub mod clock;
pub mod nvml;
pub mod process;
pub mod round_trip;
pub mod timer;
pub mod timestamp;

/// A single-threaded runtime. Every thread that does I/O has one.
pub fn runtime() -> std::io::Result<tokio::runtime::LocalRuntime> {
    runtime_with(|| ())
}

/// A single-threaded runtime that calls `idle` whenever all of its tasks are waiting, before it polls for
/// I/O.
pub fn runtime_with(
    idle: impl Fn() + Send + Sync + 'static,
) -> std::io::Result<tokio::runtime::LocalRuntime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().on_thread_park(idle).build_local(Default::default())
}
