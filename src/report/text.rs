//! Formats figures, and wraps and escapes untrusted text for display.

use crate::model::metric::{Metric, Unit};
use crate::model::text::{number, percent, times};
use console::Term;
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

/// The width of output to a file or a pipe, in columns. A wider terminal gets the same output.
const USUAL_WIDTH: usize = 100;
const NARROWEST: usize = 40;

/// Shown for a figure that was not measured.
pub const ABSENT: &str = "–";

/// The number of columns that the output may use.
pub fn width() -> usize {
    let size = Term::stdout().size_checked();
    size.map_or(USUAL_WIDTH, |(_, columns)| usize::from(columns).clamp(NARROWEST, USUAL_WIDTH))
}

/// Makes text from a user or a server safe to show. Each character that could control a terminal or reorder a
/// line becomes a visible escape. Line breaks and tabs become spaces.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' => plain.push(' '),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => plain.extend(character.escape_unicode()),
            _ => plain.push(character),
        }
    }
    plain
}

/// A paragraph of untrusted text, wrapped for the terminal.
pub fn paragraph(text: &str) -> String {
    wrapped(text, "", "  ")
}

/// A paragraph that follows a label, with its later lines aligned below its first word.
pub fn indented(label: &str, text: &str) -> String {
    wrapped(text, label, &" ".repeat(label.width()))
}

fn wrapped(text: &str, first_indent: &str, later_indent: &str) -> String {
    let options = Options::new(width())
        .initial_indent(first_indent)
        .subsequent_indent(later_indent)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&plain(text), options) + "\n"
}

/// Formats a value of the metric. Times and percentages include their unit. For other values, the column's
/// title gives the unit.
pub fn shown(metric: &Metric, value: f64) -> String {
    match metric.unit {
        Unit::Milliseconds => times(&[value]),
        Unit::Share => percent(value),
        Unit::Percent => percent(value / 100.0),
        Unit::TokensPerSecond | Unit::Gigabytes | Unit::Plain => number(value),
    }
}

/// Escapes text so that nothing in it can start a tag, a link, emphasis or a table cell.
pub fn escape_markdown(text: &str) -> String {
    let escaped = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' => format!("\\{c}"),
        _ => c.to_string(),
    };
    let text: String = plain(text).chars().map(escaped).collect();
    // At the start of a line, these would begin a heading, a quotation or a list.
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let starts_a_block = if number.is_empty() {
        rest.starts_with(['#', '>']) || rest.starts_with("- ") || rest.starts_with("+ ")
    } else {
        rest.starts_with(". ") || rest.starts_with(") ")
    };
    if starts_a_block { format!("{number}\\{rest}") } else { text }
}
