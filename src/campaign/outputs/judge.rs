//! Judges the replies of one check. A level is called corrupt only after the probe of one bad reply has been
//! sent again at concurrency 1.

use super::baseline::Baseline;
use super::prober::{ProbeReply, Prober};
use crate::analysis::divergence;
use crate::analysis::probes::{Expectation, Finding, is_a_copy, is_degenerate};
use crate::model::output_check::Damage;
use crate::workload::probes::{Probe, all_sentences};
use itertools::Itertools;

/// One check sends at most this many of its probes again at concurrency 1.
const MAX_CONFIRMATIONS: usize = 8;

/// One probe's reply, and the current finding about it.
pub struct Case<'a> {
    baseline: &'a Baseline,
    pub probe: &'a Probe,
    limit: u32,
    pub reply: ProbeReply,
    pub reference: ProbeReply,
    pub finding: Finding,
}

pub struct Judge<'a, P> {
    prober: &'a mut P,
    codes: Vec<&'a str>,
    sentences: String,
    confirmations: usize,
    /// Whether one reply is confirmed to be corrupt. The other replies then need no confirmation.
    has_confirmed: bool,
    /// The error of a confirmation request at concurrency 1, if one failed.
    pub error: Option<String>,
}

impl<'a, P: Prober> Judge<'a, P> {
    /// `codes` are the codes of all the probes in the check.
    pub fn new(prober: &'a mut P, codes: Vec<&'a str>) -> Self {
        Self {
            prober,
            codes,
            sentences: all_sentences(),
            confirmations: 0,
            has_confirmed: false,
            error: None,
        }
    }

    /// Judges a reply against the expected reply.
    pub fn open(
        &self,
        baseline: &'a Baseline,
        probe: &'a Probe,
        limit: u32,
        reply: ProbeReply,
    ) -> Case<'a> {
        let reply = baseline.with_true_ending(reply, limit);
        let reference = baseline.usual_reply(probe);
        let finding = self.against(&reference, probe, &reply);
        Case { baseline, probe, limit, reply, reference, finding }
    }

    /// Sends the probe again at concurrency 1, if that can change the finding.
    pub fn confirm(&mut self, case: &mut Case) {
        let needs_confirmation = match case.finding {
            // A model cannot know another request's code, so that finding needs no confirmation.
            Finding::Same | Finding::Corrupt(Damage::OtherRequest) => false,
            // Only a copy was judged without a reference for its own probe.
            Finding::NearTie | Finding::Unjudged => case.baseline.is_a_copy(),
            Finding::Corrupt(_) => true,
        };
        if needs_confirmation && !self.has_confirmed {
            let unconfirmed = case.finding.min(Finding::Unjudged);
            self.confirmations += 1;
            if self.confirmations > MAX_CONFIRMATIONS || self.error.is_some() {
                case.finding = unconfirmed;
            } else if let Err(error) = self.judge_again(case) {
                self.error = Some(error);
                case.finding = unconfirmed;
            }
        } else if needs_confirmation && case.finding == Finding::NearTie {
            // This looks like a harmless near-tie, but the server is known to be corrupt.
            case.finding = Finding::Unjudged;
        }
        self.has_confirmed |= matches!(case.finding, Finding::Corrupt(_));
    }

    fn judge_again(&mut self, case: &mut Case) -> Result<(), String> {
        let idle_reply = self.prober.send_alone(case.probe, case.limit)?;
        if case.baseline.is_a_copy() {
            // Either the model is weak on this probe, or the load has left the server broken.
            if !is_a_copy(&idle_reply.said, &case.probe.passage)
                && !case.baseline.is_repeated(self.prober)?
            {
                return Ok(());
            }
            case.finding = self.against(&idle_reply, case.probe, &case.reply);
            case.reference = idle_reply;
        } else if is_degenerate(&idle_reply.said) {
            // The load has left the server broken.
        } else if idle_reply.said.text == case.reply.said.text {
            case.finding = Finding::Same;
        } else if divergence::offset(&case.reference.said, &idle_reply.said).is_some() {
            // A server that samples at random diverges from itself at any load.
            case.finding = Finding::Unjudged;
        }
        Ok(())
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
