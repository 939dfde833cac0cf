//! What to measure: settings checked once and expanded into cells. Later code does not check again.

pub mod cell;
pub mod settings;
pub mod target;
pub mod units;

use crate::error::require;
use crate::secret::Secrets;
use anyhow::Result;
use cell::{Cell, Load, Work};
use settings::{ClientSettings, Settings};
use target::Target;
use units::Length;

const MOST_CELLS: usize = 100_000;

pub struct Plan {
    pub target: Target,
    pub cells: Vec<Cell>,
    pub client: ClientSettings,
    pub salt: Option<String>,
    pub secrets: Secrets,
}

impl Plan {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut secrets = Secrets::default();
        let target = Target::new(&settings.target, &mut secrets)?;
        let cells = expand(settings, &target, &secrets)?;
        Ok(Self {
            target,
            cells,
            client: settings.client.clone(),
            salt: settings.work.salt.clone(),
            secrets,
        })
    }
}

/// Every combination of the lists, with the load changing fastest so that a curve stays together.
fn expand(settings: &Settings, target: &Target, secrets: &Secrets) -> Result<Vec<Cell>> {
    let (load, work) = (&settings.load, &settings.work);
    require!(
        load.arrival.is_none() || !load.rate.is_empty(),
        "--arrival shapes an open loop; give --rate as well"
    );
    let mut cells = vec![Cell {
        load: Load {
            concurrency: load.rate.is_empty().then_some(1),
            rate: None,
            arrival: load.arrival.unwrap_or_default(),
            ramp: load.ramp.unwrap_or_default(),
            warmup: load.warmup,
            requests: load.requests,
            duration: load.duration,
            drain: load.drain,
        },
        work: Work {
            model: target.model.clone(),
            api: target.api,
            stream: target.stream,
            input_tokens: Some(Length::fixed(512)),
            output_tokens: Some(Length::fixed(if settings.target.sim { 32 } else { 128 })),
            seed: work.seed,
            event_counts: work.event_counts,
            extra_body: target.public_extra_body(secrets),
        },
        timeout: target.timeout,
        stall_timeout: target.stall_timeout,
        ..Cell::default()
    }];
    multiply(&mut cells, &work.input_tokens, |cell, length| cell.work.input_tokens = Some(length))?;
    multiply(&mut cells, &work.output_tokens, |cell, length| {
        cell.work.output_tokens = Some(length)
    })?;
    multiply(&mut cells, &load.concurrency, |cell, streams| cell.load.concurrency = Some(streams))?;
    multiply(&mut cells, &load.rate, |cell, rate| cell.load.rate = Some(rate))?;
    let mut seen = std::collections::HashSet::new();
    cells.retain(|cell| seen.insert(cell.id()));
    Ok(cells)
}

/// Replaces each cell with one per value. An empty list leaves the default.
fn multiply<T: Clone>(
    cells: &mut Vec<Cell>,
    values: &[T],
    set: impl Fn(&mut Cell, T),
) -> Result<()> {
    require!(
        cells.len() * values.len() <= MOST_CELLS,
        "the lists multiply to more than {MOST_CELLS} cells; shorten them"
    );
    if !values.is_empty() {
        let with = |cell: &Cell, value: &T| {
            let mut cell = cell.clone();
            set(&mut cell, value.clone());
            cell
        };
        *cells =
            cells.iter().flat_map(|cell| values.iter().map(|value| with(cell, value))).collect();
    }
    Ok(())
}
