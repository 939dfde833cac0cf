//! Every accepted flag has an effect.

use super::SHORT;
use crate::mock::Mock;
use crate::support::{Place, Run, Sim};

fn columns(csv: &str) -> Vec<&str> {
    csv.lines().next().unwrap().split(',').collect()
}

#[test]
fn a_flag_that_could_have_no_effect_is_refused() {
    for (flags, remedy) in [
        ("--think-time 1s", "give --turns"),
        ("--think-time 1s --dataset builtin", "give --turns"),
        ("--api messages --event-counts", "--api chat or completions"),
    ] {
        Place::new().inferload(&format!("run --sim -n 1 {flags}")).exits(2).says(remedy);
    }
}

#[test]
fn request_ids_have_their_prefix() {
    let mock = Mock::healthy();
    Run::against(&mock.url, &format!("{SHORT} --request-id-prefix night7_"), 0);
    assert!(
        mock.load().len() >= 2
            && mock.load().iter().all(|request| request.id().unwrap().starts_with("night7_"))
    );
}

#[test]
fn a_result_file_may_not_overwrite_a_file_of_the_run() {
    let (place, mock) = (Place::new(), Mock::healthy());
    std::fs::create_dir(place.path("out")).unwrap();
    let flags = "--save-result --result-dir out --result-filename run.json -o out";
    place
        .inferload(&format!("run --url {} {SHORT} {flags}", mock.url))
        .exits(2)
        .says("would overwrite");
    assert!(mock.load().is_empty());
}

#[test]
fn a_label_with_the_name_of_a_column_gets_its_own_column() {
    let labels = "--label server=node7 --label status=new --label rate=low --label repeat=twice";
    let csv =
        Run::at(Place::new(), &format!("--sim {SHORT} {labels}"), 0).place.read("out/results.csv");
    for (name, value) in
        [("server", "node7"), ("status", "new"), ("rate", "low"), ("repeat", "twice")]
    {
        assert!(
            columns(&csv).contains(&format!("label_{name}").as_str()) && csv.contains(value),
            "{csv}"
        );
    }
}

#[test]
fn one_report_distinguishes_runs_under_two_apis() {
    let (place, sim) = (Place::new(), Sim::start(""));
    for api in ["chat", "messages"] {
        place.inferload(&format!("run --url {} --api {api} {SHORT} -o {api}", sim.url)).exits(0);
    }
    place.inferload("report chat messages -o both").exits(0).says("api");
    assert!(columns(&place.read("both/results.csv")).contains(&"api"));
    assert!(!columns(&place.read("chat/results.csv")).contains(&"api"));
}

#[test]
fn the_latest_title_is_used() {
    let (place, mock) = (Place::new(), Mock::healthy());
    let has_title = |folder: &str, title: &str| {
        place.read(&format!("{folder}/report.html")).contains(&format!("<title>{title}"))
    };
    place.write("plan.toml", "title = \"From the plan\"");
    let run = format!("run plan.toml --url {} {SHORT} -o out", mock.url);
    place.inferload(&run).exits(0);
    assert!(has_title("out", "From the plan"));
    place.inferload(&format!("{run} --resume --title Resumed")).exits(0);
    assert!(has_title("out", "Resumed"));
    place.inferload("report out --title Reported").exits(0);
    place.inferload("report out -o other").exits(0);
    assert!(has_title("other", "Reported"));
}
