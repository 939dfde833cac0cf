//! The many ways in which servers and gateways say the same thing.

use super::*;
use crate::model::record::Unseen;

const DONE: &str = "data: [DONE]\n\n";

fn framed(data: &str) -> String {
    format!("data: {data}\n\n")
}

fn usage(fields: &str) -> String {
    format!(r#"{{"choices":[],"usage":{{{fields}}}}}"#)
}

/// Reads events that arrive at the times 1, 2, 3 and so on, and asserts that the reply succeeds.
#[track_caller]
fn good(events: &[impl AsRef<str>]) -> Reply {
    let (reply, outcome) = timed(&(1..).zip(events.iter().map(AsRef::as_ref)).collect::<Vec<_>>());
    assert_eq!(outcome, Ok(()));
    reply
}

/// The failure that a body causes. Asserts that the failure is the same for different read sizes.
#[track_caller]
fn failure_of(body: &str) -> Failure {
    let in_reads_of = |size| read(body.as_bytes().chunks(size).map(|bytes| (1, bytes))).1;
    let failure = in_reads_of(body.len()).expect_err(body);
    for size in [1, 7] {
        assert_eq!(in_reads_of(size).as_ref(), Err(&failure), "{body}");
    }
    failure
}

const ERRORS: [&str; 17] = [
    r#"{"error":{"code":500,"msg":"it broke"}}"#,
    r#"{"choices":null,"base_resp":{"status_code":1002,"status_msg":"it broke"}}"#,
    r#"{"choices":[{"delta":{},"finish_reason":"stop"}],"base_resp":{"status_code":"1","status_msg":"it broke"}}"#,
    r#"{"choices":[{"delta":{"content":""},"error":{"message":"it broke"}}]}"#,
    r#"{"choices":[{"delta":{},"finish_reason":"stop"}],"x_groq":{"error":"it broke"}}"#,
    r#"{"type":"error","message":"it broke"}"#,
    r#"{"status":"failed","reason":"it broke"}"#,
    r#"{"code":"Throttling","message":"it broke"}"#,
    r#"{"code":10013,"message":"it broke","choices":[{"delta":{}}]}"#,
    r#"{"statusCode":502,"message":"it broke","usage":{"completion_tokens":0}}"#,
    r#"{"error_code":18,"error_msg":"it broke"}"#,
    r#"{"success":false,"errors":[{"message":"it broke"}]}"#,
    r#"{"detail":"it broke"}"#,
    r#"{"modelStreamErrorException":{"message":"it broke"}}"#,
    r#"{"Response":{"Error":{"Message":"it broke"}}}"#,
    r#"[{"error":{"message":"it broke"}}]"#,
    r#"{"choices":"none","error":"it broke"}"#,
];

#[test]
fn an_error_fails_with_its_message_in_every_format_and_framing() {
    let token = framed(&content("a"));
    let stop = framed(STOP);
    for error in ERRORS {
        let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(error).unwrap());
        for body in [
            format!("{token}data: {error}\n\n{stop}{DONE}"),
            format!("{token}{stop}data: {error}"),
            format!("{token}{error}\n\n{stop}{DONE}"),
            format!("{token}{pretty}"),
            error.to_owned(),
            format!("\n{pretty}\n"),
        ] {
            let failure = failure_of(&body);
            assert_eq!(failure.kind, FailureKind::ErrorEvent, "{body}");
            assert!(failure.message.contains("it broke"), "{body}: {failure}");
        }
    }
    for error in [
        "event: error\n: it broke\n\n",
        ": it broke\r\nevent: Error\r\ndata:\r\n\r\n",
        "event: error\n:HTTP_STATUS/500\ndata: {\"message\":\"it broke\"}\n\n",
        "event: response.failed\ndata: it broke\n\n",
        "Error: it broke\n\n",
        ": error: it broke\n\n",
        "error: it broke\nevent: message\n\n",
    ] {
        for body in [format!("{token}{error}{stop}{DONE}"), format!("{token}{}", error.trim_end())]
        {
            let failure = failure_of(&body);
            assert_eq!(failure.kind, FailureKind::ErrorEvent, "{body}");
            assert!(failure.message.contains("it broke"), "{body}: {failure}");
        }
    }
}

#[test]
fn a_code_is_a_failure_only_in_an_event_that_has_no_text() {
    use crate::protocol::fault::find;
    for choice in
        [r#"{"delta":{"content":"a"}}"#, r#"{"message":{"content":"a"}}"#, r#"{"text":"a"}"#]
    {
        let with_text = format!(r#"{{"code":7,"choices":[{choice}]}}"#);
        assert_eq!(find(with_text.as_bytes()), None, "{with_text}");
        let without_text = with_text.replace(r#""a""#, r#""""#);
        assert!(find(without_text.as_bytes()).is_some(), "{without_text}");
    }
}

#[test]
fn a_final_message_fails_a_reply_that_never_finished() {
    let token = framed(&content("a"));
    for words in [
        framed(r#"{"message":"it broke"}"#),
        framed(r#"{"choices":[{"delta":{"content":"it broke"},"finish_reason":"error"}]}"#),
        framed("it broke"),
        "it broke\n\n".to_owned(),
    ] {
        for body in [format!("{token}{words}{DONE}"), format!("{token}{}", words.trim_end())] {
            assert!(failure_of(&body).message.contains("it broke"), "{body}");
        }
    }
    failure_of(&format!("{token}{}{DONE}", framed(r#"{"error":""}"#)));
    good(&[r#"{"message":"queued"}"#, &content("a"), "[DONE]"]);
    good(&[&content("a"), STOP, r#"{"message":"done"}"#, "[DONE]"]);
}

#[test]
fn an_empty_reply_fails_unless_a_token_was_counted() {
    let nothing = usage(r#""prompt_tokens":9,"completion_tokens":0,"total_tokens":9"#);
    for body in [
        format!("{}{DONE}", framed(STOP)),
        format!("{}{}{}{DONE}", framed(&content("")), framed(STOP), framed(&nothing)),
        r#"{"choices":[{"message":{"content":[]},"finish_reason":"stop"}]}"#.to_owned(),
    ] {
        assert!(failure_of(&body).message.contains("no output"), "{body}");
    }
    for counts in [
        r#""completion_tokens":1"#,
        r#""completion_tokens":0,"completion_tokens_details":{"reasoning_tokens":4}"#,
        r#""prompt_tokens":9,"completion_tokens":0,"total_tokens":13"#,
    ] {
        assert!(good(&[STOP, &usage(counts), "[DONE]"]).events.is_empty());
    }
}

#[test]
fn an_empty_event_changes_nothing_at_any_position() {
    let counts = r#""prompt_tokens":9,"completion_tokens":4,"cached_tokens":8"#;
    let events = [content("a"), content("b"), content("c"), STOP.to_owned(), usage(counts)];
    let zeros = usage(r#""prompt_tokens":0,"completion_tokens":0,"cached_tokens":0"#);
    let mut idle = Vec::from(
        [
            "null",
            "{}",
            "[]",
            r#""""#,
            "ping",
            ": keep-alive",
            r#"{"type":"ping"}"#,
            r#"{"choices":null,"usage":null,"error":null}"#,
            r#"{"choices":[null],"error":false,"code":0,"message":"Success"}"#,
            r#"{"choices":[],"error":{"code":0,"message":""},"base_resp":{"status_code":0}}"#,
            r#"{"choices":[{"delta":null,"finish_reason":"null"}],"error":{}}"#,
            r#"{"choices":[{"delta":{"content":[],"reasoning":{},"refusal":false,"tool_calls":[null]}}]}"#,
            r#"{"choices":[{"delta":{"content":[{"type":"reference","reference_ids":[1]}]}}]}"#,
            r#"{"choices":[{"delta":{"content":""}}],"usage":{"completion_tokens":-1}}"#,
            &zeros,
        ]
        .map(framed),
    );
    idle.extend(
        ["event: ping\ndata: 12:00:00\n\n", "id: 3\nretry: 9\n\n", " \n"].map(String::from),
    );
    for nothing in idle {
        for index in 0..=events.len() {
            let mut reads: Vec<(Nanos, String)> =
                (1..).zip(&events).map(|(at, data)| (at, framed(data))).collect();
            reads.insert(index, (index as Nanos, nothing.clone()));
            let (reply, outcome) = read(reads.iter().map(|(at, text)| (*at, text.as_bytes())));
            let counts = [reply.input_tokens, reply.output_tokens, reply.cached_tokens];
            assert_eq!(
                (outcome, times(&reply), reply.text_bytes(), counts),
                (Ok(()), vec![1, 2, 3], 3, [9, 4, 8].map(Some)),
                "{nothing} at {index}"
            );
        }
    }
}

#[test]
fn each_piece_of_text_counts_once() {
    let streams: [&[&str]; 6] = [
        &[r#""text":"a","delta":{"content":"a"}"#, r#""delta":{"content":"b"},"text":"b""#],
        &[r#""text":"a","delta":{}"#, r#""text":"b","delta":{"content":""}"#],
        &[
            r#""delta":{"content":"a"},"message":{"content":"a"}"#,
            r#""message":{"content":"ab"},"delta":{"content":"b"}"#,
        ],
        &[
            r#""delta":{"content":"a"}"#,
            r#""delta":{"content":"b"}"#,
            r#""message":{"content":"ab"},"text":"ab","finish_reason":"stop""#,
        ],
        &[r#""message":{"content":"a"}"#, r#""message":{"content":"b"}"#],
        &[
            r#""message":{"content":"a"}"#,
            r#""message":{"content":"ab"}"#,
            r#""message":{"content":"ab"},"finish_reason":"stop""#,
        ],
    ];
    for choices in streams {
        let mut events: Vec<_> =
            choices.iter().map(|choice| format!(r#"{{"choices":[{{{choice}}}]}}"#)).collect();
        events.push("[DONE]".to_owned());
        let reply = good(&events);
        assert_eq!((reply.content.as_str(), times(&reply)), ("ab", vec![1, 2]), "{choices:?}");
    }
    let function = r#"{"name":"f","arguments":"{}"}"#;
    let calls = format!(r#"[{{"function":{function}}},{{"function":{{"name":"g"}}}}]"#);
    let both = delta(&format!(r#""tool_calls":{calls},"function_call":{function}"#));
    assert_eq!(good(&[&both, STOP]).calls, "f{}g");
}

#[test]
fn no_json_ends_up_in_the_text() {
    for fields in [
        r#""content":[{"type":"thinking","thinking":[{"type":"text","text":"TEXT"}]}]"#,
        r#""content":[{"type":"thinking","thinking":"TEXT","signature":"x"}]"#,
        r#""content":[{"type":"reasoning","summary":[{"type":"summary_text","text":"TEXT"}]}]"#,
        r#""content":{"text":"TEXT","thought":true}"#,
        r#""reasoning":{"content":"TEXT"}"#,
        r#""reasoning":"TEXT","reasoning_content":"TEXT","reasoning_details":[{"text":"TEXT"}]"#,
        r#""reasoning_details":[{"type":"reasoning.text","text":"TEXT"}]"#,
    ] {
        let answer =
            r#""content":["Y",{"type":"image_url","image_url":{}},{"type":"text","text":"es"}]"#;
        let thought = |text| delta(&fields.replace("TEXT", text));
        let reply = good(&[thought("so"), thought(r"\n"), delta(answer), STOP.to_owned()]);
        assert_eq!(
            (reply.reasoning.as_str(), reply.content.as_str(), reply.answer_at()),
            ("so\n", "Yes", Some(3)),
            "{fields}"
        );
    }
    let nested = delta(&format!(r#""content":{}{}"#, "[".repeat(50_000), "]".repeat(50_000)));
    assert_eq!(good(&[&nested, &content("a"), STOP]).content, "a");
}

#[test]
fn an_event_that_says_more_than_text_is_read_in_full_each_time() {
    let both = delta(r#""content":"a","reasoning":"b""#);
    let reply = good(&[&both, &both, STOP]);
    assert_eq!((reply.content.as_str(), reply.reasoning.as_str()), ("aa", "bb"));
    let counted = r#"{"choices":[{"text":"a","usage":{"completion_tokens":1}}]}"#;
    assert_eq!(good(&[counted, counted, STOP]).events[1].count, 1);
}

#[test]
fn counts_are_found_under_every_name_and_in_every_place() {
    for counts in [
        r#"{"prompt_tokens":9.0,"completion_tokens":5.0,"cached_tokens":8}"#,
        r#"{"prompt_tokens":9,"completion_tokens":5,"prompt_cache_hit_tokens":8}"#,
        r#"{"prompt_tokens":9,"completion_tokens":5,"num_cached_tokens":8,"prompt_tokens_details":{"cached_tokens":0}}"#,
        r#"{"input_tokens":9,"output_tokens":5,"cache_read_input_tokens":8}"#,
    ] {
        for event in [
            format!(r#"{{"usage":{counts}}}"#),
            format!(r#"{{"choices":[{{"delta":{{}},"usage":{counts}}}],"usage":{{}}}}"#),
            format!(r#"{{"choices":[{{"delta":{{}}}}],"x_groq":{{"usage":{counts}}}}}"#),
        ] {
            let reply = good(&[&content("a"), &event, STOP]);
            let counts = [reply.input_tokens, reply.output_tokens, reply.cached_tokens];
            assert_eq!((counts, times(&reply)), ([9, 5, 8].map(Some), vec![1]), "{event}");
        }
    }
}

/// A reply with an event for each of these texts, and then these counts.
fn counted(texts: &[&str], counts: &str) -> Reply {
    let mut events: Vec<String> = texts.iter().map(|text| content(text)).collect();
    events.extend([STOP.to_owned(), usage(counts)]);
    good(&events)
}

#[test]
fn reasoning_is_unstreamed_only_if_it_is_in_the_count_and_never_came() {
    let unstreamed = |texts: &[&str], output: u32, reasoning: u32, total: &str| {
        let counts = format!(
            r#""prompt_tokens":10,"completion_tokens":{output},"total_tokens":{total},"completion_tokens_details":{{"reasoning_tokens":{reasoning}}}"#
        );
        counted(texts, &counts).unstreamed_tokens()
    };
    assert_eq!(unstreamed(&["a"; 20], 100, 80, "110"), 80);
    assert_eq!(unstreamed(&["a"; 20], 100, 80, "null"), 80);
    assert_eq!(unstreamed(&["<think>", "b", "</think>", "a"], 100, 80, "110"), 0);
    // Gemini's counts, with and without a total.
    assert_eq!(unstreamed(&["a"; 4], 100, 80, "190"), 0);
    assert_eq!(unstreamed(&["a"; 20], 20, 80, "null"), 0);
    assert_eq!(unstreamed(&["a"; 20], 20, 5, "null"), 0);
}

#[test]
fn a_summary_of_reasoning_hides_the_token_rate() {
    let unseen = |reasoning: &str| {
        let thought = delta(&format!(r#""reasoning":"{reasoning}""#));
        let counts = usage(r#""completion_tokens":100,"reasoning_tokens":80"#);
        good(&[&thought, &content("a"), STOP, &counts]).unseen()
    };
    assert_eq!(unseen("In short, so."), Some(Unseen::Tokens));
    assert_eq!(unseen(&"word ".repeat(80)), None);
}

#[test]
fn empty_events_are_tokens_only_where_the_text_and_the_count_show_it() {
    let events = |texts: &[&str], tokens: u32| {
        times(&counted(texts, &format!(r#""completion_tokens":{tokens}"#)))
    };
    assert_eq!(events(&["", "", "안", "", "", "녕"], 6), [1, 2, 3, 4, 5, 6]);
    assert_eq!(events(&["", "", "", "", "안", "", "", "녕"], 7), [3, 4, 5, 6, 7, 8]);
    assert_eq!(events(&["", "", "안", "", "", "녕"], 2), [3, 6]);
    assert_eq!(events(&["", "two words", "", "", "and more"], 5), [2, 5]);
    // vLLM does not show the end-of-text tokens of a forced length.
    assert_eq!(events(&[["a"; 8], [""; 8]].concat(), 16).len(), 16);

    let (reply, _) = read([(1, &*capture("vllm-chat-korean-forced"))]);
    assert_eq!(reply.events.len() as u32 + 1, reply.output_tokens.unwrap());
    assert_eq!(reply.unseen(), None);
}

#[test]
fn steps_are_unseen_if_no_event_comes_inside_a_character() {
    let unseen = |text| counted(&[text; 10], r#""completion_tokens":30"#).unseen();
    assert_eq!([unseen("안"), unseen("안녕하세"), unseen("12")], [Some(Unseen::Steps), None, None]);
}

#[test]
fn only_a_buffer_sends_part_of_an_event_directly_after_a_whole_event() {
    let event = framed(&content("a"));
    let stream = event.repeat(20);
    let block_ends = |size: usize| {
        let blocks = stream.as_bytes().chunks(size).zip(1..);
        read(blocks.map(|(block, number)| (number * 10 * MILLISECOND, block))).0.block_ends()
    };
    assert_eq!(block_ends(event.len() * 4 + 1), 4);
    assert_eq!([block_ends(event.len() * 4), block_ends(7)], [0, 0]);
}
