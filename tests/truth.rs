//! A quick part of the truth harness. `cargo bench --bench truth` runs all of it.

use inferload::internals::truth::{FLAGS, Flags, Mark, QUESTIONS, Score, Server, Size};

const SERVERS: u64 = 10;

/// Asks every question of each small server, with these flags.
fn score(flags: Flags) -> Score {
    let mut score = Score::default();
    let first_seed = SERVERS * FLAGS.iter().position(|&each| each == flags).unwrap() as u64;
    for seed in first_seed..first_seed + SERVERS {
        let server = Server::draw(seed, Size::Small);
        for (name, question) in QUESTIONS {
            let trial = question(&server, flags);
            if trial.mark != Mark::Right {
                println!("{name}: {:?} with {}: {}", trial.mark, trial.flags, trial.text);
            }
            score.add(&trial);
        }
    }
    score
}

/// Short cells often cannot tell, but never telling would be no way to be right.
fn tells_a_third(score: &Score) -> bool {
    (score.clear - score.cannot_tell) * 3 >= score.clear
}

#[test]
fn default_flags_give_right_verdicts_and_unbiased_rates() {
    let score = score(Flags::Default);
    assert!(score.wrong * 50 <= score.trials && score.cannot_tell * 10 <= score.clear, "{score:?}");
    assert!(score.bias().unwrap().iter().all(|bias| bias.abs() < 0.01), "{score:?}");
}

#[test]
fn few_requests_give_no_wrong_verdicts() {
    let score = score(Flags::ShortCount);
    assert!(score.wrong * 50 <= score.trials && tells_a_third(&score), "{score:?}");
}

#[test]
fn a_short_time_gives_no_wrong_verdicts() {
    let score = score(Flags::ShortTime);
    assert!(score.wrong * 50 <= score.trials && tells_a_third(&score), "{score:?}");
}
