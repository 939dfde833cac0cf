//! A table as HTML.

use crate::report::table::Table;
use askama::Template;
use itertools::Itertools;

/// A longer table starts closed, so that the page opens quickly.
const MAX_OPEN_ROWS: usize = 350;

#[derive(Template)]
#[template(path = "table.html")]
pub struct TableView<'a> {
    table: &'a Table,
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    are_words: Vec<bool>,
    is_folded: bool,
}

impl<'a> TableView<'a> {
    pub fn new(table: &'a Table, is_folded: bool) -> Self {
        let mut rows = table.rows().into_iter();
        let header = rows.next().unwrap_or_default();
        let rows = rows.collect_vec();
        Self {
            table,
            header,
            are_words: table.are_words(),
            is_folded: is_folded || rows.len() > MAX_OPEN_ROWS,
            rows,
        }
    }

    fn caption(&self) -> &str {
        self.table.caption.as_deref().unwrap_or("Every level")
    }

    /// The indexes of the cells that a row describes, separated by spaces.
    fn cells_of(&self, row: usize) -> Option<String> {
        self.table
            .cells
            .get(row)
            .filter(|cells| !cells.is_empty())
            .map(|cells| cells.iter().join(" "))
    }
}
