//! The requests of an output check, as the engine sends them: its questions among the level's own requests.

use crate::model::load::{Load, Pacing, Warmup};
use crate::model::output_check::{CheckLoad, Entry};
use crate::model::record::{Asked, Phase};
use crate::protocol::ask::{Ask, Prompt, Salt};
use crate::protocol::template::Template;
use crate::workload::script::{Job, Script, Task};
use crate::workload::{Tasks, Workload, cache};
use anyhow::Context;
use bytes::Bytes;
use itertools::Itertools;

/// The prompt of a request that only holds a slot until the load is full.
const PLACEHOLDER_PROMPT: &str = "Hello";

/// A request whose reply the check wants.
pub struct Question {
    body: Bytes,
    limit: u32,
}

pub struct Probing {
    pub load: CheckLoad,
    pub questions: Vec<Question>,
    pub filler: Question,
}

impl Question {
    /// Its prompt is prefilled afresh, where the server has a field for that.
    pub fn new(template: &Template, mut ask: Ask, limit: u32, scope: &str) -> Self {
        let limit = limit.max(template.least_limit);
        ask.options.limit_to(limit);
        ask.salt = fresh_salt(template, scope);
        Self { body: template.body(&ask), limit }
    }

    fn job(&self, id: String) -> Job {
        let asked = Asked { output_tokens: Some(self.limit), ..Asked::default() };
        Job { id, body: self.body.clone().into(), asked, rest: None, hang_up: None }
    }
}

fn fresh_salt(template: &Template, scope: &str) -> Salt {
    cache::salt(cache::one_by_one(&template.fields), scope)
}

impl Workload<'_> {
    /// The same workload as a closed loop without end, with the check's questions among its requests.
    pub fn with_probing(mut self, probing: Probing) -> Self {
        let pacing = Pacing::Closed { slots: probing.load.streams };
        self.cell.load = Load { pacing, warmup: Some(Warmup::Requests(0)), ..Load::default() };
        self.cell.watchdog = None;
        self.times = None;
        Self { probing: Some(probing), ..self }
    }

    pub(in crate::workload) fn probing_tasks<'s>(&'s self, probing: &'s Probing) -> Tasks<'s> {
        let placeholder = Ask::new(Prompt::Text(PLACEHOLDER_PROMPT.to_owned()));
        let placeholder = Question::new(&self.template, placeholder, 1, &self.facts.salt);
        let longest = probing.load.longest_background();
        // A trace comes to an end, and then starts again.
        let mut background =
            std::iter::repeat_with(|| self.scripts(Phase::Measure, 0..)).flatten_ok();
        let task = move |(entry, index)| {
            let id = self.id(Phase::Measure, index);
            let job = match entry {
                Entry::Placeholder => placeholder.job(id),
                Entry::Filler => probing.filler.job(id),
                Entry::Question(number) => probing.questions[number].job(id),
                Entry::Background => {
                    let script = background.next().context("the workload has no requests")???;
                    first_turn(script, longest).into_job(&self.template)
                }
            };
            Ok(Task::Request(Box::new(job)))
        };
        Box::new(probing.load.entries().zip(0..).map(task))
    }
}

fn first_turn(mut script: Script, most_tokens: u32) -> Script {
    let limit = script.asked.output_tokens.map_or(most_tokens, |own| own.min(most_tokens));
    script.ask.options.limit_to(limit);
    script.asked.output_tokens = Some(limit);
    script.later.clear();
    script.hang_up = None;
    script
}
