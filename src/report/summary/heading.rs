//! The first line of a summary: the server, and what all the rows have in common.

use super::row_keys::RowKey;
use crate::model::results::cell::CellResult;
use crate::model::server::Identity;
use crate::model::text::{count, counted};
use crate::report::wording::captions;
use crate::report::wording::phrases::capitalised;
use itertools::Itertools;

pub fn heading(cells: &[CellResult], row_keys: &[RowKey]) -> String {
    let common = |title: &str| {
        // A label may have the same title as a setting. Labels come first, so search from the end.
        let key = row_keys.iter().rfind(|key| key.title == title && !cells.is_empty())?;
        key.short(0).filter(|_| !key.varies())
    };
    let mut parts = vec![describe_servers(cells)];
    let works = || cells.iter().map(|cell| &cell.settings.work);
    if let Ok(api) = works().map(|work| work.api.name()).all_equal_value()
        && works().all(|work| !work.makes_tokens())
    {
        parts.push(api.to_owned());
    }
    parts.extend(common("prompts").map(|source| format!("workload {source}")));
    if let Ok(Some(pace)) = works().map(|work| work.pace()).all_equal_value()
        && pace.is_changed()
    {
        parts.push(captions::pauses(pace));
    }
    if let Ok(Some(texts)) = works().map(|work| work.batch).all_equal_value() {
        parts.push(format!("batch {}", count(texts.into())));
    }
    if let Ok(Some(images)) = works().map(|work| work.images).all_equal_value() {
        parts.push(images.to_string());
    }
    let classes = cells.iter().map(|cell| cell.settings.work.classes()).all_equal_value();
    if let Ok(classes @ [_, ..]) = classes {
        parts.push(
            classes.iter().map(|class| format!("{} {}", class.weight, class.name)).join(" to "),
        );
    }
    let up_to = if works().all(|work| work.ignore_eos) { "" } else { "up to " };
    let lengths = common("input")
        .into_iter()
        .chain(common("output").map(|tokens| format!("{up_to}{tokens}")))
        .join(", ");
    parts.extend((!lengths.is_empty()).then_some(lengths));
    if let Ok(depth @ 1..) = cells.iter().map(|cell| cell.settings.work.depth).all_equal_value() {
        parts.push(format!("depth {}", count(depth.into())));
    }
    parts.join(" · ")
}

fn describe_servers(cells: &[CellResult]) -> String {
    let identities = cells.iter().map(|cell| &cell.server.identity);
    let identified = identities.filter(|server| server.model.is_some());
    let servers: Vec<String> = identified.map(describe_server).unique().collect();
    if let [only] = &servers[..] {
        return only.clone();
    }
    let simulated = if cells.iter().any(|cell| cell.simulated) { "simulated " } else { "" };
    let configurations = cells.iter().map(|cell| &cell.labels).unique().count();
    if servers.is_empty() {
        return "Unknown server".to_owned();
    }
    let set_ups = servers.len().max(configurations);
    format!("{set_ups} {simulated}server configurations")
}

/// The kind of server, and its version.
pub fn describe_engine(server: &Identity) -> String {
    let kind = server.kind.name();
    match &server.version {
        _ if server.simulated => format!("simulated {kind}"),
        Some(version) => format!("{kind} {version}"),
        None => kind.to_owned(),
    }
}

pub fn describe_server(server: &Identity) -> String {
    let engine = describe_engine(server);
    let mut parts = vec![if server.simulated { capitalised(&engine) } else { engine }];
    parts.extend(server.model.clone());
    parts.extend(server.slots.map(|slots| counted(slots, "slot")));
    parts.join(" · ")
}
