//! Where a response's bytes go, and how a connection can fail to deliver them.

use super::socket::Arrival;
use crate::model::failure::Failure;
use std::ops::ControlFlow;

/// Takes a response as it arrives.
pub trait Sink {
    fn head(&mut self, status: u16);

    /// Called just before a read. The sink can prefetch memory here, because the read hides the fetch's
    /// latency.
    fn prefetch(&self) {}

    /// `bytes` is a slice of the read buffer. Returning `Break` abandons the response.
    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()>;
}

/// Why an exchange did not reach the end of its response.
pub(super) enum Fault {
    /// The server had closed the connection and never read the request.
    Stale(Failure),
    /// The server reset the connection immediately. That happens if the server closes just as the request
    /// arrives. It may also happen after the server has read the request. The client cannot distinguish the
    /// two cases.
    Reset(Failure),
    /// An HTTP/2 server guarantees that it did not process the request.
    Refused(Failure),
    Failed(Failure),
}
