//! Ollama. It has no metrics, and ignores the fields that it does not know.

use super::kind::{Pages, ServerKind, UNKNOWN, short_text};
use crate::model::field::Field;
use crate::model::server::SettingNames;

pub const KIND: ServerKind = ServerKind {
    key: "ollama",
    name: "Ollama",
    settings: SettingNames::OLLAMA,
    matches: |owner, pages| owner == "library" && version(pages).is_some(),
    describe: |pages, server| server.version = version(pages),
    fields: &[Field::IncludeUsage, Field::Temperature, Field::ReasoningEffort],
    tokenize: None,
    ..UNKNOWN
};

fn version(pages: &dyn Pages) -> Option<String> {
    short_text(&pages.json("/api/version")["version"])
}
