//! Weka's format: an object for each session. It has the lengths of the requests, an id for each block of
//! their prompts, and any sub-agents.

use super::collection::{Collection, Reader, optional, time, tokens};
use crate::input::file::File;
use crate::input::object::{Object, block_ids, decoded, label, number};
use crate::model::session_plan::{Call, SessionPlan, Shares, Step};
use crate::model::time::{MILLISECOND, Nanos, SECOND};
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;

const DEFAULT_BLOCK_TOKENS: u32 = 64;

/// Request times are in whole seconds, so a request may appear to start up to this long before the event that
/// it waited for.
const ROUNDING: Nanos = SECOND;

/// One recorded request. Its times are measured from the start of the session.
struct Request {
    chain: usize,
    turn: u32,
    start: Nanos,
    end: Nanos,
    input: u32,
    output: u32,
    blocks: Vec<u64>,
}

struct SubAgent {
    chain: usize,
    start: Nanos,
    /// The time at which the sub-agent ended. None if its parent does not wait for it.
    end: Option<Nanos>,
}

/// A session that is being read. Its steps refer to requests by their index in `requests`.
#[derive(Default)]
struct SessionBuilder {
    block_size: u32,
    requests: Vec<Request>,
    chains: Vec<Vec<Step>>,
}

/// The reader for Weka's format, in which each row is a whole session.
pub struct Sessions;

impl Reader for Sessions {
    fn add(
        &mut self,
        file: &File,
        line: u64,
        row: Object,
        sessions: &mut Collection,
    ) -> Result<()> {
        let name = row.get(&["id"]).map_or_else(|| format!("line {line}"), |id| label(&id.value));
        let session_plan = session_plan(&row)
            .map_err(|problem| file.error_at(line, format!("in this session, {problem}")))?;
        sessions.add(name, session_plan, None)
    }

    fn finish(&mut self, _: &mut Collection) -> Result<()> {
        Ok(())
    }
}

fn requests(agent: &Object) -> Result<Vec<Object>, String> {
    let items = decoded(agent.value("requests"));
    let items = items.as_array().and_then(|items| items.iter().map(Object::of).collect());
    items.ok_or_else(|| "requests must be a list of objects".to_owned())
}

fn session_plan(session: &Object) -> Result<SessionPlan, String> {
    if session.value("hash_id_scope").as_str().is_some_and(|scope| scope != "local") {
        return Err("hash_id_scope is not local, and ids that sessions share cannot be replayed; set it to \
         local to replay each session separately"
            .into());
    }
    let block_size = if session.value("block_size").is_null() {
        DEFAULT_BLOCK_TOKENS
    } else {
        tokens(session, "block_size")?
    };
    if block_size == 0 {
        return Err("block_size must be above 0".into());
    }
    let mut builder = SessionBuilder { block_size, ..SessionBuilder::default() };
    builder.add_agent(session, 0, 0)?;
    Ok(builder.into_session_plan())
}

impl SessionBuilder {
    /// Adds an agent that began at `start`. The times of its requests are measured from `origin`. Returns the
    /// time at which the agent ended.
    fn add_agent(&mut self, agent: &Object, origin: Nanos, start: Nanos) -> Result<Nanos, String> {
        let chain = self.chains.len();
        self.chains.push(Vec::new());
        let items = requests(agent)?;
        let mut own_requests: Vec<usize> = Vec::new();
        let mut sub_agents = Vec::new();
        for (item, number) in items.iter().zip(1..) {
            let in_item = |problem| format!("item {number} of requests: {problem}");
            if item.value("type") == "subagent" {
                sub_agents.push(self.add_sub_agent(item, origin).map_err(in_item)?);
                continue;
            }
            let request = self
                .request(item, chain, own_requests.len() as u32 + 1, origin)
                .map_err(in_item)?;
            if let Some(&previous) = own_requests.last() {
                self.finish_previous(previous, item, request.start).map_err(in_item)?;
            }
            own_requests.push(self.requests.len());
            self.requests.push(request);
        }
        self.chains[chain] = self.steps(&own_requests, sub_agents, start);
        Ok(own_requests.last().map_or(start, |&last| self.requests[last].end))
    }

    /// Checks that two requests are in order. If the earlier request has no `api_time`, derives its end from
    /// the `think_time` of the next request.
    fn finish_previous(
        &mut self,
        previous: usize,
        next: &Object,
        start: Nanos,
    ) -> Result<(), String> {
        let previous = &mut self.requests[previous];
        if start + ROUNDING < previous.start {
            return Err(
                "its t is earlier than the previous request's t; sort the requests by t".into()
            );
        }
        if previous.end == previous.start
            && let Some(thinking) = time(next, "think_time")?
        {
            previous.end = start.saturating_sub(thinking).max(previous.start);
        }
        Ok(())
    }

    fn request(
        &self,
        item: &Object,
        chain: usize,
        turn: u32,
        origin: Nanos,
    ) -> Result<Request, String> {
        let start = origin + time(item, "t")?.ok_or("it has no t")?;
        let input = tokens(item, "in")?;
        let blocks =
            block_ids(item.value("hash_ids")).ok_or("hash_ids must be a list of whole numbers")?;
        if blocks.len() > input.div_ceil(self.block_size) as usize {
            return Err(format!(
                "it has too many hash_ids for {input} tokens in blocks of {}; check block_size",
                self.block_size
            ));
        }
        let end = start + time(item, "api_time")?.unwrap_or(0);
        Ok(Request { chain, turn, start, end, input, output: tokens(item, "out")?, blocks })
    }

    /// Adds a sub-agent. Its times follow one of two conventions. In SemiAnalysis's files, the sub-agent's
    /// `t` is its start, and its requests use the parent's clock. In WEKA's files, the times of its requests
    /// start from 0, and the sub-agent's `t` is its end if it has an end.
    fn add_sub_agent(&mut self, marker: &Object, origin: Nanos) -> Result<SubAgent, String> {
        let marker_time = time(marker, "t")?.ok_or("it has no t")?;
        let first = requests(marker)?
            .first()
            .map_or(Ok(None), |first| time(first, "t"))?
            .unwrap_or(marker_time);
        let is_awaited = marker.value("status") != "async_launched";
        let duration = optional(marker, "duration_ms", "a number", number)?.filter(|_| is_awaited);
        let duration = duration.map(|ms| (ms.min(u32::MAX.into()) * MILLISECOND as f64) as Nanos);
        let shares_the_clock = 2 * first >= marker_time;
        let (start, own_origin) = if shares_the_clock {
            (origin + marker_time, origin)
        } else {
            let start = origin + marker_time.saturating_sub(duration.unwrap_or(0));
            (start, start)
        };
        let chain = self.chains.len();
        let last_reply = self.add_agent(marker, own_origin, start)?;
        let end = duration.map_or(last_reply, |duration| start + duration);
        Ok(SubAgent { chain, start, end: is_awaited.then_some(end) })
    }

    /// Builds the steps of one agent. The agent launches a sub-agent after its last request that started
    /// before the sub-agent. It joins the sub-agent before its first request that starts after the sub-agent
    /// ended. A pause is measured from the end of the last request or sub-agent that the agent waited for.
    fn steps(
        &mut self,
        own_requests: &[usize],
        mut sub_agents: Vec<SubAgent>,
        start: Nanos,
    ) -> Vec<Step> {
        sub_agents.sort_by_key(|sub_agent| sub_agent.start);
        let mut to_launch = sub_agents.into_iter().peekable();
        let mut running: Vec<SubAgent> = Vec::new();
        let mut steps = Vec::new();
        let mut free_at = start;
        for next in own_requests.iter().copied().map(Some).chain([None]) {
            let next_start = next.map_or(Nanos::MAX, |next| self.requests[next].start);
            while let Some(sub_agent) = to_launch.next_if(|it| it.start < next_start) {
                let delay = Step::Pause(sub_agent.start.saturating_sub(free_at));
                self.chains[sub_agent.chain].insert(0, delay);
                steps.push(Step::Launch(sub_agent.chain));
                running.push(sub_agent);
            }
            let Some(next) = next else { break };
            let has_ended =
                |it: &mut SubAgent| it.end.is_some_and(|end| end <= next_start + ROUNDING);
            for SubAgent { chain, end, .. } in running.extract_if(.., has_ended) {
                steps.push(Step::Join(chain));
                free_at = free_at.max(end.unwrap_or(0));
            }
            // A session has no pause before its first step, even if the recording began earlier.
            if !steps.is_empty() || self.requests[next].chain > 0 {
                steps.push(Step::Pause(next_start.saturating_sub(free_at)));
            }
            steps.push(Step::Call(next));
            free_at = self.requests[next].end;
        }
        steps
    }

    fn into_session_plan(mut self) -> SessionPlan {
        let order = (0..self.requests.len()).sorted_by_key(|&index| self.requests[index].start);
        let mut numbers = vec![0; self.requests.len()];
        let mut calls = Vec::new();
        let mut seen = SeenBlocks::default();
        for (number, index) in order.enumerate() {
            numbers[index] = number;
            let Request { chain, turn, input, output, ref blocks, .. } = self.requests[index];
            let whole_blocks = blocks.len().min((input / self.block_size) as usize);
            let shares = seen.add(number, &blocks[..whole_blocks], self.block_size);
            calls.push(Call { chain, turn, input: Some(input), output: Some(output), shares });
        }
        for step in self.chains.iter_mut().flatten() {
            if let Step::Call(index) = step {
                *index = numbers[*index];
            }
        }
        SessionPlan { calls, chains: self.chains }
    }
}

/// The prompts so far, as a tree of their blocks.
#[derive(Default)]
struct SeenBlocks {
    /// The number of each block, keyed by the number of the previous block and the block's own id.
    numbers: HashMap<(Option<usize>, u64), usize>,
    /// The first call that contained each block, indexed by block number.
    calls: Vec<usize>,
}

impl SeenBlocks {
    /// Adds a call's prompt, and returns the longest prefix that it shares with an earlier prompt.
    fn add(&mut self, call: usize, blocks: &[u64], size: u32) -> Shares {
        let mut shares = Shares::Nothing;
        let mut previous = None;
        for (&id, count) in blocks.iter().zip(1..) {
            let number = *self.numbers.entry((previous, id)).or_insert(self.calls.len());
            match self.calls.get(number) {
                Some(&call) => shares = Shares::Start { call, tokens: count * size },
                None => self.calls.push(call),
            }
            previous = Some(number);
        }
        shares
    }
}
