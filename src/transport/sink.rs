//! Where a response's bytes go, and how a connection can fail to deliver them.

use super::socket::Arrival;
use crate::model::failure::Failure;
use std::ops::ControlFlow;

/// Takes a response as it arrives.
pub trait Sink {
    fn head(&mut self, status: u16);

    /// A read is about to be made, whose time can hide that of fetching memory.
    fn prefetch(&self) {}

    /// `bytes` is a view of the read buffer. Breaking abandons the response.
    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()>;
}

/// Why an exchange did not reach the end of its response.
pub(super) enum Fault {
    /// The server had closed the connection and never read the request.
    Stale(Failure),
    /// The server reset the connection at once. It does so if it closes just as the request
    /// arrives, and may also do so after reading it: the two look the same from here.
    Reset(Failure),
    /// An HTTP/2 server promises that it did not process the request.
    Refused(Failure),
    Failed(Failure),
}
