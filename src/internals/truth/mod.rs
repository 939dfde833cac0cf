//! The truth harness: inferload's verdicts on seeded model servers in virtual time, marked against
//! what those servers do in the long run. `docs/method.md` has the method and the results.

pub mod behaviour;
#[cfg(test)]
mod cases;
pub mod causes;
pub mod drafts;
pub mod fleets;
mod long_run;
pub mod margins;
mod model;
pub mod outputs;
mod questions;
mod server;
pub mod sweeps;
mod traffic;
mod virtual_cell;
mod virtual_check;
mod virtual_run;
mod writer;

use crate::model::results::distribution::median;
pub use server::Server;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The method was developed on the seeds from 0. Published figures are from the seeds that start here.
pub const FIRST_HELD_OUT_SEED: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// Few slots and short replies, which an unoptimised build gets through quickly.
    Small,
}

/// How long a user lets each cell be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flags {
    Default,
    ShortCount,
    ShortTime,
}

pub const FLAGS: [Flags; 3] = [Flags::Default, Flags::ShortCount, Flags::ShortTime];

pub type Question = fn(&Server, Flags) -> Trial;

pub const QUESTIONS: [(&str, Question); 8] = [
    ("sweet spot", questions::sweet_spot),
    ("-c auto", questions::auto_concurrency),
    ("--rate auto", questions::auto_rate),
    ("auto with an SLO", questions::auto_within_slo),
    ("sustained", questions::sustained),
    ("SLO", questions::slo),
    ("slot limit", questions::slot_limit),
    ("gate", questions::gate),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Right,
    Wrong,
    Inconclusive,
}

pub struct Trial {
    /// The flags of the run, and what it printed.
    pub flags: String,
    pub text: String,
    pub mark: Mark,
    /// The server's time, unless it hung or died.
    pub seconds: Option<f64>,
    /// Whether it warned that the server's speed changed or paused. None if that is true.
    pub is_false_alarm: Option<bool>,
}

#[derive(Debug, Default)]
pub struct Score {
    pub answers: usize,
    pub wrong: usize,
    /// The runs in which the server stayed up, and how many of those were inconclusive.
    pub runs: usize,
    pub inconclusive: usize,
    seconds: Vec<f64>,
    /// The runs on a server whose speed does not change, and how many of those warned that it does.
    pub healthy_runs: usize,
    pub false_alarms: usize,
}

impl Score {
    pub fn add(&mut self, trial: &Trial) {
        self.answers += usize::from(trial.mark != Mark::Inconclusive);
        self.wrong += usize::from(trial.mark == Mark::Wrong);
        let Some(seconds) = trial.seconds else { return };
        self.runs += 1;
        self.inconclusive += usize::from(trial.mark == Mark::Inconclusive);
        self.seconds.push(seconds);
        self.healthy_runs += usize::from(trial.is_false_alarm.is_some());
        self.false_alarms += usize::from(trial.is_false_alarm == Some(true));
    }

    /// The server's time for a run, where it stayed up.
    pub fn median_seconds(&self) -> f64 {
        median(self.seconds.iter().copied()).unwrap_or(f64::NAN)
    }
}

impl<'a> FromIterator<&'a Trial> for Score {
    fn from_iter<I: IntoIterator<Item = &'a Trial>>(trials: I) -> Self {
        let mut score = Self::default();
        trials.into_iter().for_each(|trial| score.add(trial));
        score
    }
}

/// The result of `work` for each seed, in order, worked out on all the cores.
pub fn for_each_seed<T: Send>(seeds: Range<u64>, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let next = AtomicU64::new(seeds.start);
    let take = || Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut results: Vec<(u64, T)> = std::thread::scope(|scope| {
        let run = || Vec::from_iter(std::iter::from_fn(take).map(|seed| (seed, work(seed))));
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(run)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("no trial panics")).collect()
    });
    results.sort_by_key(|(seed, _)| *seed);
    results.into_iter().map(|(_, result)| result).collect()
}
