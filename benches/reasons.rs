//! Prints the tables in `docs/validation.md`: how often an explanation or a
//! piece of advice is right on seeded simulated servers.
//!
//! `cargo bench --bench reasons -- [SERVERS]`. It prints each answer that is not right to standard
//! error.

use inferload::internals::truth::causes::{self, Explained};
use inferload::internals::truth::drafts::{Advised, Drafter, Lengths};
use inferload::internals::truth::{Mark, Size};

/// A stall share counts as right if it differs from the true share by at most this much.
const STALL_TOLERANCE: f64 = 0.05;

fn main() {
    let count = std::env::args().skip(1).find(|argument| argument != "--bench");
    let seeds = 0..count.map_or(300, |count| count.parse().expect("a number"));
    println!(
        "| Servers | Stall share: right | Wrong | Inconclusive | Bottleneck: right | Wrong | Inconclusive |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    print_causes("Of all kinds", seeds.clone().map(|seed| causes::on_any_server(seed, Size::Full)));
    print_causes("Like a GPU", seeds.clone().map(causes::on_a_gpu));

    println!(
        "\n| Lengths run | Within 5% of the best | Off where speculation is slower | Median error of the prediction | 90th percentile |"
    );
    println!("|---|--:|--:|--:|--:|");
    let servers: Vec<Drafter> = seeds.map(|seed| Drafter::draw(seed, Size::Full)).collect();
    for (name, lengths) in [("One", Lengths::One), ("Two", Lengths::Two)] {
        print_advice(name, servers.iter().flat_map(|server| server.advice(lengths)).collect());
    }
}

fn print_causes(name: &str, cells: impl Iterator<Item = Explained>) {
    let mut stalls = Vec::new();
    let mut bottlenecks = Vec::new();
    for cell in cells {
        let stall = match cell.stall_error {
            Some(error) if error.abs() <= STALL_TOLERANCE => Mark::Right,
            Some(_) => Mark::Wrong,
            None => Mark::Inconclusive,
        };
        if stall != Mark::Right || cell.bottleneck != Mark::Right {
            let Explained { true_stall_share, stall_error, bottleneck, text } = &cell;
            eprintln!("{stall:?} {true_stall_share:.2} {stall_error:+.2?}, {bottleneck:?}: {text}");
        }
        stalls.push(stall);
        bottlenecks.push(cell.bottleneck);
    }
    println!("| {name} | {} | {} |", shares(&stalls), shares(&bottlenecks));
}

fn shares(marks: &[Mark]) -> String {
    let share =
        |wanted| marks.iter().filter(|&&mark| mark == wanted).count() as f64 / marks.len() as f64;
    let all = [Mark::Right, Mark::Wrong, Mark::Inconclusive];
    all.map(|mark| format!("{:.1}%", 100.0 * share(mark))).join(" | ")
}

fn print_advice(name: &str, levels: Vec<Advised>) {
    for level in
        levels.iter().filter(|level| !level.is_near_the_best() || level.advises_a_slowdown())
    {
        eprintln!("{name}: {level:.2?}");
    }
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let near = levels.iter().filter(|level| level.is_near_the_best()).count();
    let losing = levels.iter().filter(|level| level.is_always_slower).count();
    let off = losing - levels.iter().filter(|level| level.advises_a_slowdown()).count();
    let mut errors: Vec<f64> = levels.iter().filter_map(Advised::error).collect();
    errors.sort_by(f64::total_cmp);
    let error_at = |tenths: usize| 100.0 * errors[errors.len() * tenths / 10];
    println!(
        "| {name} | {:.1}% of {} | {:.1}% of {losing} | {:.1}% | {:.1}% |",
        percent(near, levels.len()),
        levels.len(),
        percent(off, losing),
        error_at(5),
        error_at(9)
    );
}
