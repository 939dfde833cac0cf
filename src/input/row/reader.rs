//! Reading a row's prompt, turns and settings, and recording which fields are not used.

use super::leftovers::{Ambiguity, Leftovers};
use super::messages::{self, Turn};
use super::prompt_field::{PROMPT_ROLES, PromptField};
use super::prompt_parts::PromptParts;
use super::request::{Followup, Row, RowPrompt, user};
use super::settings::{self, Extra, Settings};
use super::{chat_only, dialects, lists};
use crate::input::account::{Account, Remark, RequestPart};
use crate::input::fields::{Fields, Labels, Mappings};
use crate::input::formats::is_usually;
use crate::input::mapping::Role;
use crate::input::names::Name;
use crate::input::object::{Object, decoded, label, number, strings};
use crate::input::unknown::as_path;
use crate::model::between::MAX_TURNS;
use crate::model::time::{MILLISECOND, Nanos};
use crate::model::work::Work;
use crate::protocol::api::{Api, chat};
use itertools::Itertools;
use serde_json::{Value, json};

/// The names of the prompt field in AIPerf's rows. In these rows, `extra` holds fields of the request.
const AIPERF_PROMPT_FIELDS: [&str; 4] = ["text", "texts", "textinput", "turns"];

/// The fields that identify the conversation that a row belongs to.
const CONVERSATION_IDS: [&str; 6] =
    ["conversationid", "sessionid", "dialogueid", "dialogid", "threadid", "chatid"];

/// One day. A longer `delay` is probably not in milliseconds.
const LONGEST_DELAY_MS: f64 = 86_400_000.0;

const MESSAGE_SHAPES: &str =
    "a message needs role and content, from and value, or text; fix or remove the row";

const ALREADY_A_CONVERSATION: &str = "the row has a list of messages, which is already a conversation; remove the role session from \
 --field";

/// The content that a row, or one of its turns, sends to the server.
struct Request {
    prompt_parts: PromptParts,
    system: Option<Value>,
    settings: Settings,
}

impl Request {
    fn new(row: &mut Fields) -> Result<Self, String> {
        let mut prompt_parts = PromptParts::of(row)?;
        row.drop_labels();
        let extra = if AIPERF_PROMPT_FIELDS.contains(&prompt_parts.key.as_str()) {
            Extra::ForTheServer
        } else {
            Extra::Unknown
        };
        let settings = settings::take(row, extra)?;
        let system = row.take(&Role::System);
        prompt_parts
            .names
            .extend(system.iter().map(|field| (RequestPart::System, field.name.clone())));
        Ok(Self { prompt_parts, system: system.map(|field| field.value), settings })
    }

    /// Reads a complete request body, as found in a batch file or a log.
    fn of_body(mut body: Fields) -> Result<Self, String> {
        let prompt_parts = PromptParts::of_body(&mut body)?;
        // The system prompt of Anthropic's API or of the Responses API. A chat server would ignore these
        // fields.
        let system = body.rest.take(&["system", "instructions"]).map(|field| field.value);
        Ok(Self { prompt_parts, system, settings: settings::of_body(body.rest.fields)? })
    }

    fn text(&self) -> String {
        let system = self.system.as_ref().map(label).unwrap_or_default();
        format!("{}\n{system}", self.prompt_parts.text())
    }

    /// Adds the row's system prompt, history and other prompt parts to the messages of the first turn.
    fn complete(&self, messages: &mut Vec<Value>) {
        if let Some(last_user_message) =
            messages.iter_mut().rfind(|message| message["role"] == "user")
        {
            last_user_message["content"] =
                self.prompt_parts.surround(last_user_message["content"].take());
        }
        let system = self.system.iter().map(|text| json!({ "role": "system", "content": text }));
        messages.splice(..0, system.chain(self.prompt_parts.history.iter().cloned()));
    }
}

pub struct Reader<'a> {
    work: &'a Work,
    api: &'static Api,
    mappings: &'a Mappings,
    account: &'a mut Account,
    remarks: Vec<Remark>,
}

/// Reads one row. Returns None for a conversation without a user message, which some public data sets
/// contain.
pub fn read(
    line: u64,
    row: Fields,
    work: &Work,
    mappings: &Mappings,
    account: &mut Account,
) -> Result<Option<Row>, String> {
    Reader::new(work, mappings, account).row(line, row)
}

impl<'a> Reader<'a> {
    pub fn new(work: &'a Work, mappings: &'a Mappings, account: &'a mut Account) -> Self {
        Self { work, api: Api::of(work), mappings, account, remarks: Vec::new() }
    }

    fn row(mut self, line: u64, mut fields: Fields) -> Result<Option<Row>, String> {
        let mut row = Row { labels: fields.labels(line)?, ..Row::default() };
        let listed = fields.rest.take_as(&["followups"], |field| field.value.as_array().cloned());
        let is_a_whole_request =
            fields.get(&Role::Body).is_some_and(|body| Object::of(&body.value).is_some());
        if is_a_whole_request {
            self.check_endpoint(&mut fields.rest)?;
        }
        if let Some(pooling) = self.api.pooling
            && let Some((batch, settings)) = lists::take(&mut fields, pooling, self.account)?
        {
            fields.drop_labels();
            self.ambiguity(&fields, String::new);
            return self.finish(Row { prompt: RowPrompt::Batch(batch), fields: settings, ..row });
        }
        let request = self.request(&mut fields, is_a_whole_request)?;
        let turns = match &request.prompt_parts.prompt_field {
            PromptField::Ids(ids) => {
                row.prompt = self.ids(ids, &request)?;
                row.fields = request.settings.clone();
                None
            }
            PromptField::Text(text) => Some(vec![Turn::of(vec![user(text.as_str().into())])]),
            PromptField::Messages(items) => Some(self.turns(items, &request)?),
        };
        if let Some(mut turns) = turns {
            if !turns.iter().any(Turn::has_user) {
                return self.without_user(&request.prompt_parts.key);
            }
            if turns[0].messages.is_empty() {
                return Err("the first turn has only a reply; fix or remove the row".into());
            }
            request.complete(&mut turns[0].messages);
            self.fill(&mut row, turns, &request.settings, self.work.most_turns())?;
        }
        for item in listed.into_iter().flat_map(|(_, items)| items) {
            row.followups.push(followup(item)?);
        }
        if self.api.pooling.is_some() && !is_a_whole_request {
            // The row's token limit and sampling settings apply only to APIs that generate tokens.
            std::mem::take(&mut row.fields).keys().for_each(|name| self.account.leave(name));
        }
        self.finish(row)
    }

    /// Reads one of the rows that `--field session=…` joins into a conversation.
    pub fn turn_of_a_session(mut self, mut row: Fields) -> Result<Turn, String> {
        match self.turn(&mut row)? {
            (_, Some(ambiguity)) => Err(self.explain(ambiguity)),
            (turn, None) => Ok(turn),
        }
    }

    /// Builds a conversation from the rows of one session. Without `--turns`, all its turns are sent. Returns
    /// None if the session has no user message.
    pub fn session(mut self, labels: Labels, recorded: Vec<Turn>) -> Result<Option<Row>, String> {
        let turns = messages::into_turns(recorded, &mut self.remarks)?;
        if turns.is_empty() {
            self.account.remark(&[Remark::NoUser]);
            return Ok(None);
        }
        let mut row = Row { labels, ..Row::default() };
        self.fill(
            &mut row,
            turns,
            &Settings::new(),
            self.work.turns.map_or(MAX_TURNS, |turns| turns.most),
        )?;
        self.finish(row)
    }

    fn finish(self, row: Row) -> Result<Option<Row>, String> {
        self.check_api(&row)?;
        self.account.add(&row, &self.remarks);
        Ok(Some(row))
    }

    /// Checks the API that a row of a batch file names in its `url`. APIs that generate text can replace each
    /// other.
    fn check_endpoint(&mut self, row: &mut Object) -> Result<(), String> {
        row.take(&["method"]);
        let row_api = row.take(&["url"]).and_then(|url| Api::at_end_of(url.value.as_str()?));
        let Some(row_api) = row_api.filter(|&row_api| row_api != self.api) else { return Ok(()) };
        if row_api.pooling.is_some() || self.api.pooling.is_some() {
            return Err(format!(
                "the row is a request for /v1{}; give --api {}",
                row_api.path, row_api.name
            ));
        }
        self.remarks.push(Remark::OtherApi);
        Ok(())
    }

    fn request(&mut self, row: &mut Fields, is_a_whole_request: bool) -> Result<Request, String> {
        if !row.has_a_given_prompt() {
            refuse_lone_message(&row.rest)?;
        }
        let request = if is_a_whole_request
            && let Some((_, Value::Object(mut body))) =
                row.take_as(&Role::Body, |field| Some(decoded(&field.value)))
        {
            row.drop_labels();
            dialects::to_chat(&mut body);
            Request::of_body(self.mappings.fields_of_a_turn(Object::new(body)))?
        } else {
            Request::new(row)?
        };
        self.account.take(&request.prompt_parts.names);
        request.prompt_parts.withheld.iter().for_each(|name| self.account.leave(name));
        if request.settings.contains_key("tools") {
            self.account.take(&[(RequestPart::Tools, "tools".into())]);
        } else if row.rest.has("involvedclasses") {
            self.remarks.push(Remark::UndefinedTools);
        }
        if !row.has_a_given_prompt()
            && matches!(request.prompt_parts.prompt_field, PromptField::Text(_))
        {
            self.refuse_later_turn(&row.rest)?;
        }
        match self.ambiguity(row, || request.text()) {
            Some(ambiguity) => Err(self.explain(ambiguity)),
            None => Ok(request),
        }
    }

    /// Records the unused fields of a row or a turn, and returns the first field that may belong to the
    /// prompt. No field is ambiguous when `--field` names the prompt.
    fn ambiguity(&mut self, left: &Fields, taken: impl FnOnce() -> String) -> Option<Ambiguity> {
        if left.rest.fields.is_empty() {
            return None;
        }
        let leftovers =
            Leftovers { object: &left.rest, notes: left.format().notes, taken: &taken() };
        leftovers.unsent().for_each(|field| self.account.leave(&field.name));
        if self.mappings.given.names_the_prompt() { None } else { leftovers.ambiguity() }
    }

    fn explain(&self, ambiguity: Ambiguity) -> String {
        let taken = self.account.prompt_names();
        let without = as_flag(&taken);
        match ambiguity {
            Ambiguity::Text { field, path } => {
                let mut with = taken.clone();
                with.insert(if Name::new(&field).goes_last() { taken.len() } else { 0 }, &field);
                format!(
                    "{path} holds text that may belong to the prompt; send it with --field {}, or \
                     leave it out with --field {without}",
                    as_flag(&with)
                )
            }
            Ambiguity::Media { field } => format!(
                "{field} belongs to the prompt, and cannot be sent as it is; give images as URLs or \
                 file names under `image`, put other media into messages as parts with URLs, or \
                 leave it out with --field {without}"
            ),
        }
    }

    /// Refuses a row that continues an earlier row's conversation. Sent as a separate prompt, it would lack
    /// the earlier turns.
    fn refuse_later_turn(&mut self, object: &Object) -> Result<(), String> {
        let Some(id) = object.get(&CONVERSATION_IDS) else { return Ok(()) };
        if self.account.is_new_conversation(&label(&id.value)) {
            return Ok(());
        }
        Err(format!(
            "the row has the same {} as an earlier row, so they may be one conversation; join \
             them with --field session={}, or send each row separately with --field {}",
            id.name,
            as_path(&id.name),
            as_flag(&self.account.prompt_names())
        ))
    }

    fn ids(&self, ids: &[Value], request: &Request) -> Result<RowPrompt, String> {
        if request.system.is_some() {
            return Err(
                "a system prompt cannot be combined with token ids; add its ids to the prompt"
                    .into(),
            );
        }
        let ids: Option<Vec<u32>> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
        match ids {
            Some(ids) if !self.api.has_conversations() && self.api.pooling.is_none() => {
                Ok(RowPrompt::Ids(ids))
            }
            _ => Err("a prompt of token ids needs whole numbers and --api completions".into()),
        }
    }

    fn without_user(self, key: &str) -> Result<Option<Row>, String> {
        if !is_recorded_conversation(key) {
            return Err(format!("{key} has no message from the user; add one or remove the row"));
        }
        self.account.remark(&[Remark::NoUser]);
        Ok(None)
    }

    fn turns(&mut self, items: &[Value], request: &Request) -> Result<Vec<Turn>, String> {
        let key = request.prompt_parts.key.as_str();
        // BFCL gives each turn as a list of messages.
        if items.iter().all(Value::is_array) {
            let lists = items.iter().filter_map(Value::as_array).filter(|list| !list.is_empty());
            return lists.map(|list| self.single_turn(list, request)).collect();
        }
        // A list of messages is one request, unless the field's name says that it is a recorded conversation.
        let have_roles = items.iter().all(|item| item["role"].is_string());
        let is_request = key == "messages" || (have_roles && !is_usually(&Role::Messages, key));
        if is_request && self.work.turns.is_none() {
            return Ok(vec![self.single_turn(items, request)?]);
        }
        if is_recorded_conversation(key) && items.len() > 1 && items.iter().all(Value::is_string) {
            self.remarks.push(Remark::NoSpeakers);
            return messages::into_turns(messages::alternating(items), &mut self.remarks);
        }
        let recorded =
            items.iter().map(|item| self.read_item(item, key)).collect::<Result<_, _>>()?;
        messages::into_turns(recorded, &mut self.remarks)
    }

    /// Reads a list of messages as a single turn, without the assistant replies at its end.
    fn single_turn(&mut self, items: &[Value], request: &Request) -> Result<Turn, String> {
        let mut turn = Turn::default();
        for item in items {
            turn.append(self.read_item(item, &request.prompt_parts.key)?);
        }
        let continues = request.settings.get("continue_final_message") == Some(&true.into());
        while !continues && turn.messages.pop_if(|last| last["role"] == "assistant").is_some() {
            self.remarks.push(Remark::EndsWithReply);
        }
        Ok(turn)
    }

    /// Reads one item of a conversation. The item is a message, or an object with the same fields as a row.
    fn read_item(&mut self, item: &Value, key: &str) -> Result<Turn, String> {
        let is_turn = key == "turns" && item["content"].is_string() && item["role"] == "user";
        let has_extra_keys = item.as_object().is_some_and(|members| members.len() > 2);
        if !(is_turn && has_extra_keys)
            && let Some(message) = messages::message(item)
        {
            return Ok(Turn::of(vec![self.without_extras(message, item, key)?]));
        }
        let mut turn = self
            .mappings
            .fields_of_a_turn(Object::new(item.as_object().ok_or(MESSAGE_SHAPES)?.clone()));
        if !PROMPT_ROLES.iter().any(|role| turn.get(role).is_some()) {
            return Err(MESSAGE_SHAPES.into());
        }
        let (turn, ambiguity) = self.turn(&mut turn)?;
        refuse_in_a_turn(ambiguity, key).map(|()| turn)
    }

    /// Reads the turn of one speaker. Also returns any unused field that may belong to the prompt.
    fn turn(&mut self, fields: &mut Fields) -> Result<(Turn, Option<Ambiguity>), String> {
        let speaker =
            fields.rest.take(&["role", "from", "speaker"]).map(|field| label(&field.value));
        let speaker =
            speaker.as_deref().map_or("user", |name| messages::role(name).unwrap_or(name));
        let is_session_row = fields.is_given(&Role::Session);
        if is_session_row && ["assistant", "tool"].contains(&speaker) {
            return Ok((Turn::of(vec![json!({ "role": speaker })]), None));
        }
        let pause = fields.rest.take(&["delay"]).map(|field| delay(&field.value)).transpose()?;
        let request = Request::new(fields)?;
        let PromptField::Text(text) = &request.prompt_parts.prompt_field else {
            return Err(if is_session_row { ALREADY_A_CONVERSATION } else { MESSAGE_SHAPES }.into());
        };
        if is_session_row {
            self.account.take(&request.prompt_parts.names);
        }
        request.prompt_parts.withheld.iter().for_each(|name| self.account.leave(name));
        let ambiguity = self.ambiguity(fields, || request.text());
        let mut messages = vec![user(text.as_str().into())];
        request.complete(&mut messages);
        if let Some(last) = messages.last_mut() {
            last["role"] = speaker.into();
        }
        Ok((Turn { messages, settings: request.settings, pause }, ambiguity))
    }

    /// Removes the extra keys of a message. A server would ignore a passage beside the message's content, and
    /// must not receive an answer. A message that was written as a request keeps its other keys, because they
    /// may be specific to a server.
    fn without_extras(
        &mut self,
        mut message: Value,
        item: &Value,
        key: &str,
    ) -> Result<Value, String> {
        if message["role"] == "assistant" {
            return Ok(message);
        }
        let mut extras = messages::extras(item);
        if !is_recorded_conversation(key) {
            extras.fields.retain(|field| {
                settings::is_content(field) || Name::new(&field.name).means_media()
            });
        }
        if let Some(members) = message.as_object_mut() {
            members.retain(|name, _| extras.fields.iter().all(|field| field.name != *name));
        }
        let ambiguity = self
            .ambiguity(&self.mappings.fields_of_a_turn(extras), || strings(&message).join("\n"));
        refuse_in_a_turn(ambiguity, key).map(|()| message)
    }

    /// Puts up to `max_turns` turns into the row. `shared` holds the settings that apply to every turn.
    fn fill(
        &mut self,
        row: &mut Row,
        mut turns: Vec<Turn>,
        shared: &Settings,
        max_turns: u32,
    ) -> Result<(), String> {
        if turns.len() > max_turns as usize {
            self.remarks.push(Remark::MoreTurns);
            turns.truncate(max_turns as usize);
        }
        let settings_differ = turns.iter().any(|turn| !turn.settings.is_empty());
        let with_shared = |settings: Settings| shared.clone().into_iter().chain(settings).collect();
        let first = turns.remove(0);
        if first.pause > Some(0) {
            self.remarks.push(Remark::FirstDelay);
        }
        row.fields = with_shared(first.settings);
        for turn in turns {
            let fields = settings_differ.then(|| with_shared(turn.settings));
            row.followups.push(Followup { messages: turn.messages, fields, pause: turn.pause });
        }
        row.prompt = match &first.messages[..] {
            _ if self.api.has_conversations() => RowPrompt::Messages(first.messages),
            [only] if only["content"].is_string() => RowPrompt::Text(label(&only["content"])),
            _ => {
                return Err(
                    "the row has several messages, or parts such as images, which need --api chat"
                        .into(),
                );
            }
        };
        Ok(())
    }

    fn check_api(&self, row: &Row) -> Result<(), String> {
        if *self.api == chat::API {
            return Ok(());
        }
        if self.api.has_conversations() {
            let Some(thing) = chat_only::find(row) else { return Ok(()) };
            return Err(format!(
                "the row has {thing}, which --api {} cannot send; remove that, or use --api chat",
                self.api.name
            ));
        }
        if !row.followups.is_empty() {
            return Err("the row has followups, and a conversation needs --api chat".into());
        }
        let has_tools = |name| row.fields.get(name).is_some_and(|tools| !tools[0].is_null());
        if has_tools("tools") || has_tools("functions") {
            return Err("the row has tools, which need --api chat".into());
        }
        Ok(())
    }
}

/// Whether a field's name says that it holds a recorded conversation, as in ShareGPT, and not a request.
fn is_recorded_conversation(key: &str) -> bool {
    key.starts_with("conversation")
}

/// Refuses a row that is a single non-user message. Some files have a row for each message, such as MLPerf's
/// agentic set and OpenAssistant.
fn refuse_lone_message(object: &Object) -> Result<(), String> {
    let role =
        object.get(&["role", "from"]).and_then(|field| messages::role(field.value.as_str()?));
    let Some(role) = role.filter(|&role| role != "user") else { return Ok(()) };
    let join = match object.get(&CONVERSATION_IDS) {
        Some(id) => {
            format!("join the rows of each conversation with --field session={}", as_path(&id.name))
        }
        None => "put each conversation into one row, as {\"messages\": […]}".to_owned(),
    };
    let or_replay = if object.has("turn") { ", or replay MLPerf's rows with --trace" } else { "" };
    Err(format!(
        "the row is not a prompt but one message of a conversation, with the role {role}; \
         {join}{or_replay}"
    ))
}

/// Refuses a turn if one of its unused fields may belong to the prompt.
fn refuse_in_a_turn(ambiguity: Option<Ambiguity>, key: &str) -> Result<(), String> {
    let Some(Ambiguity::Text { path: name, .. } | Ambiguity::Media { field: name }) = ambiguity
    else {
        return Ok(());
    };
    Err(format!(
        "{name}, in one of its turns, may belong to the prompt; put it into the turn's text, or leave it out with --field {key}"
    ))
}

/// AIPerf gives the pause before a turn in milliseconds.
fn delay(value: &Value) -> Result<Nanos, String> {
    let milliseconds = number(value).filter(|ms| (0.0..=LONGEST_DELAY_MS).contains(ms));
    let milliseconds =
        milliseconds.ok_or("a delay must be a number of milliseconds, of up to a day")?;
    Ok((milliseconds * MILLISECOND as f64) as Nanos)
}

/// Reads an item of `followups`, as `--export` writes it: a message, a list of messages, or a `body` with
/// messages. An item with a `delay` holds one of those forms in its `turn` member.
fn followup(mut item: Value) -> Result<Followup, String> {
    const SHAPES: &str = "a followup needs role and content; fix or remove the row";
    if let Some(pause) = item.get("delay").map(delay).transpose()?
        && let Some(turn) = item.get_mut("turn")
    {
        return Ok(Followup { pause: Some(pause), ..followup(turn.take())? });
    }
    if let Some(Value::Object(body)) = item.get_mut("body").map(Value::take) {
        let mut body = Object::new(body);
        let (_, messages) =
            body.take_as(&["messages"], |field| field.value.as_array().cloned()).ok_or(SHAPES)?;
        return Ok(Followup {
            messages,
            fields: Some(settings::of_body(body.fields)?),
            pause: None,
        });
    }
    let items = item.as_array().map_or(std::slice::from_ref(&item), Vec::as_slice);
    let messages: Option<Vec<Value>> = items.iter().map(messages::message).collect();
    Ok(Followup { messages: messages.ok_or(SHAPES)?, ..Followup::default() })
}

/// Formats field names as a value for `--field`.
fn as_flag(names: &[&String]) -> String {
    names.iter().map(|name| as_path(name)).join(",")
}
