//! Why a cell has no value for a figure.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missing {
    NoSuccess,
    NoAnswer,
    NoCacheCounts,
    GroupedSteps,
    /// The cell had no fixed length, so it did not drain. A cell that drains has steps without prefill.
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
