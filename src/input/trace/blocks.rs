//! Inferring the block size: the number of tokens that each of a trace's `hash_ids` represents. Few files
//! state it. However, a row has an id for each block of its input, so most sizes can be ruled out.

use crate::input::object::{Object, whole_number};

/// The block size of a cache is a power of two, with at most this exponent.
const MAX_EXPONENT: u32 = 12;

/// The evidence on the block size from the rows that have been read so far.
pub struct BlockSizes {
    /// The usual block size of the trace's format, in tokens. The first row decides the format.
    usual_size: u32,
    /// The value of the rows' `block_size` field. None if no row has had that field.
    stated: Option<u32>,
    /// The sizes that agree with every row so far.
    fitting: Vec<u32>,
    /// The first line that has too many ids for the usual block size.
    line_with_extra_ids: Option<u64>,
}

impl BlockSizes {
    pub fn new(usual_size: u32) -> Self {
        Self {
            usual_size,
            stated: None,
            fitting: (0..=MAX_EXPONENT).map(|power| 1 << power).collect(),
            line_with_extra_ids: None,
        }
    }

    pub fn add(&mut self, line: u64, row: &Object, input: u64, ids: u64) -> Result<(), String> {
        if let Some(field) = row.get(&["blocksize"]) {
            let size = whole_number(&field.value).and_then(|size| u32::try_from(size).ok());
            let agrees = self.stated.is_none() || self.stated == size;
            if !agrees || size.is_none_or(|size| size == 0) {
                return Err(
                    "block_size must be a whole number above 0, the same in all rows".into()
                );
            }
            self.stated = size;
        }
        if ids == 0 {
            return Ok(());
        }
        self.fitting.retain(|&size| fits(size.into(), input, ids));
        if ids > input.div_ceil(self.usual_size.into()) {
            self.line_with_extra_ids.get_or_insert(line);
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u32, String> {
        if let Some(size) = self.stated {
            return Ok(size);
        }
        let usual_size = self.usual_size;
        let remedy = "give the first row a block_size";
        match (&self.fitting[..], self.line_with_extra_ids) {
            (sizes, _) if sizes.contains(&usual_size) => Ok(usual_size),
            (&[only], Some(_)) => Ok(only),
            // The ids cover only the start of some prompts.
            ([], None) => Ok(usual_size),
            ([larger, ..], None) => Err(format!(
                "the hash_ids may describe blocks of {larger} tokens, or only the first few \
                 blocks of {usual_size} tokens; {remedy}"
            )),
            (_, Some(line)) => Err(format!(
                "line {line} has too many hash_ids for blocks of {usual_size} tokens, and the \
                 lengths do not show the block size; {remedy}"
            )),
        }
    }
}

/// Whether `ids` blocks of `size` tokens match an input length. Some traces give the last, partial block an
/// id, and some do not.
fn fits(size: u64, input: u64, ids: u64) -> bool {
    ids == input / size || ids == input.div_ceil(size)
}
