//! Sending an output check's requests to a real server.

use super::prober::{Outcome, ProbeReply, Prober};
use super::prompts::Prompts;
use crate::campaign::visit::Visit;
use crate::campaign::{cancellation, measure};
use crate::engine::live::Live;
use crate::engine::{self, Course, Ending, Observer};
use crate::kinds;
use crate::model::cell::Cell;
use crate::model::output_check::{CheckLoad, Entry};
use crate::model::outputs::GreedyReply;
use crate::model::record::{Record, Status, is_limit_reason};
use crate::model::reply_text::{ReplyText, split_thought};
use crate::model::server::Identity;
use crate::model::text::rough_time;
use crate::model::time::{self, MICROSECOND};
use crate::plan::settings::ClientSettings;
use crate::protocol::reply::outcome::EMPTY_REPLY;
use crate::server::checked::CheckedServer;
use crate::server::greedy::Greedy;
use crate::workload::Workload;
use crate::workload::probes::Probe;
use crate::workload::probing::{Probing, Question};
use anyhow::{Context, Result};
use std::collections::HashMap;

/// Progress is shown at most this often, in seconds. In a log, each update is a new line.
const PROGRESS_EVERY: f64 = 5.0;

pub struct ServerProber<'v, 'a> {
    pub visit: &'v Visit<'a>,
    pub checked_server: &'v CheckedServer<'a>,
    pub server: &'v Identity,
    pub cell: &'v Cell,
    pub greedy: Greedy<'a>,
    /// The level's own requests. It is None after the check's load has taken them.
    pub workload: Option<Workload<'a>>,
    pub prompts: Prompts<'a>,
}

impl Prober for ServerProber<'_, '_> {
    fn context(&self) -> Option<u64> {
        self.greedy.template.common.context
    }

    fn send_alone(&mut self, probe: &Probe, limit: u32) -> Outcome {
        let client = &self.checked_server.client;
        let spec = probe.spec(self.greedy.template.api);
        let (reply, logprobs) = match self.greedy.send_for_logprobs(client, &spec, limit) {
            Ok((reply, logprobs)) => (reply, Some(logprobs)),
            Err(_) => (self.greedy.send(client, &spec, limit)?, None),
        };
        let reached_its_limit = reply.finish_reason.as_deref().is_some_and(is_limit_reason);
        let mut answer = self.answer(&reply.text(), reached_its_limit, reply.may_hide_reasoning());
        // The log-probabilities cover the whole text, so they are usable only if the answer is the whole
        // text.
        answer.logprobs = logprobs
            .filter(|logprobs| logprobs.text.trim_start() == answer.said.text)
            .map(|mut logprobs| {
                logprobs.text.clone_from(&answer.said.text);
                logprobs
            });
        Ok(answer)
    }

    fn send_under_load(
        &mut self,
        load: CheckLoad,
        probes: &[(Probe, u32)],
    ) -> Result<Vec<Option<Outcome>>> {
        let workload = self.workload.take().context("a check has one load")?;
        let template = &self.greedy.template;
        let salt = &workload.facts.salt;
        let question = |((probe, limit), position): (&(Probe, u32), u64)| {
            Question::new(
                template,
                probe.spec(template.api),
                *limit,
                &format!("{salt}-probe{position}"),
            )
        };
        let mut questions: Vec<Question> = probes.iter().zip(0..).map(question).collect();
        questions.extend(self.prompts.questions(salt));
        let load = CheckLoad { prompts: (questions.len() - probes.len()) as u32, ..load };

        let filler = question((&Probe::filler(template.common.context), probes.len() as u64));
        let mut records =
            self.run(&workload.with_probing(Probing { load, questions, filler }), load)?;
        self.prompts.add_replies(records.split_off(probes.len()));
        Ok(records.into_iter().map(|record| Some(self.outcome(&record?))).collect())
    }
}

impl ServerProber<'_, '_> {
    /// Runs the load. Returns the record of each question, or None for a question that did not end.
    fn run(&self, workload: &Workload, load: CheckLoad) -> Result<Vec<Option<Record>>> {
        let client = ClientSettings {
            save_output: true,
            cell_timeout: None,
            ..self.visit.scenario.client.clone()
        };
        let setup = engine::Setup {
            client: &client,
            id_prefix: None,
            ..measure::engine_setup(self.visit, self.checked_server, workload, self.server)?
        };
        let kind = kinds::of(self.server);
        let metrics = self.checked_server.metrics_pages(self.server).reader(setup.interrupt)?;
        let before = metrics.around_cell();
        let may_cancel = cancellation::is_safe(kind, before.as_ref());
        let mut listener = Listener::new(self.visit, self.cell, load, may_cancel);
        let (ending, account) = engine::run(&setup, &mut listener)?;
        if may_cancel {
            let max_wait = account.wall_us * MICROSECOND;
            cancellation::wait_until_freed(
                kind,
                before.as_ref(),
                max_wait,
                || metrics.around_cell(),
                setup.interrupt,
            );
        }
        if let Ending::Failing(failure) = ending {
            let unanswered =
                Record { status: Status::Failed, error: Some(failure), ..Record::default() };
            listener
                .records
                .iter_mut()
                .for_each(|record| _ = record.get_or_insert_with(|| unanswered.clone()));
        }
        Ok(listener.records)
    }

    fn outcome(&self, record: &Record) -> Outcome {
        if let Some(failure) =
            record.error.as_ref().filter(|failure| failure.message != EMPTY_REPLY)
        {
            return Err(self.greedy.secrets.scrub(&failure.to_string()));
        }
        let text = record.output.clone().unwrap_or_default();
        Ok(self.answer(&text, record.reached_its_limit(), record.reasoning_tokens > Some(0)))
    }

    fn answer(
        &self,
        text: &ReplyText,
        reached_its_limit: bool,
        counts_reasoning: bool,
    ) -> ProbeReply {
        let (_, answer) = split_thought(&text.content);
        // The token limit may have cut the last character in two.
        let answer = answer.trim_start().trim_end_matches(char::REPLACEMENT_CHARACTER);
        ProbeReply {
            said: GreedyReply {
                text: self.greedy.secrets.scrub(answer),
                reached_its_limit,
                input_tokens: None,
            },
            has_reasoned: counts_reasoning || text.has_reasoning(),
            logprobs: None,
        }
    }
}

/// Keeps the records of the questions, and ends the load once it has them all.
struct Listener<'v, 'a> {
    visit: &'v Visit<'a>,
    level: String,
    load: CheckLoad,
    /// Maps the request index of each unanswered question to its position in `records`.
    positions: HashMap<u64, usize>,
    records: Vec<Option<Record>>,
    may_cancel: bool,
    /// When progress was last shown, in seconds from the start of the check's load.
    shown_at: f64,
}

impl<'v, 'a> Listener<'v, 'a> {
    fn new(visit: &'v Visit<'a>, cell: &Cell, load: CheckLoad, may_cancel: bool) -> Self {
        let position = |(index, entry)| {
            if let Entry::Question(position) = entry { Some((index, position)) } else { None }
        };
        Self {
            visit,
            level: cell.load.describe(),
            load,
            positions: (0..)
                .zip(load.entries())
                .filter_map(position)
                .take(load.questions())
                .collect(),
            records: vec![None; load.questions()],
            may_cancel,
            shown_at: f64::NEG_INFINITY,
        }
    }

    fn show(&mut self, seconds: f64) {
        let [all, left] = [self.records.len(), self.positions.len()];
        let done = all - left;
        let mut status = format!("Checking the output at {}: {done} of {all} replies", self.level);
        if done > 0 {
            let [all_at, prompts_at] =
                [all, self.load.prompts as usize].map(|count| seconds * count as f64 / done as f64);
            let ends_at = all_at.min(self.load.seconds.max(prompts_at));
            status += &format!(
                " · about {} left in this check",
                rough_time((ends_at - seconds).ceil().max(1.0))
            );
        }
        self.visit.show_status(&status);
        self.shown_at = seconds;
    }
}

impl Observer for Listener<'_, '_> {
    fn starting(&mut self) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, record: Record) -> Result<()> {
        if matches!(record.status, Status::Ok | Status::Failed)
            && let Some(position) = self.positions.remove(&record.index)
        {
            self.records[position] = Some(record);
        }
        Ok(())
    }

    fn tick(&mut self, live: &Live) -> Result<Course> {
        let seconds = time::seconds(live.elapsed);
        if !self.load.is_over(seconds, self.records.len() - self.positions.len()) {
            if seconds >= self.shown_at + PROGRESS_EVERY {
                self.show(seconds);
            }
            return Ok(Course::Continue);
        }
        Ok(if self.may_cancel { Course::Abort } else { Course::StopSending })
    }
}
