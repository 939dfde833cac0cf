//! The text of an agent's session: synthetic, or as it was recorded.

use super::segments::Segments;
use crate::input::row::typed;
use crate::input::sessions::Transcript;
use crate::model::session_plan::{SessionPlan, Shares};
use crate::protocol::spec::{Message, Prompt, Role};
use crate::workload::prose::{Prose, framed};
use crate::workload::writer::streams;
use std::sync::Arc;

/// What a session's prompts are made of.
pub enum Text {
    /// Synthetic messages with the planned lengths. `images` holds the URLs of the images in the first
    /// prompt.
    Synthetic { writer: SessionWriter, system: Option<SystemPrompt>, images: Vec<String> },
    /// A single synthetic text for each prompt, with the lengths and the shared prefixes of the session plan.
    Segments { writer: SessionWriter, segments: Segments },
    /// Recorded messages. `tag` goes before the first message, and prevents cache hits from other replays.
    Recorded { transcript: Transcript, tag: Option<String> },
}

/// Writes the text of one session.
pub struct SessionWriter {
    pub prose: Arc<Prose>,
    pub seed: u64,
    /// The salt for every tag. Empty if cache hits are prevented without changing the text.
    pub salt: String,
    pub session: u64,
}

#[derive(Clone, Copy)]
pub struct SystemPrompt {
    pub group: u64,
    pub tokens: u32,
}

impl SessionWriter {
    pub fn passage(&self, tokens: u32, purpose: &str, index: u64) -> String {
        let (mut tag, mut text) = streams(self.seed, &self.salt, purpose, index);
        let mut builder = self.prose.builder(tokens + self.prose.overhead);
        builder.run(tokens, &mut tag, &mut text);
        builder.into_passage()
    }

    fn message(&self, role: Role, tokens: u32, call: usize) -> Message {
        let passage = self.passage(tokens, &format!("{role:?} {call}"), self.session);
        Message::new(role, framed([passage.as_str()]))
    }

    /// The messages that a session starts with, or that follow a compaction.
    pub fn opening(&self, system: Option<SystemPrompt>, tokens: u32, call: usize) -> Vec<Message> {
        let Some(SystemPrompt { group, tokens: shared }) = system else {
            return vec![self.message(
                Role::User,
                tokens.saturating_sub(self.prose.overhead),
                call,
            )];
        };
        let instructions = framed([self.passage(shared, "system", group).as_str()]);
        let user_tokens = tokens.saturating_sub(shared + self.prose.framing.with_system);
        vec![Message::new(Role::System, instructions), self.message(Role::User, user_tokens, call)]
    }
}

impl Text {
    /// The token limit that the trace gives for a call's reply. The reply may end earlier.
    pub fn limit(&self, call: usize) -> Option<u32> {
        let Self::Recorded { transcript, .. } = self else { return None };
        transcript.limits.get(&call).copied()
    }
    /// The messages that a call adds to the previous call. If the call does not extend the previous call, all
    /// of its messages.
    pub fn messages(&self, session_plan: &SessionPlan, number: usize) -> Vec<Message> {
        let call = session_plan.calls[number];
        let input = call.input.unwrap_or(0);
        match self {
            Self::Synthetic { writer, system, images } if call.shares == Shares::Nothing => {
                let mut prompt = Prompt::Messages(writer.opening(*system, input, number));
                if !images.is_empty() {
                    prompt.attach(images.iter().cloned());
                }
                prompt.messages().into_owned()
            }
            Self::Synthetic { writer, .. } => {
                let previous = session_plan.calls[number - 1];
                let reply = previous.output.unwrap_or(0);
                let so_far = previous.input.unwrap_or(0) + reply + writer.prose.framing.per_turn;
                let result = writer.message(Role::User, input - so_far, number);
                vec![writer.message(Role::Assistant, reply, number), result]
            }
            Self::Recorded { transcript, tag } => {
                let mut prompt =
                    Prompt::Messages(typed::messages(transcript.turns[number].clone()));
                if let Some(tag) = tag.as_ref().filter(|_| number == 0) {
                    prompt.start_with(tag.clone());
                }
                prompt.messages().into_owned()
            }
            Self::Segments { .. } => unreachable!("segments are one text"),
        }
    }
}
