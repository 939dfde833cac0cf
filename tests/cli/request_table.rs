//! `requests.csv`.

use crate::mock::Mock;
use crate::support::{Place, Run, figure};
use std::collections::HashMap;

fn table(place: &Place, folder: &str) -> Vec<HashMap<String, String>> {
    let text = place.read(&format!("{folder}/requests.csv"));
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_table_has_a_row_for_each_measured_request_and_text_stays_text() {
    let mock = Mock::start(|request, response| match request.index() {
        Some(1) => response.page(503, "busy, \"try\"\nlater"),
        _ => response.complete(1),
    });
    let place = Place::new();
    place.write("a.jsonl", r#"{"prompt": "Why?", "category": "=1+1", "id": "질문"}"#);
    let flags = format!(
        "--url {} --dataset a.jsonl -c 1,2 -n 3 --warmup 2 --output-tokens 3 --label status=new",
        mock.url
    );
    let run = Run::at(place, &flags, 0);
    let rows = table(&run.place, "out");
    assert_eq!(rows.len(), 6);
    assert!(run.place.read("out/requests.csv").starts_with("\u{feff}cell,"));

    let record = &run.measured()[0];
    let first = &rows[0];
    let texts = [
        "cell",
        "concurrency",
        "rate",
        "status",
        "label_status",
        "model",
        "category",
        "row",
        "output_tokens",
    ];
    let cell = run.cell()["id"].as_str().unwrap();
    assert_eq!(
        texts.map(|name| &first[name]),
        [cell, "1", "", "ok", "new", "mock", "'=1+1", "질문", "3"]
    );
    let events_ms = |event: usize| figure(record, &format!("events_us.{event}")) / 1e3;
    let near =
        |name: &str, expected: f64| (first[name].parse::<f64>().unwrap() - expected).abs() < 1e-5;
    assert!(
        near("ttft_ms", events_ms(0)) && near("tpot_ms", (events_ms(2) - events_ms(0)) / 2.0),
        "{first:?}"
    );
    let [start, sent] = [run.cell()["started_at"].as_str().unwrap(), &first["sent_at"]]
        .map(|time| time.parse::<jiff::Timestamp>().unwrap());
    assert_eq!(start.duration_until(sent).as_micros() as f64, figure(record, "sent_us"));

    let failed = &rows[1];
    assert_eq!(
        ["status", "http_status", "ttft_ms", "e2e_ms"].map(|name| &failed[name]),
        ["failed", "503", "", ""]
    );
    assert!(failed["error"].contains("busy, \"try\" later"), "{failed:?}");

    run.place.spawn_after("cp -r out again", "report out again -o joined").wait().exits(0);
    assert_eq!(table(&run.place, "joined").len(), 12);
}
