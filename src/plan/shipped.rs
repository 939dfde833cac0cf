//! The plans in `workloads/`, which are built into the binary.

pub struct ShippedPlan {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! shipped {
    ($($name:literal),* $(,)?) => {
        &[$(ShippedPlan {
            name: $name,
            text: include_str!(concat!("../../workloads/", $name, ".toml")),
        }),*]
    };
}

pub const ALL: &[ShippedPlan] = shipped![
    "demo",
    "sweet-spot",
    "saturate-256",
    "agents",
    "mix",
    "validate-node",
    "b300-pass1",
    "b300-pass2",
    "b300-baseline",
    "suite-a-single",
    "suite-b-throughput",
    "suite-c-long-context",
    "suite-d-precision",
    "reasoning",
    "kv-offload",
    "spark-dflash",
    "speculation",
    "experiment",
];

pub fn find(name: &str) -> Option<&'static ShippedPlan> {
    ALL.iter().find(|plan| plan.name == name)
}

impl ShippedPlan {
    /// The comment on the plan's first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
