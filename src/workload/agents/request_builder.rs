//! The bodies of an agent's requests. What has been written is kept encoded, so that a call costs
//! only what it adds.

use super::plan::Plan;
use super::text::Text;
use crate::model::agents::History as Replies;
use crate::model::session_plan::Shares;
use crate::protocol::history::{Envelope, History, Said};
use crate::protocol::spec::{Content, Message, Prompt, RequestSpec};
use crate::protocol::splice::{self, GAP};
use crate::workload::prose::framed;
use crate::workload::session::{Body, Purpose};
use bytes::Bytes;

#[derive(Default)]
pub struct RequestBuilder {
    /// A conversation with a synthetic or recorded history, and the call that it has reached.
    history: Option<(History, usize)>,
    /// Or the envelope of a conversation whose real history the engine keeps.
    envelope: Option<Envelope>,
    /// Or else the pieces of one text, each with its number.
    pieces: Vec<(usize, Bytes)>,
}

/// The whole prompt of a session's first call.
pub fn first_prompt(plan: &Plan, call: usize) -> Prompt {
    match one_text(plan, call) {
        Some(path) => {
            let text: String = path.into_iter().map(|piece| write(plan, piece)).collect();
            Prompt::Text(around(plan).replace(GAP, &text))
        }
        None => Prompt::Messages(
            (0..=call).flat_map(|turn| plan.text.messages(&plan.session_plan, turn)).collect(),
        ),
    }
}

impl RequestBuilder {
    /// `ask` has all but the prompt.
    pub fn body(&mut self, plan: &Plan, call: usize, spec: RequestSpec, purpose: Purpose) -> Body {
        if let Some(path) = one_text(plan, call) {
            let kept =
                self.pieces.iter().zip(&path).take_while(|((has, _), wants)| has == *wants).count();
            self.pieces.truncate(kept);
            self.pieces.extend(
                path[kept..].iter().map(|&piece| (piece, splice::piece(&write(plan, piece)))),
            );
            let pieces = self.pieces.iter().map(|(_, piece)| piece.clone());
            return Body::Whole(splice::body(&plan.template, spec, around(plan), pieces).into());
        }
        // A session that starts in its middle has a synthetic history up to there.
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
            Said::new(template, &spec.salt, after_the_reply),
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
        let said = |call| Said::new(template, &spec.salt, &text.messages(session_plan, call));
        let envelope = history.envelope().under(template, spec);
        history.add((reached + 1..=call).map(said), envelope);
        history
    }
}

/// The numbers of the pieces of a call's prompt. None if the prompt is a conversation, and not one text.
fn one_text(plan: &Plan, call: usize) -> Option<Vec<usize>> {
    match &plan.text {
        Text::Segments { segments, .. } => Some(segments.path(call)),
        _ => (!plan.template.api.converses()).then(|| (0..=call).collect()),
    }
}

/// One of those pieces.
fn write(plan: &Plan, piece: usize) -> String {
    match &plan.text {
        Text::Segments { pen, segments } => {
            let tokens = segments.text_tokens(piece, pen.prose.overhead);
            pen.passage(tokens, &format!("segment {piece}"), pen.session)
        }
        text => as_plain_text(&text.messages(&plan.session_plan, piece)),
    }
}

/// The whole prompt, with a gap for its pieces.
fn around(plan: &Plan) -> String {
    if matches!(plan.text, Text::Segments { .. }) { framed([GAP]) } else { GAP.to_owned() }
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
