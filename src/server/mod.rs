//! Finding out what a server is, and that it works.

pub mod brief;
pub mod check;
pub mod checked;
mod diagnosis;
pub mod discovery;
pub mod greedy;
mod image_cost;
pub mod prepare;
pub mod speed_check;
pub mod token_counter;

use crate::plan::target::Target;
use crate::transport::Limits;
use std::time::Duration;

/// How long a request may wait between retries in total. Most quotas are per minute, so this outlasts a
/// quota.
const PATIENCE: Duration = Duration::from_secs(90);

/// The limits on a request that is made before the load.
fn limits(target: &Target, reply: Duration) -> Limits {
    Limits { reply, pauses: PATIENCE.max(Duration::from_nanos(target.wait.0)) }
}
