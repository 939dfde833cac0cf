//! Prints the table in `docs/validation.md`: how long a default sweep takes, and how accurate it is.
//!
//! `cargo bench --bench sweeps -- [SERVERS]`.

use inferload::internals::truth::sweeps::{LevelErrors, Sweep, WORKLOADS, sweep};

use inferload::internals::truth::{FIRST_HELD_OUT_SEED, for_each_seed};

/// The default margin of error.
const TARGET_MARGIN: f64 = 0.03;

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let count: u64 = arguments.next().map_or(100, |count| count.parse().expect("a number"));
    println!(
        "| Lengths | Seconds | By the rule of thumb | Share | Within 3% | Within the margin of error | TTFT error, median |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for workload in &WORKLOADS {
        let seeds = FIRST_HELD_OUT_SEED..FIRST_HELD_OUT_SEED + count;
        let mut sweeps = for_each_seed(seeds, |seed| sweep(seed, workload, u32::MAX));
        println!("{}", row(workload.name, &sweeps));
        sweeps.retain(|sweep| !sweep.speculates);
        println!("{}", row("without speculation", &sweeps));
    }
}

fn row(name: &str, sweeps: &[Sweep]) -> String {
    let mean = |of: fn(&Sweep) -> f64| sweeps.iter().map(of).sum::<f64>() / sweeps.len() as f64;
    let seconds = mean(|sweep| sweep.seconds);
    let by_rule = mean(|sweep| sweep.seconds_by_rule);
    let levels: Vec<&LevelErrors> = sweeps.iter().flat_map(|sweep| &sweep.levels).collect();
    let percent = |holds: fn(&LevelErrors) -> bool| {
        100.0 * levels.iter().filter(|level| holds(level)).count() as f64 / levels.len() as f64
    };
    let mut ttft_errors: Vec<f64> = levels.iter().map(|level| level.ttft.abs()).collect();
    ttft_errors.sort_unstable_by(f64::total_cmp);
    format!(
        "| {name} | {seconds:.0} | {by_rule:.0} | {:.1}% | {:.1}% | {:.1}% | {:.1}% |",
        100.0 * seconds / by_rule,
        percent(|level| level.worst() <= TARGET_MARGIN),
        percent(|level| level.worst() <= level.margin_of_error),
        100.0 * ttft_errors[ttft_errors.len() / 2]
    )
}
