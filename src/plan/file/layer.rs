//! One source of settings in a plan file: the defaults, a scenario, or a value of a matrix.

use super::node::Node;

/// A table that has a say in an arm. Later layers override earlier ones.
pub(super) struct Layer<'a> {
    pub table: &'a Node,
    /// Its keys that are not flags.
    pub own_keys: &'static [&'static str],
}
