//! A table of text.

use super::text::{ABSENT, escape_markdown, paragraph, plain, width};
use console::style;
use itertools::Itertools;
use std::iter;
use unicode_width::UnicodeWidthStr;

/// Between two columns in the terminal.
const GUTTER: &str = "  ";

#[derive(Default)]
pub struct Table {
    pub caption: Option<String>,
    columns: Vec<Column>,
    /// How many of the first columns tell its rows apart.
    pub keys: usize,
    /// For a table of cells, the place of each row's among those of the summary.
    pub places: Vec<usize>,
}

/// Whether a column may wait for a second block, in a table that is too wide for the terminal.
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

    /// Ends the columns that tell its rows apart.
    pub fn end_keys(&mut self) {
        self.keys = self.columns.len();
    }

    /// For each column, whether it is of words.
    pub fn are_words(&self) -> Vec<bool> {
        self.columns.iter().map(|column| column.is_text).collect()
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
    }

    /// Columns that do not fit follow in further blocks, each with the keys again.
    pub fn terminal(&self) -> String {
        let block = |columns: Vec<&Column>| {
            let mut lines = lines(&columns);
            lines[0] = style(&lines[0]).bold().to_string();
            lines.iter().map(|line| format!("{line}\n")).collect::<String>()
        };
        let caption = self.caption.as_deref().filter(|_| !self.is_empty()).map(paragraph);
        caption.unwrap_or_default() + &self.blocks(width()).into_iter().map(block).join("\n")
    }

    /// The lines of only what fits this width.
    pub fn first_block(&self, width: usize) -> Vec<String> {
        self.blocks(width).first().map(|columns| lines(columns)).unwrap_or_default()
    }

    fn blocks(&self, width: usize) -> Vec<Vec<&Column>> {
        // A table that does not say is known by the words that it starts with.
        let words = self.columns.iter().take_while(|column| column.is_text).count();
        let keys = if self.keys > 0 { self.keys } else { words.max(1).min(self.columns.len()) };
        let (keys, others) = self.columns.split_at(keys);
        let mut left: Vec<&Column> = others.iter().collect();
        let mut blocks = Vec::new();
        while !self.is_empty() && (blocks.is_empty() || !left.is_empty()) {
            let mut taken = left.clone();
            while taken.len() > 1 && total_width(keys.iter().chain(taken.iter().copied())) > width {
                let least_needed = taken.iter().position_max_by_key(|it| (it.need, !it.is_text));
                taken.remove(least_needed.unwrap_or(0));
            }
            left.retain(|column| !taken.iter().any(|it| std::ptr::eq(*it, *column)));
            blocks.push(keys.iter().chain(taken).collect());
        }
        blocks
    }
}

fn total_width<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    columns.map(|column| column.width() + GUTTER.len()).sum::<usize>() - GUTTER.len()
}

fn lines(columns: &[&Column]) -> Vec<String> {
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
