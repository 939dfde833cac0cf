//! The client's account of itself, and whether it got into the figures.

use super::distribution::{Distribution, Pooled, ratio};
use super::request::ms;
use super::result::Figures;
use crate::engine::account::WorkerAccount;
use crate::record::Record;
use crate::store::format::CellFile;
use crate::transport::{HttpVersion, PoolAccount};
use serde::Serialize;

/// A worker that uses more of a core than this has no room for a burst.
pub const BUSIEST_THREAD: f64 = 0.9;

#[derive(Clone, Default, Serialize)]
pub struct ClientReport {
    /// `kernel`, `process` or `mixed`.
    pub timestamp_source: Option<&'static str>,
    pub http: HttpVersion,
    /// Over HTTP/2 one read, and so one stamp, can serve several streams.
    pub stamps_shared: bool,
    pub send_lag_ms: Option<Distribution>,
    /// Each request's worst.
    pub read_lag_ms: Option<Distribution>,
    pub merged_read_share: Option<f64>,
    pub threads: Option<usize>,
    pub cpu_s: Option<f64>,
    /// Of one core.
    pub busiest_thread_share: Option<f64>,
    pub late_share: Option<f64>,
    pub connections_opened: Option<u64>,
    pub connect_ms_mean: Option<f64>,
    pub connect_ms_max: Option<f64>,
    pub stale_retries: Option<u64>,
}

#[derive(Default)]
pub struct ClientTally {
    send_lag: Pooled,
    read_lag: Pooled,
    reads: u64,
    merged: u64,
    unstamped: u64,
}

impl ClientTally {
    pub fn add(&mut self, record: &Record) {
        let reads = record.reads;
        record.sent_us.inspect(|sent| self.send_lag.add(sent.saturating_sub(record.ready_us), 1));
        self.read_lag.add(reads.worst_lag_us, (reads.count > reads.unstamped).into());
        self.reads += u64::from(reads.count);
        self.merged += u64::from(reads.merged);
        self.unstamped += u64::from(reads.unstamped);
    }

    pub fn report(&self, cell: &CellFile) -> ClientReport {
        let report = ClientReport {
            timestamp_source: match self.unstamped {
                _ if self.reads == 0 => None,
                0 => Some("kernel"),
                unstamped if unstamped == self.reads => Some("process"),
                _ => Some("mixed"),
            },
            http: cell.http,
            stamps_shared: cell.http == HttpVersion::Two,
            send_lag_ms: self.send_lag.distribution(),
            read_lag_ms: self.read_lag.distribution(),
            merged_read_share: ratio(self.merged as f64, self.reads as f64),
            ..ClientReport::default()
        };
        let Some(account) = &cell.account else { return report };
        let worst_share = |time: fn(&WorkerAccount) -> u64| {
            ratio(account.workers.iter().map(time).max()? as f64, account.wall_us as f64)
        };
        let mut pools = PoolAccount::default();
        account.workers.iter().for_each(|worker| pools.add(&worker.connections));
        ClientReport {
            threads: Some(account.workers.len()),
            cpu_s: Some(
                (account.support_cpu_us
                    + account.workers.iter().map(|worker| worker.cpu_us).sum::<u64>())
                    as f64
                    / 1e6,
            ),
            busiest_thread_share: worst_share(|worker| worker.cpu_us),
            late_share: worst_share(|worker| worker.late_us),
            connections_opened: Some(pools.opened),
            connect_ms_mean: ratio(ms(pools.connect_us_total), pools.opened as f64),
            connect_ms_max: (pools.opened > 0).then(|| ms(pools.connect_us_worst)),
            stale_retries: Some(pools.stale_retries),
            ..report
        }
    }
}

impl ClientReport {
    /// The signs that the client, and not the server, shaped the figures.
    pub fn evidence_against(&self, figures: &Figures, open_loop: bool) -> Vec<String> {
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        let mut evidence = Vec::new();
        if let Some(share) = self.busiest_thread_share.filter(|&share| share > BUSIEST_THREAD) {
            evidence.push(format!("a worker thread used {} of a core", percent(share)));
        }
        if let (Some(lag), Some(e2e)) = (self.send_lag_ms, figures.e2e_ms) {
            // Late sends distort an open loop's arrivals; in a closed one they leave slots idle.
            let first = figures.ttft_ms.unwrap_or(e2e).p50;
            if if open_loop {
                lag.p95 > (0.1 * first).max(10.0)
            } else {
                lag.mean > (0.05 * e2e.mean).max(2.0)
            } {
                evidence.push(format!(
                    "requests left {:.0} ms late on average and {:.0} ms at p95",
                    lag.mean, lag.p95
                ));
            }
        }
        // Kernel stamps make a late read harmless, until the next token overtakes it.
        if let Some(late) = self.late_share.filter(|&late| late > 0.05) {
            let away =
                format!("a worker was away from its sockets for {} of the time", percent(late));
            match self.merged_read_share.filter(|&merged| merged > 0.02) {
                Some(merged) => evidence
                    .push(format!("{away}, and {} of reads held several events", percent(merged))),
                None if self.stamps_shared || self.timestamp_source != Some("kernel") => {
                    evidence.push(format!("{away}, with no kernel stamp for each stream"))
                }
                None => {}
            }
        }
        evidence
    }
}
