//! The process between inferload and a server that inferload starts.
//!
//! The supervisor reads a pipe that only inferload holds, so it notices when inferload ends for any reason.
//! It also adopts every orphaned process of the server, so it can end them all. A parent-death signal would
//! reach only the direct child.

use super::relatives::descendants;
use crate::interrupt::Interrupt;
use crate::model::gpu::GB;
use crate::model::launch::Launch;
use crate::secret::Secrets;
use crate::telemetry::host;
use anyhow::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Every wait in this module checks its condition this often.
const POLL: Duration = Duration::from_millis(25);
/// A plan's `stop` command gets this long before the signals are sent.
const STOP_COMMAND_TIME: Duration = Duration::from_secs(60);
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// SIGKILL is repeated for up to this long, until none of the server's processes is left.
const TIME_TO_KILL: Duration = Duration::from_secs(10);
/// The server's final output gets this long to reach the log.
const TIME_TO_COPY: Duration = Duration::from_secs(2);
/// The most bytes that are read as one line. Progress bars redraw one line for as long as a model loads.
const LONGEST_LINE: u64 = 1 << 20;

pub const LOW_MEMORY: &str = "was stopped because the host was out of memory";

/// The supervisor's instructions. They are sent through the pipe, so that no secret appears in its arguments.
#[derive(Serialize, Deserialize)]
pub struct SupervisorInstructions {
    pub launch: Launch,
    pub log: PathBuf,
    pub secrets: Secrets,
}

/// Runs the server until it ends or the pipe closes. Returns how the server ended.
pub fn supervise() -> Result<String> {
    let closed = Interrupt::on_signals()?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let SupervisorInstructions { launch, log, secrets } = serde_json::from_str(&line)?;
    raise_when_pipe_closes(closed.clone());
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (output, writer) = io::pipe()?;
    let log = File::create_new(log)?;
    let copier = std::thread::spawn(move || copy_scrubbed(output, log, &secrets));

    let mut server = match spawn(&launch.command, &launch, &writer) {
        Ok(server) => server,
        Err(error) => return Ok(format!("could not be started ({}: {error})", launch.command[0])),
    };
    let ending = watch(&mut server, &launch, &closed)?;
    if !launch.stop.is_empty()
        && let Ok(mut stopper) = spawn(&launch.stop, &launch, &writer)
    {
        wait_for(STOP_COMMAND_TIME, || has_exited(&mut stopper));
    }
    let grace = if ending.starts_with(LOW_MEMORY) { Duration::ZERO } else { GRACE };
    end_all(&server, grace);
    drop(writer);
    wait_for(TIME_TO_COPY, || copier.is_finished());
    Ok(ending)
}

fn raise_when_pipe_closes(closed: Interrupt) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        closed.raise();
    });
}

/// Starts one of the launch's commands, in a process group of its own.
fn spawn(words: &[String], launch: &Launch, output: &PipeWriter) -> io::Result<Child> {
    Command::new(&words[0])
        .args(&words[1..])
        .envs(&launch.env)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()
}

/// Waits until the server has ended or must be stopped, and says which.
fn watch(server: &mut Child, launch: &Launch, closed: &Interrupt) -> io::Result<String> {
    loop {
        if let Some(status) = server.try_wait()? {
            // A command such as `docker run -d` returns while its server keeps running.
            let has_detached = status.success() && !launch.stop.is_empty();
            if !has_detached {
                let ending =
                    status.code().map_or(status.to_string(), |code| format!("exit code {code}"));
                return Ok(format!("ended with {ending}"));
            }
        }
        if closed.is_raised() {
            return Ok("was stopped".to_owned());
        }
        if is_low_on_memory(launch) {
            return Ok(format!("{LOW_MEMORY} (min-free-memory-gb)"));
        }
        std::thread::sleep(POLL);
    }
}

fn is_low_on_memory(launch: &Launch) -> bool {
    let Some(least_gb) = launch.min_free_memory_gb else { return false };
    host::memory().is_some_and(|memory| (memory.available as f64) < least_gb * GB)
}

/// Sends SIGTERM to the server's process group. After `grace`, kills every remaining process, inside or
/// outside the group.
fn end_all(server: &Child, grace: Duration) {
    let group = Pid::from_child(server);
    let _ = kill_process_group(group, Signal::TERM);
    if wait_for(grace, all_reaped) {
        return;
    }
    wait_for(TIME_TO_KILL, || {
        let _ = kill_process_group(group, Signal::KILL);
        for id in descendants(std::process::id()) {
            if let Some(id) = Pid::from_raw(id as i32) {
                let _ = kill_process(id, Signal::KILL);
            }
        }
        all_reaped()
    });
}

/// A child whose status cannot be read counts as exited.
pub fn has_exited(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

/// Returns whether the condition became true within the limit.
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

/// Reaps the children that have ended, and says whether none is left.
fn all_reaped() -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return false,
            Err(_) => return true,
        }
    }
}

/// Copies the server's output to the log with secrets removed, because servers log their arguments, including
/// keys. Write errors are ignored, so that a full disk does not block the server's output.
fn copy_scrubbed(output: PipeReader, mut log: File, secrets: &Secrets) {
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
