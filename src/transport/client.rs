//! Blocking requests for everything that is not load, over the same transport as the load.

use super::{Arrival, Attempt, Demand, Endpoint, Pool, Sink};
use crate::interrupt::Interrupt;
use crate::record::{Failure, FailureKind};
use anyhow::Result;
use bytes::Bytes;
use serde_json::Value;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::LocalRuntime;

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
        (self.status == 200).then(|| serde_json::from_slice(&self.body).ok())?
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

pub struct Client {
    pub endpoint: Arc<Endpoint>,
    pub interrupt: Interrupt,
    pool: Rc<Pool>,
    runtime: LocalRuntime,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>, interrupt: Interrupt) -> Result<Self> {
        let pool = Pool::new(endpoint.clone(), Demand::default());
        Ok(Self { endpoint, interrupt, pool, runtime: crate::sys::runtime()? })
    }

    /// A path beside `/v1`, where servers keep their own pages.
    pub fn beside_api(&self, path: &str) -> String {
        let base = &self.endpoint.address.path;
        format!("{}{path}", base.strip_suffix("/v1").unwrap_or(base))
    }

    /// GETs `path`, or POSTs `body` to it.
    pub fn fetch(&self, path: &str, body: Option<Bytes>, limit: Duration) -> Result<Page, Failure> {
        let mut page = Page::default();
        self.stream(path, body, limit, &mut page)?;
        Ok(page)
    }

    pub fn stream(
        &self,
        path: &str,
        body: Option<Bytes>,
        limit: Duration,
        sink: &mut impl Sink,
    ) -> Result<(), Failure> {
        let uri = self
            .endpoint
            .uri(path)
            .map_err(|error| Failure::new(FailureKind::Connect, error.to_string()))?;
        let (request, mut attempt) = (self.endpoint.request(&uri, body), Attempt::default());
        let late =
            || Failure::new(FailureKind::Timeout, format!("no complete reply within {limit:?}"));
        self.runtime.block_on(async {
            self.pool.maintain();
            tokio::select! {
                outcome = self.pool.exchange(request.into(), &mut attempt, sink) => outcome,
                () = tokio::time::sleep(limit) => Err(late()),
                () = self.interrupt.raised() => Err(Failure::new(FailureKind::Timeout, "interrupted")),
            }
        })
    }
}
