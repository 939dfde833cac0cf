//! Checks the advised draft length against long runs of the same simulated server at every draft
//! length.

use super::draw::{between, chance};
use super::long_run::{LongRun, Offer};
use super::model::Model;
use super::trial::Size;
use super::virtual_run;
use crate::answers::compare::speculation::Studies;
use crate::model::span::Span;
use crate::model::time::Nanos;
use crate::random::Random;
use itertools::Itertools;

/// Advice is good if it reaches this share of the speed at the best draft length.
const NEAR_THE_BEST: f64 = 0.95;

/// How many draft lengths are run, in addition to the run without drafts.
#[derive(Clone, Copy)]
pub enum Lengths {
    One,
    Two,
}

/// A server with speculative decoding, and its true speed-ups.
pub struct Drafter {
    model: Model,
    /// `shorter` and `longest` are the draft lengths that a user tries.
    shorter: u32,
    longest: u32,
    /// Each concurrency with its true decode speed-ups, indexed by draft length from 0.
    levels: Vec<(u32, Vec<f64>)>,
}

/// The advice at one concurrency.
#[derive(Debug)]
pub struct Advised {
    pub seed: u64,
    pub concurrency: u32,
    /// The advised draft length and its predicted speed-up. None if there was no advice.
    pub advice: Option<(usize, f64)>,
    pub true_speedups: Vec<f64>,
    pub is_always_slower: bool,
}

impl Advised {
    pub fn is_near_the_best(&self) -> bool {
        let best = self.true_speedups.iter().copied().fold(0.0, f64::max);
        self.advice.is_some_and(|(drafts, _)| self.true_speedups[drafts] >= NEAR_THE_BEST * best)
    }

    pub fn advises_a_slowdown(&self) -> bool {
        self.is_always_slower && self.advice.is_some_and(|(drafts, _)| drafts > 0)
    }

    /// The relative error of the predicted speed-up. None if there is no advice, or if the advice is to
    /// turn speculation off.
    pub fn error(&self) -> Option<f64> {
        let (drafts @ 1.., predicted) = self.advice? else { return None };
        Some((predicted / self.true_speedups[drafts] - 1.0).abs())
    }
}

impl Drafter {
    /// Draws a random server. Half of the servers draft a whole block at once, as DFlash does. The
    /// other half run a small model for each draft token.
    pub fn draw(seed: u64, size: Size) -> Self {
        let random = &mut Random::new(seed, "drafter", 0);
        let (streams, output_tokens, requests): (&[u32], _, _) = match size {
            Size::Full => (&[1, 8, 64], between(random, 128.0, 512.0), 400),
            Size::Small => (&[1, 8], 64.0, 200),
        };
        let mut model = Model {
            input_tokens: between(random, 128.0, 4096.0) as u32,
            output_tokens: output_tokens as u32,
            speed_noise: 0.005,
            ..Model::like_a_gpu(seed).with_length_spread(0.0)
        };
        let engine = &mut model.engine;
        let step = engine.step.0 as f64;
        let of_a_step =
            |random: &mut Random, least, most| Span((step * between(random, least, most)) as Nanos);
        if chance(random, 0.5) {
            engine.drafting = of_a_step(random, 0.05, 0.8);
        } else {
            engine.drafting = of_a_step(random, 0.01, 0.1);
            engine.step_per_draft = of_a_step(random, 0.02, 0.4);
        }
        engine.step_per_request.0 =
            (engine.step_per_request.0 as f64 * between(random, 1.0, 6.0)) as Nanos;
        engine.verifying = between(random, 0.2, 1.0);
        engine.acceptance = 0.2 + 0.7 * random.unit();
        let (shorter, longest) = *random.pick(&[(2, 4), (3, 7), (4, 8), (3, 15), (7, 15)]);

        let speedups = |streams: u32| {
            let tpot = |drafts| {
                let requests = requests + 8 * u64::from(streams);
                LongRun::new(&with_drafts(&model, drafts), Offer::Streams(streams), requests)
                    .mean_tpot()
            };
            let plain = tpot(0);
            (0..=longest).map(|drafts| plain / tpot(drafts)).collect()
        };
        let levels = streams.iter().map(|&streams| (streams, speedups(streams))).collect();
        Self { model, shorter, longest, levels }
    }

    /// Gets the advice from default sweeps of the server, without drafts and with drafts.
    pub fn advice(&self, lengths: Lengths) -> Vec<Advised> {
        let tried = match lengths {
            Lengths::One => vec![0, self.longest],
            Lengths::Two => vec![0, self.shorter, self.longest],
        };
        let flags = format!("-c {}", self.levels.iter().map(|(streams, _)| streams).join(","));
        let run = |drafts: u32| {
            let name = format!("{drafts} drafts");
            virtual_run::run(&with_drafts(&self.model, drafts), &name, &flags).into_contender(&name)
        };
        let studies = Studies::new(&tried.into_iter().map(run).collect_vec());
        let advised = |(concurrency, speedups): &(u32, Vec<f64>)| {
            let advice = studies.draft_advice.iter().find(|one| one.concurrency == *concurrency);
            Advised {
                seed: self.model.seed,
                concurrency: *concurrency,
                advice: advice.map(|one| (one.drafts, one.predicted_speedup)),
                true_speedups: speedups.clone(),
                is_always_slower: speedups[1..].iter().all(|&speedup| speedup < 1.0),
            }
        };
        self.levels.iter().map(advised).collect()
    }
}

fn with_drafts(model: &Model, drafts: u32) -> Model {
    let mut model = model.clone();
    model.engine.draft_tokens = drafts;
    model
}
