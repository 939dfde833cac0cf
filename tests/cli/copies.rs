//! Copies of one server, each on its own GPUs, and servers that are slower than the others.

use crate::mock::wait_until;
use crate::recorded::{Server, Trouble, record};
use crate::support::{Place, figure, warns};
use crate::telemetry::stand_in;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::path::Path;

fn plan(server: &str) -> Place {
    let place = Place::new();
    let script =
        "echo $$ > pid-$CUDA_VISIBLE_DEVICES; exec {{inferload}} sim --port {{port}} --step 5ms";
    place.write(
        "plan.toml",
        format!("output-tokens = 4\n[server]\ncommand = ['sh', '-c', '{script}']\n{server}"),
    );
    place
}

fn is_running(place: &Place, gpu: u32) -> bool {
    Path::new("/proc").join(place.read(&format!("pid-{gpu}")).trim()).exists()
}

#[test]
fn each_copy_gets_its_own_group_of_the_visible_gpus() {
    let groups = |shell: &str, server: &str| {
        let listed = plan(server)
            .spawn_after(shell, "run plan.toml --dry-run --json")
            .wait()
            .exits(0)
            .json();
        let servers = listed["servers"].as_array().unwrap().iter();
        Value::from_iter(
            servers.map(|it| json!([it["env"]["CUDA_VISIBLE_DEVICES"], it["env"]["NAME"]])),
        )
    };
    let server = "copies = 2\ngpus-per-copy = 2\nenv.NAME = '{{copy}} on {{copy-gpus}}'";
    assert_eq!(groups("true", server), json!([["0,1", "0 on 0,1"], ["2,3", "1 on 2,3"]]));
    assert_eq!(
        groups("export CUDA_VISIBLE_DEVICES=4,5,6,7", server),
        json!([["4,5", "0 on 4,5"], ["6,7", "1 on 6,7"]])
    );
}

#[test]
fn impossible_copies_are_refused_with_their_line() {
    for (server, remedy) in [
        ("copies = 0", "whole number"),
        ("gpus-per-copy = 2", "add copies"),
        ("copies = 3\nenv.CUDA_VISIBLE_DEVICES = '0,1'", "need 3 GPUs"),
    ] {
        plan(server).inferload("run plan.toml").exits(2).says("line 4").says(remedy);
    }
    let place = Place::new();
    place.write("plan.toml", "url = 'localhost:8000'\n[server]\ncommand = ['serve']\ncopies = 2");
    place.inferload("run plan.toml").exits(2).says("its own port");
}

#[test]
fn eight_copies_are_measured_each_on_its_gpu_and_a_missing_gpu_is_named() {
    let place = plan("copies = 8");
    let machine = stand_in("b300 STAND_IN_FAULT=seven");
    let output = place.spawn_after(&machine, "run plan.toml -n 4 --require-healthy -o out").wait();
    output.exits(1).says("GPU 7 is missing");
    let results = place.json("out/results.json");
    assert_eq!(results["together"][0]["cells"].as_array().unwrap().len(), 8);
    for cell in
        results["cells"].as_array().unwrap().iter().filter(|it| it["labels"]["on_gpu"] != "7")
    {
        assert_eq!(cell["gpu"]["count"], 1);
        assert_eq!(
            cell["gpu"]["devices"][0]["index"].to_string(),
            cell["labels"]["on_gpu"].as_str().unwrap()
        );
    }
    assert!((0..8).all(|gpu| !is_running(&place, gpu)));
}

#[test]
#[ignore = "needs real time"]
fn the_clock_of_a_copy_is_compared_with_the_other_copies() {
    let place = plan("copies = 4");
    let machine = stand_in("b300 STAND_IN_FAULT=slower-than-others");
    let output = place.spawn_after(&machine, "run plan.toml -d 2s --sample-every 40ms").wait();
    output
        .exits(0)
        .says("GPU 3 ran at 1,600 MHz under load, while the other GPUs ran at 2,000 MHz");
}

#[test]
fn no_copy_outlives_a_signal() {
    for signal in [Signal::INT, Signal::KILL] {
        let place = plan("copies = 8");
        let process = place.spawn("run plan.toml -d 10m -o out");
        let has_records = |cell: &std::fs::DirEntry| {
            cell.path().join("requests.jsonl").metadata().is_ok_and(|it| it.len() > 0)
        };
        let loaded = || {
            std::fs::read_dir(place.path("out/cells"))
                .into_iter()
                .flatten()
                .flatten()
                .filter(has_records)
                .count()
        };
        assert!(wait_until(|| loaded() == 8));
        assert!((0..8).all(|gpu| is_running(&place, gpu)));
        process.signal(signal);
        process.wait();
        assert!(wait_until(|| (0..8).all(|gpu| !is_running(&place, gpu))));
    }
}

/// Records servers at several URLs, with these step times.
fn record_servers(place: &Place, out: &str, steps_ms: &[u64]) {
    let urls =
        (2..=steps_ms.len()).map(|number| format!("--url localhost:{number} ")).collect::<String>();
    let servers = Vec::from_iter(steps_ms.iter().map(|&step_ms| Server::with_step(step_ms)));
    record(place, out, &servers, &format!("{urls} -c 4 -n 80 --output-tokens 16"));
}

#[test]
fn a_server_that_is_over_five_percent_slower_than_the_rest_is_an_outlier() {
    let outliers = |steps_ms: &[u64], exit| {
        let place = Place::new();
        record_servers(&place, "out", steps_ms);
        let results = place.inferload("report out --require-healthy --json").exits(exit).json();
        let cells = results["cells"].as_array().unwrap().iter().enumerate();
        let slow = cells.filter(|(_, cell)| warns(cell, "outlier"));
        let speeds = slow.map(|(index, cell)| {
            (index, (100.0 * figure(cell, "among_others.relative_speed.value")).round())
        });
        (speeds.collect::<Vec<_>>(), results["node"]["checks"][3]["status"].clone())
    };
    assert_eq!(outliers(&[100, 101, 104, 99, 100], 3), (vec![], json!("pass")));
    assert_eq!(outliers(&[100, 100, 109, 100, 100], 1), (vec![(2, 92.0)], json!("fail")));
    // One fast server does not make the others outliers, and a slow majority is still found.
    assert_eq!(outliers(&[100, 80, 100, 100], 3).0, []);
    assert_eq!(outliers(&[100, 125, 125, 125, 100], 1).0, [(1, 80.0), (2, 80.0), (3, 80.0)]);
}

#[test]
fn in_an_open_loop_a_server_with_a_late_first_token_is_an_outlier() {
    let place = Place::new();
    let usual = Server::with_step(20);
    let servers =
        [usual, usual, Server { trouble: Trouble::Delays { which: |_| true, ms: 300 }, ..usual }];
    let flags =
        "--url localhost:2 --url localhost:3 --rate 2 --arrival constant -n 80 --output-tokens 16";
    record(&place, "out", &servers, flags);
    let results = place.inferload("report out --json").exits(0).json();
    let cells = results["cells"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(cells.iter().map(|cell| warns(cell, "outlier"))),
        [false, false, true]
    );
}

#[test]
fn a_resumed_run_measures_every_copy_if_one_copy_did_not_finish() {
    let place = plan("copies = 3");
    let started_at = |flags: &str| {
        let results = place.inferload(&format!("run plan.toml -n 4 -o out --json {flags}")).json();
        let cells = results["cells"].as_array().unwrap().iter();
        Vec::from_iter(cells.map(|cell| (cell["id"].clone(), cell["started_at"].clone())))
    };
    let first = started_at("");
    std::fs::remove_dir_all(place.path("out/cells").join(first[1].0.as_str().unwrap())).unwrap();
    let second = started_at("--resume");
    assert!(second.len() == 3 && second.iter().all(|cell| !first.contains(cell)));
    assert_eq!(started_at("--resume"), second);
}
