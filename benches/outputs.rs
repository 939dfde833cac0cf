//! Prints the table in `docs/validation.md`: how often the output check is right, and what it costs.
//!
//! `cargo bench --bench outputs -- [SERVERS] [--development]`.

use inferload::internals::truth::outputs::{Fault, Kind, Marks, Skill, check, seconds};
use inferload::internals::truth::{FIRST_HELD_OUT_SEED, for_each_seed};

const FAULTS: [Fault; 4] = [Fault::Empty, Fault::Garbled, Fault::LateLoop, Fault::OtherRequest];

fn main() {
    let count = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100);
    let first = if std::env::args().any(|argument| argument == "--development") {
        0
    } else {
        FIRST_HELD_OUT_SEED
    };
    let seeds = first..first + count;

    let times = for_each_seed(seeds.clone(), |seed| seconds(seed, u32::MAX));
    let [plain, checked] =
        [0, 1].map(|index| times.iter().map(|pair| pair[index]).sum::<f64>() / count as f64);
    let most = times.iter().map(|[plain, checked]| checked / plain - 1.0).fold(0.0, f64::max);
    println!(
        "A sweep takes {plain:.0} s, and {checked:.0} s with the check: {:.1}% more, and at most {:.1}% more.\n",
        100.0 * (checked / plain - 1.0),
        100.0 * most
    );

    println!(
        "| Model | Log-probabilities | Fault | Share | Corrupt levels found | Healthy levels called corrupt | Inconclusive |"
    );
    println!("|---|---|---|---|--:|--:|--:|");
    let row = |kind: &(dyn Fn(u64) -> Kind + Sync), fault: &str| {
        let marks: Marks = for_each_seed(seeds.clone(), |seed| check(seed, kind(seed), u32::MAX))
            .into_iter()
            .sum();
        let Marks { corrupt, found, healthy, false_alarms, inconclusive } = marks;
        let Kind { skill, gives_logprobs, is_rare, .. } = kind(0);
        let share = if is_rare { "5%" } else { "5-50%" };
        println!(
            "| {skill:?} | {gives_logprobs} | {fault} | {share} | {found} of {corrupt} | {false_alarms} of {healthy} | {inconclusive} |"
        );
    };
    for fault in FAULTS {
        let kind =
            Kind { skill: Skill::Copies, gives_logprobs: false, fault: Some(fault), is_rare: true };
        row(&|_| kind, &format!("{fault:?}"));
    }
    for skill in [Skill::CopiesWithTies, Skill::WritesItsOwn] {
        for gives_logprobs in [true, false] {
            let healthy = Kind { skill, gives_logprobs, fault: None, is_rare: false };
            row(&|_| healthy, "None");
            row(
                &|seed| Kind { fault: Some(FAULTS[seed as usize % FAULTS.len()]), ..healthy },
                "Any",
            );
        }
    }
}
