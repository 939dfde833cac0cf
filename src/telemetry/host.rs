//! The machine that inferload runs on, and whether a server runs on it too.

use crate::model::gpu::GB;
use crate::model::host::Host;
use crate::sys::process;
use itertools::Itertools;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;

/// Programs that forward a local port to another machine, as `/proc` names them.
const FORWARDERS: [&str; 8] =
    ["ssh", "sshd", "autossh", "kubectl", "oc", "socat", "cloudflared", "session-manager"];

/// Programs that start or reach a server in a container, as `/proc` names them.
const CONTAINER_TOOLS: [&str; 4] = ["docker", "docker-proxy", "podman", "rootlessport"];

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
    Some(Memory {
        total: bytes_in(&page, "MemTotal")?,
        available: bytes_in(&page, "MemAvailable")?,
    })
}

/// The size on the line that reads `name: 123 kB`.
fn bytes_in(page: &str, name: &str) -> Option<u64> {
    Some(entry(page, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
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
    listeners(port).into_iter().any(|id| FORWARDERS.contains(&name_of(id).as_str()))
}

/// The ids of the processes that listen on a local port. Another user's processes are not visible.
pub fn listeners(port: u16) -> Vec<u32> {
    // A busy host has megabytes of sockets, so the tables are read line by line.
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::File::open);
    let lines = tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok));
    let sockets: Vec<PathBuf> = lines.filter_map(|line| listener_on(port, &line)).collect();
    process_ids().filter(|&id| open_files(id).any(|file| sockets.contains(&file))).collect()
}

/// The memory that these processes have allocated, in GB. Mapped files, such as weights, do not count. None if
/// the processes are gone, or only stand in front of the real server.
pub fn memory_of(ids: &[u32]) -> Option<f64> {
    let is_a_proxy = |name: &str| FORWARDERS.contains(&name) || CONTAINER_TOOLS.contains(&name);
    if ids.iter().any(|&id| is_a_proxy(&name_of(id))) {
        return None;
    }
    let bytes = |id| bytes_in(&fs::read_to_string(format!("/proc/{id}/status")).ok()?, "RssAnon");
    ids.iter().filter_map(bytes).sum1::<u64>().map(|bytes| bytes as f64 / GB)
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

fn name_of(id: u32) -> String {
    fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default().trim().to_owned()
}

fn open_files(id: u32) -> impl Iterator<Item = PathBuf> {
    let links = fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten();
    links.filter_map(|link| fs::read_link(link.ok()?.path()).ok())
}
