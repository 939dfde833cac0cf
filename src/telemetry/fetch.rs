//! Fetching a page of metrics, with a time limit for each occasion.

use crate::model::failure::{Failure, FailureKind};
use crate::transport::{Client, Limits};
use anyhow::Result;
use std::time::Duration;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// A reading that is missed in mid-cell is followed by the next.
pub(super) const SAMPLE: Limits = Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::ZERO };

/// A cell's counters rest on the two readings around it, so those get a second try.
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
