//! The second step of reading a file: finding the field of a row that has each role. `--field` has the
//! highest priority, then the file's format, and then the usual field names.

use super::formats::{ANY, Format, Known, USUAL};
use super::mapping::{Mapping, Path, Role};
use super::object::{Field, Object, label};
use http::HeaderValue;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cell::RefCell;

/// The mappings that may apply to the rows of one file.
pub struct Mappings {
    /// The mapping that the user gave with `--field`.
    pub given: Mapping,
    /// The whole value of `--field` as one path, in case it is a column name that contains a comma. None if
    /// the value has no comma, or has a `=`.
    whole: Option<Path>,
    /// The known formats, in the order in which they are tried. The last format matches any row.
    known: Vec<Known>,
    /// The paths in `--field` that have not been found in any row yet.
    unseen: RefCell<Vec<Path>>,
}

/// A row with its mappings. A reader removes the fields that it understands, so the unused fields remain in
/// `rest`.
pub struct Fields<'a> {
    pub rest: Object,
    given: Option<&'a Mapping>,
    whole: Option<&'a Path>,
    known: &'a Known,
}

/// The metadata of a row's request: everything except the request body.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Labels {
    /// The row's id, or `line N` if the row has no id.
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
}

impl Mappings {
    /// `field` is the value of `--field`.
    pub fn new(field: Option<&str>, formats: &'static [Format]) -> Result<Self, String> {
        let given = Mapping::parse(field.unwrap_or_default())?;
        Ok(Self {
            unseen: RefCell::new(given.entries().map(|(_, path)| path.clone()).collect()),
            whole: field.filter(|text| text.contains(',') && !text.contains('=')).map(Path::new),
            known: formats.iter().chain([&ANY]).map(Known::new).collect(),
            given,
        })
    }

    pub fn fields(&self, row: Object) -> Fields<'_> {
        let whole = self
            .whole
            .as_ref()
            .filter(|whole| row.fields.iter().any(|field| field.name == whole.text));
        self.unseen.borrow_mut().retain(|path| whole.is_none() && !path.is_in(&row));
        Fields { given: Some(&self.given), whole, ..self.fields_of_a_turn(row) }
    }

    /// The fields of one turn within a row. `--field` applies only to whole rows, so only the table of known
    /// formats applies here.
    pub fn fields_of_a_turn(&self, turn: Object) -> Fields<'_> {
        let known =
            self.known.iter().find(|known| known.fits(&turn)).expect("the last fits any row");
        Fields { rest: turn, given: None, whole: None, known }
    }

    /// Whether a table column with this plain name could have a role that `has_role` accepts.
    pub fn is_column(&self, plain: &str, has_role: impl Fn(&Role) -> bool) -> bool {
        let names_column = |mapping: &Mapping| {
            mapping.entries().any(|(role, path)| has_role(role) && path.starts_at(plain))
        };
        if self.given.entries().any(|(role, _)| has_role(role)) {
            return names_column(&self.given)
                || self.whole.iter().any(|whole| whole.starts_at(plain));
        }
        names_column(&USUAL) || self.known.iter().any(|known| names_column(&known.mapping))
    }

    /// The first path in `--field` that was not found in any row. None if all the paths were found.
    pub fn unseen(&self) -> Option<String> {
        self.unseen.borrow().first().map(|path| path.text.clone())
    }
}

impl<'a> Fields<'a> {
    pub fn format(&self) -> &'static Format {
        self.known.format
    }

    /// Whether `--field` names the prompt. If so, no other field is added to the prompt, and no field is
    /// ambiguous.
    pub fn has_a_given_prompt(&self) -> bool {
        self.given.is_some_and(Mapping::names_the_prompt)
    }

    pub fn is_given(&self, role: &Role) -> bool {
        self.given.is_some_and(|given| given.has(role))
    }

    /// The paths of the first mapping that defines this role.
    pub fn paths(&self, role: &Role) -> Vec<&'a Path> {
        if let Some(whole) = self.whole.filter(|_| *role == Role::Prompt) {
            return vec![whole];
        }
        let defines_role = |mapping: &&Mapping| {
            mapping.has(role) || (role.is_main_prompt() && mapping.names_the_prompt())
        };
        let given = self
            .given
            .filter(|given| defines_role(given) || (role.is_a_part() && given.names_the_prompt()));
        given
            .or(Some(&self.known.mapping).filter(defines_role))
            .unwrap_or(&USUAL)
            .paths(role)
            .collect()
    }

    /// The first of the role's fields that has a value.
    pub fn get(&self, role: &Role) -> Option<Cow<'_, Field>> {
        self.paths(role).into_iter().find_map(|path| path.get(&self.rest))
    }

    /// The name of the first of the role's fields that the row has, even if that field is blank.
    pub fn name_of(&self, role: &Role) -> Option<String> {
        let path = self.paths(role).into_iter().find(|path| path.is_in(&self.rest))?;
        let column = self.rest.fields.iter().find(|field| field.plain == path.whole);
        Some(column.map_or(&path.text, |field| &field.name).clone())
    }

    pub fn take(&mut self, role: &Role) -> Option<Field> {
        self.paths(role).into_iter().find_map(|path| path.take(&mut self.rest))
    }

    /// Removes the role's field only if `read` can parse it. Returns the field's name and the parsed value.
    pub fn take_as<T>(
        &mut self,
        role: &Role,
        read: impl FnOnce(&Field) -> Option<T>,
    ) -> Option<(String, T)> {
        let parsed = read(self.get(role)?.as_ref())?;
        Some((self.take(role)?.name, parsed))
    }

    /// Removes and returns each of the role's fields that `is_wanted` accepts.
    pub fn take_all(&mut self, role: &Role, is_wanted: impl Fn(&Field) -> bool) -> Vec<Field> {
        let mut taken = Vec::new();
        for path in self.paths(role) {
            if path.get(&self.rest).is_some_and(|field| is_wanted(&field)) {
                taken.extend(path.take(&mut self.rest));
            }
        }
        taken
    }

    fn header_roles(&self) -> impl Iterator<Item = &'a Role> + use<'a> {
        let entries = self.given.into_iter().flat_map(Mapping::entries);
        entries.map(|(role, _)| role).filter(|role| matches!(role, Role::Header(_))).dedup()
    }

    /// Reads the row's labels. Their fields stay in the row, because one field may have several roles.
    pub fn labels(&self, line: u64) -> Result<Labels, String> {
        let text = |role: &Role| self.get(role).map(|field| label(&field.value).trim().to_owned());
        let mut headers = Vec::new();
        for role in self.header_roles() {
            if let (Role::Header(name), Some(value)) = (role, text(role)) {
                HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
                    format!("the value of the header {name} has a control character; remove it")
                })?;
                headers.push((name.to_string(), value));
            }
        }
        Ok(Labels {
            id: text(&Role::Id).unwrap_or_else(|| format!("line {line}")),
            category: text(&Role::Category),
            model: text(&Role::Model),
            session: text(&Role::Session),
            headers,
        })
    }

    /// Removes the fields that hold labels, so that they are not reported as unused.
    pub fn drop_labels(&mut self) {
        for role in
            [Role::Id, Role::Category, Role::Model, Role::Session].iter().chain(self.header_roles())
        {
            self.take_all(role, |_| true);
        }
    }
}
