use super::*;
use crate::model::failure::{Failure, FailureKind};
use crate::model::time::SECOND;

fn referee(load: Load, may_hang_up: bool) -> Referee<'static> {
    let brief =
        Brief { rigour: Rigour::Full, objectives: &[], history: History::default(), may_hang_up };
    Referee::new(&Cell { load, ..Cell::default() }, brief)
}

/// One of ten tokens, a tenth of a second apart. With two slots, one is sent every half second.
fn request(index: u64) -> Record {
    let sent_us = index * 500_000;
    Record {
        index,
        planned_us: sent_us,
        sent_us: Some(sent_us),
        ended_us: sent_us + 1_000_000,
        events_us: (1..=10).map(|token| token * 100_000).collect(),
        input_tokens: Some(100),
        output_tokens: Some(10),
        ..Record::default()
    }
}

fn failure(index: u64) -> Record {
    let error = Some(Failure::new(FailureKind::Http, "no"));
    Record { status: Status::Failed, error, ..request(index) }
}

/// The indices of the measured records and of the cool-down, and how the cell was to end.
fn judge(mut referee: Referee, records: Vec<Record>) -> (Vec<u64>, Vec<u64>, Course) {
    let mut saved: Vec<Record> =
        records.into_iter().flat_map(|record| referee.add(record)).collect();
    saved.extend(referee.finish());
    let indices = |phase, cooldown| {
        let alike =
            saved.iter().filter(|record| (record.phase, record.cooldown) == (phase, cooldown));
        alike.map(|record| record.index).collect()
    };
    (indices(Phase::Measure, false), indices(Phase::Warmup, true), referee.course(SECOND, 0.0, 2))
}

#[test]
fn a_request_that_overtook_a_measured_one_is_not_measured_for_being_quick() {
    let found = judge(referee(Load::closed(2), true), [0, 1, 3, 2, 4].map(request).into());
    assert_eq!(found, (vec![0, 1, 2], vec![4, 3], Course::HangUp));
}

#[test]
fn a_server_that_may_not_notice_a_hang_up_is_left_to_finish() {
    let course = |referee| judge(referee, (0..4).map(request).collect()).2;
    assert_eq!(course(referee(Load::closed(2), false)), Course::StopSending);
    let drained = Load { drain: Some(Default::default()), ..Load::closed(2) };
    assert_eq!(course(referee(drained, true)), Course::StopSending);
}

#[test]
fn no_failure_is_hidden_in_the_cool_down() {
    let after_the_cut = vec![request(0), request(1), request(2), failure(3), request(4)];
    let (measured, cooldown, _) = judge(referee(Load::closed(2), true), after_the_cut);
    assert_eq!((measured, cooldown), (vec![0, 1, 2, 3], vec![4]));

    let mut before_it: Vec<Record> = (0..120).map(request).collect();
    before_it[1] = failure(1);
    let (measured, cooldown, course) = judge(referee(Load::closed(2), true), before_it);
    assert_eq!((measured.len(), cooldown.len(), course), (120, 0, Course::StopSending));
}

#[test]
fn a_request_that_never_ends_does_not_keep_the_load_going_for_ever() {
    let mut referee = referee(Load::closed(2), true);
    assert!(referee.add(request(1)).is_empty());
    assert_eq!(referee.course(50 * SECOND, 1.0, 2), Course::GoOn);
    assert_eq!(referee.course(70 * SECOND, 2.0, 2), Course::StopSending);
    assert!(!referee.finish()[0].cooldown);
}

#[test]
fn an_open_loop_stops_sending_to_a_silent_server_but_not_to_a_slow_one() {
    let course_at_70_s = |tokens| referee(Load::open(5.0), true).course(70 * SECOND, tokens, 350);
    assert_eq!([0.0, 9.0].map(course_at_70_s), [Course::StopSending, Course::GoOn]);
}
