//! Why a comparison may be unfair.

use super::phrases::time;
use super::statement::Statement;
use super::warning;
use crate::answers::compare::Unfair;
use crate::model::text::percent;
use itertools::Itertools;

pub fn of(unfair: &Unfair) -> Statement {
    let say = |text: &str| Statement::new("Unfair comparison", text);
    match unfair {
        Unfair::Prompts { has_batches, has_sessions } => {
            let more = match (has_batches, has_sessions) {
                (true, _) => ", --batch",
                (_, true) => ", --turns, pauses, --speed, --compact-at",
                _ => "",
            };
            say("The runs sent different prompts.")
                .advise(format!("Give both runs the same --dataset, lengths{more} and --seed."))
        }
        Unfair::Input([baseline, other]) => say(&format!(
            "The mean prompt lengths differ: {baseline:.0} and {other:.0} tokens. Length affects \
             both latency and throughput."
        )),
        Unfair::Output([baseline, other]) => say(&format!(
            "The mean reply lengths differ: {baseline:.0} and {other:.0} tokens. Speed per user \
             is comparable, but E2E is not."
        )),
        Unfair::Cache([baseline, other]) => say(&format!(
            "The runs used the prefix cache differently. The hit rates were {} and {}.",
            percent(*baseline),
            percent(*other)
        ))
        .advise("Use the same --cache, and a new --salt."),
        Unfair::Tokenizer => say("The servers count the same prompts differently. Their \
                                  tokenizers or chat templates differ, so their tokens may \
                                  differ in size."),
        Unfair::RoundTrip([baseline, other]) => say(&format!(
            "The network's round trips differ: {} and {}. TTFT and E2E include the round trip.",
            time(*baseline),
            time(*other)
        ))
        .advise("Run both clients at the same distance from their servers."),
        Unfair::Generation(names) => {
            say(&format!("These request settings differ: {}.", names.join(", ")))
        }
        Unfair::Load(differences) => {
            say(&format!("These load settings differ: {}.", differences.iter().join("; ")))
                .advise("Give both runs the same flags.")
        }
        Unfair::Cell { warning, is_of_baseline, load } => {
            let statement = warning::of(warning);
            let run = if *is_of_baseline { "the baseline" } else { "the compared run" };
            Statement { text: format!("In {run} at {load}: {}", statement.text), ..statement }
        }
    }
}
