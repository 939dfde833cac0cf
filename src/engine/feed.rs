//! Request bodies, built in advance on a separate thread.

use super::setup::Setup;
use crate::model::record::Phase;
use crate::model::time::Nanos;
use crate::sys::{clock, process};
use crate::workload::session::Session;
use anyhow::Result;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;
use tokio::sync::mpsc;

/// Jobs are passed in batches, so that taking a job rarely wakes the builder. At most four batches exist at
/// once: two queued, one in use and one being built.
const QUEUED_BATCHES: usize = 2;
/// A batch ends when its bodies reach this many bytes, which limits the memory that long prompts use.
const BATCH_BYTES: usize = 4 << 20;
/// Images are large and slow to generate, so the byte limits are multiplied by this for a workload with
/// images.
const IMAGE_BYTES_FACTOR: usize = 8;
/// Unless the byte limit ends it first, a batch has between `MIN_JOBS` and `MAX_JOBS` jobs.
const MIN_JOBS: usize = 16;
const MAX_JOBS: usize = 512;
/// The jobs that first fill a closed loop's slots form one batch, up to this many bytes of first turns. Their
/// later turns do not count, because they will all be in memory at once anyway.
const OPENING_BYTES: usize = 32 << 20;

/// The jobs of one phase, in order.
pub struct Feed {
    batches: mpsc::Receiver<Vec<Session>>,
    batch: std::vec::IntoIter<Session>,
}

impl Feed {
    /// Starts building up to `count` jobs, far enough ahead that every stream can take a job at the same
    /// time. `opening` jobs are sent at the very start. The thread returns the CPU time that it used.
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
        let batch_size = setup.streams().div_ceil(QUEUED_BATCHES).clamp(MIN_JOBS, MAX_JOBS);
        let bytes_factor = if workload.has_images() { IMAGE_BYTES_FACTOR } else { 1 };
        // Sessions keep their contexts, so building all of them first uses no extra memory.
        let opening_bytes = if setup.cell.load.session_slots().is_some() {
            usize::MAX
        } else {
            bytes_factor * OPENING_BYTES
        };
        let batch_bytes = bytes_factor * BATCH_BYTES;
        let builder = scope.spawn(move || {
            process::lower_priority();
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

/// Takes up to `size` jobs. The batch is empty when no jobs are left.
fn next_batch(
    jobs: &mut impl Iterator<Item = Result<Session>>,
    size: usize,
    most_bytes: usize,
    bytes_of: fn(&Session) -> usize,
) -> Result<Vec<Session>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < size && bytes < most_bytes {
        let Some(job) = jobs.next().transpose()? else { break };
        bytes += bytes_of(&job);
        batch.push(job);
    }
    Ok(batch)
}
