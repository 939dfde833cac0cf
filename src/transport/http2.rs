//! HTTP/2 on `h2`. Each connection is driven by its own task, and the connection's streams share its reads.

use super::payload::Payload;
use super::sink::{Fault, Sink};
use super::socket::{Stream, Wire, WriteMark};
use crate::model::failure::{Failure, FailureKind};
use bytes::Buf;
use h2::client::SendRequest;
use h2::{Ping, Reason, RecvStream};
use http::Request;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// The most streams on one connection. The connection's flow control window is divided among them.
pub const MAX_STREAMS_PER_CONNECTION: u32 = 1000;

/// The windows are so large that flow control never slows a server down. `h2` also derives its limit on small
/// buffered frames, such as tokens, from the connection's window.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

/// Releasing bytes to the window takes the connection's lock, so this many bytes are released at a time. All
/// streams together then hold back at most about a quarter of the window.
const RELEASED_AT_ONCE: usize = (CONNECTION_WINDOW / MAX_STREAMS_PER_CONNECTION / 4) as usize;

/// A server that has not answered the first ping within this time is assumed not to support HTTP/2.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP/2 connection. If it is shared, the pool holds one reference and each open stream holds another.
pub struct Connection {
    pub wire: Rc<Wire>,
    sender: SendRequest<Payload>,
}

impl Connection {
    pub async fn new(wire: Rc<Wire>, stream: Box<dyn Stream>) -> Result<Rc<Self>, Failure> {
        let open = async {
            let (sender, mut driver) = h2::client::Builder::new()
                .initial_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .enable_push(false)
                .handshake::<_, Payload>(stream)
                .await
                .ok()?;
            let mut ping = driver.ping_pong()?;
            tokio::task::spawn_local(driver);
            // The server's settings arrive before the pong. Without the server's stream limit, requests could
            // queue inside the client, and that wait would be counted as server latency.
            ping.ping(Ping::opaque()).await.ok()?;
            Some(Rc::new(Self { wire, sender }))
        };
        let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, open).await.ok().flatten();
        opened
            .ok_or_else(|| Failure::new(FailureKind::Connect, "the server does not support HTTP/2"))
    }

    pub fn is_open(&self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        !matches!(self.sender.clone().poll_ready(&mut cx), Poll::Ready(Err(_)))
    }

    /// How many more streams the connection can carry. The limit is `wanted`, or the server's limit if that
    /// is lower.
    pub fn free_streams(self: &Rc<Self>, wanted: usize) -> usize {
        let in_use = Rc::strong_count(self) - 1;
        self.sender.current_max_send_streams().min(wanted).saturating_sub(in_use)
    }

    pub async fn send(
        &self,
        request: Request<Payload>,
        sent: &mut WriteMark,
    ) -> Result<http::Response<RecvStream>, Fault> {
        let failure = |error: &h2::Error| Failure::from_error(FailureKind::Network, error);
        let (head, body) = request.into_parts();
        let mut sender =
            self.sender.clone().ready().await.map_err(|error| Fault::Refused(failure(&error)))?;
        *sent = self.wire.next_write();
        let (response, mut upload) = sender
            .send_request(Request::from_parts(head, ()), !body.has_remaining())
            .map_err(|error| Fault::Refused(failure(&error)))?;
        if body.has_remaining() {
            // If this fails, the response also fails and has a better error message.
            let _ = upload.send_data(body, true);
        }
        response.await.map_err(|error| {
            // RFC 9113, 8.7. `h2` gives a GOAWAY only to the streams above its last id.
            let was_refused = error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM);
            if error.is_remote() && was_refused {
                Fault::Refused(failure(&error))
            } else {
                Fault::Failed(failure(&error))
            }
        })
    }

    pub async fn read(&self, mut body: RecvStream, sink: &mut impl Sink) -> Result<(), Failure> {
        let truncated = |error| Failure::from_error(FailureKind::Truncated, &error);
        let mut unreleased = 0;
        while let Some(bytes) = body.data().await.transpose().map_err(truncated)? {
            if sink.data(&bytes, self.wire.latest()).is_break() {
                break;
            }
            unreleased += bytes.len();
            if unreleased >= RELEASED_AT_ONCE {
                body.flow_control()
                    .release_capacity(std::mem::take(&mut unreleased))
                    .map_err(truncated)?;
            }
        }
        Ok(())
    }
}
