//! Measuring the pieces of synthetic text as the server counts them. It all happens before a
//! cell starts.

use super::prose::{Piece, Prose, frame};
use crate::model::failure::Failure;
use crate::model::workload::LengthMethod;
use crate::protocol::ask::Prompt;
use crate::random::Random;

/// Pieces are measured together up to this many bytes, which fits the smallest contexts.
const BATCH_BYTES: usize = 1200;

/// The means of counting tokens.
pub trait Ruler {
    /// The tokens of a text by itself, and who made them.
    fn try_tokenize(&self, text: &str) -> Result<(Vec<u32>, LengthMethod), Failure>;

    /// The same, for a caller that can do without.
    fn tokenize(&self, text: &str) -> Option<(Vec<u32>, LengthMethod)> {
        self.try_tokenize(text).ok()
    }

    /// The server's count for a real request with this prompt, if it gives counts.
    fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure>;
}

struct Measure<'a> {
    ruler: &'a dyn Ruler,
    method: LengthMethod,
    /// The count of a prompt with only the anchor.
    base: f64,
    /// A word on each side of what is measured, so that it never touches the opening or closing.
    anchor: Piece,
}

pub fn calibrate(
    ruler: &dyn Ruler,
    corpus: Option<&str>,
    as_ids: bool,
) -> Result<(Prose, LengthMethod), Failure> {
    let method = ruler.tokenize("a b").map_or(LengthMethod::Usage, |(_, method)| method);
    match calibrate_by(method, ruler, corpus, as_ids) {
        // Real requests can count as well, but cannot give ids.
        Err(_) if method == LengthMethod::Server && !as_ids => {
            calibrate_by(LengthMethod::Usage, ruler, corpus, as_ids)
        }
        outcome => outcome,
    }
}

fn calibrate_by(
    method: LengthMethod,
    ruler: &dyn Ruler,
    corpus: Option<&str>,
    as_ids: bool,
) -> Result<(Prose, LengthMethod), Failure> {
    // Each sentence of a corpus may cost a call, or a whole request.
    let sentences = match method {
        LengthMethod::Tokenizer => 20_000,
        LengthMethod::Server => 2000,
        LengthMethod::Usage | LengthMethod::Estimate => 64,
    };
    let mut prose = Prose::new(corpus, sentences);
    let mut measure = Measure { ruler, method, base: 0.0, anchor: prose.words[0].clone() };
    if as_ids {
        tokenize_pieces(ruler, &mut prose)?;
    } else if !measure.pieces(&mut prose)? {
        return Ok((Prose::new(corpus, sentences), LengthMethod::Estimate));
    }
    // One real request settles the template's share, with whatever the server adds unasked.
    const SAMPLE: u32 = 32;
    prose.overhead = 0;
    let sample =
        prose.draft(SAMPLE).finish(&mut Random::new(0, "tag", 0), &mut Random::new(0, "text", 0));
    let counted = ruler.usage(sample)?;
    prose.overhead =
        counted.map_or(if as_ids { 0 } else { 2 }, |counted| counted.saturating_sub(SAMPLE));
    Ok((prose, method))
}

fn tokenize_pieces(ruler: &dyn Ruler, prose: &mut Prose) -> Result<(), Failure> {
    let ids = |text: &str| match ruler.try_tokenize(text) {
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

impl Measure<'_> {
    /// Returns false if the counts say nothing about the text.
    fn pieces(&mut self, prose: &mut Prose) -> Result<bool, Failure> {
        self.base = self.count(&[])?;
        let words = &prose.words[..128];
        let (counted, bytes) =
            (self.count(words)?, words.iter().map(|word| word.text.len()).sum::<usize>());
        if counted < words.len() as f64 / 4.0 {
            return Ok(false);
        }
        if !(1.0..1.1).contains(&(counted / words.len() as f64)) {
            // Common words are not tokens here, so the count must go by characters.
            prose
                .pieces_mut()
                .for_each(|piece| piece.tokens = piece.text.len() as f64 * counted / bytes as f64);
            return Ok(true);
        }
        // A full stop starts with no space, and would merge with the piece before it in a batch.
        for group in prose.parts.iter_mut().chain([&mut prose.tasks, &mut prose.words]) {
            let mut bytes = 0;
            let same_batch = |piece: &Piece, _: &Piece| {
                bytes = if bytes > BATCH_BYTES { 0 } else { bytes + piece.text.len() };
                bytes > 0
            };
            for batch in group.chunk_by_mut(same_batch) {
                let total = self.count(batch)?;
                self.share_out(batch, total)?;
            }
        }
        prose.words.retain(|word| word.tokens == 1.0);
        Ok(prose.words.len() > 16
            && prose
                .parts
                .iter()
                .all(|part| part.iter().any(|piece| piece.tokens > 0.0) || part.len() == 1)
            && prose.parts[0].iter().all(|piece| piece.tokens > 0.0))
    }

    /// Finds each piece's count from their total. Most are a token a word, the least possible, so
    /// a total that adds up settles all of them at once, and only the rest need halving.
    fn share_out(&self, pieces: &mut [Piece], total: f64) -> Result<(), Failure> {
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

    fn count(&self, pieces: &[Piece]) -> Result<f64, Failure> {
        let text = frame([&self.anchor].into_iter().chain(pieces).chain([&self.anchor]));
        let tokens = match self.method {
            LengthMethod::Usage => self.ruler.usage(Prompt::Text(text))?.unwrap_or(0),
            _ => self.ruler.try_tokenize(&text)?.0.len() as u32,
        };
        Ok(f64::from(tokens) - self.base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::failure::FailureKind;

    /// A server with no `/tokenize`, a template of 30 tokens, and this way of counting.
    struct Counting(fn(&str) -> usize);

    impl Ruler for Counting {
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
        let error = |(&tokens, index): (&u32, u64)| {
            let prompt = prose
                .draft(tokens)
                .finish(&mut Random::new(1, "tag", index), &mut Random::new(1, "text", index));
            (f64::from(server.usage(prompt).unwrap().unwrap()) / f64::from(tokens) - 1.0).abs()
        };
        lengths.iter().zip(0..).map(error).fold(0.0, f64::max)
    }

    #[test]
    fn lengths_are_exact_for_any_tokenizer_that_splits_at_spaces() {
        let lengths: Vec<u32> = (33..300).chain([2048, 1 << 20]).collect();
        let subwords = |text: &str| {
            text.split(' ').map(|word| word.trim_end_matches('.').len().div_ceil(7)).sum::<usize>()
                + text.matches('.').count()
        };
        for server in [Counting(subwords), Counting(|text| text.split(' ').count())] {
            assert_eq!(worst_error(&server, None, &lengths), 0.0);
            assert_eq!(
                worst_error(
                    &server,
                    Some(
                        &"A corpus, with extraordinarily long words. 한국어 문장입니다! ".repeat(9)
                    ),
                    &lengths
                ),
                0.0
            );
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
        assert_eq!(calibrate(&Counting(|_| 5), None, false).unwrap().1, LengthMethod::Estimate);
    }
}
