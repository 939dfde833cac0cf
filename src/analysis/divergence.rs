//! Where two replies first diverge, and how far from the likeliest token one of them went there.

use crate::model::outputs::{Choice, Reference, Said, Token};

/// Greedy decoding takes the likeliest token. One that took a token this much less likely was
/// under a penalty or a grammar, and its log-probabilities do not show what was a tie.
const GREEDY_WITHIN: f64 = 0.05;

/// The difference in log-probability between the likeliest token and the one that a reply took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    Exactly(f64),
    /// The token is not among those that the server listed.
    AtLeast(f64),
}

impl Margin {
    pub fn value(self) -> f64 {
        match self {
            Self::Exactly(value) | Self::AtLeast(value) => value,
        }
    }
}

/// A reference, with the place of each token in its text.
pub struct Aligned<'a> {
    text: &'a [u8],
    tokens: Vec<Placed<'a>>,
}

struct Placed<'a> {
    start: usize,
    end: usize,
    token: &'a [u8],
    /// Empty if the server gave none.
    likeliest: &'a [(Token, f64)],
}

/// The first byte at which they differ. None if they do not, as far as their limits let them go.
pub fn place(first: &Said, second: &Said) -> Option<usize> {
    let place = same_start(first.text.as_bytes(), second.text.as_bytes());
    let was_stopped = |said: &Said| place == said.text.len() && said.reached_its_limit;
    let is_the_same = first.text == second.text || was_stopped(first) || was_stopped(second);
    (!is_the_same).then_some(place)
}

impl<'a> Aligned<'a> {
    /// None if its tokens do not spell its text, as when they leave out the reasoning.
    pub fn new(reference: &'a Reference) -> Option<Self> {
        let text = reference.text.as_bytes();
        let mut tokens = Vec::new();
        let mut start = 0;
        for (token, likeliest) in reference.tokens.iter().flat_map(parts) {
            // A think tag is in no text, and nor is the white space around one.
            let shown =
                [token, token.trim_ascii()].into_iter().find(|it| text[start..].starts_with(it));
            // The last may also close the wrapping of a tool call.
            let closes_it = token.starts_with(&text[start..]);
            let end = if closes_it { text.len() } else { start + shown.map_or(0, <[u8]>::len) };
            tokens.push(Placed { start, end, token, likeliest });
            start = end;
        }
        (start == text.len() && !tokens.is_empty()).then_some(Self { text, tokens })
    }

    pub fn is_greedy(&self) -> bool {
        self.tokens.iter().all(|Placed { token, likeliest, .. }| {
            let Some(&(_, best)) = likeliest.first() else { return true };
            let mut near_the_best = likeliest.iter().filter(|(_, it)| best - it <= GREEDY_WITHIN);
            near_the_best.any(|(other, _)| other.bytes() == *token)
        })
    }

    /// Where each token ends, up to a place in the text.
    pub fn ends_before(&self, place: usize) -> impl Iterator<Item = usize> {
        let shown = self.tokens.iter().filter(|token| token.end > token.start);
        shown.map(|token| token.end).take_while(move |&end| end < place)
    }

    pub fn text(&self) -> &[u8] {
        self.text
    }

    /// The margin at which two replies diverge at this place. None if the reference had left them
    /// both before it, or has no log-probabilities there.
    pub fn margin(&self, replies: [&Said; 2], place: usize) -> Option<Margin> {
        let mut margins = Vec::new();
        for reply in replies.map(|reply| reply.text.as_bytes()) {
            let own_place = same_start(self.text, reply);
            if own_place < place {
                return None;
            }
            if own_place == place && reply != self.text {
                margins.push(self.margin_of(reply, place)?);
            }
        }
        margins.into_iter().max_by(|a, b| a.value().total_cmp(&b.value()))
    }

    /// For a reply that leaves the reference at this place.
    fn margin_of(&self, reply: &[u8], place: usize) -> Option<Margin> {
        // Every token that touches the place may be the one: "the" diverges from "there" only after it.
        let near = self.tokens.iter().filter(|token| (token.start..=token.end).contains(&place));
        let listed = near.clone().filter_map(|token| token.margin_of(reply, place));
        if let Some(margin) = listed.reduce(f64::min) {
            return Some(Margin::Exactly(margin));
        }
        let last = near.clone().next_back()?;
        // A reference that ends here has nothing to say of what could have come next.
        if last.end == place && last.start < place {
            return None;
        }
        if near.clone().any(|token| token.likeliest.is_empty()) {
            return None;
        }
        let [(_, best), .., (_, least)] = last.likeliest else { return None };
        Some(Margin::AtLeast(best - least))
    }
}

/// A choice's tokens, each with its likeliest. llama.cpp joins the tokens of one character into one choice,
/// and gives the log-probabilities of only the last.
fn parts(choice: &Choice) -> impl Iterator<Item = (&[u8], &[(Token, f64)])> {
    let whole = choice.token.bytes();
    let ends_a_character = |(token, _): &&(Token, f64)| matches!(token, Token::Bytes(_));
    let best = choice.likeliest.first().filter(ends_a_character);
    let first_bytes =
        best.and_then(|(last, _)| whole.strip_suffix(last.bytes())).unwrap_or_default();
    let first = (!first_bytes.is_empty()).then_some((first_bytes, &[][..]));
    first.into_iter().chain([(&whole[first_bytes.len()..], &choice.likeliest[..])])
}

impl Placed<'_> {
    /// That of the likeliest other token here that would give the reply.
    fn margin_of(&self, reply: &[u8], place: usize) -> Option<f64> {
        let rest = &reply[self.start..];
        let is_passed = self.start < place && self.end == place;
        let fits = |token: &[u8]| match rest {
            // Servers write the token that ends a reply as nothing, or as a tag.
            [] => token.is_empty() || (token.starts_with(b"<") && token.ends_with(b">")),
            _ if is_passed && self.start + token.len() <= place => false,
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

/// The end of what two texts share, from the start of a word, and the start of what each has next. Each
/// has at most so many characters.
pub fn around(texts: [&str; 2], characters: usize) -> (String, [String; 2]) {
    let place = same_start(texts[0].as_bytes(), texts[1].as_bytes());
    let same = &texts[0][..texts[0].floor_char_boundary(place)];
    let word_start = same.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
    let shared = word_start.strip_suffix(' ').unwrap_or(word_start);
    let skipped = shared.chars().count().saturating_sub(characters);
    let rests = texts.map(|text| text[shared.len()..].chars().take(characters).collect());
    (shared.chars().skip(skipped).collect(), rests)
}
