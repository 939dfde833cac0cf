//! Checks whether a reply that the server completed is valid. The check runs after the reply has ended, off
//! the token path.

use super::reply::Reply;
use crate::model::record::{Requested, is_limit_reason};
use crate::model::repetition;
use crate::model::reply_text::{THINK_START, split_thought};
use crate::model::validity::{Defect, RequiredTool, Requirements};
use serde_json::Value;
use std::collections::HashMap;

/// A reply with no text that reaches a limit of at least this many tokens is invalid. With a lower limit, the
/// reply could be markup that was cut short.
const MIN_TOKENS_FOR_TEXT: u32 = 16;

/// An answer of up to this many characters may repeat itself, if it ends before the limit.
const LONGEST_REPEATING_ANSWER: usize = 32;

/// Compiled schemas are kept for reuse, up to this many.
const MAX_SCHEMAS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyValidity {
    Valid,
    /// The request's own limit ended the reply before its JSON or its tool call was complete.
    Truncated,
    Invalid(Defect),
}

#[derive(Default)]
pub struct Validator {
    /// Compiled schemas, keyed by their JSON. A value is None if the schema is invalid or refers to another
    /// file.
    schemas: HashMap<String, Option<jsonschema::Validator>>,
}

/// Why a text does not start with a JSON value.
enum NoJson {
    Unfinished,
    Malformed,
}

impl Validator {
    pub fn judge(&mut self, reply: &Reply, requested: &Requested) -> ReplyValidity {
        let Some(required) = &requested.requirements else { return ReplyValidity::Valid };
        let was_stopped = reply.finish_reason.as_deref().is_some_and(is_limit_reason);
        if reply.has_impossible_count(requested.output_tokens) {
            return ReplyValidity::Invalid(Defect::TokenCount);
        }
        if is_empty(reply, required, was_stopped) {
            return ReplyValidity::Invalid(Defect::Empty);
        }
        match self.judge_form(reply, required, was_stopped) {
            // JSON that is complete may repeat itself, as a list of zeros does.
            Some(ReplyValidity::Valid) => ReplyValidity::Valid,
            _ if has_a_loop(reply, required, was_stopped) => ReplyValidity::Invalid(Defect::Loop),
            other => other.unwrap_or(ReplyValidity::Valid),
        }
    }

    /// None if the request requires neither JSON nor a tool call.
    fn judge_form(
        &mut self,
        reply: &Reply,
        required: &Requirements,
        was_stopped: bool,
    ) -> Option<ReplyValidity> {
        let unfinished = |defect| {
            if was_stopped { ReplyValidity::Truncated } else { ReplyValidity::Invalid(defect) }
        };
        if !required.tools.is_empty() {
            return Some(match self.check_calls(&reply.calls, &required.tools) {
                _ if reply.calls.is_empty() => unfinished(Defect::MissingCall),
                Ok(()) => ReplyValidity::Valid,
                Err(NoJson::Unfinished) => unfinished(Defect::MalformedCall),
                Err(NoJson::Malformed) => ReplyValidity::Invalid(Defect::MalformedCall),
            });
        }
        // A model that may call a tool must return JSON only if it calls no tool.
        let schema = required.schema.as_ref().filter(|_| reply.calls.is_empty())?;
        // A think tag inside the JSON is only text.
        let is_all_json = reply.content.trim_start().starts_with('{');
        Some(match first_json(if is_all_json { &reply.content } else { reply.answer() }) {
            Err(NoJson::Unfinished) => unfinished(Defect::NotJson),
            Err(NoJson::Malformed) => ReplyValidity::Invalid(Defect::NotJson),
            Ok((_, rest)) if !rest.is_empty() && !required.is_forced => {
                ReplyValidity::Invalid(Defect::NotJson)
            }
            Ok((json, _)) if !self.matches(&json, schema) => ReplyValidity::Invalid(Defect::Schema),
            Ok(_) => ReplyValidity::Valid,
        })
    }

    /// `calls` has each call's name followed by its arguments.
    fn check_calls(&mut self, mut calls: &str, tools: &[RequiredTool]) -> Result<(), NoJson> {
        while !calls.is_empty() {
            let named =
                tools.iter().filter(|tool| !tool.name.is_empty() && calls.starts_with(&tool.name));
            let Some(tool) = named.max_by_key(|tool| tool.name.len()) else {
                let is_cut = tools.iter().any(|tool| tool.name.starts_with(calls));
                return Err(if is_cut { NoJson::Unfinished } else { NoJson::Malformed });
            };
            let after_name = calls[tool.name.len()..].trim_start();
            // A call with no parameters may have no text for its arguments.
            let (arguments, rest) = match after_name.starts_with('{') {
                true => first_json(after_name)?,
                false => (Value::Object(Default::default()), after_name),
            };
            if !self.matches(&arguments, &tool.schema) {
                return Err(if after_name.is_empty() {
                    NoJson::Unfinished
                } else {
                    NoJson::Malformed
                });
            }
            calls = rest;
        }
        Ok(())
    }

    fn matches(&mut self, json: &Value, schema: &Value) -> bool {
        if self.schemas.len() >= MAX_SCHEMAS {
            self.schemas.clear();
        }
        // Servers do not enforce formats such as `email`.
        let compile = || jsonschema::options().should_validate_formats(false).build(schema).ok();
        let compiled = self.schemas.entry(schema.to_string()).or_insert_with(compile);
        compiled.as_ref().is_none_or(|schema| schema.is_valid(json))
    }
}

fn is_empty(reply: &Reply, required: &Requirements, was_stopped: bool) -> bool {
    let (thought, answer) = split_thought(&reply.content);
    let thought = thought.trim_start().trim_start_matches(THINK_START);
    let has_text = [thought, answer, &reply.reasoning, &reply.calls]
        .iter()
        .any(|text| !text.trim().is_empty());
    if has_text {
        return false;
    }
    if !was_stopped {
        return !required.has_stop_sequences;
    }
    // A forced reply may be all end-of-text tokens, and a hosted model may hide its reasoning.
    !required.is_forced
        && !reply.may_hide_reasoning()
        && reply.output_tokens >= Some(MIN_TOKENS_FOR_TEXT)
}

/// Whether the reply is stuck in a loop. A model that is forced past its natural end often loops, so a forced
/// reply counts only if it repeats one character from its very start.
fn has_a_loop(reply: &Reply, required: &Requirements, was_stopped: bool) -> bool {
    let text = reply.last_text();
    if required.is_forced {
        repetition::is_one_character(text)
            && (reply.reasoning.is_empty() || reply.content.is_empty())
    } else {
        // A short answer that ends by itself may well repeat, as a binary number does.
        (was_stopped || text.chars().count() > LONGEST_REPEATING_ANSWER)
            && repetition::has_short_loop(text)
    }
}

/// The JSON value at the start of a text, and the text after it.
fn first_json(text: &str) -> Result<(Value, &str), NoJson> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(json)) => Ok((json, text[values.byte_offset()..].trim_start())),
        Some(Err(error)) if !error.is_eof() => Err(NoJson::Malformed),
        _ => Err(NoJson::Unfinished),
    }
}

#[cfg(test)]
mod tests;
