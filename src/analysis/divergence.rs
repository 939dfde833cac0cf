//! Where two replies first diverge, and how much less likely the divergent token was than the most likely
//! token.

use crate::model::outputs::{Choice, GreedyReply, Reference, Token};

/// Greedy decoding takes the most likely token. If a token's log-probability is lower than the best by more
/// than this value, a penalty or a grammar was active. The log-probabilities then do not show ties.
const GREEDY_WITHIN: f64 = 0.05;

/// The difference in log-probability between the likeliest token and the one that a reply took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    Exactly(f64),
    /// A lower bound, for a token that is not among the tokens that the server listed.
    AtLeast(f64),
}

impl Margin {
    pub fn value(self) -> f64 {
        match self {
            Self::Exactly(value) | Self::AtLeast(value) => value,
        }
    }
}

/// A reference, with the byte range of each token in the reference's text.
pub struct Aligned<'a> {
    text: &'a [u8],
    tokens: Vec<AlignedToken<'a>>,
}

struct AlignedToken<'a> {
    start: usize,
    end: usize,
    token: &'a [u8],
    /// The most likely tokens at this position. Empty if the server reported none.
    likeliest: &'a [(Token, f64)],
}

/// The offset of the first byte at which the replies differ. None if they are equal until one reaches its
/// token limit.
pub fn offset(first: &GreedyReply, second: &GreedyReply) -> Option<usize> {
    let offset = same_start(first.text.as_bytes(), second.text.as_bytes());
    let was_stopped = |said: &GreedyReply| offset == said.text.len() && said.reached_its_limit;
    let is_the_same = first.text == second.text || was_stopped(first) || was_stopped(second);
    (!is_the_same).then_some(offset)
}

impl<'a> Aligned<'a> {
    /// None if the tokens do not concatenate to the text, for example because they omit the reasoning.
    pub fn new(reference: &'a Reference) -> Option<Self> {
        let text = reference.text.as_bytes();
        let mut tokens = Vec::new();
        let mut start = 0;
        for (token, likeliest) in reference.tokens.iter().flat_map(split_choice) {
            // The text contains neither think tags nor the white space around them.
            let shown =
                [token, token.trim_ascii()].into_iter().find(|it| text[start..].starts_with(it));
            // The last token may also close the wrapper of a tool call.
            let closes_it = token.starts_with(&text[start..]);
            let end = if closes_it { text.len() } else { start + shown.map_or(0, <[u8]>::len) };
            tokens.push(AlignedToken { start, end, token, likeliest });
            start = end;
        }
        (start == text.len() && !tokens.is_empty()).then_some(Self { text, tokens })
    }

    pub fn is_greedy(&self) -> bool {
        self.tokens.iter().all(|AlignedToken { token, likeliest, .. }| {
            let Some(&(_, best)) = likeliest.first() else { return true };
            let mut near_the_best = likeliest.iter().filter(|(_, it)| best - it <= GREEDY_WITHIN);
            near_the_best.any(|(other, _)| other.bytes() == *token)
        })
    }

    /// The end offset of each token that ends before `offset`.
    pub fn ends_before(&self, offset: usize) -> impl Iterator<Item = usize> {
        let shown = self.tokens.iter().filter(|token| token.end > token.start);
        shown.map(|token| token.end).take_while(move |&end| end < offset)
    }

    pub fn text(&self) -> &[u8] {
        self.text
    }

    /// The log-probability margin of two replies that diverge at `offset`. None if either reply diverges from
    /// the reference before `offset`, or if the reference has no log-probabilities there.
    pub fn margin(&self, replies: [&GreedyReply; 2], offset: usize) -> Option<Margin> {
        let mut margins = Vec::new();
        for reply in replies.map(|reply| reply.text.as_bytes()) {
            let own_offset = same_start(self.text, reply);
            if own_offset < offset {
                return None;
            }
            if own_offset == offset && reply != self.text {
                margins.push(self.margin_of(reply, offset)?);
            }
        }
        margins.into_iter().max_by(|a, b| a.value().total_cmp(&b.value()))
    }

    /// The margin of a reply that diverges from the reference at `offset`.
    fn margin_of(&self, reply: &[u8], offset: usize) -> Option<Margin> {
        // Any token that touches the offset can be the divergent token: "the" differs from "there" only after
        // its end.
        let near = self.tokens.iter().filter(|token| (token.start..=token.end).contains(&offset));
        let listed = near.clone().filter_map(|token| token.margin_of(reply, offset));
        if let Some(margin) = listed.reduce(f64::min) {
            return Some(Margin::Exactly(margin));
        }
        let last = near.clone().next_back()?;
        // A reference that ends here has no log-probabilities for the next token.
        if last.end == offset && last.start < offset {
            return None;
        }
        if near.clone().any(|token| token.likeliest.is_empty()) {
            return None;
        }
        let [(_, best), .., (_, least)] = last.likeliest else { return None };
        Some(Margin::AtLeast(best - least))
    }
}

/// Splits a choice into tokens, each with its most likely alternatives. llama.cpp joins the tokens of one
/// character into one choice, and gives the log-probabilities of only the last token.
fn split_choice(choice: &Choice) -> impl Iterator<Item = (&[u8], &[(Token, f64)])> {
    let whole = choice.token.bytes();
    let ends_a_character = |(token, _): &&(Token, f64)| matches!(token, Token::Bytes(_));
    let best = choice.likeliest.first().filter(ends_a_character);
    let first_bytes =
        best.and_then(|(last, _)| whole.strip_suffix(last.bytes())).unwrap_or_default();
    let first = (!first_bytes.is_empty()).then_some((first_bytes, &[][..]));
    first.into_iter().chain([(&whole[first_bytes.len()..], &choice.likeliest[..])])
}

impl AlignedToken<'_> {
    /// The margin of the most likely alternative token that matches the reply at this position.
    fn margin_of(&self, reply: &[u8], offset: usize) -> Option<f64> {
        let rest = &reply[self.start..];
        let is_passed = self.start < offset && self.end == offset;
        let fits = |token: &[u8]| match rest {
            // Servers write the end-of-sequence token as empty text or as a tag.
            [] => token.is_empty() || (token.starts_with(b"<") && token.ends_with(b">")),
            _ if is_passed && self.start + token.len() <= offset => false,
            _ => !token.is_empty() && rest.starts_with(token),
        };
        let likeliest = self.likeliest;
        let mut others = likeliest.iter().filter(|(token, _)| token.bytes() != self.token);
        let (_, logprob) = others.find(|(token, _)| fits(token.bytes()))?;
        Some(likeliest[0].1 - logprob)
    }
}

/// How many bytes two texts have in common at their start.
pub fn same_start(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

/// Excerpts around the point where two texts diverge: the end of the common text, and the continuation of
/// each text. The split is at the start of a word. Each excerpt has at most `characters` characters.
pub fn around(texts: [&str; 2], characters: usize) -> (String, [String; 2]) {
    let offset = same_start(texts[0].as_bytes(), texts[1].as_bytes());
    let same = &texts[0][..texts[0].floor_char_boundary(offset)];
    let word_start = same.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
    let shared = word_start.strip_suffix(' ').unwrap_or(word_start);
    let skipped = shared.chars().count().saturating_sub(characters);
    let rests = texts.map(|text| text[shared.len()..].chars().take(characters).collect());
    (shared.chars().skip(skipped).collect(), rests)
}
