//! What a request asks for, independent of the API.
//!
//! A user's file may contain more than these types describe. Each type therefore has a `rest` field. It holds
//! the JSON that the value was read from, with null for each member that has become a field here. So a row in
//! the chat format is sent to the chat API exactly as it was written, including the order of its keys.

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub struct RequestSpec {
    pub prompt: Prompt,
    pub options: Options,
    /// Keep generating past the end of the reply, up to the limit, if the server can.
    pub forced: bool,
    pub salt: Salt,
    /// Whether a later request is meant to find this request's prompt in the cache.
    pub is_reusable: bool,
    /// How many bytes at the start of the first text are known to be shared with other requests.
    pub shared_bytes: usize,
    pub seed: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Prompt {
    /// Plain text. For an API that takes messages, this is a single user message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Message>),
    Batch(Batch),
}

/// Texts that each get a vector, or a score if there is a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub query: Option<String>,
    pub texts: Vec<String>,
}

/// What separates a request from other requests in the prefix cache, apart from its text.
#[derive(Clone, Debug)]
pub enum Salt {
    None,
    Field(String),
    NoCache,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub role: Role,
    pub content: Content,
    /// The tool calls of an assistant's message.
    pub calls: Vec<Call>,
    /// For a tool's message, the id of the call that it answers. None for other messages.
    pub call_id: Option<String>,
    pub rest: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    /// Any other role. The role's name is in the message's `rest`.
    Other,
}

#[derive(Clone, Debug)]
pub enum Content {
    None,
    Text(String),
    Parts(Vec<Part>),
}

/// One part of a message's content.
#[derive(Clone, Debug)]
pub enum Part {
    Text {
        text: String,
        rest: Value,
    },
    /// `url` may be a `data:` URL.
    Image {
        url: String,
        rest: Value,
    },
    Other(Value),
}

/// A tool call in an assistant message.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// The arguments, as JSON text.
    pub arguments: String,
    pub rest: Value,
}

/// The settings of a single request. They override the cell's settings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The maximum number of output tokens.
    pub limit: Option<u32>,
    /// The minimum number of output tokens.
    pub min_tokens: Option<u32>,
    pub ignore_eos: Option<bool>,
    pub tools: Vec<Tool>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_calls: Option<bool>,
    pub stop: Option<Stop>,
    pub format: Option<Format>,
    /// The reasoning effort, such as `low`.
    pub effort: Option<String>,
    /// The other settings. Each non-null member, such as `temperature`, has the same name in every API that
    /// supports it.
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    /// A JSON schema.
    pub parameters: Option<Value>,
    pub strict: Option<bool>,
    pub rest: Value,
}

#[derive(Clone, Debug)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named { name: String, rest: Value },
}

/// The stop sequences of a request.
#[derive(Clone, Debug)]
pub enum Stop {
    One(String),
    Several(Vec<String>),
}

/// The JSON format that the reply must have.
#[derive(Clone, Debug)]
pub enum Format {
    AnyObject,
    Schema { name: Option<String>, schema: Value, strict: Option<bool>, rest: Value },
}

impl RequestSpec {
    pub fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            options: Options::default(),
            forced: false,
            salt: Salt::None,
            is_reusable: false,
            shared_bytes: 0,
            seed: None,
        }
    }

    /// Whether the reply must reach its limit, because either the cell or the request asks for that.
    pub fn wants_full_length(&self) -> bool {
        self.forced || self.options.ignore_eos == Some(true)
    }
}

impl Prompt {
    /// The prompt as a conversation. Token ids and batches are refused earlier for an API that takes
    /// messages.
    pub fn messages(&self) -> Cow<'_, [Message]> {
        match self {
            Self::Text(text) => vec![Message::new(Role::User, text.clone())].into(),
            Self::Ids(_) | Self::Batch(_) => {
                unreachable!("these need an API that does not converse")
            }
            Self::Messages(messages) => messages.into(),
        }
    }

    /// The prompt as texts to embed or rank. A single text becomes a batch of one text.
    pub fn batch(&self) -> Cow<'_, Batch> {
        match self {
            Self::Batch(batch) => Cow::Borrowed(batch),
            Self::Text(text) => Cow::Owned(Batch { query: None, texts: vec![text.clone()] }),
            Self::Ids(_) | Self::Messages(_) => unreachable!("these are refused for such an API"),
        }
    }

    /// Adds images after the text of the last user message, so that a shared prefix stays shared.
    pub fn attach(&mut self, urls: impl Iterator<Item = String>) {
        let mut messages = self.messages().into_owned();
        if let Some(last) = messages.iter_mut().rfind(|message| message.role == Role::User) {
            let mut parts = match std::mem::replace(&mut last.content, Content::None) {
                Content::None => Vec::new(),
                Content::Text(text) => vec![Part::Text { text, rest: Value::Null }],
                Content::Parts(parts) => parts,
            };
            parts.extend(urls.map(|url| Part::Image { url, rest: Value::Null }));
            last.content = Content::Parts(parts);
        }
        *self = Self::Messages(messages);
    }

    /// Inserts text at the very start of what the model reads. A prompt of token ids is left unchanged.
    pub fn start_with(&mut self, start: String) {
        let first = match self {
            Self::Text(text) => return text.insert_str(0, &start),
            Self::Batch(Batch { query: Some(query), .. }) => return query.insert_str(0, &start),
            Self::Batch(batch) => {
                return batch.texts.iter_mut().for_each(|text| text.insert_str(0, &start));
            }
            Self::Ids(_) => None,
            Self::Messages(messages) => messages.first_mut(),
        };
        match first.map(|first| &mut first.content) {
            Some(Content::Text(text)) => text.insert_str(0, &start),
            Some(Content::Parts(parts)) => {
                parts.insert(0, Part::Text { text: start, rest: Value::Null })
            }
            Some(Content::None) | None => {}
        }
    }
}

impl Batch {
    /// The number of bytes that the model reads. The query counts once for each text.
    pub fn bytes(&self) -> usize {
        let query = self.query.as_ref().map_or(0, String::len);
        self.texts.iter().map(|text| query + text.len()).sum()
    }
}

impl Options {
    pub fn limit_to(&mut self, tokens: u32) {
        self.limit = Some(tokens);
        // Servers refuse a minimum above the limit.
        if self.min_tokens > Some(tokens) {
            self.min_tokens = None;
        }
    }
}

impl Stop {
    pub fn texts(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }
}

impl Message {
    pub fn new(role: Role, text: String) -> Self {
        Self {
            role,
            content: Content::Text(text),
            calls: Vec::new(),
            call_id: None,
            rest: Value::Null,
        }
    }
}

impl Role {
    pub const NAMED: [Self; 5] =
        [Self::System, Self::Developer, Self::User, Self::Assistant, Self::Tool];

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::System => Some("system"),
            Self::Developer => Some("developer"),
            Self::User => Some("user"),
            Self::Assistant => Some("assistant"),
            Self::Tool => Some("tool"),
            Self::Other => None,
        }
    }
}

/// Whether a member of a `rest` has any effect. Files often contain empty lists, or state the default format
/// explicitly.
pub fn has_an_effect(json: &Value) -> bool {
    !json.is_null() && *json != json!([]) && *json != json!({ "type": "text" })
}

pub fn data_url(media_type: &str, file: &[u8]) -> String {
    let mut url = format!("data:{media_type};base64,");
    BASE64.encode_append(file, &mut url);
    url
}
