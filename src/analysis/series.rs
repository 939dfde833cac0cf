//! A cell as a time series.

use crate::model::record::{Phase, Record};
use crate::model::results::detail::Bin;
use crate::model::results::distribution::Gauge;
use crate::model::sample::{Quantity, Sample};

const MOST_BINS: u64 = 300;

pub struct Binning {
    width_us: u64,
    end_us: u64,
    bins: Vec<Bin>,
}

impl Binning {
    pub fn new(end_us: u64) -> Self {
        let round_widths =
            (0..13).flat_map(|power| [1, 2, 5].map(|digit| digit * 100_000 * 10u64.pow(power)));
        // Whole seconds unless the cell is short, since a bin should hold many steps.
        let mut fitting = round_widths
            .filter(|width| end_us / width < if *width < 1_000_000 { 40 } else { MOST_BINS });
        let width_us = fitting.next().unwrap_or(end_us);
        Self { width_us, end_us, bins: vec![Bin::default(); end_us.div_ceil(width_us) as usize] }
    }

    fn bin(&mut self, at_us: u64) -> Option<&mut Bin> {
        let last = self.bins.len().checked_sub(1)?;
        self.bins.get_mut(last.min((at_us / self.width_us) as usize))
    }

    /// `tokens` is what the request adds to throughput.
    pub fn add(&mut self, record: &Record, tokens: f64) {
        let Some(sent) = record.sent_us else { return };
        let (width, ended) = (self.width_us, record.ended_us);
        for start in (sent / width * width..ended).step_by(width as usize) {
            self.bin(start).into_iter().for_each(|bin| {
                bin.in_flight +=
                    ended.min(start.saturating_add(width)).saturating_sub(sent.max(start)) as f64
                        / 1e6
            });
        }
        let mut count = |at_us: u64, tokens: f64| {
            self.bin(at_us).into_iter().for_each(|bin| {
                *if record.phase == Phase::Measure {
                    &mut bin.output_tokens
                } else {
                    &mut bin.warmup_tokens
                } += tokens
            });
        };
        if record.events_us.is_empty() {
            count(ended, tokens);
        } else if tokens > 0.0 {
            record
                .events_us
                .iter()
                .zip(record.tokens_by_event(tokens))
                .for_each(|(&at, tokens)| count(sent.saturating_add(at), tokens));
        }
    }

    /// `samples` are in order of time.
    pub fn finish(mut self, samples: &[Sample]) -> Vec<Bin> {
        for (bin, start) in self.bins.iter_mut().zip((0..).step_by(self.width_us as usize)) {
            let end = self.end_us.min(self.width_us.saturating_add(start));
            let within = &samples[samples.partition_point(|sample| sample.at_us <= start)
                ..samples.partition_point(|sample| sample.at_us <= end)];
            let mean = |value: &dyn Fn(&Sample) -> Option<f64>| {
                Gauge::of(within.iter().filter_map(value)).map(|level| level.mean)
            };
            let engine = |name| mean(&|sample| sample.engine.as_ref()?.get(name));
            (bin.start_s, bin.duration_s) = (start as f64 / 1e6, (end - start) as f64 / 1e6);
            bin.tokens_per_s = (bin.output_tokens + bin.warmup_tokens) / bin.duration_s;
            bin.in_flight /= bin.duration_s;
            (bin.running, bin.waiting, bin.kv_usage) =
                (engine(Quantity::RUNNING), engine(Quantity::WAITING), engine(Quantity::KV_USAGE));
            bin.gpu_utilization = mean(&|sample| {
                Gauge::of(sample.gpus.iter().filter_map(|gpu| gpu.utilization))
                    .map(|level| level.mean)
            });
            bin.power_w = mean(&|sample| {
                sample
                    .gpus
                    .iter()
                    .map(|gpu| gpu.power_w)
                    .sum::<Option<f64>>()
                    .filter(|_| !sample.gpus.is_empty())
            });
        }
        self.bins
    }
}
