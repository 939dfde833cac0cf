//! Which class each job of a mix is of.

use crate::model::work::Class;

/// A job's class, and its place among that class's jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draw {
    pub class: usize,
    pub index: u64,
}

/// For all jobs in order. Each goes to the class that is furthest behind its share, so that even a
/// short cell has the weights.
pub fn draws(classes: &[Class]) -> impl Iterator<Item = Draw> {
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
    fn every_stretch_of_jobs_has_the_weights() {
        let class = |weight| Class { name: String::new(), weight, work: Default::default() };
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
