//! A load, by the numbers that users give.

use schemars::JsonSchema;
use serde::Serialize;

/// A load level, as a concurrency or a request rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Point {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
}
