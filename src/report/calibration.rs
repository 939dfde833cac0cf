//! Shows a calibration as a table and a result.

use super::table::Need::{Essential, Spare};
use super::table::Table;
use super::terminal;
use super::wording::calibration as wording;
use super::wording::calibration::micros;
use crate::analysis::accuracy::{Calibration, Stage};
use crate::model::results::distribution::Distribution;
use crate::model::text::{count, number, percent};

pub fn terminal(calibration: &Calibration) -> String {
    let heading = "One worker thread and the simulator, over loopback · times in µs, as p50 / p99";
    let table = terminal::table(&table(&calibration.stages));
    let conclusion = terminal::conclusion(
        &wording::result(calibration.ceiling.as_ref()),
        &wording::findings(calibration),
    );
    format!("{heading}\n\n{table}\n{conclusion}")
}

fn table(stages: &[Stage]) -> Table {
    let column = |text: fn(&Stage) -> Option<String>| stages.iter().map(text);
    let mut table = Table::default();
    table.figures("load", Essential, column(load));
    table.figures("events/s", Essential, column(|stage| stage.events_per_s.map(number)));
    table.figures("TTFT error", Essential, column(|stage| p50_and_p99(stage.ttft_error_ms)));
    table.figures("gap error", Essential, column(|stage| p50_and_p99(stage.gap_error_ms)));
    table.figures("send lag", Essential, column(|stage| p50_and_p99(stage.send_lag_ms)));
    table.figures("CPU", Spare(1), column(|stage| stage.busiest_thread_share.map(percent)));
    table.words(
        "",
        column(|stage| stage.faults.first().map(|reason| format!("← {}", wording::fault(*reason)))),
    );
    table
}

fn load(stage: &Stage) -> Option<String> {
    match (stage.rate, stage.turns) {
        (Some(rate), _) => Some(format!("{rate}/s")),
        (None, Some(_)) => Some(format!("{} long", stage.concurrency?)),
        (None, None) => Some(count(stage.concurrency?.into())),
    }
}

fn p50_and_p99(times_ms: Option<Distribution>) -> Option<String> {
    times_ms.map(|times| format!("{} / {}", micros(times.p50), micros(times.p99)))
}
