//! A mix: a workload for each class, and which class each job is of.

use super::{Tasks, Workload, pick};
use crate::input::Inputs;
use crate::model::cell::{Cell, fingerprint};
use crate::model::record::Phase;
use crate::model::work::Class;
use crate::model::workload::WorkloadFacts;
use crate::protocol::template::Template;
use anyhow::Result;

/// A job's class, and its place among that class's jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Draw {
    class: usize,
    index: u64,
}

impl<'a> Workload<'a> {
    /// `classes` has a workload for each of the cell's.
    pub fn of_mix(
        cell: &Cell,
        inputs: &'a Inputs,
        mut classes: Vec<Self>,
        salt: &str,
    ) -> Result<Self> {
        let mut mix = Self::new(cell, inputs, Template::clone(&classes[0].template), None, salt)?;
        for (workload, class) in classes.iter_mut().zip(cell.work.classes()) {
            workload.class = Some(class.name.clone());
            workload.stagger = mix.stagger;
        }
        let of_classes = || classes.iter().map(|class| &class.facts);
        let prompts: Vec<&String> = of_classes().map(|facts| &facts.fingerprint).collect();
        let weights: Vec<f64> = cell.work.classes().iter().map(|class| class.weight).collect();
        mix.facts = WorkloadFacts {
            fingerprint: fingerprint(&(prompts, weights)),
            salt: mix.facts.salt,
            shares_prefixes: of_classes().any(|facts| facts.shares_prefixes),
            synthetic: of_classes().any(|facts| facts.synthetic),
            ..classes[0].facts.clone()
        };
        Ok(Self { classes, ..mix })
    }

    /// The jobs at some rising indices, which `indices` gives anew for each class.
    pub(super) fn mixed_tasks<'s, I: Iterator<Item = u64> + 's>(
        &'s self,
        phase: Phase,
        indices: impl Fn() -> I,
    ) -> Result<Tasks<'s>> {
        let own = || pick(draws(self.cell.work.classes()), indices()).map(|(draw, _)| draw);
        let mut of_classes = Vec::new();
        for (class, workload) in self.classes.iter().enumerate() {
            let indices = own().filter(move |draw| draw.class == class).map(|draw| draw.index);
            of_classes.push(workload.tasks_at(phase, indices)?);
        }
        Ok(Box::new(own().map_while(move |draw| of_classes[draw.class].next())))
    }
}

/// For all jobs in order. Each goes to the class that is furthest behind its share, so that even a
/// short cell has the weights.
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
