//! Seeded text of an exact length that reads like language. Noise would distort speculation and
//! expert routing.
//!
//! Tokenizers split at a space before a word, so runs of text that each start with a space keep
//! their own token counts when they are joined. Once a few hundred such pieces have been measured,
//! a prompt of any length is put together by addition, with no tokenizing at all.

use crate::protocol::ask::Prompt;
use crate::random::Random;

/// Every prompt starts and ends with these, so that it meets the chat template in one way only.
const OPENING: &str = "Notes";
const CLOSING: &str = ".";

/// Words that make a run of text unique, at 8 bits each.
const TAG_WORDS: u32 = 6;

/// A sentence of a corpus is cut at about this many bytes.
const LONGEST_PIECE: usize = 240;

#[derive(Clone)]
pub struct Piece {
    pub text: String,
    /// What it adds to a prompt. Whole, unless the tokenizer could only be approximated.
    pub tokens: f64,
    /// Filled in only for prompts of token ids.
    pub ids: Vec<u32>,
}

impl Piece {
    /// At a token a word, which is the least that it can be.
    fn new(text: &str) -> Self {
        Self { text: format!(" {text}"), tokens: text.split(' ').count() as f64, ids: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Prose {
    /// One piece from each in turn makes a sentence. A corpus is a single part, read in order.
    pub parts: Vec<Vec<Piece>>,
    pub tasks: Vec<Piece>,
    pub words: Vec<Piece>,
    /// What the server counts beyond the pieces: the chat template, the opening and the closing.
    pub overhead: u32,
    pub as_ids: bool,
}

fn section(name: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("phrases.txt")
        .lines()
        .skip_while(move |line| line.trim_matches(['[', ']']) != name);
    lines.skip(1).take_while(|line| !line.starts_with('['))
}

fn sentences(corpus: &str, most: usize) -> Vec<Piece> {
    let (mut pieces, mut sentence) = (Vec::new(), String::new());
    // Scripts that use no spaces are cut at their full stops, or failing that anywhere.
    for word in corpus.split_whitespace().flat_map(|word| word.split_inclusive('。')) {
        sentence.extend((!sentence.is_empty()).then_some(' '));
        sentence.push_str(&word[..word.floor_char_boundary(LONGEST_PIECE)]);
        if word.ends_with(['.', '?', '!', '。']) || sentence.len() >= LONGEST_PIECE {
            pieces.push(Piece::new(&std::mem::take(&mut sentence)));
        }
        if pieces.len() == most {
            break;
        }
    }
    pieces.extend((!sentence.is_empty()).then(|| Piece::new(&sentence)));
    pieces
}

/// The text of a prompt with these pieces.
pub fn frame<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> String {
    let pieces = pieces.into_iter().map(|piece| piece.text.as_str());
    std::iter::once(OPENING).chain(pieces).chain([CLOSING]).collect()
}

impl Prose {
    /// From the built-in phrases, or from the first `most` sentences of a corpus. Unmeasured.
    pub fn new(corpus: Option<&str>, most: usize) -> Self {
        let full_stop = Piece { text: ".".to_owned(), ..Piece::new("") };
        let phrases =
            ["subjects", "actions", "endings"].map(|name| section(name).map(Piece::new).collect());
        Self {
            parts: corpus.map_or_else(
                || phrases.into_iter().chain([vec![full_stop]]).collect(),
                |corpus| vec![sentences(corpus, most)],
            ),
            tasks: section("tasks").map(Piece::new).collect(),
            words: section("words").flat_map(str::split_whitespace).map(Piece::new).collect(),
            overhead: 2,
            as_ids: false,
        }
    }

    pub fn pieces_mut(&mut self) -> impl Iterator<Item = &mut Piece> {
        self.parts.iter_mut().flatten().chain(&mut self.tasks).chain(&mut self.words)
    }

    /// Starts a prompt that the server will count as `tokens` tokens.
    pub fn draft(&self, tokens: u32) -> Draft<'_> {
        Draft { prose: self, pieces: Vec::new(), left: tokens.saturating_sub(self.overhead).into() }
    }
}

pub struct Draft<'a> {
    prose: &'a Prose,
    pieces: Vec<&'a Piece>,
    left: f64,
}

impl<'a> Draft<'a> {
    /// Adds up to `tokens` tokens: a tag drawn from `tag`, then sentences drawn from `random`. It
    /// ends in a word, and a shorter run from the same streams is nearly a prefix of a longer one.
    pub fn run(&mut self, tokens: u32, tag: &mut Random, random: &mut Random) {
        let end = (self.left - f64::from(tokens)).max(0.0);
        self.words((self.left - f64::from(TAG_WORDS)).max(end), tag);
        let parts = &self.prose.parts;
        let start = random.below(parts[0].len() as u64) as usize;
        for (part, step) in parts.iter().cycle().zip(0..) {
            let piece = if parts.len() == 1 {
                &part[(start + step) % part.len()]
            } else {
                random.pick(part)
            };
            if self.left - piece.tokens < end + 1.0 {
                break;
            }
            self.push(piece);
        }
        self.words(end, random);
    }

    /// Fills the rest with a run, and if there is room a task that invites a long reply.
    pub fn finish(mut self, tag: &mut Random, random: &mut Random) -> Prompt {
        let task = Some(random.pick(&self.prose.tasks))
            .filter(|task| task.tokens + f64::from(TAG_WORDS) <= self.left);
        self.left -= task.map_or(0.0, |task| task.tokens);
        self.run(u32::MAX, tag, random);
        self.pieces.extend(task);
        self.into_prompt()
    }

    pub fn is_full(&self) -> bool {
        self.left < 0.5
    }

    pub fn into_prompt(self) -> Prompt {
        if self.prose.as_ids {
            Prompt::Ids(self.pieces.iter().flat_map(|piece| &piece.ids).copied().collect())
        } else {
            Prompt::Text(frame(self.pieces))
        }
    }

    fn push(&mut self, piece: &'a Piece) {
        self.pieces.push(piece);
        self.left -= piece.tokens;
    }

    /// Adds words until `end` tokens are left, to the nearest token.
    fn words(&mut self, end: f64, random: &mut Random) {
        let words = &self.prose.words;
        while self.left - end >= 0.5 {
            let from = random.below(words.len() as u64) as usize;
            let fits = words[from..]
                .iter()
                .chain(&words[..from])
                .find(|word| word.tokens < self.left - end + 0.5);
            let Some(word) = fits else { break };
            self.push(word);
        }
    }
}
