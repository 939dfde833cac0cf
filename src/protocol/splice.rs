//! A body whose prompt is one text, assembled from pieces that are encoded only once.

use super::encoding::encode_text;
use super::spec::{Prompt, RequestSpec};
use super::template::Template;
use bytes::Bytes;
use std::sync::Arc;

/// The placeholder in a prompt that the pieces replace.
pub const GAP: &str = "{{the pieces of the prompt}}";

/// Encodes text as it appears inside a JSON string.
pub fn piece(text: &str) -> Bytes {
    let mut quoted = Vec::new();
    encode_text(&mut quoted, text);
    Bytes::copy_from_slice(&quoted[1..quoted.len() - 1])
}

/// Builds a body. `around` is the whole prompt, with a [`GAP`] where the pieces go.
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
