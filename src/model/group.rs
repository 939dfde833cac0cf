//! Grouping that preserves order, so that outputs follow the order of the run.

use indexmap::IndexMap;
use std::hash::Hash;

/// Groups items by a key, in order of first appearance. No group is empty.
pub fn group_by<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups.into_values().collect()
}
