//! Reading a row: its prompt, its turns and its settings, with an account of what is left.

use super::draft::{Draft, Lead};
use super::leftovers::{Doubt, Leftovers};
use super::names::{self, Name, Records};
use super::settings::{self, Extra, Settings};
use super::talk::{self, Turn};
use super::{Followup, Row, RowPrompt, as_flag, chat_only, field_names, lists, user};
use crate::input::account::{Account, Place, Remark};
use crate::input::object::{Object, label, strings};
use crate::model::work::Work;
use crate::protocol::api::{Api, chat};
use serde_json::{Map, Value, json};

/// What a row, or one of its turns, holds for the server.
struct Request {
    draft: Draft,
    system: Option<Value>,
    settings: Settings,
}

impl Request {
    /// Takes the rest of what goes with a draft.
    fn new(mut draft: Draft, object: &mut Object) -> Result<Self, String> {
        let is_aiperf = names::AIPERF_LEAD.contains(&draft.key.as_str());
        let extra = if is_aiperf { Extra::ForTheServer } else { Extra::Unknown };
        let settings = settings::take(object, extra)?;
        let system = object.take(&names::SYSTEM);
        draft.names.extend(system.iter().map(|field| (Place::System, field.name.clone())));
        Ok(Self { draft, system: system.map(|field| field.value), settings })
    }

    /// The body of a batch's row.
    fn of_body(draft: Draft, mut body: Object) -> Result<Self, String> {
        // Anthropic's and the Responses API's system prompts, which a chat server would ignore.
        let system = body.take(&["system", "instructions"]).map(|field| field.value);
        Ok(Self { draft, system, settings: settings::of_body(body.fields)? })
    }

    fn text(&self) -> String {
        let system = self.system.as_ref().map(label).unwrap_or_default();
        format!("{}\n{system}", self.draft.text())
    }

    /// Gives the first turn's messages what the row keeps beside them.
    fn complete(&self, messages: &mut Vec<Value>) {
        if let Some(asked) = messages.iter_mut().rfind(|message| message["role"] == "user") {
            asked["content"] = self.draft.surround(asked["content"].take());
        }
        let system = self.system.iter().map(|text| json!({ "role": "system", "content": text }));
        messages.splice(..0, system.chain(self.draft.history.iter().cloned()));
    }
}

pub struct Reader<'a> {
    work: &'a Work,
    api: &'static Api,
    account: &'a mut Account,
    remarks: Vec<Remark>,
}

impl<'a> Reader<'a> {
    pub fn new(work: &'a Work, account: &'a mut Account) -> Self {
        Self { work, api: Api::of(work), account, remarks: Vec::new() }
    }

    /// None for a conversation in which no user speaks; public data sets have some.
    pub fn row(mut self, line: u64, value: Value) -> Result<Option<Row>, String> {
        let mut object = self.object(value)?;
        let id = object.get(&names::ID).map(|field| label(&field.value));
        let category = object.get(&["category"]).map(|field| label(&field.value));
        let listed = object.take_as(&["followups"], |field| field.value.as_array().cloned());
        let mut row = Row {
            id: id.unwrap_or_else(|| format!("line {line}")),
            category,
            prompt: RowPrompt::Text(String::new()),
            followups: Vec::new(),
            fields: Map::new(),
        };
        if let Some(pooling) = self.api.pooling
            && let Some((batch, fields)) =
                lists::take(&mut object, pooling, self.work, self.account)?
        {
            let leftovers =
                Leftovers { object: &object, records: &Records::of(|_| false), taken: "" };
            leftovers.unsent().for_each(|field| self.account.leave(&field.name));
            let row = Row { prompt: RowPrompt::Batch(batch), fields, ..row };
            self.account.add(&row, &[]);
            return Ok(Some(row));
        }
        let is_a_whole_request = object.has("body");
        let request = self.request(&mut object)?;
        let turns = match &request.draft.lead {
            Lead::Ids(ids) => {
                row.prompt = self.ids(ids, &request)?;
                row.fields = request.settings.clone();
                None
            }
            Lead::Text(text) => Some(vec![Turn::of(vec![user(text.as_str().into())])]),
            Lead::Talk(items) => Some(self.turns(items, &request)?),
        };
        if let Some(turns) = turns {
            if !turns.iter().any(Turn::has_user) {
                return self.without_user(&request.draft.key);
            }
            self.fill(&mut row, turns, &request)?;
        }
        for item in listed.into_iter().flat_map(|(_, items)| items) {
            row.followups.push(Followup::read(item)?);
        }
        self.check_api(&row)?;
        if self.api.pooling.is_some() && !is_a_whole_request {
            // Its limit and its sampling are for a reply of tokens.
            row.fields.clear();
        }
        self.account.add(&row, &self.remarks);
        Ok(Some(row))
    }

    fn object(&self, value: Value) -> Result<Object, String> {
        match (value, self.work.field()) {
            (Value::Object(members), _) => Ok(Object::new(members)),
            (value @ (Value::String(_) | Value::Array(_)), None) => {
                let mut object = Object::new(Map::from_iter([("prompt".to_owned(), value)]));
                object.fields[0].name = "whole rows".into();
                Ok(object)
            }
            (_, None) => Err("it is not an object or a string".into()),
            (_, Some(field)) => {
                Err(format!("it has no field named {field}; correct or drop --field"))
            }
        }
    }

    fn draft(
        &mut self,
        object: &mut Object,
        guess: fn(&mut Object) -> Result<Draft, String>,
    ) -> Result<Draft, String> {
        let Some(field) = self.work.field() else { return guess(object) };
        // A column's own name may have a comma in it.
        let is_whole = object.fields.iter().any(|own| own.name == *field);
        match field_names(field)[..] {
            _ if is_whole => Draft::named(object, field),
            [name] => Draft::named(object, name),
            ref names => {
                self.account.look_for(names, object);
                Draft::listed(object, names)
            }
        }
    }

    fn request(&mut self, object: &mut Object) -> Result<Request, String> {
        let records = Records::of(|name| object.has(name));
        if self.work.field().is_none() {
            refuse_lone_message(object)?;
        }
        let body = object.take_as(&["body"], |field| field.value.as_object().cloned());
        let request = match body {
            Some((_, members)) => {
                object.fields.retain(|field| !field.is_named(&["method", "url"]));
                let mut body = Object::new(members);
                Request::of_body(self.draft(&mut body, Draft::of_body)?, body)?
            }
            None => Request::new(self.draft(object, Draft::guess)?, object)?,
        };
        self.account.take(&request.draft.names);
        request.draft.withheld.iter().for_each(|name| self.account.leave(name));
        if request.settings.contains_key("tools") {
            self.account.take(&[(Place::Tools, "tools".into())]);
        } else if object.has("involvedclasses") {
            self.remarks.push(Remark::UndefinedTools);
        }
        if self.work.field().is_none() && matches!(request.draft.lead, Lead::Text(_)) {
            self.refuse_later_turn(object)?;
        }
        match self.doubt(object, &records, || request.text()) {
            Some(doubt) => Err(self.explain(doubt)),
            None => Ok(request),
        }
    }

    /// Accounts for what is left of a row or a turn. `--field` settles every doubt.
    fn doubt(
        &mut self,
        object: &Object,
        records: &Records,
        taken: impl FnOnce() -> String,
    ) -> Option<Doubt> {
        if object.fields.is_empty() {
            return None;
        }
        if object.get(&["delay"]).is_some() {
            self.remarks.push(Remark::Delay);
        }
        let leftovers = Leftovers { object, records, taken: &taken() };
        leftovers.unsent().for_each(|field| self.account.leave(&field.name));
        if self.work.field().is_some() {
            return None;
        }
        leftovers.doubt()
    }

    fn explain(&self, doubt: Doubt) -> String {
        let taken = self.account.prompt_names();
        let without = as_flag(&taken);
        match doubt {
            Doubt::Text { field, path } => {
                let mut with = taken.clone();
                with.insert(if Name::new(&field).goes_last() { taken.len() } else { 0 }, &field);
                format!(
                    "{path} holds text that may belong to the prompt; send it with --field {}, or \
                     leave it out with --field {without}",
                    as_flag(&with)
                )
            }
            Doubt::Media { field } => format!(
                "{field} belongs to the prompt, and cannot be sent as it is; give images as URLs or \
                 file names under `image`, put other media into messages as parts with URLs, or \
                 leave it out with --field {without}"
            ),
        }
    }

    /// A later turn that was sent as a prompt of its own would lack the conversation before it.
    fn refuse_later_turn(&mut self, object: &Object) -> Result<(), String> {
        let Some(id) = object.get(&names::CONVERSATION_ID) else { return Ok(()) };
        if self.account.is_new_conversation(&label(&id.value)) {
            return Ok(());
        }
        Err(format!(
            "it has the {} of an earlier row, so the two may be one conversation; put each \
             conversation in one row, as \"turns\" or \"messages\", or send every row by itself \
             with --field {}",
            id.name,
            as_flag(&self.account.prompt_names())
        ))
    }

    fn ids(&self, ids: &[Value], request: &Request) -> Result<RowPrompt, String> {
        if request.system.is_some() {
            return Err("a system prompt cannot go with token ids; put its ids among them".into());
        }
        let ids: Option<Vec<u32>> = ids.iter().map(|id| id.as_u64()?.try_into().ok()).collect();
        match ids {
            Some(ids) if !self.api.converses() && self.api.pooling.is_none() => {
                Ok(RowPrompt::Ids(ids))
            }
            _ => Err("a prompt of token ids needs whole numbers and --api completions".into()),
        }
    }

    fn without_user(self, key: &str) -> Result<Option<Row>, String> {
        if !is_recorded_talk(key) {
            return Err(format!("{key} has no message from the user; add one or remove the row"));
        }
        self.account.remark(&[Remark::NoUser]);
        Ok(None)
    }

    fn turns(&mut self, items: &[Value], request: &Request) -> Result<Vec<Turn>, String> {
        let key = request.draft.key.as_str();
        // BFCL gives each turn as a list of messages.
        if items.iter().all(Value::is_array) {
            let lists = items.iter().filter_map(Value::as_array).filter(|list| !list.is_empty());
            return lists.map(|list| self.whole(list, request)).collect();
        }
        // Messages are a request as it stands, unless their name says that they record a talk.
        let have_roles = items.iter().all(|item| item["role"].is_string());
        let is_request = key == "messages" || (have_roles && !names::TALK.contains(&key));
        if is_request && self.work.turns.is_none() {
            return Ok(vec![self.whole(items, request)?]);
        }
        if is_recorded_talk(key) && items.len() > 1 && items.iter().all(Value::is_string) {
            self.remarks.push(Remark::NoSpeakers);
            return talk::into_turns(talk::alternating(items), &mut self.remarks);
        }
        let said = items.iter().map(|item| self.said(item, key)).collect::<Result<_, _>>()?;
        talk::into_turns(said, &mut self.remarks)
    }

    /// Messages that go together, without the replies that end them.
    fn whole(&mut self, items: &[Value], request: &Request) -> Result<Turn, String> {
        let mut turn = Turn::default();
        for item in items {
            turn.append(self.said(item, &request.draft.key)?);
        }
        let continues = request.settings.get("continue_final_message") == Some(&true.into());
        while !continues && turn.messages.pop_if(|last| last["role"] == "assistant").is_some() {
            self.remarks.push(Remark::EndsWithReply);
        }
        Ok(turn)
    }

    /// One item of a talk: a message, or something that has what a row may have.
    fn said(&mut self, item: &Value, key: &str) -> Result<Turn, String> {
        const SHAPES: &str =
            "a message needs role and content, from and value, or text; mend or remove the row";
        let is_turn = key == "turns" && item["content"].is_string() && item["role"] == "user";
        let has_more = item.as_object().is_some_and(|members| members.len() > 2);
        if !(is_turn && has_more)
            && let Some(message) = talk::message(item)
        {
            return Ok(Turn::of(vec![self.without_extras(message, item, key)?]));
        }
        let mut object = Object::new(item.as_object().ok_or(SHAPES)?.clone());
        let speaker = object.take(&["role", "from", "speaker"]).map(|field| label(&field.value));
        let speaker = speaker.as_deref().unwrap_or("user");
        let draft = Draft::guess(&mut object).map_err(|_| SHAPES)?;
        let request = Request::new(draft, &mut object)?;
        let Lead::Text(text) = &request.draft.lead else { return Err(SHAPES.into()) };
        request.draft.withheld.iter().for_each(|name| self.account.leave(name));
        self.check_turn(&object, key, || request.text())?;
        let mut messages = vec![user(text.as_str().into())];
        request.complete(&mut messages);
        if let Some(last) = messages.last_mut() {
            last["role"] = talk::role(speaker).unwrap_or(speaker).into();
        }
        Ok(Turn { messages, settings: request.settings })
    }

    /// A server would ignore a passage that stood beside a message's content, and must not be
    /// given an answer. A request keeps its other keys, which may be a server's own.
    fn without_extras(
        &mut self,
        mut message: Value,
        item: &Value,
        key: &str,
    ) -> Result<Value, String> {
        if message["role"] == "assistant" {
            return Ok(message);
        }
        let mut extras = talk::extras(item);
        if !is_recorded_talk(key) {
            extras.fields.retain(|field| {
                settings::is_content(field) || Name::new(&field.name).means_media()
            });
        }
        if let Some(members) = message.as_object_mut() {
            members.retain(|name, _| extras.fields.iter().all(|field| field.name != *name));
        }
        self.check_turn(&extras, key, || strings(&message).collect::<Vec<_>>().join("\n"))?;
        Ok(message)
    }

    /// Refuses a turn if what is left of it may belong to the prompt.
    fn check_turn(
        &mut self,
        left: &Object,
        key: &str,
        taken: impl FnOnce() -> String,
    ) -> Result<(), String> {
        match self.doubt(left, &Records::of(|name| left.has(name)), taken) {
            None => Ok(()),
            Some(Doubt::Text { path: name, .. } | Doubt::Media { field: name }) => Err(format!(
                "{name}, in one of its turns, may belong to the prompt; put it into the turn's \
                 text, or leave it out with --field {key}"
            )),
        }
    }

    /// Gives a row as many of its turns as were asked for.
    fn fill(
        &mut self,
        row: &mut Row,
        mut turns: Vec<Turn>,
        request: &Request,
    ) -> Result<(), String> {
        let wanted = self.work.most_turns() as usize;
        if turns.len() > wanted {
            self.remarks.push(Remark::MoreTurns);
            turns.truncate(wanted);
        }
        let settings_differ = turns.iter().any(|turn| !turn.settings.is_empty());
        let with_own = |own: Settings| request.settings.clone().into_iter().chain(own).collect();
        let mut first = turns.remove(0);
        if first.messages.is_empty() {
            return Err("its first turn has only a reply; mend or remove the row".into());
        }
        request.complete(&mut first.messages);
        row.fields = with_own(first.settings);
        for turn in turns {
            let fields = settings_differ.then(|| with_own(turn.settings));
            row.followups.push(Followup { messages: turn.messages, fields });
        }
        row.prompt = match &first.messages[..] {
            _ if self.api.converses() => RowPrompt::Messages(first.messages),
            [only] if only["content"].is_string() => RowPrompt::Text(label(&only["content"])),
            _ => {
                return Err(
                    "it has several messages, or parts such as images, which need --api chat"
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
        if self.api.converses() {
            let Some(thing) = chat_only::find(row) else { return Ok(()) };
            return Err(format!(
                "it has {thing}, which --api {} cannot send; remove that, or use --api chat",
                self.api.name
            ));
        }
        if !row.followups.is_empty() {
            return Err("it has followups, and a conversation needs --api chat".into());
        }
        let has_tools = |name| row.fields.get(name).is_some_and(|tools| !tools[0].is_null());
        if has_tools("tools") || has_tools("functions") {
            return Err("it has tools, which reach the model only with --api chat".into());
        }
        Ok(())
    }
}

/// Whether a field's name says that it was recorded, as ShareGPT's is, and not written as a request.
fn is_recorded_talk(key: &str) -> bool {
    key.starts_with("conversation")
}

/// Files with a row for each message, such as MLPerf's agentic set and OpenAssistant.
fn refuse_lone_message(object: &Object) -> Result<(), String> {
    let role = object.get(&["role", "from"]).and_then(|field| talk::role(field.value.as_str()?));
    let Some(role) = role.filter(|&role| role != "user") else { return Ok(()) };
    let (conversation, remedy) = match object.get(&names::CONVERSATION_ID) {
        Some(id) => (format!("its {}", id.name), format!("the rows of each {}", id.name)),
        None => ("a conversation".to_owned(), "each conversation".to_owned()),
    };
    let or_replay = if object.has("turn") { ", or replay MLPerf's rows with --trace" } else { "" };
    Err(format!(
        "it is not a prompt but one message of {conversation}, with the role {role}; put \
         {remedy} into one row, as {{\"messages\": […]}}{or_replay}"
    ))
}
