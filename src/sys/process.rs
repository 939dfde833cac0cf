//! This process's resource limits, signals and CPU affinity.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io;

/// The soft limit on open files to use if there is no hard limit. Some systems refuse an unlimited soft limit
/// even then.
const FILES_IF_UNLIMITED: u64 = 1 << 20;

/// The descriptor table uses memory, so it is grown in advance to at most this many entries.
const MAX_RESERVED: u64 = 1 << 16;

/// Raises the soft limit on open files as far as it goes, and returns the limit then in force.
pub fn raise_open_files() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(FILES_IF_UNLIMITED);
    match setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit }) {
        Ok(()) => wanted,
        Err(_) => limit.current.unwrap_or(u64::MAX),
    }
}

/// Grows the descriptor table now. In a threaded process, each doubling waits for a kernel grace period of
/// several milliseconds, which would otherwise stall a worker during a measurement.
pub fn reserve_descriptors(count: u64) {
    // Failure only means that the table grows on demand.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), count.min(MAX_RESERVED) as i32);
}

/// The soft limit on open files, if there is one.
pub fn open_files_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Whether this process is set to ignore the signal.
pub fn ignores(signal: libc::c_int) -> bool {
    // SAFETY: all-zero is a valid `sigaction`. Given no new action, the call only writes the
    // present one to it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Restores the thread's earlier CPU affinity when it is dropped.
pub struct Pinned(#[cfg(target_os = "linux")] rustix::thread::CpuSet);

/// Restricts the calling thread to these CPUs. Threads that it starts while it is pinned inherit the
/// restriction.
#[cfg(target_os = "linux")]
pub fn pin(cpus: &[usize]) -> io::Result<Pinned> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let missing = || io::Error::other("this process has no such CPU");
    if cpus.iter().any(|&cpu| cpu >= CpuSet::MAX_CPU) {
        return Err(missing());
    }
    let pinned = Pinned(sched_getaffinity(None)?);
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    sched_setaffinity(None, &set).map_err(|_| missing())?;
    if sched_getaffinity(None)? == set { Ok(pinned) } else { Err(missing()) }
}

#[cfg(not(target_os = "linux"))]
pub fn pin(_: &[usize]) -> io::Result<Pinned> {
    Err(io::Error::other("pinning needs Linux"))
}

/// The CPUs that the calling thread may use.
#[cfg(target_os = "linux")]
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = rustix::thread::sched_getaffinity(None)?;
    Ok((0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

#[cfg(not(target_os = "linux"))]
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    Err(io::Error::other("pinning needs Linux"))
}

#[cfg(target_os = "linux")]
impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = rustix::thread::sched_setaffinity(None, &self.0);
    }
}

/// Permanently lowers the calling thread's scheduling priority. The thread still gets a tenth of a core that
/// other threads would fill, as a server on the same host may do. Only Linux can do this for a single thread.
pub fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
