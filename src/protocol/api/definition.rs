//! What each API has to define.

use crate::model::field::Field;
use crate::model::outputs::Choice;
use crate::protocol::common::Common;
use crate::protocol::event::Event;
use crate::protocol::spec::{Message, RequestSpec, Salt};
use serde_json::Value;
use std::fmt;

pub struct Api {
    /// The API's name, as `--api` takes it and as results save it.
    pub name: &'static str,
    /// The endpoint's path below `/v1`.
    pub path: &'static str,
    /// The headers that are sent with every request. A user's header of the same name replaces the header
    /// here.
    pub headers: &'static [(&'static str, &'static str)],
    /// None unless the API takes messages and tools, which the server puts through a chat template.
    pub message_format: Option<MessageFormat>,
    /// None unless the API takes a batch of texts and returns a result for each text instead of tokens.
    pub pooling: Option<Pooling>,
    /// Whether a request can have a sampling seed.
    pub takes_seeds: bool,
    /// The body fields that a flag controls, each paired with its flag. `--extra-body` may not set these
    /// fields.
    pub reserved: &'static [(&'static str, &'static str)],
    /// The optional fields that this API can carry. A field is tried only if the server's kind also knows it.
    pub fields: &'static [Field],
    /// Builds the members of a request's body that hold the prompt.
    pub prompt: fn(&Common, &RequestSpec) -> Value,
    /// Builds all other members of the body, except the model.
    pub settings: fn(&Common, &RequestSpec) -> Value,
    pub logprobs: Option<Logprobs>,
    /// The type of the event that ends a stream. None if the stream ends with `[DONE]`. A reply that ends
    /// with `[DONE]` needs no finish reason.
    pub last_event: Option<&'static str>,
    /// Decodes one event of a stream, or a whole reply. Decoding a token's event must not allocate.
    pub decode: for<'a> fn(&'a str, &mut Event<'a>) -> serde_json::Result<()>,
}

#[derive(Clone, Copy)]
pub struct Pooling {
    /// The noun for what the API returns for each text, such as "vector".
    pub result: &'static str,
    /// Whether the texts are scored against a query.
    pub has_query: bool,
    /// The number of texts per request, unless a flag or a file sets the number.
    pub usual_batch: u32,
}

/// How to request and read the log-probabilities of a reply that is not streamed.
pub struct Logprobs {
    /// Builds the body members that request the log-probabilities of this many tokens at each position.
    pub request_fields: fn(u32) -> Value,
    pub read: fn(&Value) -> Vec<Choice>,
}

/// How an API lists a conversation's messages. With this, a new turn does not need to encode the earlier
/// turns again.
pub struct MessageFormat {
    /// The body member that holds the list of messages.
    pub member: &'static str,
    /// Converts messages to items of the list. The messages must start with a reply or follow a reply.
    pub items: fn(&Common, &Salt, &[Message]) -> Vec<Value>,
}

impl Api {
    pub fn has_conversations(&self) -> bool {
        self.message_format.is_some()
    }

    pub fn takes_a_query(&self) -> bool {
        self.pooling.is_some_and(|pooling| pooling.has_query)
    }

    /// Whether some servers report this API's input in characters, as if they were tokens.
    pub fn may_count_characters(&self) -> bool {
        self.pooling.is_some()
    }

    pub fn usual_batch(&self) -> u32 {
        self.pooling.map_or(1, |pooling| pooling.usual_batch)
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}
