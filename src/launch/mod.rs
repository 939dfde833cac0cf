//! A server that inferload has started. It is stopped when this is dropped.

mod log;
pub mod supervisor;

use crate::model::failure::{Failure, FailureKind};
use crate::model::launch::{Launch, Started};
use crate::plan::target::base_address;
use crate::secret::{self, Secrets};
use crate::server::kinds::{self, Sizes};
use crate::transport::Address;
use anyhow::{Context, Result};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use supervisor::{LOW_MEMORY, Orders, descendants, wait_for};

pub struct Process {
    pub address: Address,
    started: Started,
    log: PathBuf,
    /// None if it was never started.
    supervisor: Option<Child>,
    ending: Option<String>,
}

fn is_listening(address: &Address) -> bool {
    TcpStream::connect((address.host(), address.port())).is_ok()
}

impl Process {
    /// `log` is a path within the run's `folder`.
    pub fn start(launch: &Launch, folder: &Path, log: PathBuf, secrets: &Secrets) -> Result<Self> {
        let concrete = launch.on_port(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let (address, _) = base_address(&concrete.url)?;
        let started = Started {
            launch: secret::launch::public(launch, secrets),
            log: log.clone(),
            ..Started::default()
        };
        let mut process =
            Self { address, started, log: folder.join(log), supervisor: None, ending: None };
        if is_listening(&process.address) {
            process.ending = Some(format!(
                "was not started, because another program is listening on port {}",
                process.address.port()
            ));
            return Ok(process);
        }
        // Its own group, so that Ctrl-C reaches only inferload, which closes its connections first.
        let mut supervisor = Command::new(std::env::current_exe()?)
            .arg("supervise")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the supervisor")?;
        let orders = serde_json::to_string(&Orders {
            launch: concrete,
            log: process.log.clone(),
            secrets: secrets.clone(),
        })?;
        writeln!(supervisor.stdin.as_mut().context("the supervisor has no pipe")?, "{orders}")?;
        process.supervisor = Some(supervisor);
        Ok(process)
    }

    pub fn has_ended(&mut self) -> bool {
        if let Some(supervisor) = self.supervisor.as_mut().filter(|_| self.ending.is_none())
            && !matches!(supervisor.try_wait(), Ok(None))
        {
            let mut words = String::new();
            let _ = supervisor.stdout.take().map(|mut pipe| pipe.read_to_string(&mut words));
            self.ending =
                Some(if words.is_empty() { "ended".to_owned() } else { words.trim().to_owned() });
        }
        self.ending.is_some()
    }

    pub fn ids(&self) -> Vec<u32> {
        self.supervisor.as_ref().map(|supervisor| descendants(supervisor.id())).unwrap_or_default()
    }

    pub fn record(&self) -> Started {
        let Sizes { weights_gib, kv_gib, .. } = kinds::read_sizes(&log::head(&self.log));
        Started { weights_gib, kv_gib, ..self.started.clone() }
    }

    /// After something has failed: the server's part in it, if it has ended or run out of memory.
    pub fn post_mortem(&mut self) -> Option<Failure> {
        if !is_listening(&self.address) {
            wait_for(Duration::from_secs(15), || self.has_ended());
        }
        let (tail, ended) = (log::tail(&self.log), self.has_ended());
        let out_of_memory = log::says_out_of_memory(&tail)
            || self.ending.as_ref().is_some_and(|ending| ending.starts_with(LOW_MEMORY));
        let lines = Some(log::telling_lines(&tail))
            .filter(|lines| !lines.is_empty())
            .map(|lines| format!(": {lines}"));
        let message = format!(
            "the server {}{} (see {})",
            self.ending.as_deref().unwrap_or("ran out of memory"),
            lines.unwrap_or_default(),
            self.started.log.display()
        );
        (ended || out_of_memory).then(|| {
            Failure::new(
                if out_of_memory { FailureKind::OutOfMemory } else { FailureKind::Crash },
                message,
            )
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the pipe first, which is the order to stop.
        if self.supervisor.as_mut().is_some_and(|supervisor| supervisor.wait().is_ok()) {
            wait_for(Duration::from_secs(30), || !is_listening(&self.address));
        }
    }
}
