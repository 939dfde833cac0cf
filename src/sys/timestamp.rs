//! Reading a TCP socket together with the time at which the kernel received the bytes.

use crate::model::time::Nanos;
#[cfg(target_os = "linux")]
use crate::model::time::SECOND;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use tokio::io::ReadBuf;

/// Enables kernel receive timestamps. If that fails, reads have no timestamp.
pub fn enable(socket: BorrowedFd) {
    #[cfg(target_os = "linux")]
    {
        let on: libc::c_int = 1;
        let value = (&raw const on).cast();
        let size = size_of_val(&on) as libc::socklen_t;
        // SAFETY: `value` points at `size` readable bytes for the length of the call.
        unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_TIMESTAMPNS,
                value,
                size,
            )
        };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

/// Reads into `buffer`. Returns the byte count and the wall-clock timestamp of the last segment read.
pub fn receive(socket: BorrowedFd, buffer: &mut ReadBuf) -> io::Result<(usize, Option<Nanos>)> {
    // Space for one timestamp and its header, with the required alignment.
    let mut control = [0u64; 8];
    // SAFETY: the kernel only writes initialised bytes to the unfilled part of `buffer`, and says
    // how many. `message` points at locals that outlive the call; all-zero is a valid `msghdr`.
    unsafe {
        let unfilled = buffer.unfilled_mut();
        let mut part =
            libc::iovec { iov_base: unfilled.as_mut_ptr().cast(), iov_len: unfilled.len() };
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = &raw mut part;
        message.msg_iovlen = 1;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control) as _;
        let count = usize::try_from(recvmsg(socket, &mut message))
            .map_err(|_| io::Error::last_os_error())?;
        buffer.assume_init(count);
        buffer.advance(count);
        Ok((count, timestamp_of(&message)))
    }
}

/// glibc's own wrapper takes two atomic operations, to allow the cancellation of threads.
///
/// # Safety
/// The buffers that `message` points at must be writable.
unsafe fn recvmsg(socket: BorrowedFd, message: &mut libc::msghdr) -> isize {
    // SAFETY: the caller guarantees the buffers, and the other arguments are valid.
    unsafe {
        cfg_select! {
            target_os = "linux" => libc::syscall(libc::SYS_recvmsg, socket.as_raw_fd(), message, 0) as isize,
            _ => libc::recvmsg(socket.as_raw_fd(), message, 0),
        }
    }
}

/// # Safety
/// `message` must have been filled by `recvmsg`, and its control buffer must still be alive.
#[cfg(target_os = "linux")]
unsafe fn timestamp_of(message: &libc::msghdr) -> Option<Nanos> {
    // SAFETY: the header lies in the control buffer, and its type says that a `timespec` follows.
    let time = unsafe {
        let header = libc::CMSG_FIRSTHDR(message);
        let kind = header.as_ref().map(|header| (header.cmsg_level, header.cmsg_type))?;
        if kind != (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) {
            return None;
        }
        libc::CMSG_DATA(header).cast::<libc::timespec>().read_unaligned()
    };
    Some(time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

#[cfg(not(target_os = "linux"))]
unsafe fn timestamp_of(_: &libc::msghdr) -> Option<Nanos> {
    None
}

/// Whether bytes written to the socket have yet to be acknowledged by the peer.
pub fn has_unacknowledged(socket: BorrowedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int` through the pointer, or fails.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) == 0 && bytes > 0 }
}
