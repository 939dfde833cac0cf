//! A command line against a model server: the real plan, search, analysis and answers.

use super::model::Model;
use super::virtual_cell::{self, CellOutcome};
use crate::analysis;
use crate::answers::compare::gate::Gate;
use crate::answers::compare::{Answered, Comparison, Contender, Measured};
use crate::answers::{self, curve};
use crate::campaign::referee::{Brief, History, Referee};
use crate::campaign::search::{self, Aim};
use crate::model::account::Account;
use crate::model::cell::Cell;
use crate::model::failure::{Failure, FailureKind};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::record::Status;
use crate::model::results::cell::CellResult;
use crate::model::rigour::Rigour;
use crate::model::time;
use crate::plan::file::flags::Flags;
use crate::plan::file::{self, flags};
use crate::plan::{Plan, Scenario, Search};
use crate::random::Random;
use crate::report::summary::Summary;
use crate::report::{comparison, terminal};
use crate::schedule::Stagger;
use crate::sim::replicas::Replicas;

use serde_json::Value;
use std::path::Path;

struct VirtualRun<'a> {
    model: &'a Model,
    scenario: &'a Scenario,
    /// Tells this run's luck from that of another on the same server.
    name: &'a str,
    measured: Vec<Measured>,
    history: History,
    begun: usize,
    is_broken: bool,
    seconds: f64,
}

pub struct Ran {
    measured: Vec<Measured>,
    /// The model, in words.
    pub server: String,
    /// Whether the server hung or died.
    pub is_broken: bool,
    /// Of the server's time, in all.
    pub seconds: f64,
}

/// `flags` are those of `inferload run`.
pub fn run(model: &Model, name: &str, flags: &str) -> Ran {
    let matches = flags::command().try_get_matches_from(flags.split_whitespace());
    let typed = Flags::typed(&matches.expect("valid flags"));
    let arms = file::arms(Path::new("model.toml"), &model.plan(), &typed, &[]);
    let plan = Plan::new(arms.expect("a valid plan"), &[]).expect("valid flags");
    let scenario = &plan.scenarios[0];
    let mut run = VirtualRun {
        model,
        scenario,
        name,
        measured: Vec::new(),
        history: History::default(),
        begun: 0,
        is_broken: false,
        seconds: 0.0,
    };
    for cell in scenario.all_cells() {
        match scenario.search {
            Some(search) => run.search(&cell, search),
            None => run.measure(&cell, Rigour::Full),
        }
    }
    Ran {
        measured: run.measured,
        server: model.to_string(),
        is_broken: run.is_broken,
        seconds: run.seconds,
    }
}

fn cells(measured: &[Measured]) -> Vec<CellResult> {
    measured.iter().map(|measured| measured.cell.clone()).collect()
}

impl Ran {
    /// `results.json`.
    pub fn results(&self) -> Value {
        serde_json::to_value(answers::results(cells(&self.measured))).expect("results serialise")
    }

    /// What is printed.
    pub fn text(&self) -> String {
        let summary = Summary::new(&answers::results(cells(&self.measured)));
        terminal::summary(&summary)
    }

    /// Whether it prints these words, however its lines are wrapped.
    #[cfg(test)]
    pub fn says(&self, words: &str) -> bool {
        self.text().split_whitespace().collect::<Vec<_>>().join(" ").contains(words)
    }

    pub fn into_contender(self, name: &str) -> Contender {
        Contender { name: name.to_owned(), cells: self.measured, ..Contender::default() }
    }

    /// Whether it passes `compare --threshold`, or None if that is inconclusive; and what is said.
    pub fn gate(&self, baseline: &Self, allowed: f64) -> (Option<bool>, String) {
        let comparison = Comparison::new(["a", "b"], &baseline.measured, &self.measured);
        let gate = Gate::new(&comparison, allowed);
        (gate.passes(), comparison::gate_sentence(&gate))
    }
}

impl VirtualRun<'_> {
    fn search(&mut self, start: &Cell, search: Search) {
        let aim = Aim::of(search, &self.scenario.goals);
        let mut steps = Vec::new();
        let mut next = Some(search::first(search));
        while let Some(step) = next {
            steps.push(step);
            let cell = search::cell_at(start, step.load);
            self.measured.retain(|earlier| earlier.cell.settings.load != cell.load);
            self.measure(&cell, step.rigour);
            let cells = cells(&self.measured);
            if cells.last().is_some_and(|cell| cell.started_at.is_none()) {
                return;
            }
            next = search::next(search, &aim, &curve::curves(&cells)[0].levels, &steps);
        }
    }

    fn measure(&mut self, cell: &Cell, rigour: Rigour) {
        let number = self.begun;
        self.begun += 1;
        let goals = &self.scenario.goals;
        let mut file = CellFile {
            id: cell.id(),
            settings: cell.clone(),
            goals: goals.clone(),
            rigour: rigour.for_load(&cell.load),
            ..CellFile::default()
        };
        let mut records = Vec::new();
        if self.is_broken {
            file.status = CellStatus::Failed;
            file.error = Some(Failure::new(FailureKind::Connect, "the check failed"));
        } else {
            let outcome = self.send_load(&file, number);
            records = outcome.records;
            let count = |status| records.iter().filter(|record| record.status == status).count();
            let has_failed = outcome.failure.is_some() || count(Status::Failed) > count(Status::Ok);
            file.status = if has_failed { CellStatus::Failed } else { CellStatus::Ok };
            file.error = outcome.failure;
            file.started_at = Some(format!("{} {number}", self.name));
            file.account =
                Some(Account { peak_in_flight: outcome.peak_in_flight, ..Account::default() });
            self.is_broken = outcome.is_broken;
            self.seconds += time::seconds(outcome.length);
        }
        let replay = |each: &mut dyn FnMut(_)| {
            records.iter().cloned().for_each(each);
            Ok(())
        };
        let result = analysis::cell(&file, Vec::new(), replay, &mut drop);
        let mut requests: Vec<Answered> =
            records.into_iter().filter_map(|record| Answered::of(record, &cell.load)).collect();
        requests.sort_by_key(|request| request.key);
        let cell = result.expect("the records are in memory");
        self.history.add(&cell);
        self.measured.push(Measured { cell, requests, probes: Vec::new() });
    }

    /// Runs the cell of this number, on a server whose speed is off by the cell's luck.
    fn send_load(&self, file: &CellFile, number: usize) -> CellOutcome {
        let cell = &file.settings;
        let random = &mut Random::new(self.model.seed, self.name, number as u64);
        let model = self.model.slowed((self.model.luck * random.normal()).exp());
        let mishap = model.mishap.filter(|mishap| mishap.cell == number);
        let objectives = &self.scenario.goals.slo;
        let brief = |rigour| Brief { rigour, objectives, history: self.history, may_hang_up: true };
        let referee = file.rigour.map(|rigour| Referee::new(cell, brief(rigour)));
        let mut stagger = Stagger::new(cell).for_goals(cell, &file.goals);
        if let Some(latest) = self.measured.last() {
            stagger = stagger.after(cell, &latest.cell);
        }
        virtual_cell::run(
            &model,
            cell,
            stagger,
            referee,
            mishap,
            Replicas::new(&model.engine, random.bits(), (self.seconds * 1e9) as u64),
        )
    }
}
