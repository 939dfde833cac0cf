//! Request bodies, built ahead of need on a thread of their own.

use super::Setup;
use crate::model::record::Phase;
use crate::model::time::Nanos;
use crate::sys::clock;
use crate::workload::script::Job;
use anyhow::Result;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;
use tokio::sync::mpsc;

/// Jobs travel in batches, so that taking one rarely wakes the builder. At most four batches
/// exist at once: two queued, one in use and one being built.
const QUEUED_BATCHES: usize = 2;
/// A batch ends once its bodies come to this, which bounds the memory that long prompts take.
const BATCH_BYTES: usize = 8 << 20;
/// Short of that, it has between these numbers of jobs.
const FEWEST_JOBS: usize = 16;
const MOST_JOBS: usize = 512;

/// The jobs of one phase, in order.
pub struct Feed {
    batches: mpsc::Receiver<Vec<Job>>,
    batch: std::vec::IntoIter<Job>,
}

impl Feed {
    /// Starts building up to `count` jobs, with enough ahead for every stream to take one at once.
    /// The thread returns the CPU time that it used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &'scope Setup,
        phase: Phase,
        count: Option<u64>,
    ) -> (Self, ScopedJoinHandle<'scope, Result<Nanos>>) {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let workload = setup.workload;
        let shard = setup.shard;
        let batch_size = setup.streams().div_ceil(QUEUED_BATCHES).clamp(FEWEST_JOBS, MOST_JOBS);
        let builder = scope.spawn(move || {
            let mut jobs = workload.jobs(phase, count, shard)?;
            loop {
                let batch = next_batch(&mut jobs, batch_size)?;
                if batch.is_empty() || sender.blocking_send(batch).is_err() {
                    return Ok(clock::thread_cpu());
                }
            }
        });
        (Self { batches, batch: Vec::new().into_iter() }, builder)
    }

    pub fn wait_until_full(&self) {
        while self.batches.len() < QUEUED_BATCHES && !self.batches.is_closed() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub async fn next(&mut self) -> Option<Job> {
        if self.batch.len() == 0 {
            self.batch = self.batches.recv().await?.into_iter();
        }
        self.batch.next()
    }
}

/// Up to `size` jobs. It is empty when there are no more.
fn next_batch(jobs: &mut impl Iterator<Item = Result<Job>>, size: usize) -> Result<Vec<Job>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < size && bytes < BATCH_BYTES {
        let Some(job) = jobs.next().transpose()? else { break };
        bytes += job.body.len();
        batch.push(job);
    }
    Ok(batch)
}
