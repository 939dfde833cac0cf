//! The client's measurements of itself, and whether the client distorted the figures.

use super::pooled::Pooled;
use crate::model::account::{Account, PoolAccount, WorkerAccount};
use crate::model::folder::CellFile;
use crate::model::metric::{E2E, TTFT};
use crate::model::record::{Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::client::ClientReport;
use crate::model::results::distribution::ratio;
use crate::model::results::warning::ClientSymptom;
use crate::model::time::{ms_of_micros, seconds_of_micros};

/// A worker that uses more than this share of a core has no spare capacity for a burst.
pub const BUSIEST_THREAD: f64 = 0.9;

/// A late event makes one gap too long and the next gap too short, so this share of late events affects the
/// p99. The minimum count prevents one short delay on the host from raising a warning for a small cell.
const LATE_EVENTS: Threshold = Threshold { share: 0.004, count: 20, share_alone: 0.1 };
const LATE_FIRST_EVENTS: Threshold = Threshold { share: 0.01, count: 10, share_alone: 0.5 };

/// Late sends distort an open loop's arrivals if the p95 send lag exceeds both of these thresholds.
const OPEN_LAG_MS: f64 = 10.0;
const OPEN_LAG_SHARE_OF_TTFT: f64 = 0.1;
/// In a closed loop, late sends leave slots idle. This matters if the mean send lag exceeds both of these
/// thresholds.
const CLOSED_LAG_MS: f64 = 2.0;
const CLOSED_LAG_SHARE_OF_E2E: f64 = 0.05;

/// Waits in the middle of uploads matter if their p99 exceeds both of these thresholds.
const UPLOAD_WAIT_MS: f64 = 1.0;
const UPLOAD_WAIT_SHARE_OF_TTFT: f64 = 0.05;

/// A worker may leave its sockets unpolled for this share of the time.
const MAX_TIME_AWAY: f64 = 0.05;
/// A worker may exceed `MAX_TIME_AWAY` if its reads have kernel timestamps and at most this share of them is
/// merged.
const MAX_MERGED_READS: f64 = 0.02;

/// A threshold that is reached by `share` together with `count`, or by `share_alone` with any count.
struct Threshold {
    share: f64,
    count: u64,
    share_alone: f64,
}

impl Threshold {
    /// Returns the share if it reaches the threshold.
    fn passed_by(&self, count: u64, share: Option<f64>) -> Option<f64> {
        let min_share = if count >= self.count { self.share } else { self.share_alone };
        share.filter(|&share| share >= min_share)
    }
}

#[derive(Default)]
pub struct ClientTally {
    send_lag: Pooled,
    upload_wait: Pooled,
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
        if let Some(sent) = record.sent_us {
            self.send_lag.add(sent.saturating_sub(record.ready_us), 1);
            self.upload_wait.add(reads.upload_wait_us, 1);
        }
        let has_a_kernel_timestamp = reads.count > reads.unstamped;
        if has_a_kernel_timestamp {
            self.read_lag.add(reads.worst_lag_us, 1);
        }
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
            timestamp_source: self.timestamp_source(),
            http: cell.http,
            streams_per_connection: cell.streams_per_connection,
            stamps_shared: cell.streams_per_connection > Some(1),
            send_lag_ms: self.send_lag.distribution(),
            upload_wait_ms: self.upload_wait.distribution().filter(|wait| wait.max > 0.0),
            read_lag_ms: self.read_lag.distribution(),
            merged_read_share: ratio(self.merged as f64, self.reads as f64),
            late_events: self.late_events,
            late_event_share: ratio(self.late_events as f64, self.events as f64),
            late_first_events: self.late_first_events,
            late_first_event_share: ratio(self.late_first_events as f64, self.first_events as f64),
            end_wait_ms: self.end_wait.distribution(),
            ..ClientReport::default()
        };
        match &cell.account {
            Some(account) => with_account(report, account),
            None => report,
        }
    }

    fn timestamp_source(&self) -> Option<&'static str> {
        if self.reads == 0 {
            None
        } else if self.unstamped == 0 {
            Some("kernel")
        } else if self.unstamped == self.reads {
            Some("process")
        } else {
            Some("mixed")
        }
    }
}

/// Adds the load engine's statistics of its threads and connections to the report.
fn with_account(report: ClientReport, account: &Account) -> ClientReport {
    let worst_share = |time: fn(&WorkerAccount) -> u64| {
        ratio(account.workers.iter().map(time).max()? as f64, account.wall_us as f64)
    };
    let mut pools = PoolAccount::default();
    for worker in &account.workers {
        pools.add(&worker.connections);
    }
    let workers_cpu_us: u64 = account.workers.iter().map(|worker| worker.cpu_us).sum();
    ClientReport {
        pauses_s: pauses_of_worst_worker(account),
        wall_s: Some(seconds_of_micros(account.wall_us)),
        threads: Some(account.workers.len()),
        cpu_s: Some((account.support_cpu_us + workers_cpu_us) as f64 / 1e6),
        busiest_thread_share: worst_share(|worker| worker.cpu_us),
        late_share: worst_share(|worker| worker.late_us),
        batching_share: (account.workers.iter().filter_map(|worker| worker.batching_us).max())
            .and_then(|batched| ratio(batched as f64, account.wall_us as f64)),
        // The workers of several shards may be at different distances from the server.
        round_trip_ms: (account
            .workers
            .iter()
            .filter_map(|worker| worker.connections.round_trip_us))
        .max()
        .map(ms_of_micros),
        connections_opened: Some(pools.opened),
        connect_ms_mean: ratio(ms_of_micros(pools.connect_us_total), pools.opened as f64),
        connect_ms_max: (pools.opened > 0).then(|| ms_of_micros(pools.connect_us_worst)),
        stale_retries: Some(pools.stale_retries),
        unsafe_retries: Some(pools.unsafe_retries),
        ..report
    }
}

/// The length of each pause in seconds, for the worker with the most paused time.
fn pauses_of_worst_worker(account: &Account) -> Vec<f64> {
    let time_lost =
        |worker: &&WorkerAccount| worker.pauses_us.iter().copied().map(u128::from).sum::<u128>();
    let Some(worst) = account.workers.iter().max_by_key(time_lost) else { return Vec::new() };
    worst.pauses_us.iter().copied().map(seconds_of_micros).collect()
}

/// The evidence that the client affected the measurement.
pub fn symptoms(cell: &CellResult) -> Vec<ClientSymptom> {
    let client = &cell.client;
    let paused = (!client.pauses_s.is_empty())
        .then(|| ClientSymptom::Paused { seconds: client.pauses_s.clone() });
    let all = [
        paused,
        busy_thread(client),
        late_sends(cell),
        late_reads(client),
        late_tokens(client),
        slow_uploads(cell),
    ];
    all.into_iter().flatten().collect()
}

fn busy_thread(client: &ClientReport) -> Option<ClientSymptom> {
    let share_of_a_core = client.busiest_thread_share?;
    (share_of_a_core > BUSIEST_THREAD).then_some(ClientSymptom::BusyThread { share_of_a_core })
}

fn late_sends(cell: &CellResult) -> Option<ClientSymptom> {
    let lag = cell.client.send_lag_ms?;
    let e2e = cell.figures.of(&E2E)?;
    let matters = if cell.settings.load.is_open() {
        let ttft = cell.figures.of(&TTFT).unwrap_or(e2e);
        lag.p95 > (OPEN_LAG_SHARE_OF_TTFT * ttft.p50).max(OPEN_LAG_MS)
    } else {
        lag.mean > (CLOSED_LAG_SHARE_OF_E2E * e2e.mean).max(CLOSED_LAG_MS)
    };
    matters.then_some(ClientSymptom::LateSends { mean_ms: lag.mean, p95_ms: lag.p95 })
}

/// Kernel timestamps make a late read harmless, until the next token arrives before the read.
fn late_reads(client: &ClientReport) -> Option<ClientSymptom> {
    let share_of_time = client.late_share.filter(|&late| late > MAX_TIME_AWAY)?;
    let merged_reads = client.merged_read_share.filter(|&merged| merged > MAX_MERGED_READS);
    let lacks_timestamps = client.stamps_shared || client.timestamp_source != Some("kernel");
    (merged_reads.is_some() || lacks_timestamps)
        .then_some(ClientSymptom::LateReads { share_of_time, merged_reads })
}

fn slow_uploads(cell: &CellResult) -> Option<ClientSymptom> {
    let ttft = cell.figures.of(&TTFT).or(cell.figures.of(&E2E))?;
    let p99_ms = cell.client.upload_wait_ms?.p99;
    (p99_ms > (UPLOAD_WAIT_SHARE_OF_TTFT * ttft.p99).max(UPLOAD_WAIT_MS))
        .then_some(ClientSymptom::SlowUploads { p99_ms })
}

fn late_tokens(client: &ClientReport) -> Option<ClientSymptom> {
    let all = LATE_EVENTS.passed_by(client.late_events, client.late_event_share);
    let first =
        LATE_FIRST_EVENTS.passed_by(client.late_first_events, client.late_first_event_share);
    Some(ClientSymptom::LateTokens {
        share: all.or(first)?,
        affects_ttft: first.is_some(),
        affects_itl: all.is_some(),
    })
}
#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Reads;

    /// The symptom for 100 requests of 64 tokens, of which the first `requests` have these `reads`.
    fn evidence(requests: usize, reads: Reads) -> Option<ClientSymptom> {
        let mut tally = ClientTally::default();
        for index in 0..100 {
            let reads = if index < requests { reads } else { Reads::default() };
            tally.add(&Record { events_us: vec![0; 64], reads, ..Record::default() });
        }
        late_tokens(&tally.report(&CellFile::default()))
    }

    #[test]
    fn waits_within_uploads_are_evidence_once_they_are_a_part_of_the_tail() {
        let is_evidence = |upload_wait_us, ttft_ms: u64| {
            let mut tally = ClientTally::default();
            let reads = Reads { upload_wait_us, ..Reads::default() };
            tally.add(&Record { sent_us: Some(0), reads, ..Record::default() });
            let mut ttft = Pooled::default();
            ttft.add(ttft_ms * 1000, 1);
            let mut cell =
                CellResult { client: tally.report(&CellFile::default()), ..CellResult::default() };
            cell.figures.by_request.insert(TTFT.key, ttft.distribution());
            slow_uploads(&cell).is_some()
        };
        assert!(is_evidence(8000, 60));
        assert!(!is_evidence(8000, 2000));
        assert!(!is_evidence(500, 2));
    }

    #[test]
    fn late_reads_are_evidence_once_they_can_move_a_percentile() {
        let one_late = Reads { late: 1, ..Reads::default() };
        assert_eq!(evidence(8, one_late), None);
        let late = |share, affects_ttft, affects_itl| {
            Some(ClientSymptom::LateTokens { share, affects_ttft, affects_itl })
        };
        assert_eq!(evidence(64, one_late), late(0.01, false, true));
        let first_late = Reads { first_late: true, ..one_late };
        assert_eq!(evidence(4, first_late), None);
        assert_eq!(evidence(12, first_late), late(0.12, true, false));
        assert_eq!(evidence(100, Reads { count: 16, merged: 16, ..Reads::default() }), None);
    }
}
