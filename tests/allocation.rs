//! The token path allocates nothing per event. This is a binary of its own for its allocator.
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
        // SAFETY: passed on as it came.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on as it came.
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

/// What a gateway may put before an event's data, and in its JSON.
const EXTRAS: [(&str, &str); 3] = [
    ("", ""),
    ("event: message\n: a comment\n", r#""error":null,"code":0,"#),
    ("data: null\n\n", r#""base_resp":{"status_code":0,"status_msg":""},"#),
];

/// The allocations made on this thread while it takes a reply of so many events.
fn allocations(events: usize) -> u64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.set_nodelay(true).unwrap();
        assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
        socket.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").unwrap();
        for (delta, count) in DELTAS.iter().cycle().zip(1..=events) {
            let (framing, fields) = EXTRAS[count % EXTRAS.len()];
            let usage = format!(
                r#"{{"prompt_tokens":9,"completion_tokens":{count},"prompt_tokens_details":{{"cached_tokens":0}}}}"#
            );
            let event = format!(
                "{framing}data: {{\"id\":\"x\",\"choices\":[{{\"delta\":{delta},\
                 \"logprobs\":null}}],{fields}\"usage\":{usage}}}\n\n"
            );
            socket.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes()).unwrap();
            std::thread::sleep(Duration::from_micros(200));
        }
        socket.write_all(b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n").unwrap();
    });
    let before = ALLOCATIONS.get();
    assert_eq!(inferload::internals::stream_once(&url, "chat", events as u32).unwrap().0, events);
    ALLOCATIONS.get() - before
}

#[test]
fn a_reply_of_many_more_events_costs_no_more_allocations() {
    let (few, many) = (allocations(40), allocations(4000));
    println!("{few} allocations for 40 events, {many} for 4,000");
    // If this thread is held up, events pile up and the read buffer grows a few times.
    assert!(many <= few + 20, "{few} allocations for 40 events, {many} for 4,000");
}
