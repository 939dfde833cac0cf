//! What a report is called, and what it says was tested.

use crate::model::folder::RunFile;
use crate::model::results::cell::CellResult;
use crate::model::server::Identity;
use crate::model::text::counted;
use crate::store::Folder;
use itertools::Itertools;

/// More models than this are counted, and not named.
const MOST_NAMED: usize = 2;
/// The start of a timestamp.
const DATE: usize = "2026-01-02".len();

pub struct Name {
    pub title: String,
    /// For a browser's tab, where several reports may be alike.
    pub tab: String,
    /// The servers, the hardware and the day.
    pub tested: String,
}

impl Name {
    pub fn new(run: &RunFile, folder: &Folder, cells: &[CellResult]) -> Self {
        let models: Vec<&str> = cells.iter().filter_map(CellResult::model).unique().collect();
        let subject = match models.len() {
            0 => "A server".to_owned(),
            1..=MOST_NAMED => models.join(" and "),
            more => counted(more as u64, "model"),
        };
        let checked = || {
            cells
                .iter()
                .map(|cell| &cell.server.identity)
                .filter(|it| it.version.is_some() || it.model.is_some())
        };
        let kind = |server: &Identity| {
            format!("{}{}", if server.simulated { "simulated " } else { "" }, server.kind.name())
        };
        let usual = match checked().map(kind).unique().join(" and ") {
            kinds if kinds.is_empty() => subject,
            kinds => format!("{subject} on {kinds}"),
        };
        let folder = folder.path.file_name().unwrap_or_default().to_string_lossy();
        let versions = checked().map(|server| match &server.version {
            _ if server.simulated => {
                format!("a simulated {}, whose figures are of no real engine", server.kind.name())
            }
            Some(version) => format!("{} {version}", server.kind.name()),
            None => server.kind.name().to_owned(),
        });
        let mut tested =
            format!("Measured on {}", day(&run.started_at).unwrap_or("an unknown day"));
        if checked().next().is_some() {
            tested += &format!(", against {}", versions.unique().join(" and "));
        }
        Self {
            tab: run.title.clone().unwrap_or(format!("{usual} · {folder}")),
            title: run.title.clone().unwrap_or(usual),
            tested: format!("{tested}. {}", hardware(run)),
        }
    }
}

pub fn day(timestamp: &str) -> Option<&str> {
    timestamp.get(..DATE)
}

/// The most GPUs of each kind that a server had.
fn hardware(run: &RunFile) -> String {
    let mut kinds = Vec::new();
    for gpus in run.gpus.iter().sorted_by_key(|gpus| std::cmp::Reverse(gpus.devices.len())) {
        let Some(first) = gpus.devices.first() else { continue };
        let name = first.name.as_deref().unwrap_or("GPU");
        let memory = first.memory_total_gb.map(|gb| format!(" of {gb:.0} GB")).unwrap_or_default();
        let driver = gpus.driver.as_ref().map(|it| format!(", driver {it}")).unwrap_or_default();
        kinds.push((name, format!("{} × {name}{memory}{driver}", gpus.devices.len())));
    }
    let seen = kinds.into_iter().unique_by(|(name, _)| *name).map(|(_, words)| words).join("; ");
    match run.labels.get("hardware") {
        Some(label) => format!("Hardware: {label}."),
        None if seen.is_empty() => "No GPU was in view of the client.".to_owned(),
        None => format!("Hardware: {seen}."),
    }
}
