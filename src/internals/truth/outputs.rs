//! Checks `--check-outputs` in a default sweep, on servers whose output is known to be correct or
//! corrupt.

pub use super::writer::{Fault, Skill};

use super::draw::between;
use super::model::Model;
use super::virtual_run::run;
use super::writer::{Corruption, Writer};
use crate::random::Random;
use itertools::Itertools;

const LEVELS: [u32; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// The range of the share of replies that a fault affects. A rare fault uses the lower end.
const SHARES: (f64, f64) = (0.05, 0.5);

/// The kind of simulated server to test: how its model answers probes, and which fault it has.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub skill: Skill,
    pub gives_logprobs: bool,
    pub fault: Option<Fault>,
    /// Whether the fault affects only 5% of the replies, the lower end of `SHARES`.
    pub is_rare: bool,
}

/// The check's score: the number of load levels with each true state and each verdict.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    /// The levels that are really corrupt.
    pub corrupt: u32,
    /// The corrupt levels that the check reported as corrupt.
    pub found: u32,
    pub healthy: u32,
    /// The healthy levels that the check reported as corrupt.
    pub false_alarms: u32,
    pub inconclusive: u32,
}

impl std::iter::Sum for Marks {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            corrupt: a.corrupt + b.corrupt,
            found: a.found + b.found,
            healthy: a.healthy + b.healthy,
            false_alarms: a.false_alarms + b.false_alarms,
            inconclusive: a.inconclusive + b.inconclusive,
        })
    }
}

fn server(seed: u64) -> Model {
    Model {
        input_tokens: 2048,
        output_tokens: 512,
        ..Model::like_a_gpu(seed).with_length_spread(0.0)
    }
}

fn flags(max_concurrency: u32) -> String {
    format!(
        "--input-tokens 2k --output-tokens 512 -c {}",
        LEVELS.iter().filter(|&&streams| streams <= max_concurrency).join(",")
    )
}

/// Sweeps the levels up to concurrency `max_concurrency`. A fault can start at any level except the first.
pub fn check(seed: u64, kind: Kind, max_concurrency: u32) -> Marks {
    let random = &mut Random::new(seed, "corruption", 0);
    let levels = LEVELS.iter().take_while(|&&streams| streams <= max_concurrency).count();
    let corruption = kind.fault.map(|fault| Corruption {
        fault,
        share: if kind.is_rare { SHARES.0 } else { between(random, SHARES.0, SHARES.1) },
        above: *random.pick(&LEVELS[..levels - 1]),
    });
    let writer = Writer { skill: kind.skill, gives_logprobs: kind.gives_logprobs, corruption };
    let results = run(
        &Model { writer, ..server(seed) },
        "run",
        &format!("{} --check-outputs", flags(max_concurrency)),
    )
    .results();
    let mark = |(index, streams): (usize, &u32)| {
        let is_corrupt = corruption.is_some_and(|corruption| *streams > corruption.above);
        let is_called_corrupt = results["curves"][0]["levels"][index]["corrupt"] == true;
        let is_unknown = results["cells"][index]["output_check"]["verdict"] == "unknown";
        Marks {
            corrupt: is_corrupt.into(),
            found: (is_corrupt && is_called_corrupt).into(),
            healthy: (!is_corrupt).into(),
            false_alarms: (!is_corrupt && is_called_corrupt).into(),
            inconclusive: (is_unknown && !is_called_corrupt).into(),
        }
    };
    LEVELS[..levels].iter().enumerate().map(mark).sum()
}

/// The duration of a sweep without the check and with the check, in virtual seconds.
pub fn seconds(seed: u64, max_concurrency: u32) -> [f64; 2] {
    ["", "--check-outputs"].map(|check| {
        run(&server(seed), "run", &format!("{} {check}", flags(max_concurrency))).seconds
    })
}
