//! How an output check sends its probes, to a real server or to a model server.

use crate::model::output_check::CheckLoad;
use crate::model::outputs::{GreedyReply, Reference};
use crate::workload::probes::Probe;
use anyhow::Result;

/// A reply to a probe.
#[derive(Clone, Default)]
pub struct ProbeReply {
    /// The reply's answer, without any reasoning.
    pub said: GreedyReply,
    pub has_reasoned: bool,
    pub logprobs: Option<Reference>,
}

/// A reply, or the error that the request got.
pub type Outcome = Result<ProbeReply, String>;

pub trait Prober {
    /// The context length in tokens, for a request and its reply together. None if the server does not report
    /// it.
    fn context(&self) -> Option<u64>;
    /// Sends a probe while the server has no other load, and asks for log-probabilities.
    fn send_alone(&mut self, probe: &Probe, limit: u32) -> Outcome;
    /// Sends each probe with its token limit, under this load. The outcome is None if time ran out for the
    /// probe.
    fn send_under_load(
        &mut self,
        load: CheckLoad,
        probes: &[(Probe, u32)],
    ) -> Result<Vec<Option<Outcome>>>;
}
