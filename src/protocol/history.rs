//! A conversation's request body, kept as encoded pieces so that each turn encodes only what it adds.

use super::api::MessageFormat;
use super::encoding::{compact, encode, encode_member, encode_text};
use super::spec::{Message, RequestSpec, Salt};
use super::template::Template;
use bytes::Bytes;
use serde_json::Value;
use std::sync::Arc;

/// Everything in a body except the items of its message list.
#[derive(Clone)]
pub struct Envelope {
    head: Bytes,
    tail: Bytes,
}

/// Encoded items of the message list. A comma comes before each item.
pub struct EncodedMessages(Bytes);

/// The pieces of a body: the envelope's head, the encoded messages, and the envelope's tail.
pub struct History(Arc<Vec<Bytes>>);

impl History {
    pub fn new(template: &Template, spec: &RequestSpec) -> Self {
        let mut head = b"{".to_vec();
        let mut tail = b"]".to_vec();
        let mut list = None;
        let Value::Object(members) = template.json(spec) else {
            unreachable!("a body is an object")
        };
        for (key, value) in members {
            if key == message_format(template).member {
                encode_text(&mut head, &key);
                head.extend(b":[");
                list = Some(value);
            } else if list.is_none() {
                encode_member(&mut head, &key, &value);
                head.push(b',');
            } else {
                tail.push(b',');
                encode_member(&mut tail, &key, &value);
            }
        }
        tail.push(b'}');
        let items = list.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let envelope = Envelope { head: compact(head), tail: compact(tail) };
        let mut history = Self(Arc::new(vec![envelope.head.clone(), envelope.tail.clone()]));
        history.add([EncodedMessages::of_items(items)], envelope);
        history
    }

    /// Appends messages and replaces the envelope. The previous request has released the pieces by now, so
    /// they are not copied.
    pub fn add(
        &mut self,
        new_messages: impl IntoIterator<Item = EncodedMessages>,
        envelope: Envelope,
    ) {
        let pieces = Arc::make_mut(&mut self.0);
        pieces.pop();
        pieces[0] = envelope.head;
        for EncodedMessages(mut items) in
            new_messages.into_iter().filter(|new_messages| new_messages.bytes() > 0)
        {
            let is_first = pieces.len() == 1;
            pieces.push(if is_first { items.split_off(",".len()) } else { items });
        }
        pieces.push(envelope.tail);
    }

    pub fn envelope(&self) -> Envelope {
        Envelope { head: self.0[0].clone(), tail: self.0[self.0.len() - 1].clone() }
    }

    /// The whole body.
    pub fn pieces(&self) -> Arc<Vec<Bytes>> {
        self.0.clone()
    }
}

impl Envelope {
    /// The envelope of the same conversation with different options. An unchanged head is shared, so the
    /// instructions are not stored twice.
    pub fn renewed(&self, template: &Template, spec: &RequestSpec) -> Self {
        let new = History::new(template, spec).envelope();
        if new.head == self.head { Self { head: self.head.clone(), ..new } } else { new }
    }

    /// This envelope with the settings of `spec`. The prompt of `spec` is ignored.
    pub fn under(&self, template: &Template, spec: &RequestSpec) -> Self {
        Self { head: self.head.clone(), tail: History::new(template, spec).envelope().tail }
    }

    pub fn bytes(&self) -> usize {
        self.tail.len()
    }
}

impl EncodedMessages {
    /// Encodes messages that start with a reply or follow a reply.
    pub fn new(template: &Template, salt: &Salt, messages: &[Message]) -> Self {
        Self::of_items(&(message_format(template).items)(&template.common, salt, messages))
    }

    fn of_items(items: &[Value]) -> Self {
        let mut encoded = Vec::new();
        for item in items {
            encoded.push(b',');
            encode(&mut encoded, item);
        }
        Self(compact(encoded))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

fn message_format(template: &Template) -> &'static MessageFormat {
    template
        .api
        .message_format
        .as_ref()
        .expect("turns are refused for an API that does not converse")
}
