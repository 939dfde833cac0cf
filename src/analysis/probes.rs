//! Judging the reply to a probe against the same server's reply at concurrency 1.

use super::divergence::{self, Aligned, Margin};
use crate::model::output_check::Damage;
use crate::model::outputs::{GreedyReply, Reference};
use crate::model::repetition;
use crate::stats::policy::{
    CONFIDENT_MARGIN, FAMILIAR_SHARE, NEAR_TIE_BYTES, NEAR_TIE_SHARE, SHORTEST_FOREIGN,
};
use std::collections::HashSet;

/// The result for one probe. The variants are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Same,
    NearTie,
    /// The reply diverges, and there is no evidence of whether the model was confident at that token.
    Unjudged,
    Corrupt(Damage),
}

/// What a probe's reply is judged against.
pub struct Expectation<'a> {
    pub passage: &'a str,
    pub reference: &'a GreedyReply,
    /// The reference's log-probabilities. None if the server reported none.
    pub logprobs: Option<&'a Reference>,
    /// The unique codes that start the other probes' passages. One of them in this reply shows a leak between requests.
    pub other_codes: &'a [&'a str],
    /// All the text that passages are built from.
    pub sentences: &'a str,
}

/// Whether the reply copies the passage, either completely or up to the reply's token limit.
pub fn is_a_copy(reply: &GreedyReply, passage: &str) -> bool {
    let is_cut_short =
        reply.reached_its_limit && !reply.text.is_empty() && passage.starts_with(&reply.text);
    is_cut_short || reply.text.starts_with(passage)
}

/// Whether a reply has nothing in it that another reply could be compared with.
pub fn is_degenerate(reply: &GreedyReply) -> bool {
    reply.text.trim().is_empty() || repetition::is_one_character(&reply.text)
}

impl Expectation<'_> {
    pub fn judge(&self, reply: &GreedyReply) -> Finding {
        let is_leaked =
            |code: &&str| reply.text.contains(code) && !self.reference.text.contains(code);
        if self.other_codes.iter().any(is_leaked) {
            return Finding::Corrupt(Damage::OtherRequest);
        }
        // The text that a model writes after the whole passage is unpredictable, so it is not judged.
        if reply.text.starts_with(self.passage) {
            return Finding::Same;
        }
        let Some(offset) = divergence::offset(self.reference, reply) else { return Finding::Same };
        let damage = self.damage(reply, offset);

        let was_copying = self.was_copying_at(offset);
        let is_broken = self.is_plainly_broken(reply, offset, damage);
        match self.margin(reply, offset) {
            Some(margin) if margin.value() > CONFIDENT_MARGIN => Finding::Corrupt(damage),
            Some(Margin::Exactly(_)) => match damage {
                Damage::Empty => Finding::NearTie,
                _ if is_broken && was_copying => Finding::Corrupt(damage),
                // After a tie, a weak model may produce bad text even on a correct server.
                _ if is_broken || damage == Damage::Loop => Finding::Unjudged,
                _ => Finding::NearTie,
            },
            // The margin is unknown, or only a small lower bound is known.
            _ if was_copying => self.judge_by_edit_distance(reply, offset, damage),
            _ if is_broken => Finding::Corrupt(damage),
            _ => Finding::Unjudged,
        }
    }

    /// How strongly the model preferred the reference's token at `offset`, in log-probability. A small margin is a
    /// near-tie.
    fn margin(&self, reply: &GreedyReply, offset: usize) -> Option<Margin> {
        let aligned = Aligned::new(self.logprobs?).filter(Aligned::is_greedy)?;
        aligned.margin([self.reference, reply], offset)
    }

    fn was_copying_at(&self, offset: usize) -> bool {
        is_a_copy(self.reference, self.passage) && offset < self.passage.len()
    }

    fn damage(&self, reply: &GreedyReply, offset: usize) -> Damage {
        let text = &reply.text;
        if text.trim().is_empty() {
            Damage::Empty
        } else if repetition::loops(text) && !repetition::loops(&self.reference.text) {
            Damage::Loop
        } else if offset == text.len() {
            Damage::EndsEarly
        } else {
            Damage::WrongText
        }
    }

    /// Judges a reply that stops copying the passage, by its edit distance from the rest of the passage.
    fn judge_by_edit_distance(
        &self,
        reply: &GreedyReply,
        offset: usize,
        damage: Damage,
    ) -> Finding {
        let rest = &reply.text[reply.text.floor_char_boundary(offset)..];
        let expected = &self.passage.as_bytes()[reply.text.len() - rest.len()..];
        let length = if reply.reached_its_limit {
            reached(rest.as_bytes(), expected)
        } else {
            expected.len()
        };
        let distance =
            strsim::generic_levenshtein(&rest.as_bytes().to_vec(), &expected[..length].to_vec());
        // A tie never produces a special token, half a character, or a letter of another script. Passages are in
        // English or Korean, and `<` starts a special token such as `<|im_end|>`.
        let is_korean = |letter| !self.passage.is_ascii() && ('가'..='힣').contains(&letter);
        let is_of_another_script =
            |letter: char| letter.is_alphabetic() && !letter.is_ascii() && !is_korean(letter);
        if rest.contains(['<', char::REPLACEMENT_CHARACTER]) || rest.contains(is_of_another_script)
        {
            Finding::Corrupt(damage)
        } else if distance <= NEAR_TIE_BYTES {
            Finding::NearTie
        } else if distance as f64 <= NEAR_TIE_SHARE * length as f64
            || self.has_only_whole_sentences(reply, damage)
        {
            Finding::Unjudged
        } else {
            Finding::Corrupt(damage)
        }
    }

    /// Whether the reply only skips sentences, or stops after one, as a small model may at a near-tie.
    fn has_only_whole_sentences(&self, reply: &GreedyReply, damage: Damage) -> bool {
        let is_whole = |sentence: &str| {
            self.passage.contains(sentence) && (sentence.ends_with('.') || reply.reached_its_limit)
        };
        matches!(damage, Damage::EndsEarly | Damage::WrongText)
            && reply.text.split_inclusive('.').all(is_whole)
    }

    /// Whether the reply is empty, loops, or is not in any language of the probes.
    fn is_plainly_broken(&self, reply: &GreedyReply, offset: usize, damage: Damage) -> bool {
        let rest = &reply.text.as_bytes()[offset..];
        let known: HashSet<&[u8]> = [self.sentences, &self.reference.text]
            .iter()
            .flat_map(|text| text.as_bytes().windows(3))
            .collect();
        let familiar = rest.windows(3).filter(|run| known.contains(run)).count();
        let is_unfamiliar = rest.len() >= SHORTEST_FOREIGN
            && (familiar as f64) < FAMILIAR_SHARE * rest.len() as f64;
        is_unfamiliar
            || damage == Damage::Empty
            || (damage == Damage::Loop && repetition::has_short_loop(&reply.text))
    }
}

/// The offset in the expected text that a reply had reached when its token limit ended it.
fn reached(reply: &[u8], expected: &[u8]) -> usize {
    let end = &reply[reply.len().saturating_sub(NEAR_TIE_BYTES)..];
    let offsets = memchr::memmem::find_iter(expected, end).map(|start| start + end.len());
    offsets
        .min_by_key(|offset| offset.abs_diff(reply.len()))
        .unwrap_or(reply.len().min(expected.len()))
}
