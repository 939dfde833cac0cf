//! Decodes the escapes that servers use when they quote text, so that a secret is found in any escaped form.

use std::ops::Range;

/// The most layers of escapes. For example, a gateway's JSON quotes a server's JSON, which quotes a URL.
const DEEPEST_QUOTING: u8 = 3;

const KINDS: [EscapeKind; 3] = [
    EscapeKind { opener: b'\\', read: backslashed },
    EscapeKind { opener: b'%', read: percent },
    EscapeKind { opener: b'&', read: entity },
];

/// The HTML entity names of the punctuation that credentials contain.
const ENTITIES: [(&str, char); 16] = [
    ("amp", '&'),
    ("lt", '<'),
    ("gt", '>'),
    ("quot", '"'),
    ("apos", '\''),
    ("sol", '/'),
    ("bsol", '\\'),
    ("plus", '+'),
    ("equals", '='),
    ("colon", ':'),
    ("commat", '@'),
    ("num", '#'),
    ("dollar", '$'),
    ("percnt", '%'),
    ("period", '.'),
    ("lowbar", '_'),
];

/// The longest entity in bytes, such as `&#x0010FFFF;`.
const LONGEST_ENTITY: usize = 12;

/// Returns the byte ranges of its matches in a text.
type Finder<'a> = &'a dyn Fn(&[u8]) -> Vec<Range<usize>>;

/// The byte ranges that `find` matches in the text, both as it is and with its layers of escapes decoded. The
/// ranges may overlap.
pub fn find_through(text: &[u8], find: Finder) -> Vec<Range<usize>> {
    find_under(text, find, DEEPEST_QUOTING)
}

fn find_under(text: &[u8], find: Finder, layers: u8) -> Vec<Range<usize>> {
    let mut ranges = find(text);
    if layers > 0 {
        for plain in KINDS.into_iter().filter_map(|kind| Unescaped::new(text, kind)) {
            let within = find_under(&plain.bytes, find, layers - 1);
            ranges.extend(within.into_iter().map(|range| plain.origin(range)));
        }
    }
    ranges
}

struct EscapeKind {
    opener: u8,
    /// Reads the escape at the start of the text. None if it is not a valid escape.
    read: fn(&[u8]) -> Option<Escape>,
}

struct Escape {
    /// The bytes that the escape represents.
    decoded: Vec<u8>,
    /// The escape's own length in bytes.
    length: usize,
}

/// A text with one kind of escape decoded.
struct Unescaped {
    bytes: Vec<u8>,
    /// The offset of each byte in the original text, followed by the original text's length.
    origins: Vec<usize>,
}

impl Unescaped {
    /// None if the text has no escape of this kind.
    fn new(text: &[u8], kind: EscapeKind) -> Option<Self> {
        memchr::memchr(kind.opener, text)?;
        let mut bytes = Vec::with_capacity(text.len());
        let mut origins = Vec::with_capacity(text.len() + 1);
        let mut at = 0;
        while at < text.len() {
            let start = at;
            if text[at] == kind.opener
                && let Some(Escape { decoded, length }) = (kind.read)(&text[at..])
            {
                bytes.extend(decoded);
                at += length;
            } else {
                bytes.push(text[at]);
                at += 1;
            }
            origins.resize(bytes.len(), start);
        }
        origins.push(text.len());
        (bytes.len() < text.len()).then_some(Self { bytes, origins })
    }

    /// The part of the text that these bytes came from.
    fn origin(&self, part: Range<usize>) -> Range<usize> {
        self.origins[part.start]..self.origins[part.end]
    }
}

fn hex(text: &[u8], digits: Range<usize>) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(text.get(digits)?).ok()?, 16).ok()
}

fn utf8(character: char) -> Vec<u8> {
    character.to_string().into_bytes()
}

/// Reads a backslash escape, as used in JSON and in Python's quoted strings.
fn backslashed(text: &[u8]) -> Option<Escape> {
    match *text.get(1)? {
        b'u' => {
            // A character outside the Basic Multilingual Plane takes two of these escapes.
            let units = [hex(text, 2..6)?, hex(text, 8..12).unwrap_or_default()];
            let character = char::decode_utf16(units).next()?.ok()?;
            Some(Escape { decoded: utf8(character), length: 6 * character.len_utf16() })
        }
        b'x' => Some(Escape { decoded: vec![hex(text, 2..4)? as u8], length: 4 }),
        b't' => Some(Escape { decoded: vec![b'\t'], length: 2 }),
        b'n' => Some(Escape { decoded: vec![b'\n'], length: 2 }),
        b'r' => Some(Escape { decoded: vec![b'\r'], length: 2 }),
        mark if mark.is_ascii_punctuation() => Some(Escape { decoded: vec![mark], length: 2 }),
        _ => None,
    }
}

fn percent(text: &[u8]) -> Option<Escape> {
    Some(Escape { decoded: vec![hex(text, 1..3)? as u8], length: 3 })
}

fn entity(text: &[u8]) -> Option<Escape> {
    let end = text.iter().take(LONGEST_ENTITY).position(|&byte| byte == b';')?;
    let name = str::from_utf8(&text[1..end]).ok()?.to_ascii_lowercase();
    let character = if let Some(digits) = name.strip_prefix("#x") {
        char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
    } else if let Some(digits) = name.strip_prefix('#') {
        char::from_u32(digits.parse().ok()?)?
    } else {
        let (_, character) = ENTITIES.iter().find(|(known, _)| *known == name)?;
        *character
    };
    Some(Escape { decoded: utf8(character), length: end + 1 })
}
