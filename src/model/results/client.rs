//! The client's account of itself.

use super::distribution::Distribution;
use crate::model::server::HttpVersion;
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
pub struct ClientReport {
    /// `kernel`, `process` or `mixed`.
    pub timestamp_source: Option<&'static str>,
    pub http: HttpVersion,
    pub streams_per_connection: Option<u32>,
    /// On a multiplexed connection one read, and so one stamp, can serve several streams.
    pub stamps_shared: bool,
    pub send_lag_ms: Option<Distribution>,
    /// Of a request that had begun to leave, for its turn to write more. None if none waited.
    pub upload_wait_ms: Option<Distribution>,
    /// Each request's worst.
    pub read_lag_ms: Option<Distribution>,
    pub merged_read_share: Option<f64>,
    /// Token events that were given a later one's time because the client was away.
    pub late_events: u64,
    pub late_event_share: Option<f64>,
    /// The same for requests' first events.
    pub late_first_events: u64,
    pub late_first_event_share: Option<f64>,
    /// The times that the client did not run, in the worker that lost most to them.
    pub pauses_s: Vec<f64>,
    /// How long the server kept each successful reply's body open after its last event.
    pub end_wait_ms: Option<Distribution>,
    /// From the cell's first request to its last, warm-up and all.
    #[serde(skip)]
    pub wall_s: Option<f64>,
    pub threads: Option<usize>,
    pub cpu_s: Option<f64>,
    /// Of one core.
    pub busiest_thread_share: Option<f64>,
    pub late_share: Option<f64>,
    /// Of its time, in the worker that napped most.
    #[serde(rename = "nap_share")]
    pub batching_share: Option<f64>,
    pub connections_opened: Option<u64>,
    pub connect_ms_mean: Option<f64>,
    pub connect_ms_max: Option<f64>,
    pub stale_retries: Option<u64>,
    /// Those of them that the server may have read the first time.
    #[serde(rename = "doubtful_retries")]
    pub unsafe_retries: Option<u64>,
}
