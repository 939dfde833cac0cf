//! A summary as Markdown.

use super::summary::Summary;
use super::table::Table;
use super::text::plain;

pub fn summary(summary: &Summary) -> String {
    let mut parts = vec![format!("## {}\n", escape(&summary.heading))];
    parts.extend(summary.tables.iter().map(Table::markdown));
    parts.push(summary.sentences().map(|text| format!("- {}\n", escape(text))).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Text that stays text: nothing in it can start a tag, a link, emphasis or a table cell.
pub fn escape(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' => format!("\\{c}"),
        _ => c.to_string(),
    };
    plain(text).chars().map(escaped).collect()
}
