//! Runs the requests of an output check against a simulated server, in virtual time.

use super::model::Model;
use super::writer::{self, Batch};
use crate::campaign::outputs::prober::{Outcome, Prober};
use crate::model::output_check::{CheckLoad, Entry};
use crate::model::outputs::MAX_TOKENS;
use crate::model::time::{self, Nanos};
use crate::random::Random;
use crate::sim::batch::Request;
use crate::sim::replicas::Replicas;
use crate::workload::probes::Probe;
use anyhow::Result;
use std::collections::BTreeMap;

/// A probe's prompt has the text to copy twice, plus this many tokens.
const TOKENS_AROUND_A_PASSAGE: u32 = 60;

pub struct VirtualProber<'a> {
    pub model: &'a Model,
    pub random: Random,
    /// The server's age in virtual seconds. Each request adds to the age.
    pub seconds: f64,
}

/// A request's input tokens, output tokens and index. Only a request that the loop waits for has an
/// index.
type Sizes = (u32, u32, Option<usize>);

impl VirtualProber<'_> {
    /// Advances the clock by the time needed to get log-probabilities for the workload's own prompts.
    pub fn save_references(&mut self, load: CheckLoad) {
        let input_tokens = self.model.input_tokens;
        let requests =
            (0..load.prompts as usize).map(|index| (input_tokens, MAX_TOKENS, Some(index)));
        self.closed_loop(load.streams, requests, |_, ended| ended == load.prompts as usize);
    }

    /// Runs a closed loop until `is_over` returns true. `is_over` gets the elapsed seconds and the
    /// number of indexed requests that have ended. Returns the largest batch size that each of those
    /// requests saw.
    fn closed_loop(
        &mut self,
        streams: u32,
        mut requests: impl Iterator<Item = Sizes>,
        is_over: impl Fn(f64, usize) -> bool,
    ) -> BTreeMap<usize, u32> {
        let settings = &self.model.engine;
        let mut engine = Replicas::new(settings, self.random.bits(), (self.seconds * 1e9) as Nanos);
        let (mut free, mut now) = (streams as usize, 0);
        let (mut running, mut ended) = (BTreeMap::new(), BTreeMap::new());
        while !is_over(time::seconds(now), ended.len()) {
            for (input_tokens, output_tokens, owner) in
                requests.by_ref().take(std::mem::take(&mut free))
            {
                let (eligible, seed) = (now + settings.latency.0, self.random.bits());
                let request = Request {
                    owner,
                    eligible,
                    input_tokens,
                    output_tokens,
                    blocks: Vec::new(),
                    reads_cache: false,
                    seed,
                };
                engine.submit(request, now);
            }
            now = engine.wake().expect("a request is in flight");
            let mut size = 0;
            let mut finished = BTreeMap::new();
            engine.advance(now, |owner, progress| {
                size += 1;
                free += usize::from(progress.has_finished);
                finished.extend(owner.map(|index| (index, progress.has_finished)));
                true
            });
            for (index, has_finished) in finished {
                let largest = running.remove(&index).unwrap_or(0).max(size);
                let batches = if has_finished { &mut ended } else { &mut running };
                batches.insert(index, largest);
            }
        }
        self.seconds += time::seconds(now);
        ended
    }
}

fn prompt_tokens(probe: &Probe) -> u32 {
    2 * writer::copy(probe).len() as u32 + TOKENS_AROUND_A_PASSAGE
}

impl Prober for VirtualProber<'_> {
    fn context(&self) -> Option<u64> {
        None
    }

    fn send_alone(&mut self, probe: &Probe, limit: u32) -> Outcome {
        self.closed_loop(1, [(prompt_tokens(probe), limit, Some(0))].into_iter(), |_, ended| {
            ended == 1
        });
        Ok(self.model.writer.alone(self.model.seed, probe, limit))
    }

    fn send_under_load(
        &mut self,
        load: CheckLoad,
        probes: &[(Probe, u32)],
    ) -> Result<Vec<Option<Outcome>>> {
        let Model { seed, writer, input_tokens, output_tokens, .. } = *self.model;
        let (filler, filler_limit) = Probe::filler(None);
        let sizes = |entry| match entry {
            Entry::Filler => (prompt_tokens(&filler), filler_limit, None),
            Entry::Background => (input_tokens, output_tokens.min(load.longest_background()), None),
            Entry::Placeholder => (1, 1, None),
            Entry::Question(index) => match probes.get(index) {
                Some((probe, limit)) => (prompt_tokens(probe), *limit, Some(index)),
                None => (input_tokens, MAX_TOKENS, Some(index)),
            },
        };
        let batches =
            self.closed_loop(load.streams, load.entries().map(sizes), |seconds, ended| {
                load.is_over(seconds, ended)
            });
        let reply = |(index, (probe, limit)): (usize, &(Probe, u32))| {
            let size = *batches.get(&index)?;
            let others = probes.iter().map(|(other, _)| other).filter(|other| *other != probe);
            let neighbour = *self.random.pick(&Vec::from_iter(others));
            let batch = Batch { size, neighbour, usual_reply_tokens: output_tokens };
            Some(Ok(writer.under_load(seed, probe, *limit, &batch, &mut self.random)))
        };
        Ok(probes.iter().enumerate().map(reply).collect())
    }
}
