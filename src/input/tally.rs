//! The models and the categories that a file's rows name.

use super::fields::Labels;
use indexmap::{IndexMap, IndexSet};

/// No more different names than this are kept, since a wrong field has a new one in every row.
const MOST_NAMES: usize = 1000;

#[derive(Default)]
pub struct Tally {
    /// How many rows name each model. None is for those that name no model, or one past the limit.
    pub models: IndexMap<Option<String>, u64>,
    pub categories: IndexSet<String>,
}

impl Tally {
    pub fn add(&mut self, labels: &Labels) {
        if let Some(rows) = self.models.get_mut(&labels.model) {
            *rows += 1;
        } else {
            let name = labels.model.clone().filter(|_| self.models.len() < MOST_NAMES);
            *self.models.entry(name).or_default() += 1;
        }
        if let Some(category) = &labels.category
            && self.categories.len() < MOST_NAMES
            && !self.categories.contains(category)
        {
            self.categories.insert(category.clone());
        }
    }
}
