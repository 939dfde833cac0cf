//! The first line of a summary: the server, and what all the rows have in common.

use super::row_keys::RowKey;
use crate::model::results::cell::CellResult;
use crate::model::server::Identity;
use crate::model::text::count;
use itertools::Itertools;

pub fn heading(cells: &[CellResult], row_keys: &[RowKey]) -> String {
    let common = |title: &str| {
        // A label may have the same title, and labels come first.
        let key = row_keys.iter().rfind(|key| key.title == title)?;
        let value = key.values.iter().all_equal_value().ok()?.as_ref()?;
        Some(format!("{value} {title}"))
    };
    let mut parts = vec![describe_servers(cells)];
    let works = || cells.iter().map(|cell| &cell.settings.work);
    if let Ok(api) = works().map(|work| work.api.name()).all_equal_value()
        && works().all(|work| !work.makes_tokens())
    {
        parts.push(api.to_owned());
    }
    parts.extend(common("prompts"));
    if let Ok(Some(pace)) = works().map(|work| work.pace()).all_equal_value()
        && pace.is_changed()
    {
        parts.push(format!("pauses at speed {}", pace.speed()));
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
    let lengths: Vec<String> = ["in", "out"].into_iter().filter_map(common).collect();
    match &lengths[..] {
        [] => {}
        [one] => parts.push(one.replacen(' ', " tokens ", 1)),
        both => parts.push(both.join(", ")),
    }
    if let Ok(depth @ 1..) = cells.iter().map(|cell| cell.settings.work.depth).all_equal_value() {
        parts.push(format!("depth {}", count(depth.into())));
    }
    parts.join(" · ")
}

fn describe_servers(cells: &[CellResult]) -> String {
    let identities = cells.iter().map(|cell| &cell.server.identity);
    let known = identities.filter(|server| server.model.is_some());
    let servers: Vec<String> = known.map(describe_server).unique().collect();
    if let [only] = &servers[..] {
        return only.clone();
    }
    let simulated = if cells.iter().any(|cell| cell.simulated) { "simulated " } else { "" };
    let configurations = cells.iter().map(|cell| &cell.labels).unique().count();
    let set_ups = if servers.is_empty() { 0 } else { servers.len().max(configurations) };
    format!("{set_ups} {simulated}server set-ups")
}

pub fn describe_server(server: &Identity) -> String {
    let kind = server.kind.name();
    let name = match &server.version {
        _ if server.simulated => format!("Simulated {kind}"),
        Some(version) => format!("{kind} {version}"),
        None => kind.to_owned(),
    };
    let mut parts = vec![name];
    parts.extend(server.model.clone());
    if let Some(slots) = server.slots {
        let noun = if slots == 1 { "slot" } else { "slots" };
        parts.push(format!("{} {noun}", count(slots)));
    }
    if let Some(tokens) = server.context {
        parts.push(format!("context {}", count(tokens)));
    }
    parts.join(" · ")
}
