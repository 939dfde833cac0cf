//! Reads whole chunks of a body directly from the stream underneath hyper.
//!
//! A token nearly always arrives as one read that holds one chunk. Passing the chunk through hyper's buffer,
//! state machine and channel costs more than the rest of the token path. A chunked body is still valid after
//! whole chunks are removed, so hyper does not notice. hyper handles everything else: the head, a chunk that
//! is split or has extensions, the end of the body, and any framing error.

use super::socket::Stream;
use crate::sys::cache::prefetch_whole;
use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most bytes that are read at a time. A chunk that does not fit is left to hyper.
const READ_BYTES: usize = 2048;

/// A chunk whose size has more hexadecimal digits than this is left to hyper too.
const MAX_SIZE_DIGITS: usize = 4;

/// A shared handle to a stream. hyper uses one clone as its stream, and the other clone bypasses hyper.
#[derive(Clone)]
pub struct Tap(Rc<RefCell<TapState>>);

struct TapState {
    stream: Box<dyn Stream>,
    /// Bytes that the tap read but that hyper must handle.
    left: Vec<u8>,
    /// The memory address just after the bytes that hyper last read. None if `left` still has bytes for
    /// hyper.
    read_end: Option<usize>,
    /// Whether the request is still being sent. Sending continues only while hyper is polled.
    is_writing: bool,
}

impl Tap {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self(Rc::new(RefCell::new(TapState {
            stream,
            left: Vec::new(),
            read_end: None,
            is_writing: false,
        })))
    }

    /// Whether the stream is at the start of a chunk. `frame` is the frame that hyper has just produced from
    /// a body with no content length.
    ///
    /// A frame is a slice of hyper's buffer, and it ends before the buffer's end only where a chunk ends. So
    /// if exactly two bytes follow the frame, they are the chunk's line ending. A copied frame would never
    /// pass this check.
    pub fn is_between_chunks(&self, frame: &[u8]) -> bool {
        let state = self.0.borrow();
        state.read_end == Some(frame.as_ptr_range().end.addr() + 2) && !state.is_writing
    }

    pub fn prefetch(&self) {
        prefetch_whole(&*self.0);
    }

    /// Passes chunks to `each` until it returns `Break`, or until bytes arrive that hyper must handle.
    pub fn poll_chunks(
        &self,
        cx: &mut Context,
        mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Poll<io::Result<ControlFlow<()>>> {
        let mut state = self.0.borrow_mut();
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        loop {
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut state.stream).poll_read(cx, &mut buffer))?;
            let mut bytes = buffer.filled();
            while let Some((chunk, rest)) = split_chunk(bytes) {
                bytes = rest;
                if each(chunk).is_break() {
                    return Poll::Ready(Ok(ControlFlow::Break(())));
                }
            }
            if !bytes.is_empty() || buffer.filled().is_empty() {
                state.left.extend_from_slice(bytes);
                return Poll::Ready(Ok(ControlFlow::Continue(())));
            }
        }
    }

    fn write<T>(&self, step: impl FnOnce(Pin<&mut dyn Stream>) -> Poll<T>) -> Poll<T> {
        let mut state = self.0.borrow_mut();
        let outcome = step(Pin::new(&mut *state.stream));
        state.is_writing = outcome.is_pending();
        outcome
    }
}

/// Splits a whole chunk with no extensions from the start of `bytes`. Returns its content and the remaining
/// bytes.
fn split_chunk(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut digits = 0;
    let mut size = 0;
    for &byte in bytes.iter().take(MAX_SIZE_DIGITS) {
        let Some(digit) = char::from(byte).to_digit(16) else { break };
        digits += 1;
        size = size * 16 + digit as usize;
    }
    if size == 0 {
        return None;
    }
    let (chunk, rest) = bytes[digits..].strip_prefix(b"\r\n")?.split_at_checked(size)?;
    Some((chunk, rest.strip_prefix(b"\r\n")?))
}

impl AsyncRead for Tap {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        state.read_end = None;
        if state.left.is_empty() {
            ready!(Pin::new(&mut state.stream).poll_read(cx, buffer))?;
        } else {
            let count = state.left.len().min(buffer.remaining());
            buffer.put_slice(state.left.drain(..count).as_slice());
        }
        state.read_end = state.left.is_empty().then(|| buffer.filled().as_ptr_range().end.addr());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.borrow().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use super::split_chunk;
    use crate::sys;
    use crate::transport::{Address, Arrival, Attempt, Demand, Endpoint, Pool, Sink, Trust};
    use std::io::{Read, Write};
    use std::ops::ControlFlow;

    #[test]
    fn only_a_whole_plain_chunk_is_split_off() {
        let bytes = b"A\r\n0123\r\n6789\r\n1";
        assert_eq!(split_chunk(bytes), Some((&bytes[3..13], &b"1"[..])));
        assert!((0..15).all(|cut| split_chunk(&bytes[..cut]).is_none()));
        for other in
            ["0\r\n\r\n", "\r\n\r\n", "1;a\r\nb\r\n", "1\nb\n", "1\r\nbc\r\n", "+1\r\nb\r\n"]
        {
            assert_eq!(split_chunk(other.as_bytes()), None, "{other:?}");
        }
    }

    impl Sink for Vec<u8> {
        fn head(&mut self, _: u16) {}

        fn data(&mut self, bytes: &[u8], _: Arrival) -> ControlFlow<()> {
            self.extend_from_slice(bytes);
            ControlFlow::Continue(())
        }
    }

    fn listen() -> (std::net::TcpListener, std::sync::Arc<Endpoint>) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = Address::parse(&listener.local_addr().unwrap().to_string()).unwrap();
        let endpoint =
            Endpoint::new(address, Default::default(), &Trust::System, &Default::default());
        (listener, endpoint.unwrap())
    }

    /// The bodies that two requests on one connection receive, if the server writes each reply in these
    /// parts.
    fn bodies(parts: &[&str]) -> [Option<String>; 2] {
        let (listener, endpoint) = listen();
        let parts: Vec<String> = parts.iter().map(|&part| part.to_owned()).collect();
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            drop(listener);
            socket.set_nodelay(true).unwrap();
            while socket.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {
                for part in &parts {
                    let _ = socket.write_all(part.as_bytes());
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
            }
        });
        let pool = Pool::new(endpoint.clone(), Demand::default());
        let runtime = sys::runtime().unwrap();
        [(); 2].map(|()| {
            let request = endpoint.request(&endpoint.uri("/").unwrap(), None).into();
            let mut body = Vec::new();
            runtime.block_on(pool.exchange(request, &mut Attempt::default(), &mut body)).ok()?;
            String::from_utf8(body).ok()
        })
    }

    const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

    #[test]
    fn a_body_is_the_same_wherever_it_is_cut_and_the_connection_is_kept() {
        // The second chunk's content looks like a chunk itself.
        let rest = "2\r\nbc\r\n8\r\n\r\n1\r\nx\r\n\r\n1;k=v\r\nd\r\n1\r\ne\r\n0\r\nt: 1\r\n\r\n";
        for cut in 0..rest.len() {
            let found = bodies(&[CHUNKED, "1\r\na\r\n", &rest[..cut], &rest[cut..]]);
            let body = Some("abc\r\n1\r\nx\r\nde".to_owned());
            assert_eq!(found, [body.clone(), body], "cut at {cut}");
        }
    }

    /// A sink that makes the server write the next chunk after each chunk arrives. It records whether each
    /// chunk was on the stack.
    struct LockStep {
        server: std::sync::mpsc::Receiver<std::net::TcpStream>,
        socket: Option<std::net::TcpStream>,
        were_on_the_stack: Vec<bool>,
    }

    impl Sink for LockStep {
        fn head(&mut self, _: u16) {}

        fn data(&mut self, bytes: &[u8], _: Arrival) -> ControlFlow<()> {
            let here = (&raw const bytes).addr();
            self.were_on_the_stack.push(bytes.as_ptr().addr().abs_diff(here) < 64 << 10);
            let next = if self.were_on_the_stack.len() < 4 { "1\r\na\r\n" } else { "0\r\n\r\n" };
            let socket = self.socket.get_or_insert_with(|| self.server.recv().unwrap());
            socket.write_all(next.as_bytes()).unwrap();
            ControlFlow::Continue(())
        }
    }

    /// If hyper copied its frames or read ahead, bodies would still be correct, only slower. No other test
    /// would notice.
    #[test]
    fn hyper_still_lets_every_chunk_after_the_first_be_read_around_it() {
        let (listener, endpoint) = listen();
        let (hand_over, server) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.set_nodelay(true).unwrap();
            assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
            socket.write_all(format!("{CHUNKED}1\r\na\r\n").as_bytes()).unwrap();
            hand_over.send(socket).unwrap();
        });
        let pool = Pool::new(endpoint.clone(), Demand::default());
        let request = endpoint.request(&endpoint.uri("/").unwrap(), None).into();
        let mut sink = LockStep { server, socket: None, were_on_the_stack: Vec::new() };
        let runtime = sys::runtime().unwrap();
        runtime.block_on(pool.exchange(request, &mut Attempt::default(), &mut sink)).unwrap();
        assert_eq!(sink.were_on_the_stack, [false, true, true, true]);
    }

    #[test]
    fn a_long_chunk_passes_bad_framing_fails_and_an_unchunked_body_is_left_alone() {
        let long = format!("1000\r\n{}\r\n", "b".repeat(4096));
        let found = bodies(&[CHUNKED, "1\r\na\r\n", &long, "1\r\nc\r\n", "0\r\n\r\n"]);
        assert_eq!(found[1], Some(format!("a{}c", "b".repeat(4096))));
        assert_eq!(bodies(&[CHUNKED, "1\r\na\r\n", "1\r\nbc\r\n0\r\n\r\n"])[0], None);
        let sized =
            bodies(&["HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n", "a\r\n", "1\r\nb\r\n"]);
        assert_eq!(sized[1].as_deref(), Some("a\r\n1\r\nb\r\n"));
        let stray_line_end = bodies(&["HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\na\r\n"]);
        assert_eq!(stray_line_end[0].as_deref(), Some("a"));
    }
}
