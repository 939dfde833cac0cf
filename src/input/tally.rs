//! The models and the categories that a file's rows name.

use super::fields::Labels;
use indexmap::{IndexMap, IndexSet};

/// The most distinct names to keep. A field that was mapped by mistake may have a new value in every row.
const MAX_NAMES: usize = 1000;

#[derive(Default)]
pub struct Tally {
    /// The number of rows that name each model. The key None counts the rows without a model, and the rows
    /// whose model did not fit within `MAX_NAMES`.
    pub models: IndexMap<Option<String>, u64>,
    pub categories: IndexSet<String>,
}

impl Tally {
    pub fn add(&mut self, labels: &Labels) {
        if let Some(rows) = self.models.get_mut(&labels.model) {
            *rows += 1;
        } else {
            let name = labels.model.clone().filter(|_| self.models.len() < MAX_NAMES);
            *self.models.entry(name).or_default() += 1;
        }
        if let Some(category) = &labels.category
            && self.categories.len() < MAX_NAMES
            && !self.categories.contains(category)
        {
            self.categories.insert(category.clone());
        }
    }
}
