//! A calibration as a table and its answer.

use super::table::Need::{Essential, Spare};
use super::table::Table;
use super::text::paragraph;
use crate::analysis::accuracy::{Calibration, Ceiling, Stage};
use crate::model::results::distribution::Distribution;
use crate::model::text::{count, number, percent};

pub fn terminal(calibration: &Calibration) -> String {
    let heading =
        "One worker thread against the simulator, over loopback · times in µs, as p50 / p99";
    let table = table(&calibration.stages).terminal();
    let sentences: String = sentences(calibration).iter().map(|text| paragraph(text)).collect();
    format!("{heading}\n\n{table}\n{sentences}")
}

fn table(stages: &[Stage]) -> Table {
    let column = |text: fn(&Stage) -> Option<String>| stages.iter().map(text);
    let mut table = Table::default();
    table.figures("load", Essential, column(load));
    table.figures("events/s", Essential, column(|stage| stage.events_per_s.map(number)));
    table.figures("TTFT error", Essential, column(|stage| pair(stage.ttft_error_ms)));
    table.figures("gap error", Essential, column(|stage| pair(stage.gap_error_ms)));
    table.figures("send lag", Essential, column(|stage| pair(stage.send_lag_ms)));
    table.figures("CPU", Spare(1), column(|stage| stage.busiest_thread_share.map(percent)));
    table.words("", column(|stage| stage.doubts.first().map(|doubt| format!("← {doubt}"))));
    table
}

fn load(stage: &Stage) -> Option<String> {
    match (stage.rate, stage.turns) {
        (Some(rate), _) => Some(format!("{rate}/s")),
        (None, Some(_)) => Some(format!("{} long", stage.concurrency?)),
        (None, None) => Some(count(stage.concurrency?.into())),
    }
}

fn pair(times_ms: Option<Distribution>) -> Option<String> {
    times_ms.map(|times| format!("{} / {}", micros(times.p50), micros(times.p99)))
}

fn micros(ms: f64) -> String {
    count((ms * 1e3).round() as u64)
}

fn sentences(Calibration { stages, ceiling }: &Calibration) -> Vec<String> {
    let mut sentences = vec![answer(ceiling.as_ref())];
    if let Some((rate, lag)) = stages.iter().find_map(|stage| stage.rate.zip(stage.send_lag_ms)) {
        let p50 = micros(lag.p50);
        let p99 = micros(lag.p99);
        sentences.push(format!(
            "At {rate} requests a second, sends leave {p50} µs late, and {p99} µs at p99."
        ));
    }
    if let Some(turns) = stages.iter().find_map(|stage| stage.turns) {
        sentences.push(format!(
            "The long load is conversations of {turns} large turns. Its TTFT error is mostly the \
             time of the upload, and is not held against it."
        ));
    }
    if stages.iter().any(|stage| stage.timestamp_source == Some("process")) {
        sentences.push(
            "This kernel gives no receive stamps, so any delay in the client is in the figures."
                .to_owned(),
        );
    }
    if stages.iter().any(|stage| !stage.doubts.is_empty()) {
        sentences.push(
            "A row is marked if p99 error passes 1 ms of TTFT or a tenth of a gap, or the client \
             falls behind. Other work on this host can cause that: try --cpus with an idle core."
                .to_owned(),
        );
    }
    sentences
}

fn answer(ceiling: Option<&Ceiling>) -> String {
    let Some(ceiling) = ceiling else {
        return "This host cannot be trusted even at the lightest load.".to_owned();
    };
    let rate = rough(ceiling.events_per_s);
    let verified = rough(ceiling.verified_events_per_s);
    let basis = if ceiling.reached {
        "The next load up was in doubt.".to_owned()
    } else {
        format!(
            "That is estimated from its CPU time: it was right at {verified}, the most that was \
             reached here."
        )
    };
    format!(
        "Trust this host up to about {rate} token events a second for each worker thread. {basis}"
    )
}

/// Rounded down to two digits, which are all that a short test can tell.
fn rough(rate: f64) -> String {
    let unit = 10f64.powf((rate.max(10.0).log10() - 1.0).floor());
    number((rate / unit).floor() * unit)
}
