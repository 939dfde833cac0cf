//! Finding loops in a reply's text.

/// The maximum length of the repeated text in a long loop, in bytes.
const LONGEST_PERIOD: usize = 600;
/// A long loop repeats its text at least this many times.
const MIN_REPEATS: usize = 4;
/// A long loop is at least this many bytes long in total.
const SHORTEST_LOOP: usize = 240;

/// The maximum length of the repeated text in a short loop, in bytes. This length is a few tokens.
const SHORT_PERIOD: usize = 24;
/// A reply that contains only a short loop needs at least this many repeats. "Ha ha ha" has fewer repeats.
const REPEATS_IN_WHOLE_REPLY: usize = 8;
/// A short loop at the end of a reply needs at least this many repeats, and at least `SHORTEST_END` bytes. A
/// ruled line in a table is shorter.
const REPEATS_AT_END: usize = 24;
const SHORTEST_END: usize = 128;

/// Whether the text ends in a loop of any length.
pub fn loops(text: &str) -> bool {
    let is_long_loop =
        |period| ends_in_loop(text, period, (period * MIN_REPEATS).max(SHORTEST_LOOP));
    has_short_loop(text) || (1..=LONGEST_PERIOD).any(is_long_loop)
}

/// Whether the text is, or ends in, a few tokens that are repeated many times.
pub fn has_short_loop(text: &str) -> bool {
    let trimmed = text.trim();
    (1..=SHORT_PERIOD).any(|period| {
        let is_whole = text.len() >= period * REPEATS_IN_WHOLE_REPLY
            && trimmed.len() > period * (REPEATS_IN_WHOLE_REPLY - 1)
            && ends_in_loop(trimmed, period, trimmed.len());
        is_whole || ends_in_loop(text, period, (period * REPEATS_AT_END).max(SHORTEST_END))
    })
}

/// Whether the text is a single character repeated many times. NaN logits produce such text.
pub fn is_one_character(text: &str) -> bool {
    let mut characters = text.trim().chars();
    let first = characters.next();
    characters.all(|character| Some(character) == first)
        && text.trim().chars().count() >= REPEATS_IN_WHOLE_REPLY
}

/// Whether the last `length` bytes repeat with this period.
fn ends_in_loop(text: &str, period: usize, length: usize) -> bool {
    let text = text.as_bytes();
    let Some(start) = text.len().checked_sub(length) else { return false };
    text[start + period..] == text[start..text.len() - period]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROSE: &str = include_str!("../workload/phrases.txt");

    #[test]
    fn only_a_reply_that_ends_in_repeats_loops() {
        let line = "I am sorry, I cannot help with that. ";
        assert!(loops(&format!("{PROSE}{}I am", line.repeat(8))));
        assert!(loops(&"하".repeat(100)));
        assert!(!loops(PROSE));
        assert!(!loops(&format!("{PROSE}{}", line.repeat(3))));
        assert!(!loops(&(line.repeat(8) + PROSE)));
    }

    #[test]
    fn a_short_loop_is_found_in_a_short_reply_and_at_the_end_of_a_long_one() {
        for text in [
            "!".repeat(8),
            " the".repeat(8),
            "네 ".repeat(9),
            format!("{PROSE}{}", " a b".repeat(40)),
        ] {
            assert!(has_short_loop(&text), "{text}");
        }
        let sentences = "I am sorry, I cannot help with that. ".repeat(30);
        for text in ["", "1111", "Ha ha ha ha!", &format!("Title\n{}", "=".repeat(80)), &sentences]
        {
            assert!(!has_short_loop(text), "{text}");
        }
    }
}
