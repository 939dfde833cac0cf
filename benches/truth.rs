//! Prints the tables in `docs/validation.md`: how often each answer is wrong on seeded simulated servers,
//! and how often the margin of error covers the true value.

use clap::Parser;
use inferload::internals::truth::margins::{self, Case, Margin};
use inferload::internals::truth::{
    FIRST_HELD_OUT_SEED, FLAGS, Flags, Mark, QUESTIONS, Score, Server, Size, Trial, for_each_seed,
};
use std::ops::Range;

/// The margin-of-error table uses one sweep for every this many servers.
const SERVERS_PER_SWEEP: u64 = 4;

#[derive(Parser)]
struct Args {
    /// How many servers each question is asked of
    #[arg(default_value_t = 300)]
    servers: u64,
    /// Use the seeds that the method was developed on, and show each run that was not right
    #[arg(long)]
    development: bool,
    /// Leave out this many of the first servers
    #[arg(long, default_value_t = 0)]
    skip: u64,
    /// Only the rows whose first two columns have this text, such as "SLO" or "margins"
    #[arg(long, default_value = "")]
    only: String,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    let first = args.skip + if args.development { 0 } else { FIRST_HELD_OUT_SEED };
    print_answers(&args, first..first + args.servers);
    print_margins(&args, first..first + args.servers / SERVERS_PER_SWEEP);
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole as f64)
}

fn print_answers(args: &Args, seeds: Range<u64>) {
    let mut rows = Vec::new();
    for (name, question) in QUESTIONS {
        for flags in FLAGS {
            let words = match flags {
                Flags::Default => "default",
                Flags::ShortCount => "short `-n`",
                Flags::ShortTime => "short `-d`",
            };
            rows.push((format!("{name} | {words}"), question, flags));
        }
    }
    rows.retain(|(name, ..)| name.contains(&args.only));
    if rows.is_empty() {
        return;
    }
    let servers: Vec<(bool, Vec<Trial>)> = for_each_seed(seeds.clone(), |seed| {
        let server = Server::draw(seed, Size::Full);
        let trials = rows.iter().map(|(_, question, flags)| question(&server, *flags));
        (server.is_steady(), trials.collect())
    });
    println!(
        "| Question | Flags | Wrong | Inconclusive, steady | Inconclusive, others | False alarms | Median seconds |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (row, (name, ..)) in rows.iter().enumerate() {
        let score = |wanted: &[bool]| -> Score {
            let chosen = servers.iter().filter(|(is_steady, _)| wanted.contains(is_steady));
            chosen.map(|(_, trials)| &trials[row]).collect()
        };
        let [all, steady, others] = [&[true, false][..], &[true], &[false]].map(score);
        println!(
            "| {name} | {} of {} | {} | {} | {} | {:.0} |",
            percent(all.wrong, all.answers),
            all.answers,
            percent(steady.inconclusive, steady.runs),
            percent(others.inconclusive, others.runs),
            percent(all.false_alarms, all.healthy_runs),
            all.median_seconds()
        );
        for (seed, (_, trials)) in seeds.clone().zip(&servers).filter(|_| args.development) {
            let Trial { mark, flags, text, seconds, is_false_alarm } = &trials[row];
            if *mark == Mark::Wrong
                || (seconds.is_some() && (*mark != Mark::Right || *is_false_alarm == Some(true)))
            {
                eprintln!("# {name}: {mark:?} on server {seed} with {flags}: {text}");
            }
        }
    }
}

fn print_margins(args: &Args, seeds: Range<u64>) {
    let cases = Case::all().filter(|case| format!("margins {case:?}").contains(&args.only));
    for (row, case) in cases.enumerate() {
        if row == 0 {
            println!(
                "\n| Server | Covered | Covered or named | Bias | Median ± |\n|---|--:|--:|--:|--:|"
            );
        }
        let sweeps = for_each_seed(seeds.clone(), |seed| margins::of_sweep(seed, Size::Full, case));
        let mut cells: Vec<Margin> = sweeps.into_iter().flatten().collect();
        cells.sort_by(|a, b| a.margin.total_cmp(&b.margin));
        let share =
            |holds: fn(&&Margin) -> bool| percent(cells.iter().filter(holds).count(), cells.len());
        let errors = cells.iter().map(|cell| cell.error).filter(|error| error.is_finite());
        println!(
            "| {case:?} | {} | {} | {:+.1}% | {:.1}% |",
            share(|cell| cell.covers),
            share(|cell| cell.covers || cell.is_named),
            100.0 * errors.sum::<f64>() / cells.len() as f64,
            100.0 * cells[cells.len() / 2].margin
        );
        for cell in cells.iter().filter(|cell| args.development && !cell.covers) {
            eprintln!("# {case:?}: {}", cell.text);
        }
    }
}
