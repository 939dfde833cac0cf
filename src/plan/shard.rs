//! The flags that split a load among machines.

use super::target::Location;
use super::{Plan, Scenario};
use crate::error::{require, usage};
use crate::model::cell::Cell;
use crate::model::shard::{Shard, Timetable};
use crate::model::span::Span;
use crate::model::work::Cache;
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

/// A larger number of shards is refused.
const MAX_SHARDS: u32 = 4096;

/// The longest wait for `--start-at`. A later start is probably a mistake, such as a time in milliseconds.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The launchers, innermost first. MPI comes first, because its ranks inherit the variables of an enclosing
/// Slurm job.
const LAUNCHERS: [Launcher; 4] = [
    Launcher { rank: "OMPI_COMM_WORLD_RANK", count: Some("OMPI_COMM_WORLD_SIZE") },
    Launcher { rank: "PMI_RANK", count: Some("PMI_SIZE") },
    Launcher { rank: "SLURM_PROCID", count: Some("SLURM_STEP_NUM_TASKS") },
    // Kubernetes
    Launcher { rank: "JOB_COMPLETION_INDEX", count: None },
];

/// The environment variables in which a launcher passes a process's rank and the number of ranks.
struct Launcher {
    rank: &'static str,
    count: Option<&'static str>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several machines")]
pub struct ShardSettings {
    /// Send only shard I of N of the load, where I starts at 0. auto reads I and N from Slurm or MPI; auto/N reads I from Kubernetes
    #[arg(long, value_name = "I/N", requires = "start_at", conflicts_with = "export")]
    shard: Option<String>,

    /// Start at this time, in Unix seconds or RFC 3339. The run fails if it is not ready by then
    #[arg(long, value_name = "TIME", value_parser = instant, conflicts_with = "resume")]
    start_at: Option<Timestamp>,

    /// With --start-at and several cells, the time between the starts of two cells
    #[arg(long, value_name = "TIME", value_parser = Span::positive, requires = "start_at")]
    start_every: Option<Span>,
}

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl ShardSettings {
    pub fn apply(&self, plan: &mut Plan, environment: Environment) -> Result<()> {
        let Some(start) = self.start_at else { return Ok(()) };
        require!(
            plan.selected().all(|scenario| scenario.search.is_none()),
            "--start-at needs a fixed list of cells; replace auto with a list of levels"
        );
        require!(
            plan.selected().all(|scenario| !scenario.client.check_outputs),
            "--check-outputs sends requests between cells, and --start-at leaves no time for \
             them; check the outputs in a separate run"
        );
        let cell_count: usize = plan.selected().map(Scenario::cell_count).sum();
        if cell_count > 1 {
            self.check_interval(plan, cell_count)?;
        }
        plan.timetable = Some(Timetable { start, every: self.start_every.unwrap_or_default() });
        if let Some(text) = &self.shard {
            let shard = parse(text, environment)?;
            for scenario in plan.selected() {
                check(shard, scenario, cell_count)?;
            }
            plan.shard = Some(shard);
        }
        Ok(())
    }

    /// Checks `--start-every` for a plan with several cells. It must be longer than every cell that is
    /// limited only by its duration.
    fn check_interval(&self, plan: &Plan, cell_count: usize) -> Result<()> {
        let Some(every) = self.start_every else {
            return Err(usage!(
                "there are {cell_count} cells, and each needs a start time; add --start-every with a \
                 time that is a few seconds longer than the longest cell"
            ));
        };
        let cells = plan.selected().flat_map(|scenario| &scenario.cells);
        let timed = cells.filter(|cell| cell.load.requests.is_none());
        if let Some(longest) = timed.filter_map(|cell| cell.load.duration).max() {
            require!(
                every > longest,
                "--start-every {every} is too short for a cell of {longest}; add time for the \
                 warm-up, the last replies and a few seconds more"
            );
        }
        Ok(())
    }
}

/// The shard that a launcher assigned to this process. None unless the launcher gives both the rank and the
/// number of ranks.
pub fn launched_as(environment: Environment) -> Option<Shard> {
    parse("auto", environment).ok()
}

/// `I/N`, `auto` or `auto/N`.
fn parse(text: &str, environment: Environment) -> Result<Shard> {
    let (index, count) = match text.split_once('/') {
        Some((index, count)) => (index.trim(), Some(count)),
        None => (text.trim(), None),
    };
    if index != "auto" {
        return numbered(text, index, count.unwrap_or_default());
    }
    let Some((launcher, rank)) = find_launcher(environment) else {
        return Err(usage!(
            "--shard {text}: no launcher has given this process a rank; start it with srun, \
             mpirun or an Indexed Job, or give the shard's number, as in --shard 0/2"
        ));
    };
    let launchers_count = launcher.count.and_then(environment);
    let Some(count) = count.or(launchers_count.as_deref()) else {
        return Err(usage!(
            "--shard auto: the launcher does not say how many shards there are; add that, as in \
             --shard auto/4"
        ));
    };
    numbered(text, &rank, count)
}

/// The innermost launcher, and the rank that it gave.
fn find_launcher(environment: Environment) -> Option<(&'static Launcher, String)> {
    LAUNCHERS.iter().find_map(|launcher| Some((launcher, environment(launcher.rank)?)))
}

/// Parses a shard's index and count. `text` is the flag's whole value, for the error message.
fn numbered(text: &str, index: &str, count: &str) -> Result<Shard> {
    match (index.parse(), count.trim().parse()) {
        (Ok(index), Ok(count)) if index < count && count <= MAX_SHARDS => {
            Ok(Shard { index, count })
        }
        _ => Err(usage!(
            "--shard {text}: write I/N, with I from 0 to N - 1 and N at most {MAX_SHARDS}; \
             two shards are 0/2 and 1/2"
        )),
    }
}

/// Checks that every shard can calculate the same complete schedule independently. `cell_count` is the number of
/// cells in the whole plan.
fn check(shard: Shard, scenario: &Scenario, cell_count: usize) -> Result<()> {
    require!(
        matches!(scenario.targets[0].location, Location::Url(_)),
        "--shard: each shard would start its own server; start one server yourself, and give \
         its --url"
    );
    for Cell { load, work, .. } in &scenario.cells {
        require!(
            load.has_length() || work.has_own_length(),
            "--shard: the shards must agree when to stop; give --requests or --duration"
        );
        require!(
            load.within.is_none(),
            "--shard: one shard cannot calculate the margin of error; remove --within"
        );
        let warms_cache = work.cache == Cache::Warm || work.cached_start().is_some();
        require!(
            cell_count == 1 || !warms_cache,
            "--shard: warming the cache for one cell could slow the shards that are still in \
             the previous cell; with --cache warm, --depth or --shared-prefix, run each cell \
             separately"
        );
        if let Some(slots) = load.concurrency() {
            require!(
                slots >= shard.count,
                "--concurrency is the total for all shards, and {slots} cannot be split among \
                 {}; raise it, or use fewer shards",
                shard.count
            );
        }
    }
    Ok(())
}

fn instant(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    match text.parse().ok().or_else(|| unix_time(text)) {
        Some(time) if Timestamp::now().duration_until(time) <= LONGEST_WAIT => Ok(time),
        _ => Err("write a time within the next week, in Unix seconds such as \
                  $(date -d +1min +%s), or with its zone, as YYYY-MM-DDThh:mm:ssZ"),
    }
}

fn unix_time(seconds: &str) -> Option<Timestamp> {
    let since_epoch = SignedDuration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
    Timestamp::from_duration(since_epoch).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::load::Load;

    fn parsed(text: &str, variables: &str) -> Option<String> {
        let lookup = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        parse(text, &lookup).ok().map(|shard| shard.to_string())
    }

    #[test]
    fn the_rank_comes_from_the_innermost_launcher() {
        let slurm = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2";
        let mpi_in_slurm = format!("{slurm} OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4");
        for (text, variables, shard) in [
            ("1/2", slurm, Some("1/2")),
            ("auto", slurm, Some("0/2")),
            ("auto", &mpi_in_slurm, Some("3/4")),
            ("auto", "PMI_RANK=1 PMI_SIZE=3", Some("1/3")),
            ("auto/8", "JOB_COMPLETION_INDEX=5", Some("5/8")),
            ("auto", "JOB_COMPLETION_INDEX=5", None),
            ("auto/4", "JOB_COMPLETION_INDEX=5", None),
            // A batch script is not one of the tasks.
            ("auto", "SLURM_PROCID=0 SLURM_NTASKS=2", None),
            ("auto", "", None),
            ("2/2", "", None),
            ("0/0", "", None),
            ("1", "", None),
        ] {
            assert_eq!(parsed(text, variables).as_deref(), shard, "{text} with {variables}");
        }
    }

    #[test]
    fn each_request_has_one_shard_and_each_slot_has_equal_work() {
        let shares = |load: Load| {
            let shards = [0, 1, 2].map(|index| Shard { index, count: 3 });
            assert!((0..60).all(|i| shards.iter().filter(|s| s.owns(&load, i)).count() == 1));
            shards.map(|shard| (0..60).filter(|&index| shard.owns(&load, index)).count())
        };
        assert_eq!(shares(Load::open(1.0)), [20, 20, 20]);
        assert_eq!(shares(Load::closed(4)), [30, 15, 15]);
    }

    #[test]
    fn a_start_is_unix_seconds_or_a_time_with_its_zone() {
        assert_eq!(instant("1700000000.5"), instant("2023-11-15T07:13:20.5+09:00"));
        assert!(instant("1700000000").is_ok());
        for bad in ["2023-11-15T07:13:20", "14:00", "1700000000000", "nan", ""] {
            assert!(instant(bad).is_err(), "{bad}");
        }
    }
}
