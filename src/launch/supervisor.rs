//! The process between inferload and a server that it starts.
//!
//! It reads a pipe that only inferload holds, so it sees inferload end however that happens, and
//! it adopts every orphan of the server's, so it can end them all. A parent-death signal would
//! reach only the direct child.

use crate::interrupt::Interrupt;
use crate::model::gpu::GB;
use crate::model::launch::Launch;
use crate::secret::Secrets;
use crate::telemetry::host;
use anyhow::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(25);
const STOP_COMMAND_TIME: Duration = Duration::from_secs(60);
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// Progress bars redraw one line for as long as a model loads.
const LONGEST_LINE: u64 = 1 << 20;

pub const LOW_MEMORY: &str = "was stopped because the host was out of memory";

/// Sent down the pipe, so that no secret is in the supervisor's arguments.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub launch: Launch,
    pub log: std::path::PathBuf,
    pub secrets: Secrets,
}

/// Runs the server until it ends or the pipe closes. Returns what became of it.
pub fn supervise() -> Result<String> {
    let (closed, mut line) = (Interrupt::on_signals()?, String::new());
    std::io::stdin().read_line(&mut line)?;
    let Orders { launch, log, secrets } = serde_json::from_str(&line)?;
    let watcher = closed.clone();
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        watcher.raise();
    });
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let ((output, writer), log) = (std::io::pipe()?, std::fs::File::create_new(log)?);
    let copier = std::thread::spawn(move || copy_scrubbed(output, log, &secrets));
    let spawn = |words: &[String]| -> std::io::Result<Child> {
        Command::new(&words[0])
            .args(&words[1..])
            .envs(&launch.env)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer.try_clone()?)
            .spawn()
    };
    let mut server = match spawn(&launch.command) {
        Ok(server) => server,
        Err(error) => return Ok(format!("could not be started ({}: {error})", launch.command[0])),
    };
    let is_starved = || {
        launch
            .min_free_memory_gb
            .zip(host::memory())
            .is_some_and(|(least, memory)| (memory.available as f64) < least * GB)
    };
    let ending = loop {
        match server.try_wait()? {
            // A command such as `docker run -d` returns while its server goes on.
            Some(status) if !status.success() || launch.stop.is_empty() => {
                break format!("ended with {status}");
            }
            _ if closed.is_raised() => break "was stopped".to_owned(),
            _ if is_starved() => break format!("{LOW_MEMORY} (min-free-memory-gb)"),
            _ => std::thread::sleep(POLL),
        }
    };
    let grace = if ending.starts_with(LOW_MEMORY) { Duration::ZERO } else { GRACE };
    if let Some(Ok(mut stopper)) = (!launch.stop.is_empty()).then(|| spawn(&launch.stop)) {
        wait_for(STOP_COMMAND_TIME, || !matches!(stopper.try_wait(), Ok(None)));
    }
    let _ = kill_process_group(Pid::from_child(&server), Signal::TERM);
    if !wait_for(grace, all_reaped) {
        wait_for(GRACE, || {
            let _ = kill_process_group(Pid::from_child(&server), Signal::KILL);
            for id in descendants(std::process::id())
                .into_iter()
                .filter_map(|id| Pid::from_raw(id as i32))
            {
                let _ = kill_process(id, Signal::KILL);
            }
            all_reaped()
        });
    }
    drop(writer);
    wait_for(Duration::from_secs(2), || copier.is_finished());
    Ok(ending)
}

pub fn wait_for(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}

fn all_reaped() -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            outcome => return outcome.is_err(),
        }
    }
}

pub fn descendants(root: u32) -> Vec<u32> {
    let parent = |id: u32| {
        Some((
            id,
            std::fs::read_to_string(format!("/proc/{id}/stat"))
                .ok()?
                .rsplit_once(')')?
                .1
                .split_whitespace()
                .nth(1)?
                .parse::<u32>()
                .ok()?,
        ))
    };
    let (all, mut found, mut next): (Vec<_>, _, _) =
        (host::process_ids().filter_map(parent).collect(), vec![root], 0);
    while let Some(&id) = found.get(next) {
        found.extend(all.iter().filter(|pair| pair.1 == id).map(|pair| pair.0));
        next += 1;
    }
    found.split_off(1)
}

/// Servers log their arguments, keys and all. A full disk must not block the server's output.
fn copy_scrubbed(output: PipeReader, mut log: std::fs::File, secrets: &Secrets) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    loop {
        let read = (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).unwrap_or(0);
        if line.is_empty() {
            return;
        }
        // A line that has not ended is cut between words, so that no secret is cut in two.
        let last_space = line.iter().rposition(u8::is_ascii_whitespace);
        let end = match last_space {
            Some(space) if read as u64 == LONGEST_LINE => space + 1,
            _ => line.len(),
        };
        let _ = log.write_all(secrets.scrub(&String::from_utf8_lossy(&line[..end])).as_bytes());
        line.drain(..end);
    }
}
