//! Continuous batching as a state machine. The caller supplies the time.

use super::cache::PrefixCache;
use super::settings::Settings;
use crate::model::time::Nanos;
use crate::random::Random;
use std::collections::VecDeque;

/// The prefix cache works in blocks of this many tokens.
pub const BLOCK: usize = 16;

/// A request that generates no tokens takes this many steps: its prefill, and then one step that it shares
/// with other requests.
const POOLING_STEPS: u32 = 2;

pub struct Request<T> {
    pub owner: T,
    /// The earliest time at which the request may leave the queue.
    pub eligible: Nanos,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// For each whole block, a hash of the prompt up to its end.
    pub blocks: Vec<u64>,
    pub reads_cache: bool,
    pub seed: u64,
}

/// A request's progress, which is reported to its owner after each step.
#[derive(Clone, Copy, Default)]
pub struct Advance {
    pub cached: u32,
    pub produced: u32,
    pub drafted: u32,
    pub accepted: u32,
    pub prefill: Nanos,
    pub decode: Nanos,
    pub has_finished: bool,
}

/// What `/metrics` shows.
#[derive(Clone, Default)]
pub struct Totals {
    pub running: u64,
    pub waiting: u64,
    pub kv_tokens: u64,
    pub admitted: u64,
    pub preemptions: u64,
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub queue: Nanos,
    pub prefill: Nanos,
    pub decode: Nanos,
    /// The part of `decode` in which the engine was prefilling other requests' prompts.
    pub stalled: Nanos,
    pub draft_steps: u64,
    pub drafted: u64,
    pub accepted_at: Vec<u64>,
}

/// The simulated engine's state for one request.
struct Running<T> {
    owner: T,
    blocks: Vec<u64>,
    input_tokens: u32,
    /// The tokens still to be prefilled.
    prompt_left: u32,
    output_tokens: u32,
    random: Random,
    progress: Advance,
    first_token: Nanos,
    /// The number of tokens that have been reported to the request's owner.
    reported: u32,
}

/// What the engine is busy with.
enum Task {
    /// The prefill of the newest running request.
    Prefill,
    /// Decoding, and any chunk of prefill.
    Step,
}

pub struct Batch<T> {
    settings: Settings,
    waiting: VecDeque<Request<T>>,
    running: Vec<Running<T>>,
    /// The preempted requests. They resume before any waiting request starts, most recently preempted first.
    preempted: Vec<Running<T>>,
    /// The factor by which this engine is slower than its settings say.
    slowdown: f64,
    work: Option<Task>,
    totals: Totals,
    cache: PrefixCache,
    random: Random,
}

impl<T> Batch<T> {
    /// `seed` fixes the jitter.
    pub fn new(settings: Settings, seed: u64, slowdown: f64) -> Self {
        let totals =
            Totals { accepted_at: vec![0; settings.draft_tokens as usize], ..Totals::default() };
        Self {
            cache: PrefixCache::new(settings.kv_tokens as usize / BLOCK),
            settings,
            totals,
            waiting: VecDeque::new(),
            running: Vec::new(),
            preempted: Vec::new(),
            slowdown,
            work: None,
            random: Random::new(seed, "jitter", 0),
        }
    }

    pub fn totals(&self) -> Totals {
        Totals {
            running: self.running.len() as u64,
            waiting: (self.waiting.len() + self.preempted.len()) as u64,
            kv_tokens: self.kv_tokens(),
            ..self.totals.clone()
        }
    }

    fn kv_tokens(&self) -> u64 {
        self.running.iter().map(Running::context).sum()
    }

    pub fn submit(&mut self, request: Request<T>) {
        self.waiting.push_back(request);
    }

    /// Drops the waiting requests whose owners have disconnected.
    pub fn drop_unwanted(&mut self, has_gone: impl Fn(&T) -> bool) {
        self.waiting.retain(|request| !has_gone(&request.owner));
    }

    /// Whether a further request would be over `--queue-limit`.
    pub fn is_full(&self) -> bool {
        let held = self.running.len() + self.preempted.len() + self.waiting.len();
        let slots = self.settings.slots as usize;
        self.settings.queue_limit.is_some_and(|limit| held >= slots + limit as usize)
    }

    /// Ends the current work at `now` and starts the next work. Returns when to call again, or None if the
    /// engine is idle. `age` is how long the engine has been running. `report` returns false for an owner
    /// that has disconnected.
    pub fn advance(
        &mut self,
        now: Nanos,
        age: Nanos,
        report: impl FnMut(&T, Advance) -> bool,
    ) -> Option<Nanos> {
        self.finish_work(now, report);
        self.preempt();
        let mut prefilled = 0;
        if let Some(chunk) = self.settings.prefill_chunk {
            prefilled = self.prefill_up_to(chunk, now);
        } else if self.admit_next(now) {
            self.work = Some(Task::Prefill);
            let tokens = std::mem::take(&mut self.running.last_mut()?.prompt_left);
            return Some(now + self.start_work(0, tokens, age));
        }
        if self.running.is_empty() {
            return self.waiting.front().map(|request| request.eligible);
        }
        self.work = Some(Task::Step);
        Some(now + self.start_work(self.step_time(), prefilled, age))
    }

    fn finish_work(&mut self, now: Nanos, mut report: impl FnMut(&T, Advance) -> bool) {
        let mut produce = |running: &mut Running<T>| {
            running.produce(&self.settings, &mut self.totals, now);
            running.progress.has_finished = running.has_finished();
            let has_gone = running.take_group(self.settings.stream_interval)
                && !report(&running.owner, running.progress);
            let continues = !has_gone && !running.has_finished();
            if !continues {
                self.cache.keep(&running.blocks);
            }
            continues
        };
        match self.work.take() {
            Some(Task::Prefill) => drop(self.running.pop_if(|newest| !produce(newest))),
            Some(Task::Step) => {
                self.running.retain_mut(|running| running.prompt_left > 0 || produce(running));
            }
            None => {}
        }
    }

    /// Frees space in the KV cache as vLLM does: the newest request loses its context, and recomputes it when
    /// it resumes.
    fn preempt(&mut self) {
        while self.running.len() > 1 && self.kv_tokens() > self.settings.kv_tokens.into() {
            let mut newest = self.running.pop().expect("several are running");
            newest.prompt_left = newest.context() as u32;
            self.preempted.push(newest);
            self.totals.preemptions += 1;
        }
    }

    /// Spends a step's prefill budget on prompts in order of arrival. Returns the number of tokens prefilled.
    fn prefill_up_to(&mut self, chunk: u32, now: Nanos) -> u32 {
        let mut budget = chunk;
        loop {
            if let Some(newest) = self.running.last_mut() {
                let tokens = newest.prompt_left.min(budget);
                newest.prompt_left -= tokens;
                budget -= tokens;
            }
            if budget == 0 || !self.admit_next(now) {
                return chunk - budget;
            }
        }
    }

    fn decoding(&self) -> impl Iterator<Item = &Running<T>> {
        self.running
            .iter()
            .filter(|running| running.progress.produced > 0 && running.prompt_left == 0)
    }

    /// The time of one decoding step, without any prefill.
    fn step_time(&self) -> Nanos {
        let settings = &self.settings;
        let streams = self.decoding().count() as f64;
        let drafts = if streams > 0.0 { settings.draft_tokens } else { 0 };
        let verified = streams * (1.0 + settings.verifying * f64::from(drafts));
        let batch = verified.powf(settings.batch_exponent);
        let context: u64 = self.decoding().map(Running::context).sum();
        let for_context = settings.step_per_context.0 * context / 1000;
        let for_batch = (settings.step_per_request.0 as f64 * batch).round() as Nanos;
        let for_drafts = match drafts {
            0 => 0,
            _ => settings.drafting.0 + settings.step_per_draft.0 * u64::from(drafts),
        };
        let time = settings.step.0 + for_batch + for_context + for_drafts;
        let tokens = streams as u32 * (1 + drafts);
        match settings.jump_above.zip(settings.jump) {
            Some((above, factor)) if tokens > above => (time as f64 * factor).round() as Nanos,
            _ => time,
        }
    }

    /// Returns how long it takes to prefill `prefilled` tokens and to run a decoding step of length `step`.
    fn start_work(&mut self, step: Nanos, prefilled: u32, age: Nanos) -> Nanos {
        let deviation = self.settings.jitter * (2.0 * self.random.unit() - 1.0);
        let factor = (1.0 + deviation) * self.slowdown * self.settings.speed.factor(age);
        let jittered = |time: Nanos| (time as f64 * factor).round() as Nanos;
        let prefill = self.settings.prefill.0 * u64::from(prefilled);
        if prefill > 0 {
            self.totals.stalled += jittered(prefill) * self.decoding().count() as u64;
        }
        let work = jittered(step + prefill);
        work + self.settings.speed.paused(age, work)
    }

    /// Starts the next request, if a slot and enough KV cache are free. Returns whether a request started.
    fn admit_next(&mut self, now: Nanos) -> bool {
        if self.running.len() >= self.settings.slots as usize {
            return false;
        }
        if let Some(resuming) = self.preempted.last() {
            let fits = self.fits_in_kv_cache(resuming.context());
            self.running.extend(self.preempted.pop_if(|_| fits));
            return fits;
        }
        let admits = self.waiting.front().is_some_and(|request| {
            request.eligible <= now && self.fits_in_kv_cache(request.input_tokens.into())
        });
        if let Some(request) = self.waiting.pop_front_if(|_| admits) {
            self.totals.queue += now - request.eligible;
            self.admit(request);
        }
        admits
    }

    /// Whether a request with this context fits. Every request that would then be running also needs space
    /// for its next token.
    fn fits_in_kv_cache(&self, context: u64) -> bool {
        let next_tokens = self.running.len() as u64 + 1;
        self.running.is_empty()
            || self.kv_tokens() + context + next_tokens <= self.settings.kv_tokens.into()
    }

    fn admit(&mut self, request: Request<T>) {
        let hits = if request.reads_cache { self.cache.hits(&request.blocks) } else { 0 };
        // The last prompt token is always computed, because it produces the reply's first token.
        let cached = ((hits * BLOCK) as u32).min(request.input_tokens.saturating_sub(1));
        self.cache.keep(&request.blocks);
        let prefill = self.settings.prefill.0 * u64::from(request.input_tokens - cached);
        let totals = &mut self.totals;
        totals.admitted += 1;
        totals.prefill += prefill;
        totals.input += u64::from(request.input_tokens);
        totals.cached += u64::from(cached);
        self.running.push(Running {
            input_tokens: request.input_tokens,
            owner: request.owner,
            blocks: request.blocks,
            output_tokens: request.output_tokens,
            random: Random::new(request.seed, "acceptance", 0),
            progress: Advance { cached, prefill, ..Advance::default() },
            prompt_left: request.input_tokens - cached,
            first_token: 0,
            reported: 0,
        });
    }
}

impl<T> Running<T> {
    /// The length of the request's prompt and its reply so far, in tokens.
    fn context(&self) -> u64 {
        u64::from(self.input_tokens + self.progress.produced.min(self.output_tokens))
    }

    /// Whether to report to the owner now: at the first token, after a whole group of tokens, or at the end.
    fn take_group(&mut self, interval: u32) -> bool {
        let produced = self.progress.produced;
        let is_due =
            self.reported == 0 || produced - self.reported >= interval || self.has_finished();
        if is_due {
            self.reported = produced;
        }
        is_due
    }

    fn has_finished(&self) -> bool {
        let last = if self.output_tokens == 0 { POOLING_STEPS } else { self.output_tokens };
        self.progress.produced >= last
    }

    /// Generates the first token, or the tokens of one decoding step.
    fn produce(&mut self, settings: &Settings, totals: &mut Totals, now: Nanos) {
        let progress = &mut self.progress;
        if self.output_tokens == 0 {
            progress.produced += 1;
            return;
        }
        if progress.produced == 0 {
            progress.produced = 1;
            self.first_token = now;
            totals.output += 1;
            return;
        }
        let drafted = settings.draft_tokens.min(self.output_tokens - progress.produced - 1);
        let chance =
            |position: u32| settings.acceptance * settings.acceptance_decay.powi(position as i32);
        let accepted = (0..drafted)
            .take_while(|&position| self.random.unit() < chance(position))
            .count() as u32;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::MILLISECOND;
    use clap::Parser;

    /// When each of these requests, all sent at once, gets its tokens, in milliseconds.
    fn token_times(flags: &str, lengths: &[(u32, u32)]) -> Vec<Vec<u64>> {
        let mut batch = Batch::new(Settings::parse_from(flags.split(' ')), 0, 1.0);
        for (owner, &(input_tokens, output_tokens)) in lengths.iter().enumerate() {
            batch.submit(Request {
                owner,
                eligible: 0,
                input_tokens,
                output_tokens,
                blocks: Vec::new(),
                reads_cache: false,
                seed: 0,
            });
        }
        let mut times = vec![Vec::new(); lengths.len()];
        let mut next = Some(0);
        while let Some(now) = next {
            next = batch.advance(now, now, |&owner, _| {
                times[owner].push(now / MILLISECOND);
                true
            });
        }
        times
    }

    #[test]
    fn chunked_prefill_slows_decoding_and_whole_prefill_stops_it() {
        let flags = "sim --step 10ms --step-per-request 0 --prefill 1ms";
        let lengths = [(100, 3), (200, 1)];
        assert_eq!(token_times(flags, &lengths), [vec![100, 310, 320], vec![300]]);
        let chunked = format!("{flags} --prefill-chunk 128");
        assert_eq!(token_times(&chunked, &lengths), [vec![138, 276, 330], vec![330]]);
    }

    #[test]
    fn a_full_kv_cache_preempts_the_newest_request_and_it_recomputes_its_context() {
        let flags = "sim --step 10ms --step-per-request 0 --prefill 1ms --kv-tokens 24";
        // With three output tokens each, the requests hold 26 tokens. The second request resumes when the
        // first ends, and recomputes 13 tokens.
        let times = token_times(flags, &[(10, 5), (10, 5)]);
        assert_eq!(times, [vec![10, 30, 40, 50, 60], vec![20, 30, 40, 73, 83]]);
    }

    #[test]
    fn tokens_can_come_in_groups_and_steps_can_jump() {
        let flags = "sim --step 10ms --step-per-request 0 --prefill 0";
        let grouped = token_times(&format!("{flags} --stream-interval 4"), &[(1, 11)]);
        assert_eq!(grouped, [[0, 40, 80, 100]]);
        let jumping = token_times(&format!("{flags} --jump-above 1 --jump 2"), &[(1, 2), (1, 3)]);
        assert_eq!(jumping[1], [0, 20, 30]);
    }

    #[test]
    fn a_step_grows_by_the_power_of_the_batch() {
        let flags = "sim --step 10ms --step-per-request 1ms --prefill 0 --batch-exponent 0.7";
        // 100 to the power of 0.7 is 25.1.
        assert_eq!(token_times(flags, &[(1, 2); 100])[0], [0, 35]);
    }
}
