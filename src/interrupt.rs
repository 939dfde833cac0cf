//! Ctrl-C, SIGTERM and SIGHUP, as a flag that long waits check.

use crate::sys::process;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::low_level::pipe;
use std::io::{PipeReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The exit code that a shell reports for a process that Ctrl-C ended: 128 plus the number of SIGINT.
pub const EXIT_CODE: u8 = 130;

/// A signal that is repeated within this time counts once. `timeout` and other wrappers send one signal
/// twice, faster than a person can.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// A task that waits for the flag checks it this often.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// The first signal raises the flag. A second Ctrl-C ends the process at once.
    pub fn on_signals() -> std::io::Result<Self> {
        let interrupt = Self::default();
        let (signalled, signals) = std::io::pipe()?;
        let is_second = raised_after_duplicates(signalled)?;
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // The program that started this process, such as `nohup`, wants it to survive the signal.
            if process::ignores(signal) {
                continue;
            }
            if signal == SIGINT {
                flag::register_conditional_shutdown(signal, EXIT_CODE.into(), is_second.clone())?;
            }
            flag::register(signal, interrupt.0.clone())?;
            pipe::register(signal, signals.try_clone()?)?;
        }
        // With SIGXFSZ handled, a file size limit causes a write error instead of killing the process.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(interrupt)
    }

    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub async fn raised(&self) {
        while !self.is_raised() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns a flag that is raised `DUPLICATE_WINDOW` after the first byte arrives on the pipe.
fn raised_after_duplicates(mut signalled: PipeReader) -> std::io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let raised = flag.clone();
    std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
        while signalled.read_exact(&mut [0]).is_ok() {
            std::thread::sleep(DUPLICATE_WINDOW);
            raised.store(true, Ordering::Relaxed);
        }
    })?;
    Ok(flag)
}
