//! Prompts made to a length: fresh ones, ones that share a prefix, and a trace's.

use super::prose::Prose;
use crate::model::length::Portion;
use crate::model::work::Work;
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::random::Random;

/// The most of a chat template that is taken to follow the prompt. The rest precedes it, and so
/// is part of any shared prefix.
pub const TEMPLATE_TAIL: u32 = 12;

pub struct Writer<'a> {
    pub prose: &'a Prose,
    pub work: &'a Work,
    /// What prompts have in common at their start.
    pub prefix: Option<Portion>,
    /// Goes into every tag. Empty where the cache is defeated outside the text.
    pub salt: &'a str,
}

impl Writer<'_> {
    /// Asks with prompt number `index` of those for `purpose`.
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

    /// Text of about so many tokens, to go before prompts that are not made here.
    pub fn context(&self, tokens: u32) -> Prompt {
        let mut builder = self.prose.builder(tokens + self.prose.overhead);
        let (mut tag, mut text) = self.streams("prefix", 0);
        builder.run(tokens, &mut tag, &mut text);
        builder.into_prompt()
    }

    /// Words of so many tokens, with nothing around them.
    pub fn passage(&self, tokens: u32, purpose: &str, index: u64) -> String {
        let mut builder = self.prose.builder(tokens + self.prose.overhead);
        let (mut tag, mut text) = self.streams(purpose, index);
        builder.run(tokens, &mut tag, &mut text);
        // Its first word keeps its space, with which it was counted.
        builder.into_passage()
    }

    /// A prompt whose runs of `size` tokens are the same wherever their ids are.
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

/// The randomness for a run's tag, which depends on the salt, and for its text, which does not.
pub fn streams(seed: u64, salt: &str, purpose: &str, index: u64) -> (Random, Random) {
    let tag = Random::new(seed, &format!("tag {purpose} {salt}"), index);
    let text = Random::new(seed, &format!("text {purpose}"), index);
    (tag, text)
}
