//! Assigning each session to a class of a mix.

use super::generator::select_at;
use crate::model::work::{Class, Work};
use anyhow::Result;

type Items<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

/// A session's class, and its index among that class's sessions.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Draw {
    class: usize,
    index: u64,
}

/// The items at increasing indices of the whole workload. `of_class` builds the items of one class from
/// indices within that class.
pub fn interleave<'a, T: 'a, I: Iterator<Item = u64> + 'a>(
    work: &'a Work,
    indices: impl Fn() -> I,
    of_class: impl Fn(usize, Items<'a, u64>) -> Result<Items<'a, T>>,
) -> Result<Items<'a, T>> {
    if work.classes().is_empty() {
        return of_class(0, Box::new(indices()));
    }
    let drawn = || select_at(draws(work.classes()), indices()).map(|(draw, _)| draw);
    let mut of_classes = Vec::new();
    for class in 0..work.classes().len() {
        let class_indices = drawn().filter(move |draw| draw.class == class).map(|draw| draw.index);
        of_classes.push(of_class(class, Box::new(class_indices))?);
    }
    Ok(Box::new(drawn().map_while(move |draw| of_classes[draw.class].next())))
}

/// The class of every session, in order. Each session goes to the class that is furthest behind its share, so
/// that even a short cell matches the weights.
fn draws(classes: &[Class]) -> impl Iterator<Item = Draw> {
    let mut counts = vec![0; classes.len()];
    std::iter::from_fn(move || {
        let due = |class: usize| (counts[class] as f64 + 0.5) / classes[class].weight;
        let class = (0..classes.len()).min_by(|&a, &b| due(a).total_cmp(&due(b)))?;
        counts[class] += 1;
        Some(Draw { class, index: counts[class] - 1 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ten_consecutive_jobs_match_the_weights() {
        let class = |weight| Class {
            name: String::new(),
            weight,
            work: Default::default(),
            headers: Vec::new(),
        };
        let classes = [class(0.7), class(0.2), class(0.1)];
        let drawn: Vec<Draw> = draws(&classes).take(100).collect();
        for ten in drawn.chunks(10) {
            assert_eq!(
                [0, 1, 2].map(|class| ten.iter().filter(|it| it.class == class).count()),
                [7, 2, 1]
            );
        }
        assert_eq!(drawn.iter().rfind(|it| it.class == 1).unwrap().index, 19);
    }
}
