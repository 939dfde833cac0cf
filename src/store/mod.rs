//! The output folder. `docs/results.md` describes its layout.

mod claim;
mod folder;
pub mod lines;
pub mod merge;
mod unwritable;

pub use claim::belongs_to_a_run;
pub use folder::{Folder, shards_in};
pub use unwritable::CannotWrite;
