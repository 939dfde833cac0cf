//! Blocking requests for everything that is not load, over the same transport as the load.

use super::endpoint::Endpoint;
use super::pool::{Attempt, Demand, Pool};
use super::retry::{self, Setback};
use super::sink::Sink;
use super::socket::Arrival;
use crate::interrupt::Interrupt;
use crate::model::failure::{FailedTries, Failure, FailureKind};
use crate::sys;
use anyhow::Result;
use bytes::Bytes;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use serde_json::Value;
use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::LocalRuntime;

/// A response is abandoned after this many bytes, so that an endless response cannot fill the memory.
const LARGEST_PAGE: usize = 64 << 20;

/// A whole response.
#[derive(Default)]
pub struct Page {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Page {
    /// The body of a successful response, if it is JSON.
    pub fn json(&self) -> Option<Value> {
        if self.status != 200 {
            return None;
        }
        serde_json::from_slice(&self.body).ok()
    }
}

impl Sink for Page {
    fn head(&mut self, status: u16) {
        self.status = status;
    }

    fn data(&mut self, bytes: &[u8], _: Arrival) -> ControlFlow<()> {
        self.body.extend_from_slice(bytes);
        if self.body.len() > LARGEST_PAGE {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Response for Page {}

/// The sink that one attempt of a request is read into.
pub trait Response: Sink {
    /// Decides whether the attempt succeeded, given how its exchange ended.
    fn end(&mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        outcome
    }

    /// Whether the response's body says that the server is busy.
    fn asks_to_wait(&self) -> bool {
        false
    }
}

/// How long a request may take.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The time limit for one attempt.
    pub reply: Duration,
    /// The limit on the total of all pauses between retries of a temporary error.
    pub pauses: Duration,
}

#[derive(Clone)]
pub struct Client {
    pub endpoint: Arc<Endpoint>,
    pub interrupt: Interrupt,
    pool: Rc<Pool>,
    retried: Rc<RefCell<FailedTries>>,
    /// Extra headers, which override the endpoint's headers.
    headers: HeaderMap,
    runtime: Rc<LocalRuntime>,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>, interrupt: Interrupt) -> Result<Self> {
        let pool = Pool::new(endpoint.clone(), Demand::default());
        Ok(Self {
            endpoint,
            interrupt,
            pool,
            retried: Rc::default(),
            headers: HeaderMap::new(),
            runtime: sys::runtime()?.into(),
        })
    }

    /// A client on the same connections that also sends these headers.
    pub fn with_headers(&self, headers: Option<&HeaderMap>) -> Self {
        Self { headers: headers.cloned().unwrap_or_default(), ..self.clone() }
    }

    /// The attempts that failed and were retried since the last call to this method.
    pub fn take_retries(&self) -> FailedTries {
        self.retried.take()
    }

    /// Resolves `path` next to `/v1` instead of under it. Servers keep their own pages there.
    pub fn beside_api(&self, path: &str) -> String {
        let base = &self.endpoint.address.path;
        format!("{}{path}", base.strip_suffix("/v1").unwrap_or(base))
    }

    /// GETs `path`, or POSTs `body` to it.
    pub fn fetch(&self, path: &str, body: Option<Bytes>, limits: Limits) -> Result<Page, Failure> {
        let (page, outcome) = self.stream(path, body, limits, Page::default);
        outcome.map(|()| page)
    }

    /// Sends a request, with retries. Each attempt's response goes to a new sink. Returns the last sink.
    pub fn stream<S: Response>(
        &self,
        path: &str,
        body: Option<Bytes>,
        limits: Limits,
        new_sink: impl Fn() -> S,
    ) -> (S, Result<(), Failure>) {
        let mut time_for_pauses = limits.pauses;
        let mut tries = 0;
        loop {
            let mut sink = new_sink();
            let mut attempt = Attempt::default();
            let outcome = self.once(path, body.clone(), limits.reply, &mut attempt, &mut sink);
            let outcome = sink.end(outcome);
            tries += 1;
            let setback = if sink.asks_to_wait() {
                Some(Setback::Busy(None))
            } else {
                setback(&attempt, &outcome)
            };
            match setback.and_then(|setback| setback.pause_after(tries)) {
                Some(pause) if pause < time_for_pauses && !self.interrupt.is_raised() => {
                    time_for_pauses -= pause;
                    self.sleep_unless_interrupted(pause);
                    self.retried.borrow_mut().add(outcome.err());
                }
                _ => return (sink, outcome),
            }
        }
    }

    fn once(
        &self,
        path: &str,
        body: Option<Bytes>,
        limit: Duration,
        attempt: &mut Attempt,
        sink: &mut impl Sink,
    ) -> Result<(), Failure> {
        let uri = self
            .endpoint
            .uri(path)
            .map_err(|error| Failure::new(FailureKind::Connect, error.to_string()))?;
        let mut request = self.endpoint.request(&uri, body.map(Into::into));
        request.headers_mut().extend(self.headers.clone());
        let late =
            || Failure::new(FailureKind::Timeout, format!("no complete reply within {limit:?}"));
        self.runtime.block_on(async {
            self.pool.maintain();
            tokio::select! {
                outcome = self.pool.exchange(request.into(), attempt, sink) => outcome,
                () = tokio::time::sleep(limit) => Err(late()),
                () = self.interrupt.raised() => Err(Failure::new(FailureKind::Timeout, "interrupted")),
            }
        })
    }

    fn sleep_unless_interrupted(&self, pause: Duration) {
        self.runtime.block_on(async {
            let _ = tokio::time::timeout(pause, self.interrupt.raised()).await;
        });
    }
}

fn setback(attempt: &Attempt, outcome: &Result<(), Failure>) -> Option<Setback> {
    if let Some(head) = &attempt.rejection {
        let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let requested =
            header.and_then(|header| retry::parse_retry_after(header, jiff::Timestamp::now()));
        return Setback::of_status(head.status.as_u16(), requested);
    }
    match outcome {
        Err(failure) if failure.kind == FailureKind::Network => Some(Setback::Error),
        _ => None,
    }
}
