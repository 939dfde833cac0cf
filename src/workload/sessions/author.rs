//! The bodies of an agent's requests. What has been written is kept encoded, so that a call costs
//! only what it adds.

use super::agent::Session;
use super::segments::Segments;
use crate::input::row::typed;
use crate::input::sessions::Transcript;
use crate::model::outline::{Outline, Shares};
use crate::protocol::ask::{Ask, Content, Message, Prompt, Role};
use crate::protocol::history::{History, Said};
use crate::protocol::splice::{self, GAP};
use crate::workload::prose::{Prose, framed};
use crate::workload::writer::streams;
use bytes::Bytes;
use std::sync::Arc;

/// What a session's prompts are made of.
pub enum Text {
    /// Messages of the outline's lengths. The replies are made up too, so that every run and every
    /// server gets the same lengths.
    MadeUp { pen: Pen, system: Option<SystemPrompt> },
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

#[derive(Default)]
pub struct Author {
    /// A conversation, and the call that it has reached.
    history: Option<(History, usize)>,
    /// Or else the pieces of one text, each with its number.
    pieces: Vec<(usize, Bytes)>,
}

impl Pen {
    fn passage(&self, tokens: u32, purpose: &str, index: u64) -> String {
        let (mut tag, mut text) = streams(self.seed, &self.salt, purpose, index);
        let mut draft = self.prose.draft(tokens + self.prose.overhead);
        draft.run(tokens, &mut tag, &mut text);
        draft.into_passage()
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
    /// Those that a call adds to the one before; or if it does not extend that, all of them.
    fn messages(&self, outline: &Outline, number: usize) -> Vec<Message> {
        let call = outline.calls[number];
        let input = call.input.unwrap_or(0);
        match self {
            Self::MadeUp { pen, system } if call.shares == Shares::Nothing => {
                pen.opening(*system, input, number)
            }
            Self::MadeUp { pen, .. } => {
                let before = outline.calls[number - 1];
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

impl Author {
    /// `ask` has all but the prompt.
    pub fn body(&mut self, session: &Session, call: usize, ask: Ask) -> Arc<Vec<Bytes>> {
        let around = match &session.text {
            Text::Segments { pen, segments } => {
                let write = |segment| {
                    let tokens = segments.text_tokens(segment, pen.prose.overhead);
                    pen.passage(tokens, &format!("segment {segment}"), pen.session)
                };
                self.follow(&segments.path(call), write);
                framed([GAP])
            }
            text if !session.template.api.converses() => {
                let turns = Vec::from_iter(0..=call);
                self.follow(&turns, |turn| as_plain_text(&text.messages(&session.outline, turn)));
                GAP.to_owned()
            }
            _ => return self.converse(session, call, ask),
        };
        let pieces = self.pieces.iter().map(|(_, piece)| piece.clone());
        splice::body(&session.template, ask, around, pieces)
    }

    /// Makes its pieces those of this path, and writes only the ones that it lacks.
    fn follow(&mut self, path: &[usize], write: impl Fn(usize) -> String) {
        let kept =
            self.pieces.iter().zip(path).take_while(|((has, _), wants)| has == *wants).count();
        self.pieces.truncate(kept);
        self.pieces.extend(path[kept..].iter().map(|&piece| (piece, splice::piece(&write(piece)))));
    }

    fn converse(&mut self, session: &Session, call: usize, ask: Ask) -> Arc<Vec<Bytes>> {
        let Session { outline, text, template, .. } = session;
        let first = outline.calls[..=call].iter().rposition(|call| call.shares == Shares::Nothing);
        let first = first.unwrap_or(0);
        let begin = || {
            let prompt = Prompt::Messages(text.messages(outline, first));
            (History::new(template, &Ask { prompt, ..ask.clone() }), first)
        };
        let ongoing = self.history.take().filter(|&(_, reached)| reached >= first);
        let (mut history, reached) = ongoing.unwrap_or_else(begin);
        let said = |call| Said::new(template, &ask.salt, &text.messages(outline, call));
        history.add_under((reached + 1..=call).map(said).collect(), template, &ask);
        let body = history.pieces();
        self.history = Some((history, call));
        body
    }
}

/// For an API with no chat template.
fn as_plain_text(messages: &[Message]) -> String {
    let mut text = String::new();
    for message in messages {
        text += &format!("{}:\n", message.role.name().unwrap_or_default());
        if let Content::Text(content) = &message.content {
            text += &format!("{content}\n");
        }
        for call in &message.calls {
            text += &format!("{}({})\n", call.name, call.arguments);
        }
    }
    text
}
