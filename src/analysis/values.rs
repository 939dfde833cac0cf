//! The values of one figure for every request. Exact percentiles need all the values. A cell can have
//! millions of requests, with a dozen such lists for the whole cell and for each category. So the lists are
//! kept in a temporary file, and are read back one at a time.

use crate::model::results::distribution::Distribution;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

#[derive(Default)]
pub struct Values {
    in_memory: Vec<f64>,
    on_disk: Vec<Chunk>,
}

/// A part of the values that is stored in a file.
struct Chunk {
    file: Rc<File>,
    offset: u64,
    count: usize,
}

impl Values {
    pub fn add(&mut self, value: Option<f64>) {
        self.in_memory.extend(value);
    }

    pub fn is_empty(&self) -> bool {
        self.in_memory.is_empty() && self.on_disk.is_empty()
    }

    /// Appends the values so far to the file. If that fails, they stay in memory.
    pub fn move_to(&mut self, file: &Rc<File>) {
        if !self.in_memory.is_empty()
            && let Ok(offset) = append(file, &self.in_memory)
        {
            let count = std::mem::take(&mut self.in_memory).len();
            self.on_disk.push(Chunk { file: file.clone(), offset, count });
        }
    }

    pub fn distribution(self) -> Result<Option<Distribution>> {
        Ok(Distribution::of(&mut self.load()?))
    }

    /// Reads back the values that were moved to the file.
    pub fn load(self) -> Result<Vec<f64>> {
        let mut all = self.in_memory;
        all.reserve_exact(self.on_disk.iter().map(|chunk| chunk.count).sum());
        for Chunk { file, offset, count } in self.on_disk {
            let mut bytes = vec![[0; size_of::<f64>()]; count];
            file.read_exact_at(bytes.as_flattened_mut(), offset)
                .context("cannot read a temporary file")?;
            all.extend(bytes.into_iter().map(f64::from_ne_bytes));
        }
        Ok(all)
    }
}

/// Returns the offset of the first value.
fn append(mut file: &File, values: &[f64]) -> io::Result<u64> {
    let offset = file.stream_position()?;
    let bytes: Vec<_> = values.iter().map(|value| value.to_ne_bytes()).collect();
    file.write_all(bytes.as_flattened())?;
    Ok(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_give_the_same_distribution_from_memory_and_from_disk() {
        let writable = Rc::new(tempfile::tempfile().unwrap());
        let read_only = Rc::new(File::open("/dev/null").unwrap());
        let mut lists = [Values::default(), Values::default()];
        for number in 1..=101 {
            lists[0].add(Some(number.into()));
            lists[1].add(Some(f64::from(number) / 10.0));
            if number % 7 == 0 {
                let file = if number % 3 == 0 { &read_only } else { &writable };
                lists.iter_mut().for_each(|list| list.move_to(file));
            }
        }
        assert_eq!(lists[0].in_memory.len(), 3);
        let found = lists.map(|list| list.distribution().unwrap().unwrap());
        assert_eq!(
            found.map(|it| (it.count, it.p50, it.max)),
            [(101, 51.0, 101.0), (101, 5.1, 10.1)]
        );
    }
}
