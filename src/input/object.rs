//! The named fields of a row. A reader removes the fields that it understands. The remaining fields can then
//! be reported, so no field is dropped silently.

use serde_json::{Map, Value};

/// The plain name of a field: its name in lower case, without spaces and punctuation.
pub fn plain_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[derive(Clone)]
pub struct Field {
    /// The name as the file spells it.
    pub name: String,
    /// The name in lower case, without spaces and punctuation.
    pub plain: String,
    pub value: Value,
}

impl Field {
    pub fn new(name: String, value: Value) -> Self {
        Self { plain: plain_name(&name), name, value }
    }

    pub fn is_named(&self, plain_names: &[&str]) -> bool {
        plain_names.contains(&self.plain.as_str())
    }

    /// Whether the value is null or only whitespace. A table has every column in every row, so a blank field
    /// counts as missing.
    pub fn is_blank(&self) -> bool {
        self.value.is_null() || self.value.as_str().is_some_and(|text| text.trim().is_empty())
    }
}

/// The fields of a JSON object or a table row. They are looked up by their plain names.
pub struct Object {
    pub fields: Vec<Field>,
}

impl Object {
    pub fn new(map: Map<String, Value>) -> Self {
        Self { fields: map.into_iter().map(|(name, value)| Field::new(name, value)).collect() }
    }

    /// The fields of a JSON object, or of an object that a table cell holds as text. None for any other
    /// value.
    pub fn of(value: &Value) -> Option<Self> {
        if let Value::Object(members) = decoded(value) { Some(Self::new(members)) } else { None }
    }

    /// Whether a field has this plain name, even if the field is blank.
    pub fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.plain == name)
    }

    /// The index of the first of the named fields that has a value.
    pub fn index_of(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|&name| {
            self.fields.iter().position(|field| field.plain == name && !field.is_blank())
        })
    }

    /// The first of the named fields that has a value.
    pub fn get(&self, names: &[&str]) -> Option<&Field> {
        Some(&self.fields[self.index_of(names)?])
    }

    pub fn take(&mut self, names: &[&str]) -> Option<Field> {
        let index = self.index_of(names)?;
        Some(self.fields.remove(index))
    }

    /// The value of the field with this name, in any spelling. Null if the field is missing or blank.
    pub fn value(&self, name: &str) -> &Value {
        self.get(&[&plain_name(name)]).map_or(&Value::Null, |field| &field.value)
    }

    /// Removes the field only if `read` can parse it. Returns the field's name and the parsed value.
    pub fn take_as<T>(
        &mut self,
        names: &[&str],
        read: impl FnOnce(&Field) -> Option<T>,
    ) -> Option<(String, T)> {
        let index = self.index_of(names)?;
        let parsed = read(&self.fields[index])?;
        Some((self.fields.remove(index).name, parsed))
    }
}

/// A value as text: a string is returned unchanged, and any other value is written as JSON.
pub fn label(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Parses a string as JSON, because a table cell holds its number or list as text. Any other value, or a
/// string that is not JSON, is returned unchanged.
pub fn decoded(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    parsed.unwrap_or_else(|| value.clone())
}

/// Every string within a value.
pub fn strings(value: &Value) -> Box<dyn Iterator<Item = &str> + '_> {
    match value {
        Value::String(text) => Box::new(std::iter::once(text.as_str())),
        Value::Array(items) => Box::new(items.iter().flat_map(strings)),
        Value::Object(members) => Box::new(members.values().flat_map(strings)),
        _ => Box::new(std::iter::empty()),
    }
}

/// A whole number, as JSON or as a spreadsheet writes it: `1200`, `1200.0`, `1.2E+03` or `1,200`.
pub fn whole_number(value: &Value) -> Option<u64> {
    let whole = |number: f64| (number.fract() == 0.0 && number >= 0.0).then_some(number as u64);
    let Some(text) = value.as_str().map(str::trim) else { return whole(value.as_f64()?) };
    if text.contains(['e', 'E']) {
        return whole(text.parse().ok()?);
    }
    // `2.000` is ambiguous: it means 2 or 2000, depending on the locale.
    if text.split_once('.').is_some_and(|(_, rest)| rest == "000") {
        return None;
    }
    let text = [".0", ".00", ",0", ",00"]
        .iter()
        .find_map(|zeros| text.strip_suffix(zeros))
        .unwrap_or(text);
    let mut groups = text.split([',', '.', ' ', '\'', '\u{a0}', '\u{202f}']);
    let mut number: u64 = groups.next()?.parse().ok()?;
    for thousands in groups {
        if thousands.len() != 3 {
            return None;
        }
        number = number.checked_mul(1000)?.checked_add(thousands.parse().ok()?)?;
    }
    Some(number)
}

/// A finite number, as JSON or as text. A decimal comma is accepted only where it cannot be a thousands
/// separator.
pub fn number(value: &Value) -> Option<f64> {
    let Some(text) = value.as_str().map(str::trim) else { return value.as_f64() };
    match text.split_once(',') {
        Some((whole, decimals)) if decimals.len() != 3 || whole == "0" => {
            format!("{whole}.{decimals}").parse().ok()
        }
        _ => text.parse().ok(),
    }
    .filter(|number: &f64| number.is_finite())
}

/// Parses a list of block ids. Some traces write the ids as signed 64-bit hashes.
pub fn block_ids(value: &Value) -> Option<Vec<u64>> {
    let id = |id: &Value| {
        let exact = id
            .as_str()
            .and_then(|text| text.parse::<i128>().ok())
            .or(id.as_number().and_then(|it| it.as_i128()));
        exact.map(|id| id as u64).or_else(|| whole_number(id))
    };
    decoded(value).as_array()?.iter().map(id).collect()
}
