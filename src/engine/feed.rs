//! Request bodies, built ahead of need on a thread of their own.

use super::setup::Setup;
use crate::model::record::Phase;
use crate::model::time::Nanos;
use crate::sys::{clock, process};
use crate::workload::session::Session;
use anyhow::Result;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;
use tokio::sync::mpsc;

/// Jobs travel in batches, so that taking one rarely wakes the builder. At most four batches
/// exist at once: two queued, one in use and one being built.
const QUEUED_BATCHES: usize = 2;
/// A batch ends once its bodies come to this, which bounds the memory that long prompts take.
const BATCH_BYTES: usize = 4 << 20;
/// Images are large and slow to make, so this many times as many bytes of them are made ahead.
const ROOM_FOR_IMAGES: usize = 8;
/// Short of that, it has between these numbers of jobs.
const FEWEST_JOBS: usize = 16;
const MOST_JOBS: usize = 512;
/// The jobs that fill a closed loop's slots are one batch, up to this many bytes of first turns. Their
/// later turns do not count, as they will all be held at once anyway.
const OPENING_BYTES: usize = 32 << 20;

/// The jobs of one phase, in order.
pub struct Feed {
    batches: mpsc::Receiver<Vec<Session>>,
    batch: std::vec::IntoIter<Session>,
}

impl Feed {
    /// Starts building up to `count` jobs, with enough ahead for every stream to take one at once.
    /// `opening` of them are sent at the very start. The thread returns the CPU time that it used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &'scope Setup,
        phase: Phase,
        count: Option<u64>,
        opening: usize,
    ) -> (Self, ScopedJoinHandle<'scope, Result<Nanos>>) {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let workload = setup.workload;
        let shard = setup.shard;
        let batch_size = setup.streams().div_ceil(QUEUED_BATCHES).clamp(FEWEST_JOBS, MOST_JOBS);
        let room = if workload.has_images() { ROOM_FOR_IMAGES } else { 1 };
        // Sessions keep their contexts, so building them all first takes no more memory.
        let opening_bytes = if setup.cell.load.session_slots().is_some() {
            usize::MAX
        } else {
            room * OPENING_BYTES
        };
        let batch_bytes = room * BATCH_BYTES;
        let builder = scope.spawn(move || {
            process::evict();
            let mut jobs = workload.sessions(phase, count, shard)?;
            let mut batch = match opening {
                0 => next_batch(&mut jobs, batch_size, batch_bytes, Session::bytes)?,
                _ => next_batch(&mut jobs, opening, opening_bytes, Session::first_bytes)?,
            };
            while !batch.is_empty() && sender.blocking_send(batch).is_ok() {
                batch = next_batch(&mut jobs, batch_size, batch_bytes, Session::bytes)?;
            }
            Ok(clock::thread_cpu())
        });
        (Self { batches, batch: Vec::new().into_iter() }, builder)
    }

    pub fn wait_until_full(&self) {
        while self.batches.len() < QUEUED_BATCHES && !self.batches.is_closed() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub async fn next(&mut self) -> Option<Session> {
        if self.batch.len() == 0 {
            self.batch = self.batches.recv().await?.into_iter();
        }
        self.batch.next()
    }
}

/// Up to `size` jobs. It is empty when there are no more.
fn next_batch(
    jobs: &mut impl Iterator<Item = Result<Session>>,
    size: usize,
    most_bytes: usize,
    weigh: fn(&Session) -> usize,
) -> Result<Vec<Session>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < size && bytes < most_bytes {
        let Some(job) = jobs.next().transpose()? else { break };
        bytes += weigh(&job);
        batch.push(job);
    }
    Ok(batch)
}
