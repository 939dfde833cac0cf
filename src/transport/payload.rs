//! A request's body, in pieces that it may share with other requests. The pieces are written without being
//! joined.

use bytes::{Buf, Bytes};
use std::io::IoSlice;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Payload {
    /// No piece is empty. The list itself is shared too, because copying it would update each piece's
    /// reference count.
    pieces: Arc<Vec<Bytes>>,
    /// The index of the next piece to write. `offset` is the number of its bytes that are already written.
    next: usize,
    offset: usize,
    remaining: usize,
}

impl From<Arc<Vec<Bytes>>> for Payload {
    fn from(pieces: Arc<Vec<Bytes>>) -> Self {
        Self { remaining: pieces.iter().map(Bytes::len).sum(), pieces, next: 0, offset: 0 }
    }
}

impl From<Bytes> for Payload {
    fn from(whole: Bytes) -> Self {
        Arc::new(vec![whole]).into()
    }
}

impl Payload {
    fn unwritten(&self) -> impl Iterator<Item = &[u8]> {
        let mut pieces = self.pieces[self.next..].iter().map(Bytes::as_ref);
        pieces.next().map(|first: &[u8]| &first[self.offset..]).into_iter().chain(pieces)
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.unwritten().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, piece) in slices.iter_mut().zip(self.unwritten()) {
            *slice = IoSlice::new(piece);
        }
        slices.len().min(self.pieces.len() - self.next)
    }

    fn advance(&mut self, count: usize) {
        self.remaining -= count;
        self.offset += count;
        while let Some(piece) = self.pieces.get(self.next)
            && piece.len() <= self.offset
        {
            self.offset -= piece.len();
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_the_same_for_every_write_size() {
        for step in 1..=6 {
            let mut payload = Payload::from(Arc::new(["ab", "c", "def"].map(Bytes::from).to_vec()));
            let mut written: Vec<u8> = Vec::new();
            while payload.has_remaining() {
                let mut slices = [IoSlice::new(&[]); 2];
                let filled = payload.chunks_vectored(&mut slices);
                let before = written.len();
                written.extend(slices[..filled].iter().flat_map(|slice| slice.iter()).take(step));
                payload.advance(written.len() - before);
            }
            assert_eq!(written, b"abcdef");
        }
    }
}
