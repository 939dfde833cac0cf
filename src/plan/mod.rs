//! What to measure: the settings, checked once and expanded into cells. Later code does not check them again.

mod agents;
mod apis;
mod expand;
pub mod file;
pub mod inputs;
mod mix;
pub mod server_command;
pub mod settings;
pub mod shard;
pub mod shipped;
pub mod slo;
pub mod sources;
pub mod target;
pub mod tuning;
pub mod units;
pub mod vllm;

use crate::error::{require, usage};
use crate::model::cell::{COPY_LABEL, Cell, Labels, SCENARIO_LABEL, URL_LABEL};
use crate::model::goals::Goals;
use crate::model::launch::Launch;
use crate::model::load::Load;
use crate::model::output_check::Depth;
use crate::model::shard::{Shard, Timetable};
use crate::model::span::Span;
use crate::model::time::{MILLISECOND, Nanos, SECOND};
use crate::model::tuning::start_label;
use crate::model::work::{Prompts, Work};
use crate::random;
use crate::secret::{Secrets, names_a_secret};
use crate::transport::Address;
use agents::Origin;
use anyhow::Result;
use expand::MAX_CELLS;
use itertools::Itertools;
use mix::Mix;
use server_command::ServerCommand;
use settings::{ClientSettings, Settings, TelemetrySettings};
use slo::Slo;
use sources::Source;
use std::collections::BTreeMap;
use target::{Location, Target};
use tuning::{Loads, StartGoal, Try, TuningPlan};
use units::{Gpus, LoadValue};

/// The default `--cell-timeout` for a server that a plan starts, so that one hung cell does not block the
/// other cells.
const LAUNCHED_CELL_TIMEOUT: Span = Span(7200 * SECOND);

/// The shortest period for reading a server's metrics. More frequent reads would add load to the server.
const SHORTEST_SAMPLE_PERIOD: Nanos = 10 * MILLISECOND;

/// By default, a long cell is sampled less often than every second, so that it has at most this many samples.
const MAX_SAMPLES: u64 = 3600;

pub struct Plan {
    pub scenarios: Vec<Scenario>,
    pub secrets: Secrets,
    pub timetable: Option<Timetable>,
    pub shard: Option<Shard>,
    pub title: Option<String>,
    /// Set by `inferload tune`. The plan's only scenario then describes how every start is measured.
    pub tuning: Option<TuningPlan>,
}

/// The cells to measure on one server, or on several at once.
#[derive(Clone)]
pub struct Scenario {
    /// False if `--only` excludes this scenario.
    pub is_selected: bool,
    pub targets: Vec<Target>,
    /// The cells to measure. With a search, each cell is the starting point of one search.
    pub cells: Vec<Cell>,
    pub search: Option<Search>,
    pub repeats: u32,
    pub goals: Goals,
    pub sources: Vec<Source>,
    /// The scenario's own salt, which replaces the run's salt.
    pub salt: Option<String>,
    pub client: ClientSettings,
    pub request_id_prefix: String,
    pub telemetry: Telemetry,
    /// The user's `--label` values, which describe the set-up.
    pub labels: Labels,
    /// None unless the scenario is one start of a tuning run.
    pub start_goal: Option<StartGoal>,
}

/// The settings of a search for the load, which `auto` requests.
#[derive(Clone, Copy)]
pub struct Search {
    /// Whether the search varies the request rate. If false, it varies the concurrency.
    pub over_rate: bool,
    /// The highest concurrency, or rate in requests per second, that the search may try.
    pub max_load: f64,
    /// The search stops after this time.
    pub time: Span,
}

#[derive(Clone)]
pub struct Telemetry {
    pub gpus: Option<Gpus>,
    pub dcgm: Option<Address>,
    /// The metrics URLs to read instead of the server's own `/metrics`.
    pub metrics: Vec<Address>,
    /// None if the user gave no period.
    period: Option<Span>,
}

/// One item of `--only`.
struct Selector<'a> {
    key: &'a str,
    value: &'a str,
}

impl Plan {
    /// `only` holds scenario names and labels. If one label has several values, a scenario may match any of
    /// them.
    pub fn new(arms: Vec<file::Arm>, only: &[String]) -> Result<Self> {
        let mut secrets = Secrets::inherited();
        let title = arms.first().and_then(|arm| arm.title.clone());
        let mut scenarios = Vec::new();
        for arm in arms {
            scenarios.push(Scenario::new(arm, &mut secrets)?);
        }
        select(&mut scenarios, only)?;
        let cells: usize = scenarios
            .iter()
            .filter(|scenario| scenario.is_selected)
            .map(Scenario::cell_count)
            .sum();
        require!(
            (1..=MAX_CELLS).contains(&cells),
            "there are {cells} cells to run, but the number must be from 1 to {MAX_CELLS}; \
             change the lists or --only"
        );
        Ok(Self { scenarios, secrets, timetable: None, shard: None, title, tuning: None })
    }

    pub fn selected(&self) -> impl Iterator<Item = &Scenario> {
        self.scenarios.iter().filter(|scenario| scenario.is_selected)
    }

    /// Makes this the plan of a tuning run.
    pub fn tune(&mut self, command: ServerCommand, tries: &[Try], max_starts: usize) -> Result<()> {
        self.scenarios.retain(|scenario| scenario.is_selected);
        let cells = self.scenarios.iter().flat_map(|scenario| &scenario.cells);
        require!(
            self.scenarios.len() == 1 && cells.map(|cell| &cell.work).all_equal(),
            "tune needs one workload, but the lists or the plan give several; give one value for each setting, or \
             a mix such as --input-tokens 256:3+4k:1"
        );
        let Scenario { cells, search, goals, .. } = &self.scenarios[0];
        require!(
            search.is_some() || cells.iter().all(|cell| !cell.load.is_open()),
            "at a fixed rate, every setting gives the same throughput; remove --rate, or give --rate auto. For a \
             trace, give --speed max"
        );
        require!(
            !goals.asks_for_capacity() && goals.jobs.is_none() && !goals.require_healthy,
            "tune does not support --users, --gpu-price, --jobs or --require-healthy; give those flags to `inferload \
             run` afterwards"
        );
        let max_streams = match search {
            Some(Search { over_rate: true, .. }) => f64::INFINITY,
            Some(search) => search.max_load,
            None => cells.iter().map(|cell| cell.load.level()).fold(0.0, f64::max),
        };
        let loads = Loads { are_searched: search.is_some(), max_streams };
        self.tuning = Some(TuningPlan::new(command, tries, max_starts, loads)?);
        Ok(())
    }

    /// Deselects every scenario that does not match a whole set of labels in `wanted`. Returns the sets that
    /// match no scenario, in the format of `--only`.
    pub fn keep_only(&mut self, wanted: &[Labels]) -> Vec<String> {
        let has = |scenario: &Scenario, labels: &Labels| {
            labels.iter().all(|(key, value)| Selector { key, value }.matches(scenario))
        };
        for scenario in &mut self.scenarios {
            scenario.is_selected &= wanted.iter().any(|labels| has(scenario, labels));
        }
        let missing =
            wanted.iter().filter(|labels| !self.scenarios.iter().any(|it| has(it, labels)));
        missing.map(name_of).collect()
    }

    /// The run's salt. It is the given salt if all the scenarios have the same one. Otherwise, shards derive
    /// it from their timetable, and other runs choose it at random.
    pub fn salt(&self) -> String {
        if let Ok(Some(given)) = self.selected().map(|scenario| &scenario.salt).all_equal_value() {
            return given.clone();
        }
        match (self.shard, self.timetable) {
            (Some(_), Some(timetable)) => timetable.salt(),
            _ => format!("{:016x}", random::fresh()),
        }
    }

    /// The scenario salts that differ from the run's salt, by scenario name.
    pub fn other_salts(&self, run_salt: &str) -> BTreeMap<String, String> {
        let others = self.selected().filter(|scenario| scenario.salt_or(run_salt) != run_salt);
        others.map(|scenario| (scenario.name(), scenario.salt_or(run_salt).to_owned())).collect()
    }

    /// The labels that have the same value in every selected scenario.
    pub fn labels(&self) -> Labels {
        let mut scenarios = self.selected();
        let mut shared = scenarios.next().map(|first| first.labels.clone()).unwrap_or_default();
        for scenario in scenarios {
            shared.retain(|key, value| scenario.labels.get(key) == Some(value));
        }
        shared
    }
}

impl Scenario {
    fn new(arm: file::Arm, secrets: &mut Secrets) -> Result<Self> {
        let mut settings = vllm::pace::translate(arm.settings);
        if !arm.launches.is_empty() {
            settings.client.cell_timeout.get_or_insert(LAUNCHED_CELL_TIMEOUT);
        }
        let mut targets = Target::all(&settings.target, &arm.launches, secrets)?;
        require!(
            targets.len() == 1 || settings.telemetry.metrics_url.is_empty(),
            "--metrics-url names the engines of one server, but several servers are measured; \
             measure each server in a separate run"
        );
        let labels = &settings.telemetry.label;
        for (key, value) in labels {
            if names_a_secret(key) {
                secrets.add(value);
            }
        }
        let notes = labels.iter().map(|(key, value)| (key.clone(), secrets.scrub(value))).collect();
        let mut goals = settings.goals.over(&Goals::default());
        let (works, sources) = if arm.mix.is_empty() {
            let agents = Origin::take(&mut settings)?;
            let sources = sources::all(&settings)?;
            (expand::works(&settings, agents, &sources, &targets[0], secrets)?, sources)
        } else {
            let mix = Mix::new(arm.mix, &settings, &targets[0], secrets)?;
            for target in &mut targets {
                target.tenants.clone_from(&mix.tenants);
            }
            goals.slo = Slo::merge(&[Slo(mix.slo), Slo(goals.slo)]);
            (vec![mix.work], vec![mix.source])
        };
        slo::check(&goals, &works[0])?;
        let mut cells = expand::cells(&settings, works, &targets[0]);
        for cell in &mut cells {
            cell.labels = arm.labels.clone();
        }
        Ok(Self {
            is_selected: true,
            search: Search::new(&settings, &cells[0].work)?,
            cells,
            repeats: settings.load.repeats,
            telemetry: Telemetry::new(&settings.telemetry, secrets)?,
            labels: notes,
            start_goal: None,
            sources,
            salt: settings.cache.salt,
            client: settings.client,
            request_id_prefix: settings.vllm.request_id_prefix.unwrap_or_default(),
            targets,
            goals,
        })
    }

    /// The scenario for one start of a tuning run.
    pub fn for_start(&self, number: usize, command: &ServerCommand, start_goal: StartGoal) -> Self {
        let mut scenario = self.clone();
        for cell in &mut scenario.cells {
            cell.labels.extend([start_label(number)]);
        }
        if let Location::Launch(launch) = &mut scenario.targets[0].location {
            *launch = command.launch(launch.url.clone());
        }
        // A search that ended early would understate its command's throughput.
        scenario.search = self.search.map(|search| Search { time: Span(Nanos::MAX), ..search });
        let checks_output = start_goal.checks_output && self.cells[0].work.makes_tokens();
        Self { start_goal: Some(StartGoal { checks_output, ..start_goal }), ..scenario }
    }

    /// The scenario's name and its matrix values, in the format of `--only`.
    pub fn name(&self) -> String {
        name_of(&self.cells[0].labels)
    }

    pub fn salt_or<'a>(&'a self, run_salt: &'a str) -> &'a str {
        self.salt.as_deref().unwrap_or(run_salt)
    }

    /// The cells for one target, in the order to run them. Each repeat reverses the order, so that a drift in
    /// the server's speed does not favour any level.
    pub fn cells_for(&self, target: &Target) -> Vec<Cell> {
        let rounds = if self.search.is_some() { 1 } else { self.repeats };
        let mut cells = Vec::new();
        for repeat in 0..rounds {
            let round = self.cells.iter().map(|cell| Cell { repeat, ..cell.clone() });
            if repeat % 2 == 0 {
                cells.extend(round);
            } else {
                cells.extend(round.rev());
            }
        }
        let server = match &target.location {
            Location::Url(address) if self.targets.len() > 1 => {
                let url = address.to_string();
                Some((
                    URL_LABEL,
                    url.trim_start_matches("http://").trim_end_matches("/v1").to_owned(),
                ))
            }
            Location::Launch(Launch { gpus_of_copy: Some(gpus), .. }) => {
                Some((COPY_LABEL, gpus.clone()))
            }
            _ => None,
        };
        for cell in &mut cells {
            cell.labels.extend(server.clone().map(|(key, name)| (key.to_owned(), name)));
        }
        cells
    }

    /// The output check to run after this cell, or None without `--check-outputs`. The highest level of a
    /// sweep gets the thorough check.
    pub fn output_check_of(&self, cell: &Cell) -> Option<Depth> {
        if !self.client.check_outputs {
            return None;
        }
        let is_higher =
            |other: &Cell| other.load.level() > cell.load.level() && other.work == cell.work;
        let is_highest_level =
            self.search.is_none() && cell.repeat == 0 && !self.cells.iter().any(is_higher);
        Some(if is_highest_level { Depth::Thorough } else { Depth::Brief })
    }

    /// The number of cells that each of the scenario's servers runs, including repeats.
    pub fn cell_count(&self) -> usize {
        self.cells.len() * self.repeats as usize
    }

    pub fn all_cells(&self) -> impl Iterator<Item = Cell> {
        self.targets.iter().flat_map(|target| self.cells_for(target))
    }
}

impl Search {
    /// None unless the concurrency or the rate is `auto`.
    fn new(settings: &Settings, work: &Work) -> Result<Option<Self>> {
        let load = &settings.load;
        let over_concurrency = load.concurrency.contains(&LoadValue::Auto);
        let over_rate = load.rate.contains(&LoadValue::Auto);
        if over_concurrency {
            require!(
                load.concurrency.len() == 1 && load.rate.is_empty(),
                "--concurrency auto cannot be combined with other loads; remove the other \
                 values and --rate"
            );
            require!(
                !matches!(work.prompts, Prompts::Trace { .. }) || load.speed == [f64::INFINITY],
                "--concurrency auto on a trace needs --speed max"
            );
        } else if over_rate {
            require!(
                load.rate.len() == 1,
                "--rate auto cannot be combined with other rates; remove the other values"
            );
        } else {
            return Ok(None);
        }
        Ok(Some(Self { over_rate, max_load: load.search_limit, time: load.search_time }))
    }
}

impl Telemetry {
    /// How often the server's metrics are read under this load.
    pub fn period_for(&self, load: &Load) -> Nanos {
        let for_the_duration = load.duration.map_or(0, |duration| duration.0 / MAX_SAMPLES);
        self.period.map_or(for_the_duration.max(SECOND), |period| period.0)
    }

    /// The settings for reading only the GPUs, from the local driver or from the exporter at `dcgm_url`.
    pub fn of_gpus(dcgm_url: Option<&str>, secrets: &mut Secrets) -> Result<Self> {
        let dcgm = dcgm_url.map(|url| exporter_address("--dcgm-url", url, secrets)).transpose()?;
        Ok(Self { gpus: None, dcgm, metrics: Vec::new(), period: None })
    }

    fn new(settings: &TelemetrySettings, secrets: &mut Secrets) -> Result<Self> {
        let period = settings.sample_every;
        if let Some(period) = period {
            require!(
                period.0 == 0 || period.0 >= SHORTEST_SAMPLE_PERIOD,
                "--sample-every {period} would add load to the server; use 10ms or more"
            );
        }
        // The URLs are not quoted, since they may hold passwords.
        require!(
            settings.dcgm_url.iter().all_equal(),
            "--dcgm-url is given twice, but only one exporter can be read; give it once"
        );
        let of_gpus = Self::of_gpus(settings.dcgm_url.first().map(String::as_str), secrets)?;
        let metrics =
            settings.metrics_url.iter().map(|url| exporter_address("--metrics-url", url, secrets));
        let metrics = metrics
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unique_by(Address::to_string)
            .collect();
        Ok(Self { gpus: settings.gpus.clone(), metrics, period, ..of_gpus })
    }
}

fn name_of(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).join(",")
}

fn exporter_address(flag: &str, url: &str, secrets: &mut Secrets) -> Result<Address> {
    let mut address = Address::parse(url).map_err(|reason| usage!("{flag}: {reason}"))?;
    address.add_secrets_to(secrets);
    if address.path.is_empty() {
        address.path.push_str("/metrics");
    }
    Ok(address)
}

impl<'a> Selector<'a> {
    /// Parses `key=value`, or a scenario's name without a key.
    fn new(text: &'a str) -> Self {
        let (key, value) = text.split_once('=').unwrap_or((SCENARIO_LABEL, text));
        Self { key, value }
    }

    fn matches(&self, scenario: &Scenario) -> bool {
        let label = scenario.cells[0].labels.get(self.key).or(scenario.labels.get(self.key));
        label.is_some_and(|label| label.eq_ignore_ascii_case(self.value))
    }
}

/// Selects the scenarios that match every key in `only`. A scenario matches a key if it has any of the values
/// given for that key.
fn select(scenarios: &mut [Scenario], only: &[String]) -> Result<()> {
    let selectors: Vec<Selector> = only.iter().map(|text| Selector::new(text)).collect();
    for selector in &selectors {
        require!(
            scenarios.iter().any(|scenario| selector.matches(scenario)),
            "--only: nothing in the plan has {}={}; --dry-run lists what it has",
            selector.key,
            selector.value
        );
    }
    let by_key = selectors.iter().into_group_map_by(|selector| selector.key);
    for scenario in scenarios {
        scenario.is_selected = by_key
            .values()
            .all(|alternatives| alternatives.iter().any(|selector| selector.matches(scenario)));
    }
    Ok(())
}
