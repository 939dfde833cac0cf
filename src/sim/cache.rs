//! The prefix cache. When it is full, it evicts the least recently used blocks. Within one prompt it evicts
//! the last block first, as vLLM does.

use std::collections::HashMap;

/// The index of the sentinel link, which joins the two ends of the ring and holds no block.
const ENDS: usize = 0;

/// One cached block in the ring. `older` and `newer` are indexes into `links`.
#[derive(Clone, Copy, Default)]
struct Link {
    block: u64,
    older: usize,
    newer: usize,
}

pub struct PrefixCache {
    most_blocks: usize,
    index_of_block: HashMap<u64, usize>,
    /// A ring, in order of use.
    links: Vec<Link>,
}

impl PrefixCache {
    pub fn new(most_blocks: usize) -> Self {
        Self {
            most_blocks: most_blocks.max(1),
            index_of_block: HashMap::new(),
            links: vec![Link::default()],
        }
    }

    /// How many of a prompt's first blocks are in the cache.
    pub fn hits(&self, blocks: &[u64]) -> usize {
        // The cache never has a block without the blocks before it.
        blocks.partition_point(|block| self.index_of_block.contains_key(block))
    }

    pub fn keep(&mut self, blocks: &[u64]) {
        let blocks = &blocks[..blocks.len().min(self.most_blocks)];
        let (known, new) = blocks.split_at(self.hits(blocks));
        // Touch the cached blocks first, so that the rest of their own prompt does not evict them.
        let must_evict = self.index_of_block.len() + new.len() > self.most_blocks;
        let early = if must_evict { known } else { &[] };
        for &block in early.iter().chain(blocks.iter().rev()) {
            let index = match self.index_of_block.get(&block) {
                Some(&index) => self.unlink(index),
                None => self.allocate(block),
            };
            let newest = std::mem::replace(&mut self.links[ENDS].older, index);
            self.links[newest].newer = index;
            self.links[index] = Link { block, older: newest, newer: ENDS };
        }
    }

    fn unlink(&mut self, index: usize) -> usize {
        let Link { older, newer, .. } = self.links[index];
        self.links[older].newer = newer;
        self.links[newer].older = older;
        index
    }

    fn allocate(&mut self, block: u64) -> usize {
        let index = if self.index_of_block.len() < self.most_blocks {
            self.links.push(Link::default());
            self.links.len() - 1
        } else {
            let oldest = self.links[ENDS].newer;
            self.index_of_block.remove(&self.links[oldest].block);
            self.unlink(oldest)
        };
        self.index_of_block.insert(block, index);
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_prompt_that_was_used_longest_ago_goes_first() {
        let mut cache = PrefixCache::new(6);
        let [first, second] = [[1, 2, 3], [11, 12, 13]];
        for prompt in [&first[..], &second, &first, &[21, 22]] {
            cache.keep(prompt);
        }
        assert_eq!([cache.hits(&first), cache.hits(&second)], [3, 1]);
        cache.keep(&[11, 12, 13, 14]);
        assert_eq!(
            [cache.hits(&[11, 12, 13, 14]), cache.hits(&[21, 22]), cache.hits(&first)],
            [4, 2, 0]
        );
    }
}
