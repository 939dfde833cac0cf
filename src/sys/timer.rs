//! A timer that is accurate to a few tens of microseconds. Tokio's own timer fires about a millisecond late.

use super::clock;
use crate::model::time::{Nanos, SECOND};
use std::io;

#[cfg(target_os = "linux")]
pub struct Timer(tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>);

#[cfg(target_os = "linux")]
impl Timer {
    pub fn new() -> io::Result<Self> {
        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
        use tokio::io::{Interest, unix::AsyncFd};
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // SAFETY: an `OwnedFd` keeps one open descriptor for as long as it lives.
        Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
    }

    /// Returns at `deadline`, and never before it.
    pub async fn sleep_until(&mut self, deadline: Nanos) -> io::Result<()> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
        if clock::now() >= deadline {
            return Ok(());
        }
        let tv_sec = (deadline / SECOND) as _;
        let tv_nsec = (deadline % SECOND) as _;
        let once = Itimerspec {
            it_interval: Timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: Timespec { tv_sec, tv_nsec },
        };
        // Setting the timer clears its expiry count, so it never has to be read.
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once)?;
        while clock::now() < deadline {
            self.0.readable().await?.clear_ready();
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Timer;

#[cfg(not(target_os = "linux"))]
impl Timer {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn sleep_until(&mut self, deadline: Nanos) -> io::Result<()> {
        while let Some(left @ 1..) = deadline.checked_sub(clock::now()) {
            tokio::time::sleep(std::time::Duration::from_nanos(left)).await;
        }
        Ok(())
    }
}
