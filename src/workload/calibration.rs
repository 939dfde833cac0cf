//! Measuring how many tokens the server counts for each piece of synthetic text. This happens before a cell
//! starts.

use super::prose::{FRAME_TOKENS, Framing, Prose, ProsePiece, frame, framed};
use crate::model::failure::Failure;
use crate::model::workload::LengthMethod;
use crate::protocol::spec::{Message, Prompt, Role};
use crate::random::Random;
use std::ops::Range;

/// The approximate size of the pieces that are measured together, in bytes. It fits the smallest contexts.
const BATCH_BYTES: usize = 1200;

/// The most sentences to take from a corpus, for each counting method. A local tokenizer is cheap. Without
/// it, each sentence may cost a call to the server's tokenizer, or a whole request.
const SENTENCES_BY_TOKENIZER: usize = 20_000;
const SENTENCES_BY_CALL: usize = 2000;
const SENTENCES_BY_REQUEST: usize = 64;

/// The number of common words that are counted first, to detect the kind of tokenizer.
const TRIAL_WORDS: usize = 128;
/// A count with fewer tokens per word than this does not reflect the text, so it is not used.
const MIN_TOKENS_PER_WORD: f64 = 0.25;
/// If the tokens per word are in this range, nearly every common word is one token.
const ONE_TOKEN_PER_WORD: Range<f64> = 1.0..1.1;

/// Tags and the ends of prompts are built from one-token words. They need more than this many such words.
const TOO_FEW_WORDS: usize = 16;

/// The tokens of text in the real request that measures the chat template's overhead.
const SAMPLE_TOKENS: u32 = 32;

/// A way to count tokens.
pub trait TokenCounter {
    /// The token ids of a text without a chat template, and the method that produced them.
    fn try_tokenize(&self, text: &str) -> Result<(Vec<u32>, LengthMethod), Failure>;

    /// Like `try_tokenize`, but returns None on failure.
    fn tokenize(&self, text: &str) -> Option<(Vec<u32>, LengthMethod)> {
        self.try_tokenize(text).ok()
    }

    /// The prompt tokens that the server reports for a real request with this prompt. None if the server
    /// reports no counts.
    fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure>;
}

/// Counts the tokens that pieces add to a prompt.
struct Counter<'a> {
    token_counter: &'a dyn TokenCounter,
    method: LengthMethod,
    /// The token count of a prompt that has only the anchors.
    base: f64,
    /// A word that goes on each side of the measured pieces, so that they never touch the prompt's opening or
    /// closing.
    anchor: ProsePiece,
}

/// Measures the pieces of synthetic text. Returns them with the counting method that was used. `as_ids` is
/// true for prompts of token ids.
pub fn calibrate(
    token_counter: &dyn TokenCounter,
    corpus: Option<&str>,
    as_ids: bool,
) -> Result<(Prose, LengthMethod), Failure> {
    let method = token_counter.tokenize("a b").map_or(LengthMethod::Usage, |(_, method)| method);
    match calibrate_by(method, token_counter, corpus, as_ids) {
        // Fall back to real requests, which give token counts but not token ids.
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

/// Measures the overhead of the chat template, and of anything else that the server adds, with one real
/// request.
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

/// Measures the tokens that the chat template adds to the messages of a conversation, with two real requests.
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

/// Sets each piece's token ids, as they are when the piece follows a word.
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

    /// Sets each piece's token count. Returns false if the counts are not usable.
    fn measure(&self, prose: &mut Prose) -> Result<bool, Failure> {
        let words = &prose.words[..TRIAL_WORDS];
        let counted = self.count(words)?;
        let tokens_per_word = counted / words.len() as f64;
        if tokens_per_word < MIN_TOKENS_PER_WORD {
            return Ok(false);
        }
        if !ONE_TOKEN_PER_WORD.contains(&tokens_per_word) {
            // Common words are not single tokens for this tokenizer, so estimate the counts from the lengths
            // in bytes.
            let bytes: usize = words.iter().map(|word| word.text.len()).sum();
            for piece in prose.pieces_mut() {
                piece.tokens = piece.text.len() as f64 * counted / bytes as f64;
            }
            return Ok(true);
        }
        // Measure each group separately. A full stop has no leading space, so in a mixed batch it would merge
        // with the previous piece.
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
            self.bisect_counts(batch, total)?;
            pieces = rest;
        }
        Ok(())
    }

    /// Finds each piece's token count from their total, by bisection. Most pieces have one token per word,
    /// which is the minimum. If the total equals that minimum, all the counts are right. Otherwise the pieces
    /// are split in half.
    fn bisect_counts(&self, pieces: &mut [ProsePiece], total: f64) -> Result<(), Failure> {
        if let [only] = pieces {
            only.tokens = total.max(0.0);
        } else if total != pieces.iter().map(|piece| piece.tokens).sum::<f64>() {
            let (first, second) = pieces.split_at_mut(pieces.len() / 2);
            let part = self.count(first)?;
            self.bisect_counts(first, part)?;
            self.bisect_counts(second, total - part)?;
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

/// The number of pieces in the next batch. The batch ends with the first piece that has more than
/// [`BATCH_BYTES`] before it.
fn batch_length(pieces: &[ProsePiece]) -> usize {
    let mut bytes_before = 0;
    for (index, piece) in pieces.iter().enumerate() {
        if bytes_before > BATCH_BYTES {
            return index + 1;
        }
        bytes_before += piece.text.len();
    }
    pieces.len()
}

/// Whether there are enough one-token words, and every sentence adds at least some tokens to a prompt.
fn can_make_prompts(prose: &Prose) -> bool {
    let adds = |piece: &ProsePiece| piece.tokens > 0.0;
    // A part with a single piece is the full stop, which may add no tokens.
    let parts_add = prose.parts.iter().all(|part| part.len() == 1 || part.iter().any(adds));
    prose.words.len() > TOO_FEW_WORDS && parts_add && prose.parts[0].iter().all(adds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::FailureKind;

    /// A server without `/tokenize`. Its template has 30 tokens, and it counts text with the given function.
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
    fn lengths_are_within_one_percent_for_a_server_that_counts_characters() {
        for server in [Counting(str::len), Counting(|text| text.len() / 4)] {
            assert!(worst_error(&server, None, &[256, 512, 1500, 100_000]) <= 0.01);
        }
    }

    #[test]
    fn a_constant_count_falls_back_to_an_estimate() {
        let (_, method) = calibrate(&Counting(|_| 5), None, false).unwrap();
        assert_eq!(method, LengthMethod::Estimate);
    }
}
