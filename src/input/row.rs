//! One row of a data set, in any of the shapes that data sets have, as a request.

use super::rows::plain_name;
use crate::plan::cell::Work;
use crate::protocol::Api;
use crate::protocol::body::Prompt;
use serde_json::{Map, Value, json};

/// Names for what to send, the most telling first. Two from one line are ambiguous.
const PROMPT_NAMES: [&[&str]; 3] = [
    &["messages", "conversations", "conversation", "turns"],
    &["prompt", "question", "instruction", "problem", "query"],
    &["input", "text", "content", "prompts", "questions"],
];
const ID_NAMES: [&str; 6] = ["customid", "id", "questionid", "taskid", "promptid", "uid"];

/// A row's other fields are its answers and notes. Only these belong in a request.
const REQUEST_FIELDS: [&str; 27] = [
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "response_format",
    "structured_outputs",
    "guided_json",
    "json_schema",
    "grammar",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "logit_bias",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "ignore_eos",
    "min_tokens",
    "chat_template_kwargs",
    "reasoning_effort",
    "continue_final_message",
    "add_generation_prompt",
    "max_completion_tokens",
];

#[derive(Clone)]
pub struct Row {
    /// Its own id, or else its line.
    pub id: String,
    pub category: Option<String>,
    pub prompt: Prompt,
    /// The user's later messages, each sent after the reply to the one before.
    pub followups: Vec<Value>,
    pub fields: Map<String, Value>,
    /// The file holds more turns than were asked for.
    pub has_more_turns: bool,
    /// It ended with the reply to its last message, which is left out.
    pub had_reply: bool,
}

pub fn is_prompt_name(plain: &str, work: &Work) -> bool {
    match &work.field {
        Some(field) => plain_name(field) == plain,
        None => PROMPT_NAMES.iter().any(|names| names.contains(&plain)),
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// The first of the named fields that has a value.
pub fn find<'a>(object: &'a Map<String, Value>, names: &[&str]) -> Option<&'a Value> {
    let named = |name: &str, key: &str| {
        key.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| byte.to_ascii_lowercase())
            .eq(name.bytes())
    };
    names
        .iter()
        .find_map(|name| object.iter().find(|(key, value)| named(name, key) && !is_blank(value)))
        .map(|(_, value)| value)
}

fn label(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A whole number, as JSON or as a spreadsheet writes it: `1200`, `1200.0`, `1.2E+03` or `1,200`.
pub fn whole_number(value: &Value) -> Option<u64> {
    let whole = |number: f64| (number.fract() == 0.0 && number >= 0.0).then_some(number as u64);
    let Some(text) = value.as_str().map(str::trim) else { return whole(value.as_f64()?) };
    if text.contains(['e', 'E']) {
        return whole(text.parse().ok()?);
    }
    let text = [".0", ".00", ",0", ",00"]
        .iter()
        .find_map(|zeros| text.strip_suffix(zeros))
        .unwrap_or(text);
    let mut groups = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let first = groups.next()?.parse().ok()?;
    groups.try_fold(first, |number: u64, group| {
        number.checked_mul(1000)?.checked_add(group.parse().ok().filter(|_| group.len() == 3)?)
    })
}

impl Row {
    /// None for a conversation in which no user speaks; public data sets have some.
    pub fn new(line: u64, value: Value, work: &Work) -> Result<Option<Self>, String> {
        let outer = match value {
            Value::Object(object) => object,
            value @ (Value::String(_) | Value::Array(_)) if work.field.is_none() => {
                Map::from_iter([("prompt".to_owned(), value)])
            }
            _ => {
                return Err(work
                    .field
                    .as_ref()
                    .map_or("it is not an object or a string".into(), |field| {
                        format!("it has no field named {field}; correct or drop --field")
                    }));
            }
        };
        let body = outer.get("body").and_then(Value::as_object);
        let object = body.unwrap_or(&outer);
        let (key, source) = prompt_field(object, work)?;
        let mut fields = match body {
            Some(body) => body.clone(),
            None => own_fields(object)?,
        };
        fields.retain(|name, value| {
            name != key
                && !value.is_null()
                && !["model", "stream", "stream_options"].contains(&name.as_str())
        });
        if fields.get("n").is_some_and(|n| n != 1) {
            return Err("several choices in one stream cannot be timed; remove \"n\"".into());
        }
        let mut row = Self {
            id: find(&outer, &ID_NAMES).map_or_else(|| format!("line {line}"), label),
            category: find(&outer, &["category"]).map(label),
            prompt: Prompt::Text(String::new()),
            followups: outer
                .get("followups")
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default(),
            fields,
            has_more_turns: false,
            had_reply: false,
        };
        let key = plain_name(key);
        let parsed = PROMPT_NAMES[0]
            .contains(&key.as_str())
            .then(|| serde_json::from_str(source.as_str()?).ok())
            .flatten();
        let mut messages = match parsed.as_ref().unwrap_or(source) {
            Value::Array(ids) if ids.first().is_some_and(Value::is_u64) => {
                return row.with_ids(ids, work).map(Some);
            }
            Value::Array(items) => items.iter().map(message).collect::<Result<_, _>>()?,
            // In Alpaca's format an instruction may come with an input.
            Value::String(text) => {
                match find(object, &["input"]).filter(|_| key == "instruction") {
                    Some(input) => vec![user(format!("{text}\n\n{}", label(input)).into())],
                    None => vec![user(source.clone())],
                }
            }
            _ => {
                return Err(format!(
                    "{key} is neither text nor a list of messages; name the prompt's field with \
                     --field"
                ));
            }
        };
        if let Some(system) = find(object, &["system", "systemprompt"]).filter(|_| body.is_none()) {
            messages.insert(0, json!({ "role": "system", "content": system }));
        }
        if !messages.iter().any(|message| message["role"] == "user") {
            return if key.starts_with("conversation") {
                Ok(None)
            } else {
                Err(format!("{key} has no message from the user; add one or remove the row"))
            };
        }
        // `messages` is a request as it stands. The other shapes are talks to be held afresh.
        let messages = if key == "messages" && work.turns.is_none() {
            row.without_reply(messages)
        } else {
            row.first_turn(messages, work)
        };
        row.prompt = match (work.api, &messages[..]) {
            (Api::Chat, _) => Prompt::Messages(messages),
            (Api::Completions, [only]) if only["content"].is_string() => {
                Prompt::Text(label(&only["content"]))
            }
            (Api::Completions, _) => {
                return Err("it has several messages, or parts, which need --api chat".into());
            }
        };
        Ok(Some(row))
    }

    /// The text of the first request, without its images.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let (text, messages) = match &self.prompt {
            Prompt::Text(text) => (Some(text.as_str()), &[][..]),
            Prompt::Messages(messages) => (None, &messages[..]),
            Prompt::Ids(_) => (None, &[][..]),
        };
        let parts = messages.iter().map(|message| &message["content"]).flat_map(|content| {
            content.as_array().into_iter().flatten().map(|part| &part["text"]).chain([content])
        });
        text.into_iter().chain(parts.filter_map(Value::as_str))
    }

    fn with_ids(self, ids: &[Value], work: &Work) -> Result<Self, String> {
        let ids: Option<_> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
        let ids = ids
            .filter(|_| work.api == Api::Completions)
            .ok_or("a prompt of token ids needs whole numbers and --api completions")?;
        Ok(Self { prompt: Prompt::Ids(ids), ..self })
    }

    fn without_reply(&mut self, mut messages: Vec<Value>) -> Vec<Value> {
        let continues = self.fields.get("continue_final_message").is_some_and(|flag| flag == true);
        self.had_reply =
            messages.pop_if(|last| last["role"] == "assistant" && !continues).is_some();
        messages
    }

    fn first_turn(&mut self, messages: Vec<Value>, work: &Work) -> Vec<Value> {
        let mut rest = messages.into_iter();
        let mut first = Vec::new();
        for message in rest.by_ref().filter(|message| message["role"] != "assistant") {
            let from_user = message["role"] == "user";
            first.push(message);
            if from_user {
                break;
            }
        }
        let mut later = rest.filter(|message| message["role"] == "user");
        self.followups.extend(later.by_ref().take(work.turns.unwrap_or(1) as usize - 1));
        self.has_more_turns = later.next().is_some();
        first
    }
}

pub fn user(content: Value) -> Value {
    let mut message = json!({ "role": "user" });
    message["content"] = content;
    message
}

fn prompt_field<'a>(
    object: &'a Map<String, Value>,
    work: &Work,
) -> Result<(&'a String, &'a Value), String> {
    let wanted = work.field.as_deref().map(plain_name);
    let wanted = wanted.as_deref().map(|name| [name]);
    let tiers: &[&[&str]] = match &wanted {
        Some(name) => &[name],
        None => &PROMPT_NAMES,
    };
    for names in tiers {
        let named = || object.iter().filter(|(key, _)| names.contains(&plain_name(key).as_str()));
        match named().filter(|(_, value)| !is_blank(value)).collect::<Vec<_>>()[..] {
            [only] => return Ok(only),
            [(first, _), (second, _), ..] => {
                return Err(format!(
                    "both {first} and {second} could be the prompt; choose with --field"
                ));
            }
            // A table has every column in every row, so a blank one may just not be this row's.
            [] if names.len() == 1 || !PROMPT_NAMES[0].contains(&names[0]) => {
                if let Some((key, _)) = named().next() {
                    return Err(format!("{key} is empty; fill it in or remove the row"));
                }
            }
            [] => {}
        }
    }
    let keys = crate::protocol::message::shorten(
        &object.keys().map(String::as_str).collect::<Vec<_>>().join(", "),
        200,
    );
    Err(format!("no prompt was found among its fields ({keys}); name the right one with --field"))
}

fn own_fields(object: &Map<String, Value>) -> Result<Map<String, Value>, String> {
    let mut fields = Map::new();
    for name in REQUEST_FIELDS {
        let Some(value) = find(object, &[&name.replace('_', "")]) else { continue };
        // A table's cells are all text.
        let typed = value
            .as_str()
            .filter(|_| name != "stop" && name != "grammar")
            .and_then(|text| serde_json::from_str(text).ok());
        let value = typed.unwrap_or_else(|| value.clone());
        if ["temperature", "top_p", "top_k", "min_p", "seed"].contains(&name) && !value.is_number()
        {
            return Err(format!("{name} is {value}; write a number, with a point for decimals"));
        }
        fields.insert(name.to_owned(), value);
    }
    if let Some(limit) = find(object, &["maxtokens", "outputtokens"]) {
        let tokens = whole_number(limit).filter(|&tokens| (1..=u32::MAX.into()).contains(&tokens));
        fields.insert(
            "max_tokens".into(),
            tokens
                .ok_or(format!("its token limit is {limit}; write a whole number above 0"))?
                .into(),
        );
    }
    Ok(fields)
}

/// One of OpenAI's messages, unchanged; or one made from a string or from ShareGPT's shape.
fn message(item: &Value) -> Result<Value, String> {
    match (item, item["from"].as_str()) {
        (Value::String(_), _) => Ok(user(item.clone())),
        (Value::Object(fields), _)
            if item["role"].is_string()
                && (fields.contains_key("content") || fields.contains_key("tool_calls")) =>
        {
            Ok(item.clone())
        }
        (_, Some(from)) if item["value"].is_string() => {
            let role = match from.to_lowercase().as_str() {
                "human" | "user" => "user",
                "system" => "system",
                _ => "assistant",
            };
            Ok(json!({ "role": role, "content": item["value"] }))
        }
        _ => {
            Err("a message needs role and content, or from and value; mend or remove the row"
                .into())
        }
    }
}
