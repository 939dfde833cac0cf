//! Prints the tables in `docs/validation.md`.
//!
//! `cargo bench --bench capacity -- [SERVERS]` checks the advised number of servers against seeded
//! simulated servers. It prints each wrong answer to standard error.
//!
//! `cargo bench --bench capacity -- FILE.csv` checks the interpolation against published curves. It
//! predicts each inner level from its two neighbours. The file has one row per level, sorted by curve
//! and then by load. Its columns are `curve`, `concurrency`, `output_tokens_per_s` and `tpot_p50_ms`.

use inferload::internals::interpolate;
use inferload::internals::truth::Size;
use inferload::internals::truth::fleets::{self, Fleet, Levels};
use serde::Deserialize;

/// The margins of the advice were tuned on lower seeds, so this benchmark does not use those seeds.
const FIRST_SEED: u64 = 3000;

#[derive(Deserialize)]
struct Level {
    curve: u64,
    concurrency: f64,
    output_tokens_per_s: f64,
    tpot_p50_ms: f64,
}

fn main() {
    let argument = std::env::args().skip(1).find(|argument| argument != "--bench");
    let argument = argument.unwrap_or_else(|| "200".to_owned());
    match argument.parse() {
        Ok(servers) => print_fleets(servers),
        Err(_) => print_interpolation(&argument),
    }
}

fn print_fleets(servers: u64) {
    let seeds = FIRST_SEED..FIRST_SEED + servers;
    println!(
        "| Levels | Lengths | Advised | Meets the SLO | Within 3% | Too many | Clearly | The fewest is in the range |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for (name, levels) in [("`-c auto`", Levels::Searched), ("1, 2, 4…", Levels::Doubling)] {
        let any = seeds.clone().map(|seed| fleets::on_any_server(seed, Size::Full, levels));
        let gpus = seeds.clone().map(|seed| fleets::on_a_gpu(seed, levels));
        let (alike, varied) = any.chain(gpus).partition(|fleet| fleet.has_one_length);
        println!("| {name} | Vary | {} |", shares(varied));
        println!("| {name} | All alike | {} |", shares(alike));
    }
}

fn shares(all: Vec<Fleet>) -> String {
    for fleet in all.iter().filter(|fleet| !fleet.meets_the_slo || fleet.is_too_large) {
        eprintln!("{fleet:?}");
    }
    let advised: Vec<&Fleet> = all.iter().filter(|fleet| fleet.has_advice).collect();
    let share = |holds: fn(&Fleet) -> bool| {
        100.0 * advised.iter().filter(|fleet| holds(fleet)).count() as f64 / advised.len() as f64
    };
    format!(
        "{} of {} | {:.1}% | {:.1}% | {:.1}% | {:.1}% | {:.1}%",
        advised.len(),
        all.len(),
        share(|fleet| fleet.meets_the_slo),
        share(|fleet| fleet.nearly_meets_the_slo),
        share(|fleet| fleet.is_too_large),
        share(|fleet| fleet.is_clearly_too_large),
        share(|fleet| fleet.is_in_range)
    )
}

fn print_interpolation(path: &str) {
    let mut file = csv::Reader::from_path(path).expect("a number, or a CSV file");
    let levels: Vec<Level> = file.deserialize().map(|row| row.expect("a level")).collect();
    println!("| From | Curves | Levels | Median error | Within the range |");
    println!("|---|---|--:|--:|--:|");
    for (name, is_by_speed) in [("Concurrency", false), ("Per-user speed", true)] {
        // The ranges were tuned on the odd-numbered curves, so the even-numbered curves are the fair
        // test.
        for (which, wanted) in [("All", &[0, 1][..]), ("Even", &[0])] {
            let curves = levels.chunk_by(|a, b| a.curve == b.curve);
            let curves = curves.filter(|curve| wanted.contains(&(curve[0].curve % 2)));
            let triples = curves.flat_map(|curve| curve.windows(3));
            let (mut errors, covered): (Vec<f64>, Vec<bool>) =
                triples.filter_map(|three| predict_middle(three, is_by_speed)).unzip();
            errors.sort_by(f64::total_cmp);
            println!(
                "| {name} | {which} | {} | {:.1}% | {:.1}% |",
                errors.len(),
                100.0 * errors[errors.len() / 2],
                100.0 * covered.iter().filter(|&&is_in| is_in).count() as f64 / errors.len() as f64
            );
        }
    }
}

/// Predicts the middle level from the other two levels. Returns the relative error, and whether the
/// predicted range covers the true value. None if the prediction would be an extrapolation.
fn predict_middle(three: &[Level], is_by_speed: bool) -> Option<(f64, bool)> {
    let point = |level: &Level| {
        let at = if is_by_speed { 1e3 / level.tpot_p50_ms } else { level.concurrency };
        (at, level.output_tokens_per_s)
    };
    let (at, truth) = point(&three[1]);
    let [low, value, high] = interpolate([point(&three[0]), point(&three[2])], at, is_by_speed)?;
    Some(((value / truth - 1.0).abs(), (low..=high).contains(&truth)))
}
