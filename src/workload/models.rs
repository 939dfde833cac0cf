//! Which of a server's models a class's requests ask for.

use crate::model::text::{counted, shorten};
use crate::model::work::Work;
use indexmap::IndexMap;
use itertools::Itertools;

/// A list of models in a notice is cut to this length.
const LONGEST_LIST: usize = 200;

pub struct Choice {
    /// The first is for the rows that name none of the others.
    pub names: Vec<String>,
    /// It says where the rows go, unless all go to the cell's model as they ask.
    pub notice: Option<String>,
}

/// `named` counts the rows by the model that they name; None is for rows that name no model. `own` is the model
/// of `--model`, or else the server's first. `cell` is the cell's work, of which `work` may be a class.
pub fn choose(
    work: &Work,
    cell: &Work,
    named: &IndexMap<Option<String>, u64>,
    listed: &[String],
    own: &str,
) -> Choice {
    if !work.adapters.is_empty() {
        return Choice { names: work.adapters.clone(), notice: None };
    }
    // A file of one model is a workload to try on any model, so `--model` overrides it.
    let has_one_model = named.keys().flatten().count() == 1;
    let is_the_classes_own = work.model != cell.model;
    let is_overridden = work.model.is_some() && (has_one_model || is_the_classes_own);
    let is_kept = |name: &String| name == own || (!is_overridden && listed.contains(name));
    let rows = named.iter().filter_map(|(name, &rows)| Some((name.as_ref()?, rows)));
    let (kept, replaced): (Vec<_>, Vec<_>) = rows.partition(|(name, _)| is_kept(name));

    let needs_own = kept.is_empty() || !replaced.is_empty() || named.contains_key(&None);
    let names =
        needs_own.then_some(own).into_iter().chain(kept.iter().map(|(name, _)| name.as_str()));
    let names: Vec<String> = names.unique().map(str::to_owned).collect();

    let list = |models: &[(&String, u64)]| {
        let mut each =
            models.iter().map(|(name, rows)| format!("{name} ({})", counted(*rows, "row")));
        shorten(&each.join(", "), LONGEST_LIST)
    };
    let mut sentences = Vec::new();
    if names != [own] {
        sentences.push(format!("Rows go to the models that they name: {}.", list(&kept)));
    }
    if !replaced.is_empty() {
        let reason = if is_overridden {
            "The model that you chose replaces"
        } else {
            "The server does not list"
        };
        sentences.push(format!("{reason} {}. These rows go to {own}.", list(&replaced)));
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
