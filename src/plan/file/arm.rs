//! The settings of one server start.

use crate::model::cell::Labels;
use crate::model::launch::Launch;
use crate::plan::mix::ClassSettings;
use crate::plan::settings::Settings;

/// One combination of one scenario's matrix.
pub struct Arm {
    pub labels: Labels,
    pub settings: Settings,
    pub launch: Option<Launch>,
    /// Empty unless its cells send a mix.
    pub mix: Vec<ClassSettings>,
    /// That of the whole plan.
    pub title: Option<String>,
}

impl Arm {
    /// That of a command line.
    pub fn new(settings: Settings) -> Self {
        Self { labels: Labels::new(), settings, launch: None, mix: Vec::new(), title: None }
    }
}
