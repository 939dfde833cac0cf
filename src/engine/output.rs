//! What is kept of a reply's text. It is looked at only after the request has ended.

use crate::model::record::ReplyText;
use crate::protocol::reply::Reply;
use xxhash_rust::xxh3::Xxh3;

/// A reply loops if it ends with one passage, of up to this many bytes...
const LONGEST_PERIOD: usize = 600;
/// ...at least this many times over, and for at least this many bytes.
const FEWEST_REPEATS: usize = 4;
const SHORTEST_LOOP: usize = 240;

pub fn hash(reply: &Reply) -> String {
    let mut hash = Xxh3::new();
    for text in [&reply.reasoning, &reply.content, &reply.calls] {
        hash.update(text.as_bytes());
    }
    format!("{:016x}", hash.digest())
}

pub fn text(reply: &Reply) -> ReplyText {
    ReplyText {
        content: reply.content.clone(),
        reasoning: reply.reasoning.clone(),
        tool_calls: reply.calls.clone(),
    }
}

pub fn loops(text: &str) -> bool {
    let text = text.as_bytes();
    (1..=LONGEST_PERIOD).any(|period| {
        let length = (period * FEWEST_REPEATS).max(SHORTEST_LOOP);
        let Some(start) = text.len().checked_sub(length) else { return false };
        text[start + period..] == text[start..text.len() - period]
    })
}

#[cfg(test)]
mod tests {
    use super::loops;

    #[test]
    fn only_a_reply_that_ends_in_repeats_loops() {
        let prose = include_str!("../workload/phrases.txt");
        let line = "I am sorry, I cannot help with that. ";
        assert!(loops(&format!("{prose}{}I am", line.repeat(8))));
        assert!(loops(&"하".repeat(100)));
        assert!(!loops(prose));
        assert!(!loops(&format!("{prose}{}", line.repeat(3))));
        assert!(!loops(&(line.repeat(8) + prose)));
    }
}
