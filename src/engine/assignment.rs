//! One worker's share of a cell.

use crate::model::cell::Cell;
use crate::transport::{Demand, Endpoint};
use http::{HeaderName, Uri};
use std::sync::Arc;

pub struct Assignment {
    pub cell: Cell,
    pub endpoint: Arc<Endpoint>,
    pub uri: Uri,
    pub session_headers: Vec<HeaderName>,
    /// The prefix of a request's id in its `x-request-id` header. If None, the header is not sent.
    pub id_prefix: Option<String>,
    /// Whether a body is kept until its reply has ended, so that quotes of it can be removed from an error.
    pub keeps_bodies: bool,
    /// The numbers of this worker's slots. None for an open loop with no concurrency limit.
    pub slots: Option<Vec<u32>>,
    pub demand: Demand,
    /// Connections to open before the start.
    pub first_streams: usize,
    pub cpu: Option<usize>,
}
