//! The truth harness: inferload's verdicts on seeded model servers in virtual time, marked against
//! what those servers do in the long run. `docs/answers.md` has the method and the results.

#[cfg(test)]
mod cases;
pub mod causes;
pub mod drafts;
pub mod fleets;
mod long_run;
mod model;
mod questions;
pub mod sweeps;
mod virtual_cell;
mod virtual_run;

pub use long_run::Server;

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
    CannotTell,
}

pub struct Trial {
    /// The flags of the run, and what it printed.
    pub flags: String,
    pub text: String,
    pub mark: Mark,
    /// The server stayed up, and the truth is at least 10% from the boundary.
    pub is_clear: bool,
    /// Of the server's time, unless it hung or died.
    pub seconds: Option<f64>,
    /// Of each steady cell.
    rate_errors: Vec<RateErrors>,
}

/// How far steady tokens and requests a second are off, as shares of the truth.
#[derive(Debug, Default)]
struct RateErrors {
    tokens: f64,
    requests: f64,
}

#[derive(Debug, Default)]
pub struct Score {
    pub trials: usize,
    pub wrong: usize,
    pub clear: usize,
    /// Of the clear ones.
    pub cannot_tell: usize,
    seconds: Vec<f64>,
    steady_cells: usize,
    /// Summed over those cells.
    rate_errors: RateErrors,
}

impl Score {
    pub fn add(&mut self, trial: &Trial) {
        self.trials += 1;
        self.wrong += usize::from(trial.mark == Mark::Wrong);
        self.clear += usize::from(trial.is_clear);
        self.cannot_tell += usize::from(trial.is_clear && trial.mark == Mark::CannotTell);
        self.seconds.extend(trial.seconds);
        for RateErrors { tokens, requests } in &trial.rate_errors {
            self.steady_cells += 1;
            self.rate_errors.tokens += tokens;
            self.rate_errors.requests += requests;
        }
    }

    /// The server's time for a run, where it stayed up.
    pub fn mean_seconds(&self) -> f64 {
        self.seconds.iter().sum::<f64>() / self.seconds.len() as f64
    }

    /// The mean errors in steady tokens and requests a second, as shares.
    pub fn bias(&self) -> Option<[f64; 2]> {
        if self.steady_cells == 0 {
            return None;
        }
        let cells = self.steady_cells as f64;
        Some([self.rate_errors.tokens / cells, self.rate_errors.requests / cells])
    }
}
