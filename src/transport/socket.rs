//! A TCP socket that knows when bytes really arrived, and when they were really written.

use super::uploads::{Progress, Uploads};
use crate::model::time::Nanos;
use crate::sys::{clock, round_trip, timestamp};
use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A reset may arrive a moment after a close, so the socket is checked after each of these pauses.
const RESET_PAUSES_MS: [u64; 5] = [0, 1, 4, 20, 75];

/// One read from a socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// The kernel's receive timestamp. If there is none, the time of the read.
    pub at: Nanos,
    /// How long the bytes waited to be read. None without a kernel timestamp.
    pub lag: Option<Nanos>,
    /// The sequence number of this read on its socket. It shows whether two events arrived in the same read.
    pub read: u64,
}

/// Receives the time just before a socket's next write.
pub type WriteMark = Rc<OnceCell<Nanos>>;

/// The state of a socket that stays accessible underneath TLS and HTTP.
pub struct Wire {
    stream: TcpStream,
    latest: Cell<Arrival>,
    mark: RefCell<Option<WriteMark>>,
    /// How a reset was reported. It is a broken pipe if the peer had closed before the reset.
    reset: Cell<Option<io::ErrorKind>>,
    write_failed: Cell<bool>,
    /// The queue in which this socket's writes take turns with the writes of other sockets.
    uploads: Option<Rc<Uploads>>,
    /// How long the latest request has waited in that queue since its first byte was written.
    upload_wait: Cell<Nanos>,
    waiting_since: Cell<Option<Nanos>>,
}

/// What happened to a request whose connection ended with no reply.
pub enum UnansweredRequest {
    /// The peer had closed before the whole request arrived.
    Unread,
    /// The peer closed cleanly, which it can do only if it has nothing left to read.
    Read,
    /// The peer reset the connection.
    Unknown,
}

impl Wire {
    pub fn new(stream: TcpStream, uploads: Option<Rc<Uploads>>) -> io::Result<Rc<Self>> {
        stream.set_nodelay(true)?;
        timestamp::enable(stream.as_fd());
        Ok(Rc::new(Self {
            stream,
            latest: Cell::default(),
            mark: RefCell::new(None),
            reset: Cell::new(None),
            write_failed: Cell::new(false),
            uploads,
            upload_wait: Cell::new(0),
            waiting_since: Cell::new(None),
        }))
    }

    pub fn latest(&self) -> Arrival {
        self.latest.get()
    }

    pub fn next_write(&self) -> WriteMark {
        self.mark.borrow_mut().get_or_insert_default().clone()
    }

    pub fn upload_wait(&self) -> Nanos {
        self.upload_wait.get()
    }

    pub fn round_trip_us(&self) -> Option<u64> {
        round_trip::shortest_us(self.stream.as_fd())
    }

    fn poll_turn_to_write(&self, cx: &mut Context) -> Poll<()> {
        let Some(uploads) = &self.uploads else { return Poll::Ready(()) };
        if self.mark.borrow().is_some() {
            self.upload_wait.set(0);
            self.waiting_since.set(None);
            return uploads.poll_turn(cx, Progress::Unsent);
        }
        let turn = uploads.poll_turn(cx, Progress::Begun);
        if turn.is_pending() {
            self.waiting_since.update(|since| since.or_else(|| Some(clock::now())));
        } else if let Some(since) = self.waiting_since.take() {
            self.upload_wait.update(|wait| wait + (clock::now() - since));
        }
        turn
    }

    /// Finds out whether the peer had read the request, after the connection closed with no reply.
    pub async fn fate_of_request(&self) -> UnansweredRequest {
        for pause_ms in RESET_PAUSES_MS {
            if pause_ms > 0 {
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            if let Ok(Some(error)) = self.stream.take_error() {
                self.note_reset(&error);
            }
            // A close acknowledges all data that had arrived by then. A reset acknowledges nothing.
            let closed_first = self.reset.get() != Some(io::ErrorKind::ConnectionReset);
            if self.write_failed.get()
                || (closed_first && timestamp::has_unacknowledged(self.stream.as_fd()))
            {
                return UnansweredRequest::Unread;
            }
            if self.reset.get().is_some() {
                return UnansweredRequest::Unknown;
            }
        }
        UnansweredRequest::Read
    }

    fn note_read(&self, wall_timestamp: Option<Nanos>) {
        let now = clock::now();
        let previous = self.latest.get();
        let timestamp =
            wall_timestamp.map(|wall| clock::from_wall(wall, now).clamp(previous.at, now));
        let at = timestamp.unwrap_or(now);
        let lag = timestamp.map(|at| now - at);
        self.latest.set(Arrival { at, lag, read: previous.read + 1 });
    }

    fn note_reset(&self, error: &io::Error) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        if self.reset.get().is_none() && matches!(error.kind(), BrokenPipe | ConnectionReset) {
            self.reset.set(Some(error.kind()));
        }
    }
}

pub struct Socket(pub Rc<Wire>);

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let wire = &self.0;
        loop {
            ready!(wire.stream.poll_read_ready(cx))?;
            let mut received = None;
            let outcome = wire.stream.try_io(Interest::READABLE, || {
                let (count, timestamp) = timestamp::receive(wire.stream.as_fd(), buffer)?;
                received = Some((count, timestamp));
                // A short read means that the socket is empty. Returning `WouldBlock` clears its readiness,
                // which saves a second system call.
                let emptied = count > 0 && buffer.remaining() > 0;
                if emptied { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (received, outcome) {
                (Some((0, _)), _) => return Poll::Ready(Ok(())),
                (Some((_, timestamp)), _) => {
                    wire.note_read(timestamp);
                    return Poll::Ready(Ok(()));
                }
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    wire.note_reset(&error);
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let wire = &self.0;
        loop {
            ready!(wire.stream.poll_write_ready(cx))?;
            ready!(wire.poll_turn_to_write(cx));
            if let Some(mark) = wire.mark.take() {
                mark.get_or_init(clock::now);
            }
            match wire.stream.try_write_vectored(parts) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => {
                    wire.write_failed.set(true);
                    return Poll::Ready(Err(error));
                }
                Ok(written) => {
                    if let Some(uploads) = &wire.uploads {
                        uploads.note_write(written);
                    }
                    return Poll::Ready(Ok(written));
                }
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The socket closes when its [`Wire`] is dropped. Sending our own close any sooner would
    /// count as unacknowledged data in [`Wire::fate_of_request`].
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// A [`Socket`], with or without TLS on top.
pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::MILLISECOND;
    use crate::sys;
    use std::future::poll_fn;

    #[test]
    fn a_wait_for_other_uploads_counts_only_once_a_request_has_begun() {
        sys::runtime().unwrap().block_on(async {
            let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let stream = TcpStream::connect(server.local_addr().unwrap()).await.unwrap();
            let uploads = Rc::<Uploads>::default();
            let wire = Wire::new(stream, Some(uploads.clone())).unwrap();
            let write_behind_another = async || {
                uploads.note_write(1 << 20);
                poll_fn(|cx| {
                    let written = Pin::new(&mut Socket(wire.clone())).poll_write(cx, b"x");
                    std::thread::sleep(Duration::from_millis(2));
                    written
                })
                .await
                .unwrap();
                wire.upload_wait()
            };
            for _request in 0..2 {
                wire.next_write();
                assert_eq!(write_behind_another().await, 0);
                assert!(write_behind_another().await >= 2 * MILLISECOND);
            }
        });
    }
}
