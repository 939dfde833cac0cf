//! The machine that sent the load.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub system: String,
    pub cpu: Option<String>,
    pub cores: usize,
    pub memory_gb: Option<f64>,
}
