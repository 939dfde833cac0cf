//! The result of `inferload calibrate`.

use super::statement::Statement;
use crate::analysis::accuracy::{Calibration, Ceiling, Fault};
use crate::model::text::{count, number};

pub fn fault(fault: Fault) -> &'static str {
    match fault {
        Fault::RequestsFailed => "requests failed",
        Fault::NothingFinished => "no request finished",
        Fault::TtftError => "TTFT error",
        Fault::GapError => "gap error",
        Fault::FellBehind => "fell behind",
    }
}

pub fn micros(ms: f64) -> String {
    count((ms * 1e3).round() as u64)
}

pub fn result(ceiling: Option<&Ceiling>) -> Statement {
    let Some(ceiling) = ceiling else {
        return Statement::new("Result", "This host is not accurate, even at the lowest load.");
    };
    let basis = match ceiling.reached {
        true => "The next higher load was not accurate.".to_owned(),
        false => format!(
            "This is an estimate from CPU time. The highest tested rate was {} events per second.",
            rough(ceiling.verified_events_per_s)
        ),
    };
    Statement::new(
        "Result",
        format!(
            "This host is accurate up to about {} token events per second, for each worker \
             thread. {basis}",
            rough(ceiling.events_per_s)
        ),
    )
}

pub fn findings(Calibration { stages, .. }: &Calibration) -> Vec<Statement> {
    let lag = stages.iter().find_map(|stage| stage.rate.zip(stage.send_lag_ms));
    let all = [
        lag.map(|(rate, lag)| {
            Statement::new(
                "Send lag",
                format!(
                    "At {rate} requests per second, requests leave {} µs late ({} µs at p99).",
                    micros(lag.p50),
                    micros(lag.p99)
                ),
            )
        }),
        stages.iter().find_map(|stage| stage.turns).map(|turns| {
            Statement::new(
                "Long load",
                format!(
                    "The long load has conversations of {turns} large turns. Its TTFT error is \
                     mostly upload time, and does not count."
                ),
            )
        }),
        stages.iter().any(|stage| stage.timestamp_source == Some("process")).then(|| {
            Statement::new(
                "Timestamps",
                "This kernel gives no receive timestamps, so the figures include any delay in the \
                 client.",
            )
        }),
        stages.iter().any(|stage| !stage.faults.is_empty()).then(|| {
            Statement::new(
                "Marked rows",
                "A row is marked if the client falls behind, or if the p99 error exceeds 1 ms of \
                 TTFT or 10% of a gap.",
            )
            .advise("Other programs on this host can cause errors. Try --cpus with an idle core.")
        }),
    ];
    all.into_iter().flatten().collect()
}

/// Rounded down to two digits, which is all that a short test can show.
fn rough(rate: f64) -> String {
    let unit = 10f64.powf((rate.max(10.0).log10() - 1.0).floor());
    number((rate / unit).floor() * unit)
}
