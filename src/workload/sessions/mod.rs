//! Agents' sessions: session *i* as a function of the seed, the salt and *i*. They are made up by
//! `shape`, or taken from a trace in its order, over and over.

pub mod agent;
mod author;
mod lanes;
mod opening;
mod segments;
pub mod shape;

use super::{Position, Workload, cache};
use crate::input::row::typed;
use crate::input::sessions::{Recorded, Sessions, Transcript};
use crate::model::agents::Pace;
use crate::model::outline::{Outline, Shares, Step};
use crate::model::record::{Asked, Phase};
use crate::model::workload::CacheControl;
use crate::protocol::ask::{Ask, Prompt};
use agent::{Agent, Cue, Session};
use anyhow::{Context, Result};
use author::{Pen, SystemPrompt, Text};
use itertools::Itertools;
use opening::Start;
use segments::Segments;
use serde_json::Map;
use shape::Shape;
use std::collections::BTreeMap;

/// A cell's first sessions are chosen among this many made-up ones, or fewer that have this many calls.
const CANDIDATES: u64 = 4096;
const CANDIDATE_CALLS: usize = 250_000;

/// Made-up sessions are numbered from these for the warm-up and as those candidates, so that they are
/// not among the measured ones.
const FIRST_OF_WARM_UP: u64 = 1 << 40;
const FIRST_CANDIDATE: u64 = 2 << 40;

/// Recorded text has no counts. What conversations share at their start is taken to have this many
/// bytes to a token.
const BYTES_PER_TOKEN: usize = 4;

pub enum Source<'a> {
    MadeUp(Box<Shape>),
    /// With those of its sessions that have something to send.
    Trace(&'a Sessions, Vec<&'a Recorded>),
}

/// A session's place among those of its source, and how it begins.
struct Choice {
    place: u64,
    /// For one that is taken up in its middle.
    start: Option<Start>,
}

impl<'a> Source<'a> {
    /// None unless the cell's jobs are sessions. It counts the requests that cannot be sent, by reason.
    pub fn new(workload: &Workload<'a>, unsendable: &mut BTreeMap<String, u64>) -> Option<Self> {
        let work = &workload.cell.work;
        if let Some(agents) = work.agents() {
            let shape =
                Shape::new(agents, work, workload.prose.as_deref()?, workload.bounds.context);
            return Some(Self::MadeUp(Box::new(shape)));
        }
        let trace = workload.inputs.sessions.as_ref()?;
        let mut usable = Vec::new();
        for session in &trace.all {
            let calls = &session.outline.calls;
            let reasons = calls.iter().filter_map(|call| workload.bounds.against_call(call));
            let mut left_out = 0;
            for reason in reasons {
                *unsendable.entry(reason.to_owned()).or_default() += 1;
                left_out += 1;
            }
            if left_out < calls.len() {
                usable.push(session);
            }
        }
        Some(Self::Trace(trace, usable))
    }

    /// How many sessions a cell has that starts them from their first turns, and is given no length.
    pub fn one_round(&self, lanes: u32) -> u64 {
        match self {
            Self::MadeUp(_) => lanes.into(),
            Self::Trace(_, usable) => (usable.len() as u64).max(lanes.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Trace(_, usable) if usable.is_empty())
    }

    /// The sessions at these indices of a phase.
    pub fn agents<'s>(
        &'s self,
        workload: &'s Workload,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> impl Iterator<Item = Result<Box<Agent>>> + 's {
        let staggered = workload.staggered_lanes();
        let starts = match staggered {
            0 => Vec::new(),
            lanes => opening::starts(self.candidates(workload), lanes, workload.cell.work.seed),
        };
        indices.map(move |index| {
            let at = Position { phase, index };
            let mut session = self.session(workload, at, &self.choose(at, &starts))?;
            // Sessions that are too short to have a middle still begin together.
            if starts.is_empty() && index < staggered.into() {
                session.chains[0].insert(0, Cue::AwaitOthers);
            }
            Ok(session.start())
        })
    }

    /// Requests that put the system prompts into the cache.
    pub fn primers<'s>(&'s self, workload: &'s Workload) -> impl Iterator<Item = Result<Ask>> + 's {
        let systems = (0..system_prompts(workload)).filter_map(|group| self.system_prompt(group));
        systems.map(|system| {
            let messages = pen(workload, FIRST_CANDIDATE)?.opening(Some(system), 0, 0);
            Ok(Ask { prompt: Prompt::Messages(messages), ..ask(workload, &workload.facts.salt) })
        })
    }

    fn system_prompt(&self, group: u64) -> Option<SystemPrompt> {
        let Self::MadeUp(shape) = self else { return None };
        (shape.system > 0).then_some(SystemPrompt { group, tokens: shape.system_text })
    }

    fn candidates<'s>(&'s self, workload: &'s Workload) -> impl Iterator<Item = Outline> + 's {
        let (places, mut room) = match self {
            Self::MadeUp(_) => (FIRST_CANDIDATE..FIRST_CANDIDATE + CANDIDATES, CANDIDATE_CALLS),
            Self::Trace(_, usable) => (0..usable.len() as u64, usize::MAX),
        };
        places.map(|place| self.outline(workload, place)).take_while(move |outline| {
            room = room.saturating_sub(outline.calls.len());
            room > 0
        })
    }

    fn choose(&self, at: Position, starts: &[Start]) -> Choice {
        let start = starts.get(at.index as usize).copied();
        let place = match (self, start) {
            (Self::MadeUp(_), Some(start)) => FIRST_CANDIDATE + start.session as u64,
            (Self::MadeUp(_), None) => number(at),
            (Self::Trace(..), Some(start)) => start.session as u64,
            (Self::Trace(..), None) => at.index - starts.len() as u64,
        };
        Choice { place, start }
    }

    /// With the cell's pauses, and no steps for the calls that cannot be sent.
    fn outline(&self, workload: &Workload, place: u64) -> Outline {
        let mut outline = match self {
            Self::MadeUp(shape) => shape.outline(place),
            Self::Trace(_, usable) => usable[place as usize % usable.len()].outline.clone(),
        };
        let pace = workload.cell.work.pace().unwrap_or_default();
        let can_send = |call: usize| workload.bounds.against_call(&outline.calls[call]).is_none();
        outline.chains = outline.chains.iter().map(|steps| fitted(steps, pace, can_send)).collect();
        outline
    }

    fn session(&self, workload: &Workload, at: Position, choice: &Choice) -> Result<Session> {
        let work = &workload.cell.work;
        let id = workload.id(at.phase, at.index);
        let mut outline = self.outline(workload, choice.place);
        let mut ask = ask(workload, &workload.facts.salt);
        let mut asked = Asked {
            session: Some(id.clone()),
            session_number: Some(at.index),
            category: workload.class.clone(),
            turns: workload.lanes().is_none().then_some(outline.calls.len() as u32),
            ..Asked::default()
        };
        let mut common_tokens = workload.facts.common_tokens.unwrap_or(0);
        let text = match self {
            Self::MadeUp(_) => Text::MadeUp {
                pen: pen(workload, number(at))?,
                system: self.system_prompt(at.index % system_prompts(workload)),
            },
            Self::Trace(trace, usable) => {
                let (pass, place) =
                    (choice.place as usize / usable.len(), choice.place as usize % usable.len());
                asked.row = Some(usable[place].name.clone());
                match trace.transcript(usable[place])? {
                    Some(transcript) => {
                        // Each pass over the trace shares what the trace does, and nothing with another.
                        let mut scope = id.clone();
                        if choice.start.is_none() {
                            scope = format!("{}-p{pass}", workload.facts.salt);
                            common_tokens = shared_with(trace, &usable[..place], &transcript)?;
                        }
                        limit_replies(workload, at, &mut outline);
                        recorded(workload, transcript, &scope, &mut ask)
                    }
                    None => Text::Segments {
                        pen: pen(workload, number(at))?,
                        segments: Segments::new(&outline.calls),
                    },
                }
            }
        };
        let whole = |steps: &Vec<Step>| steps.iter().copied().map(Cue::Step).collect();
        let chains = match choice.start {
            Some(start) => opening::cues_from(&outline, start.at),
            None => outline.chains.iter().map(whole).collect(),
        };
        Ok(Session {
            reusable: reusable(&outline, &chains, &text, common_tokens),
            template: workload.template.clone(),
            seed: work.request_seeds.then(|| workload.random("seed", at).bits()),
            id,
            outline,
            chains,
            text,
            common_tokens,
            ask,
            asked,
        })
    }
}

/// No two sessions of a cell have the same.
fn number(at: Position) -> u64 {
    if at.phase == Phase::Warmup { FIRST_OF_WARM_UP + at.index } else { at.index }
}

fn system_prompts(workload: &Workload) -> u64 {
    workload.cell.work.agents().and_then(|agents| agents.system_prompts).unwrap_or(1).into()
}

fn pen(workload: &Workload, session: u64) -> Result<Pen> {
    Ok(Pen {
        prose: workload.prose.clone().context("no text was measured to make prompts from")?,
        seed: workload.cell.work.seed,
        salt: workload.writer()?.salt.to_owned(),
        session,
    })
}

/// What every request of a session asks, but for its prompt and its limit.
fn ask(workload: &Workload, scope: &str) -> Ask {
    Ask {
        forced: workload.cell.work.ignore_eos,
        salt: cache::salt(workload.facts.cache_control, scope),
        is_reusable: true,
        ..Ask::new(Prompt::Text(String::new()))
    }
}

/// A call that is left out takes the pause before it along.
fn fitted(steps: &[Step], pace: Pace, can_send: impl Fn(usize) -> bool) -> Vec<Step> {
    let mut kept = Vec::new();
    for &step in steps {
        match step {
            Step::Pause(time) => kept.push(Step::Pause(pace.pause(time))),
            Step::Call(call) if !can_send(call) => {
                kept.pop_if(|before| matches!(before, Step::Pause(_)));
            }
            _ => kept.push(step),
        }
    }
    kept
}

/// Recorded text has no lengths for its replies, so they end by themselves unless the cell has some.
fn limit_replies(workload: &Workload, at: Position, outline: &mut Outline) {
    let Some(lengths) = &workload.cell.work.output_tokens else { return };
    let mut random = workload.random("output", at);
    for call in &mut outline.calls {
        call.output = Some(random.length(lengths));
    }
}

/// Gives the ask the conversation's tools and its scope in the cache.
fn recorded(workload: &Workload, transcript: Transcript, scope: &str, ask: &mut Ask) -> Text {
    let control = workload.facts.cache_control;
    ask.salt = cache::salt(control, scope);
    if workload.template.api.converses() {
        ask.options =
            typed::options(Map::from_iter([("tools".to_owned(), transcript.tools.clone())]));
    }
    let tag = (control == CacheControl::Tag).then(|| cache::text_tag(scope));
    Text::Recorded { transcript, tag }
}

/// About the tokens of a conversation's tools and system prompt, if the one before has the same.
fn shared_with(trace: &Sessions, earlier: &[&Recorded], transcript: &Transcript) -> Result<u32> {
    let Some(before) = earlier.last().map(|it| trace.transcript(it)).transpose()?.flatten() else {
        return Ok(0);
    };
    let start = |it: &Transcript| {
        let system = it.turns[0].iter().filter(|message| message["role"] == "system");
        system.map(|message| &message["content"]).chain([&it.tools]).join("")
    };
    let ours = start(transcript);
    Ok(if ours == start(&before) { (ours.len() / BYTES_PER_TOKEN) as u32 } else { 0 })
}

fn reusable(outline: &Outline, chains: &[Vec<Cue>], text: &Text, common: u32) -> Vec<Option<u32>> {
    let Text::Segments { segments, .. } = text else {
        let of_call = |shares| (shares != Shares::Previous).then_some(common);
        return outline.calls.iter().map(|call| of_call(call.shares)).collect();
    };
    let mut primed = Vec::new();
    let mut sent = Vec::new();
    for cue in chains.iter().flatten() {
        match *cue {
            Cue::Prime(call) => primed.push(call),
            Cue::Step(Step::Call(call)) => sent.push(call),
            _ => {}
        }
    }
    sent.sort_unstable();
    segments.reusable(primed.into_iter().chain(sent)).into_iter().map(Some).collect()
}
