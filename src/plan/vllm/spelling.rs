//! The spellings that vLLM's parser accepts: any unambiguous prefix of a name, underscores for dashes,
//! `--name=value`, and JSON that is given one key at a time, as in `--extra-body.top_k 20`.

use crate::error::usage;
use anyhow::Result;
use clap::{Arg, Command};
use itertools::Itertools;
use serde_json::Value;
use std::collections::BTreeMap;

/// The suffixes that a count may have, with their multipliers.
const SCALES: [(char, f64); 6] =
    [('k', 1e3), ('m', 1e6), ('g', 1e9), ('K', 1024.0), ('M', 1048576.0), ('G', 1073741824.0)];

/// A flag, with the words that follow it up to the next flag.
#[derive(Default)]
pub struct Flag {
    /// The flag and its values, as they were typed.
    pub words: Vec<String>,
    /// The name as it was typed, without its leading dashes and its dotted keys.
    pub typed: String,
    /// The flag's long name in inferload's parser. None if inferload has no such flag.
    pub inferload_name: Option<String>,
    /// The flag's full name in vLLM's parser. None if vLLM has no such flag.
    pub vllm_name: Option<String>,
    /// The dotted keys: the text after the first `.` of the name.
    keys: Option<String>,
    pub values: Vec<String>,
}

/// Splits a command line into flags. The first item has no name, and holds the words before the first flag.
pub fn split(words: &[String], inferload_parser: &Command, vllm_parser: &Command) -> Vec<Flag> {
    let mut flags = Vec::new();
    let mut flag = Flag::default();
    for word in words {
        let is_flag = word.starts_with('-') && word.parse::<f64>().is_err();
        if is_flag {
            flags.push(flag);
            flag = Flag::new(word, inferload_parser, vllm_parser);
        } else {
            flag.values.push(word.clone());
        }
        flag.words.push(word.clone());
    }
    flags.push(flag);
    flags
}

impl Flag {
    fn new(word: &str, inferload_parser: &Command, vllm_parser: &Command) -> Self {
        let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) else {
            let letter = word.chars().nth(1);
            let inferload_arg = inferload_parser
                .get_arguments()
                .find(|inferload_arg| inferload_arg.get_short() == letter);
            return Self { inferload_name: inferload_arg.and_then(long_name), ..Self::default() };
        };
        let (name, value) = split_at_first(long, '=');
        let (typed, keys) = split_at_first(name, '.');
        let inferload_arg =
            inferload_parser.get_arguments().find(|inferload_arg| is_named(inferload_arg, typed));
        let dashed = typed.replace('_', "-");
        let mut vllm_arg = vllm_parser.get_arguments().find(|arg| is_named(arg, &dashed));
        // inferload's `--out` is not short for `--output-len`.
        if vllm_arg.is_none() && inferload_arg.is_none() {
            vllm_arg = only_completion(&dashed, vllm_parser);
        }
        Self {
            words: Vec::new(),
            typed: typed.to_owned(),
            inferload_name: inferload_arg.and_then(long_name),
            vllm_name: vllm_arg.and_then(long_name),
            keys: keys.map(str::to_owned),
            values: value.map(str::to_owned).into_iter().collect(),
        }
    }

    /// The arguments for a vLLM flag, with its full name.
    pub fn in_full(&self) -> Vec<String> {
        let name = self.vllm_name.as_deref().unwrap_or_default();
        match &self.values[..] {
            [only] => vec![format!("--{name}={only}")],
            values => [&[format!("--{name}")], values].concat(),
        }
    }
}

fn split_at_first(text: &str, mark: char) -> (&str, Option<&str>) {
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

/// Merges all the dotted flags with the same name into one JSON value. As in vLLM, the merged flag goes last,
/// so its keys have priority.
pub fn join_dotted(flags: Vec<Flag>) -> Result<Vec<Flag>> {
    let mut undotted_flags = Vec::new();
    let mut objects = BTreeMap::<String, Value>::new();
    for flag in flags {
        let (Some(name), Some(keys)) = (&flag.vllm_name, &flag.keys) else {
            undotted_flags.push(flag);
            continue;
        };
        let [text] = &flag.values[..] else {
            return Err(usage!("--{name}.{keys} takes one value; put quotes around it"));
        };
        set_at(objects.entry(name.clone()).or_default(), keys, text);
    }
    for (name, object) in objects {
        undotted_flags.push(Flag {
            vllm_name: Some(name),
            values: vec![object.to_string()],
            ..Flag::default()
        });
    }
    Ok(undotted_flags)
}

/// Sets the value at the dotted keys. If the keys end with `+`, appends to a list there instead.
fn set_at(object: &mut Value, keys: &str, text: &str) {
    let mut target = object;
    for key in keys.trim_end_matches('+').split('.') {
        if !target.is_object() {
            // Indexing turns null into an object, but panics on any other value that is not an object.
            *target = Value::Null;
        }
        target = &mut target[key];
    }
    if keys.ends_with('+') {
        let earlier = target.as_array().cloned().unwrap_or_default();
        *target = earlier.into_iter().chain(text.split(',').map(Value::from)).collect();
    } else {
        *target = value_of(text);
    }
}

/// Parses a value as JSON, or as a count in which `k` is 1,000 and `K` is 1,024. Any other text is a string.
fn value_of(text: &str) -> Value {
    let scaled = SCALES.iter().find_map(|&(unit, scale)| {
        let number: f64 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Value::from((number * scale) as u64))
    });
    serde_json::from_str(text).ok().or(scaled).unwrap_or_else(|| text.into())
}
