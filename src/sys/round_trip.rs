//! The round-trip time that the kernel has measured on a TCP connection.

use std::os::fd::BorrowedFd;

/// The shortest round trip so far, in microseconds. Unlike the smoothed time, the shortest time includes no
/// delayed acknowledgement. None if the kernel does not report it.
#[cfg(target_os = "linux")]
pub fn shortest_us(socket: BorrowedFd) -> Option<u64> {
    use std::os::fd::AsRawFd;
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: all-zero is a valid `tcp_info`, and the kernel writes at most `size` bytes to it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let value = (&raw mut info).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut size);
        info
    };
    // The field stays 0 if the call fails, and is the largest number until there is a measurement.
    (1..u32::MAX).contains(&info.tcpi_min_rtt).then(|| info.tcpi_min_rtt.into())
}

#[cfg(not(target_os = "linux"))]
pub fn shortest_us(_: BorrowedFd) -> Option<u64> {
    None
}
