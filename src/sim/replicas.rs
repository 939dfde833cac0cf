//! One or more engines behind a round-robin load balancer.

use super::batch::{Advance, Batch, Request, Totals};
use super::settings::Settings;
use crate::model::time::Nanos;

struct Replica<T> {
    batch: Batch<T>,
    /// When the replica must next be advanced. None while it is idle.
    wake: Option<Nanos>,
}

pub struct Replicas<T> {
    all: Vec<Replica<T>>,
    /// The replica that gets the next request.
    next: usize,
    /// When the first request arrived.
    started: Option<Nanos>,
    /// How long the engines had been running by then.
    age_at_start: Nanos,
}

impl<T> Replicas<T> {
    /// `seed` fixes the jitter. `age` is the time for which the engines have been running.
    pub fn new(settings: &Settings, seed: u64, age: Nanos) -> Self {
        let replica = |number: u32| {
            let is_last = number + 1 == settings.replicas;
            let slowdown = if is_last { settings.slow_replica } else { 1.0 };
            let seed = seed.wrapping_add(number.into());
            Replica { batch: Batch::new(settings.clone(), seed, slowdown), wake: None }
        };
        let all = (0..settings.replicas).map(replica).collect();
        Self { all, next: 0, started: None, age_at_start: age }
    }

    /// The totals of the first replica only, because a load balancer forwards `/metrics` to a single replica.
    pub fn totals(&self) -> Totals {
        self.all[0].batch.totals()
    }

    /// Whether the next request would be over `--queue-limit`.
    pub fn is_full(&self) -> bool {
        self.all[self.next].batch.is_full()
    }

    pub fn submit(&mut self, request: Request<T>, now: Nanos) {
        self.started.get_or_insert(now);
        let replica = &mut self.all[self.next];
        replica.batch.submit(request);
        replica.wake = replica.wake.or(Some(now));
        self.next = (self.next + 1) % self.all.len();
    }

    /// Drops the waiting requests whose owners have disconnected.
    pub fn drop_unwanted(&mut self, has_gone: impl Fn(&T) -> bool) {
        for replica in &mut self.all {
            replica.batch.drop_unwanted(&has_gone);
        }
    }

    /// When to call [`Self::advance`]. None while every replica is idle.
    pub fn wake(&self) -> Option<Nanos> {
        self.all.iter().filter_map(|replica| replica.wake).min()
    }

    /// Advances each replica that is due. `report` returns false for an owner that has disconnected.
    pub fn advance(&mut self, now: Nanos, mut report: impl FnMut(&T, Advance) -> bool) {
        let age = self.age_at_start + now.saturating_sub(self.started.unwrap_or(now));
        for replica in &mut self.all {
            if replica.wake.is_some_and(|wake| wake <= now) {
                replica.wake = replica.batch.advance(now, age, &mut report);
            }
        }
    }
}
