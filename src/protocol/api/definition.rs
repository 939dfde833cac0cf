//! What each API has to define.

use crate::model::field::Field;
use crate::model::outputs::Choice;
use crate::protocol::common::Common;
use crate::protocol::event::Event;
use crate::protocol::spec::{Message, RequestSpec, Salt};
use serde_json::Value;
use std::fmt;

pub struct Api {
    /// As `--api` takes it, and as it is saved.
    pub name: &'static str,
    /// The endpoint's path below `/v1`.
    pub path: &'static str,
    /// Sent with every request, unless the user gives one of the same name.
    pub headers: &'static [(&'static str, &'static str)],
    /// None unless it takes messages and tools, which the server puts through a chat template.
    pub message_format: Option<MessageFormat>,
    /// None unless it takes a batch of texts, and gives a result for each instead of tokens.
    pub pooling: Option<Pooling>,
    /// Whether a request can have a sampling seed.
    pub takes_seeds: bool,
    /// Its own names for what a flag decides, each with that flag. `--extra-body` may not set them.
    pub reserved: &'static [(&'static str, &'static str)],
    /// The optional fields that it has a place for. Those that the server's kind knows are tried.
    pub fields: &'static [Field],
    /// The members of a request's body that hold its prompt.
    pub prompt: fn(&Common, &RequestSpec) -> Value,
    /// Its other members, but for the model.
    pub settings: fn(&Common, &RequestSpec) -> Value,
    pub logprobs: Option<Logprobs>,
    /// The type of the event that ends a stream. With none that is `[DONE]`, which needs no finish reason.
    pub last_event: Option<&'static str>,
    /// Reads one event of a stream, or a whole reply. A token's event must allocate nothing.
    pub decode: for<'a> fn(&'a str, &mut Event<'a>) -> serde_json::Result<()>,
}

#[derive(Clone, Copy)]
pub struct Pooling {
    /// What it gives for a text.
    pub result: &'static str,
    /// Whether the texts are set against a query.
    pub has_query: bool,
    /// The texts in a request, unless a flag or a file says.
    pub usual_batch: u32,
}

/// How to have the log-probabilities of a reply that is not streamed.
pub struct Logprobs {
    /// The members that ask for those of so many tokens at each place.
    pub spec: fn(u32) -> Value,
    pub read: fn(&Value) -> Vec<Choice>,
}

/// How a conversation grows, so that what was said before need not be encoded again.
pub struct MessageFormat {
    /// The member of a body that lists it.
    pub member: &'static str,
    /// What messages add to that list, when they start with a reply or follow one.
    pub items: fn(&Common, &Salt, &[Message]) -> Vec<Value>,
}

impl Api {
    pub fn converses(&self) -> bool {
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
