//! The client sends the requested load.

use crate::mock::{Mock, sleep, wait_until};
use crate::recorded::{Server, assert_is, report};
use crate::support::{Place, Run, figure};
use rustix::process::Signal;
use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

/// A server that answers no measured request until `streams` requests are in flight. Also returns the
/// peak number of requests in flight.
fn counting(streams: usize) -> (Mock, Arc<AtomicUsize>) {
    let now = AtomicUsize::new(0);
    let peak = Arc::new(AtomicUsize::new(0));
    let most = peak.clone();
    let gate = Barrier::new(streams);
    let arrivals = AtomicUsize::new(0);
    let mock = Mock::start(move |request, response| {
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        if request.is_measured() && arrivals.fetch_add(1, SeqCst) < streams {
            gate.wait();
        }
        now.fetch_sub(1, SeqCst);
        response.complete(0);
    });
    (mock, peak)
}

#[test]
fn the_server_sees_the_concurrency_and_never_more() {
    let (mock, peak) = counting(512);
    let flags = "-c 512 -n 700 --threads 3 --input-tokens 64 --output-tokens 4 --timeout 60s";
    let run = Run::against(&mock.url, flags, 0);
    assert_eq!(
        (peak.load(SeqCst), run.figure("peak_in_flight"), run.figure("requests.ok")),
        (512, 512.0, 700.0)
    );
}

#[test]
fn long_prompts_reach_the_full_concurrency() {
    let (mock, peak) = counting(128);
    let flags = "-c 128 -n 128 --input-tokens 100000 --output-tokens 4 --timeout 100s";
    let run = Run::against(&mock.url, flags, 0);
    assert_eq!((peak.load(SeqCst), run.figure("requests.ok")), (128, 128.0));
}

#[test]
fn a_slow_request_holds_only_its_own_slot() {
    let others = AtomicUsize::new(0);
    let mock = Mock::start(move |request, response| match request.index() {
        Some(0) if !wait_until(|| others.load(SeqCst) == 9) => {
            response.page(500, "the others waited")
        }
        Some(_) => {
            response.complete(0);
            others.fetch_add(1, SeqCst);
        }
        None => response.complete(0),
    });
    let run = Run::against(&mock.url, "-c 4 -n 10", 0);
    assert_eq!((run.figure("requests.ok"), mock.measured().len()), (10.0, 10));
}

#[test]
fn a_constant_rate_is_planned_exactly_and_no_request_is_sent_early() {
    let run =
        Run::against(&Mock::healthy().url, "--rate 200 --arrival constant -n 100 --threads 2", 0);
    // The warm-up has the same number of requests, at the same rate.
    assert_eq!(run.records().len(), 200);
    for (record, index) in run.records().iter().zip(0..) {
        assert_eq!(record["planned_us"], index * 5000);
        assert!(figure(record, "sent_us") >= figure(record, "planned_us"));
    }
    run.reports("| rate | sent/s | send lag p95 |");
}

#[test]
fn a_request_that_waits_behind_a_limit_keeps_its_planned_time() {
    // The requests are due 10 µs apart, and no request completes that quickly.
    let run = Run::against(&Mock::healthy().url, "--rate 100000 --arrival constant -c 1 -n 8", 0);
    let records = run.records();
    assert_eq!(records.len(), 1 + 8);
    for index in 1..records.len() {
        assert_eq!(records[index]["planned_us"], index * 10);
        assert!(figure(&records[index], "sent_us") >= figure(&records[index - 1], "ended_us"));
    }
}

#[test]
fn waiting_behind_a_limit_is_shown_beside_the_servers_time() {
    // Each request takes 100 ms, so it waits 90 ms longer than the previous request. The first request
    // is the warm-up.
    let flags = "--rate 100 --arrival constant -c 1 -n 8 --output-tokens 4";
    let run = report(&[Server::with_step(25)], flags, "");
    assert_is(run.figure("e2e_ms.p50"), 100.0);
    assert_is(run.figure("e2e_planned_ms.p50"), 100.0 + 4.5 * 90.0);
    assert_is(run.figure("e2e_planned_ms.max"), 100.0 + 8.0 * 90.0);
    assert!(run.warns("backlog"));
}

#[test]
fn arrivals_continue_when_the_server_stops_answering() {
    let arrived = AtomicUsize::new(0);
    let mock = Mock::start(move |request, response| {
        let is_held = request.is_measured() && arrived.fetch_add(1, SeqCst) >= 5;
        if !is_held || wait_until(|| arrived.load(SeqCst) == 25) {
            response.complete(0)
        } else {
            response.close_connection()
        }
    });
    assert_eq!(Run::against(&mock.url, "--rate 200 -n 25", 0).figure("requests.ok"), 25.0);
}

#[test]
fn a_deadline_accounts_for_every_arrival() {
    let mock = Mock::start(|request, response| {
        response.token("First");
        if request.is_measured() { response.fall_silent() } else { response.finish() }
    });
    let run = Run::against(&mock.url, "--rate 20 --arrival constant -c 2 -d 1s --drain 0", 0);
    assert_eq!(
        run.cell()["requests"],
        serde_json::json!({ "ok": 0, "failed": 0, "cut_off": 2, "unsent": 18 })
    );
    assert!(
        run.warns("censored")
            && run.figure("output_tokens_per_s") > 0.0
            && run.figure("ttft_ms.count") == 2.0
    );
}

#[test]
fn without_a_drain_limit_requests_finish() {
    let mock = Mock::start(|request, response| {
        if request.is_measured() {
            sleep(800);
        }
        response.complete(0);
    });
    let run = Run::against(&mock.url, "-c 3 -d 700ms", 0);
    assert_eq!((run.figure("requests.ok"), run.figure("requests.cut_off")), (3.0, 0.0));
}

#[test]
fn the_warm_up_is_staggered_and_continues_into_the_measurement() {
    // The longest warm-up request ends only after the measurement has begun. A drain between the two
    // phases would block that.
    let measured = AtomicUsize::new(0);
    let all_four = Barrier::new(4);
    let mock = Mock::start(move |request, response| {
        if request.is_measured() {
            measured.fetch_add(1, SeqCst);
        } else {
            all_four.wait();
        }
        if request.body["max_tokens"] != 8 || wait_until(|| measured.load(SeqCst) > 0) {
            response.complete(0)
        } else {
            response.close_connection()
        }
    });
    let run = Run::against(&mock.url, "-c 4 -n 12 --output-tokens 8", 0);
    let warmups: Vec<_> = run
        .records()
        .iter()
        .filter(|record| record["phase"] == "warmup")
        .map(|record| figure(record, "output_tokens"))
        .collect();
    assert_eq!(
        (warmups, run.figure("peak_in_flight"), run.figure("total_output_tokens")),
        (vec![2.0, 4.0, 6.0, 8.0], 4.0, 96.0)
    );
}

#[test]
fn a_ramp_opens_slots_one_by_one() {
    // No slot is reused before the last slot has opened.
    let arrived = AtomicUsize::new(0);
    let mock = Mock::start(move |_, response| {
        arrived.fetch_add(1, SeqCst);
        wait_until(|| arrived.load(SeqCst) >= 4);
        response.complete(0);
    });
    let records = Run::against(&mock.url, "-c 4 --ramp 200ms -n 1", 0).records();
    assert_eq!(
        records.iter().take(4).map(|record| figure(record, "planned_us")).collect::<Vec<_>>(),
        [0.0, 5e4, 1e5, 1.5e5]
    );
}

#[test]
fn requests_differ_between_runs_but_not_between_thread_counts() {
    let sent = |flags: &str| {
        let mock = Mock::healthy();
        let run = Run::against(
            &mock.url,
            &format!("--rate 500 -n 40 --input-tokens 64..256 --seed 7 {flags}"),
            0,
        );
        let planned: Vec<_> =
            run.records().iter().map(|record| record["planned_us"].clone()).collect();
        (mock.load().into_iter().map(|request| request.bytes).collect::<HashSet<_>>(), planned)
    };
    let one = sent("--salt s --threads 1");
    let eight = sent("--salt s --threads 8");
    let other = sent("");
    assert!(one == eight && one.0.len() == 40 + 40);
    assert!(one.0.is_disjoint(&other.0) && one.1 == other.1);
}

#[test]
fn lists_give_one_cell_for_each_combination() {
    let run = Run::against(
        &Mock::healthy().url,
        "-c 1,2 --input-tokens 64,1k --output-tokens 2,3 -n 2",
        0,
    );
    assert_eq!((run.cells().len(), run.results["curves"].as_array().unwrap().len()), (8, 4));
    run.output.says("input output concurrency");
}

#[test]
fn too_few_requests_to_fill_the_slots_get_a_warning() {
    let run = Run::against(&Mock::healthy().url, "-c 8,16 -n 2", 0);
    assert!(run.warns("load_not_reached") && run.results["curves"][0]["sweet_spot"].is_null());
}

#[test]
fn a_client_that_is_starved_of_cpu_gets_a_warning() {
    let mock = Mock::start(|request, response| {
        response.complete(if request.is_measured() { 20 } else { 0 })
    });
    let place = Place::new();
    let client =
        place.spawn(&format!("run --url {} -c 4 -n 4 --output-tokens 60 --json", mock.url));
    assert!(wait_until(|| !mock.measured().is_empty()));
    for _ in 0..6 {
        client.signal(Signal::STOP);
        sleep(150);
        client.signal(Signal::CONT);
        sleep(20);
    }
    client.wait().exits(0).says("client_bound").says("of reads held several events");
}

#[test]
fn the_open_file_limit_is_raised_or_refused_before_any_load() {
    let (mock, peak) = counting(1000);
    let arguments = format!(
        "run --url {} -c 1000 -n 1000 --input-tokens 64 --output-tokens 1 --timeout 60s",
        mock.url
    );
    Place::new()
        .spawn_after("ulimit -n 256", &arguments)
        .wait()
        .exits(2)
        .says("the hard limit is 256");
    assert_eq!(mock.seen.connections.load(SeqCst), 0);
    Place::new().spawn_after("ulimit -Sn 256", &arguments).wait().exits(0).says("1,000/0");
    assert_eq!(peak.load(SeqCst), 1000);
}
