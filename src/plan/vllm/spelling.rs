//! The spellings that vLLM's parser takes: any unambiguous start of a name, underscores for
//! dashes, `--name=value`, and JSON given a key at a time, as in `--extra-body.top_k 20`.

use crate::error::usage;
use anyhow::Result;
use clap::{Arg, Command};
use itertools::Itertools;
use serde_json::Value;
use std::collections::BTreeMap;

/// The letters that may end a count.
const SCALES: [(char, f64); 6] =
    [('k', 1e3), ('m', 1e6), ('g', 1e9), ('K', 1024.0), ('M', 1048576.0), ('G', 1073741824.0)];

/// A flag and the words up to the next one.
#[derive(Default)]
pub struct Flag {
    /// As they were typed.
    pub words: Vec<String>,
    /// The name as it was typed, without dashes in front or keys behind.
    pub typed: String,
    /// Its long name in inferload's parser.
    pub ours: Option<String>,
    /// Its full name in vLLM's.
    pub theirs: Option<String>,
    /// What follows the first point of the name.
    keys: Option<String>,
    pub values: Vec<String>,
}

/// The first has no name, and holds the words before any flag.
pub fn split(words: &[String], ours: &Command, theirs: &Command) -> Vec<Flag> {
    let mut flags = Vec::new();
    let mut flag = Flag::default();
    for word in words {
        let is_flag = word.starts_with('-') && word.parse::<f64>().is_err();
        if is_flag {
            flags.push(flag);
            flag = Flag::new(word, ours, theirs);
        } else {
            flag.values.push(word.clone());
        }
        flag.words.push(word.clone());
    }
    flags.push(flag);
    flags
}

impl Flag {
    fn new(word: &str, ours: &Command, theirs: &Command) -> Self {
        let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) else {
            let letter = word.chars().nth(1);
            let own = ours.get_arguments().find(|own| own.get_short() == letter);
            return Self { ours: own.and_then(long_name), ..Self::default() };
        };
        let (name, value) = part(long, '=');
        let (typed, keys) = part(name, '.');
        let own = ours.get_arguments().find(|own| is_named(own, typed));
        let dashed = typed.replace('_', "-");
        let mut vllms = theirs.get_arguments().find(|their| is_named(their, &dashed));
        // inferload's `--out` is not short for `--output-len`.
        if vllms.is_none() && own.is_none() {
            vllms = only_completion(&dashed, theirs);
        }
        Self {
            words: Vec::new(),
            typed: typed.to_owned(),
            ours: own.and_then(long_name),
            theirs: vllms.and_then(long_name),
            keys: keys.map(str::to_owned),
            values: value.map(str::to_owned).into_iter().collect(),
        }
    }

    /// The words of a flag of vLLM's, under its full name.
    pub fn in_full(&self) -> Vec<String> {
        let name = self.theirs.as_deref().unwrap_or_default();
        match &self.values[..] {
            [only] => vec![format!("--{name}={only}")],
            values => [&[format!("--{name}")], values].concat(),
        }
    }
}

fn part(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn long_name(argument: &Arg) -> Option<String> {
    argument.get_long().map(str::to_owned)
}

fn is_named(argument: &Arg, name: &str) -> bool {
    argument.get_long() == Some(name)
        || argument.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
}

fn only_completion<'a>(start: &str, parser: &'a Command) -> Option<&'a Arg> {
    let completes = |argument: &&Arg| argument.get_long().is_some_and(|it| it.starts_with(start));
    parser.get_arguments().filter(completes).exactly_one().ok()
}

/// Makes one JSON value of all the dotted flags of a name. As in vLLM it goes last, so its keys win.
pub fn join_dotted(flags: Vec<Flag>) -> Result<Vec<Flag>> {
    let mut plain = Vec::new();
    let mut objects = BTreeMap::<String, Value>::new();
    for flag in flags {
        let (Some(name), Some(keys)) = (&flag.theirs, &flag.keys) else {
            plain.push(flag);
            continue;
        };
        let [text] = &flag.values[..] else {
            return Err(usage!("--{name}.{keys} takes one value; put quotes around it"));
        };
        set_at(objects.entry(name.clone()).or_default(), keys, text);
    }
    for (name, object) in objects {
        plain.push(Flag {
            theirs: Some(name),
            values: vec![object.to_string()],
            ..Flag::default()
        });
    }
    Ok(plain)
}

/// Sets the value that dotted keys lead to. With a `+` after them, adds to a list there instead.
fn set_at(object: &mut Value, keys: &str, text: &str) {
    let mut place = object;
    for key in keys.trim_end_matches('+').split('.') {
        if !place.is_object() {
            // Indexing makes an object of null, and panics on anything else.
            *place = Value::Null;
        }
        place = &mut place[key];
    }
    if keys.ends_with('+') {
        let earlier = place.as_array().cloned().unwrap_or_default();
        *place = earlier.into_iter().chain(text.split(',').map(Value::from)).collect();
    } else {
        *place = value_of(text);
    }
}

/// JSON, or a count in which `k` is 1,000 and `K` is 1,024, or else a string.
fn value_of(text: &str) -> Value {
    let scaled = SCALES.iter().find_map(|&(unit, scale)| {
        let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Value::from((number * scale) as u64))
    });
    serde_json::from_str(text).ok().or(scaled).unwrap_or_else(|| text.into())
}
