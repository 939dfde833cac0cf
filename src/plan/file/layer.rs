//! One source of settings in a plan file: the defaults, a scenario, or a value of a matrix.

use super::node::Node;

/// A table that contributes settings to an arm. Later layers override earlier layers.
pub(super) struct Layer<'a> {
    pub table: &'a Node,
    /// The keys that this table may have besides flags.
    pub own_keys: &'static [&'static str],
}
