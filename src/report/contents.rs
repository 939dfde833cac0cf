//! The inputs that the HTML page and the workbook share.

use super::name::Name;
use super::summary::{Rows, Summary};
use crate::model::results::Results;

pub struct Contents<'a> {
    pub name: &'a Name,
    pub results: &'a Results,
    pub rows: &'a Rows<'a>,
    pub summary: &'a Summary,
    pub environment: &'a [(String, String)],
}
