//! Seeded text of an exact length that reads like language. Noise would distort speculation and
//! expert routing.
//!
//! Tokenizers split at a space before a word, so runs of text that each start with a space keep
//! their own token counts when they are joined. Once a few hundred such pieces have been measured,
//! a prompt of any length is put together by addition, with no tokenizing at all.

use crate::protocol::spec::Prompt;
use crate::random::Random;

/// Every prompt starts and ends with these, so that it meets the chat template in one way only.
const OPENING: &str = "Notes";
const CLOSING: &str = ".";
/// What those two are taken to count, until the server says.
pub const FRAME_TOKENS: u32 = 2;

/// Words that make a run of text unique, at 8 bits each.
pub const TAG_WORDS: u32 = 6;

/// A sentence of a corpus is cut at about this many bytes.
const LONGEST_PIECE: usize = 240;

/// Counts may be approximate, so a length is met when it is within this of the one asked for.
const HALF_A_TOKEN: f64 = 0.5;

/// A word, a phrase or a sentence, with the space before it.
#[derive(Clone)]
pub struct ProsePiece {
    pub text: String,
    /// What it adds to a prompt. Whole, unless the tokenizer could only be approximated.
    pub tokens: f64,
    /// Filled in only for prompts of token ids.
    pub ids: Vec<u32>,
}

impl ProsePiece {
    /// At a token a word, which is the least that it can be.
    fn new(text: &str) -> Self {
        Self { text: format!(" {text}"), tokens: text.split(' ').count() as f64, ids: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Prose {
    /// One piece from each in turn makes a sentence. A corpus is a single part, read in order.
    pub parts: Vec<Vec<ProsePiece>>,
    pub tasks: Vec<ProsePiece>,
    pub words: Vec<ProsePiece>,
    /// What the server counts beyond the pieces: the chat template, the opening and the closing.
    pub overhead: u32,
    /// Measured only for agents.
    pub framing: Framing,
    pub as_ids: bool,
}

/// What the server counts beyond the pieces, in a prompt of several messages.
#[derive(Clone, Copy, Default)]
pub struct Framing {
    /// For a system message and the user's.
    pub with_system: u32,
    /// For each reply and the message after it.
    pub per_turn: u32,
}

impl Prose {
    /// From the built-in phrases, or from the first `most` sentences of a corpus. Unmeasured.
    pub fn new(corpus: Option<&str>, most: usize) -> Self {
        let full_stop = ProsePiece { text: ".".to_owned(), ..ProsePiece::new("") };
        let parts = match corpus {
            Some(corpus) => vec![sentences(corpus, most)],
            None => {
                vec![phrases("subjects"), phrases("actions"), phrases("endings"), vec![full_stop]]
            }
        };
        Self {
            parts,
            tasks: phrases("tasks"),
            words: section("words").flat_map(str::split_whitespace).map(ProsePiece::new).collect(),
            overhead: FRAME_TOKENS,
            framing: Framing::default(),
            as_ids: false,
        }
    }

    pub fn pieces_mut(&mut self) -> impl Iterator<Item = &mut ProsePiece> {
        self.parts.iter_mut().flatten().chain(&mut self.tasks).chain(&mut self.words)
    }

    /// Starts a prompt that the server will count as `tokens` tokens.
    pub fn builder(&self, tokens: u32) -> PromptBuilder<'_> {
        PromptBuilder {
            prose: self,
            pieces: Vec::new(),
            left: tokens.saturating_sub(self.overhead).into(),
        }
    }
}

/// A prompt that is being put together.
pub struct PromptBuilder<'a> {
    prose: &'a Prose,
    pieces: Vec<&'a ProsePiece>,
    /// The tokens still to add.
    left: f64,
}

impl<'a> PromptBuilder<'a> {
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
            // A token is kept back for the word that ends the run.
            if self.left - piece.tokens < end + 1.0 {
                break;
            }
            self.push(piece);
        }
        self.words(end, random);
    }

    /// Fills the rest with a run, and if there is room a task that invites a long reply.
    pub fn finish(mut self, tag: &mut Random, random: &mut Random) -> Prompt {
        let task = random.pick(&self.prose.tasks);
        let has_room = task.tokens + f64::from(TAG_WORDS) <= self.left;
        if has_room {
            self.left -= task.tokens;
        }
        self.run(u32::MAX, tag, random);
        if has_room {
            self.pieces.push(task);
        }
        self.into_prompt()
    }

    /// The length of its text so far.
    pub fn bytes(&self) -> usize {
        OPENING.len() + self.pieces.iter().map(|piece| piece.text.len()).sum::<usize>()
    }

    /// Its pieces alone, to be part of a prompt.
    pub fn into_passage(self) -> String {
        self.pieces.iter().map(|piece| piece.text.as_str()).collect()
    }

    pub fn is_full(&self) -> bool {
        self.left < HALF_A_TOKEN
    }

    pub fn into_prompt(self) -> Prompt {
        if self.prose.as_ids {
            Prompt::Ids(self.pieces.iter().flat_map(|piece| &piece.ids).copied().collect())
        } else {
            Prompt::Text(frame(self.pieces))
        }
    }

    fn push(&mut self, piece: &'a ProsePiece) {
        self.pieces.push(piece);
        self.left -= piece.tokens;
    }

    /// Adds words until `end` tokens are left, to the nearest token.
    fn words(&mut self, end: f64, random: &mut Random) {
        let words = &self.prose.words;
        while self.left - end >= HALF_A_TOKEN {
            let from = random.below(words.len() as u64) as usize;
            let fits = words[from..]
                .iter()
                .chain(&words[..from])
                .find(|word| word.tokens < self.left - end + HALF_A_TOKEN);
            let Some(word) = fits else { break };
            self.push(word);
        }
    }
}

/// The text of a prompt with these pieces.
pub fn frame<'a>(pieces: impl IntoIterator<Item = &'a ProsePiece>) -> String {
    framed(pieces.into_iter().map(|piece| piece.text.as_str()))
}

/// The text of a prompt with these passages.
pub fn framed<'a>(passages: impl IntoIterator<Item = &'a str>) -> String {
    std::iter::once(OPENING).chain(passages).chain([CLOSING]).collect()
}

/// The lines under `[name]` in the built-in text.
fn section(name: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("phrases.txt").lines();
    let from_heading = lines.skip_while(move |line| line.trim_matches(['[', ']']) != name);
    from_heading.skip(1).take_while(|line| !line.starts_with('['))
}

fn phrases(name: &str) -> Vec<ProsePiece> {
    section(name).map(ProsePiece::new).collect()
}

/// The first `most` sentences of a corpus.
fn sentences(corpus: &str, most: usize) -> Vec<ProsePiece> {
    let mut pieces = Vec::new();
    let mut sentence = String::new();
    // Scripts that use no spaces are cut at their full stops, or failing that anywhere.
    for word in corpus.split_whitespace().flat_map(|word| word.split_inclusive('。')) {
        if !sentence.is_empty() {
            sentence.push(' ');
        }
        sentence.push_str(&word[..word.floor_char_boundary(LONGEST_PIECE)]);
        if word.ends_with(['.', '?', '!', '。']) || sentence.len() >= LONGEST_PIECE {
            pieces.push(ProsePiece::new(&sentence));
            sentence.clear();
        }
        if pieces.len() == most {
            break;
        }
    }
    if !sentence.is_empty() {
        pieces.push(ProsePiece::new(&sentence));
    }
    pieces
}
