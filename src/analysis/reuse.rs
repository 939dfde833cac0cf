//! Why sessions did not find their contexts in the cache.
//!
//! A cache that is too small evicts the contexts after which the most other tokens were used. A router that
//! spreads a session over several servers leaves each server with the prompt of the last turn that it served.

use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use crate::model::results::reuse::{LossCause, Return, Reuse};
use std::collections::{HashMap, HashSet};

/// A hit ends at a block boundary. Blocks are assumed to have this many tokens, unless the counts show larger
/// blocks.
const USUAL_BLOCK: u32 = 16;
/// A hit also ends before the chat template's last tokens. Their number is assumed to be this value.
const TEMPLATE_END: f64 = 16.0;

/// Inferring the block size needs at least this many different counts of cached tokens.
const MIN_COUNTS: usize = 4;
/// A block size is accepted only if half the hits are short by less than this share of a block, as after
/// rounding.
const PART_OF_A_BLOCK: f64 = 0.9;

/// Cache misses matter only if they add at least this share to the ideal amount of prefill.
const NOTABLE_PREFILL: f64 = 0.25;
/// Cache misses matter only if they are at least this share of the input.
const NOTABLE_INPUT: f64 = 0.01;

/// A return counts as a miss if the cache lost more than this share of the agent's own context.
const MISS_SHARE: f64 = 0.05;

/// At most this many returns are analysed, because each return needs a pass over the requests around it.
const MAX_RETURNS: usize = 1000;
/// A conclusion needs at least this many hits or misses.
const MIN_RETURNS: usize = 4;

/// The cause is routing if this share of the misses found an older turn, beyond the share expected by chance.
const STALE_MISSES: f64 = 0.3;
/// The cause is the cache size if a miss is deeper than a hit with at least this probability.
const DEEPER_PROBABILITY: f64 = 0.8;
/// The cause is also the cache size if most misses are at least this share of the reported size deep.
const NEAR_CACHE_SIZE: f64 = 0.8;

/// A request that succeeded. Times are in microseconds from the cell's start.
#[derive(Clone, Copy)]
struct Use {
    agent: usize,
    is_of_main_agent: bool,
    is_measured: bool,
    /// The index of the agent's previous request in `Uses::all`.
    previous: Option<usize>,
    sent: u64,
    first_token: u64,
    ended: u64,
    input: f64,
    output: f64,
    reusable: f64,
    cached: Option<f64>,
}

struct Hit {
    cached: u32,
    short_by: f64,
}

#[derive(Default)]
pub struct Uses {
    /// The requests of all sessions. After `finish`, they are in the order in which they ended.
    all: Vec<Use>,
    /// Each agent's number, by its session id and sub-agent number.
    agents: HashMap<(String, Option<u32>), usize>,
    /// The reusable tokens of all requests that were prefilled, in every phase.
    reusable: f64,
    /// The input tokens of the measured requests that reported their cached tokens.
    reported_input: f64,
    /// The measured requests that reported their cached tokens and had reusable tokens.
    hits: Vec<Hit>,
    block: Option<u32>,
    /// The number of tokens by which a normal hit may be shorter than the earlier prompt.
    slack: f64,
}

impl Uses {
    pub fn add(&mut self, record: &Record) {
        let input = record.input_tokens.unwrap_or(0);
        let reusable = f64::from(record.requested.reusable_tokens.unwrap_or(0).min(input));
        self.reusable += reusable;
        let Some(sent) = record.sent_us.filter(|_| record.status == Status::Ok) else { return };
        let cached = record.cached_tokens.map(f64::from);
        let is_measured = record.phase == Phase::Measure;
        if let Some(cached) = record.cached_tokens.filter(|_| is_measured) {
            self.reported_input += f64::from(input);
            if reusable > 0.0 {
                self.hits.push(Hit { cached, short_by: reusable - f64::from(cached) });
            }
        }
        let Some(session) = record.session.clone() else { return };
        let next_agent = self.agents.len();
        self.all.push(Use {
            agent: *self.agents.entry((session, record.sub_agent)).or_insert(next_agent),
            is_of_main_agent: record.sub_agent.is_none(),
            is_measured,
            previous: None,
            sent,
            first_token: record.events_us.first().map_or(record.ended_us, |after| sent + after),
            ended: record.ended_us,
            input: input.into(),
            output: record.output_tokens.unwrap_or(0).into(),
            reusable,
            cached,
        });
    }

    /// Infers the block size, and links each request to the previous request of its agent.
    pub fn finish(&mut self) {
        self.block = self.block_size();
        self.slack = f64::from(self.block.unwrap_or(0).max(USUAL_BLOCK)) + TEMPLATE_END;
        // Records are not saved in the order of their ends.
        self.all.sort_by_key(|it| it.ended);
        let mut latest = vec![None; self.agents.len()];
        for (index, request) in self.all.iter_mut().enumerate() {
            request.previous = latest[request.agent].replace(index);
        }
    }

    /// The greatest common divisor of the cached token counts. None unless the divisor looks like a block
    /// size.
    fn block_size(&self) -> Option<u32> {
        let counts: HashSet<u32> =
            self.hits.iter().map(|hit| hit.cached).filter(|&it| it > 0).collect();
        let block =
            counts.iter().copied().reduce(common_divisor).filter(|_| counts.len() >= MIN_COUNTS)?;
        let rounded =
            self.hits.iter().filter(|hit| hit.short_by < PART_OF_A_BLOCK * f64::from(block));
        (block > 1 && 2 * rounded.count() >= self.hits.len()).then_some(block)
    }

    /// The hit rate of the measured requests, estimated from the `hits` of the whole cell. Those hits include
    /// the requests that warmed the cache, so they are divided by the reusable tokens of all requests.
    pub fn hit_rate_by(&self, hits: f64, ideal: f64) -> Option<f64> {
        Some((ratio(hits, self.reusable)? * ideal).min(1.0))
    }

    pub fn reuse(&self, cell: &CellResult) -> Option<Reuse> {
        let ideal = cell.figures.ideal_cache_hit_rate?;
        let slack = self.slack * cell.figures.requests.ok as f64 / cell.figures.totals.input as f64;
        let by_rates = (ideal - cell.figures.cache_hit_rate? - slack).max(0.0);
        let lost = self.hits.iter().map(|hit| (hit.short_by - self.slack).max(0.0)).sum();
        let lost_share = ratio(lost, self.reported_input).unwrap_or(by_rates);
        let common = cell.workload.common_tokens.unwrap_or(0).into();
        let mut reuse = Reuse {
            lost_share,
            falls_short: lost_share >= NOTABLE_INPUT.max(NOTABLE_PREFILL * (1.0 - ideal)),
            block_tokens: self.block,
            cause: None,
            tokens_per_session: self.tokens_per_session(common),
            returns: self.returns(common),
        };
        if reuse.falls_short {
            reuse.cause = self.cause(&reuse, cell);
        }
        Some(reuse)
    }

    /// Each measured request that is not its agent's first, as the pair (previous request, request).
    fn later_uses(&self) -> impl Iterator<Item = (&Use, &Use)> {
        let measured = self.all.iter().filter(|request| request.is_measured);
        measured.filter_map(|request| Some((&self.all[request.previous?], request)))
    }

    /// The mean context size of a session, weighted by how long each context was in use. The contexts of
    /// sub-agents count toward their session.
    fn tokens_per_session(&self, common: f64) -> Option<f64> {
        let mut held = 0.0;
        let mut time = 0.0;
        for (previous, request) in self.later_uses() {
            let span = request.sent.saturating_sub(previous.sent) as f64;
            held += span * (previous.input - common).max(0.0);
            time += if request.is_of_main_agent { span } else { 0.0 };
        }
        ratio(held, time)
    }

    fn returns(&self, common: f64) -> Vec<Return> {
        let is_informative = |&(previous, request): &(&Use, &Use)| {
            let keeps_its_context = request.reusable >= previous.input / 2.0;
            request.cached.is_some()
                && keeps_its_context
                && request.reusable - common > 2.0 * self.slack
        };
        let every = self.later_uses().filter(is_informative).count().div_ceil(MAX_RETURNS).max(1);
        let longest = self.all.iter().map(|it| it.ended.saturating_sub(it.first_token)).max();
        let mut returns = Vec::new();
        for (previous, request) in self.later_uses().filter(is_informative).step_by(every) {
            let private_tokens = request.reusable - common;
            let cached_private_tokens =
                (request.cached.unwrap_or(0.0) - common).clamp(0.0, private_tokens);
            let others = self.used_between(previous, request, longest.unwrap_or(0), common);
            returns.push(Return {
                depth: common + others + cached_private_tokens,
                found_any: cached_private_tokens > self.slack,
                lost_many_tokens: private_tokens - cached_private_tokens
                    > (MISS_SHARE * private_tokens).max(self.slack),
            });
        }
        returns
    }

    /// The tokens that other agents wrote to or read from the cache between two requests of one agent.
    /// `longest` is the longest decoding time of any reply, in microseconds.
    fn used_between(&self, previous: &Use, request: &Use, longest: u64, common: f64) -> f64 {
        let from = self.all.partition_point(|other| other.ended < previous.ended);
        let around =
            self.all[from..].iter().take_while(|it| it.ended <= request.first_token + longest);
        let between =
            around.filter(|it| it.agent != request.agent && it.first_token <= request.first_token);
        let new_tokens = |other: &Use| {
            let was_counted = other.previous.is_some_and(|last| last >= from);
            (other.input - if was_counted { other.reusable } else { common }).max(0.0)
        };
        between.map(new_tokens).sum()
    }

    fn cause(&self, reuse: &Reuse, cell: &CellResult) -> Option<LossCause> {
        let depths = |lost: bool| {
            let alike = reuse.returns.iter().filter(move |it| it.lost_many_tokens == lost);
            alike.map(|it| it.depth).collect::<Vec<f64>>()
        };
        let (misses, hits) = (depths(true), depths(false));
        let are_misses_deeper =
            chance_of_deeper(&misses, &hits).is_some_and(|it| it >= DEEPER_PROBABILITY);
        if self.stale_share().is_some_and(|share| share >= STALE_MISSES) && !are_misses_deeper {
            return Some(LossCause::Routing);
        }
        let size = cell.server.metrics.as_ref().and_then(|metrics| metrics.kv_capacity_tokens);
        let exceeds_cache_size = size.is_some_and(|size| {
            if misses.is_empty() {
                let sessions = f64::from(cell.settings.load.session_slots().unwrap_or(0));
                return reuse.tokens_per_session.is_some_and(|tokens| sessions * tokens > size);
            }
            2 * misses.iter().filter(|&&depth| depth >= NEAR_CACHE_SIZE * size).count()
                > misses.len()
        });
        (are_misses_deeper || exceeds_cache_size).then_some(LossCause::CacheSize)
    }

    /// The share of the misses that found exactly the prompt of an older turn, corrected for matches by
    /// chance.
    fn stale_share(&self) -> Option<f64> {
        let (mut misses, mut stale, mut by_chance) = (0, 0.0, 0.0);
        for (previous, request) in self.later_uses() {
            let Some(cached) =
                request.cached.filter(|cached| request.reusable - cached > self.slack)
            else {
                continue;
            };
            misses += 1;
            let mut newer = previous;
            while let Some(older) = newer.previous.map(|index| &self.all[index]) {
                // A server may also have cached its own reply, if the conversation includes the reply.
                let ends = [older.input, older.input + older.output];
                if cached > older.input - self.slack {
                    stale += f64::from(
                        ends.iter().any(|end| (0.0..self.slack).contains(&(end - cached))),
                    );
                    by_chance += (2.0 * self.slack / (newer.input - older.input).max(1.0)).min(1.0);
                    break;
                }
                newer = older;
            }
        }
        if misses < MIN_RETURNS {
            None
        } else {
            ratio(stale - by_chance, misses as f64 - by_chance)
        }
    }
}

fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// The probability that a random miss is deeper than a random hit. None if there are too few misses or hits.
fn chance_of_deeper(misses: &[f64], hits: &[f64]) -> Option<f64> {
    if misses.len().min(hits.len()) < MIN_RETURNS {
        return None;
    }
    let deeper = misses.iter().map(|miss| hits.iter().filter(|&hit| miss > hit).count());
    Some(deeper.sum::<usize>() as f64 / (misses.len() * hits.len()) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Requested;

    /// Analyses one session that grows from 1,024 tokens. `found` returns the cached tokens, given the
    /// earlier prompt lengths.
    fn reuse(growth: u32, found: fn(&[u32]) -> u32) -> Reuse {
        let mut uses = Uses::default();
        let mut prompts = vec![0, 0];
        for turn in 0..20 {
            let input = 1024 + growth * turn;
            uses.add(&Record {
                session: Some("s".to_owned()),
                sent_us: Some(turn.into()),
                ended_us: turn.into(),
                input_tokens: Some(input),
                cached_tokens: Some(found(&prompts)),
                requested: Requested {
                    reusable_tokens: prompts.last().copied(),
                    ..Requested::default()
                },
                ..Record::default()
            });
            prompts.push(input);
        }
        uses.finish();
        let mut cell = CellResult::default();
        cell.figures.ideal_cache_hit_rate = Some(0.92);
        cell.figures.cache_hit_rate = Some(0.8);
        uses.reuse(&cell).unwrap()
    }

    #[test]
    fn rounding_to_large_blocks_is_not_a_miss_and_a_missed_turn_is_not_a_block() {
        let rounded = reuse(75, |prompts| prompts[prompts.len() - 1] / 128 * 128);
        assert_eq!((rounded.block_tokens, rounded.falls_short), (Some(128), false));
        let scattered = reuse(512, |prompts| prompts[prompts.len() - 2]);
        assert_eq!((scattered.block_tokens, scattered.cause), (None, Some(LossCause::Routing)));
        let off = reuse(512, |_| 0);
        assert_eq!((off.falls_short, off.cause), (true, None));
    }
}
