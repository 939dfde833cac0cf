//! Why a request, a check or a cell failed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::fmt;
use std::iter::successors;

/// The prefix of the error message when a connection fails because of a limit on the client machine.
pub const OWN_LIMIT: &str = "the client has reached its own limit";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Connect,
    Tls,
    /// The connection broke before any reply.
    Network,
    /// A status other than 2xx.
    Http,
    /// An error in the body of a 2xx reply.
    ErrorEvent,
    /// A finish reason such as `abort`.
    Aborted,
    Truncated,
    Malformed,
    TooLarge,
    Timeout,
    Stall,
    /// The cell's throughput collapsed.
    Collapse,
    /// A server that inferload started has exited.
    Crash,
    OutOfMemory,
    /// The server does not support the cell's settings.
    Unsupported,
    /// The cell was not ready at its scheduled start time.
    Late,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub kind: FailureKind,
    pub http_status: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, http_status: None, message: message.into() }
    }

    /// Builds a failure from an error and its chain of causes. Libraries often put the useful detail in a
    /// cause.
    pub fn from_error(kind: FailureKind, error: &dyn Error) -> Self {
        let mut message = error.to_string();
        for cause in successors(error.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(kind, message)
    }
}

/// The number of requests that failed outside the measurement, and the most recent error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedTries {
    pub count: u64,
    pub error: Option<Failure>,
}

impl FailedTries {
    pub fn add(&mut self, error: Option<Failure>) {
        self.count += 1;
        self.error = error.or(self.error.take());
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.http_status {
            Some(status) if self.kind == FailureKind::Http => {
                write!(f, "HTTP {status}: {}", self.message)
            }
            _ => f.write_str(&self.message),
        }
    }
}
