//! The client's measurements of its own performance.

use super::distribution::Distribution;
use crate::model::server::HttpVersion;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ClientReport {
    /// `kernel`, `process` or `mixed`.
    pub timestamp_source: Option<&'static str>,
    pub http: HttpVersion,
    pub streams_per_connection: Option<u32>,
    /// Whether one read, and so one timestamp, can serve several streams. This is so on a multiplexed
    /// connection.
    pub stamps_shared: bool,
    pub send_lag_ms: Option<Distribution>,
    /// How long a partly sent request waited before the client wrote the rest. None if no request waited.
    pub upload_wait_ms: Option<Distribution>,
    /// The distribution of each request's longest read lag.
    pub read_lag_ms: Option<Distribution>,
    pub merged_read_share: Option<f64>,
    /// The number of token events that got the timestamp of a later event, because the client read them late.
    pub late_events: u64,
    pub late_event_share: Option<f64>,
    /// The number of `late_events` that were a request's first event.
    pub late_first_events: u64,
    pub late_first_event_share: Option<f64>,
    /// The length of each pause in which the client did not run, for the worker with the most paused time.
    pub pauses_s: Vec<f64>,
    /// How long the server kept each successful reply's body open after its last event.
    pub end_wait_ms: Option<Distribution>,
    /// The time from the cell's first request to its last request, including the warm-up.
    #[serde(skip)]
    pub wall_s: Option<f64>,
    pub threads: Option<usize>,
    pub cpu_s: Option<f64>,
    /// The CPU time of the busiest worker thread, as a share of one core.
    pub busiest_thread_share: Option<f64>,
    pub late_share: Option<f64>,
    /// The share of time that a worker slept for read batching, for the worker that slept most.
    #[serde(rename = "nap_share")]
    pub batching_share: Option<f64>,
    /// The shortest TCP round trip between the client and the server.
    pub round_trip_ms: Option<f64>,
    pub connections_opened: Option<u64>,
    pub connect_ms_mean: Option<f64>,
    pub connect_ms_max: Option<f64>,
    pub stale_retries: Option<u64>,
    /// The number of `stale_retries` whose first attempt the server may have read.
    #[serde(rename = "doubtful_retries")]
    pub unsafe_retries: Option<u64>,
}
