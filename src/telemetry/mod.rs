//! Samples the server's metrics and its GPUs while a cell runs. Each source has its own thread, so that a
//! slow source delays neither the other source nor the load.

pub mod dcgm;
mod fetch;
pub mod host;
pub mod metrics;
mod nvml;
pub mod source;

use crate::interrupt::Interrupt;
use crate::model::sample::Sample;
use crate::model::time::{self, Nanos, SECOND};
use crate::sys::clock;
use anyhow::Result;
use fetch::SAMPLE;
use metrics::MetricsPages;
use source::GpuSource;
use std::sync::mpsc;
use std::thread::{Scope, Thread};
use std::time::Duration;

/// GPUs are read this many times per scrape of the engine, because reading them costs the server nothing.
const GPU_READINGS_PER_SCRAPE: u64 = 4;
/// The wait before the first reading is the period divided by this, so that even a short cell has a reading.
const FIRST_READING_SOONER_BY: u32 = 4;

/// The sampling threads of one cell. They end when the sampler is dropped.
pub struct Sampler {
    /// Samples whose times are still on the monotonic clock.
    samples: mpsc::Receiver<Sample>,
    stop: Interrupt,
    threads: Vec<Thread>,
}

impl Sampler {
    /// With a period of 0, the engine is not scraped, and GPUs are read as if the period were one second.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        engine: Option<MetricsPages>,
        gpus: Option<&'scope GpuSource>,
        period: Nanos,
    ) -> Self {
        let (sender, samples) = mpsc::channel();
        let stop = Interrupt::default();
        let mut threads = Vec::new();
        if period > 0
            && let Some(pages) = engine
        {
            let routine = Routine { period, stop: stop.clone(), samples: sender.clone() };
            let thread = scope.spawn(move || routine.sample_engine(&pages));
            threads.push(thread.thread().clone());
        }
        if let Some(gpus) = gpus {
            let between_scrapes = if period > 0 { period } else { SECOND };
            let period = between_scrapes / GPU_READINGS_PER_SCRAPE;
            let routine = Routine { period, stop: stop.clone(), samples: sender };
            let thread = scope.spawn(move || routine.sample_gpus(gpus));
            threads.push(thread.thread().clone());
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

/// What one sampling thread does.
struct Routine {
    period: Nanos,
    stop: Interrupt,
    samples: mpsc::Sender<Sample>,
}

impl Routine {
    fn sample_engine(&self, pages: &MetricsPages) -> Result<()> {
        let reader = pages.reader(&self.stop)?;
        self.repeat(|| Sample { engine: reader.read(SAMPLE), ..Sample::default() });
        Ok(())
    }

    fn sample_gpus(&self, gpus: &GpuSource) -> Result<()> {
        let read = gpus.reader(&self.stop)?;
        self.repeat(|| Sample { gpus: read(), ..Sample::default() });
        Ok(())
    }

    /// Sleeps for the whole period between readings, so that a slow server is never scraped continuously.
    fn repeat(&self, read: impl Fn() -> Sample) {
        let period = Duration::from_nanos(self.period);
        std::thread::park_timeout(period / FIRST_READING_SOONER_BY);
        while !self.stop.is_raised() {
            let sample = read();
            if sample.engine.is_some() || !sample.gpus.is_empty() {
                // The send fails if the cell has just ended.
                let _ = self.samples.send(Sample { at_us: time::micros(clock::now()), ..sample });
            }
            std::thread::park_timeout(period);
        }
    }
}
