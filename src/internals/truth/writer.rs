//! The replies of a simulated server to a probe, alone and under load.

use super::draw::chance;
use crate::campaign::outputs::prober::ProbeReply;
use crate::model::output_check::Language;
use crate::model::outputs::{Choice, GreedyReply, Reference, Token};
use crate::random::Random;
use crate::workload::probes::Probe;
use itertools::Itertools;

const OWN_PROSE: &str = include_str!("../../workload/phrases.txt");

/// The share of tokens that are near-ties, for a model that copies and for a model that writes its own
/// text.
const TIES_IN_A_COPY: f64 = 0.001;
const TIES_IN_OWN_TEXT: f64 = 0.02;

/// The gap in log-probability between the two likeliest tokens, at a near-tie and elsewhere.
const TIE_MARGIN: f64 = 0.2;
const CERTAIN_MARGIN: f64 = 9.0;

/// How well the simulated model copies the passage that a probe asks it to copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Skill {
    #[default]
    Copies,
    /// The model copies, but at a near-tie it may change a word, skip a sentence or stop.
    CopiesWithTies,
    /// The model is too weak to copy. After a near-tie, all its remaining text differs.
    WritesItsOwn,
}

/// The way in which a corrupt reply is wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Empty,
    /// The reply turns into random characters at a random position.
    Garbled,
    /// The reply starts to loop at a position in the second half of the workload's usual reply length.
    LateLoop,
    /// The reply has the text of another request, from the start or from a random position.
    OtherRequest,
}

#[derive(Clone, Copy, Debug)]
pub struct Corruption {
    pub fault: Fault,
    /// The fault affects this share of the replies that decode in a batch of more than `above`
    /// requests.
    pub share: f64,
    pub above: u32,
}

/// Generates a simulated server's replies to probes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writer {
    pub skill: Skill,
    pub gives_logprobs: bool,
    pub corruption: Option<Corruption>,
}

/// The conditions under which a reply is written under load.
pub struct Batch<'a> {
    /// The largest batch that the reply was decoded in.
    pub size: u32,
    pub neighbour: &'a Probe,
    pub usual_reply_tokens: u32,
}

/// One token of the reply at concurrency 1.
struct Step {
    token: String,
    /// The rest of the reply if the other token wins a near-tie. None if this token is not a near-tie.
    otherwise: Option<Vec<String>>,
}

impl Writer {
    pub fn alone(&self, seed: u64, probe: &Probe, limit: u32) -> ProbeReply {
        let steps = self.steps(seed, probe, limit);
        let said = said(steps.iter().map(|step| step.token.clone()).collect(), limit);
        let reference = || Reference {
            text: said.text.clone(),
            tokens: steps.iter().map(Step::choice).collect(),
        };
        ProbeReply { logprobs: self.gives_logprobs.then(reference), said, has_reasoned: false }
    }

    pub fn under_load(
        &self,
        seed: u64,
        probe: &Probe,
        limit: u32,
        batch: &Batch,
        random: &mut Random,
    ) -> ProbeReply {
        let mut tokens = Vec::new();
        for step in self.steps(seed, probe, limit) {
            if let Some(rest) = step.otherwise.filter(|_| batch.size > 1 && chance(random, 0.5)) {
                tokens.extend(rest);
                break;
            }
            tokens.push(step.token);
        }
        if let Some(Corruption { fault, share, above }) = self.corruption
            && batch.size > above
            && chance(random, share)
        {
            damage(&mut tokens, fault, batch, limit as usize, random);
        }
        ProbeReply { said: said(tokens, limit), ..ProbeReply::default() }
    }

    /// The tokens of the reply at concurrency 1. The same server and probe always give the same tokens.
    fn steps(&self, seed: u64, probe: &Probe, limit: u32) -> Vec<Step> {
        let random = &mut Random::new(seed, &probe.code, probe.language as u64);
        let (tokens, ties) = match self.skill {
            Skill::Copies => (copy(probe), 0.0),
            Skill::CopiesWithTies => (copy(probe), TIES_IN_A_COPY),
            Skill::WritesItsOwn => (own_text(random), TIES_IN_OWN_TEXT),
        };
        let step = |(index, token): (usize, &String)| Step {
            token: token.clone(),
            otherwise: chance(random, ties)
                .then(|| self.after_a_tie(&tokens, index, random))
                .filter(|rest| rest.first() != Some(token)),
        };
        tokens.iter().enumerate().take(limit as usize).map(step).collect()
    }

    fn after_a_tie(&self, tokens: &[String], index: usize, random: &mut Random) -> Vec<String> {
        if self.skill == Skill::WritesItsOwn {
            return own_text(random);
        }
        let rest = &tokens[index..];
        if index == 0 || !tokens[index - 1].ends_with('.') {
            return [&[" then".to_owned()], &rest[1..]].concat();
        }
        let next_sentence =
            rest.iter().position(|token| token.ends_with('.')).map_or(0, |end| end + 1);
        if chance(random, 0.5) { rest[next_sentence..].to_vec() } else { Vec::new() }
    }
}

impl Step {
    fn choice(&self) -> Choice {
        let token = Token::Text(self.token.clone());
        let mut likeliest = vec![(token.clone(), 0.0)];
        if let Some(rest) = &self.otherwise {
            likeliest.push((Token::Text(rest.first().cloned().unwrap_or_default()), -TIE_MARGIN));
        }
        likeliest.push((Token::Text(" anyway".to_owned()), -CERTAIN_MARGIN));
        Choice { token, likeliest }
    }
}

fn damage(
    tokens: &mut Vec<String>,
    fault: Fault,
    batch: &Batch,
    limit: usize,
    random: &mut Random,
) {
    let usual = u64::from(batch.usual_reply_tokens);
    let start = match fault {
        Fault::Empty => 0,
        Fault::OtherRequest if chance(random, 0.5) => 0,
        Fault::Garbled | Fault::OtherRequest => random.below(usual / 2),
        Fault::LateLoop => usual / 2 + random.below(usual * 4 / 10),
    } as usize;
    if start >= tokens.len() {
        return;
    }
    tokens.truncate(start);
    match fault {
        Fault::Empty => {}
        Fault::Garbled => {
            let letter = |random: &mut Random| char::from(b'!' + random.below(90) as u8);
            tokens.resize_with(limit, || (0..3).map(|_| letter(random)).collect());
        }
        Fault::LateLoop => {
            let period = tokens[start - 1 - random.below(12) as usize..].to_vec();
            tokens.extend(period.into_iter().cycle().take(limit));
        }
        Fault::OtherRequest => tokens.extend(copy(batch.neighbour).into_iter().skip(start)),
    }
}

fn said(tokens: Vec<String>, limit: u32) -> GreedyReply {
    let reached_its_limit = tokens.len() >= limit as usize;
    GreedyReply {
        text: tokens.iter().take(limit as usize).join(""),
        reached_its_limit,
        input_tokens: None,
    }
}

pub fn copy(probe: &Probe) -> Vec<String> {
    tokenize(&probe.passage, probe.language)
}

fn own_text(random: &mut Random) -> Vec<String> {
    let mut lines = OWN_PROSE.lines().collect_vec();
    random.shuffle(&mut lines);
    tokenize(&lines[..lines.len() / 2].join(" "), Language::English)
}

/// Splits text into tokens. A token is a word with its leading space, or a part of a long word.
fn tokenize(text: &str, language: Language) -> Vec<String> {
    let longest = match language {
        Language::English => 7,
        Language::Korean => 2,
    };
    let mut tokens: Vec<String> = Vec::new();
    for character in text.chars() {
        match tokens.last_mut() {
            Some(token) if character.is_alphabetic() && token.chars().count() < longest => {
                token.push(character)
            }
            _ => tokens.push(character.into()),
        }
    }
    tokens
}
