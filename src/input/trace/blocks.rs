//! How many tokens one of a trace's `hash_ids` stands for. Few files say, but a row has an id for
//! each block of its input, so most sizes can be ruled out.

use crate::input::object::{Object, whole_number};

/// Caches have blocks of a power of two, and none larger than 2 to this power.
const LARGEST_POWER: u32 = 12;

/// What the rows so far say of the size of a block.
pub struct BlockSizes {
    /// That of the format, going by the first row.
    usual: u32,
    /// What the rows' `block_size` says.
    stated: Option<u32>,
    /// The sizes that agree with every row so far.
    fitting: Vec<u32>,
    /// The first line with more ids than blocks of the usual size.
    crowded_line: Option<u64>,
}

impl BlockSizes {
    pub fn new(usual: u32) -> Self {
        Self {
            usual,
            stated: None,
            fitting: (0..=LARGEST_POWER).map(|power| 1 << power).collect(),
            crowded_line: None,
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
        if ids > input.div_ceil(self.usual.into()) {
            self.crowded_line.get_or_insert(line);
        }
        Ok(())
    }

    pub fn size(&self) -> Result<u32, String> {
        if let Some(size) = self.stated {
            return Ok(size);
        }
        let usual = self.usual;
        let remedy = "give the first row a block_size";
        match (&self.fitting[..], self.crowded_line) {
            (sizes, _) if sizes.contains(&usual) => Ok(usual),
            (&[only], Some(_)) => Ok(only),
            // The ids cover only the start of some prompts.
            ([], None) => Ok(usual),
            ([larger, ..], None) => Err(format!(
                "the hash_ids may describe blocks of {larger} tokens, or only the first few \
                 blocks of {usual} tokens; {remedy}"
            )),
            (_, Some(line)) => Err(format!(
                "line {line} has too many hash_ids for blocks of {usual} tokens, and the \
                 lengths do not show the block size; {remedy}"
            )),
        }
    }
}

/// Some traces give the last, partial block an id, and some do not.
fn fits(size: u64, input: u64, ids: u64) -> bool {
    ids == input / size || ids == input.div_ceil(size)
}
