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
    /// What goes before a request's id in its `x-request-id`. None sends no such header.
    pub id_prefix: Option<String>,
    /// Whether a body is kept until its reply has ended, so that an error can be cleared of its text.
    pub keeps_bodies: bool,
    /// This worker's share of the cell's slots, by number. None is an open loop with no limit.
    pub slots: Option<Vec<u32>>,
    pub demand: Demand,
    /// Connections to open before the start.
    pub first_streams: usize,
    pub cpu: Option<usize>,
}
