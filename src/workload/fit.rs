//! Finding the requests that are too long or too short for a server, before any load is sent.

use super::prose::Prose;
use crate::input::trace::Entry;
use crate::model::length::{Length, MAX_TOKENS};
use crate::model::session_plan::Call;
use crate::model::text::count;
use crate::model::work::Work;

/// The lengths that a server accepts, in tokens.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The shortest prompt that can be generated: the chat template plus one word.
    pub shortest: u32,
    pub context: Option<u64>,
}

impl Bounds {
    pub fn new(prose: Option<&Prose>, context: Option<u64>) -> Self {
        Self { shortest: prose.map_or(0, |prose| prose.overhead + 1), context }
    }

    /// The reason why a cell's lengths cannot be sent, or None if they can. `image_tokens` is the total for
    /// all the images of a request.
    pub fn why_unsendable(self, work: &Work, image_tokens: u32) -> Option<String> {
        self.too_long(work)
            .or_else(|| self.too_short(work))
            .or_else(|| self.too_long_with_images(work, image_tokens))
    }

    fn too_long(self, work: &Work) -> Option<String> {
        let context = self.context?;
        let max_tokens_of =
            |length: Option<&Length>| length.map_or(0, |length| u64::from(length.most()));
        let input = max_tokens_of(work.input_tokens());
        let output = max_tokens_of(work.output_tokens.as_ref());
        let turns = if input > 0 { u64::from(work.most_turns()) } else { 1 };
        let added = work.turn_tokens.as_ref().map_or(input, |length| length.most().into());
        let depth = u64::from(work.depth);
        let conversation = input + output + (turns - 1) * (added + output);
        // A row of a file has at least one token.
        if depth + conversation.max(1) <= context {
            return None;
        }
        let fits_without_depth = depth > 0 && conversation <= context;
        let [context, depth, input, output, conversation] =
            [context, depth, input, output, conversation].map(count);
        if fits_without_depth {
            return Some(format!(
                "a depth of {depth} tokens, with the prompt and the reply, does not fit the \
                 server's context of {context}. Lower --depth, or start the server with a longer \
                 context."
            ));
        }
        if !work.makes_tokens() {
            return Some(format!(
                "a text of {input} tokens does not fit the server's context of {context}. Lower \
                 --input-tokens."
            ));
        }
        if turns > 1 {
            return Some(format!(
                "a conversation of {turns} turns grows to {conversation} tokens, and does not fit the server's \
                 context of {context}. Lower --turns, --input-tokens or --output-tokens; or add --history \
                 synthetic, whose sessions compact their context."
            ));
        }
        Some(format!(
            "{input} input tokens and {output} output tokens do not fit the server's context of \
             {context}. Lower --input-tokens or --output-tokens, or start the server with a \
             longer context."
        ))
    }

    /// The reason why a cell's prompts cannot be sent with images that take `tokens` tokens in total.
    fn too_long_with_images(self, work: &Work, tokens: u32) -> Option<String> {
        let context = self.context?;
        let for_text = Self { context: Some(context.saturating_sub(tokens.into())), ..self };
        for_text.too_long(work)?;
        Some(format!(
            "the images take {tokens} tokens per request. With the prompt and the reply, they \
             do not fit the server's context of {context}. Lower --images or --image-size, or \
             start the server with a longer context."
        ))
    }

    fn too_short(self, work: &Work) -> Option<String> {
        let min_tokens = work.input_tokens()?.least();
        let shortest = self.shortest;
        if min_tokens >= shortest {
            return None;
        }
        if !work.makes_tokens() {
            return Some(format!(
                "a text of {min_tokens} tokens is too short. With the model's special tokens, the \
                 minimum is {shortest}. Raise --input-tokens."
            ));
        }
        Some(format!(
            "a prompt of {min_tokens} tokens is too short. With the chat template, the minimum is \
             {shortest}. Raise --input-tokens, or use --api completions."
        ))
    }

    /// The reason why a row of a trace cannot be sent. None if it can be sent.
    pub fn why_row_is_unsendable(self, entry: &Entry) -> Option<&'static str> {
        if entry.output == Some(0) {
            return Some("it has no output, so it failed when it was recorded");
        }
        // A logged request is sent unchanged, so it has no minimum length.
        let bounds = if entry.has_request() { Self { shortest: 0, ..self } } else { self };
        bounds.length_problem(entry.input.unwrap_or(0), entry.output.unwrap_or(0))
    }

    /// The reason why an agent's call cannot be sent, or None if it can. A call with no output is allowed,
    /// because it still fills the cache.
    pub fn why_call_is_unsendable(self, call: &Call) -> Option<&'static str> {
        self.length_problem(call.input?.into(), call.output?.max(1).into())
    }

    fn length_problem(self, input: u64, output: u64) -> Option<&'static str> {
        if input < self.shortest.into() {
            Some("it is shorter than the chat template")
        } else if input.saturating_add(output) > self.context.unwrap_or(MAX_TOKENS.into()) {
            Some("it does not fit the server's context")
        } else {
            None
        }
    }
}
