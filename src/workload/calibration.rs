//! Measuring the pieces of synthetic text as the server counts them. It all happens before a
//! cell starts.

use super::prose::{FRAME_TOKENS, Framing, Prose, ProsePiece, frame, framed};
use crate::model::failure::Failure;
use crate::model::workload::LengthMethod;
use crate::protocol::spec::{Message, Prompt, Role};
use crate::random::Random;
use std::ops::Range;

/// Pieces are measured together up to this many bytes, which fits the smallest contexts.
const BATCH_BYTES: usize = 1200;

/// The most sentences that are taken from a corpus. With a tokenizer at hand they cost little, but
/// otherwise each may cost a call to the server, or a whole request.
const SENTENCES_BY_TOKENIZER: usize = 20_000;
const SENTENCES_BY_CALL: usize = 2000;
const SENTENCES_BY_REQUEST: usize = 64;

/// This many common words are counted first, to see what kind of tokenizer it is.
const TRIAL_WORDS: usize = 128;
/// A count of fewer tokens a word than this is not of the text.
const FEWEST_TOKENS_PER_WORD: f64 = 0.25;
/// Within this range, nearly every common word is one token.
const A_TOKEN_A_WORD: Range<f64> = 1.0..1.1;

/// Tags and the ends of prompts are made of words of one token, and need more than this many.
const TOO_FEW_WORDS: usize = 16;

/// The length of the one real request that settles the chat template's share.
const SAMPLE_TOKENS: u32 = 32;

/// The means of counting tokens.
pub trait TokenCounter {
    /// The tokens of a text by itself, and who made them.
    fn try_tokenize(&self, text: &str) -> Result<(Vec<u32>, LengthMethod), Failure>;

    /// The same, for a caller that can do without.
    fn tokenize(&self, text: &str) -> Option<(Vec<u32>, LengthMethod)> {
        self.try_tokenize(text).ok()
    }

    /// The server's count for a real request with this prompt, if it gives counts.
    fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure>;
}

/// Counts what pieces add to a prompt.
struct Counter<'a> {
    token_counter: &'a dyn TokenCounter,
    method: LengthMethod,
    /// The count of a prompt with only the anchor.
    base: f64,
    /// A word on each side of what is measured, so that it never touches the opening or closing.
    anchor: ProsePiece,
}

/// Text whose pieces have been measured, and how they were. `as_ids` is for prompts of token ids.
pub fn calibrate(
    token_counter: &dyn TokenCounter,
    corpus: Option<&str>,
    as_ids: bool,
) -> Result<(Prose, LengthMethod), Failure> {
    let method = token_counter.tokenize("a b").map_or(LengthMethod::Usage, |(_, method)| method);
    match calibrate_by(method, token_counter, corpus, as_ids) {
        // Real requests can count as well, but cannot give ids.
        Err(_) if method == LengthMethod::Server && !as_ids => {
            calibrate_by(LengthMethod::Usage, token_counter, corpus, as_ids)
        }
        outcome => outcome,
    }
}

fn calibrate_by(
    method: LengthMethod,
    token_counter: &dyn TokenCounter,
    corpus: Option<&str>,
    as_ids: bool,
) -> Result<(Prose, LengthMethod), Failure> {
    let sentences = match method {
        LengthMethod::Tokenizer => SENTENCES_BY_TOKENIZER,
        LengthMethod::Server => SENTENCES_BY_CALL,
        LengthMethod::Usage | LengthMethod::Estimate => SENTENCES_BY_REQUEST,
    };
    let mut prose = Prose::new(corpus, sentences);
    if as_ids {
        tokenize_pieces(token_counter, &mut prose)?;
    } else {
        let counter = Counter::new(token_counter, method, prose.words[0].clone())?;
        let is_usable = counter.measure(&mut prose)?;
        if !is_usable {
            return Ok((Prose::new(corpus, sentences), LengthMethod::Estimate));
        }
    }
    measure_overhead(token_counter, &mut prose)?;
    Ok((prose, method))
}

/// One real request settles the template's share, with whatever the server adds unasked.
fn measure_overhead(token_counter: &dyn TokenCounter, prose: &mut Prose) -> Result<(), Failure> {
    prose.overhead = 0;
    let mut tag = Random::new(0, "tag", 0);
    let mut text = Random::new(0, "text", 0);
    let sample = prose.builder(SAMPLE_TOKENS).finish(&mut tag, &mut text);
    prose.overhead = match token_counter.usage(sample)? {
        Some(counted) => counted.saturating_sub(SAMPLE_TOKENS),
        None if prose.as_ids => 0,
        None => FRAME_TOKENS,
    };
    Ok(())
}

/// Two more settle what the template adds to the messages of a conversation.
pub fn measure_framing(
    token_counter: &dyn TokenCounter,
    prose: &Prose,
) -> Result<Framing, Failure> {
    let mut builder = prose.builder(SAMPLE_TOKENS + prose.overhead);
    builder.run(SAMPLE_TOKENS, &mut Random::new(0, "tag", 0), &mut Random::new(0, "text", 0));
    let text = framed([builder.into_passage().as_str()]);
    let added_to = |roles: &[Role]| {
        let messages = roles.iter().map(|&role| Message::new(role, text.clone())).collect();
        let count = roles.len() as u32;
        let counted = token_counter.usage(Prompt::Messages(messages))?;
        Ok(counted.map_or(count * FRAME_TOKENS, |all| all.saturating_sub(count * SAMPLE_TOKENS)))
    };
    let two_turns: u32 = added_to(&[Role::User, Role::Assistant, Role::User])?;
    Ok(Framing {
        with_system: added_to(&[Role::System, Role::User])?,
        per_turn: two_turns.saturating_sub(prose.overhead),
    })
}

/// Gives each piece the ids that it has when it follows a word.
fn tokenize_pieces(token_counter: &dyn TokenCounter, prose: &mut Prose) -> Result<(), Failure> {
    let ids = |text: &str| match token_counter.try_tokenize(text) {
        Ok((ids, _)) => Ok(ids),
        Err(failure) => {
            let message = format!("{}, so --token-ids needs --tokenizer", failure.message);
            Err(Failure { message, ..failure })
        }
    };
    let start = ids("a")?.len();
    for piece in prose.pieces_mut() {
        piece.ids = ids(&format!("a{}", piece.text))?.into_iter().skip(start).collect();
        piece.tokens = piece.ids.len().max(1) as f64;
    }
    prose.as_ids = true;
    Ok(())
}

impl<'a> Counter<'a> {
    fn new(
        token_counter: &'a dyn TokenCounter,
        method: LengthMethod,
        anchor: ProsePiece,
    ) -> Result<Self, Failure> {
        let mut counter = Self { token_counter, method, base: 0.0, anchor };
        counter.base = counter.count(&[])?;
        Ok(counter)
    }

    /// Gives each piece its count. Returns false if the counts say nothing about the text.
    fn measure(&self, prose: &mut Prose) -> Result<bool, Failure> {
        let words = &prose.words[..TRIAL_WORDS];
        let counted = self.count(words)?;
        let tokens_per_word = counted / words.len() as f64;
        if tokens_per_word < FEWEST_TOKENS_PER_WORD {
            return Ok(false);
        }
        if !A_TOKEN_A_WORD.contains(&tokens_per_word) {
            // Common words are not tokens here, so the count must go by characters.
            let bytes: usize = words.iter().map(|word| word.text.len()).sum();
            for piece in prose.pieces_mut() {
                piece.tokens = piece.text.len() as f64 * counted / bytes as f64;
            }
            return Ok(true);
        }
        // Each group by itself: a full stop starts with no space, and would merge with the piece
        // before it in a batch.
        for group in prose.parts.iter_mut().chain([&mut prose.tasks, &mut prose.words]) {
            self.measure_in_batches(group)?;
        }
        prose.words.retain(|word| word.tokens == 1.0);
        Ok(can_make_prompts(prose))
    }

    fn measure_in_batches(&self, mut pieces: &mut [ProsePiece]) -> Result<(), Failure> {
        while !pieces.is_empty() {
            let (batch, rest) = pieces.split_at_mut(batch_length(pieces));
            let total = self.count(batch)?;
            self.share_out(batch, total)?;
            pieces = rest;
        }
        Ok(())
    }

    /// Finds each piece's count from their total. Most are a token a word, the least possible, so
    /// a total that adds up settles all of them at once, and only the rest need halving.
    fn share_out(&self, pieces: &mut [ProsePiece], total: f64) -> Result<(), Failure> {
        if let [only] = pieces {
            only.tokens = total.max(0.0);
        } else if total != pieces.iter().map(|piece| piece.tokens).sum::<f64>() {
            let (first, second) = pieces.split_at_mut(pieces.len() / 2);
            let part = self.count(first)?;
            self.share_out(first, part)?;
            self.share_out(second, total - part)?;
        }
        Ok(())
    }

    fn count(&self, pieces: &[ProsePiece]) -> Result<f64, Failure> {
        let text = frame([&self.anchor].into_iter().chain(pieces).chain([&self.anchor]));
        let tokens = match self.method {
            LengthMethod::Usage => self.token_counter.usage(Prompt::Text(text))?.unwrap_or(0),
            _ => self.token_counter.try_tokenize(&text)?.0.len() as u32,
        };
        Ok(f64::from(tokens) - self.base)
    }
}

/// How many pieces make the next batch. It ends with the first that has over [`BATCH_BYTES`] before it.
fn batch_length(pieces: &[ProsePiece]) -> usize {
    let mut bytes_before = 0;
    for (place, piece) in pieces.iter().enumerate() {
        if bytes_before > BATCH_BYTES {
            return place + 1;
        }
        bytes_before += piece.text.len();
    }
    pieces.len()
}

/// Whether the counts leave enough words, and make every sentence add to a prompt.
fn can_make_prompts(prose: &Prose) -> bool {
    let adds = |piece: &ProsePiece| piece.tokens > 0.0;
    // A part of one piece is the full stop, which may well add nothing.
    let parts_add = prose.parts.iter().all(|part| part.len() == 1 || part.iter().any(adds));
    prose.words.len() > TOO_FEW_WORDS && parts_add && prose.parts[0].iter().all(adds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::FailureKind;

    /// A server with no `/tokenize`, a template of 30 tokens, and this way of counting.
    struct Counting(fn(&str) -> usize);

    impl TokenCounter for Counting {
        fn try_tokenize(&self, _: &str) -> Result<(Vec<u32>, LengthMethod), Failure> {
            Err(Failure::new(FailureKind::Unsupported, "the server has no /tokenize"))
        }

        fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure> {
            let Prompt::Text(text) = prompt else { unreachable!() };
            Ok(Some(30 + self.0(&text) as u32))
        }
    }

    fn worst_error(server: &Counting, corpus: Option<&str>, lengths: &[u32]) -> f64 {
        let (prose, _) = calibrate(server, corpus, false).unwrap();
        let mut worst = 0.0;
        for (&tokens, index) in lengths.iter().zip(0..) {
            let mut tag = Random::new(1, "tag", index);
            let mut text = Random::new(1, "text", index);
            let prompt = prose.builder(tokens).finish(&mut tag, &mut text);
            let counted = server.usage(prompt).unwrap().unwrap();
            let error = f64::from(counted) / f64::from(tokens) - 1.0;
            worst = error.abs().max(worst);
        }
        worst
    }

    #[test]
    fn lengths_are_exact_for_any_tokenizer_that_splits_at_spaces() {
        let lengths: Vec<u32> = (33..300).chain([2048, 1 << 20]).collect();
        let subwords = |text: &str| {
            text.split(' ').map(|word| word.trim_end_matches('.').len().div_ceil(7)).sum::<usize>()
                + text.matches('.').count()
        };
        let corpus = "A corpus, with extraordinarily long words. 한국어 문장입니다! ".repeat(9);
        for server in [Counting(subwords), Counting(|text| text.split(' ').count())] {
            assert_eq!(worst_error(&server, None, &lengths), 0.0);
            assert_eq!(worst_error(&server, Some(&corpus), &lengths), 0.0);
        }
    }

    #[test]
    fn counting_by_characters_is_followed_closely() {
        for server in [Counting(str::len), Counting(|text| text.len() / 4)] {
            assert!(worst_error(&server, None, &[256, 512, 1500, 100_000]) <= 0.01);
        }
    }

    #[test]
    fn a_count_that_never_changes_is_not_believed() {
        let (_, method) = calibrate(&Counting(|_| 5), None, false).unwrap();
        assert_eq!(method, LengthMethod::Estimate);
    }
}
