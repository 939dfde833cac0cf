//! What a server cannot be sent, found before any load.

use super::prose::Prose;
use crate::input::trace::{Content, Trace};
use crate::model::cell::Cell;
use crate::model::length::{Length, MOST_TOKENS};
use crate::model::time::Nanos;
use crate::model::work::Work;
use anyhow::Result;
use std::collections::BTreeMap;

/// The lengths that a server takes.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The shortest prompt that can be written: the chat template and a word.
    pub shortest: u32,
    pub context: Option<u64>,
}

impl Bounds {
    pub fn new(prose: Option<&Prose>, context: Option<u64>) -> Self {
        Self { shortest: prose.map_or(0, |prose| prose.overhead + 1), context }
    }

    /// Why the lengths that a cell asks for cannot be sent.
    pub fn objection(self, work: &Work) -> Option<String> {
        let most = |length: Option<&Length>| length.map_or(0, |length| u64::from(length.most()));
        let (input, output) = (most(work.input_tokens()), most(work.output_tokens.as_ref()));
        let turns = work.turns.filter(|_| input > 0).map_or(1, u64::from);
        if let Some(context) = self.context.filter(|&context| turns * (input + output) > context) {
            let each =
                if turns > 1 { format!(", for each of {turns} turns,") } else { String::new() };
            return Some(format!(
                "{input} tokens in and {output} out{each} do not fit the server's context of \
                 {context}. Lower --input-tokens or --output-tokens, or start the server with a \
                 longer context."
            ));
        }
        let (least, shortest) = (work.input_tokens()?.least(), self.shortest);
        (least < shortest).then(|| {
            format!(
                "a prompt of {least} tokens cannot be made, since with the chat template the \
                 shortest is {shortest}. Raise --input-tokens, or use --api completions."
            )
        })
    }

    /// Why a row of a trace cannot be sent.
    pub fn against(self, content: &Content) -> Option<&'static str> {
        match *content {
            Content::Request(_) => None,
            Content::Lengths { output: 0, .. } => {
                Some("it has no output, so it failed when it was recorded")
            }
            Content::Lengths { input, .. } if input < self.shortest.into() => {
                Some("it is shorter than the chat template")
            }
            Content::Lengths { input, output, .. } => (input.saturating_add(output)
                > self.context.unwrap_or(MOST_TOKENS.into()))
            .then_some("it does not fit the server's context"),
        }
    }

    /// When each row that can be sent is due, and how many cannot be for each reason.
    pub fn timetable(
        self,
        trace: &Trace,
        cell: &Cell,
    ) -> Result<(Vec<Nanos>, BTreeMap<String, u64>)> {
        let (mut times, mut unsendable) = (Vec::new(), BTreeMap::new());
        let mut first = None;
        for entry in trace.entries(&cell.work)? {
            let entry = entry?;
            if let Some(reason) = self.against(&entry.content) {
                *unsendable.entry(reason.to_owned()).or_default() += 1;
                continue;
            }
            let due = ((entry.at - *first.get_or_insert(entry.at)) as f64
                / cell.load.speed().unwrap_or(f64::INFINITY))
            .round() as Nanos;
            times.push(due);
            if cell.load.requests == Some(times.len() as u64)
                || cell.load.duration.is_some_and(|duration| due >= duration.0)
            {
                break;
            }
        }
        Ok((times, unsendable))
    }
}
