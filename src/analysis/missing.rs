//! Why figures that are null could not be measured.

use crate::model::metric::{CACHE_HITS, E2E, ITL, TIME_TO_ANSWER, TPOT, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::missing::Missing;
use std::collections::BTreeMap;

/// The reason for each missing figure, by the figure's name in `results.json`.
pub fn reasons(cell: &CellResult) -> BTreeMap<&'static str, Missing> {
    let mut missing = BTreeMap::new();
    let mut explain = |name, reason| {
        missing
            .insert(name, if cell.figures.requests.ok == 0 { Missing::NoSuccess } else { reason });
    };
    let no_decoding = why_decoding_is_unseen(cell);
    let of_metrics = [
        // Every request that succeeded has an E2E.
        (&E2E, Missing::NoSuccess),
        (&TTFT, no_decoding),
        (&TPOT, no_decoding),
        (&ITL, no_decoding),
        (
            &TIME_TO_ANSWER,
            if cell.settings.work.makes_tokens() { Missing::NoAnswer } else { no_decoding },
        ),
        (&CACHE_HITS, Missing::NoCacheCounts),
    ];
    for (metric, reason) in of_metrics {
        if metric.value(cell).is_none() {
            explain(metric.key, reason);
        }
    }
    if cell.figures.stream.step_ms.is_none() {
        explain("step_ms", no_decoding);
    }
    if cell.stall_share.is_none() {
        let no_clean_step = if cell.has_grouped_tokens() {
            Missing::GroupedSteps
        } else if cell.purpose.is_some() {
            Missing::AlwaysPrefilling
        } else {
            Missing::TooFewCleanSteps
        };
        let has_steps = cell.figures.stream.itl_ms.is_some();
        explain("stall_share", if has_steps { no_clean_step } else { no_decoding });
    }
    if cell.time_spent.is_none() {
        explain("time_spent", no_decoding);
    }
    if cell.server.metrics.is_none() {
        explain("server.metrics", Missing::NoMetrics);
    }
    if cell.gpu.is_none() {
        explain("gpu", Missing::NoGpu);
    }
    if cell.speculation.is_none() {
        explain("speculation", Missing::NoDrafts);
    }
    if cell.steady.is_none() {
        explain("steady", Missing::NotSteady);
    }
    if cell.margin_of_error.is_none() {
        explain("precision", Missing::TooFewRequests);
    }
    missing
}

fn why_decoding_is_unseen(cell: &CellResult) -> Missing {
    let replies = cell.figures.replies;
    if !cell.settings.work.makes_tokens() {
        Missing::NoOutputTokens
    } else if !cell.is_streamed() {
        Missing::NotStreamed
    } else if replies.buffered > 0 {
        Missing::Buffered
    } else if replies.steps_unseen > 0 {
        Missing::UnsentTokens
    } else {
        Missing::OneEventPerReply
    }
}
