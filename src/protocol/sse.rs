//! Server-sent events, as the WHATWG HTML standard defines them.
//!
//! An event that is complete within one read is returned as a slice of that read. The parser copies only an
//! unfinished line, an event that spans reads, or an event with several `data` lines.
//!
//! Servers also put errors where the standard says to ignore them: in comments, in an `error` field, and in
//! lines that are not fields. The parser keeps these errors.

use memchr::memchr2;

/// The most bytes in one event, or in a reply that is not streamed.
pub const LARGEST_EVENT: usize = 16 << 20;

/// The most bytes kept of one event's comments, and of a stream's stray lines.
const LONGEST_NOTE: usize = 64 << 10;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq)]
pub struct TooLarge;

/// One event as it arrived, before its data is decoded.
#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    /// Whether the event is an error. If an error has no data, `data` holds its comments.
    pub is_error: bool,
    pub data: &'a [u8],
}

#[derive(Clone, Copy, Default, PartialEq)]
enum FrameType {
    #[default]
    Data,
    Error,
    KeepAlive,
}

/// Data that most streams never have. It is boxed to keep it out of the token path's cache lines.
#[derive(Default)]
struct Notes {
    /// The comments of the latest event that had comments.
    comments: Vec<u8>,
    stray_lines: Vec<u8>,
}

#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    /// The `data` lines of the current event, each followed by a line feed.
    data: Vec<u8>,
    notes: Option<Box<Notes>>,
    kind: FrameType,
    has_comment: bool,
    /// Whether the last read ended in a carriage return. A line feed that follows is part of the same line
    /// ending.
    after_return: bool,
    past_first_line: bool,
}

impl Parser {
    /// The fast path: returns the event if `bytes` is exactly one event in the usual form. The caller then
    /// does not need to pass the bytes to [`Self::feed`].
    pub fn lone_event<'a>(&self, bytes: &'a [u8]) -> Option<Frame<'a>> {
        let value = after_usual_type(bytes)?.strip_prefix(b"data:")?.strip_suffix(b"\n\n")?;
        let is_idle = self.is_between_events() && self.past_first_line && !self.after_return;
        (is_idle && bytes.len() < LARGEST_EVENT && memchr2(b'\n', b'\r', value).is_none())
            .then(|| Frame { is_error: false, data: strip_space(value) })
    }

    fn is_between_events(&self) -> bool {
        !self.awaits_data() && self.kind == FrameType::Data && !self.has_comment
    }

    /// Whether the bytes so far stop part way through a line or an event's data.
    pub fn awaits_data(&self) -> bool {
        !self.line.is_empty() || !self.data.is_empty()
    }

    /// The lines that were neither fields nor comments, such as an error written without `data:`.
    pub fn stray_lines(&self) -> &[u8] {
        self.notes.as_ref().map_or(&[], |notes| &notes.stray_lines)
    }

    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Frame)) -> Result<(), TooLarge> {
        if !bytes.is_empty() && std::mem::take(&mut self.after_return) {
            bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
        }
        while let Some(end) = memchr2(b'\n', b'\r', bytes) {
            let line = &bytes[..end];
            self.check_size(line.len())?;
            bytes = self.skip_line_end(&bytes[end..]);
            if !self.line.is_empty() {
                let mut whole = std::mem::take(&mut self.line);
                whole.extend_from_slice(line);
                self.take_line(&whole, &mut emit);
                whole.clear();
                self.line = whole;
            } else if let Some(value) = line.strip_prefix(b"data:")
                && matches!(bytes, [b'\n' | b'\r', ..])
                && self.is_between_events()
            {
                bytes = self.skip_line_end(bytes);
                self.past_first_line = true;
                emit(Frame { is_error: false, data: strip_space(value) });
            } else {
                self.take_line(line, &mut emit);
            }
        }
        self.check_size(bytes.len())?;
        self.line.extend_from_slice(bytes);
        Ok(())
    }

    fn check_size(&self, more: usize) -> Result<(), TooLarge> {
        if self.line.len() + self.data.len() + more > LARGEST_EVENT {
            Err(TooLarge)
        } else {
            Ok(())
        }
    }

    fn skip_line_end<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.after_return = bytes == b"\r";
        &bytes[if bytes.starts_with(b"\r\n") { 2 } else { 1 }..]
    }

    fn take_line(&mut self, mut line: &[u8], emit: &mut impl FnMut(Frame)) {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            return self.end_event(emit);
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], strip_space(&line[colon + 1..])),
            None => (line, &[][..]),
        };
        match field {
            b"data" => self.take_data(value),
            b"event" if self.kind != FrameType::Error => self.kind = FrameType::of(value),
            b"" => self.take_comment(value),
            // Older llama.cpp builds send an `error` field.
            b"error" | b"Error" | b"ERROR" => {
                self.kind = FrameType::Error;
                self.take_data(value);
            }
            _ if is_name(field.trim_ascii()) => {}
            _ => add_note(&mut self.notes.get_or_insert_default().stray_lines, line),
        }
    }

    fn take_data(&mut self, value: &[u8]) {
        self.data.extend_from_slice(value);
        self.data.push(b'\n');
    }

    fn take_comment(&mut self, comment: &[u8]) {
        let comments = &mut self.notes.get_or_insert_default().comments;
        if !self.has_comment {
            comments.clear();
        }
        add_note(comments, comment);
        self.has_comment = true;
        if super::fault::is_in_comment(comment) {
            self.kind = FrameType::Error;
        }
    }

    fn end_event(&mut self, emit: &mut impl FnMut(Frame)) {
        let data = self.data.strip_suffix(b"\n");
        match (self.kind, data) {
            (FrameType::Data, Some(data)) => emit(Frame { is_error: false, data }),
            (FrameType::Data, None) | (FrameType::KeepAlive, _) => {}
            (FrameType::Error, None | Some(b"" | b"null" | b"{}" | b"[DONE]")) => {
                let comments = match &self.notes {
                    Some(notes) if self.has_comment => notes.comments.trim_ascii(),
                    _ => &[],
                };
                emit(Frame { is_error: true, data: comments });
            }
            (FrameType::Error, Some(data)) => emit(Frame { is_error: true, data }),
        }
        self.data.clear();
        self.kind = FrameType::Data;
        self.has_comment = false;
    }
}

impl FrameType {
    fn of(event_type: &[u8]) -> Self {
        if super::fault::names_an_error(event_type) {
            Self::Error
        } else if is_keep_alive(event_type.trim_ascii()) {
            Self::KeepAlive
        } else {
            Self::Data
        }
    }
}

/// Skips a leading `event:` line, if there is one. None if the event's type needs the full parser.
fn after_usual_type(bytes: &[u8]) -> Option<&[u8]> {
    let Some(rest) = bytes.strip_prefix(b"event:") else { return Some(bytes) };
    let (name, rest) = rest.split_at(memchr2(b'\n', b'\r', rest)?);
    if FrameType::of(name) == FrameType::Data { rest.strip_prefix(b"\n") } else { None }
}

/// Whether this is a word that servers send, as an event's type or its data, to keep a stream open.
pub fn is_keep_alive(word: &[u8]) -> bool {
    ["ping", "keepalive", "keep-alive", "keep_alive", "heartbeat"]
        .iter()
        .any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

fn is_name(field: &[u8]) -> bool {
    field.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

fn add_note(note: &mut Vec<u8>, line: &[u8]) {
    if note.len() < LONGEST_NOTE {
        note.extend_from_slice(&line[..line.len().min(LONGEST_NOTE)]);
        note.push(b'\n');
    }
}

fn strip_space(value: &[u8]) -> &[u8] {
    value.strip_prefix(b" ").unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn parse<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<(bool, String)> {
        let mut parser = Parser::default();
        let mut events = Vec::new();
        for read in reads {
            let emit = |event: Frame| {
                events.push((event.is_error, String::from_utf8_lossy(event.data).into()))
            };
            parser.feed(read, emit).unwrap();
        }
        events
    }

    #[test]
    fn the_standard_is_followed_wherever_the_stream_is_cut() {
        let stream = "\u{feff}data: 한\n\n: ping\r\n\r\ndata:a\rdata\rdata:  b\r\rid: 1\nretry: \
                      5\n\nevent: error\r\ndata: x\r\n\r\nevent: error\n\ndata:\n\ndatax: \
                      no\n\ndata: unfinished\n";
        let expected = [(false, "한"), (false, "a\n\n b"), (true, "x"), (true, ""), (false, "")]
            .map(|(e, d)| (e, d.to_owned()));
        for cut in 0..=stream.len() {
            let (first, second) = stream.as_bytes().split_at(cut);
            assert_eq!(parse([first, second]), expected, "cut at {cut}");
        }
        assert_eq!(parse(stream.as_bytes().chunks(1)), expected);
    }

    #[test]
    fn an_error_takes_the_comments_of_its_own_event_only() {
        let stream = ": old\ndata: a\n\nevent: error\n\n: it\nevent: Stream.Failed\n: broke\n\n\
                      event: ping\ndata: 12:00\n\n: error: gone\n\n";
        let expected = [(false, "a"), (true, ""), (true, "it\nbroke"), (true, "error: gone")]
            .map(|(is_error, data)| (is_error, data.to_owned()));
        for size in 1..=stream.len() {
            assert_eq!(parse(stream.as_bytes().chunks(size)), expected, "reads of {size}");
        }
    }

    #[test]
    fn a_large_event_in_small_reads_is_whole_and_an_endless_one_is_refused() {
        let stream = format!("data: {}\n\n", "x".repeat(2 << 20));
        assert_eq!(parse(stream.as_bytes().chunks(1024))[0].1.len(), 2 << 20);
        for read in ["x".repeat(1024), format!("data: {}\n", "x".repeat(1024))] {
            let mut parser = Parser::default();
            let accepted =
                (0..1 << 20).take_while(|_| parser.feed(read.as_bytes(), |_| {}).is_ok()).count();
            assert!(accepted <= LARGEST_EVENT / 1024);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn how_a_stream_is_cut_never_matters(
            stream in "(data|data:|event:|error|:| |\r|\n|\n\n|é|\u{feff}){0,40}",
            size in 1..9usize,
        ) {
            prop_assert_eq!(parse(stream.as_bytes().chunks(size)), parse([stream.as_bytes()]));
        }
    }
}
