//! The health of one GPU during a cell.

use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Health {
    /// Whether the GPU passed each check. None means that the reading was not available.
    #[serde(flatten)]
    pub checks: BTreeMap<GpuCheck, Option<bool>>,
    #[serde(skip)]
    pub faults: Vec<GpuFault>,
    #[serde(skip)]
    pub notices: Vec<GpuNotice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuCheck {
    Responds,
    Xid,
    Ecc,
    RowRemapping,
    Nvlink,
    Pcie,
    Temperature,
    Clock,
    Throttling,
    PowerLimit,
}

/// A reason to reject a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuFault {
    LostBeforeTheLoad,
    Lost,
    Xid(u64),
    EccErrors(u64),
    RemapFailed,
    RemappedRows(u64),
    NvlinkErrors(u64),
    PcieReplays { per_minute: f64 },
    Hot { celsius: f64 },
    BelowRatedClock { mhz: f64, rated_mhz: f64 },
    BelowOtherClocks { mhz: f64, others_mhz: f64 },
    Throttled { reason: &'static str, share_of_time: f64 },
    LowPowerLimit { watts: f64, default_watts: f64 },
}

/// Something that the operator should know about a GPU, and that does not reject the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuNotice {
    EarlierEccErrors(u64),
    EarlierXid(u64),
    RemapPending,
    /// A new Xid that does not point to the hardware.
    HarmlessXid(u64),
}

impl GpuFault {
    /// Whether the fault happened once, so that a later reading may not show it.
    pub fn is_an_event(self) -> bool {
        matches!(
            self,
            Self::Lost
                | Self::Xid(_)
                | Self::EccErrors(_)
                | Self::RemappedRows(_)
                | Self::NvlinkErrors(_)
        )
    }

    /// The check that this fault fails.
    pub fn check(self) -> GpuCheck {
        match self {
            Self::LostBeforeTheLoad | Self::Lost => GpuCheck::Responds,
            Self::Xid(_) => GpuCheck::Xid,
            Self::EccErrors(_) => GpuCheck::Ecc,
            Self::RemapFailed | Self::RemappedRows(_) => GpuCheck::RowRemapping,
            Self::NvlinkErrors(_) => GpuCheck::Nvlink,
            Self::PcieReplays { .. } => GpuCheck::Pcie,
            Self::Hot { .. } => GpuCheck::Temperature,
            Self::BelowRatedClock { .. } | Self::BelowOtherClocks { .. } => GpuCheck::Clock,
            Self::Throttled { .. } => GpuCheck::Throttling,
            Self::LowPowerLimit { .. } => GpuCheck::PowerLimit,
        }
    }
}

impl Health {
    /// The health of a GPU of which only these faults are known.
    pub fn failing(faults: &[GpuFault]) -> Self {
        let checks = faults.iter().map(|fault| (fault.check(), Some(false))).collect();
        Self { checks, faults: faults.to_vec(), notices: Vec::new() }
    }

    /// The checks that had no reading.
    pub fn unchecked(&self) -> impl Iterator<Item = GpuCheck> {
        self.checks.iter().filter(|(_, passed)| passed.is_none()).map(|(&check, _)| check)
    }

    /// Adds the same GPU's health in another cell. One failure fails a check.
    pub fn merge(&mut self, other: &Self) {
        for (&check, &passed) in &other.checks {
            let known = self.checks.entry(check).or_default();
            *known = known.iter().copied().chain(passed).reduce(|a, b| a && b);
        }
        self.faults.extend(&other.faults);
        self.notices.extend(&other.notices);
    }
}
