//! Server-sent events, as the WHATWG HTML standard defines them.
//!
//! An event that lies whole in one read is handed out as a view of that read. Only an unfinished
//! line, or an event that spans reads or has several `data` lines, is copied.

use memchr::memchr2;

/// The most bytes in one event, or in a reply that is not streamed.
pub const LARGEST_EVENT: usize = 16 << 20;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, PartialEq)]
pub struct TooLarge;

#[derive(Debug, PartialEq)]
pub struct Event<'a> {
    /// Whether its type is `error`. No other type changes how it is read.
    pub is_error: bool,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not arrived.
    line: Vec<u8>,
    /// The `data` lines of the current event, each followed by a line feed.
    data: Vec<u8>,
    is_error: bool,
    /// The last read ended in a carriage return, so a line feed now belongs to it.
    after_return: bool,
    past_first_line: bool,
}

impl Parser {
    /// The event, if `bytes` is exactly one in its usual form. They then need not be fed.
    pub fn lone_event<'a>(&self, bytes: &'a [u8]) -> Option<Event<'a>> {
        let value = bytes.strip_prefix(b"data:")?.strip_suffix(b"\n\n")?;
        let is_idle = self.line.is_empty()
            && self.data.is_empty()
            && self.past_first_line
            && !self.is_error
            && !self.after_return;
        (is_idle && bytes.len() < LARGEST_EVENT && memchr2(b'\n', b'\r', value).is_none())
            .then(|| Event { is_error: false, data: strip_space(value) })
    }

    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Event)) -> Result<(), TooLarge> {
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
            } else if let (Some(value), [b'\n' | b'\r', ..], []) =
                (line.strip_prefix(b"data:"), bytes, &*self.data)
            {
                bytes = self.skip_line_end(bytes);
                self.past_first_line = true;
                emit(Event {
                    is_error: std::mem::take(&mut self.is_error),
                    data: strip_space(value),
                });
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

    fn take_line(&mut self, mut line: &[u8], emit: &mut impl FnMut(Event)) {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            let is_error = std::mem::take(&mut self.is_error);
            if let Some((_, data)) = self.data.split_last() {
                emit(Event { is_error, data });
            }
            self.data.clear();
            return;
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], strip_space(&line[colon + 1..])),
            None => (line, &[][..]),
        };
        // Older llama.cpp builds report errors in a field of their own, which the standard
        // would ignore and so lose the message.
        match field {
            b"data" | b"error" => {
                self.is_error |= field == b"error";
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_error = value == b"error",
            _ => {}
        }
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
        let (mut parser, mut events) = (Parser::default(), Vec::new());
        for read in reads {
            let emit = |event: Event| {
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
        let expected = [(false, "한"), (false, "a\n\n b"), (true, "x"), (false, "")]
            .map(|(e, d)| (e, d.to_owned()));
        for cut in 0..=stream.len() {
            let (first, second) = stream.as_bytes().split_at(cut);
            assert_eq!(parse([first, second]), expected, "cut at {cut}");
        }
        assert_eq!(parse(stream.as_bytes().chunks(1)), expected);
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
