//! The machine that inferload runs on, and whether a server runs on it too.

use crate::model::gpu::GB;
use crate::model::host::Host;
use crate::sys::process;
use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;

/// Programs that forward a local port to another machine, as `/proc` names them.
const FORWARDERS: [&str; 8] =
    ["ssh", "sshd", "autossh", "kubectl", "oc", "socat", "cloudflared", "session-manager"];

/// The state of a listening socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// The host's memory, in bytes.
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

pub fn describe() -> Host {
    let cpu_page = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let names = rustix::system::uname();
    Host {
        name: names.nodename().to_string_lossy().into(),
        system: [names.sysname(), names.release(), names.machine()]
            .map(|name| name.to_string_lossy())
            .join(" "),
        cpu: entry(&cpu_page, "model name").map(str::to_owned),
        cores: process::cores(),
        memory_gb: memory().map(|memory| memory.total as f64 / GB),
    }
}

/// The value on the first line that reads `name: value`.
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

/// Whether an address belongs to this host. Only a local address can be bound. Nothing is sent.
pub fn owns(address: SocketAddr) -> bool {
    address.ip().is_loopback() || UdpSocket::bind((address.ip(), 0)).is_ok()
}

/// Whether a local port is held by a program that forwards it to another machine.
pub fn is_tunnel(port: u16) -> bool {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default())
        .concat();
    let sockets: Vec<PathBuf> = tables.lines().filter_map(|line| listener_on(port, line)).collect();
    let forwarders = process_ids().filter(|&id| is_forwarder(id));
    forwarders.flat_map(open_files).any(|file| sockets.contains(&file))
}

/// The name that a socket has among a process's open files. None unless this line of `/proc/net/tcp`
/// describes a socket that listens on the port.
fn listener_on(port: u16, line: &str) -> Option<PathBuf> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let local_address = *fields.get(1)?;
    let state = *fields.get(3)?;
    let inode = *fields.get(9)?;
    let listens = state == LISTENING && local_address.ends_with(&format!(":{port:04X}"));
    listens.then(|| format!("socket:[{inode}]").into())
}

fn is_forwarder(id: u32) -> bool {
    let name = fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
    FORWARDERS.contains(&name.trim())
}

fn open_files(id: u32) -> impl Iterator<Item = PathBuf> {
    let links = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten();
    links.filter_map(|link| fs::read_link(link.ok()?.path()).ok())
}
