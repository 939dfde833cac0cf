//! The plan of one agent's session: all that the agent and its sub-agents share.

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
    /// For each call, the tokens that earlier prompts had. None stands for all of the one before.
    pub reusable: Vec<Option<u32>>,
    /// The part of that which a call has if no earlier one of its session was sent.
    pub common_tokens: u32,
    /// The input tokens that the session's images add to each call.
    pub image_tokens: u32,
    pub template: Arc<Template>,
    /// What all its requests and their records have.
    pub spec: RequestSpec,
    pub requested: Requested,
    /// It fixes their sampling seeds, if they have any.
    pub seed: Option<u64>,
    pub cancellation: Option<Cancellation>,
}
