//! The client resends streams that an HTTP/2 server rejects without processing them (RFC 9113, 8.7).

use crate::support::Run;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const NO_ERROR: u32 = 0;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;
const ENHANCE_YOUR_CALM: u32 = 11;

/// Status codes from HPACK's static table.
const STATUS_200: u8 = 0x88;
const STATUS_404: u8 = 0x8d;

/// The `max_tokens` value that identifies a request of the load. The server does not decode headers.
const LOAD_TOKENS: u64 = 5;
const LOAD: &str = "--http 2 --input-tokens 64 --output-tokens 5";

#[derive(Clone, Copy)]
enum Behaviour {
    /// Sends GOAWAY with this error code, after this many requests of the load on a connection.
    GoAway(usize, u32),
    /// Resets one in this many requests of the load, with this error code.
    Reset(usize, u32),
}

#[derive(Default)]
struct Counts {
    arrived: AtomicUsize,
    answered: AtomicUsize,
}

fn send(mut socket: &TcpStream, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    let length = (payload.len() as u32).to_be_bytes();
    let frame = [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat();
    let _ = socket.write_all(&frame);
}

fn answer(socket: &TcpStream, stream: u32, tokens: u64) {
    let choice = json!({ "delta": { "content": "Hi" }, "finish_reason": "length" });
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": tokens });
    let body =
        format!("data: {}\n\ndata: [DONE]\n\n", json!({ "choices": [choice], "usage": usage }));
    send(socket, HEADERS, END_HEADERS, stream, &[STATUS_200]);
    send(socket, DATA, END_STREAM, stream, body.as_bytes());
}

fn serve(mut socket: &TcpStream, behaviour: Behaviour, counts: &Counts) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; 24])?;
    send(socket, SETTINGS, 0, 0, &[]);
    send(socket, WINDOW_UPDATE, 0, 0, &(1u32 << 30).to_be_bytes());
    let mut bodies = HashMap::<u32, Vec<u8>>::new();
    let mut answered_here = 0;
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        socket.read_exact(&mut payload)?;
        let stream = u32::from_be_bytes([head[5], head[6], head[7], head[8]]);
        let is_last = head[4] & END_STREAM != 0;
        match head[3] {
            SETTINGS if head[4] != ACK => send(socket, SETTINGS, ACK, 0, &[]),
            PING if head[4] != ACK => send(socket, PING, ACK, 0, &payload),
            HEADERS if is_last => {
                send(socket, HEADERS, END_HEADERS | END_STREAM, stream, &[STATUS_404])
            }
            DATA => bodies.entry(stream).or_default().extend(payload),
            _ => {}
        }
        if head[3] != DATA || !is_last {
            continue;
        }
        let body: Value = serde_json::from_slice(&bodies[&stream])?;
        if body["max_tokens"] != LOAD_TOKENS {
            answer(socket, stream, 1);
            continue;
        }
        let number = counts.arrived.fetch_add(1, SeqCst) + 1;
        if let Behaviour::Reset(every, code) = behaviour
            && number.is_multiple_of(every)
        {
            send(socket, RST_STREAM, 0, stream, &code.to_be_bytes());
            continue;
        }
        counts.answered.fetch_add(1, SeqCst);
        answer(socket, stream, LOAD_TOKENS);
        answered_here += 1;
        if let Behaviour::GoAway(most, code) = behaviour
            && answered_here == most
        {
            send(socket, GOAWAY, 0, 0, &[stream.to_be_bytes(), code.to_be_bytes()].concat());
            return std::io::copy(&mut socket, &mut std::io::sink()).map(drop);
        }
    }
}

/// Returns the run, and the number of its requests that the server answered.
fn run_against(behaviour: Behaviour, flags: &str, code: i32) -> (Run, usize) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap();
    let counts = Arc::<Counts>::default();
    let servers_counts = counts.clone();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let counts = servers_counts.clone();
            std::thread::spawn(move || serve(&socket, behaviour, &counts));
        }
    });
    (Run::against(&url.to_string(), flags, code), counts.answered.load(SeqCst))
}

#[test]
fn streams_above_a_goaway_are_sent_again_until_each_is_answered_once() {
    for behaviour in [Behaviour::GoAway(20, NO_ERROR), Behaviour::GoAway(3, ENHANCE_YOUR_CALM)] {
        // The warm-up is off, because the server would not recognise its shortened requests as load.
        let (run, answered) =
            run_against(behaviour, &format!("{LOAD} -c 64 -n 300 --warmup 0 --multiplex 100"), 0);
        assert_eq!((run.figure("requests.ok"), answered), (300.0, 300));
        assert!(run.figure("client.stale_retries") > 0.0 && !run.warns("sent_again"));
    }
}

#[test]
fn a_dedicated_connection_is_replaced_after_a_goaway() {
    let flags = format!("{LOAD} -c 8 -n 100 --warmup 0");
    let (run, answered) = run_against(Behaviour::GoAway(3, NO_ERROR), &flags, 0);
    assert_eq!((run.figure("requests.ok"), answered), (100.0, 100));
    assert!(run.figure("client.connections_opened") >= 100.0 / 3.0 && !run.warns("sent_again"));
}

#[test]
fn a_refused_stream_is_resent_but_a_stream_with_another_reset_code_is_not() {
    let (run, answered) =
        run_against(Behaviour::Reset(10, REFUSED_STREAM), &format!("{LOAD} -n 100"), 0);
    // One request is the warm-up, and the 101st answer is to the 112th stream.
    assert_eq!((run.figure("requests.ok"), answered), (100.0, 101));
    assert_eq!(run.figure("client.stale_retries"), 11.0);
    let (run, _) = run_against(Behaviour::Reset(10, INTERNAL_ERROR), &format!("{LOAD} -n 100"), 0);
    assert_eq!((run.figure("requests.failed"), run.figure("client.stale_retries")), (10.0, 0.0));
}

#[test]
#[ignore = "needs real time"]
fn a_server_that_refuses_every_stream_fails_the_cell() {
    let (run, _) = run_against(Behaviour::Reset(1, REFUSED_STREAM), &format!("{LOAD} -n 3"), 1);
    assert_eq!(run.figure("requests.failed"), 3.0);
    run.output.says("refused stream");
}
