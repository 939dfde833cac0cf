//! What a request asks for, in no API's spelling.
//!
//! What comes from a user's file may say more than these types do. Each therefore has a `rest`: the
//! JSON that it was read from, with null in the place of each member that has become a field here.
//! So a row in chat's format is sent to chat as it was written, to the order of its keys.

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
    /// Whether a later request is meant to find its prompt in the cache.
    pub is_reusable: bool,
    /// How much of its first text other requests are known to start with too.
    pub shared_bytes: usize,
    pub seed: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Prompt {
    /// In a conversation, the user's one message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Message>),
    Batch(Batch),
}

/// Texts that each get a vector; or with a query, a score.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub query: Option<String>,
    pub texts: Vec<String>,
}

/// What keeps a request apart from others in the prefix cache, other than its text.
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
    /// An assistant's.
    pub calls: Vec<Call>,
    /// A tool's: the id of the call that this is the result of.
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
    /// Its name is in the message's `rest`.
    Other,
}

#[derive(Clone, Debug)]
pub enum Content {
    None,
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Clone, Debug)]
pub enum Part {
    Text {
        text: String,
        rest: Value,
    },
    /// `url` may be a `data:` one.
    Image {
        url: String,
        rest: Value,
    },
    Other(Value),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As JSON text.
    pub arguments: String,
    pub rest: Value,
}

/// The settings that are one request's own. They win over those of the cell.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most tokens of the reply, and the fewest.
    pub limit: Option<u32>,
    pub least: Option<u32>,
    pub ignore_eos: Option<bool>,
    pub tools: Vec<Tool>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_calls: Option<bool>,
    pub stop: Option<Stop>,
    pub format: Option<Format>,
    /// How hard to reason, such as `low`.
    pub effort: Option<String>,
    /// What is not null here, such as `temperature`, has one name in every API that has it.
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

#[derive(Clone, Debug)]
pub enum Stop {
    One(String),
    Several(Vec<String>),
}

/// The reply must be JSON.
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

    /// Whether the reply is to reach its limit, by the cell's wish or the request's own.
    pub fn wants_full_length(&self) -> bool {
        self.forced || self.options.ignore_eos == Some(true)
    }
}

impl Prompt {
    /// As a conversation. Token ids and batches are refused for an API that wants one.
    pub fn messages(&self) -> Cow<'_, [Message]> {
        match self {
            Self::Text(text) => vec![Message::new(Role::User, text.clone())].into(),
            Self::Ids(_) | Self::Batch(_) => {
                unreachable!("these need an API that does not converse")
            }
            Self::Messages(messages) => messages.into(),
        }
    }

    /// As texts to embed or rank. A lone text is a batch of one.
    pub fn batch(&self) -> Cow<'_, Batch> {
        match self {
            Self::Batch(batch) => Cow::Borrowed(batch),
            Self::Text(text) => Cow::Owned(Batch { query: None, texts: vec![text.clone()] }),
            Self::Ids(_) | Self::Messages(_) => unreachable!("these are refused for such an API"),
        }
    }

    /// Puts images after the text of the user's last message, so that a shared prefix stays one.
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

    /// Puts text before all that the model reads of it. Token ids have none.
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
    /// That the model reads, which is the query once for each text.
    pub fn bytes(&self) -> usize {
        let query = self.query.as_ref().map_or(0, String::len);
        self.texts.iter().map(|text| query + text.len()).sum()
    }
}

impl Options {
    pub fn limit_to(&mut self, tokens: u32) {
        self.limit = Some(tokens);
        // Servers refuse a minimum above the limit.
        if self.least > Some(tokens) {
            self.least = None;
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

/// Whether a member of a `rest` has any effect. Files are full of empty lists, and of the default
/// format spelt out.
pub fn says_something(json: &Value) -> bool {
    !json.is_null() && *json != json!([]) && *json != json!({ "type": "text" })
}

pub fn data_url(media_type: &str, file: &[u8]) -> String {
    let mut url = format!("data:{media_type};base64,");
    BASE64.encode_append(file, &mut url);
    url
}
