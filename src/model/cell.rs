//! A cell: one load point on one workload.

use super::load::Load;
use super::span::Span;
use super::work::Work;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

/// Tells apart the cells of servers that are measured at once.
pub const SERVER_LABEL: &str = "url";

pub const SCENARIO_LABEL: &str = "scenario";

pub const MODEL_LABEL: &str = "model";

pub const PRECISION_LABEL: &str = "precision";

/// The two names for the tensor-parallel size.
pub const TP_LABELS: [&str; 2] = ["tensor_parallel", "tp"];
const PP_LABELS: [&str; 2] = ["pipeline_parallel", "pp"];
const DP_LABELS: [&str; 2] = ["data_parallel", "dp"];

/// Leaves room for a hash within the 255 bytes that a file's name may have.
const LONGEST_SLUG: usize = 100;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub labels: Labels,
    pub load: Load,
    pub work: Work,
    pub timeout: Span,
    pub stall_timeout: Span,
    pub watchdog: Option<Span>,
    pub repeat: u32,
}

impl Cell {
    /// The settings that shape its prompts and are not in the workload's fingerprint.
    pub fn prompt_settings(&self) -> Value {
        fn of(work: &Work, load: &Load) -> Value {
            // Which sessions a cell opens with, and what their replies add, is part of the prompts.
            let of_sessions = work.pace().map(|pace| {
                json!([work.agents(), pace, work.output_tokens, load.closed_slots(), load.warmup])
            });
            let of_classes: Value =
                work.classes().iter().map(|class| of(&class.work, load)).collect();
            let of_turns = json!([work.turns, work.turn_tokens]);
            json!([work.depth, work.batch, work.images, of_turns, of_sessions, of_classes])
        }
        of(&self.work, &self.load)
    }

    /// Readable, safe as a folder name, and ending in a hash of every setting.
    pub fn id(&self) -> String {
        let mut parts: Vec<String> = self.labels.values().cloned().collect();
        parts.extend(self.load.concurrency().map(|streams| format!("c{streams}")));
        parts.extend(self.load.rate().map(|rate| format!("r{rate}")));
        parts.extend(self.load.speed().map(|speed| format!("x{speed}")));
        parts.extend((self.work.depth > 0).then(|| format!("d{}", self.work.depth)));
        parts.extend(self.work.batch.map(|texts| format!("b{texts}")));
        parts.extend(self.work.images.map(|it| format!("img{}of{}", it.count, it.size)));
        parts.extend(self.work.first_tokens().map(|length| format!("in{length}")));
        parts.extend(self.work.output_tokens.as_ref().map(|length| format!("out{length}")));
        format!("{}-{}", slug(&parts.join("-")), fingerprint(self))
    }
}

/// A short, stable hash of anything that is saved: the top 40 bits, as ten hex digits.
pub fn fingerprint(value: &impl Serialize) -> String {
    let saved = serde_json::to_vec(value).expect("settings always serialise");
    format!("{:010x}", xxh3_64(&saved) >> 24)
}

/// The text as part of a file name.
pub fn slug(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' || c == '.' { c } else { '_' };
    let short: String = text.chars().map(safe).take(LONGEST_SLUG).collect();
    match short.replace("..", "to").trim_start_matches(['.', '-']) {
        "" => "_".to_owned(),
        slug => slug.to_owned(),
    }
}

/// The size that a label gives, under either of its names.
pub fn tensor_parallel(labels: &Labels) -> Option<f64> {
    let size: f64 = TP_LABELS.iter().find_map(|label| labels.get(*label)?.parse().ok())?;
    (size >= 1.0).then_some(size)
}

/// The product of the parallel sizes that labels give, if they give any.
pub fn gpus_by_labels(labels: &Labels) -> Option<u32> {
    let size = |names: &[&str; 2]| names.iter().find_map(|name| labels.get(*name)?.parse().ok());
    let sizes = [TP_LABELS, PP_LABELS, DP_LABELS].iter().filter_map(size);
    sizes.reduce(u32::saturating_mul).filter(|&gpus| gpus > 0)
}
