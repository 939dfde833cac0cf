//! How the simulated engine's speed changes over time: slow starts, throttling and pauses.

use crate::model::numeral;
use crate::model::span::Span;
use crate::model::time::Nanos;
use itertools::Itertools;
use std::str::FromStr;

/// Times count from the engine's first request.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Speed {
    /// A slow-down factor for each time after the first request, with linear interpolation
    /// between the times. A slow start is 6s=1.4,6s=1, and throttling is 12s=1,12s=1.35
    #[arg(long, value_name = "TIME=FACTOR,…", value_delimiter = ',')]
    pub slowdown: Vec<Slowdown>,

    /// Start --slowdown again at this interval
    #[arg(long, value_name = "TIME", value_parser = Span::positive, requires = "slowdown")]
    pub slowdown_every: Option<Span>,

    /// Pause all work for this long, once every --pause-every
    #[arg(long, value_name = "TIME", requires = "pause_every")]
    pub pause: Option<Span>,

    /// The time between two pauses
    #[arg(long, value_name = "TIME", value_parser = Span::positive, requires = "pause")]
    pub pause_every: Option<Span>,
}

/// One point of `--slowdown`. At the engine age `at`, work takes `factor` times as long.
#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub at: Nanos,
    pub factor: f64,
}

impl FromStr for Slowdown {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (at, factor) = text.split_once('=').ok_or("write a time and a factor, as in 6s=1.4")?;
        Ok(Self { at: at.parse::<Span>()?.0, factor: numeral::positive(factor)? })
    }
}

impl Speed {
    /// The slow-down factor for work that starts at this age of the engine.
    pub fn factor(&self, age: Nanos) -> f64 {
        let age = self.slowdown_every.map_or(age, |period| age % period.0);
        let mut segments = self.slowdown.iter().tuple_windows();
        if let Some((from, to)) = segments.find(|(from, to)| (from.at..to.at).contains(&age)) {
            let progress = (age - from.at) as f64 / (to.at - from.at) as f64;
            return from.factor + progress * (to.factor - from.factor);
        }
        let passed = self.slowdown.iter().rfind(|point| point.at <= age);
        passed.or(self.slowdown.first()).map_or(1.0, |point| point.factor)
    }

    /// The time for which work of this length is paused, if it starts at this age of the engine.
    pub fn paused(&self, age: Nanos, work: Nanos) -> Nanos {
        let (Some(Span(pause)), Some(Span(working))) = (self.pause, self.pause_every) else {
            return 0;
        };
        let phase = age % (working + pause);
        if phase >= working {
            let rest_of_this_pause = working + pause - phase;
            return rest_of_this_pause + work / working * pause;
        }
        (phase + work) / working * pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;
    use crate::sim::Settings;
    use clap::Parser;

    fn speed(flags: &str) -> Speed {
        Settings::parse_from(format!("sim {flags}").split(' ')).speed
    }

    #[test]
    fn the_factor_follows_steps_ramps_and_cycles() {
        let at = |flags, seconds: [u64; 3]| seconds.map(|age| speed(flags).factor(age * SECOND));
        assert_eq!(at("--slowdown 6s=1.4,6s=1", [0, 5, 6]), [1.4, 1.4, 1.0]);
        assert_eq!(at("--slowdown 10s=1,20s=2", [5, 15, 25]), [1.0, 1.5, 2.0]);
        assert_eq!(at("--slowdown 2s=1,2s=3 --slowdown-every 4s", [1, 3, 5]), [1.0, 3.0, 1.0]);
    }

    #[test]
    fn work_waits_for_every_pause_that_it_meets() {
        let speed = speed("--pause 2s --pause-every 10s");
        let paused = |age, work| speed.paused(age * SECOND, work * SECOND) / SECOND;
        assert_eq!([paused(0, 9), paused(9, 2), paused(11, 1), paused(5, 20)], [0, 2, 1, 4]);
    }
}
