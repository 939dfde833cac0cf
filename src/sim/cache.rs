//! The prefix cache. When it is full it forgets the blocks that were used longest ago, and of one
//! prompt the last first, as vLLM does.

use std::collections::HashMap;

/// The place of the link that joins the two ends of the ring, and is no block.
const ENDS: usize = 0;

#[derive(Clone, Copy, Default)]
struct Link {
    block: u64,
    older: usize,
    newer: usize,
}

pub struct PrefixCache {
    most_blocks: usize,
    places: HashMap<u64, usize>,
    /// A ring, in order of use.
    links: Vec<Link>,
}

impl PrefixCache {
    pub fn new(most_blocks: usize) -> Self {
        Self {
            most_blocks: most_blocks.max(1),
            places: HashMap::new(),
            links: vec![Link::default()],
        }
    }

    /// How many of a prompt's first blocks it has.
    pub fn hits(&self, blocks: &[u64]) -> usize {
        // It never has a block without those before it.
        blocks.partition_point(|block| self.places.contains_key(block))
    }

    pub fn keep(&mut self, blocks: &[u64]) {
        let blocks = &blocks[..blocks.len().min(self.most_blocks)];
        let (known, new) = blocks.split_at(self.hits(blocks));
        // So that they do not make way for the rest of their own prompt.
        let is_short_of_room = self.places.len() + new.len() > self.most_blocks;
        let early = if is_short_of_room { known } else { &[] };
        for &block in early.iter().chain(blocks.iter().rev()) {
            let place = match self.places.get(&block) {
                Some(&place) => self.unlink(place),
                None => self.make_room(block),
            };
            let newest = std::mem::replace(&mut self.links[ENDS].older, place);
            self.links[newest].newer = place;
            self.links[place] = Link { block, older: newest, newer: ENDS };
        }
    }

    fn unlink(&mut self, place: usize) -> usize {
        let Link { older, newer, .. } = self.links[place];
        self.links[older].newer = newer;
        self.links[newer].older = older;
        place
    }

    fn make_room(&mut self, block: u64) -> usize {
        let place = if self.places.len() < self.most_blocks {
            self.links.push(Link::default());
            self.links.len() - 1
        } else {
            let oldest = self.links[ENDS].newer;
            self.places.remove(&self.links[oldest].block);
            self.unlink(oldest)
        };
        self.places.insert(block, place);
        place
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
