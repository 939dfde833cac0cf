//! Getting a request to the server and its bytes back, each with the time it arrived.
//!
//! Everything here belongs to one thread: a worker owns its [`Pool`] and the pool its connections.

mod client;
mod endpoint;
mod http1;
mod http2;
mod payload;
mod pool;
mod retry;
pub mod socket;
mod tap;
mod tls;
mod uploads;

pub use client::{Client, Limits, Response};
pub use endpoint::{Address, Endpoint};
pub use http2::MOST_STREAMS_PER_CONNECTION;
pub use payload::Payload;
pub use pool::{Attempt, Demand, Pool};
pub use socket::Arrival;
pub use tls::Trust;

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
enum Fault {
    /// The server had closed the connection and never read the request.
    Stale(Failure),
    /// The server reset the connection at once. It does so if it closes just as the request
    /// arrives, and may also do so after reading it: the two look the same from here.
    Reset(Failure),
    /// An HTTP/2 server promises that it did not process the request.
    Refused(Failure),
    Failed(Failure),
}
