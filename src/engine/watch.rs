//! Time limits on requests in flight.
//!
//! A timer per request would have to be polled for every token, and the stall timer would have to be reset.
//! Instead, each request stores the time of its latest token, and its worker checks all requests a few dozen
//! times per second.

use crate::model::time::{MILLISECOND, Nanos};
use crate::sys::cache::prefetch_whole;
use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

/// How long a body may stay open after `[DONE]`. Waiting for its end allows the connection to be reused.
const GRACE_AFTER_DONE: Nanos = 250 * MILLISECOND;

/// Why the client ended a request before its reply was complete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overrun {
    TimedOut,
    Stalled,
    CutOff,
    Cancelled,
}

/// The times of one request in flight, which are checked against the time limits.
#[derive(Default)]
pub struct Watch {
    began: Cell<Nanos>,
    /// This field and `done_at` hold the time when the bytes were read, which may be long after they arrived.
    pub latest_token: Cell<Option<Nanos>>,
    pub done_at: Cell<Option<Nanos>>,
    verdict: Cell<Option<Overrun>>,
    waker: OnceCell<Waker>,
}

impl Watch {
    /// Ends the request, unless it has already finished or already has another verdict.
    pub fn end(&self, verdict: Overrun) {
        self.verdict.update(|earlier| earlier.or(Some(verdict)));
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }

    /// Cancels the request after `wait`, if no token has arrived by then.
    pub fn cancel_after(self: &Rc<Self>, wait: Nanos) {
        let watch = Rc::downgrade(self);
        tokio::task::spawn_local(async move {
            tokio::time::sleep(Duration::from_nanos(wait)).await;
            if let Some(watch) = watch.upgrade().filter(|watch| watch.latest_token.get().is_none())
            {
                watch.end(Overrun::Cancelled);
            }
        });
    }

    /// Runs `work`, which must stay on one task, until it ends or a verdict is reached.
    pub async fn guard<F: Future>(&self, mut work: Pin<&mut F>) -> Result<F::Output, Overrun> {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        self.waker.get_or_init(|| waker);
        poll_fn(|cx| {
            prefetch_whole(self);
            match (work.as_mut().poll(cx), self.verdict.get()) {
                (Poll::Pending, Some(verdict)) => Poll::Ready(Err(verdict)),
                (poll, _) => poll.map(Ok),
            }
        })
        .await
    }
}

/// The time limits, and a watch for each of a worker's requests in flight.
pub struct Watches {
    timeout: Nanos,
    stall_timeout: Nanos,
    all: RefCell<Vec<Weak<Watch>>>,
}

impl Watches {
    pub fn new(timeout: Nanos, stall_timeout: Nanos) -> Self {
        Self { timeout, stall_timeout, all: RefCell::default() }
    }

    pub fn add(&self, now: Nanos) -> Rc<Watch> {
        let watch = Rc::new(Watch { began: Cell::new(now), ..Watch::default() });
        self.all.borrow_mut().push(Rc::downgrade(&watch));
        watch
    }

    /// Extends every limit by `away`, a period that ended at `now` and in which the worker did not run.
    pub fn excuse(&self, away: Nanos, now: Nanos) {
        let shifted = |since: Nanos| now.min(since + away);
        for watch in self.all.borrow().iter().filter_map(Weak::upgrade) {
            watch.began.update(shifted);
            watch.latest_token.update(|since| since.map(shifted));
            watch.done_at.update(|since| since.map(shifted));
        }
    }

    /// Ends the requests that are over a limit. Returns how many have had a token since `before`.
    pub fn inspect(&self, before: Nanos, now: Nanos, cut_off: bool) -> u64 {
        let mut streaming = 0;
        self.all.borrow_mut().retain(|watch| {
            let Some(watch) = watch.upgrade() else { return false };
            streaming += u64::from(watch.latest_token.get() >= Some(before));
            let verdict = if cut_off { Some(Overrun::CutOff) } else { self.overrun(&watch, now) };
            let Some(verdict) = verdict else { return true };
            watch.end(verdict);
            false
        });
        streaming
    }

    fn overrun(&self, watch: &Watch, now: Nanos) -> Option<Overrun> {
        let over = |since: Option<Nanos>, limit| {
            since.is_some_and(|since| now.saturating_sub(since) > limit)
        };
        if over(watch.done_at.get(), GRACE_AFTER_DONE) {
            Some(Overrun::CutOff)
        } else if over(watch.latest_token.get(), self.stall_timeout) {
            Some(Overrun::Stalled)
        } else if over(Some(watch.began.get()), self.timeout) {
            Some(Overrun::TimedOut)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    #[test]
    fn time_away_counts_against_no_limit_and_the_rest_still_does() {
        let watches = Watches::new(5 * SECOND, 2 * SECOND);
        let streaming = watches.add(0);
        let queued = watches.add(0);
        streaming.latest_token.set(Some(SECOND));
        watches.excuse(60 * SECOND, 62 * SECOND);
        let verdicts_at = |second| {
            watches.inspect(0, second * SECOND, false);
            (streaming.verdict.get(), queued.verdict.get())
        };
        assert_eq!(verdicts_at(63), (None, None));
        assert_eq!(verdicts_at(64), (Some(Overrun::Stalled), None));
        assert_eq!(verdicts_at(66).1, Some(Overrun::TimedOut));
    }
}
