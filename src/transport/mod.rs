//! Sends requests to the server and receives the response bytes, each with its arrival time.
//!
//! Everything here belongs to one thread: a worker owns its [`Pool`], and the pool owns its connections.

mod client;
mod endpoint;
mod http1;
mod http2;
mod payload;
mod pool;
mod retry;
mod sink;
pub mod socket;
mod tap;
mod tls;
mod uploads;

pub use client::{Client, Limits, Response};
pub use endpoint::{Address, Endpoint};
pub use http2::MAX_STREAMS_PER_CONNECTION;
pub use payload::Payload;
pub use pool::{Attempt, Demand, Pool};
pub use sink::Sink;
pub use socket::Arrival;
pub use tls::Trust;
