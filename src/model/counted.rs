//! Whether a throughput counts output tokens or input tokens.
//!
//! The code for curves, sweet spots and costs is the same in both cases, and its field names say "output".
//! For a throughput that counts input tokens, the fields are renamed when the results are saved.

use schemars::JsonSchema;
use schemars::Schema;
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

/// The name suffixes of the figures that are derived from a throughput.
const THROUGHPUT_SUFFIXES: [&str; 3] =
    ["output_tokens_per_s", "output_tokens_per_s_per_gpu", "per_million_output_tokens"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Counted {
    #[default]
    Output,
    /// Embeddings and rerank generate no tokens, so their throughput counts input tokens.
    Input,
}

impl Counted {
    pub fn word(self) -> &'static str {
        match self {
            Self::Output => "output",
            Self::Input => "input",
        }
    }

    /// The unit of throughput.
    pub fn rate(self) -> &'static str {
        match self {
            Self::Output => "tokens/s",
            Self::Input => "input tokens/s",
        }
    }

    /// The name under which a throughput figure is saved. `output_name` is its name for output tokens.
    pub fn name(self, output_name: &str) -> String {
        output_name.replace("output", self.word())
    }

    /// `Input` if every item is `Input`, and otherwise `Output`.
    pub fn of_all(mut all: impl Iterator<Item = Self>) -> Self {
        if all.all(|one| one == Self::Input) { Self::Input } else { Self::Output }
    }
}

/// A saved type that contains throughput figures.
pub trait HasThroughput: Serialize {
    fn counted(&self) -> Counted;
}

pub fn by_what_they_count<S: Serializer>(
    items: &[impl HasThroughput],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(Named))
}

struct Named<'a, T>(&'a T);

impl<T: HasThroughput> Serialize for Named<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.counted() == Counted::Output {
            return self.0.serialize(serializer);
        }
        let mut json = serde_json::to_value(self.0).map_err(S::Error::custom)?;
        move_to_input(&mut json);
        json.serialize(serializer)
    }
}

fn throughput_names(members: &Map<String, Value>) -> Vec<String> {
    let is_a_throughput =
        |name: &&String| THROUGHPUT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    members.keys().filter(is_a_throughput).cloned().collect()
}

fn move_to_input(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(move_to_input),
        Value::Object(members) => {
            for name in throughput_names(members) {
                let value = members.shift_remove(&name).unwrap_or_default();
                let figure = members.entry(Counted::Input.name(&name)).or_insert(Value::Null);
                if !value.is_null() {
                    *figure = value;
                }
            }
            members.values_mut().for_each(move_to_input);
        }
        _ => {}
    }
}

/// Makes the schema of an object accept its throughput figures under either name.
pub fn allow_both_names(schema: &mut Schema) {
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    let names = throughput_names(fields);
    for name in &names {
        let field = fields[name].clone();
        fields.entry(Counted::Input.name(name)).or_insert(field);
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|field| !names.iter().any(|name| field == name));
    }
}
