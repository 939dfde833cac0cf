//! The token path allocates nothing per event. This test has its own binary, because it replaces the
//! allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system allocator does all the work. Growing a block goes through `alloc` too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's arguments are passed on unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's arguments are passed on unchanged.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const DELTAS: [&str; 5] = [
    r#"{"content":" word"}"#,
    r#"{"content":"\n\"\ud55c"}"#,
    r#"{"reasoning_content":"hmm"}"#,
    r#"{"content":""}"#,
    r#"{"tool_calls":[{"index":0,"function":{"arguments":"{\""}}]}"#,
];

/// Extra text that a gateway may add: before an event's data, and inside the event's JSON.
const EXTRAS: [(&str, &str); 3] = [
    ("", ""),
    ("event: message\n: a comment\n", r#""error":null,"code":0,"#),
    ("data: null\n\n", r#""base_resp":{"status_code":0,"status_msg":""},"#),
];

/// A stream of one API. `event` builds the token event with a given number, counted from 1.
struct Stream {
    api: &'static str,
    event: fn(usize) -> String,
    ending: &'static str,
}

const CHAT: Stream = Stream { api: "chat", event: chat_event, ending: "data: [DONE]\n\n" };

fn chat_event(count: usize) -> String {
    let delta = DELTAS[count % DELTAS.len()];
    let (framing, fields) = EXTRAS[count % EXTRAS.len()];
    let usage = format!(
        r#"{{"prompt_tokens":9,"completion_tokens":{count},"prompt_tokens_details":{{"cached_tokens":0}}}}"#
    );
    format!(
        "{framing}data: {{\"id\":\"x\",\"choices\":[{{\"delta\":{delta},\"logprobs\":null}}],{fields}\"usage\":{usage}}}\n\n"
    )
}

const MESSAGES: Stream = Stream {
    api: "messages",
    event: messages_event,
    ending: "data: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"end_turn\"}}\n\n\
             data: {\"type\":\"message_stop\"}\n\n",
};

fn messages_event(count: usize) -> String {
    let deltas = [
        r#"{"type":"text_delta","text":" word"}"#,
        r#"{"type":"text_delta","text":"\n\"\ud55c"}"#,
        r#"{"type":"thinking_delta","thinking":"hmm"}"#,
        r#"{"type":"input_json_delta","partial_json":"{\""}"#,
    ];
    let delta = deltas[count % deltas.len()];
    let kind = "content_block_delta";
    format!("event: {kind}\ndata: {{\"type\":\"{kind}\",\"index\":0,\"delta\":{delta}}}\n\n")
}

const RESPONSES: Stream = Stream {
    api: "responses",
    event: responses_event,
    ending: "data: {\"type\":\"response.completed\",\"response\":{}}\n\n",
};

/// A token event of the Responses API, as vLLM writes it.
fn responses_event(count: usize) -> String {
    let channel = ["output_text", "reasoning_text", "function_call_arguments"][count % 3];
    let text = [" word", r#"\n\"\ud55c"#][count % 2];
    let kind = format!("response.{channel}.delta");
    let rest = format!(r#""item_id":"x","logprobs":[],"sequence_number":{count},"type":"{kind}""#);
    format!("event: {kind}\ndata: {{\"content_index\":0,\"delta\":\"{text}\",{rest}}}\n\n")
}

/// Counts the allocations on this thread while it receives a reply with this many events.
fn allocations(stream: &'static Stream, events: usize) -> u64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.set_nodelay(true).unwrap();
        assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
        socket.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").unwrap();
        for chunk in (1..=events).map(stream.event).chain([stream.ending, ""].map(String::from)) {
            socket.write_all(format!("{:x}\r\n{chunk}\r\n", chunk.len()).as_bytes()).unwrap();
            std::thread::sleep(Duration::from_micros(200));
        }
    });
    let before = ALLOCATIONS.get();
    let (taken, _) = inferload::internals::stream_once(&url, stream.api, events as u32).unwrap();
    assert_eq!(taken, events);
    ALLOCATIONS.get() - before
}

#[test]
fn a_reply_of_many_more_events_costs_no_more_allocations() {
    for stream in [&CHAT, &MESSAGES, &RESPONSES] {
        let few = allocations(stream, 40);
        let many = allocations(stream, 4000);
        let found = format!("{}: {few} allocations for 40 events, {many} for 4,000", stream.api);
        println!("{found}");
        // If this thread is delayed, events accumulate and the read buffer grows a few times.
        assert!(many <= few + 20, "{found}");
    }
}
