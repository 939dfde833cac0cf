//! Undoing the escapes in which servers quote text, so that a secret is found in any of them.

use std::ops::Range;

/// Reads the escape that the text starts with: the bytes that it stands for, and its length.
type Reader = fn(&[u8]) -> Option<(Vec<u8>, usize)>;

/// Each kind of escape, by the byte that opens it.
pub const KINDS: [(u8, Reader); 3] = [(b'\\', backslashed), (b'%', percent), (b'&', entity)];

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

/// A text with one kind of escape undone.
pub struct Unescaped {
    pub bytes: Vec<u8>,
    /// Where each byte was in the text, and then the text's end.
    origins: Vec<usize>,
}

impl Unescaped {
    /// None if the text has no escape of this kind.
    pub fn new(text: &[u8], (opener, read): (u8, Reader)) -> Option<Self> {
        memchr::memchr(opener, text)?;
        let mut bytes = Vec::with_capacity(text.len());
        let mut origins = Vec::with_capacity(text.len() + 1);
        let mut at = 0;
        while at < text.len() {
            let start = at;
            if text[at] == opener
                && let Some((meant, length)) = read(&text[at..])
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
    pub fn origin(&self, part: Range<usize>) -> Range<usize> {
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
fn backslashed(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    match *text.get(1)? {
        b'u' => {
            // A character past the first plane takes two of these escapes.
            let units = [hex(text, 2..6)?, hex(text, 8..12).unwrap_or_default()];
            let character = char::decode_utf16(units).next()?.ok()?;
            Some((utf8(character), 6 * character.len_utf16()))
        }
        b'x' => Some((vec![hex(text, 2..4)? as u8], 4)),
        b't' => Some((vec![b'\t'], 2)),
        mark if mark.is_ascii_punctuation() => Some((vec![mark], 2)),
        _ => None,
    }
}

fn percent(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    Some((vec![hex(text, 1..3)? as u8], 3))
}

fn entity(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let end = text.iter().take(LONGEST_ENTITY).position(|&byte| byte == b';')?;
    let name = str::from_utf8(&text[1..end]).ok()?.to_ascii_lowercase();
    let character = if let Some(digits) = name.strip_prefix("#x") {
        char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
    } else if let Some(digits) = name.strip_prefix('#') {
        char::from_u32(digits.parse().ok()?)?
    } else {
        ENTITIES.iter().find(|known| known.0 == name)?.1
    };
    Some((utf8(character), end + 1))
}
