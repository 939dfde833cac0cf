//! The client's account of itself, and whether it got into the figures.

use super::pooled::Pooled;
use crate::model::account::{PoolAccount, WorkerAccount};
use crate::model::folder::CellFile;
use crate::model::metric::{E2E, TTFT};
use crate::model::record::{Record, Status};
use crate::model::results::client::ClientReport;
use crate::model::results::distribution::ratio;
use crate::model::results::figures::Figures;
use crate::model::server::HttpVersion;
use crate::model::time::ms_of_micros;

/// A worker that uses more of a core than this has no room for a burst.
pub const BUSIEST_THREAD: f64 = 0.9;

/// A late event makes one gap too long and the next too short, so this share of them reaches p99.
/// The count keeps one hiccup of the host's from condemning a small cell.
const LATE_EVENTS: Threshold = Threshold { share: 0.004, count: 20, share_alone: 0.1 };
const LATE_FIRST_EVENTS: Threshold = Threshold { share: 0.01, count: 10, share_alone: 0.5 };

/// Passed by a share that is also a large enough count, or by a larger share whatever the count.
struct Threshold {
    share: f64,
    count: u64,
    share_alone: f64,
}

impl Threshold {
    /// The share, if it passes.
    fn passed_by(&self, count: u64, share: Option<f64>) -> Option<f64> {
        let least = if count >= self.count { self.share } else { self.share_alone };
        share.filter(|&share| share >= least)
    }
}

#[derive(Default)]
pub struct ClientTally {
    send_lag: Pooled,
    read_lag: Pooled,
    reads: u64,
    merged: u64,
    unstamped: u64,
    events: u64,
    late_events: u64,
    first_events: u64,
    late_first_events: u64,
    end_wait: Pooled,
}

impl ClientTally {
    pub fn add(&mut self, record: &Record) {
        let reads = record.reads;
        record.sent_us.inspect(|sent| self.send_lag.add(sent.saturating_sub(record.ready_us), 1));
        self.read_lag.add(reads.worst_lag_us, (reads.count > reads.unstamped).into());
        self.reads += u64::from(reads.count);
        self.merged += u64::from(reads.merged);
        self.unstamped += u64::from(reads.unstamped);
        self.events += record.events_us.len() as u64;
        self.late_events += u64::from(reads.late);
        self.first_events += u64::from(!record.events_us.is_empty());
        self.late_first_events += u64::from(reads.first_late);
        if record.status == Status::Ok {
            self.end_wait.add(reads.end_wait_us, 1);
        }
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
            late_events: self.late_events,
            late_event_share: ratio(self.late_events as f64, self.events as f64),
            late_first_events: self.late_first_events,
            late_first_event_share: ratio(self.late_first_events as f64, self.first_events as f64),
            end_wait_ms: self.end_wait.distribution(),
            ..ClientReport::default()
        };
        let Some(account) = &cell.account else { return report };
        let worst_share = |time: fn(&WorkerAccount) -> u64| {
            ratio(account.workers.iter().map(time).max()? as f64, account.wall_us as f64)
        };
        let mut pools = PoolAccount::default();
        account.workers.iter().for_each(|worker| pools.add(&worker.connections));
        let pauses = account.workers.iter().map(|worker| &worker.pauses_us);
        let pauses =
            pauses.max_by_key(|pauses| pauses.iter().map(|&us| u128::from(us)).sum::<u128>());
        ClientReport {
            pauses_s: pauses.into_iter().flatten().map(|&us| ms_of_micros(us) / 1e3).collect(),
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
            connect_ms_mean: ratio(ms_of_micros(pools.connect_us_total), pools.opened as f64),
            connect_ms_max: (pools.opened > 0).then(|| ms_of_micros(pools.connect_us_worst)),
            stale_retries: Some(pools.stale_retries),
            doubtful_retries: Some(pools.doubtful_retries),
            ..report
        }
    }
}

/// The signs that the client, and not the server, shaped the load.
pub fn evidence_against(client: &ClientReport, figures: &Figures, open_loop: bool) -> Vec<String> {
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let mut evidence = Vec::new();
    if let Some(share) = client.busiest_thread_share.filter(|&share| share > BUSIEST_THREAD) {
        evidence.push(format!("a worker thread used {} of a core", percent(share)));
    }
    if let (Some(lag), Some(e2e)) = (client.send_lag_ms, figures.of(&E2E)) {
        // Late sends distort an open loop's arrivals; in a closed one they leave slots idle.
        let first = figures.of(&TTFT).unwrap_or(e2e).p50;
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
    if let Some(late) = client.late_share.filter(|&late| late > 0.05) {
        let away = format!("a worker was away from its sockets for {} of the time", percent(late));
        match client.merged_read_share.filter(|&merged| merged > 0.02) {
            Some(merged) => evidence
                .push(format!("{away}, and {} of reads held several events", percent(merged))),
            None if client.stamps_shared || client.timestamp_source != Some("kernel") => {
                evidence.push(format!("{away}, with no kernel stamp for each stream"))
            }
            None => {}
        }
    }
    evidence
}

/// Tokens that were timed late. That is in the latencies, but the load was as asked.
pub fn late_events(client: &ClientReport) -> Option<String> {
    let all = LATE_EVENTS.passed_by(client.late_events, client.late_event_share);
    let first =
        LATE_FIRST_EVENTS.passed_by(client.late_first_events, client.late_first_event_share);
    let (share, which, figures) = match (all, first) {
        (Some(share), Some(_)) => (share, "tokens", "TTFT and the gaps"),
        (Some(share), None) => (share, "tokens", "the gaps"),
        (None, Some(share)) => (share, "first tokens", "TTFT"),
        (None, None) => return None,
    };
    Some(format!(
        "{:.1}% of {which} were read too late to be timed, which distorts {figures}",
        share * 100.0
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Reads;

    /// The evidence from 100 requests of 64 tokens, of which so many were read like this.
    fn evidence(requests: usize, reads: Reads) -> String {
        let mut tally = ClientTally::default();
        for index in 0..100 {
            let reads = if index < requests { reads } else { Reads::default() };
            tally.add(&Record { events_us: vec![0; 64], reads, ..Record::default() });
        }
        late_events(&tally.report(&CellFile::default())).unwrap_or_default()
    }

    #[test]
    fn late_reads_are_evidence_once_they_can_move_a_percentile() {
        let one_late = Reads { late: 1, ..Reads::default() };
        assert_eq!(evidence(8, one_late), "");
        assert!(evidence(64, one_late).starts_with("1.0% of tokens"));
        let first_late = Reads { first_late: true, ..one_late };
        assert_eq!(evidence(4, first_late), "");
        assert!(evidence(12, first_late).starts_with("12.0% of first tokens"));
        assert_eq!(evidence(100, Reads { count: 16, merged: 16, ..Reads::default() }), "");
    }
}
