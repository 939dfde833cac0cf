//! `--drain` limits the wait for requests in flight, whatever the server does with them.

use crate::mock::Mock;
use crate::support::Run;
use serde_json::json;

#[test]
#[ignore = "needs real time"]
fn the_drain_starts_at_the_last_send_even_if_no_slot_becomes_free() {
    let mock = Mock::start(|_, response| response.fall_silent());
    for load in ["-c 4", "-c 4 --threads 2", "-c 4 --rate 50"] {
        // The time limit only ends the test if the drain does not.
        let flags = format!("{load} -n 4 --warmup 0 --drain 500ms --timeout 20s");
        let run = Run::against(&mock.url, &flags, 1);
        let expected = json!({ "ok": 0, "failed": 0, "cut_off": 4, "unsent": 0 });
        assert_eq!(run.cell()["requests"], expected, "{load}");
    }
}
