use super::*;
use proptest::prelude::*;

mod dialects;
mod messages;
mod responses;

const STOP: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;

fn delta(fields: &str) -> String {
    format!(r#"{{"choices":[{{"delta":{{{fields}}},"finish_reason":null}}]}}"#)
}

fn content(text: &str) -> String {
    delta(&format!(r#""content":"{text}""#))
}

fn read<'a>(reads: impl IntoIterator<Item = (Nanos, &'a [u8])>) -> (Reply, Result<(), Failure>) {
    read_as("chat", reads)
}

/// Reads a stream whose events arrive at the times 1, 2, 3 and so on. Each event has its type in both the
/// `event:` line and the JSON. Asserts that the result is the same when the stream is read one byte at a
/// time.
#[track_caller]
fn typed(api: &str, events: &[serde_json::Value]) -> (Reply, Result<(), Failure>) {
    let frame = |event: &serde_json::Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let frames: Vec<String> = events.iter().map(frame).collect();
    let reads = || (1..).zip(frames.iter().map(String::as_bytes));
    let (reply, outcome) = read_as(api, reads());
    let (cut, cut_outcome) =
        read_as(api, reads().flat_map(|(at, bytes)| bytes.chunks(1).map(move |byte| (at, byte))));
    assert_eq!(
        (times(&cut), counts(&cut), &cut_outcome),
        (times(&reply), counts(&reply), &outcome)
    );
    (reply, outcome)
}

/// The input, cached and output token counts.
fn counts(reply: &Reply) -> [Option<u32>; 3] {
    [reply.input_tokens, reply.cached_tokens, reply.output_tokens]
}

fn read_as<'a>(
    api: &str,
    reads: impl IntoIterator<Item = (Nanos, &'a [u8])>,
) -> (Reply, Result<(), Failure>) {
    let mut reply = Reply { status: 200, ..Reply::new(Api::named(api).unwrap(), None) };
    let _ = reads.into_iter().all(|(at, bytes)| reply.feed(bytes, at));
    let outcome = reply.end(None);
    (reply, outcome)
}

fn timed(events: &[(Nanos, &str)]) -> (Reply, Result<(), Failure>) {
    let framed: Vec<_> =
        events.iter().map(|(at, data)| (*at, format!("data: {data}\n\n"))).collect();
    read(framed.iter().map(|(at, text)| (*at, text.as_bytes())))
}

fn failure(events: &[&str]) -> Option<(FailureKind, String)> {
    let (_, outcome) = timed(&events.iter().map(|data| (0, *data)).collect::<Vec<_>>());
    outcome.err().map(|failure| (failure.kind, failure.message))
}

fn times(reply: &Reply) -> Vec<Nanos> {
    reply.events.iter().map(|event| event.at).collect()
}

/// The body of a response captured from a real server, with its HTTP chunking removed.
fn capture(name: &str) -> Vec<u8> {
    let raw =
        std::fs::read(format!("{}/tests/fixtures/captures/{name}.raw", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    let raw = String::from_utf8(raw).unwrap();
    let (head, body) = raw.split_once("\r\n\r\n").unwrap();
    if head.contains("chunked") {
        body.split("\r\n").skip(1).step_by(2).collect::<String>().into()
    } else {
        body.into()
    }
}

#[test]
fn a_role_is_not_a_token() {
    let role = delta(r#""role":"assistant","content":"""#);
    let (reply, _) = timed(&[(5, &role), (500, &content("a")), (510, &content("b")), (520, STOP)]);
    assert_eq!(times(&reply), [500, 510]);
}

#[test]
fn reasoning_starts_the_output_but_not_the_answer() {
    for thought in [
        delta(r#""reasoning":"hm""#),
        delta(r#""reasoning_content":"hm","content":null"#),
        content(r"\u003cthink>hm"),
    ] {
        let close = content(if thought.contains("think") { r"</think>\n" } else { r"\n" });
        let (reply, _) =
            timed(&[(100, &thought), (1900, &close), (2000, &content("Yes")), (2000, STOP)]);
        assert_eq!((times(&reply)[0], reply.answer_at()), (100, Some(2000)), "{thought}");
        assert_eq!(timed(&[(100, &thought), (200, STOP)]).0.answer_at(), None);
    }
    let pieces = ["so", "</th", "ink>", " ", "Yes"].map(content);
    let events: Vec<(Nanos, &str)> = (1..).zip(pieces.iter().map(String::as_str)).collect();
    assert_eq!(timed(&events).0.answer_at(), Some(5));
}

#[test]
fn a_count_of_a_part_of_the_reply_is_not_its_length() {
    let counted = |text: &str, count: u32| {
        let choice = format!(r#"{{"delta":{{"role":"assistant","content":"{text}"}}}}"#);
        format!(r#"{{"choices":[{choice}],"usage":{{"completion_tokens":{count}}}}}"#)
    };
    let length = |events: &[&str]| {
        let (reply, _) = timed(&events.iter().map(|data| (0, *data)).collect::<Vec<_>>());
        (reply.output_tokens, reply.event_tokens())
    };
    let plain = content("a");
    let one = counted("a", 1);
    let two = counted("a", 2);
    assert_eq!(length(&[&counted("", 1), &plain, &plain, &plain, STOP]), (None, None));
    assert_eq!(length(&[&one, &one, &one, &two, STOP]), (None, None));
    let total = r#"{"usage":{"completion_tokens":4}}"#;
    assert_eq!(length(&[&one, &one, &one, &one, STOP, total]), (Some(4), None));
    // A gateway has cut two tokens into four events.
    assert_eq!(length(&[&plain, &plain, &plain, &two, STOP]), (Some(2), None));
}

#[test]
fn an_error_after_done_fails_a_reply_that_had_not_finished() {
    let error = r#"{"error":{"message":"lost"}}"#;
    let lost = Some((FailureKind::ErrorEvent, "lost".into()));
    assert_eq!(failure(&[&content("a"), "[DONE]", error]), lost);
    assert_eq!(failure(&[&content("a"), STOP, "[DONE]", error]), None);
}

#[test]
fn usage_is_found_wherever_it_comes() {
    let with_usage = |count| {
        format!(
            r#"{{"choices":[{{"delta":{{"content":"a"}}}}],"usage":{{"prompt_tokens":7,"completion_tokens":{count}}}}}"#
        )
    };
    let (plain, apart) =
        (content("a"), r#"{"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":24}}"#);
    for (events, total, each) in [
        ([&*plain, &*plain, apart], Some(24), None),
        ([&*plain, &*with_usage(24), STOP], Some(24), None),
        ([&*with_usage(4), &*with_usage(24), apart], Some(24), Some(vec![4, 20])),
        ([&*plain, &*plain, STOP], None, None),
        ([&*plain, &*with_usage(0), STOP], None, None),
    ] {
        let (reply, _) = timed(&events.map(|data| (1, data)));
        assert_eq!(
            (reply.output_tokens, reply.event_tokens(), reply.events.len()),
            (total, each, 2)
        );
    }
}

#[test]
fn an_error_event_fails_whatever_follows() {
    for error in [
        r#"{"error":{"message":"boom"}}"#,
        r#"{"error":"boom"}"#,
        r#"{"object":"error","message":"boom"}"#,
    ] {
        assert_eq!(
            failure(&[&content("a"), error, "[DONE]"]),
            Some((FailureKind::ErrorEvent, "boom".into()))
        );
        assert_eq!(
            failure(&[&content("a"), STOP, error]),
            Some((FailureKind::ErrorEvent, "boom".into()))
        );
    }
    let (_, outcome) = read([(0, &b"event: error\ndata: boom\n\n"[..])]);
    assert_eq!(outcome.unwrap_err().message, "boom");
}

#[test]
fn only_a_proper_ending_is_a_success() {
    let kind = |events: &[&str]| failure(events).map(|(kind, _)| kind);
    let token = content("a");
    assert_eq!(kind(&[&token, STOP]), None);
    assert_eq!(kind(&[&token, "[DONE]"]), None);
    assert_eq!(kind(&[&token]), Some(FailureKind::Truncated));
    assert_eq!(kind(&["[DONE]"]), Some(FailureKind::Truncated));
    assert_eq!(
        kind(&[&token, &STOP.replace("stop", "abort"), STOP, "[DONE]"]),
        Some(FailureKind::Aborted)
    );
    assert_eq!(kind(&[&token, "{oops", STOP]), Some(FailureKind::Malformed));
    assert_eq!(
        read([(0, &b"<html>Sign in</html>"[..])]).1.unwrap_err().kind,
        FailureKind::Malformed
    );
    assert_eq!(read([(0, &br#"{"status":"ok"}"#[..])]).1.unwrap_err().kind, FailureKind::Malformed);
}

#[test]
fn a_whole_reply_has_counts_but_no_token_times() {
    let body = br#"{"choices":[{"message":{"content":null},"finish_reason":"length"}],"usage":{"prompt_tokens":3,"completion_tokens":9}}"#;
    let (reply, outcome) = read(body.chunks(10).map(|bytes| (7, bytes)));
    assert_eq!(
        (outcome, reply.output_tokens, reply.events.len(), reply.answer_at()),
        (Ok(()), Some(9), 0, None)
    );
}

#[test]
fn korean_survives_a_cut_at_every_byte() {
    let stream = format!(
        ": hi\n\ndata: {}\n\n:\n\ndata: {}\n\ndata: {STOP}\n\n",
        content("안녕"),
        content(r"하세요\n")
    );
    for stream in [stream.replace('\n', "\r\n"), stream] {
        for cut in 0..stream.len() {
            let (first, second) = stream.as_bytes().split_at(cut);
            let (reply, outcome) = read([(1, first), (2, second)]);
            assert_eq!(
                (outcome, reply.content.as_str(), reply.events.len()),
                (Ok(()), "안녕하세요\n", 2)
            );
        }
    }
}

#[test]
fn real_servers_replies_give_their_own_counts() {
    // Columns: the capture, input tokens, output tokens, whether each event has a count, and whether the
    // reply has an answer.
    for (name, input, output, counted, answers) in [
        ("llama-chat-stream", 34, 5, false, true),
        ("llama-chat-timings-per-token", 34, 5, true, true),
        ("llama-spec-ngram-chat-counts", 90, 12, true, true),
        ("vllm-chat-continuous-usage", 34, 5, true, true),
        ("vllm-chat-nonstream", 34, 5, false, true),
        ("vllm-tools-reasoning-chat-tool-auto", 278, 31, false, true),
        ("llama-completion-stream", 5, 12, false, true),
        ("llama-chat-korean-forced", 34, 35, true, true),
        ("llama-chat-return-progress", 253, 3, false, true),
        ("llama-tools-reasoning-chat-reasoning-only", 19, 4, false, false),
        ("vllm-completion-stream", 5, 12, false, true),
        ("vllm-spec-ngram-chat-counts", 90, 12, true, true),
        ("vllm-tools-reasoning-chat-reasoning", 17, 24, false, true),
    ] {
        let (reply, outcome) = read(capture(name).chunks(7).map(|bytes| (1, bytes)));
        assert_eq!(
            (outcome, reply.input_tokens, reply.output_tokens),
            (Ok(()), Some(input), Some(output)),
            "{name}"
        );
        assert_eq!(
            reply.event_tokens().map(|tokens| tokens.iter().sum()),
            counted.then_some(output),
            "{name}"
        );
        assert_eq!(reply.answer_at().is_some(), answers, "{name}");
    }
    for (name, kind) in [
        ("llama-err-sigterm-mid-stream", FailureKind::Truncated),
        ("vllm-err-token-id-out-of-range", FailureKind::ErrorEvent),
    ] {
        assert_eq!(read([(1, &*capture(name))]).1.unwrap_err().kind, kind);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_damaged_stream_keeps_its_counts_consistent(edits in prop::collection::vec((0..2400usize, any::<u8>()), 1..4)) {
        let mut stream = capture("vllm-chat-continuous-usage");
        let length = stream.len();
        edits.into_iter().for_each(|(index, byte)| stream[index % length] = byte);
        let (reply, _) = read([(1, &*stream)]);
        prop_assert!(reply.answer_at().is_none_or(|at| at == 1));
        prop_assert!(reply.event_tokens().is_none_or(|tokens| Some(tokens.iter().sum()) == reply.output_tokens));
    }
}
