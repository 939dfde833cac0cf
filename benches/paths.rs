//! The cost of each stage of the token path, and of the schedule.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use inferload::internals;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpListener;

const CHUNK: &str = r#"{"id":"chatcmpl-bfcf1594f90f8631","object":"chat.completion.chunk","created":1798170410,"model":"smollm2","choices":[{"index":0,"delta":{"content":" river"},"logprobs":null,"finish_reason":null,"token_ids":null}],"kv_transfer_params":null}"#;
const EVENTS: usize = 10_000;

fn stages(criterion: &mut Criterion) {
    let event = format!("data: {CHUNK}\n\n");
    let stream = event.repeat(EVENTS);
    let mut group = criterion.benchmark_group("per event");
    group.throughput(Throughput::Elements(EVENTS as u64));
    for (name, size) in [("sse, whole events", event.len()), ("sse, cut events", 100)] {
        let reads: Vec<&[u8]> = stream.as_bytes().chunks(size).collect();
        group.bench_function(name, |bench| {
            bench.iter(|| assert_eq!(internals::split_events(black_box(&reads)), EVENTS))
        });
    }
    group.bench_function("decode", |bench| {
        bench.iter(|| (0..EVENTS).all(|_| internals::decode_event(black_box(CHUNK))))
    });
    group.bench_function("schedule", |bench| {
        bench.iter(|| internals::schedule(black_box(EVENTS as u64)))
    });

    // The server writes the whole reply at once, so this measures the token path without its wake-ups.
    let chunks = format!("{:x}\r\n{event}\r\n", event.len()).repeat(EVENTS);
    let reply = format!(
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{chunks}e\r\ndata: \
         [DONE]\n\n\r\n0\r\n\r\n"
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = socket.read(&mut [0; 4096]).and_then(|_| socket.write_all(reply.as_bytes()));
        }
    });
    group.bench_function("token path", |bench| {
        bench.iter(|| {
            assert_eq!(internals::stream_once(&url, "chat", EVENTS as u32).unwrap().0, EVENTS)
        })
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
