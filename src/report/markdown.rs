//! A summary as Markdown.

use super::summary::{Snippet, Summary};
use super::table::Table;
use super::text::{escape_markdown, plain};

pub fn summary(summary: &Summary) -> String {
    let mut parts = vec![format!("## {}\n", escape_markdown(&summary.heading))];
    parts.extend([&summary.leaders].into_iter().chain(&summary.tables).map(Table::markdown));
    parts.push(summary.sentences().map(|text| format!("- {}\n", escape_markdown(text))).collect());
    parts.extend(summary.snippets.iter().map(snippet));
    parts.extend(summary.details.iter().map(Table::markdown));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// As an indented block, which nothing in its text can end.
fn snippet(snippet: &Snippet) -> String {
    let lines: String = snippet.lines.iter().map(|line| format!("    {}\n", plain(line))).collect();
    format!("{}\n\n{lines}", escape_markdown(&snippet.caption))
}
