//! A calibration as a table and its answer.

use super::table::Table;
use super::text::paragraph;
use crate::analysis::accuracy::{Calibration, Ceiling, Stage};
use crate::model::results::distribution::Distribution;
use crate::model::text::{count, number, percent};

pub fn terminal(Calibration { stages, ceiling }: &Calibration) -> String {
    let micros = |ms: f64| count((ms * 1e3).round() as u64);
    let pair = |times: Option<Distribution>| {
        times.map(|times| format!("{} / {}", micros(times.p50), micros(times.p99)))
    };
    let column =
        |cell: &dyn Fn(&Stage) -> Option<String>| stages.iter().map(cell).collect::<Vec<_>>();
    let load = |stage: &Stage| {
        stage.rate.map(|rate| format!("{rate}/s")).or(stage.concurrency.map(|c| count(c.into())))
    };
    let mut table = Table::default();
    table.figures("load", 0, column(&load));
    table.figures("events/s", 0, column(&|stage| stage.events_per_s.map(number)));
    table.figures("TTFT error", 0, column(&|stage| pair(stage.ttft_error_ms)));
    table.figures("gap error", 0, column(&|stage| pair(stage.gap_error_ms)));
    table.figures("send lag", 0, column(&|stage| pair(stage.send_lag_ms)));
    table.figures("CPU", 1, column(&|stage| stage.busiest_thread_share.map(percent)));
    table.words("", column(&|stage| stage.doubts.first().map(|doubt| format!("← {doubt}"))));

    let mut sentences = vec![answer(ceiling.as_ref())];
    if let Some((rate, lag)) = stages.iter().find_map(|stage| stage.rate.zip(stage.send_lag_ms)) {
        let (p50, p99) = (micros(lag.p50), micros(lag.p99));
        sentences.push(format!(
            "At {rate} requests a second, sends leave {p50} µs late, and {p99} µs at p99."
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
    format!(
        "One worker thread against the simulator, over loopback · times in µs, as p50 / p99\n\n{}\n{}",
        table.terminal(),
        sentences.iter().map(|text| paragraph(text)).collect::<String>()
    )
}

fn answer(ceiling: Option<&Ceiling>) -> String {
    let Some(ceiling) = ceiling else {
        return "This host cannot be trusted even at the lightest load.".to_owned();
    };
    // Two digits are all that a short test can tell.
    let rough = |rate: f64| {
        let unit = 10f64.powf((rate.max(10.0).log10() - 1.0).floor());
        number((rate / unit).floor() * unit)
    };
    let (rate, verified) = (rough(ceiling.events_per_s), rough(ceiling.verified_events_per_s));
    let basis = if ceiling.reached {
        "The next load up was in doubt.".to_owned()
    } else {
        format!(
            "That is estimated from its CPU time: it was right at {verified}, the most that was reached here."
        )
    };
    format!(
        "Trust this host up to about {rate} token events a second for each worker thread. {basis}"
    )
}
