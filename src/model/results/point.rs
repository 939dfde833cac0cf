//! A load, by the numbers that users give.

use serde::Serialize;

/// A load level, as a concurrency or a request rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Point {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
}
