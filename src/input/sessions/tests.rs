use super::*;
use crate::model::session_plan::Step::{Call, Join, Launch, Pause};
use crate::model::session_plan::{SessionPlan, Shares};
use crate::model::time::SECOND;
use proptest::prelude::*;
use serde_json::json;

fn read(rows: &[Value]) -> Result<Sessions> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, itertools::join(rows, "\n")).unwrap();
    Sessions::read(file.path(), None, &Work::default(), &mut Vec::new())
}

fn session_plan(rows: &[Value]) -> SessionPlan {
    read(rows).unwrap().all.remove(0).session_plan
}

fn refusal(rows: &[Value]) -> String {
    read(rows).err().unwrap().to_string()
}

fn pause(seconds: u64) -> Step {
    Pause(seconds * SECOND)
}

/// Blocks have 10 tokens, and a reply takes two seconds.
fn request(t: u64, blocks: &[u64]) -> Value {
    let tokens = 10 * blocks.len() + 3;
    json!({ "t": t, "type": "n", "in": tokens, "out": 5, "hash_ids": blocks, "api_time": 2 })
}

fn session(requests: Value) -> Value {
    json!({ "id": "s", "block_size": 10, "requests": requests })
}

#[test]
fn pauses_run_from_a_replys_end_and_prompts_share_their_leading_blocks() {
    let requests = [(0, &[1, 2][..]), (5, &[1, 2, 3]), (6, &[1, 9, 3]), (20, &[1, 2, 3, 4])];
    let session_plan =
        session_plan(&[session(requests.map(|(t, blocks)| request(t, blocks)).into())]);
    let steps = [Call(0), pause(3), Call(1), pause(0), Call(2), pause(12), Call(3)];
    assert_eq!(session_plan.chains, [steps]);
    let start = |call, tokens| Shares::Start { call, tokens };
    let shares: Vec<Shares> = session_plan.calls.iter().map(|call| call.shares).collect();
    assert_eq!(shares, [Shares::Nothing, start(0, 20), start(0, 10), start(1, 30)]);
}

#[test]
fn both_sub_agent_clocks_give_the_same_plan_and_no_wait_is_counted_twice() {
    // The sub-agent runs from 3 s to 13 s, and its parent continues at 17 s.
    let with = |marked: u64, first: u64, status: &str| {
        let inner = [request(first, &[7]), request(first + 8, &[7, 8])];
        let marker = json!({
            "t": marked, "type": "subagent", "status": status, "duration_ms": 10_000, "requests": inner,
        });
        session_plan(&[session(json!([request(0, &[1]), marker, request(17, &[1, 2])]))])
    };
    let own = vec![pause(1), pause(0), Call(1), pause(6), Call(2)];
    let joined = vec![Call(0), Launch(1), Join(1), pause(4), Call(3)];
    assert_eq!(with(13, 0, "completed").chains, [joined, own.clone()]);
    assert_eq!(with(3, 3, "completed"), with(13, 0, "completed"));
    let unawaited = vec![Call(0), Launch(1), pause(15), Call(3)];
    assert_eq!(with(3, 0, "async_launched").chains, [unawaited, own]);
}

#[test]
fn tracelabs_rounds_are_sorted_into_sessions_and_share_their_cached_tokens() {
    let round = |session: &str, index: u64, input: u64, cached: u64, start: u64| {
        let event = |kind, second| json!({ "event_type": kind, "timestamp": format!("2026-06-01T00:00:{second:02}Z") });
        json!({
            "session_id": session, "round_index": index, "input_tokens_total": input,
            "prefix_tokens": cached, "output_tokens": 9,
            "timing_events": [event("tool_result", start), event("text", start + 2)],
        })
    };
    let rows = [round("a", 1, 900, 520, 7), round("b", 0, 50, 0, 0), round("a", 0, 500, 400, 0)];
    let first = session_plan(&rows);
    assert_eq!(first.chains, [[Call(0), pause(5), Call(1)]]);
    assert_eq!(first.calls[0].shares, Shares::Nothing);
    assert_eq!(first.calls[1].shares, Shares::Start { call: 0, tokens: 500 });
}

#[test]
fn tracelabs_numbers_and_times_are_read_however_they_are_written_and_rounds_are_not_merged() {
    let round = |project: &str, index: Value, events: Value| {
        json!({
            "project": project, "Session_ID": "s", "round_index": index, "input_tokens_total": "90",
            "prefix_tokens": 0.0, "output_tokens": 9, "timing_events": events,
        })
    };
    let ended = json!([{ "event_type": "text", "timestamp": 1_780_000_000 }]);
    let started =
        json!([{ "event_type": "tool_result", "timestamp": 1_780_000_004_000u64 }]).to_string();
    let rows = [
        round("p", json!("10"), started.into()),
        round("p", json!(9.0), ended),
        round("q", json!(9), json!([])),
    ];
    let sessions = read(&rows).unwrap().all;
    assert_eq!(sessions[0].session_plan.chains, [[Call(0), pause(4), Call(1)]]);
    assert_eq!(sessions.len(), 2);
    assert!(
        refusal(&[rows[0].clone(), rows[0].clone()])
            .contains("line 2: the session already has a round 10")
    );
    let relative = round("p", json!(0), json!([{ "timestamp": 12 }]));
    assert!(refusal(&[relative]).contains("line 1: timestamp must be a Unix time"));
}

#[test]
fn mlperfs_metadata_is_skipped_and_its_delays_limits_and_order_are_read_in_any_spelling() {
    let user = |turn: Value| json!({ "conversation_id": 1, "turn": turn, "role": "user", "content": "Hi", "Delay_Seconds": "2", "max_new_tokens": 7.0 });
    let sessions =
        read(&[json!({ "_type": "dataset_metadata" }), user(json!(1.0)), user(json!("3"))])
            .unwrap();
    assert_eq!(sessions.all[0].session_plan.chains, [[Call(0), pause(2), Call(1)]]);
    assert_eq!(
        sessions.transcript(&sessions.all[0]).unwrap().unwrap().limits,
        [(0, 7), (1, 7)].into()
    );
    assert!(
        refusal(&[user(json!("3")), user(json!(1.0))])
            .contains("line 2: the row's turn is not after")
    );
}

#[test]
fn mlperfs_turns_carry_the_recorded_replies() {
    let results = json!([{ "tool_call_id": "c", "content": "ok" }]);
    let sessions = read(&[
        json!({ "conversation_id": 1, "turn": 1, "role": "user", "content": "Hi", "system": "Be" }),
        json!({ "conversation_id": 1, "turn": 2, "role": "assistant", "content": "Ho" }),
        json!({ "conversation_id": 1, "turn": 3, "role": "tool", "tool_results": results, "delay_seconds": 2 }),
        json!({ "conversation_id": 1, "turn": 4, "role": "assistant", "content": "Done" }),
    ])
    .unwrap();
    assert_eq!(sessions.all[0].session_plan.chains, [[Call(0), pause(2), Call(1)]]);
    let turns = sessions.transcript(&sessions.all[0]).unwrap().unwrap().turns;
    let contents: Vec<Vec<&Value>> =
        turns.iter().map(|turn| turn.iter().map(|it| &it["content"]).collect()).collect();
    assert_eq!(json!(contents), json!([["Be", "Hi"], ["Ho", "ok"]]));
}

#[test]
fn a_trace_that_cannot_be_replayed_gives_an_error_with_the_location() {
    let mut global = session(json!([request(0, &[1])]));
    global["hash_id_scope"] = "global".into();
    assert!(
        refusal(&[session(json!([])), global]).contains("line 2: in this session, hash_id_scope")
    );
    let backwards = session(json!([request(9, &[1]), request(0, &[1])]));
    assert!(refusal(&[backwards]).contains("item 2 of requests: its t is earlier"));
    assert!(refusal(&[session(json!([]))]).contains("no session with a request"));
    let user = |id| json!({ "conversation_id": id, "role": "user", "content": "Hi" });
    assert!(
        refusal(&[user(1), user(2), user(1)]).contains("line 3: this conversation began earlier")
    );
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_numbers_give_an_error_or_a_plan_with_each_call_once(
        items in prop::collection::vec((-2.0..1e9f64, 0..40u64, 0..4usize, any::<bool>()), 0..8),
    ) {
        let item = |&(t, tokens, blocks, is_sub_agent): &(f64, u64, usize, bool)| {
            let t = t % 50.0;
            let own = json!({ "t": t, "in": tokens, "out": 0, "hash_ids": vec![1; blocks] });
            if is_sub_agent { json!({ "type": "subagent", "t": tokens, "duration_ms": t * 1e3, "requests": [own] }) } else { own }
        };
        if let Ok(sessions) = read(&[session(items.iter().map(item).collect())]) {
            let session_plan = &sessions.all[0].session_plan;
            for number in 0..items.len() {
                let steps = session_plan.chains.iter().flatten();
                prop_assert_eq!(steps.filter(|&&step| step == Call(number)).count(), 1);
            }
        }
    }
}
