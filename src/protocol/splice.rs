//! A body whose prompt is one text, put together from pieces that are encoded once.

use super::spec::{Prompt, RequestSpec};
use super::template::{Template, encode, snug};
use bytes::Bytes;
use std::sync::Arc;

/// Stands in a prompt where the pieces are to go.
pub const GAP: &str = "{{the pieces of the prompt}}";

/// Text as it is within a JSON string.
pub fn piece(text: &str) -> Bytes {
    let mut quoted = Vec::new();
    encode(&mut quoted, &text);
    snug(&quoted[1..quoted.len() - 1])
}

/// `around` is the whole prompt, with a [`GAP`] in it.
pub fn body(
    template: &Template,
    spec: RequestSpec,
    around: String,
    pieces: impl Iterator<Item = Bytes>,
) -> Arc<Vec<Bytes>> {
    let whole = template.body(&RequestSpec { prompt: Prompt::Text(around), ..spec });
    let gap = memchr::memmem::find(&whole, GAP.as_bytes()).expect("the prompt is in the body");
    let mut all = vec![whole.slice(..gap)];
    all.extend(pieces.filter(|piece| !piece.is_empty()));
    all.push(whole.slice(gap + GAP.len()..));
    Arc::new(all)
}
