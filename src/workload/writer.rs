//! Generating prompts of a given length: unique prompts, prompts with a shared prefix, and prompts for a
//! trace.

use super::prose::Prose;
use crate::model::length::Portion;
use crate::model::work::Work;
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::random::Random;

/// The assumed maximum number of chat template tokens after the prompt. The rest of the template comes before
/// the prompt, so it is part of any shared prefix.
pub const TEMPLATE_TAIL: u32 = 12;

pub struct PromptWriter<'a> {
    pub prose: &'a Prose,
    pub work: &'a Work,
    /// The length of the prefix that prompts share. None if they share no prefix.
    pub prefix: Option<Portion>,
    /// The salt for every tag. Empty if cache hits are prevented without changing the text.
    pub salt: &'a str,
}

impl PromptWriter<'_> {
    /// A request with a prompt of `tokens` tokens. `purpose` and `index` select the prompt's text.
    pub fn spec(&self, tokens: u32, purpose: &str, index: u64) -> RequestSpec {
        let mut builder = self.prose.builder(tokens);
        let mut shared_bytes = 0;
        if let Some(prefix) = self.prefix {
            let template_head = self.prose.overhead.saturating_sub(TEMPLATE_TAIL);
            let group = index % u64::from(self.work.prefix_groups().unwrap_or(1));
            let (mut tag, mut text) = self.streams("prefix", group);
            builder.run(prefix.of(tokens).saturating_sub(template_head), &mut tag, &mut text);
            shared_bytes = builder.bytes();
        }
        let (mut tag, mut text) = self.streams(purpose, index);
        RequestSpec { shared_bytes, ..RequestSpec::new(builder.finish(&mut tag, &mut text)) }
    }

    /// Text of about `tokens` tokens, to go before prompts that come from a file.
    pub fn context(&self, tokens: u32) -> Prompt {
        let mut builder = self.prose.builder(tokens + self.prose.overhead);
        let (mut tag, mut text) = self.streams("prefix", 0);
        builder.run(tokens, &mut tag, &mut text);
        builder.into_prompt()
    }

    /// Text of `tokens` tokens, without an opening or a closing.
    pub fn passage(&self, tokens: u32, purpose: &str, index: u64) -> String {
        let mut builder = self.prose.builder(tokens + self.prose.overhead);
        let (mut tag, mut text) = self.streams(purpose, index);
        builder.run(tokens, &mut tag, &mut text);
        // The first word keeps its leading space, because it was measured with that space.
        builder.into_passage()
    }

    /// A prompt made of blocks of `size` tokens. Blocks with the same id have the same text.
    pub fn of_blocks(&self, tokens: u32, blocks: &[u64], size: u32, index: u64) -> Prompt {
        let mut builder = self.prose.builder(tokens);
        for &block in blocks {
            let (mut tag, mut text) = self.streams("block", block);
            builder.run(size, &mut tag, &mut text);
        }
        if builder.is_full() {
            return builder.into_prompt();
        }
        let (mut tag, mut text) = self.streams("trace", index);
        builder.finish(&mut tag, &mut text)
    }

    fn streams(&self, purpose: &str, index: u64) -> (Random, Random) {
        streams(self.work.seed, self.salt, purpose, index)
    }
}

/// The random streams for a run's tag and for its text. Only the tag's stream depends on the salt.
pub fn streams(seed: u64, salt: &str, purpose: &str, index: u64) -> (Random, Random) {
    let tag = Random::new(seed, &format!("tag {purpose} {salt}"), index);
    let text = Random::new(seed, &format!("text {purpose}"), index);
    (tag, text)
}
