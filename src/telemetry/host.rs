//! The machine that inferload runs on, and whether a server runs on it too.

use crate::model::gpu::GB;
use crate::model::host::Host;
use std::fs;
use std::net::{SocketAddr, UdpSocket};

pub fn describe() -> Host {
    let names = rustix::system::uname();
    Host {
        name: names.nodename().to_string_lossy().into(),
        system: [names.sysname(), names.release(), names.machine()]
            .map(|name| name.to_string_lossy())
            .join(" "),
        cpu: entry(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default(), "model name")
            .map(str::to_owned),
        cores: crate::sys::process::cores(),
        memory_gb: memory().map(|memory| memory.total as f64 / GB),
    }
}

/// In bytes.
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

fn entry<'a>(page: &'a str, name: &str) -> Option<&'a str> {
    page.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

pub fn memory() -> Option<Memory> {
    let page = fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |name| Some(entry(&page, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024);
    Some(Memory { total: bytes("MemTotal")?, available: bytes("MemAvailable")? })
}

pub fn process_ids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Whether an address is one of this host's, since only those can be bound. Nothing is sent.
pub fn owns(address: SocketAddr) -> bool {
    address.ip().is_loopback() || UdpSocket::bind((address.ip(), 0)).is_ok()
}

/// Whether a local port is held by a program that forwards it to another machine.
pub fn is_tunnel(port: u16) -> bool {
    const FORWARDERS: [&str; 8] =
        ["ssh", "sshd", "autossh", "kubectl", "oc", "socat", "cloudflared", "session-manager"];
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default())
        .concat();
    let listener = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        (fields.get(1)?.ends_with(&format!(":{port:04X}")) && *fields.get(3)? == "0A")
            .then_some(format!("socket:[{}]", fields.get(9)?))
    };
    let sockets: Vec<String> = tables.lines().filter_map(listener).collect();
    let forwards = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/comm"))
            .is_ok_and(|name| FORWARDERS.contains(&name.trim()))
    };
    let files = process_ids()
        .filter(forwards)
        .flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten());
    files
        .filter_map(|file| fs::read_link(file.ok()?.path()).ok())
        .any(|link| sockets.iter().any(|socket| link.as_os_str() == socket.as_str()))
}
