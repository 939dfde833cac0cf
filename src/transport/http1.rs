//! HTTP/1.1 on hyper's connection-level API.
//!
//! The task that reads the response also drives the connection. hyper reads from the socket only after the
//! previous frame has been taken, so the wire's latest timestamp belongs to the current frame. The frame is
//! dropped before the next read, so hyper reuses its buffer. Between frames, whole chunks are read through
//! the [`Tap`].

use super::payload::Payload;
use super::sink::{Fault, Sink};
use super::socket::{Stream, UnansweredRequest, Wire, WriteMark};
use super::tap::Tap;
use crate::model::failure::{Failure, FailureKind};
use crate::model::time::{Nanos, SECOND};
use crate::sys::cache::prefetch_whole;
use crate::sys::clock;
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// A reset that arrives at least this long after the send is treated as the failure of a request in progress.
const LATE_RESET: Nanos = SECOND;

type HyperConnection = http1::Connection<TokioIo<Tap>, Full<Payload>>;

pub struct Connection {
    pub wire: Rc<Wire>,
    tap: Tap,
    sender: http1::SendRequest<Full<Payload>>,
    /// The driver is dropped when it finishes. That fails every request that is still waiting on it.
    driver: Option<HyperConnection>,
}

impl Connection {
    pub async fn new(wire: Rc<Wire>, stream: Box<dyn Stream>) -> Result<Self, Failure> {
        let tap = Tap::new(stream);
        let (sender, driver) = http1::handshake(TokioIo::new(tap.clone()))
            .await
            .map_err(|error| Failure::from_error(FailureKind::Connect, &error))?;
        Ok(Self { wire, tap, sender, driver: Some(driver) })
    }

    fn drive(&mut self, cx: &mut Context) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    /// False once the server's close has been seen.
    pub fn is_open(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Sends the request and returns the response's head. If this future is cancelled, only `sent` remains.
    pub async fn send(
        &mut self,
        request: Request<Payload>,
        sent: &mut WriteMark,
    ) -> Result<http::Response<Incoming>, Fault> {
        *sent = self.wire.next_write();
        let mut response = pin!(self.sender.send_request(request.map(Full::new)));
        let head = poll_fn(|cx| {
            self.drive(cx);
            response.as_mut().poll(cx)
        });
        let error = match head.await {
            Ok(head) => return Ok(head),
            Err(error) => error,
        };
        let failure = Failure::from_error(FailureKind::Network, &error);
        let Some(&sent_at) = sent.get() else { return Err(Fault::Stale(failure)) };
        if error.is_parse() || clock::now() - sent_at >= LATE_RESET {
            return Err(Fault::Failed(failure));
        }
        Err(match self.wire.fate_of_request().await {
            UnansweredRequest::Unread => Fault::Stale(failure),
            UnansweredRequest::Unknown => Fault::Reset(failure),
            UnansweredRequest::Read => Fault::Failed(failure),
        })
    }

    pub async fn read(&mut self, mut body: Incoming, sink: &mut impl Sink) -> Result<(), Failure> {
        let truncated =
            |error: &dyn std::error::Error| Failure::from_error(FailureKind::Truncated, error);
        let has_no_length = body.size_hint().exact().is_none();
        while let Some(frame) = poll_fn(|cx| self.poll_frame(&mut body, cx)).await {
            let Ok(bytes) = frame.map_err(|error| truncated(&error))?.into_data() else { continue };
            let mut control = sink.data(&bytes, self.wire.latest());
            if control.is_continue() && has_no_length && self.tap.is_between_chunks(&bytes) {
                drop(bytes);
                // The closure gets its own handles, so that a token never touches the connection's memory.
                let wire = &*self.wire;
                let tap = self.tap.clone();
                let sink = &mut *sink;
                let chunks = poll_fn(move |cx| {
                    prefetch_whole(wire);
                    tap.prefetch();
                    sink.prefetch();
                    tap.poll_chunks(cx, |chunk| sink.data(chunk, wire.latest()))
                });
                control = chunks.await.map_err(|error| truncated(&error))?;
            }
            if control.is_break() {
                self.driver = None;
                break;
            }
        }
        Ok(())
    }

    fn poll_frame(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        // Take the current frame first, because driving the connection may read past it.
        match Pin::new(&mut *body).poll_frame(cx) {
            Poll::Pending => {
                self.drive(cx);
                Pin::new(body).poll_frame(cx)
            }
            frame => frame,
        }
    }
}
