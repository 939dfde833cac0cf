//! Whether the server stops work on a request whose client has gone.

use super::answer::Answer;
use crate::model::folder::CellStatus;
use crate::model::results::cancellation::{Cancellation, Evidence};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::text::{count, counted};

pub struct HangUps;

impl Answer for HangUps {
    /// Of the level that tells most: one at which work was not freed, or else any at which it was.
    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let all = typical
            .filter(|cell| cell.status == CellStatus::Ok)
            .filter_map(|cell| Some((cell, cell.cancellation?)));
        let telling =
            all.max_by_key(|(_, it)| (it.freed.map(|freed| !freed), it.evidence.is_some()));
        Vec::from_iter(telling.map(|(cell, cancellation)| sentence(cell, cancellation)))
    }
}

fn sentence(cell: &CellResult, cancellation: Cancellation) -> String {
    let Cancellation { before_first_token, after_first_token, freed, evidence } = cancellation;
    let load = cell.settings.load.describe();
    if before_first_token + after_first_token == 0 {
        return format!(
            "At {load} no request was cancelled: there were too few, or their replies ended first."
        );
    }
    let verdict = match freed {
        Some(true) => "The server stops generating for cancelled requests, and frees their work",
        Some(false) => "The server ignores hang-ups, and goes on generating for cancelled requests",
        None => "Whether the server stops generating for cancelled requests is inconclusive",
    };
    format!(
        "{verdict}. At {load} the client hung up on {}, {} of them before the first token; {}.",
        counted(before_first_token + after_first_token, "request"),
        count(before_first_token),
        reason(evidence, freed)
    )
}

fn reason(evidence: Option<Evidence>, freed: Option<bool>) -> String {
    match evidence {
        Some(Evidence::Metrics { tokens_left, tokens_made }) => format!(
            "of the {} tokens that cancelled replies had to come, the server's metrics count {}{}",
            count(tokens_left.round() as u64),
            count(tokens_made.round() as u64),
            if freed.is_none() {
                ". It may stop late, which longer replies would show"
            } else {
                ""
            }
        ),
        None => {
            "only the server's own count of tokens can show that. Turn on its metrics (llama.cpp: \
                 --metrics, SGLang: --enable-metrics), and measure it with no other clients"
                .to_owned()
        }
    }
}
