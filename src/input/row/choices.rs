//! The options of a multiple-choice question, as lettered lines.

use crate::input::fields::Fields;
use crate::input::mapping::Role;
use crate::input::object::{Field, Object, decoded, label};
use itertools::Itertools;
use serde_json::Value;

/// TruthfulQA and BIG-bench map each option to whether it is right.
const SCORED_NAMES: [&str; 2] = ["mc1targets", "targetscores"];

/// Fields that say which option is right.
const KEY_NAMES: [&str; 7] =
    ["label", "answer", "answerkey", "correct", "correctanswer", "correctoption", "gold"];

/// When each option has its own field, the field's name is one of these stems plus a letter or a digit.
const STEMS: [&str; 7] = ["choice", "option", "op", "ending", "sol", "mcanswer", ""];

/// The stems of the fields for wrong options. GPQA and SciQ keep the right option in a separate field.
const WRONG_STEMS: [&str; 2] = ["incorrectanswer", "distractor"];

/// The sequences of marks that can follow a stem, as in `option_a`, `option_0` or `option_1`.
const LETTERS: &str = "abcdefghij";
const FROM_ZERO: &str = "0123456789";
const FROM_ONE: &str = "123456789";
const ALL_MARKS: [&str; 3] = [LETTERS, FROM_ZERO, FROM_ONE];

/// A single field is not a list of options.
const MIN_OPTIONS: usize = 2;

/// Social IQa and CosmosQA have three or four fields named `answer` plus a mark. Only two such fields are a
/// pair of replies to be compared, and not options.
const MIN_ANSWERS: usize = 3;

pub struct Choices {
    pub names: Vec<String>,
    pub text: String,
}

impl Choices {
    /// Whether the prompt already lists the options, each on its own line.
    pub fn are_in(&self, prompt: &str) -> bool {
        let Some((_, below)) = prompt.split_once('\n') else { return false };
        let mut options = self.text.lines().map(without_mark);
        options.all(|option| below.lines().any(|line| line.trim_end().ends_with(option)))
    }
}

pub fn take(row: &mut Fields) -> Option<Choices> {
    if let Some((name, text)) = row.take_as(&Role::Choices, of_list) {
        // A BIG-bench task without options has an empty list.
        if text.is_empty() {
            return None;
        }
        return Some(Choices { names: vec![name], text });
    }
    if row.has_a_given_prompt() {
        return None;
    }
    let fields = take_series(&mut row.rest).or_else(|| take_right_and_wrong(&mut row.rest))?;
    let text = lettered(fields.iter().map(|field| label(&field.value)));
    let mut names: Vec<String> = fields.into_iter().map(|field| field.name).collect();
    names.sort();
    Some(Choices { names, text })
}

/// The field's options as lettered lines. None if the field does not have the shape of a list of options.
pub fn of_list(field: &Field) -> Option<String> {
    let options: Vec<String> = match decoded(&field.value) {
        Value::Array(items) => items.iter().map(option).collect::<Option<_>>()?,
        Value::Object(members) => match members.get("text").or(members.get("choices")) {
            Some(texts) => texts.as_array()?.iter().map(label).collect(),
            None if field.is_named(&SCORED_NAMES) => members.keys().cloned().collect(),
            None if members.keys().all(|letter| letter.chars().count() == 1) => {
                members.values().filter(|option| !option.is_null()).map(label).collect()
            }
            None => return None,
        },
        // Text is used as it is, except a dict in Python's notation, which may also hold the answer labels.
        Value::String(text) if !text.starts_with("{'") => return Some(text),
        _ => return None,
    };
    Some(lettered(options.into_iter()))
}

/// The text of one option. None for an item of the `choices` of a logged reply, which is not an option.
fn option(item: &Value) -> Option<String> {
    let Value::Object(members) = item else { return Some(label(item)) };
    if members.contains_key("finish_reason") {
        return None;
    }
    let names = ["text", "value", "content", "option", "choice", "answer"];
    names.iter().find_map(|name| members.get(*name)).map(label)
}

fn lettered(options: impl Iterator<Item = String>) -> String {
    let letters = ('A'..='Z').map(String::from);
    let marks = letters.chain((27..).map(|number: usize| number.to_string()));
    marks.zip(options).map(|(mark, option)| format!("{mark}. {option}")).join("\n")
}

fn without_mark(line: &str) -> &str {
    line.split_once(". ").map_or(line, |(_, option)| option)
}

/// Removes and returns the fields whose names are `stem` plus each of the marks in order. None if there are
/// fewer than `min_count` such fields.
fn take_marked(
    object: &mut Object,
    stem: &str,
    marks: &str,
    min_count: usize,
) -> Option<Vec<Field>> {
    let is_there = |mark: &char| {
        let is_marked = |rest: &str| rest.len() == 1 && rest.starts_with(*mark);
        object.fields.iter().any(|field| field.plain.strip_prefix(stem).is_some_and(is_marked))
    };
    let count = marks.chars().take_while(is_there).count();
    if count < min_count {
        return None;
    }
    let mut fields = Vec::new();
    for mark in marks.chars().take(count) {
        fields.extend(object.take(&[&format!("{stem}{mark}")]));
    }
    Some(fields)
}

fn take_series(object: &mut Object) -> Option<Vec<Field>> {
    for stem in STEMS {
        let series = if stem.is_empty() { &[LETTERS][..] } else { &ALL_MARKS[..] };
        for marks in series {
            if let Some(fields) = take_marked(object, stem, marks, MIN_OPTIONS) {
                return Some(fields);
            }
        }
    }
    // Numbered answers may all be right, unless a field says which is.
    let has_key = KEY_NAMES.iter().any(|name| object.has(name));
    let series = if has_key { &ALL_MARKS[..] } else { &[LETTERS][..] };
    for marks in series {
        if let Some(fields) = take_marked(object, "answer", marks, MIN_ANSWERS) {
            return Some(fields);
        }
    }
    None
}

/// Removes and returns the right and the wrong options. They are sorted alphabetically, so that the order
/// does not reveal the answer.
fn take_right_and_wrong(object: &mut Object) -> Option<Vec<Field>> {
    for stem in WRONG_STEMS {
        if let Some(mut fields) = take_marked(object, stem, FROM_ONE, MIN_OPTIONS) {
            fields.extend(object.take(&["correctanswer"]));
            fields.sort_by_key(|field| label(&field.value));
            return Some(fields);
        }
    }
    None
}
