//! Why a figure has no value.

use crate::model::results::missing::Missing;

pub fn of(missing: Missing) -> &'static str {
    match missing {
        Missing::NoSuccess => "no request succeeded",
        Missing::NoAnswer => "no reply reached an answer",
        Missing::NoCacheCounts => "the server does not report cached tokens",
        Missing::GroupedSteps => {
            "the server sends the tokens of several steps in one event, as with --stream-interval"
        }
        Missing::AlwaysPrefilling => {
            "nearly every step included prefill; give --requests, so that the last steps have none"
        }
        Missing::TooFewCleanSteps => "too few steps were free of prefill; use longer replies",
        Missing::NoMetrics => {
            "the server has no /metrics; llama.cpp needs --metrics, SGLang needs --enable-metrics, \
             and a router needs --metrics-url"
        }
        Missing::NoGpu => {
            "the client cannot see the server's GPUs; for a remote server, give --dcgm-url"
        }
        Missing::NoDrafts => "the server reported no drafts",
        Missing::NotSteady => {
            "the cell was too short to reach a steady state; raise --requests or --duration"
        }
        Missing::TooFewRequests => "the cell had too few requests for a margin of error",
        Missing::NoOutputTokens => "this API generates no tokens",
        Missing::NotStreamed => "the replies were not streamed",
        Missing::Buffered => "the replies were buffered",
        Missing::UnsentTokens => {
            "the server sent no events for some tokens, such as summarized reasoning or parts of \
             one character"
        }
        Missing::OneEventPerReply => "no reply had a second token event",
    }
}
