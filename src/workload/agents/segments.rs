//! A session's prompts as a prefix tree. A segment is a run of tokens within which no prompt ends or
//! branches. Two prompts therefore share exactly the tokens of their common segments.

use crate::model::session_plan::{Call, Shares};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

struct Segment {
    parent: Option<usize>,
    /// The segment's token positions within a prompt.
    tokens: Range<u32>,
}

pub struct Segments {
    all: Vec<Segment>,
    /// The last segment of each call's prompt. None for an empty prompt.
    ends: Vec<Option<usize>>,
}

/// The point at which a prompt branches from an earlier prompt: after `tokens` tokens. `call` is the call
/// that first contained the last of those tokens.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fork {
    call: usize,
    tokens: u32,
}

impl Segments {
    pub fn new(calls: &[Call]) -> Self {
        let forks = forks(calls);
        let mut cuts: Vec<BTreeSet<u32>> =
            calls.iter().map(|call| BTreeSet::from_iter(call.input)).collect();
        for fork in forks.iter().flatten() {
            cuts[fork.call].insert(fork.tokens);
        }
        let mut segments = Self { all: Vec::new(), ends: Vec::new() };
        let mut ending_at: HashMap<Fork, usize> = HashMap::new();
        for (call, (fork, cuts)) in forks.into_iter().zip(cuts).enumerate() {
            let mut parent = fork.map(|fork| ending_at[&fork]);
            let mut start = fork.map_or(0, |fork| fork.tokens);
            for &end in cuts.range(start + 1..) {
                ending_at.insert(Fork { call, tokens: end }, segments.all.len());
                segments.all.push(Segment { parent, tokens: start..end });
                parent = Some(segments.all.len() - 1);
                start = end;
            }
            segments.ends.push(parent);
        }
        segments
    }

    fn backwards(&self, call: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.ends[call], |&segment| self.all[segment].parent)
    }

    /// The segments of a call's prompt, in order.
    pub fn path(&self, call: usize) -> Vec<usize> {
        let mut path: Vec<usize> = self.backwards(call).collect();
        path.reverse();
        path
    }

    /// The tokens of text to generate for a segment. The chat template replaces the first `template` tokens
    /// of a prompt.
    pub fn text_tokens(&self, segment: usize, template: u32) -> u32 {
        let Range { start, end } = self.all[segment].tokens;
        end.saturating_sub(start.max(template))
    }

    /// For each call, the number of prompt tokens that an earlier call already contained, if only the calls
    /// in `sent` are sent.
    pub fn reusable(&self, sent: impl Iterator<Item = usize>) -> Vec<u32> {
        let mut is_seen = vec![false; self.all.len()];
        let mut reusable = vec![0; self.ends.len()];
        for call in sent {
            let seen = self.backwards(call).find(|&it| std::mem::replace(&mut is_seen[it], true));
            reusable[call] = seen.map_or(0, |segment| self.all[segment].tokens.end);
        }
        reusable
    }
}

fn forks(calls: &[Call]) -> Vec<Option<Fork>> {
    let mut forks: Vec<Option<Fork>> = Vec::new();
    for call in calls {
        let Shares::Start { mut call, tokens } = call.shares else {
            forks.push(None);
            continue;
        };
        // That call may itself share all those tokens with an earlier call.
        while let Some(earlier) = forks[call].filter(|earlier| earlier.tokens >= tokens) {
            call = earlier.call;
        }
        forks.push(Some(Fork { call, tokens }));
    }
    forks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::session_plan::SessionPlan;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn prompts_have_the_planned_lengths_and_shared_prefixes(
            drawn in prop::collection::vec((0..40u32, 0..10u32, any::<usize>()), 1..30),
        ) {
            let mut session_plan = SessionPlan::of_one_agent();
            for (number, &(wanted, own, other)) in drawn.iter().enumerate() {
                let call = other % number.max(1);
                let tokens = wanted.min(session_plan.calls.get(call).map_or(0, |it| it.input.unwrap()));
                let shares = if tokens > 0 { Shares::Start { call, tokens } } else { Shares::Nothing };
                session_plan.push(0, Some(tokens + own), Some(1), shares);
            }
            let segments = Segments::new(&session_plan.calls);
            let prompt = |call| -> Vec<(usize, u32)> {
                let tokens = |it| (0..segments.text_tokens(it, 0)).map(move |token| (it, token));
                segments.path(call).into_iter().flat_map(tokens).collect()
            };
            let reusable = segments.reusable(0..drawn.len());
            for (number, call) in session_plan.calls.iter().enumerate() {
                let common = |other| prompt(other).iter().zip(prompt(number)).take_while(|(a, b)| *a == b).count();
                let shared = if let Shares::Start { tokens, .. } = call.shares { tokens } else { 0 };
                prop_assert_eq!(Some(prompt(number).len() as u32), call.input);
                prop_assert_eq!((0..number).map(common).max().unwrap_or(0) as u32, shared);
                prop_assert_eq!(reusable[number], shared);
            }
        }
    }
}
