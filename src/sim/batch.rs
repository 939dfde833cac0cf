//! Continuous batching as a state machine. The caller supplies the time.

use super::Settings;
use crate::random::Random;
use crate::sys::clock::Nanos;
use std::collections::{HashSet, VecDeque};

/// The prefix cache works in blocks of this many tokens, and forgets old ones past this many.
pub const BLOCK: usize = 16;
const CACHED_BLOCKS: usize = 1 << 18;

pub struct Request<T> {
    pub owner: T,
    /// When it may leave the queue.
    pub eligible: Nanos,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// For each whole block, a hash of the prompt up to its end.
    pub blocks: Vec<u64>,
    pub reads_cache: bool,
    pub seed: u64,
}

/// A request's state, as told to its owner with each step.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub cached: u32,
    pub produced: u32,
    pub drafted: u32,
    pub accepted: u32,
    pub prefill: Nanos,
    pub decode: Nanos,
}

/// What `/metrics` shows.
#[derive(Clone, Default)]
pub struct Totals {
    pub running: u64,
    pub waiting: u64,
    pub kv_tokens: u64,
    pub admitted: u64,
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub queue: Nanos,
    pub prefill: Nanos,
    pub decode: Nanos,
    pub draft_steps: u64,
    pub drafted: u64,
    pub accepted_at: Vec<u64>,
}

struct Running<T> {
    owner: T,
    /// Its room in the KV cache.
    kv_tokens: u64,
    output_tokens: u32,
    random: Random,
    progress: Progress,
    first_token: Nanos,
}

/// What the engine is busy with.
enum Work {
    /// For the newest running request.
    Prefill,
    Decode,
}

pub struct Batch<T> {
    settings: Settings,
    waiting: VecDeque<Request<T>>,
    running: Vec<Running<T>>,
    work: Option<Work>,
    totals: Totals,
    /// The newer and the older half of the cache.
    cache: [HashSet<u64>; 2],
}

impl<T> Batch<T> {
    pub fn new(settings: Settings) -> Self {
        let totals =
            Totals { accepted_at: vec![0; settings.draft_tokens as usize], ..Totals::default() };
        Self {
            settings,
            totals,
            waiting: VecDeque::new(),
            running: Vec::new(),
            work: None,
            cache: Default::default(),
        }
    }

    pub fn totals(&self) -> Totals {
        Totals {
            running: self.running.len() as u64,
            waiting: self.waiting.len() as u64,
            kv_tokens: self.kv_tokens(),
            ..self.totals.clone()
        }
    }

    fn kv_tokens(&self) -> u64 {
        self.running.iter().map(|running| running.kv_tokens).sum()
    }

    pub fn submit(&mut self, request: Request<T>) {
        self.waiting.push_back(request);
    }

    /// Ends the work in hand at `now` and starts the next. Returns when to call again, or None
    /// if the engine is idle. `tell` returns false for an owner who has gone.
    pub fn advance(
        &mut self,
        now: Nanos,
        mut tell: impl FnMut(&T, Progress) -> bool,
    ) -> Option<Nanos> {
        let mut goes_on = |running: &Running<T>| {
            tell(&running.owner, running.progress)
                && running.progress.produced < running.output_tokens
        };
        match self.work.take() {
            Some(Work::Prefill) => {
                let mut running = self.running.pop()?;
                (running.progress.produced, running.first_token) = (1, now);
                self.totals.output += 1;
                self.running.extend(Some(running).filter(goes_on));
            }
            Some(Work::Decode) => self.running.retain_mut(|running| {
                running.step(&self.settings, &mut self.totals, now);
                goes_on(running)
            }),
            None => {}
        }
        let fits = |request: &Request<T>| {
            self.running.is_empty()
                || self.kv_tokens() + u64::from(request.input_tokens + request.output_tokens)
                    <= self.settings.kv_tokens.into()
        };
        let admits = self.running.len() < self.settings.slots as usize
            && self.waiting.front().is_some_and(|request| request.eligible <= now && fits(request));
        if let Some(request) = self.waiting.pop_front_if(|_| admits) {
            self.totals.queue += now - request.eligible;
            self.work = Some(Work::Prefill);
            return Some(now + self.admit(request));
        }
        if self.running.is_empty() {
            return self.waiting.front().map(|request| request.eligible);
        }
        self.work = Some(Work::Decode);
        Some(
            now + self.settings.step.0
                + self.settings.step_per_request.0 * self.running.len() as u64,
        )
    }

    /// Returns the prefill time.
    fn admit(&mut self, request: Request<T>) -> Nanos {
        let is_cached = |block: &&u64| {
            request.reads_cache && self.cache.iter().any(|half| half.contains(block))
        };
        let hits = request.blocks.iter().take_while(is_cached).count();
        // The last token is always computed, since it gives the first of the reply.
        let cached = ((hits * BLOCK) as u32).min(request.input_tokens.saturating_sub(1));
        if self.cache[0].len() > CACHED_BLOCKS / 2 {
            self.cache.swap(0, 1);
            self.cache[0].clear();
        }
        self.cache[0].extend(request.blocks);
        let prefill = self.settings.prefill.0 * u64::from(request.input_tokens - cached);
        let totals = &mut self.totals;
        (totals.admitted, totals.prefill) = (totals.admitted + 1, totals.prefill + prefill);
        (totals.input, totals.cached) =
            (totals.input + u64::from(request.input_tokens), totals.cached + u64::from(cached));
        self.running.push(Running {
            kv_tokens: (request.input_tokens + request.output_tokens).into(),
            owner: request.owner,
            output_tokens: request.output_tokens,
            random: Random::new(request.seed, "acceptance", 0),
            progress: Progress { cached, prefill, ..Progress::default() },
            first_token: 0,
        });
        prefill
    }
}

impl<T> Running<T> {
    fn step(&mut self, settings: &Settings, totals: &mut Totals, now: Nanos) {
        let progress = &mut self.progress;
        let drafted = settings.draft_tokens.min(self.output_tokens - progress.produced - 1);
        let accepted =
            (0..drafted).take_while(|_| self.random.unit() < settings.acceptance).count() as u32;
        progress.drafted += drafted;
        progress.accepted += accepted;
        progress.produced += 1 + accepted;
        totals.decode += now
            - self.first_token
            - std::mem::replace(&mut progress.decode, now - self.first_token);
        totals.output += u64::from(1 + accepted);
        totals.draft_steps += u64::from(drafted > 0);
        totals.drafted += u64::from(drafted);
        totals.accepted_at[..accepted as usize].iter_mut().for_each(|count| *count += 1);
    }
}
