//! Finding loops in a reply's text.

/// A reply loops if it ends with one passage, of up to this many bytes...
const LONGEST_PERIOD: usize = 600;
/// ...at least this many times over, and for at least this many bytes.
const FEWEST_REPEATS: usize = 4;
const SHORTEST_LOOP: usize = 240;

/// A short loop is a few tokens, of up to this many bytes.
const SHORT_PERIOD: usize = 24;
/// A reply is nothing but a short loop from this many repeats on. "Ha ha ha" has fewer.
const REPEATS_OF_A_WHOLE: usize = 8;
/// It ends in a short loop from this many repeats and bytes on. A ruled line in a table is shorter.
const REPEATS_OF_AN_END: usize = 24;
const SHORTEST_END: usize = 128;

/// Whether the text ends in a loop of any length.
pub fn loops(text: &str) -> bool {
    let is_long_loop =
        |period| ends_in_loop(text, period, (period * FEWEST_REPEATS).max(SHORTEST_LOOP));
    has_short_loop(text) || (1..=LONGEST_PERIOD).any(is_long_loop)
}

/// Whether the text is, or ends in, a few tokens that are repeated many times.
pub fn has_short_loop(text: &str) -> bool {
    let trimmed = text.trim();
    (1..=SHORT_PERIOD).any(|period| {
        let is_whole = text.len() >= period * REPEATS_OF_A_WHOLE
            && trimmed.len() > period * (REPEATS_OF_A_WHOLE - 1)
            && ends_in_loop(trimmed, period, trimmed.len());
        is_whole || ends_in_loop(text, period, (period * REPEATS_OF_AN_END).max(SHORTEST_END))
    })
}

/// Whether the text is one character many times over, as NaN logits give.
pub fn is_one_character(text: &str) -> bool {
    let mut characters = text.trim().chars();
    let first = characters.next();
    characters.all(|character| Some(character) == first)
        && text.trim().chars().count() >= REPEATS_OF_A_WHOLE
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
