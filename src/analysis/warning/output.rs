//! Warnings that come from the output check.

use crate::model::output_check::OutputVerdict;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Affected, Warning};

pub fn corrupt(cell: &CellResult) -> Option<Warning> {
    let check = cell.output_check.as_ref()?;
    Some(Warning::CorruptOutput {
        probes: Affected { count: check.corrupt.into(), total: check.probes.into() },
        example: check.example.clone()?,
        cell_id: cell.id.clone(),
    })
}

pub fn unchecked(cell: &CellResult) -> Option<Warning> {
    let check =
        cell.output_check.as_ref().filter(|check| check.verdict == OutputVerdict::Unknown)?;
    Some(Warning::OutputUnchecked { reason: check.reason.clone()? })
}
