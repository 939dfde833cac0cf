//! A table of text.

use super::text::{ABSENT, escape_markdown, plain};
use itertools::Itertools;
use std::iter;
use unicode_width::UnicodeWidthStr;

/// The gap between two columns in the terminal.
const GUTTER: &str = "  ";

#[derive(Default)]
pub struct Table {
    pub caption: Option<String>,
    columns: Vec<Column>,
    /// The number of leading columns that identify a row.
    pub keys: usize,
    /// For each row, the cells that the row describes, as indexes into `Rows::cells`. The list is empty if the
    /// rows describe no cells.
    pub cells: Vec<Vec<usize>>,
}

/// How much a column matters. The terminal leaves out spare columns that do not fit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Essential,
    /// The column with the highest number is left out first.
    Spare(u8),
}

#[derive(Clone)]
struct Column {
    title: String,
    cells: Vec<Option<String>>,
    /// Text is aligned to the left, and figures to the right.
    is_text: bool,
    need: Need,
    /// A sentence below the table, which is shown only together with this column.
    note: Option<String>,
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
        self.push(Column { title: title.to_owned(), cells, is_text: false, need, note: None });
    }

    /// Adds a column of words, unless it is empty.
    pub fn words(&mut self, title: &str, cells: impl IntoIterator<Item = Option<String>>) {
        let cells = cells.into_iter().collect();
        self.push(Column {
            title: title.to_owned(),
            cells,
            is_text: true,
            need: Need::Essential,
            note: None,
        });
    }

    /// Adds a column of sentences, unless it is empty. The terminal shows it only if all the other columns fit.
    pub fn remarks(&mut self, title: &str, cells: impl IntoIterator<Item = Option<String>>) {
        let cells = cells.into_iter().collect();
        self.push(Column {
            title: title.to_owned(),
            cells,
            is_text: true,
            need: Need::Spare(u8::MAX),
            note: None,
        });
    }

    fn push(&mut self, column: Column) {
        if column.cells.iter().any(Option::is_some) {
            self.columns.push(column);
        }
    }

    /// Marks the columns added so far as the columns that identify a row.
    pub fn end_keys(&mut self) {
        self.keys = self.columns.len();
    }

    /// Links each row to the one cell that the row describes.
    pub fn link_cells(&mut self, cells: impl IntoIterator<Item = usize>) {
        self.cells = cells.into_iter().map(|cell| vec![cell]).collect();
    }

    /// For each column, whether it holds words and not figures.
    pub fn are_words(&self) -> Vec<bool> {
        self.columns.iter().map(|column| column.is_text).collect()
    }

    pub fn titles(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|column| column.title.clone())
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
        let line = |row: &[String]| {
            format!("| {} |\n", row.iter().map(|text| escape_markdown(text)).join(" | "))
        };
        let alignment = |column: &Column| if column.is_text { "---" } else { "--:" };
        let caption =
            self.caption.iter().map(|caption| format!("{}\n\n", escape_markdown(caption)));
        let mut markdown = String::from_iter(caption) + &line(header);
        markdown += &format!("|{}|\n", self.columns.iter().map(alignment).join("|"));
        for row in body {
            markdown += &line(row);
        }
        markdown
            .extend(self.footnote().iter().map(|note| format!("\n{}\n", escape_markdown(note))));
        markdown
    }

    /// A copy of the table with only the columns that fit this width.
    pub fn fitted(&self, width: usize) -> Self {
        let (keys, others) = self.columns.split_at(self.keys.max(1).min(self.columns.len()));
        let mut kept = others.iter().collect_vec();
        while kept.len() > 1 && total_width(keys.iter().chain(kept.iter().copied())) > width {
            let least_needed = kept.iter().position_max_by_key(|it| (it.need, !it.is_text));
            kept.remove(least_needed.unwrap_or(0));
        }
        Self {
            caption: self.caption.clone(),
            columns: keys.iter().chain(kept).cloned().collect(),
            ..Self::default()
        }
    }

    /// The header and the rows, as aligned text.
    pub fn lines(&self) -> Vec<String> {
        if self.is_empty() { Vec::new() } else { lines(&self.columns) }
    }

    /// Gives the column with this title a note, if the table has that column.
    pub fn explain(&mut self, title: &str, note: Option<impl Into<String>>) {
        if let Some(column) = self.columns.iter_mut().find(|column| column.title == title) {
            column.note = note.map(Into::into);
        }
    }

    /// The notes of the columns. None if no column has a note.
    pub fn footnote(&self) -> Option<String> {
        Some(self.columns.iter().filter_map(|column| column.note.as_ref()).join(" "))
            .filter(|text| !text.is_empty())
    }
}

fn total_width<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    columns.map(|column| column.width() + GUTTER.len()).sum::<usize>() - GUTTER.len()
}

fn lines(columns: &[Column]) -> Vec<String> {
    let mut lines = vec![String::new(); columns[0].height()];
    for column in columns {
        let width = column.width();
        for (line, text) in lines.iter_mut().zip(column.texts()) {
            *line += &column.padded(&text, width);
            *line += GUTTER;
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

impl Column {
    /// The column's title, and then the text of each row.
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
