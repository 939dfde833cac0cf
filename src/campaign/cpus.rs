//! `--cpus`: keeping the client and a server that it starts on separate CPUs.

use crate::error::usage;
use crate::plan::Scenario;
use crate::plan::target::{Location, Target};
use crate::progress::Progress;
use crate::sys::process;
use anyhow::Result;

/// Pins the calling thread, and the threads that it starts, to the scenario's CPUs until the result is
/// dropped.
pub fn pin(scenario: &Scenario) -> Result<Option<process::Pinned>> {
    let Some(cpus) = &scenario.client.cpus else { return Ok(None) };
    match process::pin(&cpus.0) {
        Ok(pinned) => Ok(Some(pinned)),
        Err(error) => {
            Err(usage!("--cpus: {error}; choose from the CPUs that `taskset -cp $$` lists"))
        }
    }
}

/// Moves this thread off the CPUs of `--cpus` until the result is dropped. A server that the thread starts
/// inherits the remaining CPUs.
pub fn leave_for_server(
    scenario: &Scenario,
    target: &Target,
    progress: &dyn Progress,
) -> Result<Option<process::Pinned>> {
    let Some(clients) = &scenario.client.cpus else { return Ok(None) };
    if matches!(target.location, Location::Url(_)) {
        return Ok(None);
    }
    let mut others = process::allowed_cpus()?;
    others.retain(|cpu| !clients.0.contains(cpu));
    if others.is_empty() {
        progress.notice(
            "--cpus leaves no CPU for the server, so the server and the client share the CPUs.",
        );
        return Ok(None);
    }
    Ok(Some(process::pin(&others)?))
}
