//! Looking inside the server while a cell runs. Each source is sampled on a thread of its own, so
//! that a slow one delays neither the other nor the load.

pub mod dcgm;
pub mod host;
mod nvml;
pub mod source;

use crate::interrupt::Interrupt;
use crate::model::failure::{Failure, FailureKind};
use crate::model::sample::{EngineReading, Sample};
use crate::model::time::{self, Nanos, SECOND};
use crate::server::kinds;
use crate::sys::clock;
use crate::transport::{Client, Endpoint, Limits};
use anyhow::Result;
use source::GpuSource;
use std::sync::{Arc, mpsc};
use std::thread::{Scope, Thread};
use std::time::Duration;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// GPUs are read this many times for each scrape of the engine, since that costs the server nothing.
const GPU_READINGS_PER_SCRAPE: u64 = 4;

/// A reading that is missed in mid-cell is followed by the next.
const SAMPLE: Limits = Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::ZERO };
/// A cell's counters rest on the two readings around it, so those get a second try.
const AROUND_CELL: Limits = Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::from_millis(300) };
const FIRST_CONTACT: Limits = Limits { reply: SCRAPE_TIMEOUT, pauses: Duration::from_secs(5) };

fn fetch_text(client: &Client, path: &str, limits: Limits) -> Result<String, Failure> {
    match client.fetch(path, None, limits)? {
        page if page.status == 200 => Ok(String::from_utf8_lossy(&page.body).into()),
        page => Err(Failure::new(FailureKind::Http, format!("it answered {}", page.status))),
    }
}

/// The engine's own figures before or after a cell, if it serves any.
pub fn scrape(client: &Client, model: Option<&str>) -> Option<EngineReading> {
    read_engine(client, model, AROUND_CELL)
}

fn read_engine(client: &Client, model: Option<&str>, limits: Limits) -> Option<EngineReading> {
    kinds::read_metrics(&fetch_text(client, &client.beside_api("/metrics"), limits).ok()?, model)
}

/// The sampling threads of one cell. They end when this is dropped.
pub struct Sampler {
    /// Samples whose times are still on the monotonic clock.
    samples: mpsc::Receiver<Sample>,
    stop: Interrupt,
    threads: Vec<Thread>,
}

impl Sampler {
    /// With a period of 0 the engine is left alone, and GPUs are read four times a second.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        engine: Option<(Arc<Endpoint>, Option<String>)>,
        gpus: Option<&'scope GpuSource>,
        period: Nanos,
    ) -> Self {
        let ((sender, samples), stop) = (mpsc::channel(), Interrupt::default());
        let mut threads = Vec::new();
        if let Some((endpoint, model)) = engine.filter(|_| period > 0) {
            let (sender, stop) = (sender.clone(), stop.clone());
            let work = move || -> Result<()> {
                let client = Client::new(endpoint, stop.clone())?;
                repeat(period, &stop, &sender, || Sample {
                    engine: read_engine(&client, model.as_deref(), SAMPLE),
                    ..Sample::default()
                });
                Ok(())
            };
            threads.push(scope.spawn(work).thread().clone());
        }
        if let Some(gpus) = gpus {
            let (stop, period) =
                (stop.clone(), if period > 0 { period } else { SECOND } / GPU_READINGS_PER_SCRAPE);
            let work = move || {
                gpus.reader(&stop).map(|read| {
                    repeat(period, &stop, &sender, || Sample { gpus: read(), ..Sample::default() })
                })
            };
            threads.push(scope.spawn(work).thread().clone());
        }
        Self { samples, stop, threads }
    }

    /// The samples taken since the last call, timed from `origin`.
    pub fn take(&self, origin: Nanos) -> impl Iterator<Item = Sample> {
        self.samples.try_iter().filter_map(move |sample| {
            Some(Sample { at_us: sample.at_us.checked_sub(time::micros(origin))?, ..sample })
        })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop.raise();
        self.threads.iter().for_each(Thread::unpark);
    }
}

/// Rests for the whole period between readings, so that a slow server is never asked non-stop.
fn repeat(
    period: Nanos,
    stop: &Interrupt,
    samples: &mpsc::Sender<Sample>,
    read: impl Fn() -> Sample,
) {
    // The first comes sooner, so that a short cell has one.
    std::thread::park_timeout(Duration::from_nanos(period / 4));
    while !stop.is_raised() {
        let sample = read();
        if sample.engine.is_some() || !sample.gpus.is_empty() {
            let _ = samples.send(Sample { at_us: time::micros(clock::now()), ..sample });
        }
        std::thread::park_timeout(Duration::from_nanos(period));
    }
}
