//! Why a request, a check or a cell failed.

use serde::{Deserialize, Serialize};
use std::error::Error;
use std::fmt;
use std::iter::successors;

/// Begins the message of each failure to connect that is this machine's doing.
pub const OWN_LIMIT: &str = "the client has reached its own limit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// A cell's throughput fell away.
    Collapse,
    /// A server that inferload started has ended.
    Crash,
    OutOfMemory,
    /// The server cannot take what a cell asks for.
    Unsupported,
    /// A cell was not ready by its agreed start.
    Late,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub http_status: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, http_status: None, message: message.into() }
    }

    /// Describes an error with its causes, which is where libraries keep the telling part.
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

/// How many requests failed outside the measurement, and the latest reason that was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
