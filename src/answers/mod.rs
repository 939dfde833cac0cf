//! Many cells to a decision. Each question has a file, and an entry in [`ALL`]; comparing runs is
//! a command of its own.

mod answer;
mod batches;
mod cache_fit;
mod capacity;
mod caveats;
pub mod compare;
pub mod curve;
mod depth;
pub mod forecast;
mod hang_ups;
mod images;
mod limit;
mod lone_cell;
mod output;
mod placed;
pub mod ranking;
mod scaling;
pub mod sweet_spot;
mod trade_off;

pub use answer::Answer;

use crate::analysis::saved::analyse;
use crate::analysis::standing::set_aside_before_failed_checks;
use crate::analysis::verdicts;
use crate::model::folder::FORMAT;
use crate::model::goals::Goals;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::store::Folder;
use anyhow::Result;
use std::collections::HashSet;

/// In the order in which they are worked out and said.
pub const ALL: &[&dyn Answer] = &[
    &output::CorruptOutput,
    &lone_cell::LoneCell,
    &depth::AtDepth,
    &scaling::Speedups,
    &limit::HighestLoad,
    &cache_fit::Room,
    &sweet_spot::BestConcurrency,
    &output::CorrectOutput,
    &trade_off::TradeOff,
    &images::ImageCosts,
    &hang_ups::HangUps,
    &caveats::Caveats,
    &capacity::Fleet,
    &ranking::Ranking,
    &batches::Batches,
];

/// The cells of a run, in its order, with all that they answer.
pub fn results(mut cells: Vec<CellResult>) -> Results {
    set_aside_before_failed_checks(&mut cells);
    verdicts::share_pauses(&mut cells);
    verdicts::extend_corruption(&mut cells);
    let curves = curve::curves(&cells);
    let mut results =
        Results { format: FORMAT, cells, curves, together: Vec::new(), ranking: Vec::new() };
    for answer in ALL {
        answer.work_out(&mut results);
    }
    results
}

/// The results of one or several folders, with `goals` changing those that they were run with.
pub fn of_folders(
    folders: &[Folder],
    goals: impl Fn(&Goals) -> Goals,
    out: &Folder,
) -> Result<Results> {
    let is_joined = folders.len() > 1;
    let series_folder = if is_joined { None } else { Some(out) };
    let mut cells = Vec::new();
    let mut ids = HashSet::new();
    for (source, folder) in folders.iter().enumerate() {
        for mut file in folder.cells()? {
            file.goals = goals(&file.goals);
            let mut cell = analyse(folder, &file, series_folder)?;
            cell.source = is_joined.then_some(source);
            // The same cell from another run is a repeat of it.
            if !ids.insert(cell.id.clone()) {
                cell.id = format!("{}-{}", source + 1, cell.id);
                cell.id_in_source = Some(file.id);
            }
            cells.push(cell);
        }
    }
    Ok(results(cells))
}
