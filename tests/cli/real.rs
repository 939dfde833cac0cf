//! Tests against a real llama.cpp that `scripts/real-servers.sh` starts. `.ci/run` runs these tests.

use crate::support::{Place, Run, figure};
use std::io::{Read, Write};

/// The client measures the chat template with one request for one token.
const CALIBRATION_TOKENS: f64 = 1.0;

fn address() -> String {
    std::env::var("LLAMA_ADDRESS")
        .expect("set LLAMA_ADDRESS to a running llama.cpp, such as 127.0.0.1:8080")
}

fn counter(name: &str) -> f64 {
    let mut socket = std::net::TcpStream::connect(address()).unwrap();
    let mut page = String::new();
    socket
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .unwrap();
    socket.read_to_string(&mut page).unwrap();
    page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

#[test]
#[ignore = "needs a running llama.cpp"]
fn llama_cpp_counts_the_same_tokens_as_we_do() {
    Place::new()
        .inferload(&format!("check --url {} --wait 2m", address()))
        .exits(0)
        .says("llama.cpp")
        .says("4 slots");
    for api in ["chat", "completions", "messages", "responses"] {
        let before = counter("llamacpp:tokens_predicted_total");
        // Without a warm-up, the server's counter includes no warm-up tokens.
        let run = Run::against(
            &address(),
            &format!("--api {api} -c 1,8 -n 8 --warmup 0 --input-tokens 64 --output-tokens 8"),
            0,
        );
        for cell in run.cells() {
            assert_eq!(figure(cell, "requests.ok"), 8.0);
            assert_eq!(figure(cell, "total_input_tokens"), 8.0 * 64.0);
            assert_eq!(figure(cell, "client.stale_retries"), 0.0);
            // With the Messages API, this version of llama.cpp cannot force a length or turn its cache
            // off.
            if api != "messages" {
                assert_eq!(figure(cell, "total_output_tokens"), 64.0);
                assert_eq!(figure(cell, "cache_hit_rate"), 0.0);
            }
        }
        let measured: f64 =
            run.cells().iter().map(|cell| figure(cell, "total_output_tokens")).sum();
        let trial = figure(&run.place.json("out/servers/1/check.json"), "trial.output_tokens");
        assert_eq!(
            counter("llamacpp:tokens_predicted_total") - before,
            measured + trial + CALIBRATION_TOKENS
        );
    }
}
