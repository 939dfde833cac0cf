//! Why figures that are null could not be measured.

use crate::model::metric::{CACHE_HITS, E2E, ITL, TIME_TO_ANSWER, TPOT, TTFT};
use crate::model::results::cell::CellResult;
use std::collections::BTreeMap;

const NO_SUCCESS: &str = "no request succeeded";

/// By the name of each figure in `results.json`.
pub fn reasons(cell: &CellResult) -> BTreeMap<&'static str, &'static str> {
    let mut missing = BTreeMap::new();
    let mut explain = |name, reason| {
        missing.insert(name, if cell.figures.requests.ok == 0 { NO_SUCCESS } else { reason });
    };
    let no_decoding = why_decoding_is_unseen(cell);
    let of_metrics = [
        // Every request that succeeded has one.
        (&E2E, ""),
        (&TTFT, no_decoding),
        (&TPOT, no_decoding),
        (&ITL, no_decoding),
        (
            &TIME_TO_ANSWER,
            if cell.settings.work.makes_tokens() {
                "no reply reached an answer"
            } else {
                no_decoding
            },
        ),
        (&CACHE_HITS, "the server does not report cached tokens"),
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
            "the server sends several steps' tokens in one event, as with --stream-interval"
        } else if cell.purpose.is_some() {
            "nearly every step had a prefill in it; with --requests the cell drains, and so shows \
             some that have none"
        } else {
            "too few steps were free of prefill to show what one takes; longer replies give more"
        };
        let has_steps = cell.figures.stream.itl_ms.is_some();
        explain("stall_share", if has_steps { no_clean_step } else { no_decoding });
    }
    if cell.time_spent.is_none() {
        explain("time_spent", no_decoding);
    }
    if cell.server.metrics.is_none() {
        explain(
            "server.metrics",
            "the server has no /metrics; llama.cpp needs --metrics, SGLang --enable-metrics, and a router --metrics-url",
        );
    }
    if cell.gpu.is_none() {
        explain(
            "gpu",
            "no GPU of the server's is visible from here; --dcgm-url reads a remote one",
        );
    }
    if cell.speculation.is_none() {
        explain("speculation", "the server reported no drafts");
    }
    if cell.steady.is_none() {
        explain(
            "steady",
            "the cell was too short to reach a steady state; raise --requests or --duration",
        );
    }
    if cell.precision.is_none() {
        explain("precision", "the cell had too few requests to show how far its figures vary");
    }
    missing
}

fn why_decoding_is_unseen(cell: &CellResult) -> &'static str {
    let replies = cell.figures.replies;
    if !cell.settings.work.makes_tokens() {
        "this API makes no tokens"
    } else if !cell.is_streamed() {
        "the replies were not streamed"
    } else if replies.buffered > 0 {
        "the replies were buffered"
    } else if replies.steps_unseen > 0 {
        "the server sent no events for tokens inside characters, or for reasoning that it summarised"
    } else {
        "no reply had a second token event"
    }
}
