//! Seeded text that reads like language. Noise would distort speculation and expert routing.

use crate::random::Random;

/// Words at the start of a prompt that make it unique: 8 bits each.
const TAG_WORDS: u32 = 6;

/// A run of text that starts with a space, and what it adds to a prompt's length.
#[derive(Clone)]
struct Piece {
    text: String,
    tokens: u32,
}

pub struct Prose {
    /// Taken in turn, one piece from each, they make sentences.
    parts: Vec<Vec<Piece>>,
    tasks: Vec<Piece>,
    /// Each of one token.
    words: Vec<Piece>,
}

fn section(name: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("phrases.txt")
        .lines()
        .skip_while(move |line| line.trim_matches(['[', ']']) != name);
    lines.skip(1).take_while(|line| !line.starts_with('['))
}

/// Common English words and punctuation marks are a token each in nearly every vocabulary.
fn piece(text: &str) -> Piece {
    let tokens = text.split(' ').count() + text.matches(|c: char| c.is_ascii_punctuation()).count();
    Piece { text: format!(" {text}"), tokens: tokens as u32 }
}

impl Prose {
    pub fn new() -> Self {
        Self {
            parts: ["subjects", "actions", "endings"]
                .map(|name| section(name).map(piece).collect())
                .into(),
            tasks: section("tasks").map(piece).collect(),
            words: section("words").flat_map(str::split_whitespace).map(piece).collect(),
        }
    }

    /// About `tokens` tokens: a tag drawn from `tag`, then sentences, then a task.
    pub fn write(&self, tokens: u32, tag: &mut Random, random: &mut Random) -> String {
        let mut text = String::with_capacity(tokens as usize * 6);
        let mut left = tokens - tokens.min(TAG_WORDS);
        (left..tokens).for_each(|_| text.push_str(&tag.pick(&self.words).text));
        let task = Some(random.pick(&self.tasks)).filter(|task| task.tokens <= left);
        left -= task.map_or(0, |task| task.tokens);
        for part in self.parts.iter().cycle() {
            let piece = random.pick(part);
            let Some(rest) = left.checked_sub(piece.tokens) else { break };
            text.push_str(&piece.text);
            left = rest;
        }
        (0..left).for_each(|_| text.push_str(&random.pick(&self.words).text));
        text.extend(task.map(|task| task.text.as_str()));
        text.split_off(1)
    }
}
