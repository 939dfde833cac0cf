//! The plan of one agent session: everything that the main agent and its sub-agents share.

use super::opening::PlannedAction;
use super::text::Text;
use crate::model::agents::History;
use crate::model::record::Requested;
use crate::model::session_plan::SessionPlan;
use crate::protocol::spec::RequestSpec;
use crate::protocol::template::Template;
use crate::workload::cancellation::Cancellation;
use std::sync::Arc;

pub struct Plan {
    pub id: String,
    pub session_plan: SessionPlan,
    pub chains: Vec<Vec<PlannedAction>>,
    pub text: Text,
    pub history: History,
    /// For each call, the number of prompt tokens that earlier prompts already contained. None means the
    /// whole previous prompt.
    pub reusable: Vec<Option<u32>>,
    /// The reusable tokens of a call when no earlier call of its session was sent.
    pub common_tokens: u32,
    /// The input tokens that the session's images add to each call.
    pub image_tokens: u32,
    pub template: Arc<Template>,
    /// The settings that all the session's requests share. `requested` holds the values that all their
    /// records share.
    pub spec: RequestSpec,
    pub requested: Requested,
    /// The seed from which each request's sampling seed is derived. None without `--request-seeds`.
    pub seed: Option<u64>,
    pub cancellation: Option<Cancellation>,
}
