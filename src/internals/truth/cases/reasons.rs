//! Tests of the time breakdown and of the speed-up from speculation, where arithmetic gives the answer.

use super::{cell_values, model, numbers, simulate};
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
    // A prefill takes 51.2 ms, and the 40 steps of a reply take 400 ms.
    let share = |streams: f64| 51.2 * (streams - 1.0) / (51.2 * (streams - 1.0) + 400.0);
    for chunks in ["", "--prefill-chunk 8192", "--prefill-chunk 256"] {
        let ran = simulate(&format!("--step 10ms --prefill 100us {chunks}"), 41, "-c 1,4,12");
        assert_near(
            &numbers(cell_values(&ran, "/stall_share")),
            &[0.0, share(4.0), share(12.0)],
            0.03,
        );
        assert_eq!(
            cell_values(&ran, "/bottleneck/cause"),
            [Value::Null, "decode".into(), "stall".into()]
        );
        assert_near(&numbers(cell_values(&ran, "/time_spent/prefill_ms")), &[51.2; 3], 21.0);
    }
}

#[test]
fn the_stall_share_is_found_when_there_is_prefill_between_all_steps() {
    // Four of the 128 streams end in each step. The prefill of each new request takes 5.12 ms.
    let ran = simulate("--step 10ms --prefill 10us --latency 0s", 33, "-c 128");
    assert_near(&numbers(cell_values(&ran, "/stall_share")), &[20.48 / 30.48], 0.02);
}

#[test]
fn waiting_for_a_slot_is_not_a_stall() {
    let ran = simulate("--slots 4 --step 10ms --prefill 100us", 41, "-c 16");
    assert_near(&numbers(cell_values(&ran, "/stall_share")), &[153.6 / 553.6], 0.02);
    assert_eq!(cell_values(&ran, "/bottleneck/cause"), ["slots"]);
}

#[test]
fn where_every_step_is_full_of_prefill_only_a_drain_shows_the_stall() {
    let server = "--step 10ms --prefill 100us --prefill-chunk 128";
    let kept_up = simulate(server, 21, "-c 16");
    assert_eq!(cell_values(&kept_up, "/stall_share"), [Value::Null]);
    assert!(
        cell_values(&kept_up, "/missing/stall_share")[0].as_str().unwrap().contains("--requests")
    );
    let drained = simulate(server, 21, "-c 16 -n 200");
    assert_near(&numbers(cell_values(&drained, "/stall_share")), &[12.8 / 22.8], 0.02);
    assert_eq!(cell_values(&drained, "/bottleneck/cause"), ["prefill"]);
}

/// Runs one arm. A step takes 10 ms, plus 0.2 ms for each token in the batch. Drafting takes 2 ms, and
/// the acceptance rate is 50%.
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
fn a_speed_up_is_split_into_tokens_step_time_and_engine_and_a_draft_length_is_advised() {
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
    // No arm ran the advised schedule, so no advice counts as measured, even for a length that an arm
    // ran.
    assert!(studies.draft_advice.iter().all(|advice| !advice.measured));
}

#[test]
fn a_run_on_another_engine_is_not_a_reference_for_speculation_and_gives_no_advice() {
    let lineup = Lineup::new(&[arm("slow", "--step 20ms", 0), arm("four", "", 4)], None);
    let studies = &lineup.speculation;
    assert!(!studies.arms[0].is_against_its_twin && studies.draft_advice.is_empty());
    assert!(matches!(studies.no_draft_advice[0], NoAdvice::NoPlainRun { .. }));
    assert!(findings(&lineup).iter().any(|it| matches!(it, Finding::ShorterSteps { .. })));
}

#[test]
fn the_reference_for_speculation_has_the_same_prompts_and_does_not_depend_on_the_order() {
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
