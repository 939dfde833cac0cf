//! Prints the table in `docs/answers.md`: how often each verdict is wrong on seeded model servers.
//!
//! `cargo bench --bench truth -- [SERVERS [QUESTION]]`. Naming a question also shows each run in
//! which it was answered wrongly, or with default flags could not be told.

use inferload::internals::truth::{FLAGS, Flags, Mark, QUESTIONS, Score, Server, Size};

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let count: u64 = arguments.next().map_or(300, |count| count.parse().expect("a number"));
    let only = arguments.next();
    let servers: Vec<Server> = (0..count).map(|seed| Server::draw(seed, Size::Full)).collect();
    println!(
        "| Verdict | Flags | Wrong | Cannot tell | Bias, tokens/s | Bias, requests/s | Seconds |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (name, question) in QUESTIONS {
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        for flags in FLAGS {
            let mut score = Score::default();
            for (seed, server) in servers.iter().enumerate() {
                let trial = question(server, flags);
                score.add(&trial);
                let is_untold =
                    trial.mark == Mark::CannotTell && trial.is_clear && flags == Flags::Default;
                if only.is_some() && (trial.mark == Mark::Wrong || is_untold) {
                    eprintln!(
                        "{:?} on server {seed} with {}: {}",
                        trial.mark, trial.flags, trial.text
                    );
                }
            }
            println!("{}", row(name, flags, &score));
        }
    }
}

fn row(name: &str, flags: Flags, score: &Score) -> String {
    let flags = match flags {
        Flags::Default => "default",
        Flags::ShortCount => "short `-n`",
        Flags::ShortTime => "short `-d`",
    };
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let bias = score.bias().map(|bias| bias.map(|share| format!("{:+.1}%", share * 100.0)));
    format!(
        "| {name} | {flags} | {:.1}% | {:.0}% | {} | {:.0} |",
        percent(score.wrong, score.trials),
        percent(score.cannot_tell, score.clear),
        bias.unwrap_or_default().join(" | "),
        score.mean_seconds()
    )
}
