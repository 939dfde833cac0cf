//! Reading a user's file as UTF-8 text, whatever its compression and encoding are.

use crate::error::{require, usage};
use anyhow::Result;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

/// The number of bytes at the start of a file that are used to detect its encoding and format.
const HEAD_BYTES: u64 = 1 << 20;

/// The most bytes to read from a corpus.
const LARGEST_CORPUS: u64 = 8 << 20;

/// The size limit for a pipe, in bytes. A pipe can be read only once, so its content is held in memory.
const LARGEST_PIPE: u64 = 1 << 30;

/// The fewest bytes that a corpus may have. A smaller corpus has too few words to generate different prompts.
const SMALLEST_CORPUS: usize = 200;

const BUFFER_BYTES: usize = 64 << 10;
const PARQUET_MAGIC: &[u8] = b"PAR1";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

pub const NOT_UTF8: &str =
    "this is not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding cp949";
const ZIP_ARCHIVE: &str =
    "the file is a zip archive or a workbook; unpack it, or save the sheet as CSV";
const NOT_TEXT: &str = "the file is not text; give JSON, JSONL, CSV, TSV, Parquet or plain text, gzipped or not. For \
 UTF-16 with no byte order mark, give --encoding utf-16le or utf-16be";

pub struct File {
    flag: &'static str,
    pub path: PathBuf,
    /// The content of a pipe or of the built-in data set. None for a regular file, which can be opened again.
    content_in_memory: Option<Arc<[u8]>>,
    encoding: &'static Encoding,
    pub is_parquet: bool,
}

fn head(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

impl File {
    pub fn builtin(content: &str) -> Self {
        Self {
            flag: "--dataset",
            path: "builtin".into(),
            content_in_memory: Some(content.as_bytes().into()),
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
        let mut file =
            Self { flag, path, content_in_memory: None, encoding: UTF_8, is_parquet: false };
        let metadata = std::fs::metadata(&file.path)
            .map_err(|error| file.error(format!("{error}; check the path")))?;
        require!(
            !metadata.is_dir(),
            "{flag} {} is a folder; name a file in it",
            file.path.display()
        );
        if !metadata.is_file() {
            file.content_in_memory = Some(file.read_pipe()?.into());
        }
        let head = file.bytes().and_then(head).map_err(|error| file.error(error))?;
        file.is_parquet = head.starts_with(PARQUET_MAGIC);
        if file.is_parquet {
            return Ok(file);
        }
        let bom_encoding = Encoding::for_bom(&head).map(|(encoding, _)| encoding);
        file.encoding = match bom_encoding.or(encoding) {
            Some(declared) => declared,
            None => file.detect_encoding(&head, notes)?,
        };
        Ok(file)
    }

    fn read_pipe(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        std::fs::File::open(&self.path)
            .and_then(|pipe| pipe.take(LARGEST_PIPE).read_to_end(&mut bytes))
            .map_err(|error| self.error(error))?;
        require!(
            (bytes.len() as u64) < LARGEST_PIPE,
            "{}: a pipe may hold at most 1 GiB; save it as a file",
            self.flag
        );
        Ok(bytes)
    }

    fn detect_encoding(&self, head: &[u8], notes: &mut Vec<String>) -> Result<&'static Encoding> {
        if head.contains(&0) {
            return Err(self.error(if head.starts_with(b"PK") { ZIP_ARCHIVE } else { NOT_TEXT }));
        }
        let is_whole_file = (head.len() as u64) < HEAD_BYTES;
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(head, is_whole_file);
        let encoding = detector.guess(None, Utf8Detection::Allow);
        if encoding != UTF_8 {
            let name = encoding.name().replace("EUC-KR", "EUC-KR (CP949)");
            notes.push(format!(
                "{} is not UTF-8, and was read as {name}. If that is wrong, give --encoding; if it \
                 is UTF-8 with some damage, --encoding utf-8 names the line.",
                self.path.display()
            ));
        }
        Ok(encoding)
    }

    /// Whether the content is held in memory, because the path cannot be opened again.
    pub fn is_piped(&self) -> bool {
        self.content_in_memory.is_some()
    }

    /// The file's name, without its folder.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn error(&self, problem: impl Display) -> anyhow::Error {
        usage!("{} {}: {problem}", self.flag, self.path.display())
    }

    pub fn error_at(&self, line: u64, problem: impl Display) -> anyhow::Error {
        let unit = if self.is_parquet { "row" } else { "line" };
        usage!("{} {}, {unit} {line}: {problem}", self.flag, self.path.display())
    }

    fn bytes(&self) -> io::Result<Box<dyn Read>> {
        let mut reader: Box<dyn BufRead> = match &self.content_in_memory {
            Some(bytes) => Box::new(Cursor::new(bytes.clone())),
            None => Box::new(BufReader::new(std::fs::File::open(&self.path)?)),
        };
        let zipped = reader.fill_buf()?.starts_with(GZIP_MAGIC);
        Ok(if zipped { Box::new(flate2::bufread::MultiGzDecoder::new(reader)) } else { reader })
    }

    /// Opens the text at its start. UTF-8 is not validated here, so that the caller can report the line of a
    /// bad byte.
    pub fn open(&self) -> Result<Box<dyn BufRead>> {
        let to_convert = if self.encoding == UTF_8 { None } else { Some(self.encoding) };
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(to_convert)
            .utf8_passthru(true)
            .bom_override(true)
            .strip_bom(true)
            .build(self.bytes().map_err(|error| self.error(error))?);
        Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
    }

    /// The start of the decoded text, up to `HEAD_BYTES` bytes.
    pub fn head(&self) -> Result<Vec<u8>> {
        head(self.open()?).map_err(|error| self.error(error))
    }

    /// The file's extension in lower case, such as `csv`. A final `.gz` is ignored.
    pub fn extension(&self) -> String {
        let name = self.name().to_lowercase();
        name.trim_end_matches(".gz")
            .rsplit_once('.')
            .map(|(_, ending)| ending.to_owned())
            .unwrap_or_default()
    }

    pub fn corpus(&self) -> Result<String> {
        let mut bytes = Vec::new();
        self.open()?
            .take(LARGEST_CORPUS)
            .read_to_end(&mut bytes)
            .map_err(|error| self.error(error))?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if self.is_parquet || text.trim().len() < SMALLEST_CORPUS {
            return Err(self.error("give a text file of at least a few sentences"));
        }
        Ok(text)
    }
}
