//! Estimates how long cells will take, from the results of earlier cells.

use crate::analysis::stop_target::Target;
use crate::model::cell::Cell;
use crate::model::folder::CellStatus;
use crate::model::goals::Goals;
use crate::model::group::group_by;
use crate::model::length::Length;
use crate::model::load::{Load, Warmup};
use crate::model::metric::{E2E, TTFT};
use crate::model::output_check::{CheckLoad, Depth};

use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::time;
use crate::stats::policy::{SETTLING_TURNOVERS, SHORTEST_SECONDS};

/// If only one level is known, a request's time is assumed to grow as this power of the load.
const USUAL_GROWTH: f64 = 0.3;

/// Prefill is assumed to take at most this share of a job's time.
const MAX_PREFILL: f64 = 0.9;
/// Prefill is assumed to take this share of a job's time if no TTFT is known.
const USUAL_PREFILL: f64 = 0.2;

/// An open loop is assumed to have this many requests in flight, until it has been measured.
const USUAL_STREAMS: u32 = 32;

/// A cell's duration, as turnovers plus fixed seconds. A turnover is the time that one job takes under the
/// cell's load.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub turnovers: f64,
    pub seconds: f64,
}

impl Extent {
    /// None if the duration depends on an input file, or on how agent sessions develop.
    pub fn of(cell: &Cell, goals: &Goals) -> Option<Self> {
        let Cell { load, work, .. } = cell;
        if (!load.has_length() && work.has_own_length())
            || work.has_long_sessions()
            || (load.speed().is_some() && load.duration.is_none())
        {
            return None;
        }
        let are_alike = work.ignore_eos
            && work.output_tokens.as_ref().is_some_and(Length::is_fixed)
            && work.input_tokens().is_some_and(Length::is_fixed)
            && work.most_turns() == 1;
        let is_regular = are_alike && !load.is_open();
        let mut extent = match (load.duration, load.requests) {
            (Some(duration), _) => Self { turnovers: 0.0, seconds: time::seconds(duration.0) },
            (None, Some(requests)) => Self::of_requests(load, requests as f64),
            (None, None) => Self::of_target(
                load,
                &Target::new(Purpose::Listed, load, &goals.slo, is_regular),
                is_regular,
            ),
        };
        // The last request needs a whole turnover to end. Its own share of that turnover is already counted.
        extent.turnovers += 1.0 - 1.0 / f64::from(load.closed_slots().unwrap_or(u32::MAX));
        extent.seconds += time::seconds(load.ramp.0);
        match load.warmup {
            Some(Warmup::Time(span)) => extent.seconds += time::seconds(span.0),
            Some(Warmup::Requests(count)) => {
                extent = extent.plus(Self::of_requests(load, count as f64))
            }
            // On average, the first requests start half way through their replies.
            None if is_regular => extent.turnovers += 0.5,
            None => extent.turnovers += SETTLING_TURNOVERS,
        }
        Some(extent)
    }

    /// The duration of the output check after a cell, if the check sends all its probes. It is given in the
    /// cell's own turnovers.
    pub fn of_output_check(cell: &Cell, depth: Depth) -> Self {
        Self {
            turnovers: turnovers_of_check(cell, check_load(cell, depth, 0.0)).iter().sum(),
            seconds: 0.0,
        }
    }

    fn of_requests(load: &Load, requests: f64) -> Self {
        match load.rate() {
            Some(rate) => Self { turnovers: 0.0, seconds: requests / rate },
            None => Self { turnovers: requests / load.level(), seconds: 0.0 },
        }
    }

    /// The minimum that the stop rule measures. A noisy server, or a load near a limit, takes longer.
    fn of_target(load: &Load, target: &Target, is_regular: bool) -> Self {
        let mut extent = Self::of_requests(load, target.jobs as f64);
        if !is_regular {
            extent.turnovers = extent.turnovers.max(target.turnovers);
        }
        extent
    }

    pub fn plus(self, other: Self) -> Self {
        Self { turnovers: self.turnovers + other.turnovers, seconds: self.seconds + other.seconds }
    }
}

fn check_load(cell: &Cell, depth: Depth, curve_seconds: f64) -> CheckLoad {
    CheckLoad::new(
        &cell.work,
        cell.load.closed_slots().unwrap_or(USUAL_STREAMS),
        depth,
        curve_seconds,
    )
}

/// The turnovers for a check's probes, and for the rest of the check. The rest includes ramping up the load.
fn turnovers_of_check(cell: &Cell, load: CheckLoad) -> [f64; 2] {
    let own_steps = cell.work.output_tokens.as_ref().map_or(load.reply_tokens.into(), Length::mean);
    let [probes, rest] = load.steps().map(|steps| steps / own_steps);
    [probes, rest + USUAL_PREFILL].map(|requests| requests / cell.work.mean_turns())
}

/// The time of a request at each level of one earlier curve.
struct JobTimes<'a> {
    cell: &'a Cell,
    /// The levels, in order of load.
    levels: Vec<Level<'a>>,
}

/// An earlier cell, and how long its requests took.
#[derive(Clone, Copy)]
struct Level<'a> {
    load: f64,
    request_seconds: f64,
    result: &'a CellResult,
}

pub struct Forecast<'a> {
    curves: Vec<JobTimes<'a>>,
}

impl<'a> Forecast<'a> {
    pub fn new(earlier: impl IntoIterator<Item = &'a CellResult>) -> Self {
        let timed = earlier.into_iter().filter_map(|result| {
            let request_seconds = result.figures.of(&E2E)?.mean / 1e3;
            Some(Level { load: result.settings.load.level(), request_seconds, result })
        });
        let of_curve = |level: &Level| {
            let cell = &level.result.settings;
            Cell { load: cell.load.at_level(1.0), repeat: 0, ..cell.clone() }.id()
        };
        let mut curves = Vec::new();
        for mut levels in group_by(timed, of_curve) {
            levels.sort_by(|a, b| a.load.total_cmp(&b.load));
            levels.dedup_by_key(|level| level.load);
            curves.push(JobTimes { cell: &levels[0].result.settings, levels });
        }
        Self { curves }
    }

    /// The estimated duration of a cell. None if there is no earlier cell, or if the cell's extent is
    /// unknown.
    pub fn seconds(&self, cell: &Cell, goals: &Goals) -> Option<f64> {
        let Extent { turnovers, seconds } = Extent::of(cell, goals)?;
        let nearest = self.nearest(cell)?;
        let min_seconds = if cell.load.has_length() { 0.0 } else { SHORTEST_SECONDS };
        let estimate = || (seconds + turnovers * nearest.job_seconds(cell)).max(min_seconds);
        Some(self.time_taken_by(cell, goals).unwrap_or_else(estimate))
    }

    /// The estimated duration of the output check after a cell. It is 0 if the cell has no check.
    pub fn check_seconds(&self, cell: &Cell, depth: Option<Depth>) -> f64 {
        let Some((depth, nearest)) = depth.zip(self.nearest(cell)) else { return 0.0 };
        let curve_seconds =
            nearest.levels.iter().filter_map(|level| level.result.client.wall_s).sum();
        let load = check_load(cell, depth, curve_seconds);
        let [probes, rest] =
            turnovers_of_check(cell, load).map(|turnovers| turnovers * nearest.job_seconds(cell));
        probes.min(load.seconds) + rest
    }

    fn nearest(&self, cell: &Cell) -> Option<&JobTimes<'a>> {
        self.curves.iter().min_by(|a, b| a.distance(cell).total_cmp(&b.distance(cell)))
    }

    /// The seconds that an identical cell took before. That time includes what its noise and its verdicts
    /// needed.
    fn time_taken_by(&self, cell: &Cell, goals: &Goals) -> Option<f64> {
        let is_the_same = |earlier: &&CellResult| {
            earlier.settings.load == cell.load
                && earlier.settings.work == cell.work
                && earlier.settings.labels == cell.labels
                && earlier.goals.slo == goals.slo
                && earlier.status == CellStatus::Ok
                && !earlier.is_of_a_search()
        };
        let levels = self.curves.iter().flat_map(|curve| &curve.levels);
        levels.map(|level| level.result).find(is_the_same)?.client.wall_s
    }
}

impl JobTimes<'_> {
    /// How different the cell is from this curve. It is 0 for a cell of the same curve.
    fn distance(&self, cell: &Cell) -> f64 {
        let curve_cell = self.cell;
        let differences = [
            curve_cell.labels != cell.labels,
            curve_cell.work.model != cell.work.model,
            curve_cell.work.depth != cell.work.depth,
            curve_cell.work.dataset() != cell.work.dataset(),
            curve_cell.load.is_open() != cell.load.is_open(),
        ];
        differences.into_iter().map(f64::from).sum::<f64>()
            + self.input_length_ratio(cell).ln().abs()
            + self.output_length_ratio(cell).ln().abs()
    }

    fn input_length_ratio(&self, cell: &Cell) -> f64 {
        length_ratio(cell.work.input_tokens(), self.cell.work.input_tokens())
    }

    fn output_length_ratio(&self, cell: &Cell) -> f64 {
        length_ratio(cell.work.output_tokens.as_ref(), self.cell.work.output_tokens.as_ref())
    }

    /// Estimates the time of one job. Curves are nearly straight in log-log, and a job's time never grows
    /// faster than the load.
    fn job_seconds(&self, cell: &Cell) -> f64 {
        let is_comparable = self.cell.load.is_open() == cell.load.is_open();
        let load = if is_comparable { cell.load.level() } else { self.levels[0].load };
        let above = self.levels.partition_point(|level| level.load < load);
        let above = above.max(1).min(self.levels.len() - 1);
        let high = self.levels[above];
        let growth = above.checked_sub(1).map_or(USUAL_GROWTH, |below| {
            let low = self.levels[below];
            let slowing = high.request_seconds / low.request_seconds;
            (slowing.ln() / (high.load / low.load).ln()).clamp(0.0, 1.0)
        });
        let request_seconds_at_load = high.request_seconds * (load / high.load).powf(growth);
        let requests_per_s =
            if self.cell.load.is_open() { load } else { load / request_seconds_at_load };
        let prefill = self.prefill_share(requests_per_s);
        let lengthening = prefill * self.input_length_ratio(cell)
            + (1.0 - prefill) * self.output_length_ratio(cell);
        let turns = cell.work.turns.map_or(high.result.jobs.turns, |_| cell.work.mean_turns());
        request_seconds_at_load * lengthening * turns
            + (turns - 1.0) * time::seconds(cell.work.think_time.at(0.5))
    }

    /// The share of the time that goes to prefill. Every prefill stalls the whole batch, and takes about as
    /// long as the TTFT at the lowest load.
    fn prefill_share(&self, requests_per_s: f64) -> f64 {
        let ttft = self.levels[0].result.figures.of(&TTFT);
        ttft.map_or(USUAL_PREFILL, |ttft| (requests_per_s * ttft.p50 / 1e3).min(MAX_PREFILL))
    }
}

/// The ratio of two mean lengths. It is 1 if either length is unknown.
fn length_ratio(length: Option<&Length>, reference: Option<&Length>) -> f64 {
    length.zip(reference).map_or(1.0, |(length, reference)| length.mean() / reference.mean())
}
