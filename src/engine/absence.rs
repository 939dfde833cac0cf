//! Absences are the times when a worker was not reading its sockets. This module records them, and finds the
//! tokens that got a late timestamp because of them.
//!
//! A late read is harmless until the stream's next token arrives. Both tokens then share the later timestamp.
//! Two tokens also share a timestamp when the server sends them together. The two cases differ in whether the
//! worker was absent at that time. The worker's timer shows that, and so does the time that any stream's
//! bytes waited to be read.

use crate::model::record::Reads;
use crate::model::time::{MILLISECOND, Nanos};
use crate::protocol::reply::Reply;
use std::cell::RefCell;
use std::collections::VecDeque;

/// The shortest wait that counts as an absence. It is far longer than a wake-up or a read batching sleep.
const SHORTEST_ABSENCE: Nanos = MILLISECOND;
/// With hundreds of streams, an ordinary round of reads can take up to this long.
const ROUND_OF_READS: Nanos = 2 * MILLISECOND;

/// This many absences cover several seconds of continuous lateness. Older absences are discarded.
const MAX_ABSENCES: usize = 2048;

/// An event that arrives this soon after the previous event cannot have a large timing error.
const SHORTEST_GAP: Nanos = 2 * MILLISECOND;

/// Events closer together than this are one burst.
const BURST_GAP: Nanos = MILLISECOND;

/// A server is assumed to send bursts if more than one event in this many follows a gap below `BURST_GAP`.
const EVENTS_PER_BURST_GAP: usize = 10;

/// Only the end of an absence is observed, starting when something first had to wait for the worker. So it is
/// enough to observe this share of the time that the merged events needed to accumulate.
const SEEN_SHARE: f64 = 0.25;

/// If the server sends bursts, only an absence of nearly a whole gap can have merged two bursts.
const SHARE_OF_GAP_IN_BURSTS: f64 = 0.9;

/// One or more overlapping waits for the worker.
#[derive(Clone, Copy)]
struct Absence {
    from: Nanos,
    until: Nanos,
    longest_wait: Nanos,
}

/// A worker's recent absences, oldest first.
pub struct Absences(RefCell<VecDeque<Absence>>);

impl Default for Absences {
    fn default() -> Self {
        Self(RefCell::new(VecDeque::with_capacity(MAX_ABSENCES)))
    }
}

impl Absences {
    /// Records that something was ready at `from` but was not handled until `now`.
    pub fn note(&self, from: Nanos, now: Nanos) {
        if now >= from + SHORTEST_ABSENCE {
            self.add(Absence { from, until: now, longest_wait: now - from });
        }
    }

    #[cold]
    fn add(&self, mut new: Absence) {
        let mut all = self.0.borrow_mut();
        // Overlap is measured from the start of the old absence. Otherwise a worker that is always slightly
        // behind would have one endless absence.
        while let Some(old) = all.pop_back_if(|old| new.from <= old.from + old.longest_wait) {
            new.from = new.from.min(old.from);
            new.until = new.until.max(old.until);
            new.longest_wait = new.longest_wait.max(old.longest_wait);
        }
        if all.len() == MAX_ABSENCES {
            all.pop_front();
        }
        all.push_back(new);
    }

    /// The longest wait that was in progress at this time, or 0 if there was none.
    fn wait_at(&self, at: Nanos) -> Nanos {
        let all = self.0.borrow();
        let first = all.partition_point(|absence| absence.until < at);
        let around = all.range(first..).take_while(|absence| absence.from <= at);
        around.map(|absence| absence.longest_wait).max().unwrap_or(0)
    }

    /// Counts the events of a finished reply that got a later event's timestamp because the worker was
    /// absent.
    pub fn mark_late_events(&self, reply: &Reply, sent: Nanos, reads: &mut Reads) {
        if self.0.borrow().back().is_none_or(|latest| latest.until < sent) {
            return;
        }
        let came_in_bursts = self.came_in_bursts(reply);
        let mut previous = None;
        for simultaneous_events in reply.events.chunk_by(|a, b| a.at == b.at) {
            let at = simultaneous_events[0].at;
            let gap = at.saturating_sub(previous.unwrap_or(sent));
            let overtaken = simultaneous_events.len() - 1;
            if overtaken > 0 && gap >= SHORTEST_GAP {
                let share_of_gap = if came_in_bursts {
                    SHARE_OF_GAP_IN_BURSTS
                } else {
                    SEEN_SHARE * overtaken as f64 / simultaneous_events.len() as f64
                };
                if self.wait_at(at) as f64 >= share_of_gap * gap as f64 {
                    reads.late += overtaken as u32;
                    reads.first_late |= previous.is_none();
                }
            }
            previous = Some(at);
        }
    }

    /// Whether the server sent tokens in bursts. Either the server reports speculative decoding, or enough
    /// gaps were short while the worker was not absent.
    fn came_in_bursts(&self, reply: &Reply) -> bool {
        let figures = reply.statistics.figures();
        if figures.steps.is_some() && figures.drafts.is_some() {
            return true;
        }
        let close = reply.events.windows(2).filter(|pair| pair[1].at < pair[0].at + BURST_GAP);
        let attended = close.filter(|pair| self.wait_at(pair[1].at) < ROUND_OF_READS).count();
        attended * EVENTS_PER_BURST_GAP > reply.events.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::api::chat;

    /// The number of late events, and whether the first event is late. Times are in milliseconds.
    fn late(events: &[u64], waits: &[(u64, u64)]) -> (u32, bool) {
        let mut reply = Reply::new(&chat::API, None);
        reply.status = 200;
        for at in events {
            reply.feed(b"data: {\"choices\":[{\"text\":\"a\"}]}\n\n", at * MILLISECOND);
        }
        let absences = Absences::default();
        for (from, until) in waits {
            absences.note(from * MILLISECOND, until * MILLISECOND);
        }
        let mut reads = Reads::default();
        absences.mark_late_events(&reply, 0, &mut reads);
        (reads.late, reads.first_late)
    }

    #[test]
    fn events_that_share_a_timestamp_are_late_only_if_the_worker_was_absent() {
        let merged = [10, 20, 40, 40, 50];
        assert_eq!(late(&merged, &[(38, 41)]), (1, false));
        assert_eq!(late(&merged, &[(12, 19), (39, 41), (44, 52)]), (0, false));
        assert_eq!(late(&[10, 20, 30, 40], &[(20, 29)]), (0, false));
        assert_eq!(late(&[30, 30, 30, 40], &[(11, 31)]), (2, true));
        assert_eq!(late(&[1, 2, 6, 6, 6, 6, 7], &[(3, 6)]), (3, false));
    }

    #[test]
    fn server_bursts_and_proxy_buffering_are_not_blamed_on_the_worker() {
        let bursts = [20, 40, 40, 40, 60, 60, 60, 80, 80, 80];
        assert_eq!(late(&bursts, &[(58, 66)]), (0, false));
        assert_eq!(late(&[200; 20], &[(195, 215)]), (0, false));
    }

    #[test]
    fn a_worker_that_is_always_slightly_behind_has_no_long_absence() {
        let waits: Vec<_> = (0..300).map(|at| (at, at + 6)).collect();
        assert_eq!(late(&[100, 200, 200, 300], &waits), (0, false));
    }
}
