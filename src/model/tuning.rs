//! What `inferload tune` saves in `run.json`. The measurements are in the cells.

use super::cell::Labels;
use super::goals::Objective;
use super::record::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

const START_LABEL: &str = "start";

/// The label of the cells of one server start. The starts are numbered from 1.
pub fn start_label(number: usize) -> (String, String) {
    (START_LABEL.to_owned(), format!("start {number}"))
}

/// None unless these are the labels of a cell of a tuning run.
pub fn start_number(labels: &Labels) -> Option<usize> {
    labels.get(START_LABEL)?.strip_prefix("start ")?.parse().ok()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TuningLog {
    /// The user's command, with its secrets hidden.
    pub command: Vec<String>,
    /// The SLO for which the loads were chosen.
    pub slo: Vec<Objective>,
    /// A hash of everything that decides the starts. A resumed run must have the same hash.
    pub setup: String,
    /// The values of `--try` that the user's command does not have.
    pub requested: Vec<Change>,
    /// The starts that have finished, in order. The first start runs the user's command.
    pub starts: Vec<Start>,
    pub is_finished: bool,
}

/// One start of the server.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Start {
    pub stage: Stage,
    /// How the command differs from the user's command. In the search, the last change is the one being tried.
    pub changes: Vec<Change>,
    /// The command with these changes, and with its secrets hidden.
    pub command: Vec<String>,
    /// The time to start the server and to measure it.
    pub duration_s: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Search,
    /// The best command and the user's command are started again. Only these starts give the gain.
    Proof,
}

/// A value for a flag or for an environment variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub name: String,
    pub value: String,
    /// Whether the user asked for this value with `--try`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_requested: bool,
    /// What else the change does to the server.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub side_effect: String,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if self.name.starts_with('-') { ' ' } else { '=' };
        write!(f, "{}{separator}{}", self.name, self.value)
    }
}
