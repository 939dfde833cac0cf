//! `--check-outputs` in a default sweep, on servers whose output is known to be correct or corrupt.

pub use super::writer::{Fault, Skill};

use super::draw::between;
use super::model::Model;
use super::virtual_run::run;
use super::writer::{Corruption, Writer};
use crate::random::Random;
use itertools::Itertools;

const LEVELS: [u32; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// The share of the replies that a fault strikes is drawn from this range, unless it is the least.
const SHARES: (f64, f64) = (0.05, 0.5);

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub skill: Skill,
    pub gives_logprobs: bool,
    pub fault: Option<Fault>,
    /// Whether the fault strikes only the least share of the replies.
    pub is_rare: bool,
}

/// Counts of levels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    pub corrupt: u32,
    pub found: u32,
    pub healthy: u32,
    pub accused: u32,
    pub inconclusive: u32,
}

impl std::iter::Sum for Marks {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            corrupt: a.corrupt + b.corrupt,
            found: a.found + b.found,
            healthy: a.healthy + b.healthy,
            accused: a.accused + b.accused,
            inconclusive: a.inconclusive + b.inconclusive,
        })
    }
}

fn server(seed: u64) -> Model {
    Model { input_tokens: 2048, output_tokens: 512, ..Model::like_a_gpu(seed).spread(0.0) }
}

fn flags(most: u32) -> String {
    format!(
        "--input-tokens 2k --output-tokens 512 -c {}",
        LEVELS.iter().filter(|&&streams| streams <= most).join(",")
    )
}

/// Sweeps the levels up to `most`. A fault starts at any of them but the first.
pub fn check(seed: u64, kind: Kind, most: u32) -> Marks {
    let random = &mut Random::new(seed, "corruption", 0);
    let levels = LEVELS.iter().take_while(|&&streams| streams <= most).count();
    let corruption = kind.fault.map(|fault| Corruption {
        fault,
        share: if kind.is_rare { SHARES.0 } else { between(random, SHARES.0, SHARES.1) },
        above: *random.pick(&LEVELS[..levels - 1]),
    });
    let writer = Writer { skill: kind.skill, gives_logprobs: kind.gives_logprobs, corruption };
    let results =
        run(&Model { writer, ..server(seed) }, "run", &format!("{} --check-outputs", flags(most)))
            .results();
    let mark = |(place, streams): (usize, &u32)| {
        let is_corrupt = corruption.is_some_and(|corruption| *streams > corruption.above);
        let is_called_corrupt = results["curves"][0]["levels"][place]["corrupt"] == true;
        let is_unknown = results["cells"][place]["output_check"]["verdict"] == "unknown";
        Marks {
            corrupt: is_corrupt.into(),
            found: (is_corrupt && is_called_corrupt).into(),
            healthy: (!is_corrupt).into(),
            accused: (!is_corrupt && is_called_corrupt).into(),
            inconclusive: (is_unknown && !is_called_corrupt).into(),
        }
    };
    LEVELS[..levels].iter().enumerate().map(mark).sum()
}

/// The server's seconds for a sweep without the check, and with it.
pub fn seconds(seed: u64, most: u32) -> [f64; 2] {
    ["", "--check-outputs"]
        .map(|check| run(&server(seed), "run", &format!("{} {check}", flags(most))).seconds)
}
