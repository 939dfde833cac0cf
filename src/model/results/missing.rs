//! Why a cell has no value for a figure.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missing {
    NoSuccess,
    NoAnswer,
    NoCacheCounts,
    GroupedSteps,
    /// A cell of a given length drains, and so has steps without prefill. This cell had no given length.
    AlwaysPrefilling,
    TooFewCleanSteps,
    NoMetrics,
    NoGpu,
    NoDrafts,
    NotSteady,
    TooFewRequests,
    NoOutputTokens,
    NotStreamed,
    Buffered,
    UnsentTokens,
    OneEventPerReply,
}
