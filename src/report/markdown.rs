//! A summary as Markdown.

use super::summary::{Snippet, Summary};
use super::table::Table;
use super::text::plain;

pub fn summary(summary: &Summary) -> String {
    let mut parts = vec![format!("## {}\n", escape(&summary.heading))];
    parts.extend([&summary.leaders].into_iter().chain(&summary.tables).map(Table::markdown));
    parts.push(summary.sentences().map(|text| format!("- {}\n", escape(text))).collect());
    parts.extend(summary.snippets.iter().map(snippet));
    parts.extend(summary.details.iter().map(Table::markdown));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// As an indented block, which nothing in its text can end.
fn snippet(snippet: &Snippet) -> String {
    let lines: String = snippet.lines.iter().map(|line| format!("    {}\n", plain(line))).collect();
    format!("{}\n\n{lines}", escape(&snippet.caption))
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
