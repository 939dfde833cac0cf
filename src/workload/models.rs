//! Choosing which of the server's models a class requests.

use crate::model::text::{counted, shorten};
use crate::model::work::Work;
use indexmap::IndexMap;
use itertools::Itertools;

/// The list of models in a notice is shortened to this length.
const LONGEST_LIST: usize = 200;

pub struct Choice {
    /// The models to request. The first model is the default for rows that name no other model in this list.
    pub names: Vec<String>,
    /// A notice that says which models the rows are sent to. None if all the rows use the cell's model, and
    /// no row names another model.
    pub notice: Option<String>,
}

/// Chooses the models for a class. `named` counts the rows by the model that they name, with None for rows
/// that name no model. `listed` holds the server's models. `default_model` is the value of `--model`, or else the
/// server's first model. `cell` is the cell's work, and `work` is either the same work or one of its classes.
pub fn choose(
    work: &Work,
    cell: &Work,
    named: &IndexMap<Option<String>, u64>,
    listed: &[String],
    default_model: &str,
) -> Choice {
    if !work.adapters.is_empty() {
        return Choice { names: work.adapters.clone(), notice: None };
    }
    // A file that names only one model is a workload for any model, so `--model` overrides that name.
    let has_one_model = named.keys().flatten().count() == 1;
    let is_set_by_class = work.model != cell.model;
    let is_overridden = work.model.is_some() && (has_one_model || is_set_by_class);
    let is_kept =
        |name: &String| name == default_model || (!is_overridden && listed.contains(name));
    let rows = named.iter().filter_map(|(name, &rows)| Some((name.as_ref()?, rows)));
    let (kept, replaced): (Vec<_>, Vec<_>) = rows.partition(|(name, _)| is_kept(name));

    let needs_default = kept.is_empty() || !replaced.is_empty() || named.contains_key(&None);
    let names = needs_default
        .then_some(default_model)
        .into_iter()
        .chain(kept.iter().map(|(name, _)| name.as_str()));
    let names: Vec<String> = names.unique().map(str::to_owned).collect();

    let list = |models: &[(&String, u64)]| {
        let mut each =
            models.iter().map(|(name, rows)| format!("{name} ({})", counted(*rows, "row")));
        shorten(&each.join(", "), LONGEST_LIST)
    };
    let mut sentences = Vec::new();
    if names != [default_model] {
        sentences.push(format!("Rows go to the models that they name: {}.", list(&kept)));
    }
    if !replaced.is_empty() {
        let reason = if is_overridden {
            "The model that you chose replaces"
        } else {
            "The server does not list"
        };
        sentences.push(format!("{reason} {}. These rows go to {default_model}.", list(&replaced)));
    }
    Choice { names, notice: (!sentences.is_empty()).then(|| sentences.join(" ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_model_is_kept_unless_the_file_has_only_one_and_the_user_chose_another() {
        let listed = ["base", "a", "b"].map(str::to_owned);
        for (flag, rows, expected) in [
            (None, &[][..], &["base"][..]),
            (None, &["a"], &["a"]),
            (None, &["a", "b"], &["a", "b"]),
            (None, &["a", "gpt"], &["base", "a"]),
            (None, &["a", ""], &["base", "a"]),
            (Some("b"), &["a"], &["b"]),
            (Some("b"), &["a", "gpt"], &["b", "a"]),
        ] {
            let work = Work { model: flag.map(str::to_owned), ..Work::default() };
            let name = |name: &str| (!name.is_empty()).then(|| name.to_owned());
            let named = rows.iter().map(|row| (name(row), 1)).collect();
            assert_eq!(
                choose(&work, &work, &named, &listed, flag.unwrap_or("base")).names,
                expected
            );
        }
    }
}
