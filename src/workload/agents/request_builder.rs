//! Building the bodies of an agent's requests. Earlier text is kept in encoded form, so each call encodes
//! only the text that it adds.

use super::plan::Plan;
use super::text::Text;
use crate::model::agents::History as Replies;
use crate::model::session_plan::Shares;
use crate::protocol::history::{EncodedMessages, Envelope, History};
use crate::protocol::spec::{Content, Message, Prompt, RequestSpec};
use crate::protocol::splice::{self, GAP};
use crate::workload::prose::framed;
use crate::workload::session::{Body, Purpose};
use bytes::Bytes;

#[derive(Default)]
pub struct RequestBuilder {
    /// For a synthetic or recorded history: the conversation so far, and the index of the last call in it.
    history: Option<(History, usize)>,
    /// For a real history, which the engine keeps: the envelope of the conversation.
    envelope: Option<Envelope>,
    /// For a prompt that is a single text: its encoded pieces, each with its number.
    pieces: Vec<(usize, Bytes)>,
}

/// The whole prompt of a session's first call.
pub fn first_prompt(plan: &Plan, call: usize) -> Prompt {
    match piece_numbers(plan, call) {
        Some(path) => {
            let text: String = path.into_iter().map(|piece| piece_text(plan, piece)).collect();
            Prompt::Text(frame_with_gap(plan).replace(GAP, &text))
        }
        None => Prompt::Messages(
            (0..=call).flat_map(|turn| plan.text.messages(&plan.session_plan, turn)).collect(),
        ),
    }
}

impl RequestBuilder {
    /// Builds the body of a call. `spec` holds everything except the prompt.
    pub fn body(&mut self, plan: &Plan, call: usize, spec: RequestSpec, purpose: Purpose) -> Body {
        if let Some(path) = piece_numbers(plan, call) {
            let kept =
                self.pieces.iter().zip(&path).take_while(|((has, _), wants)| has == *wants).count();
            self.pieces.truncate(kept);
            self.pieces.extend(
                path[kept..].iter().map(|&piece| (piece, splice::piece(&piece_text(plan, piece)))),
            );
            let pieces = self.pieces.iter().map(|(_, piece)| piece.clone());
            return Body::Whole(
                splice::body(&plan.template, spec, frame_with_gap(plan), pieces).into(),
            );
        }
        // A session that begins mid-session has a synthetic history up to that point.
        if plan.history == Replies::Real && purpose == Purpose::Turn {
            return self.with_real_history(plan, call, spec);
        }
        let history = self.conversation(plan, call, &spec);
        let body = Body::Whole(history.pieces().into());
        self.history = Some((history, call));
        body
    }

    fn with_real_history(&mut self, plan: &Plan, call: usize, spec: RequestSpec) -> Body {
        let template = &plan.template;
        let Some(envelope) = self
            .envelope
            .as_ref()
            .filter(|_| plan.session_plan.calls[call].shares == Shares::Previous)
        else {
            let history = self.conversation(plan, call, &spec);
            self.envelope = Some(history.envelope());
            return Body::Opening(history, template.clone());
        };
        let after_the_reply = &plan.text.messages(&plan.session_plan, call)[1..];
        Body::AfterReply(
            EncodedMessages::new(template, &spec.salt, after_the_reply),
            envelope.under(template, &spec),
        )
    }

    fn conversation(&mut self, plan: &Plan, call: usize, spec: &RequestSpec) -> History {
        let Plan { session_plan, text, template, .. } = plan;
        let first =
            session_plan.calls[..=call].iter().rposition(|call| call.shares == Shares::Nothing);
        let first = first.unwrap_or(0);
        let begin = || {
            let prompt = Prompt::Messages(text.messages(session_plan, first));
            (History::new(template, &RequestSpec { prompt, ..spec.clone() }), first)
        };
        let ongoing = self.history.take().filter(|&(_, reached)| reached >= first);
        let (mut history, reached) = ongoing.unwrap_or_else(begin);
        let encoded_turn =
            |call| EncodedMessages::new(template, &spec.salt, &text.messages(session_plan, call));
        let envelope = history.envelope().under(template, spec);
        history.add((reached + 1..=call).map(encoded_turn), envelope);
        history
    }
}

/// The numbers of the pieces of a call's prompt. None if the prompt is a list of messages, and not a single
/// text.
fn piece_numbers(plan: &Plan, call: usize) -> Option<Vec<usize>> {
    match &plan.text {
        Text::Segments { segments, .. } => Some(segments.path(call)),
        _ => (!plan.template.api.has_conversations()).then(|| (0..=call).collect()),
    }
}

/// The text of one piece of a prompt.
fn piece_text(plan: &Plan, piece: usize) -> String {
    match &plan.text {
        Text::Segments { writer, segments } => {
            let tokens = segments.text_tokens(piece, writer.prose.overhead);
            writer.passage(tokens, &format!("segment {piece}"), writer.session)
        }
        text => as_plain_text(&text.messages(&plan.session_plan, piece)),
    }
}

/// The text that surrounds the pieces of a prompt, with `GAP` in the position of the pieces.
fn frame_with_gap(plan: &Plan) -> String {
    if matches!(plan.text, Text::Segments { .. }) { framed([GAP]) } else { GAP.to_owned() }
}

/// Formats messages as plain text, for an API without a chat template.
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
