//! Undoing the escapes in which servers quote text, so that a secret is found in any of them.

use std::ops::Range;

/// A gateway quotes, in JSON, a server's JSON, which quotes a URL.
const DEEPEST_QUOTING: u8 = 3;

const KINDS: [EscapeKind; 3] = [
    EscapeKind { opener: b'\\', read: backslashed },
    EscapeKind { opener: b'%', read: percent },
    EscapeKind { opener: b'&', read: entity },
];

/// HTML's names for the marks that credentials hold.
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

/// Such as `&#x0010FFFF;`.
const LONGEST_ENTITY: usize = 12;

/// Gives the places in a text at which it finds something.
type Finder<'a> = &'a dyn Fn(&[u8]) -> Vec<Range<usize>>;

/// The places that `find` gives in the text, as it is and under its layers of escapes. They may overlap.
pub fn find_through(text: &[u8], find: Finder) -> Vec<Range<usize>> {
    find_under(text, find, DEEPEST_QUOTING)
}

fn find_under(text: &[u8], find: Finder, layers: u8) -> Vec<Range<usize>> {
    let mut places = find(text);
    if layers > 0 {
        for plain in KINDS.into_iter().filter_map(|kind| Unescaped::new(text, kind)) {
            let within = find_under(&plain.bytes, find, layers - 1);
            places.extend(within.into_iter().map(|place| plain.origin(place)));
        }
    }
    places
}

struct EscapeKind {
    opener: u8,
    /// Reads the escape that the text starts with, if it is one.
    read: fn(&[u8]) -> Option<Escape>,
}

struct Escape {
    /// The bytes that it stands for.
    meant: Vec<u8>,
    /// The bytes that it takes up.
    length: usize,
}

/// A text with one kind of escape undone.
struct Unescaped {
    bytes: Vec<u8>,
    /// Where each byte was in the text, and then the text's end.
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
                && let Some(Escape { meant, length }) = (kind.read)(&text[at..])
            {
                bytes.extend(meant);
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

/// As in JSON, and in Python's quoted strings.
fn backslashed(text: &[u8]) -> Option<Escape> {
    match *text.get(1)? {
        b'u' => {
            // A character past the first plane takes two of these escapes.
            let units = [hex(text, 2..6)?, hex(text, 8..12).unwrap_or_default()];
            let character = char::decode_utf16(units).next()?.ok()?;
            Some(Escape { meant: utf8(character), length: 6 * character.len_utf16() })
        }
        b'x' => Some(Escape { meant: vec![hex(text, 2..4)? as u8], length: 4 }),
        b't' => Some(Escape { meant: vec![b'\t'], length: 2 }),
        b'n' => Some(Escape { meant: vec![b'\n'], length: 2 }),
        b'r' => Some(Escape { meant: vec![b'\r'], length: 2 }),
        mark if mark.is_ascii_punctuation() => Some(Escape { meant: vec![mark], length: 2 }),
        _ => None,
    }
}

fn percent(text: &[u8]) -> Option<Escape> {
    Some(Escape { meant: vec![hex(text, 1..3)? as u8], length: 3 })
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
    Some(Escape { meant: utf8(character), length: end + 1 })
}
