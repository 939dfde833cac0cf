//! Replies that must be counted correctly, and bad ones that must not pass.

use crate::mock::{Mock, stream};
use crate::support::{Run, figure};

/// A server that answers each request of a cell with this stream.
fn replaying(stream: String) -> Mock {
    Mock::start(move |_, response| response.replay(&stream, 0))
}

/// The stream has five tokens in 50 ms, and finishes 450 ms later with a count of 50.
#[test]
fn tokens_that_are_generated_and_never_sent_take_their_time() {
    let flags = "--ignore-eos --output-tokens 50 -n 2";
    let run = Run::against(&replaying(stream("silent-tail")).url, flags, 0);
    assert!(run.figure("e2e_ms.p50") >= 500.0 && run.warns("silent_tail"));
    for record in run.measured() {
        let events = record["events_us"].as_array().unwrap();
        assert!(events.len() == 6 && figure(&record, "events_us.5") >= 500e3, "{record}");
    }

    let only_late =
        stream("silent-tail").replace(r#""completion_tokens":50"#, r#""completion_tokens":5"#);
    let run = Run::against(&replaying(only_late).url, flags, 0);
    assert_eq!(run.measured()[0]["events_us"].as_array().unwrap().len(), 5);
    assert!(!run.warns("silent_tail"));
}
