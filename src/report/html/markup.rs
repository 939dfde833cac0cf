//! Sentences and tables as HTML. Every text passes through [`escape`].

use crate::report::summary::Snippet;
use crate::report::table::Table;
use crate::report::text::plain;
use itertools::Itertools;

/// A longer table starts folded, so that the page opens quickly.
const MOST_ROWS_UNFOLDED: usize = 350;

pub fn escape(text: &str) -> String {
    plain(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn paragraphs(texts: &[String], class: &str) -> String {
    texts.iter().map(|text| format!("<p class=\"{class}\">{}</p>\n", escape(text))).collect()
}

pub fn snippet(snippet: &Snippet) -> String {
    let lines = snippet.lines.iter().map(|line| escape(line)).join("\n");
    format!("<p>{}</p><pre>{lines}</pre>\n", escape(&snippet.caption))
}

/// Empty if it has no content.
pub fn section(heading: &str, content: &str) -> String {
    if content.is_empty() {
        return String::new();
    }
    format!("<section><h2>{}</h2>\n{content}</section>\n", escape(heading))
}

pub fn folded(summary: &str, content: &str) -> String {
    format!("<details><summary>{}</summary>\n{content}</details>\n", escape(summary))
}

pub fn table(table: &Table) -> String {
    let rows = table.rows().len().saturating_sub(1);
    if rows <= MOST_ROWS_UNFOLDED { whole_table(table) } else { folded_table(table) }
}

pub fn folded_table(table: &Table) -> String {
    let Some(rows) = table.rows().len().checked_sub(1) else { return String::new() };
    let caption = table.caption.as_deref().unwrap_or("Every level");
    // Where scripts run this is mere text, which is quick to load. They make the table when it is opened.
    let unbuilt = format!("<noscript>{}</noscript>", whole_table(table));
    folded(&format!("{caption} ({rows} rows)"), &unbuilt)
}

/// HTML lets the ends of cells and rows be left out, and they would be a third of a large page.
fn whole_table(table: &Table) -> String {
    let rows = table.rows();
    let Some((header, body)) = rows.split_first() else { return String::new() };
    let are_words = table.are_words();
    let cells = |tag: &str, row: &[String]| -> String {
        let cell = |(text, &is_words): (&String, &bool)| {
            format!("<{tag}{}>{}", if is_words { " class=w" } else { "" }, escape(text))
        };
        row.iter().zip(&are_words).map(cell).collect()
    };
    let caption = table.caption.iter().map(|caption| format!("<h3>{}</h3>", escape(caption)));
    let mut html = String::from_iter(caption);
    html += &format!("<div class=scroll tabindex=0><table data-keys={}>", table.keys);
    html += &format!("<thead><tr>{}</thead><tbody>\n", cells("th", header));
    for (number, row) in body.iter().enumerate() {
        let place = table.places.get(number).map(|place| format!(" data-row={place}"));
        html += &format!("<tr{}>{}\n", place.unwrap_or_default(), cells("td", row));
    }
    html + "</table></div>\n"
}

/// Names, each with its text.
pub fn definitions<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let lines = |text: &str| text.lines().map(escape).join("<br>");
    let pairs: String =
        pairs.map(|(name, text)| format!("<dt>{}<dd>{}\n", escape(name), lines(text))).collect();
    format!("<dl>{pairs}</dl>\n")
}
