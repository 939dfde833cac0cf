//! Why sessions did not find their contexts in the cache.
//!
//! A cache that is too small loses the contexts behind which the most other tokens have come. A router
//! that scatters a session leaves each server with the prompt of the turn that it last saw.

use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use crate::model::results::reuse::{LossCause, Return, Reuse};
use std::collections::{HashMap, HashSet};

/// A hit ends at a whole block, and before the template's last tokens. Blocks are taken to be this
/// large unless the counts show larger ones, and the template's end this long.
const USUAL_BLOCK: u32 = 16;
const TEMPLATE_END: f64 = 16.0;

/// It takes this many different counts to show the size of a block...
const FEWEST_COUNTS: usize = 4;
/// ...and half the hits must be less than this share of one short, as rounding leaves them.
const PART_OF_A_BLOCK: f64 = 0.9;

/// The cache falls short if what it lost adds this share to the prefill, and is this share of the input.
const NOTABLE_PREFILL: f64 = 0.25;
const NOTABLE_INPUT: f64 = 0.01;

/// An agent lost much if it lost this share of its own context.
const MUCH: f64 = 0.05;

/// No more returns than this are looked into, since each takes a pass over the requests around it.
const MOST_RETURNS: usize = 1000;
/// It takes this many of a kind to tell anything.
const FEWEST_RETURNS: usize = 4;

/// Routing is blamed if this share of the misses found an older turn, beyond those that would by chance.
const STALE_MISSES: f64 = 0.3;
/// Its size is, if a miss is deeper than a hit this often; or if most are this near the stated size.
const DEEPER: f64 = 0.8;
const NEAR_ITS_SIZE: f64 = 0.8;

/// A request that succeeded. Times are in microseconds from the cell's start.
#[derive(Clone, Copy)]
struct Use {
    agent: usize,
    is_of_main_agent: bool,
    is_measured: bool,
    /// The place of its agent's last one.
    before: Option<usize>,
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
    /// In the order in which they ended, once all have been added.
    all: Vec<Use>,
    /// Each agent's number, by its session and its place there.
    agents: HashMap<(String, Option<u32>), usize>,
    /// Of all requests that were prefilled, in every phase.
    reusable: f64,
    /// Of the measured ones that told what was cached: their input, and those that could have had a hit.
    told_input: f64,
    hits: Vec<Hit>,
    block: Option<u32>,
    /// How far short of an earlier prompt a hit may end.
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
            self.told_input += f64::from(input);
            if reusable > 0.0 {
                self.hits.push(Hit { cached, short_by: reusable - f64::from(cached) });
            }
        }
        let Some(session) = record.session.clone() else { return };
        let newcomer = self.agents.len();
        self.all.push(Use {
            agent: *self.agents.entry((session, record.sub_agent)).or_insert(newcomer),
            is_of_main_agent: record.sub_agent.is_none(),
            is_measured,
            before: None,
            sent,
            first_token: record.events_us.first().map_or(record.ended_us, |after| sent + after),
            ended: record.ended_us,
            input: input.into(),
            output: record.output_tokens.unwrap_or(0).into(),
            reusable,
            cached,
        });
    }

    /// Finds the size of a block, and tells each use which was its agent's last.
    pub fn finish(&mut self) {
        self.block = self.block_size();
        self.slack = f64::from(self.block.unwrap_or(0).max(USUAL_BLOCK)) + TEMPLATE_END;
        // Records are not saved in the order of their ends.
        self.all.sort_by_key(|it| it.ended);
        let mut latest = vec![None; self.agents.len()];
        for (place, now) in self.all.iter_mut().enumerate() {
            now.before = latest[now.agent].replace(place);
        }
    }

    /// What all the counts are multiples of.
    fn block_size(&self) -> Option<u32> {
        let counts: HashSet<u32> =
            self.hits.iter().map(|hit| hit.cached).filter(|&it| it > 0).collect();
        let block = counts
            .iter()
            .copied()
            .reduce(common_divisor)
            .filter(|_| counts.len() >= FEWEST_COUNTS)?;
        let rounded =
            self.hits.iter().filter(|hit| hit.short_by < PART_OF_A_BLOCK * f64::from(block));
        (block > 1 && 2 * rounded.count() >= self.hits.len()).then_some(block)
    }

    /// The measured requests' hit rate, from the hits of the whole cell. Those take in the requests
    /// that warmed the cache, and so are set against what all could have found.
    pub fn hit_rate_by(&self, hits: f64, ideal: f64) -> Option<f64> {
        Some((ratio(hits, self.reusable)? * ideal).min(1.0))
    }

    pub fn reuse(&self, cell: &CellResult) -> Option<Reuse> {
        let ideal = cell.figures.ideal_cache_hit_rate?;
        let slack = self.slack * cell.figures.requests.ok as f64 / cell.figures.totals.input as f64;
        let by_rates = (ideal - cell.figures.cache_hit_rate? - slack).max(0.0);
        let lost = self.hits.iter().map(|hit| (hit.short_by - self.slack).max(0.0)).sum();
        let lost_share = ratio(lost, self.told_input).unwrap_or(by_rates);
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

    /// Each measured use of an agent that had been there, with the one before it.
    fn later_uses(&self) -> impl Iterator<Item = (&Use, &Use)> {
        let measured = self.all.iter().filter(|now| now.is_measured);
        measured.filter_map(|now| Some((&self.all[now.before?], now)))
    }

    /// Weighted by the time for which each context was held. Sub-agents' add to their session's.
    fn tokens_per_session(&self, common: f64) -> Option<f64> {
        let mut held = 0.0;
        let mut time = 0.0;
        for (before, now) in self.later_uses() {
            let span = now.sent.saturating_sub(before.sent) as f64;
            held += span * (before.input - common).max(0.0);
            time += if now.is_of_main_agent { span } else { 0.0 };
        }
        ratio(held, time)
    }

    fn returns(&self, common: f64) -> Vec<Return> {
        let tells = |&(before, now): &(&Use, &Use)| {
            let keeps_its_context = now.reusable >= before.input / 2.0;
            now.cached.is_some() && keeps_its_context && now.reusable - common > 2.0 * self.slack
        };
        let every = self.later_uses().filter(tells).count().div_ceil(MOST_RETURNS).max(1);
        let longest = self.all.iter().map(|it| it.ended.saturating_sub(it.first_token)).max();
        let mut returns = Vec::new();
        for (before, now) in self.later_uses().filter(tells).step_by(every) {
            let own = now.reusable - common;
            let found = (now.cached.unwrap_or(0.0) - common).clamp(0.0, own);
            let others = self.used_between(before, now, longest.unwrap_or(0), common);
            returns.push(Return {
                depth: common + others + found,
                found_any: found > self.slack,
                lost_much: own - found > (MUCH * own).max(self.slack),
            });
        }
        returns
    }

    /// The tokens of other agents that the cache took or gave out between two uses of one agent.
    /// No reply took longer than `longest`.
    fn used_between(&self, before: &Use, now: &Use, longest: u64, common: f64) -> f64 {
        let from = self.all.partition_point(|other| other.ended < before.ended);
        let around = self.all[from..].iter().take_while(|it| it.ended <= now.first_token + longest);
        let between =
            around.filter(|it| it.agent != now.agent && it.first_token <= now.first_token);
        let new_tokens = |other: &Use| {
            let was_counted = other.before.is_some_and(|last| last >= from);
            (other.input - if was_counted { other.reusable } else { common }).max(0.0)
        };
        between.map(new_tokens).sum()
    }

    fn cause(&self, reuse: &Reuse, cell: &CellResult) -> Option<LossCause> {
        let depths = |lost: bool| {
            let alike = reuse.returns.iter().filter(move |it| it.lost_much == lost);
            alike.map(|it| it.depth).collect::<Vec<f64>>()
        };
        let (misses, hits) = (depths(true), depths(false));
        let are_misses_deeper = chance_of_deeper(&misses, &hits).is_some_and(|it| it >= DEEPER);
        if self.stale_share().is_some_and(|share| share >= STALE_MISSES) && !are_misses_deeper {
            return Some(LossCause::Routing);
        }
        let size = cell.server.metrics.as_ref().and_then(|metrics| metrics.kv_capacity_tokens);
        let is_over_its_size = size.is_some_and(|size| {
            if misses.is_empty() {
                let sessions = f64::from(cell.settings.load.session_slots().unwrap_or(0));
                return reuse.tokens_per_session.is_some_and(|tokens| sessions * tokens > size);
            }
            2 * misses.iter().filter(|&&depth| depth >= NEAR_ITS_SIZE * size).count() > misses.len()
        });
        (are_misses_deeper || is_over_its_size).then_some(LossCause::CacheSize)
    }

    /// The share of misses that found just the prompt of an older turn, less the share that would by chance.
    fn stale_share(&self) -> Option<f64> {
        let (mut misses, mut stale, mut by_chance) = (0, 0.0, 0.0);
        for (before, now) in self.later_uses() {
            let Some(cached) = now.cached.filter(|cached| now.reusable - cached > self.slack)
            else {
                continue;
            };
            misses += 1;
            let mut later = before;
            while let Some(older) = later.before.map(|place| &self.all[place]) {
                // A server may have kept its own reply too, if the conversation carries that.
                let ends = [older.input, older.input + older.output];
                if cached > older.input - self.slack {
                    stale += f64::from(
                        ends.iter().any(|end| (0.0..self.slack).contains(&(end - cached))),
                    );
                    by_chance += (2.0 * self.slack / (later.input - older.input).max(1.0)).min(1.0);
                    break;
                }
                later = older;
            }
        }
        if misses < FEWEST_RETURNS {
            None
        } else {
            ratio(stale - by_chance, misses as f64 - by_chance)
        }
    }
}

fn common_divisor(one: u32, other: u32) -> u32 {
    if other == 0 { one } else { common_divisor(other, one % other) }
}

/// The chance that one of `misses` is deeper than one of `hits`. None if there are too few of either.
fn chance_of_deeper(misses: &[f64], hits: &[f64]) -> Option<f64> {
    if misses.len().min(hits.len()) < FEWEST_RETURNS {
        return None;
    }
    let deeper = misses.iter().map(|miss| hits.iter().filter(|&hit| miss > hit).count());
    Some(deeper.sum::<usize>() as f64 / (misses.len() * hits.len()) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Requested;

    /// One session that grows from 1,024 tokens. `found` gives what is cached of the prompts so far.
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
    fn large_blocks_are_no_loss_and_a_lost_turn_is_no_block() {
        let rounded = reuse(75, |prompts| prompts[prompts.len() - 1] / 128 * 128);
        assert_eq!((rounded.block_tokens, rounded.falls_short), (Some(128), false));
        let scattered = reuse(512, |prompts| prompts[prompts.len() - 2]);
        assert_eq!((scattered.block_tokens, scattered.cause), (None, Some(LossCause::Routing)));
        let off = reuse(512, |_| 0);
        assert_eq!((off.falls_short, off.cause), (true, None));
    }
}
