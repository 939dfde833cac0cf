//! A table of text.

use super::markdown::escape;
use super::text::{ABSENT, WIDTH, paragraph, plain};
use itertools::Itertools;
use std::iter;
use unicode_width::UnicodeWidthStr;

/// Between two columns in the terminal.
const GUTTER: &str = "  ";

#[derive(Default)]
pub struct Table {
    pub caption: Option<String>,
    columns: Vec<Column>,
}

/// Whether a column may be dropped from a table that is too wide for the terminal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Essential,
    /// The highest number goes first; and of equals, the rightmost.
    Spare(u8),
}

struct Column {
    title: String,
    cells: Vec<Option<String>>,
    /// Words are set to the left, and figures to the right.
    is_text: bool,
    need: Need,
}

impl Table {
    pub fn titled(self, caption: &str) -> Self {
        Self { caption: Some(caption.to_owned()), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Adds a column of figures, unless it is empty.
    pub fn figures(
        &mut self,
        title: &str,
        need: Need,
        cells: impl IntoIterator<Item = Option<String>>,
    ) {
        let cells = cells.into_iter().collect();
        self.push(Column { title: title.to_owned(), cells, is_text: false, need });
    }

    /// Adds a column of words, unless it is empty.
    pub fn words(&mut self, title: &str, cells: impl IntoIterator<Item = Option<String>>) {
        let cells = cells.into_iter().collect();
        self.push(Column { title: title.to_owned(), cells, is_text: true, need: Need::Essential });
    }

    fn push(&mut self, column: Column) {
        if column.cells.iter().any(Option::is_some) {
            self.columns.push(column);
        }
    }

    /// The header and the rows, as they are to be shown.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let mut rows = vec![Vec::new(); self.columns.first().map_or(0, Column::height)];
        for column in &self.columns {
            for (row, text) in rows.iter_mut().zip(column.texts()) {
                row.push(text);
            }
        }
        rows
    }

    pub fn markdown(&self) -> String {
        let rows = self.rows();
        let Some((header, body)) = rows.split_first() else { return String::new() };
        let line =
            |row: &[String]| format!("| {} |\n", row.iter().map(|text| escape(text)).join(" | "));
        let alignment = |column: &Column| if column.is_text { "---" } else { "--:" };
        let caption = self.caption.iter().map(|caption| format!("{}\n\n", escape(caption)));
        let mut markdown = String::from_iter(caption) + &line(header);
        markdown += &format!("|{}|\n", self.columns.iter().map(alignment).join("|"));
        for row in body {
            markdown += &line(row);
        }
        markdown
    }

    pub fn terminal(&self) -> String {
        let columns = self.columns_that_fit();
        let mut lines = vec![String::new(); columns.first().map_or(0, |(first, _)| first.height())];
        for (column, width) in columns {
            for (line, text) in lines.iter_mut().zip(column.texts()) {
                *line += &column.padded(&text, width);
                *line += GUTTER;
            }
        }
        let caption = self.caption.as_deref().filter(|_| !self.is_empty()).map(paragraph);
        caption
            .into_iter()
            .chain(lines.iter().map(|line| format!("{}\n", line.trim_end())))
            .collect()
    }

    /// Each with its width. The essential ones are kept even if they are too wide.
    fn columns_that_fit(&self) -> Vec<(&Column, usize)> {
        let mut columns: Vec<_> =
            self.columns.iter().map(|column| (column, column.width())).collect();
        loop {
            let gutters = columns.len().saturating_sub(1) * GUTTER.len();
            let text: usize = columns.iter().map(|(_, width)| width).sum();
            let needs = columns.iter().map(|(column, _)| column.need);
            match needs.enumerate().max_by_key(|&(_, need)| need) {
                Some((place, Need::Spare(_))) if text + gutters > WIDTH => columns.remove(place),
                _ => return columns,
            };
        }
    }
}

impl Column {
    /// Its title, and then its cells.
    fn texts(&self) -> impl Iterator<Item = String> {
        let absent = if self.is_text { "" } else { ABSENT };
        let cells = self.cells.iter().map(move |cell| cell.as_deref().unwrap_or(absent));
        iter::once(self.title.as_str()).chain(cells).map(plain)
    }

    fn height(&self) -> usize {
        1 + self.cells.len()
    }

    fn width(&self) -> usize {
        self.texts().map(|text| text.width()).max().unwrap_or(0)
    }

    fn padded(&self, text: &str, width: usize) -> String {
        let padding = " ".repeat(width - text.width());
        if self.is_text { format!("{text}{padding}") } else { format!("{padding}{text}") }
    }
}
