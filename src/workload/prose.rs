//! Seeded text that has an exact length in tokens and reads like natural language. Random tokens would
//! distort speculative decoding and expert routing.
//!
//! Tokenizers split at the space before a word. Pieces of text that each start with a space therefore keep
//! their token counts when they are joined. After a few hundred pieces have been measured, a prompt of any
//! length is built by adding their counts, without any tokenizing.

use crate::protocol::spec::Prompt;
use crate::random::Random;

/// Every prompt starts with `OPENING` and ends with `CLOSING`, so that its boundaries with the chat template
/// always tokenize in the same way.
const OPENING: &str = "Notes";
const CLOSING: &str = ".";
/// The assumed tokens of `OPENING` and `CLOSING` together, until the server's count is known.
pub const FRAME_TOKENS: u32 = 2;

/// The number of words in a tag, which makes a run of text unique. Each word carries 8 bits.
pub const TAG_WORDS: u32 = 6;

/// A sentence of a corpus is cut at about this many bytes.
const LONGEST_PIECE: usize = 240;

/// The tolerance for a length. Token counts may be approximate, so a length within half a token is accepted.
const HALF_A_TOKEN: f64 = 0.5;

/// A word, a phrase or a sentence, with the space before it.
#[derive(Clone)]
pub struct ProsePiece {
    pub text: String,
    /// The tokens that the piece adds to a prompt. It is a whole number, unless the counts had to be
    /// estimated.
    pub tokens: f64,
    /// The piece's token ids. Empty unless prompts are sent as token ids.
    pub ids: Vec<u32>,
}

impl ProsePiece {
    /// A piece with an initial count of one token per word, which is the minimum.
    fn new(text: &str) -> Self {
        Self { text: format!(" {text}"), tokens: text.split(' ').count() as f64, ids: Vec::new() }
    }
}

#[derive(Clone)]
pub struct Prose {
    /// The parts of a sentence. A sentence has one piece from each part, in order. A corpus is a single part,
    /// whose pieces are read in order.
    pub parts: Vec<Vec<ProsePiece>>,
    pub tasks: Vec<ProsePiece>,
    pub words: Vec<ProsePiece>,
    /// The tokens that the server counts besides the pieces: the chat template, the opening and the closing.
    pub overhead: u32,
    /// The overhead of a conversation. It is measured only when the lengths of later turns are needed, as for
    /// agents.
    pub framing: Framing,
    pub as_ids: bool,
}

/// The tokens that the server counts besides the pieces, in a prompt with several messages.
#[derive(Clone, Copy, Default)]
pub struct Framing {
    /// The overhead of a system message and a user message together.
    pub with_system: u32,
    /// The overhead that each reply and the message after it add.
    pub per_turn: u32,
}

impl Prose {
    /// Takes pieces from the built-in phrases, or from the first `max_sentences` sentences of a corpus. The pieces are
    /// not measured yet.
    pub fn new(corpus: Option<&str>, max_sentences: usize) -> Self {
        let full_stop = ProsePiece { text: ".".to_owned(), ..ProsePiece::new("") };
        let parts = match corpus {
            Some(corpus) => vec![sentences(corpus, max_sentences)],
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
            tokens_left: tokens.saturating_sub(self.overhead).into(),
        }
    }
}

/// A prompt that is being put together.
pub struct PromptBuilder<'a> {
    prose: &'a Prose,
    pieces: Vec<&'a ProsePiece>,
    /// The tokens still to add.
    tokens_left: f64,
}

impl<'a> PromptBuilder<'a> {
    /// Adds up to `tokens` tokens: a tag sampled from `tag`, then sentences sampled from `random`. The run
    /// ends with a word. With the same random streams, a shorter run is nearly a prefix of a longer run.
    pub fn run(&mut self, tokens: u32, tag: &mut Random, random: &mut Random) {
        let end = (self.tokens_left - f64::from(tokens)).max(0.0);
        self.words((self.tokens_left - f64::from(TAG_WORDS)).max(end), tag);
        let parts = &self.prose.parts;
        let start = random.below(parts[0].len() as u64) as usize;
        for (part, step) in parts.iter().cycle().zip(0..) {
            let piece = if parts.len() == 1 {
                &part[(start + step) % part.len()]
            } else {
                random.pick(part)
            };
            // Reserve one token for the word that ends the run.
            if self.tokens_left - piece.tokens < end + 1.0 {
                break;
            }
            self.push(piece);
        }
        self.words(end, random);
    }

    /// Fills the rest of the prompt with a run of text. If it fits, the prompt ends with a task that asks for
    /// a long reply.
    pub fn finish(mut self, tag: &mut Random, random: &mut Random) -> Prompt {
        let task = random.pick(&self.prose.tasks);
        let task_fits = task.tokens + f64::from(TAG_WORDS) <= self.tokens_left;
        if task_fits {
            self.tokens_left -= task.tokens;
        }
        self.run(u32::MAX, tag, random);
        if task_fits {
            self.pieces.push(task);
        }
        self.into_prompt()
    }

    /// The length of the text so far, in bytes.
    pub fn bytes(&self) -> usize {
        OPENING.len() + self.pieces.iter().map(|piece| piece.text.len()).sum::<usize>()
    }

    /// The text of the pieces without the opening and the closing, for use inside another prompt.
    pub fn into_passage(self) -> String {
        self.pieces.iter().map(|piece| piece.text.as_str()).collect()
    }

    pub fn is_full(&self) -> bool {
        self.tokens_left < HALF_A_TOKEN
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
        self.tokens_left -= piece.tokens;
    }

    /// Adds words until `end` tokens are left, to the nearest token.
    fn words(&mut self, end: f64, random: &mut Random) {
        let words = &self.prose.words;
        while self.tokens_left - end >= HALF_A_TOKEN {
            let from = random.below(words.len() as u64) as usize;
            let fits = words[from..]
                .iter()
                .chain(&words[..from])
                .find(|word| word.tokens < self.tokens_left - end + HALF_A_TOKEN);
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
    // Unlike `collect`, `concat` allocates once.
    Vec::from_iter(std::iter::once(OPENING).chain(passages).chain([CLOSING])).concat()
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

/// The first `max_sentences` sentences of a corpus.
fn sentences(corpus: &str, max_sentences: usize) -> Vec<ProsePiece> {
    let mut pieces = Vec::new();
    let mut sentence = String::new();
    // Text in a language without spaces is split at its full stops, or else cut at the length limit.
    for word in corpus.split_whitespace().flat_map(|word| word.split_inclusive('。')) {
        if !sentence.is_empty() {
            sentence.push(' ');
        }
        sentence.push_str(&word[..word.floor_char_boundary(LONGEST_PIECE)]);
        if word.ends_with(['.', '?', '!', '。']) || sentence.len() >= LONGEST_PIECE {
            pieces.push(ProsePiece::new(&sentence));
            sentence.clear();
        }
        if pieces.len() == max_sentences {
            break;
        }
    }
    if !sentence.is_empty() {
        pieces.push(ProsePiece::new(&sentence));
    }
    pieces
}
