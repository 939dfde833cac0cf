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
    /// Messages of the outline's lengths. `images` are the URLs of those in its first prompt.
    Synthetic { pen: Pen, system: Option<SystemPrompt>, images: Vec<String> },
    /// One text of the outline's lengths, which branches where the outline does.
    Segments { pen: Pen, segments: Segments },
    /// `tag` goes before it all, and keeps it from the cache of other replays.
    Recorded { transcript: Transcript, tag: Option<String> },
}

/// Writes the text of one session.
pub struct Pen {
    pub prose: Arc<Prose>,
    pub seed: u64,
    /// Goes into every tag. Empty where the cache is defeated outside the text.
    pub salt: String,
    pub session: u64,
}

#[derive(Clone, Copy)]
pub struct SystemPrompt {
    pub group: u64,
    pub tokens: u32,
}

impl Pen {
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
        let own = tokens.saturating_sub(shared + self.prose.framing.with_system);
        vec![Message::new(Role::System, instructions), self.message(Role::User, own, call)]
    }
}

impl Text {
    /// The limit that the trace gives a call's reply, which may end sooner.
    pub fn limit(&self, call: usize) -> Option<u32> {
        let Self::Recorded { transcript, .. } = self else { return None };
        transcript.limits.get(&call).copied()
    }
    /// Those that a call adds to the one before; or if it does not extend that, all of them.
    pub fn messages(&self, session_plan: &SessionPlan, number: usize) -> Vec<Message> {
        let call = session_plan.calls[number];
        let input = call.input.unwrap_or(0);
        match self {
            Self::Synthetic { pen, system, images } if call.shares == Shares::Nothing => {
                let mut prompt = Prompt::Messages(pen.opening(*system, input, number));
                if !images.is_empty() {
                    prompt.attach(images.iter().cloned());
                }
                prompt.messages().into_owned()
            }
            Self::Synthetic { pen, .. } => {
                let before = session_plan.calls[number - 1];
                let reply = before.output.unwrap_or(0);
                let so_far = before.input.unwrap_or(0) + reply + pen.prose.framing.per_turn;
                let result = pen.message(Role::User, input - so_far, number);
                vec![pen.message(Role::Assistant, reply, number), result]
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
