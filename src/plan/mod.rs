//! What to measure: settings checked once and expanded into cells. Later code does not check again.

mod expand;
pub mod file;
pub mod settings;
pub mod shard;
pub mod slo;
pub mod sources;
pub mod target;
pub mod units;
pub mod vllm;

use crate::error::{require, usage};
use crate::model::cell::{Cell, Labels, SCENARIO_LABEL, SERVER_LABEL};
use crate::model::goals::{Goals, Latency};
use crate::model::shard::{Shard, Timetable};
use crate::model::span::Span;
use crate::model::time::{MILLISECOND, SECOND};
use crate::secret::{Secrets, names_a_secret};
use crate::transport::Address;
use anyhow::Result;
use itertools::Itertools;
use settings::{ClientSettings, Settings, TelemetrySettings};
use sources::Source;
use std::collections::BTreeMap;
use target::Target;
use units::{Gpus, LoadValue};

pub struct Plan {
    pub scenarios: Vec<Scenario>,
    pub secrets: Secrets,
    pub timetable: Option<Timetable>,
    pub shard: Option<Shard>,
}

/// The cells to measure on one server, or on several at once.
pub struct Scenario {
    /// False if `--only` leaves it out.
    pub is_selected: bool,
    pub targets: Vec<Target>,
    /// With a search, each is where one search starts.
    pub cells: Vec<Cell>,
    pub search: Option<Search>,
    pub repeats: u32,
    pub goals: Goals,
    pub sources: Vec<Source>,
    /// Used instead of the run's.
    pub salt: Option<String>,
    pub client: ClientSettings,
    pub telemetry: Telemetry,
    /// The user's notes on the set-up.
    pub labels: Labels,
}

#[derive(Clone, Copy)]
pub struct Search {
    /// Otherwise over the concurrency.
    pub over_rate: bool,
    pub most: f64,
    pub time: Span,
}

impl Plan {
    /// `only` holds scenarios' names and labels. Values of one label are alternatives.
    pub fn new(arms: Vec<file::Arm>, only: &[String]) -> Result<Self> {
        let mut secrets = Secrets::inherited();
        let mut scenarios: Vec<Scenario> =
            arms.into_iter().map(|arm| Scenario::new(arm, &mut secrets)).collect::<Result<_>>()?;
        let wanted: Vec<(&str, &str)> = only
            .iter()
            .map(|text| text.split_once('=').unwrap_or((SCENARIO_LABEL, text)))
            .collect();
        let has = |scenario: &Scenario, &(key, value): &(&str, &str)| {
            scenario.cells[0]
                .labels
                .get(key)
                .or(scenario.labels.get(key))
                .is_some_and(|label| label.eq_ignore_ascii_case(value))
        };
        for one in &wanted {
            require!(
                scenarios.iter().any(|scenario| has(scenario, one)),
                "--only: nothing in the plan has {}={}; --dry-run lists what it has",
                one.0,
                one.1
            );
        }
        for scenario in &mut scenarios {
            scenario.is_selected = wanted
                .iter()
                .all(|(key, _)| wanted.iter().any(|one| one.0 == *key && has(scenario, one)));
        }
        let cells: usize =
            scenarios.iter().filter(|scenario| scenario.is_selected).map(Scenario::turns).sum();
        require!(
            (1..=expand::MOST_CELLS).contains(&cells),
            "there are {cells} cells to run, and must be from 1 to {}; change the lists or --only",
            expand::MOST_CELLS
        );
        Ok(Self { scenarios, secrets, timetable: None, shard: None })
    }

    pub fn selected(&self) -> impl Iterator<Item = &Scenario> {
        self.scenarios.iter().filter(|scenario| scenario.is_selected)
    }

    /// The run's salt: the one that every scenario was given, or a fresh one.
    pub fn salt(&self) -> String {
        if let [Some(given)] =
            self.selected().map(|scenario| &scenario.salt).unique().collect::<Vec<_>>()[..]
        {
            return given.clone();
        }
        match (self.shard, self.timetable) {
            (Some(_), Some(timetable)) => timetable.salt(),
            _ => format!("{:016x}", crate::random::fresh()),
        }
    }

    /// The salts that differ from the run's, by their scenarios' names.
    pub fn other_salts(&self, of_run: &str) -> BTreeMap<String, String> {
        let others = self.selected().filter(|scenario| scenario.salt_or(of_run) != of_run);
        others.map(|scenario| (scenario.name(), scenario.salt_or(of_run).to_owned())).collect()
    }

    /// The notes on the set-up that hold for every scenario.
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
        const LAUNCHED_CELL_TIMEOUT: Span = Span(7200 * SECOND);
        settings.client.cell_timeout =
            settings.client.cell_timeout.or(arm.launch.as_ref().map(|_| LAUNCHED_CELL_TIMEOUT));
        let targets = Target::all(&settings.target, arm.launch.as_ref(), secrets)?;
        let labels = &settings.telemetry.label;
        labels
            .iter()
            .filter(|(key, _)| names_a_secret(key))
            .for_each(|(_, value)| secrets.add(value));
        let goals = settings.goals.over(&Goals::default());
        require!(
            targets[0].stream || goals.slo.iter().all(|objective| objective.metric == Latency::E2e),
            "--slo: with --no-stream only e2e can be measured"
        );
        let sources = sources::all(&settings.files)?;
        Ok(Self {
            is_selected: true,
            cells: expand::cells(&settings, &sources, &targets[0], secrets)?
                .into_iter()
                .map(|cell| Cell { labels: arm.labels.clone(), ..cell })
                .collect(),
            search: search(&settings)?,
            repeats: settings.load.repeats,
            telemetry: Telemetry::new(&settings.telemetry, secrets)?,
            labels: labels.iter().map(|(key, value)| (key.clone(), secrets.scrub(value))).collect(),
            sources,
            salt: settings.cache.salt,
            client: settings.client,
            targets,
            goals,
        })
    }

    /// Its scenario's name and its matrix values, as `--only` takes them.
    pub fn name(&self) -> String {
        let labels = self.cells[0].labels.iter().map(|(key, value)| format!("{key}={value}"));
        labels.collect::<Vec<_>>().join(",")
    }

    pub fn salt_or<'a>(&'a self, of_run: &'a str) -> &'a str {
        self.salt.as_deref().unwrap_or(of_run)
    }

    /// The cells for one of the targets, in the order to run them. Each repeat goes the other
    /// way from the last, so that a server that drifts favours no level.
    pub fn cells_for(&self, target: &Target) -> Vec<Cell> {
        let round = |repeat: u32| {
            let mut cells: Vec<Cell> =
                self.cells.iter().map(|cell| Cell { repeat, ..cell.clone() }).collect();
            if repeat % 2 == 1 {
                cells.reverse();
            }
            cells
        };
        let mut cells: Vec<Cell> =
            (0..if self.search.is_some() { 1 } else { self.repeats }).flat_map(round).collect();
        if let (target::Location::Url(address), 2..) = (&target.location, self.targets.len()) {
            let name = address.to_string();
            let name = name.trim_start_matches("http://").trim_end_matches("/v1");
            cells.iter_mut().for_each(|cell| {
                drop(cell.labels.insert(SERVER_LABEL.to_owned(), name.to_owned()))
            });
        }
        cells
    }

    /// How many cells each of its servers has, one after another.
    pub fn turns(&self) -> usize {
        self.cells.len() * self.repeats as usize
    }

    pub fn all_cells(&self) -> impl Iterator<Item = Cell> {
        self.targets.iter().flat_map(|target| self.cells_for(target))
    }
}

fn search(settings: &Settings) -> Result<Option<Search>> {
    let load = &settings.load;
    let (streams, over_rate) =
        (load.concurrency.contains(&LoadValue::Auto), load.rate.contains(&LoadValue::Auto));
    require!(
        !streams || (load.concurrency.len() == 1 && load.rate.is_empty()),
        "--concurrency auto stands alone; drop the other values and --rate"
    );
    require!(!over_rate || load.rate.len() == 1, "--rate auto stands alone; drop the other values");
    require!(
        !streams || settings.files.trace.is_empty() || load.speed == [f64::INFINITY],
        "--concurrency auto on a trace needs --speed max"
    );

    Ok((streams || over_rate).then_some(Search {
        over_rate,
        most: load.search_limit,
        time: load.search_time,
    }))
}

pub struct Telemetry {
    pub gpus: Option<Gpus>,
    pub dcgm: Option<Address>,
    pub period: Span,
}

impl Telemetry {
    fn new(settings: &TelemetrySettings, secrets: &mut Secrets) -> Result<Self> {
        let period = settings.sample_every;
        require!(
            period.0 == 0 || period.0 >= 10 * MILLISECOND,
            "--sample-every {period} would be a load in itself; use 10ms or more"
        );
        // The URLs are not quoted, since they may hold passwords.
        require!(
            settings.dcgm_url.windows(2).all(|pair| pair[0] == pair[1]),
            "--dcgm-url is given twice, and one exporter is read; give one"
        );
        let mut dcgm = settings
            .dcgm_url
            .first()
            .map(|url| Address::parse(url))
            .transpose()
            .map_err(|reason| usage!("--dcgm-url: {reason}"))?;
        if let Some(address) = &mut dcgm {
            address.add_secrets_to(secrets);
            if address.path.is_empty() {
                address.path.push_str("/metrics");
            }
        }
        Ok(Self { gpus: settings.gpus.clone(), dcgm, period })
    }
}
