//! Where the time goes, and what speculation buys, on servers where arithmetic tells.

use super::{ask, model, numbers, of_cells};
use crate::answers::compare::Contender;
use crate::answers::compare::finding::{Finding, findings};
use crate::answers::compare::lineup::Lineup;
use crate::answers::compare::speculation::NoAdvice;
use crate::internals::truth::model::Model;
use crate::internals::truth::virtual_run::run;
use crate::model::server::{Kind, SettingNames};
use crate::report::{comparison, markdown};
use itertools::Itertools;
use serde_json::Value;

#[track_caller]
fn assert_near(found: &[f64], wanted: &[f64], within: f64) {
    let are_near =
        found.iter().zip_eq(wanted).all(|(found, wanted)| (found - wanted).abs() <= within);
    assert!(are_near, "{found:?}, and not {wanted:?}");
}

#[test]
fn a_stream_is_stalled_once_by_each_of_the_others() {
    // A prompt takes 51.2 ms, and a reply's 40 steps 400.
    let share = |streams: f64| 51.2 * (streams - 1.0) / (51.2 * (streams - 1.0) + 400.0);
    for chunks in ["", "--prefill-chunk 8192", "--prefill-chunk 256"] {
        let ran = ask(&format!("--step 10ms --prefill 100us {chunks}"), 41, "-c 1,4,12");
        assert_near(
            &numbers(of_cells(&ran, "/stall_share")),
            &[0.0, share(4.0), share(12.0)],
            0.03,
        );
        assert_eq!(
            of_cells(&ran, "/bottleneck/cause"),
            [Value::Null, "decode".into(), "stall".into()]
        );
        assert_near(&numbers(of_cells(&ran, "/time_spent/prefill_ms")), &[51.2; 3], 21.0);
    }
}

#[test]
fn prefill_between_all_steps_still_leaves_the_last_prompt_a_clean_one() {
    // Four of 128 streams end in each step, and their successors' prompts take 5.12 ms each.
    let ran = ask("--step 10ms --prefill 10us --latency 0s", 33, "-c 128");
    assert_near(&numbers(of_cells(&ran, "/stall_share")), &[20.48 / 30.48], 0.02);
}

#[test]
fn a_queue_for_slots_is_no_stall() {
    let ran = ask("--slots 4 --step 10ms --prefill 100us", 41, "-c 16");
    assert_near(&numbers(of_cells(&ran, "/stall_share")), &[153.6 / 553.6], 0.02);
    assert_eq!(of_cells(&ran, "/bottleneck/cause"), ["slots"]);
}

#[test]
fn where_every_step_is_full_of_prefill_only_a_drain_shows_the_stall() {
    let server = "--step 10ms --prefill 100us --prefill-chunk 128";
    let kept_up = ask(server, 21, "-c 16");
    assert_eq!(of_cells(&kept_up, "/stall_share"), [Value::Null]);
    assert!(of_cells(&kept_up, "/missing/stall_share")[0].as_str().unwrap().contains("--requests"));
    let drained = ask(server, 21, "-c 16 -n 200");
    assert_near(&numbers(of_cells(&drained, "/stall_share")), &[12.8 / 22.8], 0.02);
    assert_eq!(of_cells(&drained, "/bottleneck/cause"), ["prefill"]);
}

/// A step takes 10 ms, and 0.2 more for each token in its batch. Drafting takes 2, and half is accepted.
fn arm(name: &str, server: &str, drafts: u32) -> Contender {
    let costs =
        "--step 10ms --step-per-request 200us --drafting 2ms --verifying 1 --acceptance 0.5";
    let model = model(&format!("{costs} --draft-tokens {drafts} {server}"), 400);
    let mut arm = run(&model, name, "-c 1,8,64 --min-requests 40").into_contender(name);
    let (key, settings) = if server.is_empty() {
        ("vllm", SettingNames::VLLM)
    } else {
        ("other", SettingNames::UNKNOWN)
    };
    for measured in &mut arm.cells {
        measured.cell.server.identity.kind = Kind::new(key, key, settings);
    }
    arm
}

fn true_speedup(streams: f64, drafts: i32) -> f64 {
    let tokens = 2.0 - 0.5f64.powi(drafts);
    tokens * (10.0 + 0.2 * streams) / (12.0 + 0.2 * streams * f64::from(drafts + 1))
}

#[test]
fn a_speed_up_is_parted_into_tokens_time_and_engine_and_a_length_is_advised() {
    let arms = [
        arm("slow", "--step 20ms", 0),
        arm("plain", "", 0),
        arm("four", "", 4),
        arm("eight", "", 8),
    ];
    let lineup = Lineup::new(&arms, None);
    let studies = &lineup.speculation;

    let eight = &studies.arms[1];
    assert_eq!([&eight.arm, &eight.against], ["eight", "plain"]);
    let lightest = &eight.levels[0];
    let found = [
        lightest.parts.tokens_per_step,
        lightest.parts.step_time,
        lightest.engine_speedup.unwrap(),
    ];
    assert_near(&found, &[2.0, 13.8 / 10.2, 20.2 / 10.2], 0.04);
    assert_near(&lightest.acceptance_by_position[..3], &[0.5, 0.25, 0.125], 0.02);
    assert_eq!(eight.stops_being_faster[0].between, [1, 8]);

    for advice in &studies.draft_advice {
        let truths = (1..=8).map(|drafts| true_speedup(advice.concurrency.into(), drafts));
        assert_near(&advice.speedup_by_drafts[1..], &truths.collect_vec(), 0.04);
        assert_near(&[advice.fixed_ms.unwrap()], &[2.0], 0.5);
    }
    let drafts = studies.draft_advice.iter().map(|advice| advice.drafts).collect_vec();
    let [first @ 4..=5, second @ 2..=3, 0] = drafts[..] else { panic!("{drafts:?}") };
    let setting = format!(
        r#""num_speculative_tokens":{first},"num_speculative_tokens_per_batch_size":[[1,2,{first}],[3,22,{second}],[23,64,0]]"#
    );
    let text = markdown::summary(&comparison::summary(&lineup));
    assert!(text.contains(&setting), "{text}");
    // No arm ran that schedule, even where its length is one that was run.
    assert!(studies.draft_advice.iter().all(|advice| !advice.measured));
}

#[test]
fn another_engine_is_no_twin_and_so_gives_no_advice() {
    let lineup = Lineup::new(&[arm("slow", "--step 20ms", 0), arm("four", "", 4)], None);
    let studies = &lineup.speculation;
    assert!(!studies.arms[0].is_against_its_twin && studies.draft_advice.is_empty());
    assert!(matches!(studies.no_draft_advice[0], NoAdvice::NoPlainRun { .. }));
    assert!(findings(&lineup).iter().any(|it| matches!(it, Finding::ShorterSteps { .. })));
}

#[test]
fn the_twin_is_the_same_whatever_the_order_and_had_the_same_prompts() {
    let arm = |name, server: &str, input_tokens| {
        let model = Model { input_tokens, ..model(server, 100) };
        run(&model, name, "-c 1").into_contender(name)
    };
    let arms = [
        arm("older", "--step 11ms", 512),
        arm("slow", "--step 20ms", 512),
        arm("longer", "--step 9ms", 4096),
        arm("plain", "--step 10ms", 512),
        arm("drafts", "--step 10ms --drafting 2ms --draft-tokens 4", 512),
    ];
    let study = &Lineup::new(&arms, None).speculation.arms[0];
    assert_eq!((&*study.against, &study.other_twins[..]), ("plain", &["older".to_owned()][..]));
    assert_near(&[study.levels[0].engine_speedup.unwrap()], &[1.1], 0.01);
}
