//! Finding a quote in a table that is text, though it stands where CSV's own quotes do. The CSV
//! reader would drop it, and take every row up to the next quote for part of the cell.

use std::io::{self, Read};

#[derive(Clone, Copy)]
enum Position {
    CellStart,
    Unquoted,
    Quoted,
    /// Just after a quote within quotes, which closes the cell unless another follows.
    AtQuote,
    Closed,
}

/// Passes a table on, and fails once text follows a cell's closing quote.
pub struct QuoteCheck<R> {
    input: R,
    delimiter: u8,
    position: Position,
    lines: u64,
    lines_before_quote: u64,
    has_failed: bool,
}

impl<R> QuoteCheck<R> {
    /// Lines must end in line feeds.
    pub fn new(input: R, delimiter: u8) -> Self {
        let position = Position::CellStart;
        Self { input, delimiter, position, lines: 0, lines_before_quote: 0, has_failed: false }
    }

    /// The line, from 1, on which the cell that failed the check opens.
    pub fn failed_line(&self) -> Option<u64> {
        self.has_failed.then_some(self.lines_before_quote + 1)
    }

    fn accepts(&mut self, byte: u8) -> bool {
        let ends_cell = byte == self.delimiter || byte == b'\n';
        self.lines += u64::from(byte == b'\n');
        self.position = match (self.position, byte) {
            (Position::Quoted, b'"') => Position::AtQuote,
            (Position::Quoted, _) | (Position::AtQuote, b'"') => Position::Quoted,
            _ if ends_cell => Position::CellStart,
            (Position::CellStart, b'"') => {
                self.lines_before_quote = self.lines;
                Position::Quoted
            }
            (Position::CellStart | Position::Unquoted, _) => Position::Unquoted,
            (Position::AtQuote | Position::Closed, ..=b' ') => Position::Closed,
            (Position::AtQuote | Position::Closed, _) => return false,
        };
        true
    }
}

impl<R: Read> Read for QuoteCheck<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        for &byte in &buffer[..read] {
            if !self.accepts(byte) {
                self.has_failed = true;
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(read)
    }
}
