//! Fetches a metrics page, with different time limits for different uses.

use crate::model::failure::{Failure, FailureKind};
use crate::transport::{Client, Limits};
use anyhow::Result;
use std::time::Duration;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// A reading during a cell is not retried, because the next reading follows soon.
pub(super) const SAMPLE: Limits = Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::ZERO };

/// A cell's counters depend on the readings before and after the cell, so these readings get a second
/// attempt.
pub(super) const AROUND_CELL: Limits =
    Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::from_millis(300) };

pub(super) const FIRST_CONTACT: Limits =
    Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::from_secs(5) };

pub(super) fn fetch_text(client: &Client, path: &str, limits: Limits) -> Result<String, Failure> {
    match client.fetch(path, None, limits)? {
        page if page.status == 200 => Ok(String::from_utf8_lossy(&page.body).into()),
        page => Err(Failure::new(FailureKind::Http, format!("it answered {}", page.status))),
    }
}
