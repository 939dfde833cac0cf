use super::*;
use crate::model::failure::{Failure, FailureKind};
use crate::model::record::Requested;
use crate::model::stability::Pauses;
use crate::model::time::SECOND;

fn stop_rule(load: Load, may_cancel: bool) -> StopRule<'static> {
    let context = Context {
        purpose: Purpose::Listed,
        objectives: &[],
        pauses: Pauses::default(),
        has_failed_requests: false,
        fails_when_idle: false,
        may_cancel,
    };
    StopRule::new(&Cell { load, ..Cell::default() }, context)
}

/// A request with ten tokens, 0.1 s apart. With two slots, a request is sent every 0.5 s.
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

/// Returns the indices of the measured records, the indices of the cool-down, and how the cell is to end.
fn judge(mut stop_rule: StopRule, records: Vec<Record>) -> (Vec<u64>, Vec<u64>, Course) {
    let mut saved: Vec<Record> =
        records.into_iter().flat_map(|record| stop_rule.add(record)).collect();
    saved.extend(stop_rule.finish());
    let indices = |phase| {
        saved.iter().filter(|record| record.phase == phase).map(|record| record.index).collect()
    };
    (indices(Phase::Measure), indices(Phase::Cooldown), stop_rule.course(SECOND, 0.0, 2))
}

/// A closed loop of two slots that needs thirty requests.
fn thirty_requests() -> Load {
    Load { min_requests: Some(30), ..Load::closed(2) }
}

#[test]
fn a_later_request_is_not_measured_just_because_it_ends_early() {
    let records = (0..29).chain([30, 29, 31]).map(request).collect();
    let found = judge(stop_rule(thirty_requests(), true), records);
    assert_eq!(found, ((0..30).collect(), vec![31, 30], Course::Abort));
}

#[test]
fn a_server_that_may_not_notice_a_cancellation_is_left_to_finish() {
    let course = |stop_rule| judge(stop_rule, (0..31).map(request).collect()).2;
    assert_eq!(course(stop_rule(thirty_requests(), false)), Course::StopSending);
    let drained = Load { drain: Some(Default::default()), ..thirty_requests() };
    assert_eq!(course(stop_rule(drained, true)), Course::StopSending);
}

#[test]
fn no_failure_is_hidden_in_the_cool_down() {
    let after_the_cut = (0..30).map(request).chain([failure(30), request(31)]).collect();
    let (measured, cooldown, _) = judge(stop_rule(thirty_requests(), true), after_the_cut);
    assert_eq!((measured, cooldown), ((0..31).collect(), vec![31]));

    let mut before_it: Vec<Record> = (0..120).map(request).collect();
    before_it[1] = failure(1);
    let (measured, cooldown, course) = judge(stop_rule(Load::closed(2), true), before_it);
    assert_eq!((measured.len(), cooldown.len(), course), (120, 0, Course::StopSending));
}

#[test]
fn a_request_that_never_ends_does_not_keep_the_load_going_for_ever() {
    let mut stop_rule = stop_rule(Load::closed(2), true);
    assert!(stop_rule.add(request(1)).is_empty());
    assert_eq!(stop_rule.course(50 * SECOND, 1.0, 2), Course::Continue);
    assert_eq!(stop_rule.course(70 * SECOND, 2.0, 2), Course::StopSending);
    assert_eq!(stop_rule.finish()[0].phase, Phase::Measure);
}

#[test]
fn an_open_loop_stops_sending_to_a_silent_server_but_not_to_a_slow_one() {
    let course_at_70_s = |tokens| stop_rule(Load::open(5.0), true).course(70 * SECOND, tokens, 350);
    assert_eq!([0.0, 9.0].map(course_at_70_s), [Course::StopSending, Course::Continue]);
}

#[test]
fn an_open_loop_stops_sending_once_more_requests_wait_than_have_been_served() {
    let course_at_70_s = |in_flight| {
        let mut stop_rule = stop_rule(Load::open(2.0), true);
        for index in 100..140 {
            let turn = Record { turn: Some(1), ..request(index) };
            stop_rule.add(Record {
                requested: Requested { turns: Some(4), ..Requested::default() },
                ..turn
            });
        }
        stop_rule.course(70 * SECOND, 1.0, in_flight)
    };
    assert_eq!([30, 50].map(course_at_70_s), [Course::Continue, Course::Abort]);
}
