//! A user's file as UTF-8, however it was compressed or encoded.

use crate::error::{require, usage};
use anyhow::Result;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

/// How much of a file its encoding and format are judged by.
pub const HEAD: u64 = 1 << 20;

/// A corpus is read no further than this.
const LARGEST_CORPUS: u64 = 8 << 20;

/// A pipe can be read only once, so it is held in memory, up to this size.
const LARGEST_PIPE: u64 = 1 << 30;

pub struct File {
    flag: &'static str,
    pub path: PathBuf,
    /// The content, where it cannot be opened again.
    held: Option<Arc<[u8]>>,
    encoding: &'static Encoding,
    pub is_parquet: bool,
}

pub fn head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

impl File {
    pub fn builtin(content: &str) -> Self {
        Self {
            flag: "--dataset",
            path: "builtin".into(),
            held: Some(content.as_bytes().into()),
            encoding: UTF_8,
            is_parquet: false,
        }
    }

    pub fn new(
        flag: &'static str,
        path: PathBuf,
        encoding: Option<&'static Encoding>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut file = Self { flag, path, held: None, encoding: UTF_8, is_parquet: false };
        let kind = std::fs::metadata(&file.path)
            .map_err(|error| file.error(format!("{error}; check the path")))?;
        require!(!kind.is_dir(), "{flag} {} is a folder; name a file in it", file.path.display());
        if !kind.is_file() {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(&file.path)
                .and_then(|pipe| pipe.take(LARGEST_PIPE).read_to_end(&mut bytes));
            require!(
                (read.map_err(|error| file.error(error))? as u64) < LARGEST_PIPE,
                "{flag}: a pipe may hold at most 1 GiB; save it as a file"
            );
            file.held = Some(bytes.into());
        }
        let head = file.bytes().and_then(head).map_err(|error| file.error(error))?;
        file.is_parquet = head.starts_with(b"PAR1");
        if file.is_parquet {
            return Ok(file);
        }
        let declared = Encoding::for_bom(&head).map(|(encoding, _)| encoding).or(encoding);
        file.encoding = declared.or_else(|| guess(&head)).ok_or_else(|| {
            let kind = if head.starts_with(b"PK") {
                "a zip archive or a workbook; unpack it, or save the sheet as CSV"
            } else {
                "not text; give JSON, JSONL, CSV, TSV, Parquet or plain text, gzipped or not"
            };
            file.error(format!("it is {kind}"))
        })?;
        if declared.is_none() && file.encoding != UTF_8 {
            let name = file.encoding.name().replace("EUC-KR", "EUC-KR (CP949)");
            notes.push(format!(
                "{} is not UTF-8, and was read as {name}. If that is wrong, give --encoding.",
                file.path.display()
            ));
        }
        Ok(file)
    }

    /// Without its folder.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn error(&self, problem: impl Display) -> anyhow::Error {
        usage!("{} {}: {problem}", self.flag, self.path.display())
    }

    pub fn error_at(&self, line: u64, problem: impl Display) -> anyhow::Error {
        usage!(
            "{} {}, {} {line}: {problem}",
            self.flag,
            self.path.display(),
            if self.is_parquet { "row" } else { "line" }
        )
    }

    fn bytes(&self) -> io::Result<Box<dyn Read>> {
        let mut reader: Box<dyn BufRead> = match &self.held {
            Some(bytes) => Box::new(Cursor::new(bytes.clone())),
            None => Box::new(BufReader::new(std::fs::File::open(&self.path)?)),
        };
        let zipped = reader.fill_buf()?.starts_with(b"\x1f\x8b");
        Ok(if zipped { Box::new(flate2::bufread::MultiGzDecoder::new(reader)) } else { reader })
    }

    /// The text from its start. UTF-8 is passed on unchecked, so that a bad byte is named by line.
    pub fn open(&self) -> Result<Box<dyn BufRead>> {
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(Some(self.encoding).filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .bom_override(true)
            .strip_bom(true)
            .build(self.bytes().map_err(|error| self.error(error))?);
        Ok(Box::new(BufReader::with_capacity(64 << 10, decoder)))
    }

    pub fn corpus(&self) -> Result<String> {
        let mut bytes = Vec::new();
        self.open()?
            .take(LARGEST_CORPUS)
            .read_to_end(&mut bytes)
            .map_err(|error| self.error(error))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if self.is_parquet || text.trim().len() < 200 {
            return Err(self.error("give a text file of at least a few sentences"));
        }
        Ok(text)
    }
}

pub const NOT_UTF8: &str =
    "this is not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding cp949";

/// The encoding of a file without a byte order mark, or None if it is not text.
fn guess(head: &[u8]) -> Option<&'static Encoding> {
    let zeros = |offset| head.iter().skip(offset).step_by(2).filter(|&&byte| byte == 0).count();
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > head.len() / 20 && odd > 8 * even => return Some(UTF_16LE),
        (even, odd) if even > head.len() / 20 && even > 8 * odd => return Some(UTF_16BE),
        (0, 0) => {}
        _ => return None,
    }
    // A few bad bytes among good characters are damage to UTF-8, not another encoding. The one
    // at the end may only be where the head was cut.
    let good: usize = head
        .utf8_chunks()
        .map(|chunk| chunk.valid().chars().filter(|c| !c.is_ascii()).count())
        .sum();
    let bad = head.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    if bad.saturating_sub((head.len() as u64 == HEAD).into()) * 2 <= good {
        return Some(UTF_8);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(head, (head.len() as u64) < HEAD);
    Some(detector.guess(None, Utf8Detection::Deny))
}
