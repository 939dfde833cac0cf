//! Warnings that come from the output check.

use crate::model::output_check::{BadReply, Damage, OutputVerdict};
use crate::model::results::cell::CellResult;

pub fn corrupt(cell: &CellResult) -> Option<String> {
    let check = cell.output_check.as_ref()?;
    let example = describe(check.example.as_ref()?);
    Some(format!(
        "Under this load, the check found corruption in {} of {} probe replies. {example} The whole replies are in cells/{}/probes.jsonl.",
        check.corrupt, check.probes, cell.id
    ))
}

fn describe(BadReply { damage, shared, reference, reply, .. }: &BadReply) -> String {
    let fault = match damage {
        Damage::Empty => "is empty",
        Damage::EndsEarly => "ends early",
        Damage::Loop => "ends in a loop",
        Damage::OtherRequest => "has text from another request",
        Damage::WrongText => "has the wrong text",
    };
    let place =
        if shared.is_empty() { "From the start".to_owned() } else { format!("After {shared:?}") };
    let quote =
        |text: &str| if text.is_empty() { "nothing".to_owned() } else { format!("{text:?}") };
    format!(
        "One reply {fault}. {place}, it has {}, and the reply at concurrency 1 has {}.",
        quote(reply),
        quote(reference)
    )
}

pub fn unchecked(cell: &CellResult) -> Option<String> {
    let check =
        cell.output_check.as_ref().filter(|check| check.verdict == OutputVerdict::Unknown)?;
    let reason = check.reason.as_deref()?.trim_end_matches('.');
    Some(format!("The output check is inconclusive: {reason}."))
}
