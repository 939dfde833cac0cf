//! Reading the engines' own metrics: from the server, or from the pages that `--metrics-url` names.

use super::fetch::{AROUND_CELL, FIRST_CONTACT, fetch_text};
use crate::error::usage;
use crate::interrupt::Interrupt;
use crate::kinds;
use crate::model::sample::EngineReading;
use crate::model::server::Identity;
use crate::transport::{Client, Endpoint, Limits};
use anyhow::Result;
use std::sync::Arc;

/// The pages of one server's metrics, each as an endpoint and a path.
#[derive(Clone)]
pub struct MetricsPages {
    pages: Vec<(Arc<Endpoint>, String)>,
    model: Option<String>,
}

/// Reads a server's metrics pages, on the thread that created the reader.
pub struct MetricsReader {
    pages: Vec<(Client, String)>,
    model: Option<String>,
}

impl MetricsPages {
    /// The `named` pages replace the server's own page, which would count the same requests again.
    pub fn new(client: &Client, server: &Identity, named: &[Arc<Endpoint>]) -> Self {
        let mut pages =
            Vec::from_iter(named.iter().map(|page| (page.clone(), page.address.path.clone())));
        if pages.is_empty() {
            let path = (kinds::of(server).metrics_path)(server);
            pages.push((client.endpoint.clone(), client.beside_api(&path)));
        }
        Self { pages, model: server.model.clone() }
    }

    pub fn reader(&self, interrupt: &Interrupt) -> Result<MetricsReader> {
        let mut pages = Vec::new();
        for (endpoint, path) in &self.pages {
            pages.push((Client::new(endpoint.clone(), interrupt.clone())?, path.clone()));
        }
        Ok(MetricsReader { pages, model: self.model.clone() })
    }
}

impl MetricsReader {
    /// Takes the reading before or after a cell.
    pub fn around_cell(&self) -> Option<EngineReading> {
        self.read(AROUND_CELL)
    }

    /// None unless every page has an engine's metrics, because a partial sum would be mistaken for the total.
    pub(super) fn read(&self, limits: Limits) -> Option<EngineReading> {
        let mut all = EngineReading::default();
        for (client, path) in &self.pages {
            let page = fetch_text(client, path, limits).ok()?;
            all.merge(kinds::read_metrics(&page, self.model.as_deref())?);
        }
        Some(all)
    }
}

/// Refuses a page of `--metrics-url` that cannot be read, or has no engine's metrics.
pub fn check(page: &Arc<Endpoint>, interrupt: &Interrupt) -> Result<()> {
    let address = &page.address;
    let client = Client::new(page.clone(), interrupt.clone())?;
    let text = fetch_text(&client, &address.path, FIRST_CONTACT).map_err(|failure| {
        usage!("--metrics-url {address}: {failure}; check its host, port and path")
    })?;
    match kinds::read_metrics(&text, None) {
        Some(_) => Ok(()),
        None => Err(usage!(
            "--metrics-url {address} has no metrics from an inference engine; check its port \
             and path"
        )),
    }
}
