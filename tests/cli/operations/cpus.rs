//! `--cpus` keeps the client's workers apart from a server, and from each other.

use super::SHORT;
use crate::mock::{Mock, wait_until};
use crate::support::{Place, Run};
use rustix::thread::{CpuSet, sched_getaffinity};

fn our_cpus() -> Vec<String> {
    let set = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu.to_string()).collect()
}

/// The CPUs that a process or thread may use, from its `status` file.
fn allowed(status: &str) -> Vec<String> {
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        first.parse::<usize>().unwrap()..=last.parse().unwrap()
    };
    list.unwrap().trim().split(',').flat_map(range).map(|cpu| cpu.to_string()).collect()
}

#[test]
fn a_started_server_gets_the_other_cpus_or_a_warning_says_that_it_has_none() {
    let run_on = |cpus: &[String]| {
        let place = Place::new();
        let script = "cat /proc/self/status > status; exec $0 sim --port $1";
        let command = format!(r#"["sh", "-c", "{script}", "{{{{inferload}}}}", "{{{{port}}}}"]"#);
        place.write("plan.toml", format!("server.command = {command}"));
        Run::at(place, &format!("plan.toml {SHORT} --cpus {}", cpus.join(",")), 0)
    };
    let cpus = our_cpus();
    run_on(&cpus).output.says("no CPU for the server");
    if cpus.len() > 1 {
        assert_eq!(allowed(&run_on(&cpus[..1]).place.read("status")), cpus[1..]);
    }
}

#[test]
fn the_workers_of_several_servers_are_spread_over_the_cpus() {
    let cpus = our_cpus();
    let [first, second, ..] = &cpus[..] else { return };
    let mocks = [(); 2].map(|()| Mock::start(|_, response| response.fall_silent()));
    let place = Place::new();
    let urls = format!("--url {} --url {}", mocks[0].url, mocks[1].url);
    let _client =
        place.spawn_after("echo $$ > pid", &format!("run {urls} {SHORT} --cpus {first},{second}"));
    assert!(wait_until(|| mocks.iter().all(|mock| !mock.load().is_empty())));
    let threads = std::fs::read_dir(format!("/proc/{}/task", place.read("pid").trim())).unwrap();
    let mut pinned = Vec::new();
    for thread in threads {
        if let Ok(status) = std::fs::read_to_string(thread.unwrap().path().join("status"))
            && let [only] = &allowed(&status)[..]
        {
            pinned.push(only.clone());
        }
    }
    assert!(pinned.len() == 2 && pinned.contains(first) && pinned.contains(second), "{pinned:?}");
}
