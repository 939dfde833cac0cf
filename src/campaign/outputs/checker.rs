//! The steps of an output check, for a real server and for the truth harness's model of one.
//!
//! A server that copies a passage at concurrency 1 gets another passage in each probe. Any other server gets
//! the same probe each time, so that one reference serves for all. A reply is called corrupt only after
//! its own prompt has been sent again at concurrency 1.

use crate::analysis::divergence;
use crate::analysis::probes::{Expectation, Finding, is_a_copy, is_degenerate};
use crate::model::output_check::{
    BadReply, CheckLoad, Damage, Language, OutputCheck, OutputVerdict,
};
use crate::model::outputs::{Reference, Said};
use crate::workload::probes::{Probe, all_sentences};
use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Reverse;

/// A model that reasons whatever it is told gets this many more tokens for that.
const TOKENS_FOR_REASONING: u32 = 2048;

/// A first reply of this many tokens shows whether the model copies.
const FIRST_TOKENS: u32 = 64;

/// One check sends at most this many of its probes again at concurrency 1.
const MOST_CONFIRMATIONS: usize = 8;

/// How much of the text on each side of a divergence is shown.
const CHARACTERS_SHOWN: usize = 50;

/// A reply to a probe.
#[derive(Clone, Default)]
pub struct ProbeReply {
    /// Its answer, without any reasoning.
    pub said: Said,
    pub has_reasoned: bool,
    pub logprobs: Option<Reference>,
}

/// A reply, or the error that the request got.
pub type Outcome = Result<ProbeReply, String>;

pub trait Prober {
    /// The most tokens in a request and its reply, if the server tells.
    fn context(&self) -> Option<u64>;
    /// Sends a probe while the server has no other load, and asks for log-probabilities.
    fn ask_alone(&mut self, probe: &Probe, limit: u32) -> Outcome;
    /// Sends each probe with its limit, under this load. A probe that there was no time for has no outcome.
    fn ask_under_load(
        &mut self,
        load: CheckLoad,
        probes: &[(Probe, u32)],
    ) -> Result<Vec<Option<Outcome>>>;
}

/// A line of `probes.jsonl`: a reply that was not the same as its reference.
#[derive(Serialize)]
pub struct Divergent {
    pub finding: &'static str,
    pub language: Language,
    pub reference: String,
    pub reply: String,
}

/// What one language's first probe gave at concurrency 1.
struct Baseline {
    probe: Probe,
    reply: ProbeReply,
    /// The limit on that reply, apart from its reasoning.
    tokens: u32,
    /// Every probe's limit is higher by this many tokens.
    reasoning_tokens: u32,
}

/// Checks the levels of one workload on one server.
pub struct Checker {
    baselines: Vec<Baseline>,
    /// How many probes have been made, so that no two are alike.
    made: u64,
}

impl Checker {
    /// Gets the references, for replies of up to so many tokens. The error says why no level can be checked.
    pub fn new(prober: &mut impl Prober, tokens: u32) -> Result<Self, String> {
        let tries = Language::ALL.map(|language| Baseline::new(prober, language, tokens));
        let (baselines, errors): (Vec<_>, Vec<_>) = tries.into_iter().partition_result();
        match errors.into_iter().next() {
            Some(error) if baselines.is_empty() => Err(error),
            _ => Ok(Self { baselines, made: 0 }),
        }
    }

    /// Returns the check, with all of the text of each reply that diverged.
    pub fn check(
        &mut self,
        prober: &mut impl Prober,
        load: CheckLoad,
    ) -> Result<(OutputCheck, Vec<Divergent>)> {
        let probes = (0..load.probes as usize)
            .map(|place| self.next_probe(prober, place, load))
            .collect_vec();
        let outcomes = prober.ask_under_load(load, &probes)?;

        let codes = probes.iter().map(|(probe, _)| probe.code.as_str()).unique().collect_vec();
        let mut judge = Judge {
            prober,
            codes,
            sentences: all_sentences(),
            confirmations: 0,
            has_confirmed: false,
        };
        let mut check = OutputCheck {
            depth: load.depth,
            concurrency: load.streams,
            reply_tokens: load.reply_tokens,
            ..OutputCheck::default()
        };
        let mut cases = Vec::new();
        let mut error = None;
        for (((probe, limit), outcome), baseline) in
            probes.iter().zip(outcomes).zip(self.baselines.iter().cycle())
        {
            match outcome {
                None => {}
                Some(Err(message)) => {
                    check.failed += 1;
                    error = Some(message);
                }
                Some(Ok(reply)) => {
                    let reply = baseline.with_true_ending(reply, load.reply_tokens);
                    let reference = baseline.usual_reply(probe);
                    let finding = judge.against(&reference, probe, &reply);
                    cases.push(Case { baseline, probe, limit: *limit, reply, reference, finding });
                }
            }
        }
        // There are few confirmations, so the worst replies get them.
        cases.sort_by_key(|case| Reverse(case.finding));
        let mut divergent = Vec::new();
        for mut case in cases {
            judge.confirm(&mut case);
            divergent.extend(count(&mut check, case));
        }
        conclude(&mut check, error);
        Ok((check, divergent))
    }

    fn next_probe(&mut self, prober: &impl Prober, place: usize, load: CheckLoad) -> (Probe, u32) {
        let baseline = &self.baselines[place % self.baselines.len()];
        let limit = load.reply_tokens + baseline.reasoning_tokens;
        if !baseline.is_a_copy() {
            return (baseline.probe.clone(), limit);
        }
        self.made += 1;
        (Probe::new(baseline.probe.language, self.made, load.reply_tokens, prober.context()), limit)
    }
}

impl Baseline {
    fn new(prober: &mut impl Prober, language: Language, longest: u32) -> Result<Self, String> {
        let probe = Probe::new(language, 0, longest, prober.context());
        let mut ask =
            |tokens, reasoning_tokens| match prober.ask_alone(&probe, tokens + reasoning_tokens) {
                Ok(reply) => Ok(Self { probe: probe.clone(), reply, tokens, reasoning_tokens }),
                Err(error) => Err(format!("a probe failed at concurrency 1: {error}")),
            };
        let mut baseline = ask(longest.min(FIRST_TOKENS), 0)?;
        if baseline.reply.has_reasoned {
            baseline = ask(longest, TOKENS_FOR_REASONING)?;
        } else if baseline.tokens < longest && !baseline.is_a_copy() {
            baseline = ask(longest, 0)?;
        }
        if is_degenerate(&baseline.reply.said) {
            return Err(
                "the replies are empty or one repeated character at concurrency 1 too".to_owned()
            );
        }
        Ok(baseline)
    }

    fn is_a_copy(&self) -> bool {
        is_a_copy(&self.reply.said, &self.probe.passage)
    }

    /// A reply with under half of the text that so many tokens allow has lost some, whatever its finish reason.
    fn with_true_ending(&self, mut reply: ProbeReply, tokens: u32) -> ProbeReply {
        let bytes = self.reply.said.text.len().min(self.probe.passage.len());
        let usual_bytes = bytes as f64 * f64::from(tokens) / f64::from(self.tokens);
        if !reply.has_reasoned && (reply.said.text.len() as f64) < usual_bytes / 2.0 {
            reply.said.reached_its_limit = false;
        }
        reply
    }

    /// What the server is expected to reply to one of this language's probes.
    fn usual_reply(&self, probe: &Probe) -> ProbeReply {
        if !self.is_a_copy() {
            return self.reply.clone();
        }
        ProbeReply {
            said: Said { text: probe.passage.clone(), ..Said::default() },
            ..ProbeReply::default()
        }
    }
}

/// One probe's reply, and what has been found of it so far.
struct Case<'a> {
    baseline: &'a Baseline,
    probe: &'a Probe,
    limit: u32,
    reply: ProbeReply,
    reference: ProbeReply,
    finding: Finding,
}

/// Judges the replies of one check.
struct Judge<'a, P> {
    prober: &'a mut P,
    codes: Vec<&'a str>,
    sentences: String,
    confirmations: usize,
    /// One reply has been shown to be corrupt, so the others need no second look.
    has_confirmed: bool,
}

impl<P: Prober> Judge<'_, P> {
    /// Sends the probe again at concurrency 1, if that can change the finding.
    fn confirm(&mut self, case: &mut Case) {
        let copies = case.baseline.is_a_copy();
        let is_open = match case.finding {
            Finding::Same => false,
            // Only a copy has been judged without its own reference.
            Finding::NearTie | Finding::Unjudged => copies,
            Finding::Corrupt(_) => true,
        };
        if !is_open || self.has_confirmed {
            return;
        }
        match self.ask_again(case.probe, case.limit) {
            // The load has left the server broken.
            Some(own) if is_degenerate(&own.said) => {}
            Some(own) if copies => {
                case.finding = self.against(&own, case.probe, &case.reply);
                case.reference = own;
            }
            // A server that samples at random diverges from itself at any load.
            Some(own) if divergence::place(&case.reference.said, &own.said).is_none() => {}
            _ => case.finding = case.finding.min(Finding::Unjudged),
        }
        self.has_confirmed = matches!(case.finding, Finding::Corrupt(_));
    }

    fn ask_again(&mut self, probe: &Probe, limit: u32) -> Option<ProbeReply> {
        self.confirmations += 1;
        if self.confirmations > MOST_CONFIRMATIONS {
            return None;
        }
        self.prober.ask_alone(probe, limit).ok()
    }

    fn against(&self, reference: &ProbeReply, probe: &Probe, reply: &ProbeReply) -> Finding {
        if reply.has_reasoned && reply.said.reached_its_limit && reply.said.text.is_empty() {
            return Finding::Unjudged;
        }
        let other_codes =
            self.codes.iter().copied().filter(|&code| code != probe.code).collect_vec();
        let expectation = Expectation {
            passage: &probe.passage,
            reference: &reference.said,
            logprobs: reference.logprobs.as_ref(),
            other_codes: &other_codes,
            sentences: &self.sentences,
        };
        expectation.judge(&reply.said)
    }
}

/// Adds a reply's finding to the check. Returns the reply unless it equals its reference.
fn count(check: &mut OutputCheck, case: Case) -> Option<Divergent> {
    let (language, reference, reply) =
        (case.probe.language, case.reference.said.text, case.reply.said.text);
    check.probes += 1;
    let finding = match case.finding {
        Finding::Same => return None,
        Finding::NearTie => {
            check.near_ties += 1;
            "near_tie"
        }
        Finding::Unjudged => {
            check.unjudged += 1;
            "unjudged"
        }
        Finding::Corrupt(damage) => {
            check.corrupt += 1;
            check.example.get_or_insert_with(|| example(damage, language, [&reference, &reply]));
            "corrupt"
        }
    };
    Some(Divergent { finding, language, reference, reply })
}

fn example(damage: Damage, language: Language, texts: [&str; 2]) -> BadReply {
    let (shared, [reference, reply]) = divergence::around(texts, CHARACTERS_SHOWN);
    BadReply { damage, language, shared, reference, reply }
}

/// `error` is that of the last probe that failed.
fn conclude(check: &mut OutputCheck, error: Option<String>) {
    let OutputCheck { probes, corrupt, unjudged, failed, .. } = *check;
    check.is_complete = corrupt > 0 || probes > failed;
    (check.verdict, check.reason) = if corrupt > 0 {
        (OutputVerdict::Corrupt, None)
    } else if !check.is_complete {
        let reason = error.map_or("no probe was answered in time".to_owned(), |error| {
            format!("{failed} probes failed: {error}")
        });
        (OutputVerdict::Unknown, Some(reason))
    } else if unjudged > 0 {
        let reason = format!(
            "{unjudged} of {probes} probe replies differ from the reply at concurrency 1, and nothing shows whether \
             the model was confident. The server may ignore temperature 0, or give no log-probabilities"
        );
        (OutputVerdict::Unknown, Some(reason))
    } else {
        (OutputVerdict::Ok, None)
    };
}
