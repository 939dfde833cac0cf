//! A table of text.

use super::text::{ABSENT, WIDTH, plain};
use unicode_width::UnicodeWidthStr;

pub struct Column {
    pub title: String,
    pub cells: Vec<Option<String>>,
    pub is_text: bool,
    /// When the table is too wide, columns go in the order of this number, highest first; 0 stays.
    pub spare: u8,
}

impl Column {
    fn texts(&self) -> impl Iterator<Item = String> {
        let absent = if self.is_text { "" } else { ABSENT };
        std::iter::once(plain(&self.title))
            .chain(self.cells.iter().map(move |cell| plain(cell.as_deref().unwrap_or(absent))))
    }

    fn width(&self) -> usize {
        self.texts().map(|text| text.width()).max().unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
}

impl Table {
    /// Adds a column, unless it is empty.
    pub fn push(&mut self, column: Column) {
        if column.cells.iter().any(Option::is_some) {
            self.columns.push(column);
        }
    }

    pub fn figures(
        &mut self,
        title: &str,
        spare: u8,
        cells: impl IntoIterator<Item = Option<String>>,
    ) {
        self.push(Column {
            title: title.to_owned(),
            cells: cells.into_iter().collect(),
            is_text: false,
            spare,
        });
    }

    pub fn words(&mut self, title: &str, cells: impl IntoIterator<Item = Option<String>>) {
        self.push(Column {
            title: title.to_owned(),
            cells: cells.into_iter().collect(),
            is_text: true,
            spare: 0,
        });
    }

    /// The header and the rows, as they are to be shown.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let mut rows =
            vec![Vec::new(); self.columns.first().map_or(0, |column| column.cells.len() + 1)];
        self.columns.iter().for_each(|column| {
            rows.iter_mut().zip(column.texts()).for_each(|(row, text)| row.push(text))
        });
        rows
    }

    pub fn markdown(&self) -> String {
        let line = |row: &Vec<String>| {
            format!(
                "| {} |\n",
                row.iter()
                    .map(|text| super::markdown::escape(text))
                    .collect::<Vec<_>>()
                    .join(" | ")
            )
        };
        let mut lines: Vec<String> = self.rows().iter().map(line).collect();
        if !lines.is_empty() {
            lines.insert(
                1,
                format!(
                    "|{}\n",
                    self.columns
                        .iter()
                        .map(|column| if column.is_text { "---|" } else { "--:|" })
                        .collect::<String>()
                ),
            );
        }
        lines.concat()
    }

    pub fn terminal(&self) -> String {
        let mut shown: Vec<(&Column, usize)> =
            self.columns.iter().map(|column| (column, column.width())).collect();
        while shown.iter().map(|(_, width)| width + 2).sum::<usize>() > WIDTH + 2 {
            let Some(sparest) = (0..shown.len())
                .filter(|&place| shown[place].0.spare > 0)
                .max_by_key(|&place| shown[place].0.spare)
            else {
                break;
            };
            shown.remove(sparest);
        }
        let mut lines =
            vec![String::new(); shown.first().map_or(0, |(column, _)| column.cells.len() + 1)];
        for (column, width) in shown {
            for (line, text) in lines.iter_mut().zip(column.texts()) {
                let padding = " ".repeat(width - text.width());
                *line += &if column.is_text {
                    format!("{text}{padding}  ")
                } else {
                    format!("{padding}{text}  ")
                };
            }
        }
        lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
    }
}
