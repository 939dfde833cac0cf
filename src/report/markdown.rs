//! A summary as Markdown.

use super::summary::Summary;
use super::text::plain;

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

pub fn summary(summary: &Summary) -> String {
    let sentences = summary
        .answers
        .iter()
        .chain(&summary.warnings)
        .map(|text| format!("- {}\n", escape(text)))
        .collect();
    let parts = [format!("## {}\n", escape(&summary.heading))]
        .into_iter()
        .chain(summary.tables.iter().map(|table| table.markdown()))
        .chain([sentences]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
